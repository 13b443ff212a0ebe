"""`verify`, `takedown` and `gc`: checking a store, and removing things from it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from prep_assets.cli.app import BundleOption, ConfigOption, JsonOption, WorkersOption, YesOption, app, load_project
from prep_assets.cli.output import complain, emit, say, size, table, warn
from prep_assets.errors import ConfigError, MissingError, PrepError, some
from prep_assets.ranges import describe

if TYPE_CHECKING:
    from prep_assets.upkeep.takedown import Receipt

WaitOption = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to wait for builds in flight.")]
_MOST_PROBLEMS = 50


@app.command()
def verify(
    dataset: Annotated[str | None, typer.Argument(help="By default, the whole store.")] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Read every file, and check its hash.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild what is damaged, and nothing else.")] = False,
    wait: WaitOption = 600,
    jobs: WorkersOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the size of every file in the store and its exports."""
    from prep_assets.upkeep import repair as mending
    from prep_assets.upkeep.verify import Audit

    project = load_project(config, discover=repair)
    if dataset and not project.store.release_numbers(dataset):
        project.release(dataset)
    if repair:
        verdict = mending.repair(project, dataset, deep=deep, workers=jobs, wait_s=wait)
    else:
        audit = Audit(project, dataset, deep)
        verdict = mending.Verdict(audit.checked, audit.problems)
    if not verdict.checked:
        raise MissingError(f"{project.store.root} holds nothing to verify. Check `store`, or run `prep-assets build`.")
    for note in verdict.notes:
        warn(note)
    if as_json:
        emit({"ok": not verdict.problems, "deep": deep, **msgspec.to_builtins(verdict)})
    else:
        for heading, problems in (("repaired", verdict.repaired), ("problem", verdict.problems)):
            if rows := [(each.problem, each.path, some(each.releases, 3)) for each in problems[:_MOST_PROBLEMS]]:
                table((heading, "file", "needed by"), rows)
        if verdict.rebuilt:
            say(f"Rebuilt {some(verdict.rebuilt)}.")
        counts = f"{len(verdict.repaired):,} repaired, " * repair + f"{len(verdict.problems):,} with problems"
        say(f"Checked the {'hashes' if deep else 'sizes'} of {verdict.checked:,} files: {counts}.")
    if verdict.problems and repair:
        raise PrepError(
            "Today's sources and settings do not give these files. Restore them from a backup; or run "
            "`prep-assets build` for a whole release, and let `prep-assets gc` remove the damaged ones."
        )
    if verdict.problems:
        raise PrepError(f"The store or an export is damaged. Run `prep-assets verify {'--deep ' * deep}--repair`.")


@app.command()
def takedown(
    uids: Annotated[list[str] | None, typer.Argument(metavar="[UID]...", show_default=False)] = None,
    file: Annotated[str | None, typer.Option(metavar="F", help="A file of uids, one to a line.")] = None,
    family: Annotated[bool, typer.Option("--family", help="Also their originals, covers and other kin.")] = False,
    bundle: BundleOption = None,
    purge: Annotated[
        bool, typer.Option("--purge", help="Also delete the releases and copies that hold them. Needs --yes.")
    ] = False,
    yes: YesOption = False,
    wait: WaitOption = 600,
    jobs: WorkersOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take uids out of every dataset, now and in every later build."""
    from prep_assets.upkeep.naming import read_names
    from prep_assets.upkeep.takedown import Request, preview, take_down

    project = load_project(config)
    try:
        listed = read_names(replace(project.locate, base=Path())(file)) if file else []
    except PrepError as error:
        raise ConfigError(str(error)) from error
    if not (names := [*(uids or ()), *listed]):
        raise ConfigError(f"{file} lists no uid. Put one on each line." if file else "Give a uid, or --file F.")
    request = Request(names, bundle, family)
    if purge and not yes:
        receipt, path = preview(project, request), None
    else:
        receipt, path = take_down(project, request, purge=purge, workers=jobs, wait_s=wait)
    if receipt.not_found:
        warn(f"no part holds {some(receipt.not_found)}. Check the spelling; it is kept out in case it lands later.")
    for warning in receipt.warnings:
        warn(warning)
    if as_json:
        emit({"receipt": path, **msgspec.to_builtins(receipt)})
    else:
        _print_receipt(receipt, path)
    for failure in receipt.errors:
        complain(failure)
    if path is None:
        raise ConfigError("Nothing was changed. A purge deletes those for good, pinned or not: add --yes to go ahead.")
    raise typer.Exit(bool(receipt.errors))


def _print_receipt(receipt: "Receipt", path: str | None) -> None:
    say(f"{'Taken down' if path else 'To take down'}: {some(receipt.uids, 20)}")
    if receipt.rebuilt:
        say(f"Rebuilt: {some(receipt.rebuilt)}")
    if receipt.published:
        say(f"Published: {_releases({name: [number] for name, number in receipt.published.items()})}")
    if receipt.purged_files:
        exports = f"{len(receipt.purged_exports):,} export folders"
        say(f"Purged: {_releases(receipt.purged) or 'no release'}; {exports}; {receipt.purged_files:,} files in all")
    held = [*filter(None, [_releases(receipt.still_held_by)]), *receipt.still_in_exports]
    if held:
        say("\n  ".join(["Still held by:", *held]))
        if path and not receipt.errors:
            say("To delete those, run this again with --purge --yes.")
    elif not receipt.errors:
        say("No release or export holds them.")
    say("\n  ".join(["Out of reach:", *receipt.cannot_reach]))
    if path:
        say(f"Receipt: {path}")


@app.command()
def gc(
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="How many releases of each dataset stay.")] = 3,
    yes: YesOption = False,
    wait: WaitOption = 10,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old releases that are not pinned, and the files that nothing needs. A dry run without --yes."""
    from prep_assets.upkeep.gc import collect

    done = collect(load_project(config), keep, confirmed=yes, wait_s=wait)
    for warning in done.warnings:
        warn(warning)
    if as_json:
        emit(done)
    elif done.releases or done.files:
        listed = [*filter(None, [_releases(done.releases)]), *done.exports]
        heading = f"{'Removed' if yes else 'Would remove'} {done.files:,} files, {size(done.bytes)}"
        say("\n  ".join([heading + (":" if listed else "."), *listed]))
        if not yes:
            say("This was a dry run. Add --yes to go ahead.")
    else:
        say("There is nothing to remove.")


def _releases(numbers: dict[str, list[int]]) -> str:
    return "; ".join(f"{name} release {describe(map(str, each))}" for name, each in numbers.items())
