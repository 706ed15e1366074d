"""Create a Weights & Biases workspace of scores against layer and rank."""

from argparse import ArgumentParser
from typing import Any

from probes.core.errors import ProbesError, first_line
from probes.metrics.names import MAIN, listed_metrics
from probes.runs.tracking import Tracking, is_logged_in


def dashboard(parser: ArgumentParser, arguments: list[str]) -> None:
    """`probes dashboard`: save the workspace to W&B, or list its panels."""
    parser.add_argument("--entity", required=True, help="your W&B user or team")
    parser.add_argument("--project", default=Tracking().project)
    parser.add_argument("--dry-run", action="store_true", help="list the panels; contact nothing")
    options = parser.parse_args(arguments)
    workspace = build_workspace(options.entity, options.project)
    if options.dry_run:
        for section in workspace.sections:
            print(f"{section.name}: {', '.join(panel.title for panel in section.panels)}")
        return
    if not is_logged_in():
        raise ProbesError("You are not logged in to W&B. Run `wandb login`, or add --dry-run.")
    try:
        print(workspace.save().url)
    except Exception as error:  # the client's errors share no base class
        raise ProbesError(
            f"W&B did not save the dashboard ({first_line(error)}). Check --entity and --project."
        ) from None


def build_workspace(entity: str, project: str) -> Any:
    """Describe a workspace with a line plot of each main metric by layer and by rank."""
    try:
        import wandb_workspaces.reports.v2 as reports
        import wandb_workspaces.workspaces as workspaces
    except ImportError:
        raise ProbesError("This needs one more package: pip install wandb-workspaces") from None

    def panel(axis: str, metric: str) -> Any:
        # Each run logs its layer and rank beside its scores, so a group of runs forms a line.
        return reports.LinePlot(
            title=f"dev/{metric}", x=axis, y=[f"dev/{metric}"], log_x=axis == "rank"
        )

    sections = [
        workspaces.Section(
            name=f"Scores against {axis}",
            panels=[panel(axis, name) for name in listed_metrics(MAIN)],
            is_open=True,
        )
        for axis in ("layer", "rank")
    ]
    keys = ("model", "probe", "control", "dataset")
    runs = workspaces.RunsetSettings(groupby=[workspaces.Config(key) for key in keys])
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Layers and ranks",
        sections=sections,
        runset_settings=runs,
    )
