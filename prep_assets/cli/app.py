"""The command group, and the options that its commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.output import warn

if TYPE_CHECKING:
    from prep_assets.project import Project

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="The settings. By default $PREP_ASSETS_CONFIG or ./prep.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
BundleOption = Annotated[str | None, typer.Option(help="Only this bundle's uid.")]
ReleaseOption = Annotated[int | None, typer.Option(min=1, help="A release number. By default the newest.")]
WorkersOption = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, help="Worker processes. By default one a core.")
]
YesOption = Annotated[bool, typer.Option("--yes", help="Go ahead, and delete.")]

_given_first: list[Path | None] = [None]


@app.callback()
def _before_any_command(config: ConfigOption = None) -> None:
    """Turn raw dataset bundles into versioned, memory-mapped training sets."""
    _given_first[0] = config


def load_project(config: Path | None, *, discover: bool = True) -> "Project":
    """The project that `-c` names, whether it stood before the command or after it."""
    from prep_assets.project import Project

    project = Project.load(config or _given_first[0])
    if not discover:
        return project
    found, refusals = project.discover()
    for refusal in refusals:
        warn(refusal)
    return project.with_discovered(found)
