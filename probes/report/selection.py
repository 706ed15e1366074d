"""Applying a report's options to its runs, and refusing those that fit none of them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from probes.core.errors import ProbesError, suggest
from probes.figures.style import COLOURS
from probes.report.comparison import applies, place_in_order, shown, varying_keys
from probes.report.options import Options
from probes.report.runs import Run, group_by

_NAMED = ("model", "probe")
_MOST_LISTED = 30


def require(option: str, given: Iterable[str], choices: Iterable[str]) -> None:
    valid = sorted(set(choices), key=lambda text: (len(text) if text.isdigit() else 0, text))
    for value in given:
        if value not in valid:
            near = suggest(value, valid)
            more = f" and {len(valid) - _MOST_LISTED} more" if len(valid) > _MOST_LISTED else ""
            raise ProbesError(
                f"{option}: {value!r} fits none of these runs. "
                + (f"{near} " if near.startswith("Did") and not value.isdigit() else "")
                + f"Choose from: {', '.join(valid[:_MOST_LISTED])}{more}."
            )


def select(runs: Sequence[Run], options: Options, root: Path) -> list[Run]:
    """The chosen runs under their short names, in order, each with the options and its colour."""
    short = _short_names(runs, options)
    runs = [
        run.with_names(**{key: short[run[key]] for key in _NAMED if run[key] in short})
        for run in runs
    ]
    aliases = {
        alias: shown(run[key])
        for run in runs
        for key in (*_NAMED, "control")
        for alias in _spellings(run, key)
    }
    order = [n for item in options.order for n in ([item] if item in aliases else item.split(","))]
    require("order", order, aliases)
    resolved = {
        "order": tuple(aliases[name] for name in order),
        "compare": tuple(tuple(aliases.get(n, n) for n in pair) for pair in options.compare),
    }
    options = options.model_copy(update=resolved)
    runs = sorted((replace(run, options=options) for run in runs), key=place_in_order)
    kept = runs
    for key, values in options.runs.items():
        kept = _filter(kept, runs, key, values, root)
    _check(kept, options)
    # Numbered among all that the folder holds, so that a model keeps its colour between reports.
    models = _models(runs if len(_models(runs)) <= len(COLOURS) else kept)
    hues = {model: hue for hue, model in enumerate(models) if len(models) > 1}
    return [replace(run, hue=hues.get(run["model"])) for run in kept]


def _models(runs: Sequence[Run]) -> list[str]:
    own = (run for run in runs if applies(run, "model"))
    ranked = sorted(own, key=lambda run: (place_in_order(run, "model"), run.results.run["model"]))
    return list(dict.fromkeys(run["model"] for run in ranked))


def _spellings(run: Run, key: str) -> set[str]:
    """The ways in which a user may write the value of a setting."""
    values = [run[key], run.results.run.get(key, run[key])]
    values += [run["model.name"]] if key == "model" and run["model.name"] else []
    found = {text for value in values for text in (str(value), shown(value))}
    if run[key] is None or isinstance(run[key], bool):
        found.add("null" if run[key] is None else str(run[key]).lower())
    return found


def _short_names(runs: Sequence[Run], options: Options) -> dict[str, str]:
    known = {(run[key], text) for run in runs for key in _NAMED for text in _spellings(run, key)}
    require("names", options.names, (text for _, text in known))
    short = {label: options.names[text] for label, text in sorted(known) if text in options.names}
    short |= {label: options.names[label] for label, _ in known if label in options.names}
    for key in _NAMED:
        for name, some in group_by(runs, lambda run: short.get(run[key], run[key])).items():  # noqa: B023
            if len(labels := sorted({run[key] for run in some})) > 1 or not name.strip():
                raise ProbesError(
                    f"names: {' and '.join(labels)} would be called {name!r}. "
                    f"Give each {key} a name of its own."
                )
    return short


def _filter(
    kept: list[Run], runs: Sequence[Run], condition: str, values: Sequence[str], root: Path
) -> list[Run]:
    """A baseline stays if the setting does not apply to it, as `layer` does not to `linear`."""
    key, negated = condition.removesuffix("!"), condition.endswith("!")

    def texts(run: Run) -> set[str]:
        own = {"folder": run.folder.relative_to(root).as_posix(), "job": run.results.job}
        return {own[key]} if key in own else _spellings(run, key)

    def matches(run: Run, value: str) -> bool:
        return any(text == value or fnmatchcase(text, value) for text in texts(run))

    if key not in ("folder", "job") and not any(key in run.settings for run in runs):
        raise ProbesError(
            f"runs: {key} is not a setting of these runs. "
            + suggest(key, {"folder", "job", "model", "probe", "layer", *varying_keys(runs)})
        )
    unmatched = (value for value in values if not any(matches(run, value) for run in runs))
    require(f"runs, {key}", unmatched, (text for run in runs for text in texts(run)))
    judged = [run for run in kept if applies(run, key)] or kept
    passing = {run for run in judged if any(matches(run, value) for value in values) != negated}
    if not passing:
        raise ProbesError(f"runs: no run is left after {condition}={','.join(values)}. Remove it.")
    corpora = {run.results.data.corpus for run in passing}
    spared = {run for run in kept if not applies(run, key) and run.results.data.corpus in corpora}
    return [run for run in kept if run in passing or run in spared]


def _check(runs: Sequence[Run], options: Options) -> None:
    scores = [key.rpartition("/") for run in runs for key in run.results.metrics]
    require("metrics", options.metrics, (metric for _, _, metric in scores))
    require("split", filter(None, [options.split]), (split for split, _, _ in scores))
    varying = ["layer", "rank", "seed", *varying_keys(runs)]
    numeric = (key for key in varying if any(type(run[key]) in (int, float) for run in runs))
    require("axis", options.axis, {*numeric, "parameters", "step"} - {*options.group})
    fixed = ("dataset", "target", "control", "analysis")  # these are never merged or split
    require("group", options.group, [*_NAMED, *(k for k in varying if not k.startswith(fixed))])
