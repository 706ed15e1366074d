"""`probes scorecard`."""

from argparse import ArgumentParser

from probes.core.workspace import absolute


def scorecard(parser: ArgumentParser, arguments: list[str]) -> None:
    """Score the models, write the page, and print the summary and the paired tests."""
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a short name, a hub id with any @revision, a folder, or a folder of checkpoints; "
        "or a setting such as dataset=gum, layer=4,8 or analysis.suite=syntaxgym",
    )
    parser.add_argument("-o", "--output", type=absolute, default="scorecard", metavar="DIR")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--size", choices=("small", "default", "full"), default="default")
    sizes.add_argument(
        "--full",
        action="store_const",
        dest="size",
        const="full",
        help="every layer, sentence, minimal pair and baseline",
    )
    options = parser.parse_intermixed_args(arguments)

    from probes.api.scorecard import make_scorecard
    from probes.cli.table import print_table
    from probes.report.blocks import Table
    from probes.report.build import by_name

    # A folder's name may hold "=", as Lightning's epoch=3-step=500 does.
    overrides = [word for word in options.models if "=" in word and not absolute(word).is_dir()]
    models = [word for word in options.models if word not in overrides]
    _, report = make_scorecard(models, options.output, options.size, overrides)
    for name, table in by_name(report, Table).items():
        if name in ("scorecard", "paired_tests"):
            print_table(table)
    print(f"Scorecard: {report.folder / 'index.html'}")
