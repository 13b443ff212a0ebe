"""`explain`, `listen` and `drops`: what became of a uid."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prep_assets.cli.app import (
    AllowTakenDownOption,
    CodecOption,
    ConfigOption,
    DatasetArgument,
    JsonOption,
    ReleaseOption,
    StoreOption,
    codec_argument,
    command,
    load_for_reading,
    load_project,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import emit, say, say_fields, table, warn
from prep_assets.config.ranges import PartRange, describe
from prep_assets.errors import ConfigError, PrepError, suggest

if TYPE_CHECKING:
    import pyarrow as pa

    from prep_assets.config.project import Project
    from prep_assets.maintenance.explain import Explanation
    from prep_assets.store.format import PartRecord

NameArgument = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="A uid, the path of its file, the id that a manifest gave it, or a stretch of it in seconds, such "
        "as 'ep1#t=3.2,5.2'.",
    ),
]
BundleOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The bundle to look in, if several have this uid.")
]
_PART_COLUMNS = ("part", "uid", "segment", "reason", "detail")
_INDEX_COLUMNS = ("bundle", "part", "split", "uid", "segment", "reason", "detail")


@command(Topic.INSPECT, "prep-assets explain speech train007.wav", "prep-assets explain interviews 'ep1#t=4,7'")
def explain(
    dataset: DatasetArgument,
    uid: NameArgument,
    bundle: BundleOption = None,
    release: ReleaseOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what became of one uid: its rows, or why it was dropped.

    It gives the source files, the scores, each row with its split and text, each drop with its reason, and any leak
    between splits.

    In a dataset of text, NAME may also be the line itself, or FILE:NUMBER.
    """
    from prep_assets.maintenance.explain import explain as explain_uid

    project = load_for_reading(config, store)
    chosen = project.release(dataset, release)
    if bundle is not None and bundle not in chosen.settings["bundles"]:
        raise ConfigError(f"{dataset!r} has no bundle {bundle!r}. {suggest(bundle, chosen.settings['bundles'])}")
    result = explain_uid(project.store.for_release(chosen), chosen, uid, bundle)
    if as_json:
        emit(result)
    elif result.is_found:
        _print_explanation(result, dataset)
    if not result.is_found:
        raise PrepError(
            f"No part in release {result.release} of {dataset!r} holds {uid!r}. Check the spelling; "
            "or it lies in a part that failed, landed later, or is outside the dataset's ranges."
        )


