from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.core.errors import ProbesError
from probes.core.hardware import Hardware
from probes.data.readers import conll
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.models import network
from probes.models.base import windows
from tests.support import CASES, cases, save_tiny_model, sentence
from tests.support.families import encoder_for

TOKENIZERS = {
    "wordpiece": ("google-bert/bert-base-cased", "bert"),
    "byte-level": ("openai-community/gpt2", "gpt2"),
    "byte-level with trimmed offsets": ("FacebookAI/roberta-base", "roberta"),
    "sentencepiece": ("google-t5/t5-small", "llama"),
}
ARCHITECTURES = {
    **{name: {} for name in ("bert", "roberta", "gpt2", "gpt_neox", "albert", "deberta-v2")},
    "mistral": {"num_key_value_heads": 1},
    "llama": {},
    "t5": {"d_ff": 64},
    "xlnet": {"d_head": 16, "d_inner": 64},
}


def encode(encoder, items, layer, counts=None):
    found = {}
    for chunk in encoder.encode(
        Split("x", items), [layer], Counter() if counts is None else counts
    ):
        parts = chunk.layers[layer].split([len(items[i]) for i in chunk.sentences])
        found |= dict(zip(chunk.sentences, parts, strict=True))
    return [found[index] for index in range(len(items))]


@pytest.fixture(scope="module", params=TOKENIZERS)
def real(request, tmp_path_factory):
    """A real tokenizer on a tiny model."""
    from transformers import AutoTokenizer

    name, architecture = TOKENIZERS[request.param]
    folder, tokenizer = tmp_path_factory.mktemp("real"), AutoTokenizer.from_pretrained(name)
    return encoder_for(
        save_tiny_model(folder, architecture, tokenizer, max_position_embeddings=130)
    )


def test_every_case_gets_one_finite_vector_for_each_word(real):
    items = [found for name in cases("conllu", "read") for found in conll.read(CASES / name)]
    counts = Counter()
    for item, vectors in zip(items, encode(real, items, 2, counts), strict=True):
        assert vectors.shape == (len(item), 32)
        assert vectors.isfinite().all()
    assert counts["windowed_sentences"] == 1


def test_subwords_spell_their_words(real):
    item = sentence(["The", "-LRB-", "unbelievably", "40 000", "[SEP]", "n't", "e-mail", "Zq", "."])
    (alignment,) = real.aligner.align([item], Counter())
    for word, start, end in zip(item.words, alignment.starts, alignment.ends, strict=True):
        spelt = real.aligner.tokenizer.decode(alignment.ids[start:end])
        assert spelt.replace(" ", "") == word.replace(" ", "")
    assert item.words[1] == "("


def test_the_model_sees_natural_text_after_a_start_token(real):
    (alignment,) = real.aligner.align([sentence("The dogs bark loudly .")], Counter())
    natural = real.aligner.tokenizer("The dogs bark loudly .", add_special_tokens=False)
    assert alignment.ids == natural["input_ids"]
    assert len(real.aligner.prefix) == 1


def test_control_tokens_typed_as_words_stay_text(real):
    tokenizer = real.aligner.tokenizer
    typed = sentence(["[SEP]", "<s>", "</s>", "<|endoftext|>", "<pad>", "<mask>", "<extra_id_0>"])
    (alignment,) = real.aligner.align([typed], Counter())
    # T5's vocabulary has no "<", so its unknown token is the honest reading.
    allowed = {tokenizer.unk_token_id} if tokenizer.unk_token == "<unk>" else set()
    assert not set(alignment.ids) & (set(tokenizer.all_special_ids) - allowed)


@given(words=st.lists(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), min_size=1))
def test_any_words_get_tokens_in_order(real, words):
    (alignment,) = real.aligner.align([sentence(words)], Counter())
    assert len(alignment.starts) == len(words)
    assert alignment.starts == sorted(alignment.starts)
    spans = zip(alignment.starts, alignment.ends, strict=True)
    assert all(start < end <= len(alignment.ids) for start, end in spans)


def test_a_word_with_no_token_is_counted(tiny_bert):
    counts = Counter()
    encode(encoder_for(tiny_bert), [sentence("the \u200b baker")], 1, counts)
    assert counts["words_without_tokens"] == 1


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_layers_match_the_models_own_hidden_states(tmp_path, architecture):
    from transformers import AutoModel

    save_tiny_model(tmp_path, architecture, num_hidden_layers=4, **ARCHITECTURES[architecture])
    whole = AutoModel.from_pretrained(tmp_path).eval()
    whole = whole.get_encoder() if architecture == "t5" else whole
    tokenizer = encoder_for(tmp_path).aligner.tokenizer
    ids = torch.tensor([tokenizer("the qzx waits")["input_ids"]])  # [CLS] the q z x waits [SEP]
    states = whole(input_ids=ids, output_hidden_states=True).hidden_states
    for layer in (0, 1, 3):
        own = states[layer][0].detach()
        middles = {"mean": own[2:5].mean(0), "first": own[2], "last": own[4]}
        for pooling, middle in middles.items():
            encoder = encoder_for(tmp_path, pooling=pooling)
            (found,) = encode(encoder, [sentence("the qzx waits")], layer)
            torch.testing.assert_close(found, torch.stack([own[1], middle, own[5]]))


