"""Commands that read finished runs."""

import logging
from argparse import ArgumentParser

from probes.core.files import to_json
from probes.core.workspace import absolute

log = logging.getLogger(__name__)


def report(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", type=absolute)
    parser.add_argument("--output", type=absolute, help="default: FOLDER/report")
    options = parser.parse_args(arguments)

    from probes.cli.table import print_report
    from probes.report.build import build_report

    print_report(build_report(options.folder, options.output))


def compare(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("first", type=absolute, help="a run folder")
    parser.add_argument("second", type=absolute, help="another")
    parser.add_argument("--json", action="store_true", help="print one object, with fractions")
    options = parser.parse_args(arguments)

    from dataclasses import asdict

    from probes.cli.table import print_table
    from probes.core.files import to_json
    from probes.report.paired import compare_runs, comparison_table
    from probes.report.runs import Run
    from probes.runs.results import read_results

    first, second = (Run(path, read_results(path)) for path in (options.first, options.second))
    found = compare_runs(first, second)
    if options.json:
        print(to_json({key: asdict(comparison) for key, comparison in found.items()}), end="")
    else:
        print_table(comparison_table(first, second, found))


def angles(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("runs", nargs=2, metavar="RUN", help="the folder of a training run")
    parser.add_argument("--json", action="store_true", help="print every angle, in degrees")
    options = parser.parse_args(arguments)
    import numpy as np

    from probes.api.arrays import principal_angles
    from probes.api.trained import load

    first, second = map(load, options.runs)
    angles, random = principal_angles(first, second), np.random.default_rng(0)
    chance = principal_angles(random.normal(size=first.B.shape), random.normal(size=second.B.shape))
    sources = [(p.config["model"].get("name"), p.config["layer"]) for p in (first, second)]
    if sources[0] != sources[1]:
        log.warning("These probes read different models or layers, whose axes need not correspond.")
    if options.json:
        print(to_json({"format": 1, "degrees": angles.tolist(), "random": chance.tolist()}), end="")
        return
    print(f"{len(angles)} principal angles between {' and '.join(options.runs)}, in degrees:\n")
    print(f"{'':16}{'smallest':>9}{'median':>9}{'mean':>9}{'largest':>9}")
    for name, values in (("these probes", angles), ("random subspaces", chance)):
        summary = (values.min(), np.median(values), values.mean(), values.max())
        print(f"{name:16}" + "".join(f"{value:9.1f}" for value in summary))
