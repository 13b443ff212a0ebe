"""`verify`, `takedown` and `gc`: checking a store, and removing things from it."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from prep_assets.cli.app import (
    ConfigOption,
    JsonOption,
    StoreOption,
    WorkersOption,
    command,
    load_for_reading,
    load_project,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import complain, emit, say, say_list, size, table, warn
from prep_assets.config.ranges import describe
from prep_assets.errors import ConfigError, MissingError, PrepError, abbreviate, one_line

if TYPE_CHECKING:
    from prep_assets.takedown.apply import Receipt

WaitOption = Annotated[
    int,
    typer.Option(
        min=0, metavar="SECONDS", help="How long to wait for running builds to end, before changing the store."
    ),
]
_MAX_PROBLEMS = 50


@command(Topic.MAINTAIN, "prep-assets verify", "prep-assets verify music --deep --repair")
def verify(
    dataset: Annotated[
        str | None,
        typer.Argument(metavar="[DATASET]", help="Check only this dataset's files. By default, the whole store."),
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Read every file, and check its hash. By default only sizes are checked.")
    ] = False,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair",
            help="Build what is damaged again from the sources, and nothing else. It needs prep.yaml, and so not "
            "--store. A file that today's sources and settings no longer give must come from a backup.",
        ),
    ] = False,
    wait: WaitOption = 600,
    jobs: WorkersOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the files of the store and its exports, or repair them.

    It lists each file that is missing or damaged, with the releases that need it, and exits with 1 if any is left so.
    """
    from prep_assets.maintenance.repair import RepairReport, repair_store
    from prep_assets.maintenance.verify import Audit
    from prep_assets.store import paths

    if repair and store is not None:
        raise ConfigError("--repair builds from the sources, so it needs the settings. Leave out --store.")
    project = load_project(config) if repair else load_for_reading(config, store)
    if dataset and not project.store.release_numbers(dataset):
        project.release(dataset)  # This raises, saying whether the name is unknown or nothing is published.
    if repair:
        verdict = repair_store(project, dataset, deep=deep, workers=jobs, wait_s=wait)
    else:
        audit = Audit(project, dataset, deep)
        verdict = RepairReport(audit.checked, audit.problems)
    if not verdict.checked:
        raise MissingError(f"{project.store.root} holds nothing to verify. Check `store`, or run `prep-assets build`.")
    warn(*verdict.notes)
    if as_json:
        emit({"ok": not verdict.problems, "deep": deep, **msgspec.to_builtins(verdict)})
    else:
        for heading, problems in (("repaired", verdict.repaired), ("problem", verdict.problems)):
            rows = [(each.problem, each.path, abbreviate(each.releases, 3)) for each in problems[:_MAX_PROBLEMS]]
            if rows:
                table((heading, "file", "needed by"), rows)
        if verdict.rebuilt:
            say(f"Rebuilt {abbreviate(verdict.rebuilt)}.")
        counts = f"{len(verdict.problems):,} with problems"
        if repair:
            counts = f"{len(verdict.repaired):,} repaired, {counts}"
        say(f"Checked the {'hashes' if deep else 'sizes'} of {verdict.checked:,} files: {counts}.")
    if verdict.problems and repair:
        raise PrepError(
            "Today's sources and settings do not give these files. Restore them from a backup; or run "
            "`prep-assets build --force` for a whole release, and let `prep-assets gc` remove the damaged ones."
        )
    if verdict.problems:
        remedy = f"Run `prep-assets verify {'--deep --repair' if deep else '--repair'}`"
        if (project.store.root / paths.PULLED).stat():
            remedy = "Pull it again, with --deep"
        elif store is not None:
            remedy += " in its project"
        raise PrepError(f"The store or an export is damaged. {remedy}.")


