"""GPT-2's surprisals on BLiMP pairs, beside minicons. Usage: python -m benchmarks.surprisal [N]

N is the number of pairs from each paradigm. It needs `pip install minicons`.
"""

import sys
import time

import numpy as np
from minicons.scorer import IncrementalLMScorer

from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.stimuli.items import join_regions
from probes.data.stimuli.suites import load_suite
from probes.models.surprisal import LanguageModel
from probes.models.text import TextEncoder, TextModel

NAME, BATCH = "openai-community/gpt2", 32


def main(limit: int = 10) -> None:
    workspace, hardware = Workspace.at(), Hardware.choose("auto", "fp32")
    items = load_suite("blimp", workspace, limit=limit).items
    texts = [text for item in items for (text,) in item.conditions.values()]
    own = LanguageModel(TextEncoder(TextModel(name=NAME), workspace, hardware))
    other = IncrementalLMScorer(NAME, str(hardware.device))

    def ours(some: list[str]) -> list[float]:
        return [
            bits.sum() for bits in own.bits([own.tokenize(join_regions([text])) for text in some])
        ]

    def minicons(some: list[str]) -> list[float]:
        options = {"reduction": lambda x: -x.sum(0).item(), "base_two": True, "bos_token": True}
        batches = (some[start : start + BATCH] for start in range(0, len(some), BATCH))
        return [score for batch in batches for score in other.sequence_score(batch, **options)]

    clock = time.process_time if hardware.device.type == "cpu" else time.perf_counter
    scores, seconds = [], []
    for score in (ours, minicons):
        score(texts[:2])
        started = clock()
        scores.append(np.array(score(texts)))
        seconds.append(clock() - started)
        print(f"{score.__name__}: {len(items):,} pairs in {seconds[-1]:.1f} s")
    print(f"{seconds[1] / seconds[0]:.2f} times as fast")
    print(f"largest difference: {abs(scores[0] - scores[1]).max():.5f} bits")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
