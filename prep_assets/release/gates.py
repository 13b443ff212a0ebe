"""What stops a release. Each gate is a check whose detail, when it fails, gives the cause and the remedy."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from prep_assets.config.fields import IS_STRETCH, TIMES, load_rows, times_of
from prep_assets.config.models import DatasetConfig
from prep_assets.config.ranges import describe
from prep_assets.engine.manifest import LineCounts
from prep_assets.engine.selection import Selection, common_kind
from prep_assets.errors import BlockedError, CorruptError, MissingError, one_line
from prep_assets.release.accounts import invalid_count, total
from prep_assets.release.index import Draft, draft_index
from prep_assets.release.loss import losses_since, lost_scores, nothing_vanished
from prep_assets.store import Store, sql
from prep_assets.store.exclusions import stretch_uid
from prep_assets.store.format import INVALID_REASONS, Check, Contents, Release
from prep_assets.store.index import read_files, read_pieces
from prep_assets.store.tables import among, conform, to_numpy

_EXAMPLES = 5
_WITH_EXAMPLES = ("failed_parts", "nothing_vanished", "invalid_fraction", "no_empty_split")
"""The checks whose details have several lines."""

_PLACES = pa.schema(
    {"bundle": pa.string(), "uid": pa.string(), "split": pa.string(), "is_new": pa.bool_()}
    | {"is_stretch": pa.bool_(), **dict.fromkeys(TIMES, pa.float64())}
)
_MOVED = """
    WITH changed AS (
        SELECT * REPLACE (bool_or(is_new) AS is_new, bool_or(is_stretch) AS is_stretch) FROM places
        GROUP BY ALL HAVING min(places.is_new) = max(places.is_new)
    ),
    moved AS (
        SELECT bundle, uid, if(gone.is_stretch, [gone.start_s, gone.end_s], NULL) AS times,
            min([gone.split, come.split]) AS way
        FROM (FROM changed WHERE NOT is_new) AS gone JOIN (FROM changed WHERE is_new) AS come USING (bundle, uid)
        WHERE gone.split <> come.split AND (gone.start_s < come.end_s AND come.start_s < gone.end_s) IS NOT FALSE
        GROUP BY ALL
    )
    SELECT uid, times, way[1], way[2], count(*) OVER (), count(times) OVER ()
    FROM moved ORDER BY bundle, uid, times LIMIT 3
"""


def pass_gates(
    selection: Selection, last: Release | None, *, allow_removed: bool = False, afresh: bool = False
) -> Draft:
    """Draft the selection's index, and return it if it may be published. Otherwise raise `BlockedError`."""
    name, unmatched = selection.name, selection.project.unmatched(selection.name)
    losses = losses_since(selection, last)
    early = [
        Check("bundles_matched", not unmatched, f"In its settings, {' '.join(unmatched)}"),
        failed_parts(selection),
        nothing_vanished(name, losses, allow_removed=allow_removed),
        invalid_fraction(selection),
    ]
    kind = common_kind(selection.project, name)
    problems = _problems(early)
    if problems or kind is None:
        raise BlockedError(f"{name!r} was not published. {problems}", early)

    draft = draft_index(selection, kind, afresh=afresh)
    invalid = invalid_fraction(selection, draft.contents)
    draft.checks[:0] = [invalid, empty_splits(selection, draft.contents), counts_reconcile(draft.contents)]
    tolerated = ("leakage",) if selection.config.leakage == "report" else ()
    losses += lost_scores(selection, last, draft.contents)
    vanished = nothing_vanished(name, losses, allow_removed=allow_removed)
    problems = _problems(check for check in (vanished, *draft.checks) if check.name not in tolerated)
    if problems:
        raise BlockedError(f"{name!r} was not published. {problems}", draft.checks, draft.first_leaks())
    draft.warnings += [loss.description for loss in losses]
    moves = describe_moves(selection, last, draft.contents)
    if moves:
        if selection.config.leakage == "fail":
            failed = Check("leakage", False, f"{moves} To accept that, build once with `leakage: report`.")
            checks = [failed if check.name == failed.name else check for check in draft.checks]
            raise BlockedError(f"{name!r} was not published. {_problems(checks)}", checks)
        draft.warnings.append(f"leakage: {moves}")
    return draft


def _problems(checks: Iterable[Check]) -> str:
    failed = (check for check in checks if not check.passed)
    return "\n".join(check.detail if check.name in _WITH_EXAMPLES else one_line(check.detail) for check in failed)


