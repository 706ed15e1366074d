"""A model that the caller has in memory, in the place of a checkpoint on disk."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
import xxhash

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.hardware import DTYPES, Hardware
from probes.models.blocks import UNUSED_WEIGHTS, find_blocks
from probes.models.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Loaded(Checkpoint):
    """It is read where it lies and in its own type, and is left as it was found."""

    model: Any = None
    processor: Any = None  # its tokenizer, or for speech its feature extractor

    @classmethod
    def of(cls, model: Any, processor: Any) -> Self:
        if not hasattr(getattr(model, "config", None), "model_type"):
            raise ProbesError(
                f"A {type(model).__name__} is not a transformers model. Pass the one inside it."
            )
        if not callable(processor):
            raise ProbesError(
                "A loaded model needs tokenizer=: its tokenizer, or a speech model's extractor."
            )
        if any(weight.is_meta for weight in model.parameters()):
            raise ProbesError(
                "Some of this model's weights are offloaded. Name its folder instead."
            )
        name = model.config.name_or_path or type(model).__name__
        return cls(name, None, None, model=model, processor=processor)

    def afresh(self) -> Self:
        """The same model, whose weights are looked at again."""
        return self.of(self.model, self.processor)

    @cached_property
    def hardware(self) -> Hardware:
        weight = next(find_blocks(self.model)[0].stack.parameters())
        names = {dtype: name for name, dtype in DTYPES.items()}
        if weight.dtype not in names:
            raise ProbesError(f"This model is in {weight.dtype}. Use one of {', '.join(DTYPES)}.")
        return Hardware(weight.device, names[weight.dtype])

    def identity(self) -> dict[str, Any]:
        return {"tensors": self._tensors, "precision": self.hardware.precision}

    @cached_property
    def _tensors(self) -> str:
        """Names its vocabulary, and the weights that its layers depend on, without any head."""
        hashes = [
            xxhash.xxh3_128_hexdigest(
                value.reshape(-1).contiguous().view(torch.uint8).cpu().numpy().data
            )
            for name, value in find_blocks(self.model)[0].stack.state_dict().items()
            if torch.is_tensor(value) and not any(unused in name for unused in UNUSED_WEIGHTS)
        ]
        return digest([hashes, getattr(self.processor, "get_vocab", dict)()])

    def is_altered(self) -> bool:
        """Whether hooks or adapters could change its vectors while its weights stay the same."""
        modules = self.model.modules()
        hooks = (
            h for m in modules for h in (*m._forward_hooks.values(), *m._forward_pre_hooks.values())
        )
        own = any(not getattr(hook, "__module__", "").startswith("transformers") for hook in hooks)
        return own or hasattr(self.model, "peft_config")

    def raw_config(self) -> dict[str, Any]:
        return dict(self.model.config.to_dict())

    def tokenizer(self) -> Any:
        return copy.deepcopy(self.processor)  # a call can reset a tokenizer's own padding

    def load(self, loader: Any, **options: Any) -> Any:
        if loader.__name__ == "AutoConfig":
            return copy.deepcopy(self.model.config)
        return getattr(self.processor, "feature_extractor", self.processor)

    @contextmanager
    def running(self) -> Iterator[None]:
        """With dropout off. No inference mode: a model may cache tensors, then train on them."""
        modes = {module: module.training for module in self.model.modules()}
        try:
            with torch.no_grad():
                self.model.eval()
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode
