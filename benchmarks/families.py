"""Build a tiny random model of each text and speech family in transformers, and read its layers.

    python -m benchmarks.families OUT [FAMILY ...]

Each must give the vectors that its blocks pass on in a plain forward pass, or one ProbesError.
A family runs in a process of its own, with limits on memory and time. OUT keeps the models.
"""

import argparse
import multiprocessing
import resource
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from probes.core.errors import ProbesError, first_line
from tests.support.families import check_family, save_family

LISTS: tuple[str, ...] = ("CAUSAL_LM", "MASKED_LM", "SEQ_TO_SEQ_CAUSAL_LM", "TEXT_ENCODING", "CTC")
LISTS += ("SPEECH_SEQ_2_SEQ", "SEQUENCE_CLASSIFICATION", "ZERO_SHOT_IMAGE_CLASSIFICATION")
MEMORY_BYTES, SECONDS = 4 * 2**30, 40


def outcome(family: str, folder: Path) -> tuple[str, str]:
    """Build and check one family. Returns a verdict, and the error's message if there was one."""
    try:
        if not (folder / "tokenizer.json").exists():
            save_family(folder, family)
    except Exception as error:
        return "not built", first_line(error)
    try:
        check_family(folder)
    except ProbesError as error:
        return "refused", str(error).replace(f"{folder} ", "")
    except Exception as error:
        return "WRONG", f"{type(error).__name__}: {first_line(error)}"
    return "right", ""


def guarded(family: str, folder: Path, results: Any) -> None:
    """Put the family's `outcome` in the queue, from a child process with limited memory."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    results.put(outcome(family, folder))


def main() -> None:
    """Check each family, print the verdicts, and fail if any family gave wrong vectors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("families", nargs="*")
    arguments = parser.parse_args()
    listed = {
        family
        for name in LISTS
        for family in getattr(modeling_auto, f"MODEL_FOR_{name}_MAPPING_NAMES")
    }
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    outcome("llama", arguments.out / "llama")  # so that the children inherit the slow imports
    forks = multiprocessing.get_context("fork")
    totals = Counter[str]()
    for family in arguments.families or sorted(listed):
        results = forks.SimpleQueue()
        child = forks.Process(target=guarded, args=(family, arguments.out / family, results))
        child.start()
        child.join(SECONDS)
        child.kill()
        verdict, detail = ("not built", "over the limits") if results.empty() else results.get()
        totals[verdict] += 1
        print(f"{family:28} {verdict:10} {detail[:200]}", flush=True)
    print(dict(totals))
    sys.exit(totals["WRONG"] > 0)


if __name__ == "__main__":
    main()
