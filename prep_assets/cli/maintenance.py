"""`verify`, `takedown` and `gc`: checking a store, and removing things from it."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from prep_assets.cli.app import (
    BundleOption,
    ConfigOption,
    JsonOption,
    StoreOption,
    WorkersOption,
    YesOption,
    app,
    load_for_reading,
    load_project,
)
from prep_assets.cli.output import complain, emit, say, say_list, size, table, warn
from prep_assets.config.ranges import describe
from prep_assets.errors import ConfigError, MissingError, PrepError, abbreviate, one_line

if TYPE_CHECKING:
    from prep_assets.takedown.apply import Receipt

WaitOption = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to wait for builds in flight.")]
_MAX_PROBLEMS = 50


@app.command()
def verify(
    dataset: Annotated[str | None, typer.Argument(help="By default, the whole store.")] = None,
    deep: Annotated[bool, typer.Option("--deep", help="Read every file, and check its hash.")] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild what is damaged, and nothing else.")] = False,
    wait: WaitOption = 600,
    jobs: WorkersOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the size of every file in the store and its exports."""
    from prep_assets.maintenance.verify import Audit, RepairReport, repair_store
    from prep_assets.store import paths

    if repair and store is not None:
        raise ConfigError("--repair builds from the sources, so it needs the settings. Leave out --store.")
    project = load_project(config) if repair else load_for_reading(config, store)
    if dataset and not project.store.release_numbers(dataset):
        project.release(dataset)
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
            if rows := [(each.problem, each.path, abbreviate(each.releases, 3)) for each in problems[:_MAX_PROBLEMS]]:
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


@app.command()
def takedown(
    uids: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default=False)] = None,
    file: Annotated[str | None, typer.Option(metavar="F", help="A file of names, one to a line.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Every row with this value, now and as it lands.")
    ] = None,
    future: Annotated[bool, typer.Option("--future", help="Succeed though it matches nothing yet.")] = False,
    family: Annotated[bool, typer.Option("--family", help="Also their originals, covers and other relatives.")] = False,
    similar: Annotated[bool, typer.Option("--similar", help="Also their near copies, in any bundle.")] = False,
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
    """Take recordings, or stretches such as 'ep1#t=3.2,5.2', out of every dataset, now and in every later build."""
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


@app.command()
def gc(
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="How many releases of each dataset stay.")] = 3,
    yes: YesOption = False,
    wait: WaitOption = 10,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove old releases that are not pinned, and the files that nothing needs. A dry run without --yes."""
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
