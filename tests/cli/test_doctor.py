import socket
from types import SimpleNamespace

import pytest
import torch

from probes.pipeline.trial import Trial
from tests.support import loopback_server


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """The hub is a loopback port on which nothing listens."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.get_token", lambda: None)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{taken.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        yield


@pytest.fixture
def without_fits(monkeypatch):
    monkeypatch.setattr("probes.pipeline.trial.trial_fit", lambda _: Trial(1.0, 0.1))


def test_a_machine_with_no_gpu_or_network_is_sound(cli):
    done = cli("doctor")
    assert done.status == 0, done.out
    for phrase in ("cpu in fp32: UUAS 100.0", "cannot be reached", "Cache", "Data", "disabled"):
        assert phrase in done.out


@pytest.mark.usefixtures("without_fits")
def test_a_hub_that_answers_and_a_login(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_API_KEY", "made-up-key")
    with loopback_server({}) as (url, asked):
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
        monkeypatch.setenv("WANDB_BASE_URL", url)
        out = cli("doctor").out
    assert asked == ["/"]
    assert f"{url[7:]} answers" in out
    assert f"uploaded to {url[7:]}" in out
    assert "made-up-key" not in out


@pytest.mark.usefixtures("without_fits")
def test_a_cache_that_is_a_file_or_is_full(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    done = cli("doctor", f"cache_dir={tmp_path / 'file'}")
    done.refused("Cache")
    assert "cannot be written to" in done.out
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    done = cli("doctor")
    done.refused("Cache")
    assert "probes cache clear" in done.out


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_a_broken_gpu_and_a_precision_that_disagrees(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("probes.core.hardware._has_native_bf16", lambda _: True)
    losses = {"fp32": 0.1, "bf16": 0.2}
    monkeypatch.setattr("probes.pipeline.trial.trial_fit", lambda h: Trial(1, losses[h.precision]))
    done = cli("doctor")
    done.refused("Tiny fit, Device")
    for phrase in ("Use precision=fp32", "sees cuda:0 but cannot use it", "W&B"):
        assert phrase in done.out
