"""Train a small language model from scratch, and probe its checkpoints for syntax and meaning.

    python -m benchmarks.emergence OUT

The model reads EWT's training text and nothing else. OUT/checkpoints is kept, so a second call
only probes; the curves are in OUT/runs/report.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from benchmarks.synthetic_speech import load_ewt
from probes.cli.main import main as probes

VOCABULARY, WIDTH, LAYERS, CONTEXT, ROWS = 3072, 128, 2, 64, 16
SAVED_STEPS = (0, *(2**power for power in range(11)))
LEARNING_RATE, WARMUP_STEPS = 2e-3, 30
PROBED_SENTENCES = 1500
START = "<s>"


def train_tokenizer(texts: Sequence[str]) -> Any:
    """Train a byte-level BPE tokenizer on the texts."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=[START],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=START, eos_token=START)


def batches(sentences: list[list[int]], start: int) -> Iterator[torch.Tensor]:
    """Yield endless batches (ROWS, CONTEXT) of shuffled sentences, each after a start token."""
    random = np.random.default_rng(0)
    order = (i for _ in itertools.count() for i in random.permutation(len(sentences)))
    tokens = (token for i in order for token in (start, *sentences[i]))
    while True:
        yield torch.tensor(list(itertools.islice(tokens, ROWS * CONTEXT))).view(ROWS, CONTEXT)


def train_model(texts: Sequence[str], folder: Path) -> float:
    """Train a small GPT-2, and save it at each of `SAVED_STEPS`. Returns the words per step."""
    tokenizer = train_tokenizer(texts)
    encoded = tokenizer(list(texts))["input_ids"]
    start = tokenizer.bos_token_id
    torch.manual_seed(0)
    sizes = {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": 4, "n_positions": CONTEXT}
    dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    special = {"bos_token_id": start, "eos_token_id": start, "activation_function": "gelu"}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes, **dropout, **special))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.1, fused=True)
    # Constant after the warm-up, so that no checkpoint owes its score to annealing.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda s: min(1, (s + 1) / WARMUP_STEPS)
    )
    for step, ids in zip(range(SAVED_STEPS[-1] + 1), batches(encoded, start), strict=False):
        loss = model(ids, labels=ids).loss
        if step in SAVED_STEPS:
            model.save_pretrained(folder / f"step{step}")
            tokenizer.save_pretrained(folder / f"step{step}")
            print(f"step {step}: training loss {loss.item():.2f}", flush=True)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    words = sum(len(text.split()) for text in texts)
    return ROWS * CONTEXT * words / (sum(map(len, encoded)) + len(encoded))


def main() -> None:
    """Train the model unless OUT already has it, and then probe its checkpoints."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    checkpoints = out / "checkpoints"
    axis = out / "runs" / "emergence.yaml"
    if not axis.exists():
        texts = [" ".join(sentence.words) for sentence in load_ewt()["train"]]
        words = train_model(texts, checkpoints)
        axis.parent.mkdir(parents=True, exist_ok=True)
        axis.write_text(f"unit: words\nper_step: {words:.0f}\n")
    model = ["model=hf", f"model.name={checkpoints}", f"layer=range(1,{LAYERS + 1})", "rank=32"]
    data = ["target=dependency,wordnet", "probe=distance", f"dataset.limit={PROBED_SENTENCES}"]
    output = ["figures=false", "wandb.mode=disabled", f"hydra.sweep.dir={axis.parent}"]
    sys.exit(probes(["train", "-m", *model, *data, *output]))


if __name__ == "__main__":
    main()
