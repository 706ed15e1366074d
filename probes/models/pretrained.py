"""What text and speech models from Hugging Face share."""

import contextlib
import copy
import gc
import logging
import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import torch
from pydantic import field_validator
from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.hardware import DTYPES, Hardware
from probes.core.parts import later
from probes.core.workspace import Workspace, absolute
from probes.models.base import Encoder, Model, Rounding, Shape
from probes.models.checkpoint import Checkpoint
from probes.models.loaded import Loaded
from probes.models.network import (
    WEIGHT_SHARE,
    Network,
    count_parameters,
    count_stacks,
    read_shape,
    site_width,
)

log = logging.getLogger(__name__)

_RENUMBERED = ("mamba", "falcon_mamba", "rwkv", "cpmant", "hrm_text")
SAMPLE_FRAMES = 89  # that the speech sample fills


class PretrainedModel(Model):
    name: str  # a hub id or a folder
    revision: str | None = None
    always_16_bit: bool = False  # for weights that are too large in fp32
    site: str = later("block")  # or the name of a module within each block
    _early_probe: bool = False

    @field_validator("name")
    @classmethod
    def _folders_are_absolute(cls, name: str) -> str:
        return str(absolute(name)) if absolute(name).is_dir() else name

    def using(self, loaded: Loaded) -> Self:
        bound = self.model_copy()
        bound._loaded = loaded
        return bound

    def checkpoint(self, workspace: Workspace) -> Checkpoint:
        return self.loaded or Checkpoint.find(self.name, self.revision, workspace)

    def pinned(self, weights: dict[str, Any]) -> Self:
        same = "commit" in weights and (weights["name"] == self.name or "adapter" in weights)
        pinned = self.model_copy(update={"revision": weights["commit"]} if same else {})
        pinned._early_probe = "numbering" not in weights
        return pinned