@command(
    Topic.MAINTAIN,
    "prep-assets takedown train003.wav",
    "prep-assets takedown --where speaker=anna",
    "prep-assets takedown 'ep1#t=4,7' --purge --yes",
)
def takedown(
    uids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="What goes: a uid, its file or a manifest's id, which takes the recording and its exact copies "
            "under any name; or a stretch such as 'ep1#t=3.2,5.2', which takes every row that overlaps those "
            "seconds.",
        ),
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", metavar="FILE", help="A file of such names, one to a line.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD=VALUE",
            help="In place of names: every row with this value in its metadata or scores, now and as it lands. Give "
            "a field twice for either value, and several fields for rows that have them all.",
        ),
    ] = None,
    future: Annotated[
        bool,
        typer.Option(
            "--future",
            help="Exit with 0 although a name or a value matches nothing yet. It is recorded and kept out either way.",
        ),
    ] = False,
    family: Annotated[
        bool,
        typer.Option(
            "--family", help="Also take their originals, covers and other relatives, by the datasets' `family` fields."
        ),
    ] = False,
    similar: Annotated[
        bool,
        typer.Option(
            "--similar", help="Also take their near copies, such as re-encoded or trimmed ones, in any bundle."
        ),
    ] = False,
    bundle: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Take them from this bundle, and let the project's other bundles keep their copies. By default a "
            "takedown holds in every bundle.",
        ),
    ] = None,
    purge: Annotated[
        bool,
        typer.Option(
            "--purge",
            help="Also delete the older releases, pinned or not, and the exports and caches that hold them. Without "
            "--yes, this only lists what would go, and changes nothing.",
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Go ahead with --purge.")] = False,
    wait: WaitOption = 600,
    jobs: WorkersOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove recordings or rows from every dataset, for good.

    Each dataset that had them gets a new release without them, and its export is refreshed. They stay out of every
    later build and rollback. A takedown cannot be undone, and one that was cut off is simply run again.

    Older releases keep the bytes until a purge, and readers leave those rows out. A receipt in the store names what is
    out of reach, such as the sources.
    """
    from prep_assets.takedown.apply import preview, take_down
    from prep_assets.takedown.naming import read_names
    from prep_assets.takedown.subjects import Request
    from prep_assets.takedown.where import parse_where

    project = load_project(config)
    try:
        listed = read_names(project.locate_argument(file)) if file else []
    except PrepError as error:
        raise ConfigError(str(error)) from error
    names = [*(uids or ()), *listed]
    if file and not names:
        raise ConfigError(f"{file} lists no uid. Put one on each line.")
    if bool(names) == bool(where):
        raise ConfigError("Give either some names, as arguments or in --file F, or --where FIELD=VALUE.")
    request = Request(names, bundle, family, similar, parse_where(where or ()))
    if purge and not yes:
        receipt, path = preview(project, request), None
    else:
        receipt, path = take_down(project, request, purge=purge, workers=jobs, wait_s=wait)
    if as_json:
        emit({"receipt": path, **msgspec.to_builtins(receipt)})
    else:
        _print_receipt(receipt, path)
    warn(*receipt.warnings)
    if path and receipt.not_found and not future:
        unknown = abbreviate(receipt.not_found)
        receipt.errors.append(f"Nothing matches {unknown}. Check the spelling. If it has yet to land, add --future.")
    for failure in receipt.errors:
        complain(failure)
    if path is None:
        raise ConfigError("Nothing was changed. A purge deletes those for good, pinned or not: add --yes to go ahead.")
    raise typer.Exit(bool(receipt.errors))


def _print_receipt(receipt: "Receipt", path: str | None) -> None:
    if receipt.not_found:
        kept_out = " It is kept out, should it land." if path else ""
        say(f"Nothing was removed for {abbreviate(receipt.not_found)}: no row matches.{kept_out}")
        say(*(f"  {one_line(f'{name}: {hint}')}" for name, hint in receipt.hints.items()))
    unknown = set(receipt.not_found)
    taken = [*(uid for uid in receipt.uids if uid not in unknown), *receipt.stretches]
    if taken:
        say(f"{'Taken down' if path else 'To take down'}: {abbreviate(taken, 20)}")
    elif not unknown:
        say("That was taken down before.")
    if receipt.copies:
        copies = [f"{copy} (of {original})" for copy, original in receipt.copies.items()]
        say(f"Exact copies and other names among them: {abbreviate(copies, 20)}")
    if receipt.similar:
        near = [
            f"{uid} (of {c.of}: offset {c.offset_s:+.2f} s, score {c.score:.2f})" for uid, c in receipt.similar.items()
        ]
        say(f"Near copies among them: {abbreviate(near, 20)}")
    if receipt.rebuilt:
        say(f"Rebuilt: {abbreviate(receipt.rebuilt)}")
    if receipt.published:
        say(f"Published: {_releases({name: [number] for name, number in receipt.published.items()})}")
    if receipt.purged_files:
        exports = f"{len(receipt.purged_exports):,} export folders"
        say(f"Purged: {_releases(receipt.purged) or 'no release'}; {exports}; {receipt.purged_files:,} files in all")
    held = [*filter(None, [_releases(receipt.still_held_by)]), *receipt.still_in_exports]
    if held:
        say_list("Still held by:", held)
        if path and not receipt.errors:
            say("To delete those, run this again with --purge --yes.")
    elif not receipt.errors and (taken or not unknown):
        say("No release or export holds them.")
    if taken or not unknown:
        say_list("Out of reach:", receipt.cannot_reach)
    if path:
        say(f"Receipt: {path}")


@command(Topic.MAINTAIN, "prep-assets gc", "prep-assets gc --keep 1 --yes")
def gc(
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="How many of each dataset's newest releases stay.")] = 3,
    yes: Annotated[
        bool, typer.Option("--yes", help="Go ahead, and delete. Without this, it only lists what would go.")
    ] = False,
    wait: WaitOption = 10,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old releases, and the files that nothing needs.

    It keeps each dataset's newest releases, its pinned ones, and all that the next build would reuse. It cannot know
    what trainers are reading, so `pin` those releases first.
    """
    from prep_assets.maintenance.gc import collect

    done = collect(load_project(config), keep, confirmed=yes, wait_s=wait)
    warn(*done.warnings)
    if as_json:
        emit(done)
    elif done.releases or done.files:
        listed = [*filter(None, [_releases(done.releases)]), *done.exports]
        heading = f"{'Removed' if yes else 'Would remove'} {done.files:,} files, {size(done.bytes)}"
        say_list(heading + (":" if listed else "."), listed)
        if not yes:
            say("This was a dry run. Add --yes to go ahead.")
    else:
        say("There is nothing to remove.")


def _releases(numbers: dict[str, list[int]]) -> str:
    return "; ".join(f"{name} release {describe(map(str, each))}" for name, each in numbers.items())
