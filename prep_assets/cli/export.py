"""`export` and `pull`: taking a release elsewhere."""

from enum import StrEnum
from typing import Annotated

import typer

from prep_assets.cli.app import (
    AllowTakenDownOption,
    ConfigOption,
    DatasetArgument,
    JsonOption,
    ReleaseOption,
    StoreOption,
    WorkersOption,
    command,
    load_for_reading,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import emit, say, size, warn
from prep_assets.config.ranges import describe


class ExportFormat(StrEnum):
    CLASSIC = "classic"
    PARQUET = "parquet"
    WEBDATASET = "webdataset"


@command(
    Topic.COPY,
    "prep-assets export music out/classic",
    "prep-assets export music out/parquet --format parquet",
    "prep-assets export music s3://bucket/tars --format webdataset --release 3",
)
def export(
    dataset: DatasetArgument,
    folder: Annotated[
        str,
        typer.Argument(
            metavar="DIR",
            help="A folder or s3://bucket/prefix that is new, empty, or an earlier export of this dataset and format.",
        ),
    ],
    format: Annotated[
        ExportFormat,
        typer.Option(
            case_sensitive=False,
            help="`classic` is the kind's own files, as existing trainers read them. `parquet` is for Hugging Face "
            "datasets, DuckDB and Arrow, and `webdataset` is tar files for streaming. Stems have only "
            "`classic`.",
        ),
    ] = ExportFormat.CLASSIC,
    plain: Annotated[
        bool,
        typer.Option(
            "--plain",
            help="Make an ordinary folder, as the other formats always do. By default a classic export on disk is a "
            "symlink, which switches from one release to the next as a whole.",
        ),
    ] = False,
    release: ReleaseOption = None,
    allow_taken_down: AllowTakenDownOption = False,
    jobs: WorkersOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a release as classic files, Parquet or WebDataset.

    Run it again to update DIR: only the files that changed are written. To have an export follow every build, give the
    dataset an `export` in prep.yaml.

    A release that holds rows which were taken down is refused.
    """
    from prep_assets.export.writer import export_release

    project = load_for_reading(config, store)
    chosen, target = project.release(dataset, release), project.locate_argument(folder)
    changed = export_release(
        project.store,
        dataset,
        target,
        chosen.number,
        format=format.value,
        plain=plain,
        allow_taken_down=allow_taken_down,
        workers=jobs,
        warn=warn,
    )
    if as_json:
        emit({"dataset": dataset, "release": chosen.number, "path": str(target), "changed": changed})
    else:
        say(f"{target} {'now' if changed else 'already'} holds release {chosen.number} of {dataset}.")


@command(
    Topic.COPY,
    "prep-assets pull music /scratch/music --store s3://bucket/store",
    "prep-assets pull music /scratch/music --release 3 --prune",
)
def pull(
    dataset: DatasetArgument,
    folder: Annotated[
        str,
        typer.Argument(
            metavar="DIR", help="A folder that is new, empty, or that of an earlier pull. It may hold several datasets."
        ),
    ],
    release: ReleaseOption = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also hash the files that DIR has already, and replace any that is damaged.")
    ] = False,
    prune: Annotated[
        bool,
        typer.Option(
            "--prune",
            help="Remove the dataset's other releases from DIR. By default they stay, for jobs that still read them.",
        ),
    ] = False,
    allow_taken_down: AllowTakenDownOption = False,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy one release into a small store, as on a training node.

    `open_dataset(DIR, DATASET)` then opens it with no network, under the same release number. Each file's hash is
    checked. Run it again to resume, or to copy what a newer release adds. Pulls into one folder take turns, so every
    rank may run one.

    A release that holds rows which were taken down is refused. If you allow it, the copy's readers still leave those
    rows out.
    """
    from prep_assets.maintenance.pull import pull as pull_release

    project = load_for_reading(config, store)
    chosen, target = project.release(dataset, release), project.locate_argument(folder)
    done = pull_release(project, chosen, target, deep=deep, prune=prune, allow_taken_down=allow_taken_down)
    warn(*done.warnings)
    if as_json:
        emit(done)
        return
    say(f"{done.path} holds release {done.release} of {dataset}.")
    say(f"Files: {done.copied:,} copied ({size(done.bytes)}), {done.reused:,} there already.")
    if done.removed:
        say(f"Removed release {describe(map(str, done.removed))} from it.")
    for export_folder in done.removed_exports:
        say(f"Removed the export in {export_folder}, which held what was purged.")
