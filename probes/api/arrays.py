"""Fitting a probe to a caller's own vectors and trees."""

import logging
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import torch
import yaml

from probes.api.inputs import annotated, examples
from probes.api.trained import TrainedProbe
from probes.core.errors import ProbesError, suggest
from probes.core.hardware import Hardware
from probes.data.encoders.base import Shape
from probes.data.encoders.hdf5 import stored_weights
from probes.data.sentence import Split
from probes.methods.base import Blueprint
from probes.pipeline.experiment import Experiment
from probes.runs.saved_probe import SavedProbe
from probes.scoring.dependency import DependencyScorer

log = logging.getLogger(__name__)

# There is no dev split, so the decoder's weight is chosen on this many training sentences.
TUNING_SENTENCES = 2000
_SETTINGS = ("probe.", "recipe.", "decoder", "precision", "device")


def fit(
    vectors: Sequence[Any],
    heads: Sequence[Sequence[int]],
    relations: Sequence[Sequence[str]] | None = None,
    *,
    probe: str = "distance",
    rank: int = 128,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> TrainedProbe:
    """Fit a probe with the fast recipe.

    Each sentence has an array or tensor (words, width), its heads as in CoNLL-U (from 1, with 0
    for the root) and, for the polar probe, its relations. `settings` takes keys of the command
    line, such as {"probe.angular_weight": 5, "recipe.epochs": 10}.
    """
    experiment = _experiment(probe, rank, seed, settings or {})
    method, target = experiment.probe, experiment.target
    if method.scorer(target) != "dependency":
        raise ProbesError(
            f"probes.fit fits dependency trees. For probe={probe} use `probes train`."
        )
    if relations is None and getattr(method, "relations", False):
        raise ProbesError(f"probe={probe} needs relation labels. Pass them as relations=.")
    split, table = annotated(vectors, heads, relations)
    labels = method.labels(split.sentences)
    hardware = Hardware.choose(experiment.device, experiment.precision)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        module = method.build(Blueprint(table.width, rank, target, labels))
    for note in method.idle_settings(module.blueprint):
        log.warning("%s", note)
    scorer = DependencyScorer(module, "upos", experiment.decoder)
    train = examples(split, table, experiment, labels)
    # Lightning takes seconds to import, which a mistake in the arrays should not cost.
    from probes.training.fit import fit as fit_module

    with torch.enable_grad():  # callers who have just run a model often have gradients off
        fit_module(module, train, train, experiment.recipe, hardware, seed)
    tuning = Split(split.name, split.sentences[:TUNING_SENTENCES])
    scorer.tune(examples(tuning, table, experiment, labels))
    resolved = {"decoder": scorer.decoder, "precision": hardware.precision}
    saved = SavedProbe(
        tensors=module.state_dict(),
        config=experiment.model_dump(mode="json") | resolved,
        weights=stored_weights(Shape(table.width, 0)),
        width=table.width,
        layers=[0],
        labels=labels,
        trained_on={
            "dataset": experiment.dataset.label,
            "provenance": "gold",
            "punctuation": "upos",
            "digests": {"train": split.digest},
            "seen": {},  # arrays have no words by which they could be known again
        },
    )
    return TrainedProbe(saved)


def _experiment(probe: str, rank: int, seed: int, settings: Mapping[str, Any]) -> Experiment:
    """Recorded as a fit on stored vectors of one layer, which `probes evaluate` can then score."""
    config: dict[str, Any] = {
        "model": {"kind": "hdf5", "label": "arrays"},
        "dataset": {"kind": "conllu", "label": "arrays"},
        "target": {"kind": "dependency"},
        "control": {"kind": "none"},
        "probe": {"kind": probe} if "." in probe else _probe_settings(probe),
        "recipe": {},
        "layer": 0,
        "rank": rank,
        "seed": seed,
    }
    for key, value in settings.items():
        group, dot, name = key.partition(".")
        if group + dot not in _SETTINGS:
            raise ProbesError(
                f"{key} is not a setting of probes.fit. "
                "Use probe.NAME, recipe.NAME, decoder, precision or device."
            )
        (config[group] if dot else config)[name or key] = value
    return Experiment.from_config(config)


def _probe_settings(name: str) -> dict[str, Any]:
    """What `probe=name` stands for: its YAML, laid over those of the probes that it builds on."""
    folder = resources.files("probes.conf") / "probe"
    files = {f.name.removesuffix(".yaml"): f for f in folder.iterdir() if f.name.endswith(".yaml")}
    if name not in files:
        raise ProbesError(f"probe={name} is not known. {suggest(name, files)}")
    own = yaml.safe_load(files[name].read_bytes())
    inherited: dict[str, Any] = {}
    for base in own.pop("defaults", ()):
        if isinstance(base, str) and base != "_self_":
            inherited |= _probe_settings(base)
    return dict(inherited | own)
