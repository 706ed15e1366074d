"""GPT-2's surprisals beside minicons', which needs `pip install minicons`.

python -m benchmarks.surprisal words [N]    every word of N sentences of EWT's test split
python -m benchmarks.surprisal pairs [N]    N pairs from each paradigm of BLiMP
python -m benchmarks.surprisal memory [N]   peak memory on documents of N and 4 N words
"""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import probes
from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.spacing import as_written
from probes.data.stimuli.items import join_regions
from probes.data.stimuli.suites import load_suite
from probes.models.surprisal import LanguageModel
from probes.models.text import TextEncoder, TextModel

NAME, BATCH = "openai-community/gpt2", 32
HARDWARE = Hardware.choose("auto", "fp32")

Scorer = Callable[[list[str]], Any]  # gives each text's total in bits


def words(count: int = 1000) -> None:
    """We also give the correction and the entropy. minicons gives a score a token."""
    other = minicons_scorer()

    def ours(texts: list[str]) -> Any:
        table = probes.surprisal(other.model, texts, tokenizer=other.tokenizer)
        return table.groupby("sentence").surprisal.sum()

    def minicons(texts: list[str]) -> list[float]:
        options = {"surprisal": True, "base_two": True, "bos_token": True}
        scored = [text for some in batches(texts) for text in other.token_score(some, **options)]
        return [sum(bits for _, bits in tokens) for tokens in scored]

    def minicons_sorted_by_length(texts: list[str]) -> Any:
        order = np.argsort([len(ids) for ids in other.tokenizer(texts)["input_ids"]])
        return np.array(minicons([texts[index] for index in order]))[order.argsort()]

    race(ewt_sentences()[:count], ours, minicons, minicons_sorted_by_length)


def pairs(limit: int = 10) -> None:
    """Minimal pairs share a prefix, which we run once."""
    workspace = Workspace.at()
    items = load_suite("blimp", workspace, limit=limit).items
    model = LanguageModel(TextEncoder(TextModel(name=NAME), workspace, HARDWARE))
    other = minicons_scorer()

    def ours(texts: list[str]) -> list[float]:
        tokens = [model.tokenize(join_regions([text])) for text in texts]
        return [bits.sum() for bits in model.bits(tokens)]

    def minicons(texts: list[str]) -> list[float]:
        options = {"reduction": lambda x: -x.sum(0).item(), "base_two": True, "bos_token": True}
        return [score for some in batches(texts) for score in other.sequence_score(some, **options)]

    race([text for item in items for (text,) in item.conditions.values()], ours, minicons)


def memory(count: int = 2000) -> None:
    """The peak is the process's so far, so it can only rise."""
    all_words = " ".join(ewt_sentences()).split()
    for size in (count, 4 * count):
        probes.surprisal(NAME, [" ".join(all_words[:size])])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"a document of {size:,} words: {peak:.2f} GB at the peak")


def ewt_sentences() -> list[str]:
    """The test split as it was written. A fit with dataset=ewt downloads it."""
    (path,) = (Workspace.at().data_dir / "ewt").glob("*test.conllu*")
    return [as_written(sentence).text for sentence in probes.read(path)]


def minicons_scorer() -> Any:
    """Load GPT-2 in minicons."""
    from minicons.scorer import IncrementalLMScorer

    return IncrementalLMScorer(NAME, str(HARDWARE.device))


def batches(texts: list[str]) -> Iterator[list[str]]:
    """Split the texts into batches of `BATCH`."""
    return (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))


def race(texts: list[str], *scorers: Scorer) -> None:
    """Times each scorer with its model loaded, and compares the others with the first."""
    clock = time.process_time if HARDWARE.device.type == "cpu" else time.perf_counter
    totals, seconds = [], []
    for scorer in scorers:
        scorer(texts[:2])
        started = clock()
        totals.append(np.array(scorer(texts)))
        seconds.append(clock() - started)
        print(
            f"{scorer.__name__}: {len(texts):,} sentences in {seconds[-1]:.1f} s, "
            f"{seconds[-1] / seconds[0]:.2f} times ours; "
            f"largest difference {abs(totals[-1] - totals[0]).max():.5f} bits",
            flush=True,
        )


if __name__ == "__main__":
    arguments = sys.argv[1:]
    jobs = {job.__name__: job for job in (words, pairs, memory)}
    chosen = jobs[arguments.pop(0)] if arguments and arguments[0] in jobs else words
    chosen(*map(int, arguments))
