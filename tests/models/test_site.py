"""model.site, against plain hooks on the whole model."""

import pytest
import torch

from probes.core.errors import ProbesError
from probes.models.blocks import find_blocks
from probes.models.edits import Edit
from probes.models.sites import Site
from tests.models.test_text import encode
from tests.support import DEMO, sentence, tiny_tokenizer
from tests.support.families import encoder_for, save_family

TEXT = "the baker waits"
IDS = torch.tensor([tiny_tokenizer()(TEXT)["input_ids"]])


def output_of(model, name, call=0):
    seen = []

    def keep(module, given, output):
        seen.append((output[0] if isinstance(output, tuple) else output).clone())

    with model.get_submodule(name).register_forward_hook(keep), torch.no_grad():
        model(input_ids=IDS)
    return seen[call][0, 1:-1]


@pytest.mark.parametrize(
    ("family", "site", "name", "call"),
    [
        ("bert", "attention", "encoder.layer.1.attention", 0),
        ("bert", "intermediate", "encoder.layer.1.intermediate", 0),  # of another width
        ("gpt2", "attn", "h.1.attn", 0),
        ("gpt2", "mlp.act", "h.1.mlp.act", 0),
        ("llama", "mlp.act_fn", "layers.1.mlp.act_fn", 0),
        ("llama", "mlp", "layers.1.mlp", 0),
        ("falcon", "mlp", "h.1.mlp", 0),  # its block goes on to change that output in place
        ("albert", "albert_layers.0.ffn", "encoder.albert_layer_groups.0.albert_layers.0.ffn", 1),
    ],
)
def test_a_site_is_that_modules_output(tmp_path, family, site, name, call):
    from transformers import AutoModel

    expected = output_of(AutoModel.from_pretrained(save_family(tmp_path, family)), name, call)
    encoder = encoder_for(tmp_path, site=site)
    assert encoder.shape().width == expected.shape[1]
    torch.testing.assert_close(encode(encoder, [sentence(TEXT)], 2)[0], expected)
    both = encoder.states({"input_ids": IDS}, [2, 3])
    torch.testing.assert_close(both[2][0, 1:-1], expected)


def test_a_site_includes_its_adapter(tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModel

    base = AutoModel.from_pretrained(save_family(tmp_path / "base", "llama"))
    model = get_peft_model(base, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    model.save_pretrained(tmp_path / "adapter")
    encoder = encoder_for(tmp_path / "adapter", site="self_attn.v_proj")
    expected = output_of(base, "layers.1.self_attn.v_proj")
    torch.testing.assert_close(encode(encoder, [sentence(TEXT)], 2)[0], expected)


def test_an_edit_at_a_site_is_an_edit_of_that_module(tmp_path):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(save_family(tmp_path, "llama"))
    encoder = encoder_for(tmp_path, site="self_attn")
    edit = Edit(encoder.site_at(2), torch.zeros_like)
    edited = model.norm(
        encoder.network(4).run({"input_ids": IDS}, [edit], [Site(4)]).vectors[Site(4)]
    )
    assert find_blocks(model, "self_attn")[2].module is model.layers[1].self_attn
    model.layers[1].self_attn.o_proj.weight.data.zero_()
    torch.testing.assert_close(edited, model(IDS)[0])


def test_a_module_with_no_vector_for_each_token_is_refused(tmp_path):
    with pytest.raises(ProbesError, match="does not give one vector for each token"):
        encoder_for(save_family(tmp_path, "qwen3"), site="self_attn.q_norm").shape()


def test_a_speech_model_has_sites(tiny_wav2vec2):
    encoder = encoder_for(tiny_wav2vec2, site="feed_forward")
    assert (
        encoder.network(2).layers.locate(encoder.site_at(2)).module
        is encoder.network().model.encoder.layers[1].feed_forward
    )
    assert encoder.states(encoder.sample(), [2])[2].shape[2] == encoder.shape().width


def test_sites_on_the_command_line(cli, quick):
    wrong = cli("train", *quick, *DEMO, "model.site=mlp")
    wrong.refused("model.site=mlp", "block, attention,", "output.dense")
    assert "Extracting" not in wrong.err
    cli("train", *quick, *DEMO, "model.site=intermediate", "layer=0").refused("Layer 0")
    plain, run = cli("train", *quick, *DEMO), cli("train", *quick, *DEMO, "model.site=intermediate")
    assert "site" not in plain.results["config"]["model"]
    assert run.metrics != plain.metrics
    assert cli("evaluate", f"run={run.folder}", "figures=false").metrics == run.metrics
    cli("evaluate", f"run={plain.folder}", "model.site=output").refused("model.site cannot change")
    cli("evaluate", f"run={run.folder}", "model.site=block").refused("model.site cannot change")
