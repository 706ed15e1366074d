"""Each private name of Hydra's that is used still does what it did."""

import inspect
import re

import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

from probes.pipeline import hydra_internals
from probes.pipeline.config import composing
from tests.support import ROOT


def test_the_parser_knows_hydras_flags():
    options = hydra_internals.argument_parser().parse_intermixed_args(["a=1", "-m", "-cd", "x"])
    assert (options.overrides, options.multirun, options.config_dir) == (["a=1"], True, "x")


def test_a_launchers_context_has_the_configs_callbacks():
    target = {"_target_": "hydra.experimental.callback.Callback"}
    config = OmegaConf.create({"hydra": {"callbacks": {"mine": target}}})
    with composing():
        context = hydra_internals.launcher_context(config)
        assert "gpt2" in context.config_loader.get_group_options("model")
    assert [type(callback) for callback in context.callbacks.callbacks] == [Callback]


def test_a_callers_hydra_is_set_aside_and_put_back():
    with composing():
        outer = GlobalHydra.instance()
        with hydra_internals.set_aside([GlobalHydra]):
            assert not GlobalHydra.instance().is_initialized()
        assert GlobalHydra.instance() is outer


def test_the_ray_plugin_takes_a_job_as_we_give_it():
    plugin = pytest.importorskip("hydra_plugins.hydra_ray_launcher._launcher_util")
    names = ["hydra_context", "ray_remote", "sweep_config", "task_function", "singleton_state"]
    assert list(inspect.signature(plugin.launch_job_on_ray).parameters) == names


def test_no_other_module_imports_a_librarys_private_module():
    private = re.compile(r"^\s*(from|import) [\w.]*\._[a-z]", re.MULTILINE)
    files = [
        path for name in ("probes", "data", "callbacks") for path in (ROOT / name).rglob("*.py")
    ]
    assert [path.name for path in files if private.search(path.read_text())] == [
        "hydra_internals.py"
    ]
