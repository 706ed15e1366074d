"""Scores by relation, arc length and sentence length, at each probe's best layer."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from probes.figures.style import COLOURS, new_figure, shorten
from probes.metrics.names import display_name
from probes.report.blocks import Chart, Section
from probes.report.comparison import Series, groups
from probes.report.runs import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MOST_STRATA, MOST_PROBES, MOST_BASELINES = 24, 4, 2

Strata = dict[str, dict[str, float]]


def breakdowns_sections(runs: Sequence[Run]) -> Iterator[Section]:
    for group in groups(runs):
        ranked = sorted(group.series, key=lambda s: s.dev_score(s.best()), reverse=True)
        leaders = {
            (s.runs[0]["model"], s.runs[0]["probe"]): s
            for s in reversed(ranked)
            if not s.is_baseline
        }
        chosen = [series for series in ranked if series in leaders.values()][:MOST_PROBES]
        chosen += [series for series in ranked if series.is_baseline][:MOST_BASELINES]
        charts = []
        for metric in dict.fromkeys(series.primary for series in chosen):
            if panels := _panels(chosen, f"dev/{metric}_by_"):
                caption = (
                    f"Dev {display_name(metric)} of the leading probes and baselines at their best "
                    f"layers, for the {MOST_STRATA} commonest values at most, with their counts."
                )
                draw = partial(_draw, panels, metric)
                charts.append(
                    Chart(f"{metric}_breakdown{group.key}", caption, draw, group.footnote)
                )
        if charts:
            yield Section(f"Where the errors are: {group.title}", charts)


def _panels(chosen: list[Series], prefix: str) -> dict[str, dict[str, list[Strata]]]:
    """For each way of dividing the data, and each series, the strata of every seed."""
    panels: dict[str, dict[str, list[Strata]]] = {}
    for series in chosen:
        for run in series.best():
            for key, strata in run.results.breakdowns.items():
                if key.startswith(prefix) and strata:
                    by_series = panels.setdefault(key.removeprefix(prefix), {})
                    by_series.setdefault(series.name, []).append(strata)
    return panels


def _draw(panels: dict[str, dict[str, list[Strata]]], metric: str) -> "Figure":
    ordered = [name for name in panels if name.endswith("length")]
    layout = [[name] * max(1, len(ordered)) for name in panels if name not in ordered]
    layout += [ordered] if ordered else []
    figure = new_figure(9, 2.9 * len(layout) + 0.5)
    for name, axes in figure.subplot_mosaic(layout).items():  # type: ignore[arg-type]
        counts = next(iter(panels[name].values()))[0]
        strata = sorted(counts, key=lambda s: -counts[s]["count"])[:MOST_STRATA]
        strata = sorted(strata) if name in ordered else strata
        for (label, seeds), colour in zip(panels[name].items(), COLOURS, strict=False):
            scores = [[seed.get(s, {}).get("score", np.nan) for s in strata] for seed in seeds]
            style = "o-" if name in ordered else "o"
            axes.plot(100 * np.mean(scores, 0), style, color=colour, ms=4, label=shorten(label, 40))
        labels = [f"{shorten(s.lstrip('0'), 12)} ({counts[s]['count']:.0f})" for s in strata]
        axes.set_xticks(range(len(strata)), labels, rotation=45, ha="right", size=8)
        axes.set(title=f"By {name.replace('_', ' ')}", ylabel=display_name(metric), ylim=(-3, 103))
        axes.grid(color="#EEEEEE")
    lines = figure.axes[0].lines
    figure.legend(
        lines, [str(each.get_label()) for each in lines], loc="outside upper center", ncols=3
    )
    return figure