def _fact(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(round(value, 6) if isinstance(value, float) else value)


def _print_explanation(found: "Explanation", dataset: str) -> None:
    say(f"{found.name} in release {found.release} of {dataset}: rows {len(found.rows)}, drops {len(found.drops)}", "")
    for source in found.sources:
        say("; ".join(f"{key} {_fact(value)}" for key, value in source.items()), "")
    if found.scores:
        scores = [(found.name_of(each), each["bundle"], each["score"], str(each["value"])) for each in found.scores]
        table(("uid", "bundle", "score", "value"), scores)
    names = ["uid"] if {found.name_of(each) for each in (*found.rows, *found.drops)} != {found.name} else []
    if found.rows:
        shown = [key for key in ("dataset", "start_s", "end_s") if key in found.rows[0]["meta"]]
        texts = ["text"] if any("text" in row for row in found.rows) else []
        columns = (*names, "bundle", "part", "split", "row", "segment", *shown, *texts)
        lines = (row["meta"] | row | {"uid": found.name_of(row)} for row in found.rows)
        table(columns, [[line.get(key) for key in columns] for line in lines])
    for drops, heading in ((found.drops, "reason"), (found.leaks, "kept despite")):
        if drops:
            columns = (*names, "bundle", "part", "split", "segment", "reason", "detail")
            table((*columns[:-2], heading, "detail"), [_drop_cells(drop, columns) for drop in drops])
    if found.leaks_into:
        columns = ("uid", "bundle", "part", "split", "detail")
        table(("leaks into", *columns[1:]), dict.fromkeys(_drop_cells(leak, columns) for leak in found.leaks_into))


def _drop_cells(drop: dict[str, Any], columns: Iterable[str]) -> tuple[Any, ...]:
    """Return a drop as people are shown it: under the name of its stretch, and with `all` for a whole uid."""
    shown = {"uid": drop.get("stretch", drop["uid"]), "segment": "all" if drop["segment"] is None else drop["segment"]}
    return tuple(shown.get(name, drop[name]) for name in columns)


@command(
    Topic.INSPECT,
    "prep-assets listen talks welcome --out welcome.wav",
    "prep-assets listen interviews 'ep1#t=4,7' --out row.wav",
)
def listen(
    dataset: DatasetArgument,
    uid: NameArgument,
    out: Annotated[
        str,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE.wav",
            help="The file to write. It may not replace a file that `listen` did not write, nor lie among a "
            "bundle's recordings.",
        ),
    ],
    segment: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Only this segment of the uid, counted from 0. By default all, one after another."
        ),
    ] = None,
    bundle: BundleOption = None,
    release: ReleaseOption = None,
    codec: CodecOption = None,
    allow_taken_down: AllowTakenDownOption = False,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decode the rows of one uid into a WAV file.

    You hear what the release holds, decoded on the CPU. That works for `audio`, for `speakers`, and for `tokens` that
    name their codec. A codec on the hub is downloaded if need be. Rows that were taken down are left out.
    """
    from prep_assets.maintenance.explain import explain
    from prep_assets.maintenance.listen import (
        expect_outside_recordings,
        playback_of,
        rows_to_play,
        taken_down,
        write_audio,
    )

    if not out.lower().endswith(".wav"):
        raise ConfigError(f"`listen` writes WAV, and {out!r} is not named so. End the name with .wav.")
    project = load_for_reading(config, store)
    target = project.locate_argument(out)
    expect_outside_recordings(project, target)
    chosen = project.release(dataset, release)
    source = project.store.for_release(chosen)
    playback = playback_of(project, download=True, model=codec_argument(codec))
    found = explain(source, chosen, uid, bundle, allow_taken_down=allow_taken_down)
    written = write_audio(source, chosen, rows_to_play(found, dataset, segment), playback, target)
    if left_out := taken_down(found, segment):
        warn(f"{left_out:,} of its rows were taken down, and are left out. --allow-taken-down plays them too.")
    if as_json:
        emit(written)
        return
    amount = f"{written.seconds:g} s of {found.name} at {written.sample_rate} Hz"
    say(f"{written.path} holds {amount}, from release {chosen.number}.")
    if len(written.rows) > 1:
        columns = list(dict.fromkeys(key for row in written.rows for key in row))
        table(columns, [[row.get(key) for key in columns] for row in written.rows])


@command(
    Topic.INSPECT,
    "prep-assets drops songs",
    "prep-assets drops speech 0 --reason length_mismatch",
    "prep-assets drops --dataset interviews",
)
def drops(
    bundle: Annotated[
        str | None,
        typer.Argument(
            metavar="[BUNDLE]", help="List what building this bundle dropped, with today's sources and settings."
        ),
    ] = None,
    part: Annotated[
        str | None,
        typer.Argument(metavar="[RANGE]", help="Only these parts of the bundle, such as 7 or 3-7. By default all."),
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="In place of BUNDLE: list what this dataset's release left out when it was indexed, as by filters, "
            "`dedupe`, leakage and caps.",
        ),
    ] = None,
    release: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="With --dataset, the release's number. By default the newest."),
    ] = None,
    reason: Annotated[
        str | None,
        typer.Option("--reason", metavar="REASON", help="Only the drops with this reason, such as too_short."),
    ] = None,
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the uids and segments that were left out, and why.

    Each line is a drop, with tabs between its fields. A segment of `all` means the whole uid. Give either BUNDLE or
    --dataset; only the latter works with --store.
    """
    from prep_assets.maintenance.lookup import index_drops, part_drops, with_stretch
    from prep_assets.maintenance.withheld import Withheld
    from prep_assets.release.stretches import StretchNames

    columns: tuple[str, ...]
    if dataset is not None and bundle is None:
        project, columns = load_for_reading(config, store), _INDEX_COLUMNS
        chosen = project.release(dataset, release)
        contents = project.store.contents(chosen)
        batches = map(Withheld(project.store, chosen, contents).blanked, index_drops(project.store, contents))
        found = map(StretchNames(project.store, contents).added_to, _of_reason(batches, reason))
    elif store is not None:
        raise ConfigError("A bundle's drops depend on its sources and settings. With --store, give --dataset D alone.")
    elif bundle is not None and dataset is None and release is None:
        project, columns = load_project(config), _PART_COLUMNS
        found = map(with_stretch, _of_reason(part_drops(project.store, _records(project, bundle, part)), reason))
    else:
        raise ConfigError("Write `prep-assets drops BUNDLE [PART]`, or `prep-assets drops --dataset D [--release N]`.")
    if as_json:
        _print_json(found)
    else:
        _print_lines(found, columns)


def _records(project: "Project", bundle: str, parts: str | None) -> "list[PartRecord]":
    """Load the current records of a range of parts, and warn of the parts that have none."""
    from prep_assets.engine.selection import Planner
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
        say_fields("" if cell is None else str(cell) for cell in _drop_cells(drop, columns))
    if not count:
        say("No drops.")
