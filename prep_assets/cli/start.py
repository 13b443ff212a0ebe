"""`demo` and `init`: starting a project, from samples or from the user's own data."""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.app import JsonOption, command, config_argument, load_project
from prep_assets.cli.dagster import report_runs
from prep_assets.cli.help import Topic
from prep_assets.cli.output import counted, emit, in_columns, say, say_list, show_progress, warn

if TYPE_CHECKING:
    from prep_assets.store.format import Contents


@command(Topic.START, "prep-assets demo", "prep-assets demo /tmp/tour")
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The folder to write the project into.")] = Path(
        "demo"
    ),
    as_json: JsonOption = False,
) -> None:
    """Write a sample project of made-up data, and build it.

    The project has a bundle of every kind, and is built through Dagster. Nothing is downloaded. The samples with sound
    need the `audio` extra.

    No file of yours is replaced. If DIR holds an earlier demo, that one is built, with any edits that you have made.
    """
    from prep_assets.cli.summary import warn_of_notes
    from prep_assets.defs.backfill import BackfillConfig
    from prep_assets.defs.session import open_session
    from prep_assets.scaffold.demo import write_demo

    folder = folder.expanduser()
    project = load_project(write_demo(folder, warn))
    show_progress(
        f"Building {counted(len(project.bundles), 'bundles')} of made-up data in {folder}, through Dagster..."
    )
    earlier = {name: project.store.release_numbers(name) for name in project.config.datasets}
    with open_session(project, lambda progress: None) as session:
        for bundle in project.bundles:
            session.build(BackfillConfig(bundle=bundle), workers=1)
        for dataset in project.config.datasets:
            session.publish(dataset)
    report, store = session.report, project.store
    releases = [store.release(name, number) for name, number in report.releases.items()]
    has_warnings = report.warnings or any(release.warnings for release in releases)
    if as_json or report.causes or report.errors or report.held or report.waiting or has_warnings:
        report_runs(project, report, earlier, as_json)
        return
    datasets = {release.dataset: store.contents(release) for release in releases}
    _print_datasets(datasets)
    _print_next_steps(folder, has_sound="interviews" in datasets)
    for contents in datasets.values():
        warn_of_notes(contents)


def _print_datasets(datasets: "dict[str, Contents]") -> None:
    from prep_assets.cli.summary import amount_of, drop_tallies
    from prep_assets.scaffold.demo import SHOWS

    rows = [["dataset", "kind", "size", "length", "dropped"]]
    for name, contents in datasets.items():
        size, *length = amount_of(contents)
        dropped = Counter[str]()
        for bundle in contents.bundles.values():
            dropped.update(
                {noun: sum(tally.dropped.values()) for noun, tally in drop_tallies(contents, bundle).items()}
            )
        drops = ", ".join(counted(count, noun) for noun, count in dropped.items())
        rows.append([name, contents.kind, size, "".join(length), drops or "nothing"])
    heading, *lines = in_columns(rows, left=2)
    say("", heading)
    for name, line in zip(datasets, lines, strict=True):
        say(line, *([f"  {SHOWS[name]}"] if name in SHOWS else []))


def _print_next_steps(folder: Path, has_sound: bool) -> None:
    steps = {
        "Hear the rows": "browse",
        "See it in Dagster": "dev",
        "Ask about a drop": "explain interviews ep1" if has_sound else "explain speech train007.wav",
    }
    program, project = _as_invoked(), shlex.quote(str(folder))
    rows = [[purpose, f"{program} {command} -c {project}"] for purpose, command in steps.items()]
    say("", "Try next:", *in_columns([*rows, ["Use your own data", f"{program} init --help"]], indent=2, left=2))


def _as_invoked() -> str:
    """Return the words that start this program from the user's shell, where it may not be on PATH."""
    script = Path(sys.argv[0])
    if script.parts[-2:] == ("prep_assets", "__main__.py"):
        return shlex.join([sys.orig_argv[0], "-m", "prep_assets"])
    on_path = shutil.which("prep-assets")
    if script.name != "prep-assets" or (on_path and script.samefile(on_path)):
        return "prep-assets"
    return shlex.quote(sys.argv[0])


@command(
    Topic.START,
    "prep-assets init /data/corpus",
    "prep-assets init /data/podcasts --annotate",
    "prep-assets init s3://bucket/bundles -c project/prep.yaml",
)
def init(
    path: Annotated[
        str,
        typer.Argument(
            metavar="[PATH]",
            help="The folder or s3://bucket/prefix that holds all of the data, with its transcripts and lists.",
        ),
    ] = ".",
    annotate: Annotated[
        bool,
        typer.Option(
            "--annotate",
            help="Add the steps that cut recordings into utterances, and give those a speaker, a transcript and a "
            "score. Building them needs the `speech` extra.",
        ),
    ] = False,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", metavar="FILE", help="The settings file to write. By default ./prep.yaml."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Look through a folder of data, and write prep.yaml for it.

    It lists each guess that it made, and the files that it saw and did not use. A guess is also a comment in prep.yaml,
    and a comment that starts with "To do" needs your answer.

    It also writes workspace.yaml and dagster.yaml, for Dagster, unless they exist. It never replaces a prep.yaml.
    """
    from prep_assets.scaffold.init import scaffold

    made = scaffold(config_argument(config) or Path("prep.yaml"), path, annotate=annotate)
    warn(*made.warnings)
    if as_json:
        emit(made)
        return
    for name, kind in made.bundles.items():
        say(f"Found the {kind} bundle {name!r}.")
    say(f"Wrote {', '.join(made.written)}. Look it over, then run `prep-assets build` or `prep-assets dev`.")
    for suggestion in made.suggestions:
        say(suggestion)
    for heading, entries in (("Guessed, so check these:", made.guesses), ("Seen and not used:", made.unused)):
        if entries:
            say()
            say_list(heading, entries)
