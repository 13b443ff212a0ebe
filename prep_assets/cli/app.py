"""The command group, and the options that its commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.output import warn
from prep_assets.errors import ConfigError

if TYPE_CHECKING:
    from prep_assets.config.project import Project

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", metavar="FILE", help="The settings. By default $PREP_ASSETS_CONFIG or ./prep.yaml."),
]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="PATH", help="Read this store, a folder or s3://..., with no prep.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Report as JSON.")]
BundleOption = Annotated[str | None, typer.Option(help="Only this bundle's uid.")]
ReleaseOption = Annotated[int | None, typer.Option(min=1, help="A release number. By default the newest.")]
WorkersOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Worker processes. By default one a core; on S3, two."),
]
CodecOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Where the release's codec is now, if it has moved.")
]
YesOption = Annotated[bool, typer.Option("--yes", help="Go ahead, and delete.")]

_global_config: list[Path | None] = [None]


@app.callback()
def _before_any_command(config: ConfigOption = None) -> None:
    """Turn raw dataset bundles into versioned, memory-mapped training sets."""
    _global_config[0] = config


def ready_workers(jobs: int | None, *modules: str) -> None:
    """Have what workers need imported on another core, while this process reads the settings and plans."""
    from prep_assets.backends.cores import default_workers
    from prep_assets.backends.processes import preload

    if (jobs or default_workers()) > 1:
        preload(modules)


def codec_argument(codec: str | None) -> str | None:
    """Read `--codec`. A folder is relative to the working folder, and not to `prep.yaml`."""
    return str(Path(codec).absolute()) if codec and Path(codec).is_dir() else codec


def load_project(config: Path | None, *, discover: bool = True) -> "Project":
    """Load the project that `-c` names, whether it stood before the command or after it."""
    from prep_assets.config.project import Project

    project = Project.load(config or _global_config[0])
    if not discover:
        return project
    found, refusals = project.discover()
    warn(*refusals)
    return project.with_discovered(found)


def load_for_reading(config: Path | None, store: str | None) -> "Project":
    """Load the store that `--store` names, or else the project, whose sources are not listed."""
    from prep_assets.config.project import Project

    if store is None:
        return load_project(config, discover=False)
    if config or _global_config[0]:
        raise ConfigError("--store takes the place of the settings. Give it or -c, and not both.")
    return Project.of_store(store)
