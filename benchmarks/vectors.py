"""A causal model's word vectors, beside a plain pass. Usage: python -m benchmarks.vectors [ID]

The plain pass reads one sentence at a time in fp32, and shares no code with the tool. It prints
the relative error of every layer's vectors, in fp32 and in bf16.
"""

import sys
from collections import Counter
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from probes.core.hardware import Hardware
from probes.core.parts import build_part
from probes.core.workspace import Workspace
from probes.data.corpora.base import Request
from probes.data.sentence import Sentence, Split
from probes.models.text import TextModel
from probes.pipeline.config import composing

SENTENCES = 8


@torch.no_grad()
def plain_vectors(model: Any, tokenizer: Any, sentence: Sentence) -> torch.Tensor:
    """The mean of each word's tokens after a start token, (layers, words, width)."""
    words = [sentence.words[0], *(f" {word}" for word in sentence.words[1:])]
    pieces = [tokenizer(word, add_special_tokens=False)["input_ids"] for word in words]
    ids = [tokenizer.bos_token_id, *(token for word in pieces for token in word)]
    output = model(torch.tensor([ids]), output_hidden_states=True, tie_last_hidden_states=False)
    tokens = torch.cat(output.hidden_states)[:, 1:]
    means = []
    for word, vectors in zip(pieces, tokens.split(list(map(len, pieces)), 1), strict=True):
        # A space that is a token of its own, as before a digit, is no part of the word.
        first = int(tokenizer.decode(word[0]) == " ")
        means.append(vectors[:, first:].mean(1))
    return torch.stack(means, 1)


def main(name: str = "HuggingFaceTB/SmolLM2-1.7B") -> None:
    """Compare the vectors of the first few sentences of EWT dev."""
    workspace = Workspace.at()
    with composing() as composer:
        dataset = build_part("dataset", composer.plain("config", [])["dataset"])
    dev = dataset.load(Request(workspace, "dependency", False)).splits["dev"]
    split = Split("dev", dev.sentences[:SENTENCES])

    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    plain = [plain_vectors(model, tokenizer, sentence) for sentence in split.sentences]
    del model
    layers = range(len(plain[0]))

    for precision in ("fp32", "bf16"):
        encoder = TextModel(name=name).encoder(workspace, Hardware.choose("auto", precision))
        errors = []
        for chunk in encoder.encode(split, layers, Counter()):
            found = torch.stack([chunk.layers[layer].cpu() for layer in layers])
            wanted = torch.cat([plain[index] for index in chunk.sentences], 1)
            errors.append((found - wanted).norm(dim=-1) / wanted.norm(dim=-1))
        encoder.release()
        by_layer = torch.cat(errors, 1).mean(1)
        print(f"{precision}, {split.words} words: at most {by_layer.max():.1e} at any layer")
        print("  " + " ".join(f"{error:.1e}" for error in by_layer))


if __name__ == "__main__":
    main(*sys.argv[1:])
