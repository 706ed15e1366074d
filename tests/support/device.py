"""A simulated GPU, so that the code paths for CUDA run on any machine.

Inside `simulated_gpu()`, torch sees one card, cuda:0. A tensor that is put there keeps its data on
the CPU, reports cuda:0, and follows CUDA's rules: it does not mix with CPU tensors or CPU
generators, and it does not convert to NumPy. Kernels, streams and memory are not simulated.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from probes.core import hardware

CPU, GPU = torch.device("cpu"), torch.device("cuda:0")
MEMORY_BYTES = 8 * 10**9

_PROPERTIES = {"device": GPU, "is_cuda": True, "is_cpu": False}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# These may be given tensors of several devices.
_MIXING = {"copy_", "view_as", "expand_as", "reshape_as", "backward", "__set__", "_foreach_copy_"}
_MIXING |= {"_has_compatible_shallow_copy_type", "_pack_padded_sequence", "__deepcopy__"}


def _on_gpu(tensor):
    """The mark is on the storage, so views, parameters and `.data` all share it."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _mark(tensor, on_gpu):
    tensor.untyped_storage().on_gpu = on_gpu and not tensor.is_meta
    return tensor


def _tensors(value):
    """All the tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return []


def _is_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _refuse_mixing(name, tensors):
    """A CPU scalar goes with any device."""
    if any(map(_on_gpu, tensors)) and any(t.ndim and not _on_gpu(t) for t in tensors):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {name} found cuda:0 and cpu."
        )


def _check_indexing(tensor, index, value=None, *_):
    """Indices may be on the CPU. A value may be too, if it is copied into a plain slice."""
    indices = [each for each in _tensors(index) if each.ndim]
    if not _on_gpu(tensor) and any(map(_on_gpu, indices)):
        raise RuntimeError("indices should be either on cpu or on the device of the tensor (cpu).")
    if indices and isinstance(value, Tensor):
        _refuse_mixing("index_put", [tensor, value])


def _move(tensor, *args, **kwargs):
    """`Tensor.to`, which copies whenever the device changes."""
    was_on_gpu = to_gpu = _on_gpu(tensor)
    args = list(args)
    if args and isinstance(args[0], Tensor):
        to_gpu = _on_gpu(args[0])
    elif args and isinstance(args[0], str | int | torch.device):
        to_gpu = _is_gpu(args[0])
        args[0] = CPU if to_gpu else args[0]
    elif kwargs.get("device") is not None:
        to_gpu = _is_gpu(kwargs["device"])
        kwargs["device"] = CPU if to_gpu else kwargs["device"]
    moved = tensor.to(*args, **kwargs)
    if moved is tensor and to_gpu != was_on_gpu:
        moved = tensor.clone()
    return _mark(moved, to_gpu)


class _CudaRules(TorchFunctionMode):
    """Sees every call of torch's Python interface, and tracks where each tensor would be."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._property(function, args[0])
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "to":
            return _move(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _move(args[0], name)
        if name == "type_as":
            return _move(*args)
        if name in ("pin_memory", "record_stream"):
            return args[0]
        if name in ("numpy", "__array__") and _on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu().")
        if function is torch.autograd.grad:
            gradients = function(*args, **kwargs)
            pairs = zip(gradients, _tensors(args[1]), strict=True)
            return tuple(None if g is None else _mark(g, _on_gpu(x)) for g, x in pairs)
        return self._call(function, name, args, kwargs)

    def _property(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in _PROPERTIES and _on_gpu(tensor):
            return _PROPERTIES[name]
        value = getter(tensor)
        if name == "grad" and value is not None:  # autograd made it out of this mode's sight
            _mark(value, _on_gpu(tensor))
        return value

    def _call(self, function, name, args, kwargs):
        inputs = _tensors([args, kwargs])
        to_gpu = any(map(_on_gpu, inputs))
        if kwargs.get("device") is not None:
            to_gpu = _is_gpu(kwargs["device"])
            kwargs["device"] = CPU if to_gpu else kwargs["device"]
            if name in ("as_tensor", "asarray"):
                return _move(function(*args, **kwargs).clone(), GPU if to_gpu else kwargs["device"])
        elif name in _INDEXING:
            _check_indexing(*args)
            to_gpu = _on_gpu(args[0])
        elif name.startswith("new_"):
            to_gpu = _on_gpu(args[0])
        elif name not in _MIXING:
            _refuse_mixing(name, inputs)
        generator = kwargs.get("generator")
        if generator is not None and _is_gpu(generator.device) != to_gpu:
            raise RuntimeError(f"{name} was given a generator on {generator.device}.")

        result = function(*args, **kwargs)
        given = {id(tensor.untyped_storage()) for tensor in inputs}
        for tensor in _tensors(result):
            if id(tensor.untyped_storage()) not in given:
                _mark(tensor, to_gpu)
        return result


class _Generator(torch.Generator):
    """A CPU generator that reports the device that it was made for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


class _Stream(torch.Stream):
    """Work on the CPU is done at once, so there is nothing to wait for."""

    def wait_stream(self, stream):
        pass

    def record_event(self):
        return SimpleNamespace(synchronize=lambda: None)


@contextmanager
def simulated_gpu():
    """Yields the card. `card.seeds` lists the seeds that its global generator was given."""
    card = SimpleNamespace(name="Simulated", total_memory=MEMORY_BYTES, seeds=[])
    driver = {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda _: None,
        "get_device_name": lambda *_, **__: card.name,
        "get_device_properties": lambda *_, **__: card,
        "get_device_capability": lambda *_, **__: (7, 0),  # a card without bf16
        "mem_get_info": lambda *_, **__: (MEMORY_BYTES, MEMORY_BYTES),
        "manual_seed_all": card.seeds.append,
        "manual_seed": card.seeds.append,
        "synchronize": lambda *_, **__: None,
        "Stream": lambda *_, **__: _Stream("cpu"),
        "current_stream": lambda *_, **__: _Stream("cpu"),
        "stream": lambda _: nullcontext(),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, function in driver.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch, "Generator", _Generator)
        patch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # a mode holds only in its own thread
        patch.setenv("USE_HUB_KERNELS", "0")  # CUDA kernels cannot run here, so fetch none
        try:
            with _CudaRules():
                yield card
        finally:
            hardware._require_usable.cache_clear()  # it remembers that this card worked
