"""A sweep: plan every fit, run those that are missing, and report."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from omegaconf import DictConfig, OmegaConf

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.workspace import absolute
from probes.data.store.entry import remove_entry
from probes.models.checkpoint import Checkpoint
from probes.models.loaded import Loaded
from probes.pipeline.config import Composer, explained
from probes.pipeline.sweeps import grids
from probes.pipeline.sweeps.jobs import Job, Progress, shared_memo
from probes.pipeline.sweeps.launcher import HydraLauncher
from probes.pipeline.sweeps.plan import (
    FollowUp,
    Plan,
    Planned,
    SweepSettings,
    matches,
    share_batches,
    share_work,
    slug,
)
from probes.pipeline.train import announce_hardware
from probes.report.build import Report, build_report
from probes.report.options import Options
from probes.runs.results import check_writable

log = logging.getLogger(__name__)

_CHECKPOINT_KEYS = ("model.name=", "model.revision=")
# These concern the sweep as a whole, and say nothing about one fit.
_WHOLE_SWEEP = ("hydra", "launcher", "experiment", "sweep", "wandb", "data_dir", "cache_dir")


def sweep(
    composer: Composer,
    overrides: list[str],
    show: Callable[[Report], None],
    loaded: Loaded | None = None,
) -> Path:
    """Returns the sweep's folder. Its report goes to `show`, before any failures are raised."""
    asked = [o for o in overrides if o.lstrip("+").startswith(("analysis=", "analysis."))]
    overrides = [override for override in overrides if override not in asked]
    with explained():
        axes = grids.axes(overrides).items()
        master = composer.with_hydra([o for key, (o, *_) in axes if key.startswith(_WHOLE_SWEEP)])
        settings = SweepSettings.parse(OmegaConf.to_container(master.sweep, resolve=True), "sweep.")  # type: ignore[arg-type]
        options = Options.parse(settings.report_options or {}, "sweep.report_options.")
        if not master.hydra.sweeper._target_.endswith(".BasicSweeper"):
            raise ProbesError("Only Hydra's basic sweeper is supported. Remove hydra/sweeper.")
        params = [f"{key}={value}" for key, value in (master.hydra.sweeper.params or {}).items()]
        user = {
            k: v for k, v in grids.axes(params + overrides).items() if not k.startswith("hydra")
        }
        fits = grids.expand(settings.grids, user)
        run_dir = any(override.startswith("hydra.run.dir=") for override in overrides)
        named = master.hydra.sweep.dir or (master.hydra.run.dir if run_dir else "")
        folder = absolute(str(named or _default_folder(master, user)))
    if loaded and not master.hydra.launcher._target_.endswith(".BasicLauncher"):
        raise ProbesError(
            "A loaded model cannot be sent to a launcher. Save it and name its folder."
        )
    launcher = HydraLauncher(master, folder, uuid.uuid4().hex)
    plan = Plan(folder, launcher.sweep, loaded, launcher.remote)
    try:
        _add_fits(plan, composer, fits)
        _add_evaluations(plan, composer, settings, asked)
        check_writable(folder)
        with launcher.running:
            run_plan(plan, launcher, settings.max_stored_checkpoints)
    finally:
        shared_memo.cache_clear()
    if settings.report and any(folder.glob("*/results.json")):
        try:
            show(build_report(folder, options=options))
        except ProbesError as error:  # an option may name runs that failed
            plan.failures["the report"] = str(error)
    if plan.failures:
        listed = "".join(f"\n  {title}: {problem}" for title, problem in plan.failures.items())
        raise ProbesError(
            f"Failed jobs: {len(plan.failures)}. The same command tries only these again.{listed}"
        )
    return folder


def _default_folder(master: DictConfig, user: grids.Axes) -> Path:
    """The same when a sweep is repeated or widened, and another when its data is changed."""
    chosen = master.hydra.runtime.choices

    def first(group: str) -> str:
        return str(user[group][0].partition("=")[2] if group in user else chosen[group])

    name = chosen["experiment"] or f"{first('dataset')}-{first('model')}"
    own = "dataset" if chosen["experiment"] else "dataset."
    data = sorted(choices[0] for key, choices in user.items() if key.startswith(own))
    return Path("multirun", slug(name) + (f"-{digest(data)[:6]}" if data else ""))


def _add_fits(plan: Plan, composer: Composer, fits: list[list[str]]) -> None:
    common = set.intersection(*map(set, fits)) if len(fits) > 1 else set()
    for overrides in fits:
        title = " ".join(override for override in overrides if override not in common)
        checkpoint = tuple(
            sorted(o for o in overrides if o.lstrip("+").startswith(_CHECKPOINT_KEYS))
        )
        try:
            config = composer.plain("config", overrides)
            if config["figures"] is None:
                config["figures"] = False  # `evaluate` draws them for the fits that matter
            plan.add_fit(title or "the defaults", config, checkpoint)
        except ProbesError as error:
            plan.failures[title or "the defaults"] = str(error)
    plan.require_some_fit()
    for title, problem in plan.failures.items():
        log.warning("%s cannot run: %s", title, problem)


