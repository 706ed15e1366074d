"""Score a saved probe: on its own data, on another dataset, or under an analysis."""

from omegaconf import DictConfig

from probes.cli.hydra_app import current_job, run_app
from probes.core.workspace import absolute


def main(arguments: list[str]) -> None:
    run_app("evaluate", job, arguments)


def job(config: DictConfig) -> None:
    from probes.analyses.base import evaluate_run
    from probes.cli.table import print_results

    settings, folder = current_job(config)
    print_results(evaluate_run(absolute(str(settings.pop("run"))), settings, folder), folder)
