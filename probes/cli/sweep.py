"""`probes train -m` and presets: plan every fit, run those that are missing, and report."""

import logging
import uuid
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from probes.cli import grids
from probes.cli.hydra_app import Composer, explained
from probes.cli.launcher import HydraLauncher
from probes.cli.table import print_report
from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.workspace import absolute
from probes.report.build import build_report
from probes.runs.folder import check_writable
from probes.sweeps.jobs import shared_memo
from probes.sweeps.plan import Plan, SweepSettings, matches, slug
from probes.sweeps.run import run_plan

log = logging.getLogger(__name__)

_CHECKPOINT_KEYS = ("model.name=", "model.revision=")
# These concern the sweep as a whole, and say nothing about one fit.
_WHOLE_SWEEP = ("hydra", "launcher", "experiment", "sweep", "wandb", "data_dir", "cache_dir")


def master_config(composer: Composer, overrides: list[str]) -> DictConfig:
    """The settings of the sweep as a whole, such as its launcher and its preset's grids."""
    with explained():
        whole = [
            o for key, (o, *_) in grids.axes(overrides).items() if key.startswith(_WHOLE_SWEEP)
        ]
    return composer.with_hydra(whole)


def sweep(composer: Composer, master: DictConfig, overrides: list[str]) -> None:
    with explained():
        settings = SweepSettings.parse(OmegaConf.to_container(master.sweep, resolve=True), "sweep.")  # type: ignore[arg-type]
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
    plan = Plan(folder, uuid.uuid4().hex)
    try:
        _add_fits(plan, composer, fits)
        _add_evaluations(plan, composer, settings)
        check_writable(folder)
        launcher = HydraLauncher(master, folder, plan.name)
        with launcher.running:
            run_plan(plan, launcher, settings.max_stored_checkpoints)
    finally:
        shared_memo.cache_clear()
    if settings.report and any(folder.glob("*/results.json")):
        print_report(build_report(folder))
    if plan.failures:
        listed = "".join(f"\n  {title}: {problem}" for title, problem in plan.failures.items())
        raise ProbesError(
            f"Failed jobs: {len(plan.failures)}. The same command tries only these again.{listed}"
        )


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
            config.pop("sweep")
            if config["figures"] is None:
                config["figures"] = False  # `evaluate` draws them for the fits that matter
            plan.add_fit(title or "the defaults", config, checkpoint)
        except ProbesError as error:
            plan.failures[title or "the defaults"] = str(error)
    plan.require_some_fit()
    for title, problem in plan.failures.items():
        log.warning("%s cannot run: %s", title, problem)


def _add_evaluations(plan: Plan, composer: Composer, settings: SweepSettings) -> None:
    for follow_up in settings.evaluations:
        with explained():
            wanted = grids.conditions(follow_up.of).items()
            variants = grids.combinations(grids.axes(grids.words(follow_up.overrides)))
        fits = [p for p in plan.fits.values() if all(matches(p.settings, *pair) for pair in wanted)]
        if not fits:
            log.warning("No fit has %s, so %s is not run.", follow_up.of, follow_up.overrides)
        for overrides in variants:
            changes = composer.plain("evaluate", ["run=unused", *overrides])
            changes.pop("run")
            for planned in fits:
                plan.add_evaluation(planned, overrides, changes)
