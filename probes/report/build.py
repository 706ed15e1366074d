"""Writing a report folder from the runs under a folder."""

import base64
import importlib
import json
import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2

import probes
from probes.core.errors import ProbesError
from probes.core.files import write_atomically
from probes.core.parts import module_names
from probes.figures.style import render
from probes.report import formats
from probes.report.blocks import Chart, Section, Table
from probes.report.comparison import leaks, mismatches
from probes.report.runs import Run, find_runs

_SECTIONS = "probes.report.sections"
_MANIFEST = ".files.json"  # what the last report wrote, so that none of it is left stale


@dataclass(frozen=True)
class Report:
    folder: Path
    sections: list[Section]
    warnings: list[str]

    def headline_tables(self) -> list[Table]:
        blocks = (block for section in self.sections for block in section.blocks)
        return [b for b in blocks if isinstance(b, Table) and re.fullmatch(r"table(_\d+)?", b.name)]


def build_report(root: Path, folder: Path | None = None) -> Report:
    if not root.is_dir():
        raise ProbesError(f"{root}: no such folder. Name the folder of a sweep or of some runs.")
    runs, warnings = find_runs(root)
    if not runs:
        reason = warnings[0] if warnings else "Name the folder of a sweep or of some runs."
        raise ProbesError(f"{root}: no finished run under this folder. {reason}")
    modules = [importlib.import_module(f"{_SECTIONS}.{name}") for name in module_names(_SECTIONS)]
    sections = [s for m in sorted(modules, key=lambda m: m.ORDER) for s in m.sections(runs)]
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
    environment.filters |= {"cell": formats.as_cell, "image": lambda chart: images[id(chart)]}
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
