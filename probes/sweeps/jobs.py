"""One job of a sweep, as it is sent to a worker."""

import logging
import traceback
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from probes.analyses.base import evaluate_run
from probes.core.errors import ProbesError, first_line
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.experiment import Experiment
from probes.pipeline.setup import Memo
from probes.pipeline.train import Training
from probes.runs.results import Results, is_intact, read_results
from probes.runs.saved_probe import SavedProbe

log = logging.getLogger(__name__)

ERROR_FILE = "error.txt"


@lru_cache(maxsize=1)
def shared_memo(sweep: str) -> Memo:
    """One for each worker process, dropped when that process starts on another sweep."""
    return Memo()


@dataclass
class Job(ABC):
    title: str  # the overrides that tell it from the others
    folder: Path

    @abstractmethod
    def work(self, sweep: str) -> None: ...

    @abstractmethod
    def matches(self, results: Results) -> bool: ...

    def is_finished(self) -> bool:
        """Whether its folder holds whole results of these very settings and inputs."""
        try:
            results = read_results(self.folder)
            intact = all(is_intact(self.folder, results, name) for name in results["files"])
            return intact and self.matches(results)
        except ProbesError:
            return False

    def attempt(self, sweep: str) -> str | None:
        """Do the work, and return what went wrong, if anything."""
        try:
            self.work(sweep)
        except ProbesError as error:
            return str(error)
        except Exception as error:  # a fault of ours or of a library must not cost the other jobs
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / ERROR_FILE).write_text(traceback.format_exc())
            return f"{type(error).__name__}: {first_line(error)} ({self.folder / ERROR_FILE})"
        (self.folder / ERROR_FILE).unlink(missing_ok=True)
        return None


@dataclass
class FitJob(Job):
    experiment: Experiment
    identity: str
    other_layers: tuple[int, ...] = ()

    def training(self, sweep: str) -> Training:
        training = Training(self.experiment, shared_memo(sweep))
        training.setup.other_layers = self.other_layers
        return training

    def work(self, sweep: str) -> None:
        self.training(sweep).run(self.folder)

    def matches(self, results: Results) -> bool:
        # A run that did not name its audio or HDF5 files could not be pooled with one that does.
        named = "inputs" in results["data"] or self.experiment.model.reads_text
        return named and results.get("identity") == self.identity


@dataclass
class EvaluationJob(Job):
    fit: FitJob
    changes: dict[str, Any]

    def work(self, sweep: str) -> None:
        evaluate_run(self.fit.folder, self.changes, self.folder)

    def matches(self, results: Results) -> bool:
        if results.get("trained_on", {}).get("probe") != SavedProbe.read(self.fit.folder).name:
            return False
        if "dataset" not in self.changes:
            return True  # the fit's own identity covers its data
        changes = {key: value for key, value in self.changes.items() if key != "analysis"}
        source = Evaluation(self.fit.folder, changes).setup.source
        return bool(results["data"]["corpus"] == source.digest)
