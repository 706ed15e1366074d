"""Does the structure lie along the model's own neurons, more than along any other axes?"""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from probes.analyses import charts
from probes.analyses.base import Analysis
from probes.analyses.charts import LABELS, cell, key_of, ordered
from probes.analyses.suite import add_contrasts, held_out, main_metric, trained_for
from probes.core.errors import ProbesError
from probes.core.files import to_csv
from probes.core.messages import progress_bar
from probes.core.parts import Natural, Positive
from probes.data.store.vectors import input_scaling
from probes.metrics.combined import Mean
from probes.metrics.names import display_name
from probes.metrics.statistic import Statistic
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.pipeline.subspaces import Trained
from probes.pipeline.validity import resample_documents
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import HEADLINES
from probes.report.contrasts import probe_table
from probes.report.ladder import ALIGNED, Rung, beats_controls
from probes.report.runs import Run, group_by
from probes.scoring.base import Scored

CONDITIONS = ("native", "random", "rotated")
ABOUT = (
    "Neurons are ranked by their weight in B on standardised inputs, and the probe is fitted again "
    "on the top few. The controls are as many random neurons, and the whole procedure after a "
    "random rotation of the standardised space. The structure lies along the model's own axes only "
    "as far as the top neurons beat the top rotated axes."
)


class Basis(Analysis):
    sizes: tuple[Positive, ...] = (8, 32, 128)
    draws: Annotated[Positive, Field(le=100)] = 3
    seed: Natural = 0
    _trained: Trained

    def check(self, evaluation: Evaluation) -> None:
        width = evaluation.saved.width
        if not (sizes := tuple(sorted({size for size in self.sizes if size < width}))):
            raise ProbesError(
                f"analysis.sizes has no size below the width of the vectors, {width}. "
                f"Give some, as in analysis.sizes=[{max(1, width // 4)}]."
            )
        if left_out := sorted(set(self.sizes) - set(sizes)):
            note = f"The sizes {left_out} are left out: the vectors have only {width} neurons."
            evaluation.setup.notes.append(note)
        evaluation.analysis = ready = self.model_copy(update={"sizes": sizes})
        ready._trained = trained_for(evaluation, self.label)

    def run(self, evaluation: Evaluation) -> Outcome:
        trained, split = self._trained, held_out(evaluation)
        (examples,) = evaluation.examples(split)
        evaluation.setup.encoder.release()
        intact = evaluation.scorer.score(examples)
        metric, whole = main_metric(intact, self.label)
        sample = trained.examples[0].scaling_sample()
        width, scaling = sample.shape[1], input_scaling(sample, "standardise")
        assert scaling is not None
        fits = len(self.sizes) * (1 + 2 * self.draws) + self.draws
        bar = progress_bar(total=fits, desc=self.label, unit="fit")

        def refit(axes: Tensor) -> tuple[Tensor, Statistic]:
            """On the coordinates along `axes`, (width, any). Gives B and the score."""
            probe, scored = trained.refit(lambda rows: rows @ axes, examples, evaluation.setup)
            bar.update()
            return probe.state_dict()["projection.weight"], main_metric(scored, self.label)[1]

        def curve(axes: Tensor, order: Tensor) -> list[Statistic]:
            return [refit(axes[:, order[:size]])[1] for size in self.sizes]

        # A few neurons are far larger than the rest. A rotation of the raw space would smear
        # those over every axis, and the control would lose for that reason alone.
        neurons, random = scaling.diag(), np.random.default_rng(self.seed)
        weights = _weights(trained.matrix, sample)
        ranked = weights.argsort(descending=True, stable=True)
        with bar:
            curves = {"native": [curve(neurons, ranked)], "random": [], "rotated": []}
            for _ in range(self.draws):
                curves["random"].append(curve(neurons, torch.from_numpy(random.permutation(width))))
                turn = torch.from_numpy(np.linalg.qr(random.standard_normal((width, width)))[0])
                axes = scaling[:, None] * turn.float()
                order = _weights(refit(axes)[0], sample @ axes).argsort(descending=True)
                curves["rotated"].append(curve(axes, order))

        scored = Scored(intact.units, {metric: whole}, unit=intact.unit, sentences=intact.sentences)
        means = {name: [Mean(each) for each in draws] for name, draws in curves.items()}
        for name, draws in curves.items():
            scored.metrics[f"{name}_{metric}"] = Mean(means[name])
            for size, scores in zip(self.sizes, zip(*draws, strict=True), strict=True):
                scored.metrics[f"{name}_{metric}_at_{size}"] = Mean(scores)
        add_contrasts(scored, metric, means.pop("native"), means)
        resample_documents(scored, split)  # so that the figure has the intervals of the table
        lines: dict[str, charts.Line] = {
            name: {k: charts.point(scored.metrics[f"{name}_{metric}_at_{k}"]) for k in self.sizes}
            for name in CONDITIONS
        }
        files = charts.run_figure(evaluation, "basis", lines, "axes kept", f"{split.name}/{metric}")
        rows = zip(ranked.tolist(), weights[ranked].tolist(), strict=True)
        files["scores/neurons.csv"] = to_csv(("neuron", "weight"), rows)
        return Outcome({split.name: scored}, files=files)

    @classmethod
    def rungs(cls, seeds: Sequence[Run]) -> list[Rung]:
        metric = _metric(seeds[0])
        test = f"{display_name(metric)} on the top neurons, less that on the top rotated axes"
        return beats_controls(seeds, ALIGNED, {key_of(seeds[0], f"{metric}_vs_rotated"): test})

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        blocks: list[str | Table | Chart] = [ABOUT]
        for metric, own in group_by(runs, _metric).items():
            title = display_name(metric)
            header = ["Axes kept", *(LABELS[name] for name in CONDITIONS), "Top less rotated"]
            caption = f"{title} of refitted probes, with 95% intervals; the difference is paired."
            probes = [(seeds[0], list(_rows(seeds, metric))) for seeds in ordered(own)]
            panels = {
                name: {
                    c: charts.line_of({k: (s, f"{c}_{metric}_at_{k}") for k in _sizes(s[0])})
                    for c in CONDITIONS
                }
                for name, s in charts.titled(ordered(own)).items()
            }
            blocks.append(probe_table("basis", caption, header, probes))
            caption, key = f"{title} by the number of axes kept.", key_of(own[0], metric)
            blocks += charts.line_charts("basis", caption, panels, "axes kept", key)
            means = {name: f"{name}_{metric}" for name in CONDITIONS}
            blocks += charts.sweep_charts(own, "basis", f"Mean {title} over sizes", metric, means)
        return [Section("The model's own axes", blocks)]


def _weights(matrix: Tensor, sample: Tensor) -> Tensor:
    """The length of each column of B on standardised inputs, (width,)."""
    return matrix.norm(dim=0) * sample.std(0)


def _metric(run: Run) -> str:
    return next(name for name in HEADLINES if key_of(run, f"native_{name}") in run.results.metrics)


def _sizes(run: Run) -> list[int]:
    return list((run.results.analysis or {})["sizes"])


def _rows(seeds: Sequence[Run], metric: str) -> Iterator[list[str | Cell]]:
    for size in _sizes(seeds[0]):
        yield [str(size), *(cell(seeds, f"{c}_{metric}_at_{size}") for c in CONDITIONS), Cell("")]
    means = (cell(seeds, f"{name}_{metric}") for name in CONDITIONS)
    yield ["Mean of these", *means, cell(seeds, f"{metric}_vs_rotated")]
    yield ["All", cell(seeds, metric), Cell(""), Cell(""), Cell("")]
