import pytest
import torch
from safetensors.torch import load_file

from probes.models.embeddings import DecayedEmbeddings, ProjectedEmbeddings, WordEmbeddings
from tests.models.test_text import encode, encoder_for
from tests.support import DEMO, save_tiny_model, sentence

ITEMS = [sentence("the baker the")]


@pytest.mark.parametrize("control", ["linear", "embeddings", "decay", "projection", "random_init"])
@pytest.mark.parametrize("probe", ["structural", "polar"])
def test_each_control_trains_and_reloads(cli, quick, control, probe):
    run = cli("train", *quick, *DEMO, f"control={control}", f"probe={probe}", "seed=3")
    assert run.results["run"]["layer"] == (2 if control == "random_init" else 0)
    assert cli("evaluate", f"run={run.folder}", "figures=false").metrics == run.metrics


def test_embeddings_have_no_positions_and_decay_blends_them(tiny_bert):
    model = encoder_for(tiny_bert)
    table = load_file(tiny_bert / "model.safetensors")["embeddings.word_embeddings.weight"]
    the, baker = table[model.aligner.tokenizer.convert_tokens_to_ids(["the", "baker"])]
    assert torch.equal(encode(WordEmbeddings(model), ITEMS, 0)[0], torch.stack([the, baker, the]))
    edge, middle = (1.25 * the + 0.5 * baker) / 1.75, (the + baker) / 2
    found = encode(DecayedEmbeddings(model), ITEMS, 0)[0]
    torch.testing.assert_close(found, torch.stack([edge, middle, edge]))


def test_embeddings_narrower_than_the_layers(tmp_path):
    model = encoder_for(save_tiny_model(tmp_path, "albert", embedding_size=7))
    projected = ProjectedEmbeddings(model, 0)
    assert projected.shape().width == encode(projected, ITEMS, 0)[0].shape[1] == 7


def test_random_controls_follow_their_seed_alone(tiny_bert):
    model = encoder_for(tiny_bert)
    for make, layer in ((model.randomised, 1), (lambda seed: ProjectedEmbeddings(model, seed), 0)):
        first, again, other = (encode(make(seed), ITEMS, layer)[0] for seed in (1, 1, 2))
        assert torch.equal(first, again)
        assert not torch.allclose(first, other)
        assert not torch.allclose(first, encode(model, ITEMS, layer)[0])
    deep = model.randomised(1)
    deep.network(3)
    assert torch.equal(encode(deep, ITEMS, 1)[0], encode(model.randomised(1), ITEMS, 1)[0])
