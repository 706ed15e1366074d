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
    def _text_is_for_all_but_controls(cls, given: Any) -> Any:
        return {"of": "control=none", "with": given} if isinstance(given, str) else given


class SweepSettings(Settings):
    grids: tuple[str, ...] = ()
    evaluations: tuple[FollowUp, ...] = ()
    max_stored_checkpoints: Positive = 4
    report: bool = True
    report_options: dict[str, Any] | None = None


def slug(text: str) -> str:
    """A user's text as a safe part of a file name."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[-48:].strip("-.") or "x"


@dataclass
class Planned:
    job: FitJob
    settings: dict[str, Any]  # resolved
    checkpoint: tuple[str, ...]  # how the sweep named its model, if by name or revision
    layers: tuple[int, ...]
    sweep: str
    evaluations: list[EvaluationJob] = field(default_factory=list)

    @cached_property
    def entries(self) -> list[Path]:
        """In the activation store. Their precision may have to be checked, on the model.

        A remote worker chooses its own precision, so then these are the entries of every one.
        """
        choices: list[dict[str, str]] = [{}]
        if self.job.remote:
            given = self.job.experiment.precision
            choices = [{"device": "cpu", "precision": p} for p in DTYPES if given in (p, "auto")]
        found = []
        for changes in choices:
            setup = self.job.setup(self.sweep, **changes)
            with contextlib.suppress(ProbesError):  # the job meets it again, and reports it
                for split in setup.corpus.splits.values() if setup.layers else ():
                    for part in setup.stored(split):
                        found += setup.store.folders(setup.encoder, part, setup.layers)
        return found

    @property
    def input(self) -> str:
        """The same for fits whose layers one pass of the model can give."""
        return self.entries[0].name.partition("-")[0] if self.entries else ""


class Plan:
    """Every fit is checked as it is added, so that all mistakes show before any long work."""

    def __init__(
        self, folder: Path, name: str, loaded: Loaded | None = None, remote: bool = False
    ) -> None:
        self.folder, self.name, self.loaded, self.remote = folder, name, loaded, remote
        self.fits: dict[Path, Planned] = {}
        self.failures: dict[str, str] = {}

    def add_fit(self, title: str, config: dict[str, Any], checkpoint: tuple[str, ...]) -> None:
        config["wandb"]["group"] = config["wandb"]["group"] or self.folder.name
        device = config["device"]
        if self.remote:
            if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(device)):
                raise ProbesError(f"device={device} is not known. Choose from: auto, cpu, cuda.")
            config["device"] = "cpu"  # only for checking; no folder's name depends on it
        training = Training.of(config, self.loaded, shared_memo(self.name))
        setup, names = training.setup, training.planned.names()
        parts = [names["dataset"], names["probe"], Path(names["model"]).name]
        parts += [revision] if (revision := config["model"].get("revision")) else []
        parts += [names["control"]] if names["control"] != "none" else []
        parts += [f"{key}{names[key]}" for key in ("layer", "rank", "seed")]
        folder = self.folder / "-".join([*map(slug, map(str, parts)), training.settings_digest[:8]])
        # A worker has its own hardware, and must use the folders that were chosen here.
        places = {key: getattr(training.planned, key) for key in ("data_dir", "cache_dir")}
        own = {"device": device, "wandb": setup.experiment.wandb.for_workers()}
        experiment = setup.experiment.model_copy(update=places | (own if self.remote else {}))
        documents = documents_of(setup.corpus.splits)
        job = FitJob(title, folder, experiment, training.identity, documents, remote=self.remote)
        settings = training.planned.model_dump(mode="json")
        self.fits.setdefault(folder, Planned(job, settings, checkpoint, setup.layers, self.name))

    def add_evaluation(
        self, planned: Planned, overrides: list[str], changes: dict[str, Any]
    ) -> None:
        """Incidental settings, such as the device, are the fit's unless `overrides` name them."""
        fit, title = planned.job, " ".join(overrides)
        typed = {re.split("[.=]", override)[0] for override in overrides}
        own = {key: value for key, value in changes.items() if key not in INCIDENTAL}
        folder = fit.folder.with_name(f"{fit.folder.name}--{slug(title)}-{digest(own)[:8]}")
        shared = fit.experiment.model_dump(mode="json", include=set(INCIDENTAL) - typed)
        if all(job.folder != folder for job in planned.evaluations):
            title = f"{fit.title}, then {title}"
            job = EvaluationJob(title, folder, fit, changes | shared, remote=self.remote)
            planned.evaluations.append(job)

    def require_some_fit(self) -> None:
        if not self.fits:
            raise ProbesError("\n".join(list(dict.fromkeys(self.failures.values()))[:5]))


def share_work(waiting: list[Planned]) -> None:
    """Tell each fit which other layers of its input are wanted, so that one pass serves all.

    Then put the fits of one layer side by side, because a worker keeps its latest vectors.
    """
    wanted: dict[str, set[int]] = defaultdict(set)
    places: dict[tuple[str, tuple[int, ...]], int] = {}
    for planned in waiting:
        wanted[planned.input].update(planned.layers)
        places.setdefault((planned.input, planned.layers), len(places))
    for planned in waiting:
        planned.job.other_layers = tuple(sorted(wanted[planned.input]))
    waiting.sort(key=lambda planned: places[planned.input, planned.layers])


def share_batches(waiting: list[Planned]) -> None:
    """Put fits that differ only in rank side by side, and tell each which ranks follow it.

    One process must then run them all.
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
