"""Does the structure lie along the model's own neurons, more than along any other axes?"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from probes.analyses import charts
from probes.analyses.base import Analysis
from probes.analyses.charts import LABELS, cell, key_of, ordered
from probes.analyses.editing import main_metric, trained_for
from probes.core.errors import ProbesError
from probes.core.files import to_csv
from probes.core.messages import progress_bar
from probes.core.parts import Natural, Positive
from probes.data.examples import Examples
from probes.data.store.vectors import input_scaling
from probes.metrics.combined import Draws, Mean, contrasts
from probes.metrics.names import display_name, headline_metrics
from probes.metrics.statistic import Statistic
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.pipeline.subspaces import Trained
from probes.pipeline.validity import resample_documents
from probes.report.aligned import aligned_verdict
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.claims import Verdict
from probes.report.contrasts import probe_table
from probes.report.runs import Run, group_by
from probes.report.table import RunTable
from probes.scoring.base import Scored

CONDITIONS = ("native", "random", "rotated")
ABOUT = (
    "Neurons are ranked by their weight in B on standardised inputs, and the probe is fitted again "
    "on the top few. The controls are as many random neurons, and the whole procedure after a "
    "random rotation of the standardised space. The structure lies along the model's own axes only "
    "as far as the top neurons beat the top rotated axes."
)

Curve = list[Statistic]  # the score at each size


class Basis(Analysis):
    """Fits the probe again on its top neurons, on random ones, and on top axes after a rotation."""

    sizes: tuple[Positive, ...] = (8, 32, 128)
    draws: Annotated[Positive, Field(le=100)] = 3  # each takes a fit for every size, twice
    seed: Natural = 0
    _trained: Trained

    def prepare(self, evaluation: Evaluation) -> Self:
        """A copy without the sizes that are not below the width. Raises if none is left."""
        width = evaluation.saved.width
        sizes = tuple(sorted({size for size in self.sizes if size < width}))
        if not sizes:
            raise ProbesError(
                f"analysis.sizes has no size below the width of the vectors, {width}. "
                f"Give some, as in analysis.sizes=[{max(1, width // 4)}]."
            )
        left_out = sorted(set(self.sizes) - set(sizes))
        if left_out:
            note = f"The sizes {left_out} are left out: the vectors have only {width} neurons."
            evaluation.setup.notes.append(note)
        ready = self.model_copy(update={"sizes": sizes})
        ready._trained = trained_for(evaluation, self.label)
        return ready

    def run(self, evaluation: Evaluation) -> Outcome:
        """Refit at each size in each condition, and score the top neurons against the controls."""
        split = evaluation.held_out
        (examples,) = evaluation.examples(split)
        evaluation.setup.encoder.release()
        intact = evaluation.scorer.score(examples)
        metric, whole = main_metric(intact, self.label)
        sample = self._trained.examples[0].scaling_sample()
        weights = _weights(self._trained.matrix, sample)
        ranked = weights.argsort(descending=True, stable=True)
        curves = self._curves(evaluation, examples, sample, ranked)

        scored = Scored(intact.units, {metric: whole}, unit=intact.unit, sentences=intact.sentences)
        means = {}
        for name, draws in curves.items():
            means[name] = _over_draws(name, [Mean(*curve) for curve in draws])
            scored.metrics[f"{name}_{metric}"] = means[name]
            for size, scores in zip(self.sizes, zip(*draws, strict=True), strict=True):
                scored.metrics[f"{name}_{metric}_at_{size}"] = _over_draws(name, scores)
        native = means.pop("native")
        scored.metrics |= contrasts(metric, native, means)

        resample_documents(scored, split)  # so that the figure has the intervals of the table
        lines: dict[str, charts.Line] = {
            name: {k: charts.point(scored.metrics[f"{name}_{metric}_at_{k}"]) for k in self.sizes}
            for name in CONDITIONS
        }
        files = charts.run_figure(evaluation, "basis", lines, "axes kept", f"{split.name}/{metric}")
        rows = zip(ranked.tolist(), weights[ranked].tolist(), strict=True)
        files["scores/neurons.csv"] = to_csv(("neuron", "weight"), rows)
        return Outcome({split.name: scored}, files=files)

    def _curves(
        self, evaluation: Evaluation, examples: Examples, sample: Tensor, ranked: Tensor
    ) -> dict[str, list[Curve]]:
        """For each condition, the curve of each draw. `ranked` lists the neurons, best first."""
        width = sample.shape[1]
        # A few neurons are far larger than the rest. A rotation of the raw space would smear
        # those over every axis, and the control would lose for that reason alone.
        scaling = input_scaling(sample, "standardise")
        assert scaling is not None
        neurons = scaling.diag()
        random = np.random.default_rng(self.seed)
        fits = len(self.sizes) * (1 + 2 * self.draws) + self.draws
        bar = progress_bar(total=fits, desc=self.label, unit="fit")

        def refit(axes: Tensor) -> tuple[Tensor, Statistic]:
            """On the coordinates along `axes`, (width, any). Gives B and the score."""
            probe, scored = self._trained.refit(
                lambda rows: rows @ axes, examples, evaluation.setup
            )
            bar.update()
            return probe.state_dict()["projection.weight"], main_metric(scored, self.label)[1]

        def curve(axes: Tensor, order: Tensor) -> Curve:
            return [refit(axes[:, order[:size]])[1] for size in self.sizes]

        with bar:
            curves = {"native": [curve(neurons, ranked)], "random": [], "rotated": []}
            for _ in range(self.draws):
                shuffled = torch.from_numpy(random.permutation(width))
                curves["random"].append(curve(neurons, shuffled))
                rotation, _ = np.linalg.qr(random.standard_normal((width, width)))
                axes = scaling[:, None] * torch.from_numpy(rotation).float()
                matrix, _ = refit(axes)
                order = _weights(matrix, sample @ axes).argsort(descending=True)
                curves["rotated"].append(curve(axes, order))
        return curves

    @classmethod
    def verdicts(cls, seeds: Sequence[Run], table: RunTable) -> list[Verdict]:
        """Whether the top neurons beat the top axes of a rotated space."""
        metric = _metric(seeds[0])
        top, gain = (key_of(seeds[0], m) for m in (f"native_{metric}", f"{metric}_vs_rotated"))
        return [aligned_verdict(seeds, table, metric, top, gain)]

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        """A table and charts of the score by the number of axes kept."""
        blocks: list[str | Table | Chart] = [ABOUT]
        for metric, alike in group_by(runs, _metric).items():
            title = display_name(metric)
            header = ["Axes kept", *(LABELS[name] for name in CONDITIONS), "Top less rotated"]
            caption = (
                f"{title} of refitted probes, with 95% intervals over the data, the random draws "
                "and any seeds. The difference is paired."
            )
            probes = [(seeds[0], list(_rows(seeds, metric))) for seeds in ordered(alike)]
            blocks.append(probe_table("basis", caption, header, probes))

            titled = charts.titled(ordered(alike))
            panels = {name: _lines(seeds, metric) for name, seeds in titled.items()}
            caption = f"{title} by the number of axes kept."
            key = key_of(alike[0], metric)
            blocks += charts.line_charts("basis", caption, panels, "axes kept", key)

            means = {name: f"{name}_{metric}" for name in CONDITIONS}
            blocks += charts.sweep_charts(alike, "basis", f"Mean {title} over sizes", metric, means)
        return [Section("The model's own axes", blocks)]


def _weights(matrix: Tensor, sample: Tensor) -> Tensor:
    """The length of each column of B on standardised inputs, (width,)."""
    return matrix.norm(dim=0) * sample.std(0)


def _over_draws(condition: str, scores: Sequence[Statistic]) -> Statistic:
    return scores[0] if condition == "native" else Draws(*scores)


def _metric(run: Run) -> str:
    """The score by which this run compared its refits."""
    held = run.results.metrics
    return next(name for name in headline_metrics() if key_of(run, f"native_{name}") in held)


def _sizes(run: Run) -> list[int]:
    return list((run.results.analysis or {})["sizes"])


def _lines(seeds: Sequence[Run], metric: str) -> dict[str, charts.Line]:
    sizes = _sizes(seeds[0])
    return {
        name: charts.line_of({size: (seeds, f"{name}_{metric}_at_{size}") for size in sizes})
        for name in CONDITIONS
    }


def _rows(seeds: Sequence[Run], metric: str) -> Iterator[list[str | Cell]]:
    for size in _sizes(seeds[0]):
        scores = [cell(seeds, f"{name}_{metric}_at_{size}") for name in CONDITIONS]
        yield [str(size), *scores, Cell("")]
    means = [cell(seeds, f"{name}_{metric}") for name in CONDITIONS]
    yield ["Mean of these", *means, cell(seeds, f"{metric}_vs_rotated")]
    yield ["All", cell(seeds, metric), Cell(""), Cell(""), Cell("")]
