"""From a sweep's settings to its jobs, each with a folder named by its config."""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.hardware import DTYPES
from probes.core.parts import Positive, Settings
from probes.models.loaded import Loaded
from probes.pipeline.sweeps.jobs import EvaluationJob, FitJob, shared_memo
from probes.pipeline.train import Training
from probes.pipeline.validity import documents_of
from probes.runs.results import INCIDENTAL


class FollowUp(Settings):
    """Run `evaluate` with the overrides in `with` on every fit that matches `of`."""

    of: str = ""
    overrides: str = Field(alias="with")

    @model_validator(mode="before")
    @classmethod
    def _from_plain_text(cls, given: Any) -> Any:
        """A plain string of overrides applies to every fit that is not a control."""
        return {"of": "control=none", "with": given} if isinstance(given, str) else given


class SweepSettings(Settings):
    """The `sweep` settings."""

    grids: tuple[str, ...] = ()
    evaluations: tuple[FollowUp, ...] = ()
    max_stored_checkpoints: Positive = 4
    report: bool = True
    report_options: dict[str, Any] | None = None


def slug(text: str) -> str:
    """Turn a user's text into a safe part of a file name, of at most 48 characters."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[-48:].strip("-.") or "x"


@dataclass
class Planned:
    """A fit in a sweep's plan, with the evaluations that follow it."""

    job: FitJob
    settings: dict[str, Any]  # with the automatic choices filled in
    checkpoint: tuple[str, ...]  # its model.name and model.revision overrides, if any
    layers: tuple[int, ...]
    sweep: str
    evaluations: list[EvaluationJob] = field(default_factory=list)

    @cached_property
    def entries(self) -> list[Path]:
        """The folders in the activation store that this fit reads.

        Finding them may run the model, to choose the precision. A remote worker makes that choice
        itself, so for a remote fit the folders of every possible precision are listed.
        """
        choices: list[dict[str, str]] = [{}]
        if self.job.remote:
            given = self.job.experiment.precision
            precisions = [precision for precision in DTYPES if given in (precision, "auto")]
            choices = [{"device": "cpu", "precision": precision} for precision in precisions]
        found = []
        for changes in choices:
            setup = self.job.setup(self.sweep, **changes)
            with contextlib.suppress(ProbesError):  # the job will report the same error
                for split in setup.corpus.splits.values() if setup.layers else ():
                    for part in setup.stored(split):
                        found += setup.store.folders(setup.encoder, part, setup.layers)
        return found

    @property
    def input(self) -> str:
        """A key that fits share if one pass of the model can extract all their layers."""
        return self.entries[0].name.partition("-")[0] if self.entries else ""


class Plan:
    """The fits of a sweep, by folder, and the errors of those that failed, by title.

    Every fit is checked as it is added, so that all mistakes show before any long work.
    """

    def __init__(
        self, folder: Path, name: str, loaded: Loaded | None = None, remote: bool = False
    ) -> None:
        self.folder = folder
        self.name = name
        self.loaded = loaded
        self.remote = remote
        self.fits: dict[Path, Planned] = {}
        self.failures: dict[str, str] = {}

    def add_fit(self, title: str, config: dict[str, Any], checkpoint: tuple[str, ...]) -> None:
        """Check one fit's config, and add its job unless an equal one is already planned."""
        config["wandb"]["group"] = config["wandb"]["group"] or self.folder.name
        device = config["device"]
        if self.remote:
            if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(device)):
                raise ProbesError(f"device={device} is not known. Choose from: auto, cpu, cuda.")
            config["device"] = "cpu"  # only for checking; no folder's name depends on it
        training = Training.of(config, self.loaded, shared_memo(self.name))
        setup = training.setup
        folder = self.folder / _folder_name(training, config["model"].get("revision"))
        # A worker must use the folders that were chosen here, but a remote one has its own device.
        changes = {key: getattr(training.planned, key) for key in ("data_dir", "cache_dir")}
        for_remote = {"device": device, "wandb": setup.experiment.wandb.for_workers()}
        if self.remote:
            changes |= for_remote
        experiment = setup.experiment.model_copy(update=changes)
        documents = documents_of(setup.corpus.splits)
        job = FitJob(title, folder, experiment, training.identity, documents, remote=self.remote)
        settings = training.planned.model_dump(mode="json")
        self.fits.setdefault(folder, Planned(job, settings, checkpoint, setup.layers, self.name))

    def add_evaluation(
        self, planned: Planned, overrides: list[str], changes: dict[str, Any]
    ) -> None:
        """Add an evaluation to follow a fit, unless an equal one is already planned.

        Incidental settings, such as the device, are the fit's unless `overrides` name them.
        """
        fit = planned.job
        title = " ".join(overrides)
        overridden = {re.split("[.=]", override)[0] for override in overrides}
        essential = {key: value for key, value in changes.items() if key not in INCIDENTAL}
        folder = fit.folder.with_name(f"{fit.folder.name}--{slug(title)}-{digest(essential)[:8]}")
        inherited = fit.experiment.model_dump(mode="json", include=set(INCIDENTAL) - overridden)
        if all(job.folder != folder for job in planned.evaluations):
            title = f"{fit.title}, then {title}"
            job = EvaluationJob(title, folder, fit, changes | inherited, remote=self.remote)
            planned.evaluations.append(job)

    def require_some_fit(self) -> None:
        """If no fit can run, raise with the first five distinct errors."""
        if not self.fits:
            errors = list(dict.fromkeys(self.failures.values()))
            raise ProbesError("\n".join(errors[:5]))


def _folder_name(training: Training, revision: str | None) -> str:
    """A fit's folder name, such as ewt-polar-gpt2-layer6-rank128-seed0-890f1ecb."""
    names = training.planned.names()
    parts = [names["dataset"], names["probe"], Path(names["model"]).name]
    if revision:
        parts.append(revision)
    if names["control"] != "none":
        parts.append(names["control"])
    parts += [f"{key}{names[key]}" for key in ("layer", "rank", "seed")]
    slugs = [slug(str(part)) for part in parts]
    return "-".join([*slugs, training.settings_digest[:8]])


def share_work(waiting: list[Planned]) -> None:
    """Tell each fit which layers other fits need from its input, so that one pass extracts all.

    Then sort the fits of one layer together, because a worker keeps only its latest vectors.
    """
    wanted: dict[str, set[int]] = defaultdict(set)
    order: dict[tuple[str, tuple[int, ...]], int] = {}
    for planned in waiting:
        wanted[planned.input].update(planned.layers)
        order.setdefault((planned.input, planned.layers), len(order))
    for planned in waiting:
        planned.job.other_layers = tuple(sorted(wanted[planned.input]))
    waiting.sort(key=lambda planned: order[planned.input, planned.layers])


def share_batches(waiting: list[Planned]) -> None:
    """Sort together the fits that differ only in rank, and tell each which ranks follow it.

    They can then be trained on the same batches, provided that one process runs them all.
    """
    families: dict[str, list[Planned]] = defaultdict(list)
    for planned in waiting:
        families[digest(planned.settings | {"rank": None})].append(planned)
    for family in families.values():
        for index, planned in enumerate(family, 1):
            planned.job.other_ranks = tuple(later.job.experiment.rank for later in family[index:])
    waiting[:] = (planned for family in families.values() for planned in family)


def matches(settings: dict[str, Any], key: str, values: list[Any]) -> bool:
    """Whether a fit's `key`, such as "probe" or "probe.curvature", is one of `values`."""
    found: Any = settings
    for part in key.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return (found["label"] if isinstance(found, dict) else found) in values
