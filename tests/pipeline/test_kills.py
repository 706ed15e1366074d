"""Real processes, killed at chosen moments. They fork from one server that has done the imports."""

import multiprocessing
import os
import signal
import sys
from pkgutil import resolve_name

import pytest

from probes.cli.main import main
from probes.data.store.entry import list_entries
from tests.pipeline.test_sweeps import scores
from tests.support import DEMO

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

EXTRACTING = "probes.data.store.entry:EntryWriter.write"
FINISHING_AN_ENTRY = "probes.data.store.entry:EntryWriter.finish"
FITTING = "probes.training.fit:ProbeModule.training_step"
WRITING = "probes.runs.results:write_atomically"


def child(arguments, environment, target, call, signal_number):
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    module, _, path = target.partition(":")
    owner_name, _, name = path.rpartition(".")
    owner, calls = resolve_name(f"{module}:{owner_name}"), []
    original = getattr(owner, name)

    def interrupted(*positional, **named):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal_number)
        return original(*positional, **named)

    setattr(owner, name, interrupted)
    sys.exit(main(arguments))


@pytest.fixture(scope="module")
def start():
    context = multiprocessing.get_context("forkserver")
    heavy = [
        "probes.training.fit",
        "probes.pipeline.sweeps.run",
        "transformers.models.bert.modeling_bert",
    ]
    context.set_forkserver_preload([*heavy, "transformers.models.auto.tokenization_auto"])

    def begin(arguments, target=FITTING, call=0, signal_number=signal.SIGKILL):
        settings = (arguments, dict(os.environ), target, call, signal_number)
        process = context.Process(target=child, args=settings)
        process.start()
        return process

    return begin


def status(process):
    process.join(300)
    return process.exitcode


@pytest.mark.parametrize(
    ("target", "call", "signal_number", "exit_status"),
    [
        (EXTRACTING, 3, signal.SIGKILL, -9),
        (FINISHING_AN_ENTRY, 2, signal.SIGKILL, -9),
        (FITTING, 5, signal.SIGKILL, -9),
        (WRITING, 3, signal.SIGKILL, -9),
        (EXTRACTING, 3, signal.SIGINT, 130),
        (FITTING, 5, signal.SIGINT, 130),
        (FITTING, 5, signal.SIGTERM, 143),
    ],
)
def test_a_stopped_run_leaves_no_results_and_the_next_is_right(
    cli, quick, start, tmp_path, target, call, signal_number, exit_status
):
    folder, cache = tmp_path / "run", tmp_path / "cache"
    arguments = ["train", *quick, *DEMO, f"cache_dir={cache}"]
    process = start([*arguments, f"hydra.run.dir={folder}"], target, call, signal_number)
    assert status(process) == exit_status
    assert not list(folder.rglob("results.json"))
    assert cli(*arguments, folder=folder).metrics == cli("train", *quick, *DEMO).metrics
    assert [bool(entry.description) for entry in list_entries(cache)] == [True] * 3
    assert not list(folder.glob(".*"))


def test_a_kill_while_writing_over_a_run_leaves_the_old_one_whole(cli, quick, start):
    old = cli("train", *quick, *DEMO)
    before = old.metrics
    again = ["train", *quick, *DEMO, "seed=1", f"hydra.run.dir={old.folder}"]
    assert status(start(again, WRITING, 6)) == -9
    assert old.metrics == before == cli("evaluate", f"run={old.folder}", "figures=false").metrics


@pytest.mark.usefixtures("blank_images")
def test_a_killed_sweep_resumes_to_the_same_table(cli, quick, start, tmp_path):
    arguments, folder = ["train", "-m", *quick, *DEMO, "layer=1,2", "seed=0,1"], tmp_path / "broken"
    assert status(start([*arguments, f"hydra.sweep.dir={folder}"], FITTING, 75)) == -9
    assert "2 finished earlier" in cli(*arguments, folder=folder).err
    unbroken = cli(*arguments).folder
    assert scores(folder) == scores(unbroken)
    for name in ("report/table.md", "report/runs.csv"):
        assert (folder / name).read_text() == (unbroken / name).read_text()


def test_two_processes_extract_the_same_thing_once(quick, start, tmp_path):
    import psutil

    arguments = ["train", *quick, *DEMO, f"cache_dir={tmp_path / 'cache'}"]
    first = start([*arguments, f"hydra.run.dir={tmp_path / 'a'}"], EXTRACTING, 2, signal.SIGSTOP)
    while psutil.Process(first.pid).status() != psutil.STATUS_STOPPED:
        first.join(0.05)
    # The first now holds the lock on train. The second dies if it writes all three entries.
    second = start([*arguments, f"hydra.run.dir={tmp_path / 'b'}"], FINISHING_AN_ENTRY, 3)
    second.join(3)
    os.kill(first.pid, signal.SIGCONT)
    assert (status(first), status(second)) == (0, 0)
    found = scores(tmp_path)
    assert found["a"] == found["b"]
