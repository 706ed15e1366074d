"""One fit, from settings to a run folder."""

import copy
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.data.examples import DeviceCache, Examples
from probes.data.overlap import Seen
from probes.methods.base import Probe
from probes.methods.likelihood import LikelihoodProbe
from probes.models.loaded import Loaded
from probes.pipeline.activations import Memo, Setup
from probes.pipeline.experiment import Experiment
from probes.pipeline.outcome import Outcome, logged_settings, publish, stored_inputs, tracked
from probes.runs.results import INCIDENTAL, PROBE, Results, check_writable
from probes.runs.saved_probe import SavedProbe
from probes.scoring.base import Scorer

if TYPE_CHECKING:
    from probes.callbacks.logger import RunLogger

log = logging.getLogger(__name__)


def announce_hardware(setup: Setup) -> None:
    """Say which device and precision are used: once, or in a sweep whenever they change."""
    hardware = setup.hardware
    line = f"Using {hardware.describe()} in {hardware.precision}"
    model = getattr(setup.encoder, "hardware", hardware) if setup.layers else hardware
    if model.precision != hardware.precision:
        line += f", and the model in {model.precision}"
    setup.memo.get(line, lambda: log.info("%s.", line))


class Fitted(NamedTuple):
    probe: Probe
    losses: dict[int, float]  # by step
    seconds: float  # its share of the pass


@dataclass
class Shared:
    """What a sweep's fits on the same vectors leave for each other."""

    device_cache: DeviceCache = field(default_factory=dict)
    fitted: dict[tuple[str, int], Fitted] = field(default_factory=dict)  # by other settings, rank


def kept_vectors(memo: Memo) -> dict[str, Shared]:
    """Those of the latest fit, under a name for them. Clearing this frees their memory."""
    return memo.get("shared", dict)


