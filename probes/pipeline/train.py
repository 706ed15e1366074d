"""One fit, from settings to a run folder."""

import logging
import time
from pathlib import Path

from probes.core.files import digest
from probes.data.overlap import Seen
from probes.methods.base import Probe
from probes.pipeline.experiment import Experiment
from probes.pipeline.outcome import Outcome, publish, stored_inputs, tracked
from probes.pipeline.setup import Memo, Setup
from probes.runs.folder import check_writable
from probes.runs.results import INCIDENTAL, PROBE, Results
from probes.runs.saved_probe import SavedProbe
from probes.scoring.base import Scorer

log = logging.getLogger(__name__)


class Training:
    """Making one checks every setting and reads the corpus; `run` does the long work."""

    def __init__(self, experiment: Experiment, memo: Memo | None = None) -> None:
        self.setup = setup = Setup(experiment, training=True, memo=memo)
        self.probe: Probe = setup.new_probe()
        self.scorer: Scorer = setup.scorer(self.probe)
        self.experiment = setup.resolved(self.scorer)
        if setup.layers:
            setup.notes += experiment.probe.idle_settings(self.probe.blueprint)

    @property
    def settings_digest(self) -> str:
        """Names the settings that matter, with the hardware's own choices left open."""
        chosen = self.experiment.model_copy(update={"precision": self.setup.experiment.precision})
        # Defaults are left out, so that a setting added by a later version changes no name.
        settings = chosen.model_dump(mode="json", exclude=set(INCIDENTAL), exclude_defaults=True)
        return digest(settings)

    @property
    def identity(self) -> str:
        """The same for two fits only if their settings, data and model are the same."""
        setup, splits = self.setup, self.setup.corpus.splits.values()
        inputs = [setup.encoder.fingerprint(split) for split in splits] if setup.layers else []
        return digest([self.settings_digest, [s.digest for s in splits], inputs, setup.weights()])

    def run(self, folder: Path) -> Results:
        setup, probe, experiment = self.setup, self.probe, self.experiment
        check_writable(folder)
        splits = setup.corpus.splits
        found = setup.examples(list(splits.values()), probe.blueprint.labels)
        examples = dict(zip(splits, found, strict=True))
        train = examples.pop("train")
        # Lightning takes seconds to import, which a mistake in the settings should not cost.
        from probes.training.fit import fit

        with tracked(setup, experiment, folder, "train") as tracker:
            started = time.perf_counter()
            if list(probe.parameters()):
                fit(
                    probe,
                    train,
                    examples["dev"],
                    experiment.recipe,
                    setup.hardware,
                    experiment.seed,
                    experiment.data_mode,
                    tracker.log,
                )
            fitted = time.perf_counter()
            self.scorer.tune(examples["dev"])
            outcome = Outcome({name: self.scorer.score(each) for name, each in examples.items()})
            outcome.seconds = {"fit": fitted - started, "evaluate": time.perf_counter() - fitted}
            seen = Seen.of(splits)
            outcome.files[PROBE] = self._saved(seen).to_bytes()
            outcome.extra = {"job": "train", "identity": self.identity}
            return publish(setup, self.scorer, outcome, seen, folder, tracker)

    def _saved(self, seen: Seen) -> SavedProbe:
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
