"""`demo`: building the sample project, and showing a newcomer around it."""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.app import JsonOption, app, load_project
from prep_assets.cli.dagster import report_runs
from prep_assets.cli.output import counted, in_columns, say, show_progress, warn

if TYPE_CHECKING:
    from prep_assets.store.format import Contents


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path("demo"),
    as_json: JsonOption = False,
) -> None:
    """Write sample bundles, materialize them through Dagster, and print hours per dataset."""
    from prep_assets.defs.backfill import BackfillConfig
    from prep_assets.defs.session import open_session
    from prep_assets.scaffold.demo import write_demo

    folder = folder.expanduser()
    project = load_project(write_demo(folder, warn))
    show_progress(
        f"Building {counted(len(project.bundles), 'bundles')} of made-up data in {folder}, through Dagster..."
    )
    with open_session(project, lambda progress: None) as session:
        for bundle in project.bundles:
            session.build(BackfillConfig(bundle=bundle), workers=1)
        for dataset in project.config.datasets:
            session.publish(dataset)
    report, store = session.report, project.store
    if as_json or report.causes or report.errors or report.held:
        report_runs(project, report, {}, as_json)
        return
    _print_datasets({name: store.contents(store.release(name, number)) for name, number in report.releases.items()})
    _print_next_steps(folder, has_sound="interviews" in report.releases)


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