def test_only_the_needed_blocks_are_loaded_and_the_last_is_not_normed(tmp_path):
    from transformers import AutoModel

    save_tiny_model(tmp_path, "mistral", num_hidden_layers=5, num_key_value_heads=1)
    encoder = encoder_for(tmp_path, always_16_bit=True)
    assert len(encoder.network(3).model.layers) == 3
    assert next(encoder.network(3).model.parameters()).dtype == torch.bfloat16
    encoder, whole = encoder_for(tmp_path), AutoModel.from_pretrained(tmp_path)
    (found,) = encode(encoder, [sentence("the baker")], 5)
    normed = whole(torch.tensor([encoder.aligner.tokenizer("the baker")["input_ids"]]))[0][0, 1:3]
    assert not torch.allclose(found, normed, atol=0.1)
    torch.testing.assert_close(whole.norm(found.clone()), normed)


def test_offloading_to_disk_changes_nothing(tmp_path, monkeypatch):
    save_tiny_model(tmp_path, "mistral", num_hidden_layers=6, num_key_value_heads=1)
    items = sentences(3, 0)
    plain = encode(encoder_for(tmp_path), items, 5)
    monkeypatch.setattr(Hardware, "free_bytes", lambda _: 150_000)
    encoder = encoder_for(tmp_path)
    torch.testing.assert_close(encode(encoder, items, 5), plain)
    assert "disk" in encoder.network(5).model.hf_device_map.values()


def test_random_weights_that_would_exhaust_memory_are_refused(tiny_bert, monkeypatch):
    encoder = encoder_for(tiny_bert).randomised(0)
    kept = 4 * sum(
        weight.numel() for weight in encoder_for(tiny_bert).network(1).model.parameters()
    )
    monkeypatch.setattr(Hardware, "free_bytes", lambda _: kept - 1)
    with pytest.raises(ProbesError, match=r"control=random_init needs .* up to layer 1"):
        encoder.network(1)
    monkeypatch.setattr(Hardware, "free_bytes", lambda _: kept)
    assert len(encoder.network(1).model.encoder.layer) == 1


def test_vectors_do_not_depend_on_the_batch(tiny_bert):
    encoder, items = encoder_for(tiny_bert), sentences(40, 0)
    alone = [encode(encoder, [item], 3)[0] for item in items]
    torch.testing.assert_close(encode(encoder, items, 3), alone)


def test_the_batch_is_halved_when_memory_runs_out(tiny_bert, monkeypatch):
    items = [sentence(f"the baker {letter}") for letter in "abcdefgh"]
    expected, forward, room = encode(encoder_for(tiny_bert), items, 2), network.Network.run, 2

    def limited(self, inputs, **options):
        if len(inputs["input_ids"]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(self, inputs, **options)

    monkeypatch.setattr(network.Network, "run", limited)
    encoder = encoder_for(tiny_bert)
    torch.testing.assert_close(encode(encoder, items, 2), expected)
    room = 0
    with pytest.raises(ProbesError, match="Out of memory on one sentence"):
        encode(encoder, items, 2)


@given(length=st.integers(1, 200), size=st.integers(2, 40))
def test_windows_keep_each_position_once_from_the_most_central(length, size):
    found = list(windows(length, size))
    assert [i for w in found for i in range(w.keep_start, w.keep_end)] == list(range(length))
    for window in found:
        assert window.end - window.start == min(size, length)
        for i in range(window.keep_start, window.keep_end):
            margins = [min(i - w.start, w.end - 1 - i) for w in (window, *found)]
            assert margins[0] == max(margins)


def test_a_long_sentence_is_stitched_from_its_windows(tiny_bert):
    words = list("abcdefghijkl")
    encoder = encoder_for(tiny_bert, window=10)
    whole, first, last = encode(encoder, [sentence(w) for w in (words, words[:8], words[4:])], 2)
    torch.testing.assert_close(whole, torch.cat([first[:6], last[2:]]))


@pytest.mark.parametrize(("architecture", "capacity"), [("bert", 38), ("roberta", 37)])
def test_windows_use_every_position_that_the_model_has(tmp_path, architecture, capacity):
    encoder = encoder_for(save_tiny_model(tmp_path, architecture, max_position_embeddings=40))
    assert encoder.capacity == capacity
    assert encode(encoder, [sentence(["a"] * 90)], 1)[0].shape == (90, 32)


def test_a_checkpoint_with_missing_weights_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    path = save_tiny_model(tmp_path, "bert") / "model.safetensors"
    save_file({k: v for k, v in load_file(path).items() if "layer.1." not in k}, path)
    with pytest.raises(ProbesError, match="would be random"):
        encode(encoder_for(tmp_path), [sentence("a")], 2)


def test_pickled_weights_are_refused(tmp_path):
    (save_tiny_model(tmp_path, "bert") / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ProbesError, match="Pickled weights"):
        encoder_for(tmp_path)
