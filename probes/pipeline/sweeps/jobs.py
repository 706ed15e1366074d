"""The jobs of a sweep, as they are sent to workers, and their progress."""

import logging
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from probes.core.errors import ProbesError, first_line
from probes.pipeline.activations import Memo, Setup
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.experiment import Experiment
from probes.pipeline.train import Training, kept_vectors
from probes.pipeline.validity import Documents, documents_of, same_documents
from probes.runs.results import RESULTS, Results, is_intact, read_results
from probes.runs.saved_probe import SavedProbe

log = logging.getLogger(__name__)

ERROR_FILE = "error.txt"

POLL_SECONDS = 1.0


@lru_cache(maxsize=1)
def shared_memo(sweep: str) -> Memo:
    """One for each worker process, dropped when that process starts on another sweep."""
    return Memo()


@dataclass
class Job(ABC):
    title: str  # the overrides that tell it from the others
    folder: Path
    # True if it will run on hardware other than that of the process which plans it.
    remote: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def on(self, device: str) -> Self:
        """The same job on another device."""

    @abstractmethod
    def work(self, sweep: str) -> None: ...

    @abstractmethod
    def matches(self, results: Results) -> bool: ...

    def is_finished(self) -> bool:
        """Whether its folder holds whole results of these very settings and inputs."""
        try:
            results = read_results(self.folder)
            intact = all(is_intact(self.folder, results, name) for name in results.files)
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
    documents: Documents
    other_layers: tuple[int, ...] = ()
    other_ranks: tuple[int, ...] = ()

    @property
    def device(self) -> str:
        return self.experiment.device

    def on(self, device: str) -> Self:
        return replace(self, experiment=self.experiment.model_copy(update={"device": device}))

    def setup(self, sweep: str, **changes: Any) -> Setup:
        setup = Setup(self.experiment.model_copy(update=changes), True, shared_memo(sweep))
        setup.other_layers = self.other_layers
        return setup

    def work(self, sweep: str) -> None:
        Training(self.setup(sweep), self.other_ranks).run(self.folder)

    def matches(self, results: Results) -> bool:
        # A run that did not name its audio or HDF5 files could not be pooled with one that does.
        named = results.data.inputs is not None or self.experiment.model.reads_text
        if not named or results.identity != self.identity:
            return False
        if not same_documents(results, self.documents):
            return False
        if self.remote:  # its worker checked the precision, which takes the model and the device
            return True
        stored = results.config["precision"]  # `auto` may have chosen one that distorts the model
        setup = Setup(self.experiment, training=True)
        return (
            self.experiment.precision != "auto"
            or setup.is_faithful(stored)
            or stored == setup.hardware.precision
        )


@dataclass
class EvaluationJob(Job):
    fit: FitJob
    changes: dict[str, Any]

    @property
    def device(self) -> str:
        return str(self.changes.get("device") or self.fit.device)

    def on(self, device: str) -> Self:
        return replace(self, changes=self.changes | {"device": device})

    def work(self, sweep: str) -> None:
        kept_vectors(shared_memo(sweep)).clear()  # the model may need the room
        self._evaluation().publish(self.folder)

    def matches(self, results: Results) -> bool:
        if self.remote:
            return replace(self.on("cpu"), remote=False).matches(results)
        if results.origin.probe != SavedProbe.read(self.fit.folder).name:
            return False
        if "draws" in (results.analysis or {}) and "sampled" not in results.model_fields_set:
            return False  # an earlier version left the draws out of its intervals
        if "items" in (results.analysis or {}):  # a digest of files that may have been edited
            analysis = self._evaluation().analysis
            if not analysis or analysis.model_dump(mode="json") != results.analysis:
                return False
        if "dataset" not in self.changes:
            return same_documents(results, self.fit.documents)
        setup = self._evaluation().setup
        same_corpus = results.data.corpus == setup.source.digest
        return same_corpus and same_documents(results, documents_of(setup.corpus.splits))

    def _evaluation(self) -> Evaluation:
        return Evaluation(self.fit.folder, self.changes, self.fit.experiment.model.loaded)


class Progress:
    def __init__(self, total: int, done: int, noun: str) -> None:
        self.total, self.done, self.noun = total, done, noun
        self.done_before, self.started = done, time.monotonic()

    @contextmanager
    def watching(self, jobs: Sequence[Job]) -> Iterator[None]:
        waiting, stop = [(job, _stamp(job)) for job in jobs], threading.Event()

        def poll() -> None:
            for job, before in list(waiting):
                if _stamp(job) not in (before, None):
                    waiting.remove((job, before))
                    self._advance(job)

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                poll()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
            poll()

    def _advance(self, job: Job) -> None:
        self.done += 1
        pace = (time.monotonic() - self.started) / (self.done - self.done_before)
        left = timedelta(seconds=round(pace * (self.total - self.done)))
        log.info(
            "%d/%d %s done, about %s left: %s", self.done, self.total, self.noun, left, job.title
        )


def _stamp(job: Job) -> int | None:
    try:
        return (job.folder / RESULTS).stat().st_mtime_ns
    except OSError:
        return None