class PretrainedEncoder(Encoder):
    separable = True

    def __init__(self, model: PretrainedModel, workspace: Workspace, hardware: Hardware) -> None:
        if model.always_16_bit and hardware.precision == "fp32" and not model.loaded:
            hardware = replace(hardware, precision="bf16")
        self.name, self.pooling, self.site = model.name, model.pooling, model.site
        self.workspace, self.hardware = workspace, hardware
        self.checkpoint = model.checkpoint(workspace)
        self.config = self.checkpoint.raw_config()
        self.early_probe = model._early_probe
        self.random_seed: int | None = None
        self._network: Network | None = None

    @cached_property
    def renumbered(self) -> bool:
        """Whether early versions read this model's `hidden_states`, and those are not its layers.

        A mark in `weights` then tells later probes and store entries from the early ones.
        """
        config, key = self.config, ["stacks", self.checkpoint.identity()]
        if config.keys() & {"text_config", "vision_config", "audio_config"}:
            # With two towers of one depth, the last layer was taken after the final norm.
            return bool(self.workspace.remember(key, lambda: count_stacks(self.checkpoint)) > 1)
        nested = config.get("inner_group_num", 1) != 1  # ALBERT lists the layers inside a block
        return nested or config.get("model_type") in _RENUMBERED

    @property
    def old_numbering(self) -> bool:
        return self.early_probe and self.renumbered

    @abstractmethod
    def sample(self) -> dict[str, Tensor]:
        """A short input, on which a reduced precision is checked."""

    def weights(self) -> dict[str, Any]:
        control = {} if self.random_seed is None else {"random_seed": self.random_seed}
        mark = {"numbering": "blocks"} if self.renumbered and not self.old_numbering else {}
        return self.checkpoint.identity() | control | mark

    def notes(self) -> list[str]:
        note = (
            f"This probe was trained on transformers' hidden_states of {self.name}, and is given "
            "those. They are not quite its layers: the last is normed, and in Mamba and RWKV "
            "entry k is layer k + 1. Train the probe again to compare it with others by layer."
        )
        return [note] if self.old_numbering else []

    def check(self, layers: Sequence[int]) -> None:
        if self.site != "block" and 0 in layers and self.shape().width != self._shape().width:
            raise ProbesError(
                f"Layer 0 comes before the first block, so it has no model.site={self.site}. "
                "Choose a layer from 1, or model.site=block."
            )

    def settings(self) -> dict[str, Any]:
        site = {} if self.site == "block" else {"site": self.site}
        return {"pooling": self.pooling, "precision": self.hardware.precision} | site | self._state

    @cached_property
    def _state(self) -> dict[str, str]:
        """For a loaded model, a name for what it does that its weights do not show."""
        if not isinstance(self.checkpoint, Loaded):
            return {}
        state: list[Any] = [self.checkpoint.model.config.to_json_string(use_diff=False)]
        if self.checkpoint.is_altered():
            last = self.shape().last_layer
            state.append(self.states(self.sample(), [last], checked=False)[last].tolist())
        return {"state": digest(state)}

    def holds(self, weights: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
        """A loaded model and a checkpoint are named in different ways, so their tensors decide."""
        own, stored = self.checkpoint, self.checkpoint
        if isinstance(own, Loaded) and weights.keys() & {"commit", "checksum"}:
            stored = Checkpoint.find(settings["name"], weights.get("commit"), self.workspace)
            weights, unchanged = own.identity(), stored.identity().items() <= weights.items()
            if not unchanged:
                return False
        elif isinstance(own, Loaded) or "tensors" not in weights:
            return False

        def tensors() -> str:
            hardware = Hardware.choose("cpu", weights["precision"])
            model = Network(stored, read_shape(stored).last_layer, hardware).model
            processor = stored.tokenizer() if "input_ids" in self.sample() else None
            return str(
                Loaded(stored.name, None, None, None, model, processor).identity()["tensors"]
            )

        key = ["tensors", stored.identity(), weights["precision"]]
        return bool(self.workspace.remember(key, tensors) == weights["tensors"])

    def shape(self) -> Shape:
        if self.site == "block":
            return self._shape()
        width = self.workspace.remember(
            ["site width", self.checkpoint.identity(), self.site],
            lambda: site_width(self.checkpoint, self.site, self.sample()),
        )
        return replace(self._shape(), width=width)

    def _shape(self) -> Shape:
        key = ["shape", self.checkpoint.identity()]
        return Shape(**self.workspace.remember(key, lambda: asdict(read_shape(self.checkpoint))))

    def parameters(self) -> int:
        key = ["parameters", self.checkpoint.identity()]
        return int(self.workspace.remember(key, lambda: count_parameters(self.checkpoint)))

    def rounding(self, layers: Sequence[int]) -> Rounding | None:
        precision, error = self.hardware.precision, None
        if precision == "fp32" or isinstance(self.checkpoint, Loaded):
            return None
        key = ["rounding", self.weights(), self.settings(), self.hardware.device.type]
        with contextlib.suppress(MemoryError):  # not remembered: another day may have the room
            errors = self.workspace.remember(key, self._rounding_errors)
            error = max(errors[layer] for layer in layers)
        own = f"torch.{self.config.get('dtype') or self.config.get('torch_dtype')}"
        saved_as = next((name for name, dtype in DTYPES.items() if str(dtype) == own), "fp32")
        return Rounding(precision, error, saved_as)

    def _rounding_errors(self) -> list[float]:
        """Each layer's mean relative error on `sample`. One model is in memory at a time."""
        places = (replace(self.hardware, precision="fp32"), Hardware.choose("cpu", "fp32"))
        size = torch.float32.itemsize * self.parameters()
        roomy = [place for place in places if size <= WEIGHT_SHARE * place.free_bytes()]
        if not roomy:
            raise MemoryError
        log.info("Checking %s against fp32 for %s", self.hardware.precision, self.name)
        layers, sample = range(self.shape().last_layer + 1), self.sample()
        # Without a decoder's huge first position, or any padding that the model adds.
        counted = slice(1, sample["input_ids"].shape[1] if "input_ids" in sample else SAMPLE_FRAMES)

        def read(hardware: Hardware) -> dict[int, Tensor]:
            twin = copy.copy(self)
            twin.hardware, twin._network = hardware, None
            try:
                found = twin.states(sample, layers, checked=False)
                return {layer: states[0, counted].float().cpu() for layer, states in found.items()}
            finally:
                twin.release()

        exact, errors = read(roomy[0]), [1.0 for _ in layers]
        with contextlib.suppress(ProbesError):  # some models do not run in 16 bits at all
            for layer, states in read(self.hardware).items():
                # Probes read how tokens differ, so what all of them share does not count as size.
                sizes = (exact[layer] - exact[layer].median(0).values).norm(dim=-1).clamp(min=1e-12)
                shares = (states - exact[layer]).norm(dim=-1) / sizes
                errors[layer] = shares.nan_to_num(1.0).clamp(max=1.0).mean().item()
        return errors

    def states(
        self, inputs: dict[str, Tensor], layers: Sequence[int], checked: bool = True
    ) -> dict[int, Tensor]:
        """The states of each layer, (batch, tokens, width)."""
        if self.old_numbering:
            output = self.network(self.shape().last_layer).run(inputs, output_hidden_states=True)
            return {layer: output.hidden_states[layer] for layer in layers}
        network = self.network(max(layers))
        return network(inputs, layers) if checked else network.read(inputs, layers)

    def randomised(self, seed: int) -> Self:
        twin = copy.copy(self)
        twin.random_seed, twin._network = seed, None
        return twin

    def network(self, deepest: int = 0, head: bool = False) -> Network:
        """The model up to layer `deepest`, or whole with its LM head. It stays loaded."""
        found = self._network
        if found is None or found.deepest < deepest or (head and not found.head):
            del found
            self.release()
            place = (self.site, self.shape().width) if self.site != "block" else ()
            self._network = Network(
                self.checkpoint, deepest, self.hardware, self.random_seed, head, *place
            )
        assert self._network is not None
        return self._network

    def release(self) -> None:
        if self._network is None:
            return
        model, self._network = weakref.ref(self._network.model), None
        # Loading leaves the model in reference cycles, which Python seldom looks for by itself.
        if model() is not None and (
            self.random_seed is not None or not isinstance(self.checkpoint, Loaded)
        ):
            gc.collect()
        if self.hardware.device.type == "cuda":
            torch.cuda.empty_cache()
