"""Seeded random weights, exactly those of a plain fp32 build, with one matrix in memory at a time.

A seed fixes a stream of numbers that runs through every weight, so all must be drawn, in order and
in fp32. But a matrix can be dropped as soon as the next is touched, and drawn again when it is
wanted, if the operations on it were noted with the generator's state.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

SMALLEST = 1 << 20  # numbers in a weight that is worth dropping
_OVERWRITING = ("normal_", "uniform_", "fill_", "zero_")


@dataclass
class _Weight:
    storage: torch.UntypedStorage
    size: int
    steps: list[tuple[Tensor, Callable[[], Any]]] = field(default_factory=list)


class Redrawing(TorchDispatchMode):
    """Build the model within `building`, and then `place` it."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[int, _Weight] = {}
        self._blank: int | None = None  # the storage that was last made, if nothing has touched it
        self._present: list[_Weight] = []

    @contextmanager
    def building(self) -> Iterator[None]:
        with register_module_parameter_registration_hook(self._register), self:
            yield

    def place(self, model: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """Give the remaining weights their values. Buffers, such as angles, stay in fp32."""
        for parameter in model.parameters():
            weight = self._weights.get(_name(parameter))
            self._keep_only([weight] if weight else [])
            parameter.data = parameter.data.to(device, dtype, copy=bool(weight))
        self._keep_only([])
        return model.to(device)

    def _register(self, module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
        if (
            parameter is not None
            and parameter.numel() >= SMALLEST
            and _name(parameter) == self._blank
        ):
            storage = parameter.untyped_storage()
            self._weights[_name(parameter)] = weight = _Weight(storage, storage.nbytes())
            self._present.append(weight)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name == "detach":
            return func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        touched = [self._weights[_name(each)] for each in tensors if _name(each) in self._weights]
        target = kwargs.get("out", args[0] if args else None) if func._schema.is_mutable else None
        weight = self._weights.get(_name(target)) if isinstance(target, Tensor) else None
        if weight and name in _OVERWRITING and target.nbytes == weight.size:  # type: ignore[union-attr]
            weight.steps.clear()
        if touched:
            self._keep_only(touched)
        if weight:
            # Other operands may change or be dropped before this step is repeated.
            a, k = tree_map_only(
                Tensor,
                lambda t: t.detach() if _name(t) == _name(target) else t.clone(),  # type: ignore[arg-type]
                (args, kwargs),
            )
            weight.steps.append((torch.get_rng_state(), lambda: func(*a, **k)))
        result = func(*args, **kwargs)
        self._blank = _name(result) if name == "empty" else None
        return result

    def _keep_only(self, wanted: list[_Weight]) -> None:
        for weight in self._present:
            if all(weight is not each for each in wanted):
                weight.storage.resize_(0)
        self._present = wanted
        for weight in wanted:
            if not weight.storage.nbytes():
                weight.storage.resize_(weight.size)
                with torch.random.fork_rng(devices=[]), torch.no_grad():
                    for state, step in weight.steps:
                        torch.set_rng_state(state)
                        step()


def _name(tensor: Tensor) -> int:
    """The same for all views of one storage, wherever its bytes are."""
    return int(tensor.untyped_storage()._cdata)
