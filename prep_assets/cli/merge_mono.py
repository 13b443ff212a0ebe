"""`merge-mono`. Its flags keep their underscores, so that it can stand in for the merge step of existing pipelines."""

from typing import Annotated

import typer

from prep_assets.backends import Locator
from prep_assets.cli.app import JsonOption, WorkersOption, command, ready_workers
from prep_assets.cli.help import Topic
from prep_assets.cli.output import emit, say, table, warn
from prep_assets.errors import ConfigError


@command(
    Topic.BUILD,
    "prep-assets merge-mono --datasets_glob 'mono/*.zst' --output mono.en.zst",
    "prep-assets merge-mono --datasets_glob 'mono/*.zst' --output mono.en.zst --max_sentences 1000",
)
def merge_mono(
    datasets_glob: Annotated[
        str,
        typer.Option(
            "--datasets_glob",
            metavar="GLOB",
            help="The files to merge, on disk or s3://: a glob in quotes, a file or a folder. They may be plain, "
            ".gz, .zst, .xz or .bz2.",
        ),
    ],
    output: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="The corpus to write, which replaces any earlier one. A preview and statistics go beside it.",
        ),
    ],
    parallel_corpus: Annotated[
        str | None,
        typer.Option(
            "--parallel_corpus",
            metavar="FILE",
            help="Leave out the lines of this file, which is this language's side of a parallel corpus.",
        ),
    ] = None,
    max_sentences: Annotated[
        int,
        typer.Option(
            "--max_sentences",
            metavar="N",
            help="The most lines to write, as a uniform sample. Zero or less means no cap.",
        ),
    ] = 0,
    sample_size: Annotated[
        int, typer.Option("--sample_size", min=0, metavar="N", help="How many lines the preview has.")
    ] = 10_000,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Decides the sample and its order, as `seed` in prep.yaml does.")
    ] = 0,
    skip_invalid: Annotated[
        bool,
        typer.Option(
            "--skip_invalid",
            help="Leave out lines that are not UTF-8, however many they are. By default a file fails if over 5% of "
            "its lines are.",
        ),
    ] = False,
    jobs: WorkersOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge text files into one shuffled corpus with no duplicates.

    It needs no prep.yaml and no store, and writes the same bytes as a `text` bundle would. Its flags are those of the
    monolingual merge step in Mozilla's translation pipeline.
    """
    ready_workers(jobs, "prep_assets.kinds.text.merge")

    from prep_assets.kinds.text.merge import merge
    from prep_assets.kinds.text.options import TextOptions, check_output_name

    for flag, given in {"datasets_glob": datasets_glob, "output": output, "parallel_corpus": parallel_corpus}.items():
        if given == "":
            raise ConfigError(f"--{flag} is empty. Give a path.")
    if output.endswith("/"):
        raise ConfigError(f"{output} is a folder. Give --output a file name, such as {output}mono.zst.")
    target = Locator()(output)
    try:
        check_output_name(target.name)
    except ValueError as error:
        raise ConfigError(f"--output {output}: {error}.") from error
    options = TextOptions.model_construct(
        kind="text",
        path=datasets_glob,
        parallel_corpus=parallel_corpus,
        max_sentences=max_sentences,
        sample_size=sample_size,
        skip_invalid=skip_invalid,
        export_name=target.name,
    )
    report = merge(options, target.parent, seed, jobs, warn)
    if as_json:
        emit(report)
        return
    columns = ("lines", "invalid", "parallel_duplicates", "duplicates", "capped", "written")
    rows = [[source.file, *(getattr(source, column) for column in columns)] for source in report.sources]
    total = ["total", *(sum(getattr(source, column) for source in report.sources) for column in columns)]
    table(["file", *(column.replace("_", " ") for column in columns)], [*rows, total] if len(rows) > 1 else rows)
    say(*(f"Wrote {file}" for file in report.files))
