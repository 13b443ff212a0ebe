"""The command group, and the options that its commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from prep_assets.cli.help import Command, Commands, Topic
from prep_assets.cli.output import warn
from prep_assets.errors import ConfigError

if TYPE_CHECKING:
    from prep_assets.config.project import Project

app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
EveryDatasetArgument = Annotated[
    str | None, typer.Argument(metavar="[DATASET]", help="A dataset's name. By default, every dataset.")
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="The project's prep.yaml, or its folder. By default $PREP_ASSETS_CONFIG, or else ./prep.yaml.",
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH",
        help="Read this store, a folder or s3://bucket/prefix, with no prep.yaml. S3 is reached by the AWS_* "
        "variables and profiles.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
ReleaseOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The release's number. By default the newest.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="How many workers to run. By default one for each core."),
]
AllowTakenDownOption = Annotated[
    bool,
    typer.Option(
        "--allow-taken-down",
        help="Take the release as it is stored, even if it holds rows that have been taken down since.",
    ),
]
CodecOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL",
        help="The codec to decode with, if its folder has moved, or if it is a module:Class that prep.yaml does "
        "not name. It must be the model that the release was made with.",
    ),
]
AllowRemovedOption = Annotated[
    bool,
    typer.Option(
        "--allow-removed",
        help="Publish although much of the last release has vanished from the sources. Without this, such a "
        "loss stops the release, in case a folder is only half copied.",
    ),
]

BUILD_MODULES = ("prep_assets.engine.workers", "prep_assets.kinds.gather")
"""The modules that a worker needs to build a part of any kind."""

_Function = TypeVar("_Function", bound=Callable[..., None])
_global_config: list[Path | None] = [None]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"prep-assets {version('prep-assets')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    config: ConfigOption = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Turn raw dataset bundles into versioned, memory-mapped training sets.

    A bundle is one source of raw data, and is built a part at a time. A uid is one recording, clip or line in a bundle.
    A dataset chooses rows from bundles, and each of its versions is a numbered release, kept in the store.

    `prep-assets COMMAND --help` has a command's options and examples. The exit status is 1 if data or work failed, and
    2 if the call or the settings are wrong.
    """
    _global_config[0] = config


def command(topic: Topic, *examples: str) -> Callable[[_Function], _Function]:
    """Make a function a command, which `--help` lists under `topic`. Each example is a whole command line."""
    return app.command(cls=Command, rich_help_panel=topic, epilog="\n\n".join(examples))


def ready_workers(jobs: int | None, *modules: str) -> None:
    """Have what workers need imported on another core, while this process reads the settings and plans."""
    from prep_assets.backends.cores import default_workers
    from prep_assets.backends.processes import preload

    if (jobs or default_workers()) > 1:
        preload(modules)


def codec_argument(codec: str | None) -> str | None:
    """Read `--codec`. A folder is relative to the working folder, and not to `prep.yaml`."""
    return str(Path(codec).absolute()) if codec and Path(codec).is_dir() else codec


def config_argument(config: Path | None) -> Path | None:
    """Return what `-c` names, whether it stood after the command or before it."""
    return config or _global_config[0]


def load_project(config: Path | None, *, discover: bool = True) -> "Project":
    """Load the project that `-c` names. With `discover`, list its sources for the bundles that its rules find."""
    from prep_assets.config.project import Project

    project = Project.load(config_argument(config))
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
    if config_argument(config):
        raise ConfigError("--store takes the place of the settings. Give it or -c, and not both.")
    return Project.of_store(store)
