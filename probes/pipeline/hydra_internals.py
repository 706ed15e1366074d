"""The only uses of Hydra's private names. Hydra 1.3 has no public way to do any of these.

tests/pipeline/test_hydra_internals.py has a test for each, and pyproject.toml pins Hydra below 1.4.
"""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.types import HydraContext
from omegaconf import DictConfig


def argument_parser() -> ArgumentParser:
    """The parser of Hydra's own flags, such as --multirun. `hydra.main` parses only sys.argv."""
    return get_args_parser()


def launcher_context(config: DictConfig) -> HydraContext:
    """What a launcher plugin must be given, with the callbacks that `config` names."""
    return HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))


@contextmanager
def set_aside(singletons: Sequence[type]) -> Iterator[None]:
    """Hide these singletons of a caller's running Hydra for a while, and then put them back."""
    callers = {kind: Singleton._instances.pop(kind, None) for kind in singletons}
    try:
        yield
    finally:
        for kind, instance in callers.items():
            Singleton._instances.pop(kind, None)
            if instance is not None:
                Singleton._instances[kind] = instance


def submit_to_ray(context: HydraContext, resources: Any, config: DictConfig, task: Any) -> Any:
    """Send one job to Ray, and return its future. The plugin's `launch` stops at a dead job."""
    from hydra_plugins.hydra_ray_launcher._launcher_util import launch_job_on_ray

    return launch_job_on_ray(context, resources, config, task, Singleton.get_state()).future()
