"""`export`, `explain`, `listen` and `drops`: getting things out of a release."""

import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prep_assets.cli.app import (
    BundleOption,
    ConfigOption,
    JsonOption,
    ReleaseOption,
    StoreOption,
    WorkersOption,
    app,
    load_for_reading,
    load_project,
)
from prep_assets.cli.output import emit, say, say_fields, table, warn
from prep_assets.errors import ConfigError, PrepError, suggest

if TYPE_CHECKING:
    import pyarrow as pa

    from prep_assets.config.project import Project
    from prep_assets.store.format import PartRecord

_LEAK_COLUMNS = ("uid", "bundle", "part", "split", "detail")
_PART_COLUMNS = ("part", "uid", "segment", "reason", "detail")
_INDEX_COLUMNS = ("bundle", "part", "split", "uid", "segment", "reason", "detail")


class ExportFormat(StrEnum):
    CLASSIC = "classic"
    PARQUET = "parquet"
    WEBDATASET = "webdataset"


@app.command()
def export(
    dataset: str,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder, an earlier export, or s3://...")],
    format: Annotated[
        ExportFormat, typer.Option(case_sensitive=False, help="`classic` is the kind's own files.")
    ] = ExportFormat.CLASSIC,
    plain: Annotated[
        bool, typer.Option("--plain", help="Make an ordinary folder, and not a symlink, as the other formats do.")
    ] = False,
    release: ReleaseOption = None,
    jobs: WorkersOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a release as the classic files, as Parquet or as WebDataset."""
    from prep_assets.export.switch import export_release
    from prep_assets.maintenance.takedown.held import describe_held, taken_down_in

    project = load_for_reading(config, store)
    chosen, target = project.release(dataset, release), project.locate_argument(folder)
    try:
        if held := taken_down_in(project, chosen):
            warn(f"{describe_held(chosen, held)} Its export will hold them too.")
    except PrepError as error:
        warn(f"It is not known whether release {chosen.number} holds uids that were taken down. {error}")
    changed = export_release(
        project.store, dataset, target, chosen.number, format=format.value, plain=plain, workers=jobs, warn=warn
    )
    if as_json:
        emit({"dataset": dataset, "release": chosen.number, "path": str(target), "changed": changed})
    else:
        say(f"{target} {'now' if changed else 'already'} holds release {chosen.number} of {dataset}.")


@app.command()
def explain(
    dataset: str,
    uid: str,
    bundle: BundleOption = None,
    release: ReleaseOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a uid's rows and source, or why it was dropped."""
    from prep_assets.maintenance.explain import explain as explain_uid

    project = load_for_reading(config, store)
    chosen = project.release(dataset, release)
    if bundle is not None and bundle not in chosen.settings["bundles"]:
        raise ConfigError(f"{dataset!r} has no bundle {bundle!r}. {suggest(bundle, chosen.settings['bundles'])}")
    result = explain_uid(project.store.for_release(chosen), chosen, uid, bundle)
    if as_json:
        emit(result)
    elif result.rows or result.drops:
        counts = f"rows {len(result.rows)}, drops {len(result.drops)}"
        say(f"{result.uid} in release {result.release} of {dataset}: {counts}", "")
        for source in result.sources:
            say("; ".join(f"{key} {', '.join(map(str, v)) if isinstance(v, list) else v}" for key, v in source.items()))
            say()
        if result.scores:
            table(("uid", "bundle", "score", "value"), [list(map(str, each.values())) for each in result.scores])
        uids = {each.get("uid", result.uid) for each in (*result.rows, *result.drops)}
        stretches = ["uid"] if uids != {result.uid} else []
        if result.rows:
            keys = (*stretches, "bundle", "part", "split", "row", "segment")
            shown = [key for key in ("dataset", "start_s", "end_s") if key in result.rows[0]["meta"]]
            table((*keys, *shown), [[*map(row.get, keys), *map(row["meta"].get, shown)] for row in result.rows])
        for found, heading in ((result.drops, "reason"), (result.leaks, "kept despite")):
            if found:
                columns = (*stretches, "bundle", "part", "split", "segment", "reason", "detail")
                lines = (each | {"segment": "all"} if each["segment"] is None else each for each in found)
                table((*columns[:-2], heading, "detail"), [[each[key] for key in columns] for each in lines])
        if leaking := dict.fromkeys(tuple(each[key] for key in _LEAK_COLUMNS) for each in result.leaks_into):
            table(("leaks into", *_LEAK_COLUMNS[1:]), list(leaking))
    if not (result.rows or result.drops):
        raise PrepError(
            f"No part in release {result.release} of {dataset!r} holds {uid!r}. Check the spelling; "
            "or it lies in a part that failed, landed later, or is outside the dataset's ranges."
        )


@app.command()
def listen(
    dataset: str,
    uid: str,
    out: Annotated[str, typer.Option("--out", "-o", metavar="FILE.wav", help="The file to write.")],
    segment: Annotated[int | None, typer.Option(min=0, help="Only this segment. By default all, in order.")] = None,
    bundle: BundleOption = None,
    release: ReleaseOption = None,
    codec: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Where the release's codec is now, if it has moved.")
    ] = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decode a uid's rows into a WAV file."""
    from prep_assets.maintenance.explain import explain
    from prep_assets.maintenance.listen import expect_outside_recordings, playback_of, rows_to_play, write_audio

    if not out.lower().endswith(".wav"):
        raise ConfigError(f"`listen` writes WAV, and {out!r} is not named so. End the name with .wav.")
    project = load_for_reading(config, store)
    target = project.locate_argument(out)
    expect_outside_recordings(project, target)
    chosen = project.release(dataset, release)
    model = str(Path(codec).absolute()) if codec and Path(codec).is_dir() else codec
    source, playback = project.store.for_release(chosen), playback_of(project, download=True, model=model)
    rows = rows_to_play(explain(source, chosen, uid, bundle), dataset, segment)
    written = write_audio(source, chosen, rows, playback, target)
    if as_json:
        emit(written)
        return
    amount = f"{written.seconds:g} s of {uid} at {written.sample_rate} Hz"
    say(f"{written.path} holds {amount}, from release {chosen.number}.")
    if len(written.rows) > 1:
        table(tuple(written.rows[0]), [list(row.values()) for row in written.rows])


@app.command()
def drops(
    bundle: Annotated[str | None, typer.Argument(metavar="BUNDLE")] = None,
    part: Annotated[str | None, typer.Argument(metavar="PART", help="A part or a range. By default all.")] = None,
    dataset: Annotated[str | None, typer.Option(help="List what this dataset's index stage dropped instead.")] = None,
    release: ReleaseOption = None,
    reason: Annotated[str | None, typer.Option(help="Only the drops of this reason, such as too_short.")] = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List every dropped uid and segment, with the reason."""
    from prep_assets.maintenance.lookup import index_drops, part_drops

    columns: tuple[str, ...]
    if dataset is not None and bundle is None:
        project, columns = load_for_reading(config, store), _INDEX_COLUMNS
        batches = index_drops(project.store, project.store.contents(project.release(dataset, release)))
    elif store is not None:
        raise ConfigError("A bundle's drops depend on its sources and settings. With --store, give --dataset D alone.")
    elif bundle is not None and dataset is None and release is None:
        project, columns = load_project(config), _PART_COLUMNS
        batches = part_drops(project.store, _records(project, bundle, part))
    else:
        raise ConfigError("Write `prep-assets drops BUNDLE [PART]`, or `prep-assets drops --dataset D [--release N]`.")
    if as_json:
        _print_json(_of_reason(batches, reason))
    else:
        _print_lines(_of_reason(batches, reason), columns)


def _records(project: "Project", bundle: str, parts: str | None) -> "list[PartRecord]":
    """Load the current records of a range of parts, and warn of the parts that have none."""
    from prep_assets.config.ranges import PartRange, describe
    from prep_assets.engine.planner import Planner
    from prep_assets.maintenance.lookup import current_record

    plan = Planner(project, write=False).bundle(bundle, check=())
    keys = PartRange(parts, plan.parts).present
    if not keys:
        raise ConfigError(f"{bundle!r} has no part {parts or 'yet'}. Its parts are: {describe(plan.parts) or 'none'}.")
    plan.check(keys)
    records = {key: current_record(project.store, plan.parts[key]) for key in keys}
    if unbuilt := [key for key in keys if records[key] is None]:
        first = plan.parts[unbuilt[0]]
        message = (
            f"The drops of {bundle} part {describe(unbuilt)} are not known, since only a build finds them "
            f"(part {unbuilt[0]}: {first.error or plan.why(first)}). Run `prep-assets build`."
        )
        if len(unbuilt) == len(keys):
            raise PrepError(message)
        warn(message)
    return [record for record in records.values() if record]


def _of_reason(batches: "Iterable[pa.Table]", reason: str | None) -> Iterator[dict[str, Any]]:
    """Yield the drops of one reason, or of all. Warn if there are drops, and none has that reason."""
    from prep_assets.store.tables import among

    reasons = set[str]()
    for batch in batches:
        reasons.update(batch["reason"].unique().to_pylist())
        chosen = batch if reason is None else batch.filter(among(batch["reason"], [reason]))
        yield from chosen.to_pylist()
    if reason is not None and reasons and reason not in reasons:
        warn(f"No drop has the reason {reason!r}. The reasons are: {', '.join(sorted(reasons))}.")


def _print_json(found: Iterable[dict[str, Any]]) -> None:
    """Print one JSON array, without holding it in memory."""
    print("[", end="")
    for number, drop in enumerate(found):
        print("," if number else "", json.dumps(drop), sep="\n  ", end="")
    print("\n]")


def _print_lines(found: Iterable[dict[str, Any]], columns: tuple[str, ...]) -> None:
    """Print a line for each drop, with tabs between its fields."""
    count = 0
    for count, drop in enumerate(found, 1):
        if count == 1:
            say_fields(columns)
        if drop["segment"] is None:
            drop["segment"] = "all"
        say_fields("" if drop[name] is None else str(drop[name]) for name in columns)
    if not count:
        say("No drops.")
