"""Writing a report folder from the runs under a folder."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2

import probes
from probes.core.errors import ProbesError
from probes.core.files import write_atomically
from probes.core.kinds import find, refuse_enclosed_code
from probes.figures.style import render
from probes.report import formats
from probes.report.blocks import Chart, Report, Section, Table, as_cell
from probes.report.breakdowns import breakdowns_sections
from probes.report.comparison import leaks, mismatches
from probes.report.contrasts import decoders_sections, scores_section, selectivity_sections
from probes.report.curves import curves_sections
from probes.report.emergence import emergence_sections
from probes.report.models import model_size_sections, targets_sections
from probes.report.runs import Run, find_runs, group_by
from probes.report.summary import all_runs_sections, best_layers_sections
from probes.report.transfer import transfer_sections

_MANIFEST = ".files.json"  # what the last report wrote, so that none of it is left stale


def analysis_sections(runs: Sequence[Run]) -> Iterator[Section]:
    """What each analysis makes of its own runs."""
    analysed = (run for run in runs if run.results.analysis)
    for kind, own in group_by(analysed, lambda run: (run.results.analysis or {})["kind"]).items():
        try:
            for run in own:
                refuse_enclosed_code(kind, run.folder)
            analysis = find("analysis", kind)
        except ProbesError as error:
            yield replace(scores_section(own), warnings=[f"Only its scores are shown: {error}"])
        else:
            yield from analysis.sections(own)


SECTIONS: Sequence[Callable[[Sequence[Run]], Iterable[Section]]] = (
    best_layers_sections,
    curves_sections,
    breakdowns_sections,
    decoders_sections,
    targets_sections,
    emergence_sections,
    model_size_sections,
    selectivity_sections,
    analysis_sections,
    transfer_sections,
    all_runs_sections,
)


def build_report(root: Path, folder: Path | None = None) -> Report:
    runs, warnings = find_runs(root)
    sections = [section for build in SECTIONS for section in build(runs)]
    warnings += leaks(runs)
    warnings += mismatches(runs) + [text for section in sections for text in section.warnings]
    files: dict[str, str | bytes] = {"runs.csv": formats.runs_csv(runs, root)}
    images = {}
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            name = _file_name(block.name, "md", files)
            files |= {f"{name}.md": formats.markdown(block), f"{name}.tex": formats.latex(block)}
        elif isinstance(block, Chart):
            drawn = render(block.draw, ("png", "pdf"), block.footnote)
            name = _file_name(block.name, "png", files)
            files |= {f"{name}.{suffix}": content for suffix, content in drawn.items()}
            images[id(block)] = base64.b64encode(drawn["png"]).decode()
    files["index.html"] = _page(root.resolve().name, runs, sections, warnings, images)
    folder = folder or root / "report"
    _write(folder, files)
    return Report(folder, sections, warnings)


def _file_name(name: str, suffix: str, taken: dict[str, str | bytes]) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80]
    while f"{safe}.{suffix}" in taken:
        safe += "_"
    return safe


def _page(
    title: str,
    runs: list[Run],
    sections: list[Section],
    warnings: list[str],
    images: dict[int, str],
) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.tests |= {
        "table": lambda block: isinstance(block, Table),
        "chart": lambda block: isinstance(block, Chart),
    }
    environment.filters |= {"cell": as_cell, "image": lambda chart: images[id(chart)]}
    template = resources.files("probes.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        count=len(runs),
        about={
            key: sorted({str(run[key]) for run in runs}) for key in ("model", "probe", "dataset")
        },
        sections=sections,
        warnings=warnings,
        version=probes.__version__,
    )


def _write(folder: Path, files: dict[str, str | bytes]) -> None:
    try:
        earlier = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        earlier = []
    for name, content in files.items():
        write_atomically(folder / name, content)
    for stale in folder.iterdir():
        if stale.name in earlier and stale.name not in files:
            stale.unlink()
    write_atomically(folder / _MANIFEST, json.dumps(list(files)))
