"""What loading a model leaves behind, prints and asks for."""

import gc
import os
import weakref

import pytest
import torch

from probes.models import drawing
from tests.models.test_text import encode
from tests.support import sentence
from tests.support.families import encoder_for, save_family


@pytest.mark.parametrize("how", ["loaded", "random", "with its head"])
def test_release_frees_every_weight(tmp_path, how):
    from transformers import AutoModelForCausalLM

    AutoModelForCausalLM.from_pretrained(save_family(tmp_path, "llama")).save_pretrained(tmp_path)
    encoder = encoder_for(tmp_path).randomised(0) if how == "random" else encoder_for(tmp_path)
    gc.disable()
    try:
        model = encoder.network(2, head=how == "with its head").model
        weights = [weakref.ref(weight) for weight in model.parameters()]
        del model
        encode(encoder, [sentence("the baker")], 2)
        encoder.release()
        assert not any(weight() is not None for weight in weights)
    finally:
        gc.enable()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "family", ["bert", "gpt2", "mistral", "t5", "mamba", "mixtral", "wav2vec2"]
)
def test_random_weights_are_those_of_a_plain_build(tmp_path, monkeypatch, family, precision):
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(save_family(tmp_path, family))
    torch.manual_seed(5)
    plain = AutoModel.from_config(config, dtype=torch.float32)
    expected = dict((plain.encoder if family == "t5" else plain).named_parameters())
    held, keep_only = [], drawing.Redrawing._keep_only

    def watched(self, wanted):
        keep_only(self, wanted)
        held.append(sum(bool(weight.storage.nbytes()) for weight in self._weights.values()))

    monkeypatch.setattr(drawing, "SMALLEST", 1)
    monkeypatch.setattr(drawing.Redrawing, "_keep_only", watched)
    encoder = encoder_for(tmp_path, precision).randomised(5)
    found = dict(encoder.network(2).model.named_parameters())
    assert 0 < len(found) < len(expected)
    for name, weight in found.items():
        assert torch.equal(weight, expected[name].to(encoder.hardware.dtype)), name
    assert max(held) == 1  # in fp32 at any time


def test_loading_draws_no_bar_and_asks_for_no_conversion(tiny_bert, capfd, monkeypatch):
    from transformers import modeling_utils

    seen, original = [], modeling_utils.is_env_variable_true
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)

    class Loader:
        @staticmethod
        def from_pretrained(*_, **__):
            seen.append(original("DISABLE_SAFETENSORS_CONVERSION"))

    encoder = encoder_for(tiny_bert)
    encoder.checkpoint.load(Loader)
    assert seen == [True]
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ
    capfd.readouterr()
    encoder.network(1)
    assert "Loading weights" not in capfd.readouterr().err
