"""One fit, from settings to a run folder."""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from probes.core.files import digest
from probes.data.examples import Examples
from probes.data.overlap import Seen
from probes.methods.base import Probe
from probes.models.loaded import Loaded
from probes.pipeline.activations import Memo, Setup
from probes.pipeline.experiment import Experiment
from probes.pipeline.outcome import Outcome, publish, stored_inputs, tracked
from probes.runs.results import INCIDENTAL, PROBE, Results, check_writable
from probes.runs.saved_probe import SavedProbe
from probes.scoring.base import Scorer

if TYPE_CHECKING:
    from probes.callbacks.logger import RunLogger


class Training:
    """Making one checks every setting and reads the corpus; `run` does the long work."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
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
        return digest([self.settings_digest, [s.digest for s in splits], inputs, setup.weights()])

    def examples(self) -> dict[str, Examples]:
        splits = self.setup.corpus.splits
        found = self.setup.examples(list(splits.values()), self.probe.blueprint.labels)
        return dict(zip(splits, found, strict=True))

    def fit(self, examples: dict[str, Examples], logger: "RunLogger | None" = None) -> float:
        """Train the probe and tune its decoder. Returns the seconds that training took."""
        # Lightning takes seconds to import, which a mistake in the settings should not cost.
        from probes.training.fit import fit

        e, train, dev = self.experiment, examples["train"], examples["dev"]
        started = time.perf_counter()
        if list(self.probe.parameters()):
            fit(self.probe, train, dev, e.recipe, self.setup.hardware, e.seed, e.data_mode, logger)
        seconds = time.perf_counter() - started
        self.scorer.tune(dev)
        return seconds

    def run(self, folder: Path) -> Results:
        check_writable(folder)
        setup, examples = self.setup, self.examples()
        with tracked(setup, self.experiment, folder, "train") as logger:
            seconds = {"fit": self.fit(examples, logger)}
            started, seen = time.perf_counter(), Seen.of(setup.corpus.splits)
            scored = {n: self.scorer.score(each) for n, each in examples.items() if n != "train"}
            seconds["evaluate"] = time.perf_counter() - started
            about = {"job": "train", "identity": self.identity}
            outcome = Outcome(scored, seconds, {PROBE: self.saved(seen).to_bytes()}, about)
            return publish(setup, self.scorer, outcome, seen, folder, logger)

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