def failed_parts(selection: Selection) -> Check:
    absent = {name: [key for bundle, key in selection.absent if bundle == name] for name in selection.parts}
    failures = [
        f"{name} part {describe(keys)}: absent, though `parts` names it. Add it, or change the range."
        for name, keys in absent.items()
        if keys
    ]
    unbuilt = [plan for plan in selection.all_parts if plan.state != "built"]
    failures += [f"{plan.name}: {plan.error or 'it has not been built yet.'}" for plan in unbuilt]
    return failed_count(selection.config, len(unbuilt) + len(selection.absent), failures)


def failed_count(config: DatasetConfig, count: int, failures: Sequence[str] = ()) -> Check:
    """Hold a number of failed parts against the dataset's limit. The sensor knows only the number."""
    if count <= config.max_failed_parts:
        return Check("failed_parts", True, f"{count:,} parts failed")
    lines = [f"{count:,} of its parts failed, and `max_failed_parts` is {config.max_failed_parts}."]
    lines += failures[:_EXAMPLES]
    if len(failures) > _EXAMPLES:
        lines.append("and more")
    lines.append(f"Mend or replace their files. To publish without them, give the dataset `max_failed_parts: {count}`.")
    return Check("failed_parts", False, "\n  ".join(map(one_line, lines)))


def invalid_fraction(selection: Selection, indexed: Contents | None = None) -> Check:
    """Hold each bundle's share of invalid uids, plus that of invalid lines, against the limit.

    A single bad record passes, however small its bundle is, unless the limit is 0. With `indexed`, what the index
    stage dropped counts too.
    """
    allowed, shares, problems = selection.config.max_invalid_fraction, [], []
    for name, plans in selection.parts.items():
        uids = indexed.bundles[name].uids if indexed else total(plan.record.uids for plan in plans if plan.record)
        manifest = selection.plans[name].manifest
        invalid, lines = invalid_count(uids), manifest.lines if manifest else LineCounts()
        of_lines = f" and {lines.invalid:,} of {lines.seen:,} manifest lines" if lines.invalid else ""
        shares.append(f"{name}: {invalid:,} of {uids.seen:,} uids{of_lines} are invalid")
        share = min(invalid / max(uids.seen, 1) + lines.invalid / max(lines.seen, 1), 1)
        if share > allowed and (invalid + lines.invalid > 1 or not allowed):
            examples = [*_examples(selection, name, INVALID_REASONS), *lines.examples[:3]]
            examples += islice(_index_examples(selection, indexed, INVALID_REASONS), 3) if indexed else ()
            summary = f"{shares[-1]}, over the `max_invalid_fraction` of {allowed:g}. For example:"
            remedy = (
                "Mend or remove them: `prep-assets drops` lists the uids, and `prep-assets plan` the first lines. To "
                f"publish without them, give the dataset `max_invalid_fraction: {math.ceil(share * 100) / 100:g}`."
            )
            problems.append("\n  ".join(map(one_line, [summary, *examples, remedy])))
    return Check("invalid_fraction", not problems, "\n".join(problems) or "; ".join(shares))


def empty_splits(selection: Selection, contents: Contents) -> Check:
    empty = [name for name, split in contents.splits.items() if not split.rows]
    if contents.splits and not empty:
        return _split_sizes(contents)
    dropped = Counter(total(bundle.uids for bundle in contents.bundles.values()).dropped)
    lines = [f"The split {empty[0]!r} is empty." if empty else "It is empty: no part was chosen and built."]
    lines[0] += " Check its `parts`, its filters and the drops."
    if selection.config.split_by:
        lines.append("`split_by` draws a split for each value, and few values may miss one. Try another `seed`.")
    lines += [
        f"The bundle {name!r} holds nothing: part {describe(bundle.parts)} is empty. Check its `path` and its files."
        for name, bundle in contents.bundles.items()
        if bundle.parts and not bundle.uids.seen
    ]
    for reason, count in dropped.most_common(3):
        built = (line for name in selection.parts for line in _examples(selection, name, {reason}))
        example = next(chain(built, _index_examples(selection, contents, [reason])), None)
        lines.append(f"{count:,} uids were dropped as {reason}" + (f", such as {example}" if example else ""))
    return Check("no_empty_split", False, "\n  ".join(map(one_line, lines)))


def _split_sizes(contents: Contents) -> Check:
    sizes = ", ".join(f"{name}: {split.rows:,} rows" for name, split in contents.splits.items())
    return Check("no_empty_split", True, sizes)


def recount(contents: Contents) -> list[Check]:
    """Return the checks of contents that were edited, with the counts that they give brought up to date."""
    fresh = {check.name: check for check in (_split_sizes(contents), counts_reconcile(contents))}
    return [fresh.get(check.name, check) for check in contents.checks]


