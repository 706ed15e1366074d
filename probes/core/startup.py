"""Importing Lightning without the libraries that it only asks `isinstance` about.

It imports torchmetrics, and with that transformers, scipy.stats and pyplot, and torch's compiler.
A fit uses none of them, and together they take longer than the fit. This is for our own processes:
in the Python API, Lightning is imported as usual.
"""

import gc
import importlib
import sys
from importlib.metadata import version
from types import ModuleType
from typing import Any

_CLASSES = {"torchmetrics": ("Metric", "MetricCollection"), "torch._dynamo": ("OptimizedModule",)}


class _Deferred(type):
    """Stands for the class of this name and module, which has no instances until it is imported."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, getattr(sys.modules.get(cls.__module__), cls.__name__, ()))


def import_torch() -> None:
    """Out of the garbage collector's sight: its objects are many, and last as long as we do."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import torch  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()


def import_lightning() -> None:
    if "pytorch_lightning" in sys.modules or not version("pytorch-lightning").startswith("2.6."):
        return  # other versions may do more with those classes
    import_torch()
    absent = [name for name in _CLASSES if name not in sys.modules]
    for name in absent:
        sys.modules[name] = module = ModuleType(name)
        vars(module).update({c: _Deferred(c, (), {"__module__": name}) for c in _CLASSES[name]})
        if name == "torchmetrics":
            vars(module)["__version__"] = version(name)
        else:  # keeps the compiler out of Lightning's logging, which we never compile
            vars(module)["disable"] = lambda function, *_, **__: function
    try:
        importlib.import_module("pytorch_lightning")
    finally:
        for name in absent:
            del sys.modules[name]
