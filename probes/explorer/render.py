"""The explorer as one HTML file, which loads nothing from elsewhere."""

import base64
import gzip
import json
from pathlib import Path

import jinja2

import probes
from probes.explorer.build import Contents

_SOURCE = Path(__file__).with_name("page")


def render_page(contents: Contents) -> str:
    """The page with its data. An import map holds the scripts, so they stay ordinary modules."""
    scripts = sorted(_SOURCE.glob("*.js"))
    modules = {path.name: _data_url(path, "text/javascript") for path in scripts}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    template = environment.from_string((_SOURCE / "index.html").read_text(encoding="utf-8"))
    return template.render(
        title=contents.title,
        about=contents.about,
        notes=contents.notes,
        incremental=any("steps" in prediction for prediction in contents.predictions[0]),
        version=probes.__version__,
        stylesheet=_data_url(_SOURCE / "style.css", "text/css"),
        import_map={"imports": modules},
        overview=contents.overview,
        gold_distances=_compressed(contents.gold_distances),
        predictions=_compressed(contents.predictions),
    )


def _compressed(value: object) -> str:
    """JSON, gzipped, in base64."""
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def _data_url(path: Path, media_type: str) -> str:
    return f"data:{media_type};charset=utf-8;base64,{base64.b64encode(path.read_bytes()).decode()}"