def counts_reconcile(contents: Contents) -> Check:
    uids, segments = ([getattr(bundle, what) for bundle in contents.bundles.values()] for what in ("uids", "segments"))
    summary = (
        f"{t.seen:,} in, {t.kept:,} kept, {sum(t.dropped.values()):,} dropped" for t in map(total, (uids, segments))
    )
    return Check(
        "counts_reconcile", all(t.balanced for t in uids + segments), "uids: {}; segments: {}".format(*summary)
    )


def _index_examples(selection: Selection, contents: Contents, reasons: Iterable[str]) -> Iterator[str]:
    for rows in read_files(selection.project.store, contents.drops):
        for drop in rows.filter(among(rows["reason"], reasons))[:3].to_pylist():
            yield f"{drop['uid']}: {drop['detail']}"


def _examples(selection: Selection, bundle: str, reasons: frozenset[str] | set[str]) -> Iterator[str]:
    records = (plan.record for plan in selection.parts[bundle] if plan.record)
    record = next((record for record in records if reasons & record.uids.dropped.keys()), None)
    if record:
        drops = selection.project.store.table(record.tables["drops"]).to_pylist()
        found = [drop for drop in drops if drop["reason"] in reasons and drop["segment"] is None]
        yield from (f"{drop['uid']} (part {record.part}): {drop['detail']}" for drop in found[:3])


def describe_moves(selection: Selection, last: Release | None, contents: Contents) -> str | None:
    """Say which uids `fractions` puts in another split than the last release did, which is a leak between releases.

    An index depends on its inputs alone, so when new data joins two families, one of them has to move. So does a row
    whose `split_by` value is corrected. Nothing is said if the settings that divide rows have changed.
    """
    store, config = selection.project.store, selection.config
    if not (last and config.fractions):
        return None
    recorded = last.settings["dataset"]
    then = last.settings["seed"], recorded.get("fractions"), recorded.get("split_by")
    if then != (selection.project.config.seed, config.fractions, config.split_by):
        return None
    same_families = (recorded.get("family"), recorded.get("leakage_by", [])) == (config.family, config.leakage_by)
    if not (config.split_by or same_families):
        return None
    try:
        before = store.contents(last)
        with sql.database() as db:
            places = chain(_places(selection, before, contents, False), _places(selection, contents, before, True))
            sql.load(db, "places", _PLACES, places)
            moved = db.execute(_MOVED).fetchall()
    except (MissingError, CorruptError):  # There is nothing left to compare with, and this build is the repair.
        return None
    if not moved:
        return None
    examples = "; ".join(
        f"{stretch_uid(uid, *times) if times else uid} from {source} to {target}"
        for uid, times, source, target, *_ in moved
    )
    *_, count, stretches = moved[0]
    counts = {"uids": count - stretches, "stretches": stretches}
    what = " and ".join(f"{number:,} {noun}" for noun, number in counts.items() if number)
    cause = f"with their {config.split_by}" if config.split_by else "to stay with their families"
    return (
        f"{what} of release {last.number} change splits {cause}: {examples}. "
        "A model trained on one of these releases may have seen held-out rows of the other."
    )


def _places(selection: Selection, contents: Contents, other: Contents, is_new: bool) -> Iterator[pa.Table]:
    """Yield the `_PLACES` of the rows in those pieces that `other` does not have in the same split.

    Under `split_by` a uid may lie in several splits, so its rows are told apart by their times.
    """
    store, config = selection.project.store, selection.config
    bundles = pa.array([shard.bundle for shard in contents.shards], pa.string())
    for name in filter(contents.splits.__contains__, config.fractions or ()):
        shared = {piece.file for piece in other.splits[name].pieces} if name in other.splits else set()
        own = [piece for piece in contents.splits[name].pieces if piece.file not in shared]
        for rows in read_pieces(store, own, ["shard", "row", "uid"]):
            columns = [
                bundles.take(rows["shard"]),
                rows["uid"],
                pa.repeat(name, len(rows)),
                pa.repeat(is_new, len(rows)),
            ]
            if config.split_by:
                columns += _times(store, contents, rows)
            yield conform(dict(zip(_PLACES.names, columns, strict=False)), _PLACES)


def _times(store: Store, contents: Contents, rows: pa.Table) -> list[pa.Array | pa.ChunkedArray]:
    """Look up whether some rows of an index are stretches, and when they start and end in their recordings."""
    numbers, places = np.unique(to_numpy(rows["shard"]), return_inverse=True)
    stored = load_rows(store, [contents.shards[number] for number in numbers], TIMES)
    firsts = to_numpy(stored["shard"]).searchsorted(places)
    own = stored.take(firsts + to_numpy(rows["row"]))
    return [own[IS_STRETCH] if IS_STRETCH in own.column_names else pa.repeat(False, len(own)), *times_of(own)]
