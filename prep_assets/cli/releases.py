"""`releases`, `diff`, `report`, `rollback`, `pin` and `unpin`: looking at releases, and going back to one."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.app import ConfigOption, JsonOption, ReleaseOption, app, load_project
from prep_assets.cli.output import emit, say, table, warn
from prep_assets.errors import ConfigError, MissingError, some

if TYPE_CHECKING:
    from prep_assets.project import Project

_ONLY_ONE = "DATASET may be left out if the project has only one."
DatasetArgument = Annotated[str | None, typer.Argument(help="By default, every dataset.")]
ReleaseArguments = Annotated[list[str], typer.Argument(metavar="[DATASET] N", help=_ONLY_ONE)]


@app.command()
def releases(dataset: DatasetArgument = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List releases, oldest first."""
    from prep_assets.upkeep.history import list_releases

    project = load_project(config, discover=False)
    if not (entries := list_releases(project.store, dataset)) and dataset:
        project.dataset(dataset)
    if as_json:
        emit({"releases": entries})
    elif not entries:
        say("There are no releases yet. Run `prep-assets build`.")
    else:
        rows = []
        for each in entries:
            state = {"kept": "pinned" * each.pinned, "removed": f"removed ({each.removed_by})"}.get(
                each.state, each.state
            )
            when, contents = (each.created or "")[:16].replace("T", " "), (each.contents or "")[:8]
            rows.append((each.dataset, each.release, when, each.cause, each.rows, each.hours or None, contents, state))
        table(("dataset", "release", "published (UTC)", "by", "rows", "hours", "contents", ""), rows)


@app.command()
def diff(
    arguments: Annotated[list[str], typer.Argument(metavar="[DATASET] A B", help=_ONLY_ONE)],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the uids, hours and settings that differ between two releases."""
    from prep_assets.upkeep.diff import compare

    project = load_project(config, discover=False)
    dataset, numbers = _choose(project, arguments, 2)
    told = compare(project.store, *(project.release(dataset, number) for number in numbers))
    if as_json:
        emit(told)
        return
    counts = f"{len(told.added):,} added, {len(told.removed):,} removed, {len(told.changed):,} changed"
    say(f"Uids from release {told.a} to release {told.b} of {dataset}: {counts}\n")
    if told.datasets:
        rows = [
            (name, *(value for change in fates.values() for value in (change.uids, change.hours)))
            for name, fates in told.datasets.items()
        ]
        table(("dataset", "added", "hours", "removed", "hours", "changed", "hours gained"), rows)
        for fate, uids in (("Added", told.added), ("Removed", told.removed), ("Changed", told.changed)):
            if names := [each["uid"] + (f" ({', '.join(each['what'])})" if "what" in each else "") for each in uids]:
                say(f"{fate}: {some(names)}")
        say()
    if told.settings:
        values = [
            (key, *(json.dumps(each, ensure_ascii=False) for each in pair)) for key, pair in told.settings.items()
        ]
        table(("setting", f"release {told.a}", f"release {told.b}"), values)
    else:
        say("The settings are the same.")


@app.command()
def report(
    dataset: DatasetArgument = None,
    release: ReleaseOption = None,
    out: Annotated[
        str | None, typer.Option("--out", "-o", metavar="FILE", help="Write the card here, not in the store.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a release's data card, as one HTML file."""
    from prep_assets.leases import lease
    from prep_assets.upkeep.report import publish_report, write_report

    project = load_project(config, discover=False)
    if dataset or release or out:
        names = [dataset or _only_dataset(project)]
    else:
        names = [name for name in project.config.datasets if project.store.release_numbers(name)]
    if not names:
        raise MissingError(f"{project.store.root} has no release to report on. Run `prep-assets build`.")
    written = []
    for name in names:
        chosen = project.release(name, release)
        if out:
            location = write_report(project.store, chosen, replace(project.locate, base=Path())(out))
        else:
            with lease(project.store, "report"):  # Or a purge could miss the card.
                location = publish_report(project.store, chosen)
        written.append({"dataset": name, "release": chosen.number, "path": str(location)})
    if as_json:
        emit({"reports": written})
    else:
        say("\n".join("{dataset}, release {release}: {path}".format(**each) for each in written))


@app.command()
def rollback(arguments: ReleaseArguments, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Publish release N's content again, less any takedowns. It stands until the inputs change."""
    from prep_assets.upkeep import history

    project = load_project(config)
    dataset, (number,) = _choose(project, arguments, 1)
    done = history.rollback(project, project.release(dataset, number))
    for warning in done.warnings:
        warn(warning)
    if as_json:
        emit(done)
    else:
        status = f"published release {done.release} with" if done.published else f"release {done.release} already has"
        less, exported = ", less what was taken down" * done.taken_down, ", and exported it" * done.exported
        say(f"{dataset}: {status} the content of release {number}{less}{exported}.")
        say("Builds and sensors will leave it in place until the dataset's inputs or settings change.")


@app.command()
def pin(arguments: ReleaseArguments, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Keep a release from `gc`."""
    from prep_assets.upkeep import history

    project = load_project(config, discover=False)
    dataset, (number,) = _choose(project, arguments, 1)
    history.pin(project.store, project.release(dataset, number))
    if as_json:
        emit({"dataset": dataset, "release": number, "pinned": True})
    else:
        say(f"Release {number} of {dataset} is pinned: only `takedown --purge` can remove it.")


@app.command()
def unpin(arguments: ReleaseArguments, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Let `gc` remove a pinned release."""
    from prep_assets.upkeep import history

    project = load_project(config, discover=False)
    dataset, (number,) = _choose(project, arguments, 1)
    if not (was_pinned := history.unpin(project.store, dataset, number)):
        project.release(dataset, number)
    if as_json:
        emit({"dataset": dataset, "release": number, "pinned": False})
    else:
        say(f"Release {number} of {dataset} {'is no longer' if was_pinned else 'was not'} pinned.")


def _choose(project: "Project", arguments: list[str], count: int) -> tuple[str, list[int]]:
    """A dataset, which may go unnamed, and `count` release numbers."""
    numbers = arguments[-count:]
    if len(arguments) - count not in (0, 1) or not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", each) for each in numbers):
        wanted = "a release number" if count == 1 else "two release numbers"
        raise ConfigError(f"Expected a dataset and {wanted}, not {' '.join(arguments)!r}. See `prep-assets releases`.")
    return arguments[0] if len(arguments) > count else _only_dataset(project), list(map(int, numbers))


def _only_dataset(project: "Project") -> str:
    if len(names := list(project.config.datasets)) != 1:
        raise ConfigError(f"Name the dataset first. {project.source.name} has {some(names) or 'none'}.")
    return names[0]