def _add_evaluations(
    plan: Plan, composer: Composer, settings: SweepSettings, asked: list[str]
) -> None:
    """`analysis=NAME` in `asked` adds one, and `analysis.KEY` goes to each that has that key."""
    with explained():
        given = grids.axes(asked)
    added = [FollowUp.model_validate(choice) for choice in given.pop("analysis", ())]
    unused = set(given)
    for follow_up in (*settings.evaluations, *added):
        with explained():
            wanted = grids.conditions(follow_up.of).items()
            variants = grids.combinations(grids.axes(grids.words(follow_up.overrides)))
        fits = [p for p in plan.fits.values() if all(matches(p.settings, *pair) for pair in wanted)]
        if not fits:
            log.warning("No fit has %s, so %s is not run.", follow_up.of, follow_up.overrides)
        for variant in variants:
            keys = composer.plain("evaluate", ["run=unused", *variant]).get("analysis") or ()
            own = {k: v for k, v in given.items() if k.removeprefix("analysis.") in keys}
            unused -= own.keys()
            for overrides in grids.combinations(grids.axes(variant) | own):
                changes = composer.plain("evaluate", ["run=unused", *overrides])
                changes.pop("run")
                for planned in fits:
                    plan.add_evaluation(planned, overrides, changes)
    if unused:
        raise ProbesError(
            f"No analysis of this sweep has {min(unused)}. Add analysis=NAME, or drop it."
        )


class Launcher(Protocol):
    # True if workers split this machine's cores, so that extraction is quicker before they start.
    shares_cores: bool
    in_process: bool

    def launch(self, jobs: Sequence[Job]) -> list[str | None]:
        """What went wrong in each job, or None."""


def run_plan(plan: Plan, launcher: Launcher, max_stored_checkpoints: int) -> None:
    """Failures are added to `plan.failures`."""
    fits = list(plan.fits.values())
    finished = {planned.job.folder for planned in fits if planned.job.is_finished()}
    log.info(
        "%d fits in %s: %d finished earlier and skipped, %d to do.",
        *(len(fits), plan.folder, len(finished), len(fits) - len(finished)),
    )
    progress = Progress(len(fits), len(finished), "fits")
    checkpoints = list(dict.fromkeys(planned.checkpoint for planned in fits))
    temporary = len(checkpoints) > max_stored_checkpoints
    if temporary:
        log.info("To bound disk use, each checkpoint's activations are removed after its fits.")
    for start in range(0, len(checkpoints), max_stored_checkpoints):
        stage = [
            p for p in fits if p.checkpoint in checkpoints[start : start + max_stored_checkpoints]
        ]
        waiting = [planned for planned in stage if planned.job.folder not in finished]
        with _removing_new_files(plan, waiting if temporary else []):
            share_work(waiting)
            if launcher.in_process:
                share_batches(waiting)
            if launcher.shares_cores:
                _extract_here(plan, waiting)
            _launch(plan, launcher, [planned.job for planned in waiting], progress)
            ready = [
                job for p in stage if p.job.title not in plan.failures for job in p.evaluations
            ]
            todo = [job for job in ready if not job.is_finished()]
            _launch(
                plan, launcher, todo, Progress(len(ready), len(ready) - len(todo), "evaluations")
            )


def _launch(plan: Plan, launcher: Launcher, jobs: Sequence[Job], progress: Progress) -> None:
    if not jobs:
        return
    with progress.watching(jobs):
        problems = launcher.launch(jobs)
    plan.failures |= {job.title: text for job, text in zip(jobs, problems, strict=True) if text}


def _extract_here(plan: Plan, waiting: list[Planned]) -> None:
    for planned in waiting:
        if not all(entry.exists() for entry in planned.entries):
            with contextlib.suppress(ProbesError):  # the job meets it again, and reports it
                setup = planned.job.setup(plan.name)
                announce_hardware(setup)
                setup.vectors(list(setup.corpus.splits.values()))


@contextlib.contextmanager
def _removing_new_files(plan: Plan, fits: list[Planned]) -> Iterator[None]:
    """Afterwards, remove the activations and hub weights that were not there before."""
    one_each = {planned.checkpoint: planned for planned in fits if planned.layers}
    encoders = (p.job.setup(plan.name, device="cpu").unchecked for p in one_each.values())
    checkpoints: list[Checkpoint] = [c for e in encoders if (c := getattr(e, "checkpoint", None))]
    downloads = [checkpoint for checkpoint in checkpoints if not checkpoint.has_weights()]
    entries = {entry for planned in fits for entry in planned.entries if not entry.exists()}
    try:
        yield
    finally:
        for entry in entries:
            if entry.exists():
                remove_entry(entry)
        for checkpoint in downloads:
            checkpoint.remove_download()
