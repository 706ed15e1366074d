"""The incremental probe's fit time as a multiple of the offset probe's, on EWT with GPT-2.

Arguments are overrides, such as precision=fp32.
"""

import sys

from benchmarks.offset import compare_fits


def main() -> None:
    """Fit each probe once at layer 6."""
    compare_fits(("offset", "incremental"), ["model=gpt2", "layer=6", *sys.argv[1:]], repeats=1)


if __name__ == "__main__":
    main()
