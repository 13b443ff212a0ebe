"""`releases`, `diff`, `report`, `rollback`, `pin` and `unpin`: looking at releases, and going back to one."""

import json
import re
from itertools import islice
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from prep_assets.cli.app import (
    ConfigOption,
    EveryDatasetArgument,
    JsonOption,
    ReleaseOption,
    StoreOption,
    command,
    load_for_reading,
    load_project,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import emit, say, say_list, table, warn
from prep_assets.errors import ConfigError, MissingError, abbreviate

if TYPE_CHECKING:
    from prep_assets.config.project import Project
    from prep_assets.maintenance.diff import Difference, Listing

_MAX_UIDS, _MAX_STRETCHES = 8, 100
_BATCH_ENTRIES = 1000
ReleaseArguments = Annotated[
    list[str],
    typer.Argument(
        metavar="[DATASET] N",
        help="A dataset and a release's number. The dataset may be left out if the project has only one.",
    ),
]


@command(Topic.HISTORY, "prep-assets releases", "prep-assets releases music --store s3://bucket/store")
def releases(
    dataset: EveryDatasetArgument = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the releases, oldest first.

    Each has its time, its rows and hours, what published it (a build, a takedown or a rollback), and whether it is
    pinned or removed. Releases with equal `contents` hold the same data.
    """
    from prep_assets.maintenance.history import list_releases

    project = load_for_reading(config, store)
    entries = list_releases(project.store, dataset)
    if dataset and not entries:  # Each of these raises if the name is unknown.
        if not project.has_settings:
            project.release(dataset)
        project.dataset(dataset)
    if as_json:
        emit({"releases": entries})
    elif not entries:
        say("There are no releases yet. Run `prep-assets build`.")
    else:
        rows = []
        for each in entries:
            state: str = each.state
            if state == "kept":
                state = "pinned" if each.pinned else ""
            elif state == "removed":
                state = f"removed ({each.removed_by})"
            when, contents = (each.created or "")[:16].replace("T", " "), (each.contents or "")[:8]
            rows.append((each.dataset, each.release, when, each.cause, each.rows, each.hours or None, contents, state))
        table(("dataset", "release", "published (UTC)", "by", "rows", "hours", "contents", ""), rows)


@command(Topic.HISTORY, "prep-assets diff music 1 2", "prep-assets diff music 1 2 --json")
def diff(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[DATASET] A B",
            help="A dataset and two releases' numbers. The dataset may be left out if the project has only one.",
        ),
    ],
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two releases.

    It gives the uids, stretches and hours that were added, removed and changed, and the settings that differ. Long
    lists are cut short, and --json has them whole.
    """
    from prep_assets.maintenance.diff import compare

    project = load_for_reading(config, store)
    dataset, numbers = _parse_releases(project, arguments, 2)
    with compare(project.store, *(project.release(dataset, number) for number in numbers)) as result:
        (_print_json if as_json else _print_difference)(result, dataset, *numbers)


def _print_json(result: "Difference", dataset: str, a: int, b: int) -> None:
    """Print what `emit` would, with only a batch of the uids or stretches in memory at a time."""
    print(json.dumps({"dataset": dataset, "a": a, "b": b}, indent=2).removesuffix("\n}") + ",")
    listings = result.uids | {f"{status}_stretches": listing for status, listing in result.stretches.items()}
    for key, listing in listings.items():
        print(f'  "{key}": [', end="")
        entries, separator = iter(listing), ""
        while batch := list(islice(entries, _BATCH_ENTRIES)):
            lines = json.dumps(batch, indent=2).removeprefix("[").removesuffix("\n]")
            print(separator, lines.replace("\n", "\n  "), sep="", end="")
            separator = ","
        print("\n  ]," if listing.count else "],")
    rest = msgspec.to_builtins({"datasets": result.datasets, "settings": result.settings})
    print(json.dumps(rest, indent=2).removeprefix("{\n"))


def _print_difference(result: "Difference", dataset: str, a: int, b: int) -> None:
    counts = ", ".join(f"{uids.count:,} {status}" for status, uids in result.uids.items())
    say(f"Uids from release {a} to release {b} of {dataset}: {counts}", "")
    if result.datasets:
        rows = [
            (name, *(value for change in changes.values() for value in (change.uids, change.hours)))
            for name, changes in result.datasets.items()
        ]
        table(("dataset", "added", "hours", "removed", "hours", "changed", "hours gained"), rows)
        for status, uids in result.uids.items():
            first = list(islice(uids, _MAX_UIDS))
            names = [each["uid"] + (f" ({', '.join(each['what'])})" if "what" in each else "") for each in first]
            if names:
                more = f" and {uids.count - len(names):,} more" if uids.count > len(names) else ""
                say(f"{status.capitalize()}: {', '.join(names)}{more}")
        say()
    _print_stretches(result.stretches)
    if result.settings:
        values = [
            (key, *(json.dumps(each, ensure_ascii=False) for each in pair)) for key, pair in result.settings.items()
        ]
        table(("setting", f"release {a}", f"release {b}"), values)
    else:
        say("The settings are the same.")


def _print_stretches(stretches: "dict[str, Listing]") -> None:
    for status, listing in stretches.items():
        if not listing.count:
            continue
        lines = []
        for each in islice(listing, _MAX_STRETCHES):
            lines.append(each["stretch"] + (f" ({', '.join(each['fields'])})" if "fields" in each else ""))
        if listing.count > len(lines):
            lines.append(f"and {listing.count - len(lines):,} more, which --json lists")
        say_list(f"Stretches {status}: {listing.count:,}", lines)
        say()


@command(Topic.INSPECT, "prep-assets report music --out card.html", "prep-assets report")
def report(
    dataset: Annotated[
        str | None,
        typer.Argument(
            metavar="[DATASET]",
            help="A dataset's name. By default every dataset that has a release. With --release or --out, it may be "
            "left out only if the project has one dataset.",
        ),
    ] = None,
    release: ReleaseOption = None,
    out: Annotated[
        str | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="The file to write. By default the card goes in the store, and its path is printed.",
        ),
    ] = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a release's data card, as one HTML file.

    The card is for sending to others. It has hours by split, speaker, language and tag, what was dropped, sample rows,
    sources and settings. If the codec is on this machine, it plays the start of each sample.
    """
    from prep_assets.maintenance.listen import playback_of
    from prep_assets.maintenance.report import publish_report, write_report
    from prep_assets.store.leases import lease

    project = load_for_reading(config, store)
    if dataset or release or out:
        names = [dataset or _only_dataset(project)]
    else:
        names = [name for name in project.dataset_names() if project.store.release_numbers(name)]
    if not names:
        raise MissingError(f"{project.store.root} has no release to report on. Run `prep-assets build`.")
    written, playback = [], playback_of(project, download=False)
    for name in names:
        chosen = project.release(name, release)
        if out:
            location = write_report(project.store, chosen, project.locate_argument(out), playback)
        else:
            with lease(project.store, "report"):  # Or a purge could miss the card.
                location = publish_report(project.store, chosen, playback)
        written.append({"dataset": name, "release": chosen.number, "path": str(location)})
    if as_json:
        emit({"reports": written})
    else:
        say(*("{dataset}, release {release}: {path}".format(**each) for each in written))


@command(Topic.HISTORY, "prep-assets rollback music 1", "prep-assets rollback music --end")
def rollback(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[DATASET] N",
            help="A dataset and the number of the release to go back to. The dataset may be left out if the project "
            "has only one.",
        ),
    ] = None,
    end: Annotated[
        bool, typer.Option("--end", help="End the rollback, so that the next build publishes again. Give no N with it.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to an earlier release, until you end the rollback.

    This publishes release N's content under the next number, less anything taken down since, and refreshes the export.
    A damaged release is refused.

    Until --end, parts are still built and takedowns apply, but no build or sensor publishes the dataset.
    """
    from prep_assets.maintenance import history

    project = load_project(config)
    if end:
        _end_rollback(project, arguments or [], as_json)
        return
    dataset, (number,) = _parse_releases(project, arguments or [], 1)
    done = history.rollback(project, project.release(dataset, number))
    warn(*done.warnings)
    if as_json:
        emit(done)
    else:
        status = f"published release {done.release} with" if done.published else f"release {done.release} already has"
        less = ", less what was taken down" if done.taken_down else ""
        exported = ", and exported it" if done.exported else ""
        say(f"{dataset}: {status} the content of release {number}{less}{exported}.")
        say(f"Builds and sensors will publish nothing until you run `prep-assets rollback {quote(dataset)} --end`.")


def _end_rollback(project: "Project", arguments: list[str], as_json: bool) -> None:
    from prep_assets.maintenance.history import end_rollback

    if len(arguments) > 1:
        raise ConfigError(f"With --end, name only the dataset, not {' '.join(arguments)!r}.")
    dataset = arguments[0] if arguments else _only_dataset(project)
    if not project.store.release_numbers(dataset):
        project.dataset(dataset)  # This raises if the name is unknown.
    hold = end_rollback(project.store, dataset)
    if as_json:
        emit({"dataset": dataset, "ended": hold is not None, "to": hold.to if hold else None})
    elif hold:
        say(f"{dataset}: ended the rollback to {hold.to}. The next build publishes what the sources hold.")
    else:
        say(f"{dataset}: no rollback holds, so there is nothing to end.")


@command(Topic.HISTORY, "prep-assets pin music 1")
def pin(arguments: ReleaseArguments, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Keep a release from being removed by `gc`.

    Pin the releases that trainers are reading, since `gc` cannot know of them. `takedown --purge` removes even a pinned
    release.
    """
    from prep_assets.maintenance import history

    project = load_project(config, discover=False)
    dataset, (number,) = _parse_releases(project, arguments, 1)
    history.pin(project.store, project.release(dataset, number))
    if as_json:
        emit({"dataset": dataset, "release": number, "pinned": True})
    else:
        say(f"Release {number} of {dataset} is pinned: only `takedown --purge` can remove it.")


@command(Topic.HISTORY, "prep-assets unpin music 1")
def unpin(arguments: ReleaseArguments, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Let `gc` remove a release that was pinned."""
    from prep_assets.maintenance import history

    project = load_project(config, discover=False)
    dataset, (number,) = _parse_releases(project, arguments, 1)
    was_pinned = history.unpin(project.store, dataset, number)
    if not was_pinned:
        project.release(dataset, number)  # This raises if there is no such release.
    if as_json:
        emit({"dataset": dataset, "release": number, "pinned": False})
    else:
        say(f"Release {number} of {dataset} {'is no longer' if was_pinned else 'was not'} pinned.")


def _parse_releases(project: "Project", arguments: list[str], count: int) -> tuple[str, list[int]]:
    """Parse a dataset, which may go unnamed, and `count` release numbers."""
    numbers = arguments[-count:]
    if len(arguments) - count not in (0, 1) or not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", each) for each in numbers):
        wanted = "a release number" if count == 1 else "two release numbers"
        raise ConfigError(f"Expected a dataset and {wanted}, not {' '.join(arguments)!r}. See `prep-assets releases`.")
    return arguments[0] if len(arguments) > count else _only_dataset(project), list(map(int, numbers))


def _only_dataset(project: "Project") -> str:
    names = project.dataset_names()
    if len(names) != 1:
        raise ConfigError(f"Name the dataset first. {project.origin.name} has {abbreviate(names) or 'none'}.")
    return names[0]