class Training:
    """Making one checks every setting and reads the corpus; `run` does the long work."""

    def __init__(self, setup: Setup, other_ranks: Sequence[int] = ()) -> None:
        self.setup = setup
        self.other_ranks = other_ranks  # of fits that this process will be asked for next
        self.probe: Probe = setup.new_probe()
        self.scorer: Scorer = setup.scorer(self.probe)
        self.planned = setup.resolved(self.scorer, with_precision=False)
        if setup.layers:
            setup.notes += self.planned.probe.idle_settings(self.probe.blueprint)

    @classmethod
    def of(
        cls, config: Mapping[str, Any], loaded: Loaded | None = None, memo: Memo | None = None
    ) -> Self:
        return cls(Setup(Experiment.from_config(config, loaded), True, memo))

    @cached_property
    def experiment(self) -> Experiment:
        return self.setup.resolved(self.scorer)

    @property
    def settings_digest(self) -> str:
        """Names the settings that matter, with the hardware's own choices left open."""
        # Defaults are left out, so that a setting added by a later version changes no name.
        settings = self.planned.model_dump(
            mode="json", exclude=set(INCIDENTAL), exclude_defaults=True
        )
        return digest(settings)

    @property
    def identity(self) -> str:
        """The same for two fits only if their settings, data and model are the same."""
        setup, splits = self.setup, self.setup.corpus.splits.values()
        inputs = [setup.unchecked.fingerprint(split) for split in splits] if setup.layers else []
        parts = [self.settings_digest, [s.digest for s in splits], inputs, setup.weights()]
        loaded = setup.experiment.model.loaded  # more than its weights can change its vectors
        return digest([*parts, loaded.state] if loaded and setup.layers else parts)

    def examples(self) -> dict[str, Examples]:
        splits = self.setup.corpus.splits
        found = self.setup.examples(list(splits.values()), self.probe.blueprint.labels)
        return dict(zip(splits, found, strict=True))

    def fit(
        self,
        examples: dict[str, Examples],
        logger: "RunLogger | None" = None,
        shared: Shared | None = None,
    ) -> float:
        """Train the probe and tune its decoder. Returns the seconds that training took."""
        # Lightning takes seconds to import, which a mistake in the settings should not cost.
        from probes.training.conditional import fit_conditional
        from probes.training.fit import fit

        e, train, dev = self.experiment, examples["train"], examples["dev"]
        started = time.perf_counter()
        device_cache = shared.device_cache if shared else None
        if not list(self.probe.parameters()):
            seconds = 0.0
        elif isinstance(self.probe, LikelihoodProbe) and self.probe.baseline is not None:
            hardware = self.setup.hardware
            fit_conditional(self.probe, train, dev, e.recipe, hardware, e.seed, e.data_mode, logger)
            seconds = time.perf_counter() - started
        elif shared and (fitted := self._with_other_ranks(train, dev, shared)):
            self.probe.eval().load_state_dict(fitted.probe.state_dict())
            if logger:
                for step, loss in fitted.losses.items():
                    logger.log_metrics({"train/loss": loss}, step)
            seconds = fitted.seconds
        else:
            hardware = self.setup.hardware
            fit(
                self.probe,
                train,
                dev,
                e.recipe,
                hardware,
                e.seed,
                e.data_mode,
                logger,
                device_cache,
            )
            seconds = time.perf_counter() - started
        self.scorer.tune(dev)
        return seconds

    def _with_other_ranks(self, train: Examples, dev: Examples, shared: Shared) -> Fitted | None:
        """Ranks of one seed see the same batches, so the first of them fits them all."""
        from probes.training.fit import fit_together

        e, setup = self.experiment, copy.copy(self.setup)
        family = digest(e.model_dump(mode="json", exclude={"rank"}))
        if (family, e.rank) not in shared.fitted and self.other_ranks and not e.recipe.follows_dev:
            probes, started = {}, time.perf_counter()
            for rank in (e.rank, *self.other_ranks):
                setup.experiment = setup.experiment.model_copy(update={"rank": rank})
                probes[rank] = setup.new_probe()
            settings = e.recipe, setup.hardware, e.seed, e.data_mode
            try:
                curves = fit_together(
                    [*probes.values()], train, dev, *settings, None, shared.device_cache
                )
            except (ProbesError, RuntimeError):  # a rank that diverges or is too large fails alone
                return None
            seconds = (time.perf_counter() - started) / len(probes)
            for (rank, probe), losses in zip(probes.items(), curves, strict=True):
                shared.fitted[family, rank] = Fitted(probe, losses, seconds)
        return shared.fitted.pop((family, e.rank), None)

    def run(self, folder: Path) -> Results:
        check_writable(folder)
        setup, splits = self.setup, self.setup.corpus.splits
        announce_hardware(setup)
        shared = self._shared()  # first, so that another layer's vectors leave room for the model
        examples = self.examples()
        logged = logged_settings(setup, self.experiment)
        with tracked(self.experiment.wandb, logged, folder, "train") as logger:
            seconds = {"fit": self.fit(examples, logger, shared)}
            started, key = time.perf_counter(), ["seen", setup.corpus.digest]
            seen = setup.memo.get(key, lambda: Seen.of(splits))
            scored = {n: self.scorer.score(each) for n, each in examples.items() if n != "train"}
            seconds["evaluate"] = time.perf_counter() - started
            about = {"job": "train", "identity": self.identity}
            outcome = Outcome(scored, seconds, {PROBE: self.saved(seen).to_bytes()}, about)
            return publish(setup, self.scorer, outcome, seen, folder, logger)

    def _shared(self) -> Shared:
        """What the last fit left, unless it read other vectors."""
        setup, e = self.setup, self.experiment
        key: list[Any] = [setup.corpus.digest, e.target.model_dump(), e.recipe.scaling, e.data_mode]
        key += [str(setup.hardware), setup.layers]
        if setup.layers:
            inputs = [setup.encoder.fingerprint(split) for split in setup.corpus.splits.values()]
            key += [inputs, setup.encoder.weights(), setup.encoder.settings()]
        latest = kept_vectors(setup.memo)
        if (name := digest(key)) not in latest:
            latest.clear()
        return latest.setdefault(name, Shared())

    def saved(self, seen: Seen) -> SavedProbe:
        blueprint, corpus = self.probe.blueprint, self.setup.corpus
        return SavedProbe(
            tensors=self.probe.state_dict(),
            config=self.experiment.model_dump(mode="json"),
            weights=self.setup.weights(),
            width=blueprint.width,
            layers=list(blueprint.layers),
            labels=blueprint.labels,
            trained_on={
                "dataset": self.experiment.dataset.label,
                "provenance": corpus.provenance,
                "punctuation": corpus.punctuation,
                "digests": {name: split.digest for name, split in corpus.splits.items()},
                "inputs": stored_inputs(self.setup),
                "seen": seen.to_json(),
            },
        )
