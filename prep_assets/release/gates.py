"""What stops a release. Each gate is a check whose detail, when it fails, gives the cause and the remedy."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from prep_assets.errors import CorruptError, MissingError
from prep_assets.format import INVALID_REASONS, Check, Release
from prep_assets.ranges import describe
from prep_assets.release.accounts import invalid_count, total
from prep_assets.release.index import Draft
from prep_assets.release.selection import Selection

_EXAMPLES = 5


def failed_parts(selection: Selection) -> Check:
    failures = [
        f"{name} part {plan.part.key}: {plan.error or 'it has not been built yet.'}"
        for name, plans in selection.parts.items()
        for plan in plans
        if plan.state != "built"
    ]
    count, allowed = len(failures) + len(selection.absent), selection.config.max_failed_parts
    for name in selection.parts:
        if absent := [key for bundle, key in selection.absent if bundle == name]:
            failures.insert(
                0, f"{name} part {describe(absent)}: absent, though `parts` names it. Add it, or change the range."
            )
    if count <= allowed:
        return Check("failed_parts", True, f"{count:,} parts failed")
    lines = [f"{count:,} of its parts failed, and `max_failed_parts` is {allowed}.", *failures[:_EXAMPLES]]
    return Check("failed_parts", False, "\n  ".join(lines + ["and more"] * (len(failures) > _EXAMPLES)))


def vanished_parts(selection: Selection, last: Release | None, allow_removed: bool) -> Check:
    try:
        gone = selection.vanished(last, selection.project.store.contents(last)) if last else {}
    except (MissingError, CorruptError):  # There is nothing left to compare with, and this build is the repair.
        gone = {}
    if not gone or allow_removed:
        return Check("vanished_parts", True, "no part of the last release is missed")
    told = "; ".join(f"{name} part {describe(keys)}" for name, keys in gone.items())
    remedy = "Restore the files, or run `prep-assets build --allow-removed`."
    return Check(
        "vanished_parts", False, f"Parts of the last release have vanished from their source: {told}. {remedy}"
    )


def invalid_fraction(selection: Selection) -> Check:
    allowed, shares, problems = selection.config.max_invalid_fraction, [], []
    for name, plans in selection.parts.items():
        uids = total(plan.record.uids for plan in plans if plan.record)
        invalid = invalid_count(uids)
        shares.append(f"{name}: {invalid:,} of {uids.seen:,} uids are invalid")
        if uids.seen and invalid / uids.seen > allowed:
            examples = "".join(f"\n  {line}" for line in _examples(selection, name, INVALID_REASONS))
            problems.append(f"{shares[-1]}, over the `max_invalid_fraction` of {allowed:g}. For example:{examples}")
    return Check("invalid_fraction", not problems, "\n".join(problems) or "; ".join(shares))


def empty_splits(selection: Selection, draft: Draft) -> Check:
    empty = [name for name, rows in draft.splits.items() if not len(rows)]
    if draft.splits and not empty:
        return Check("no_empty_split", True, ", ".join(f"{name}: {len(t):,} rows" for name, t in draft.splits.items()))
    dropped = Counter(total(bundle.uids for bundle in draft.bundles.values()).dropped)
    lines = [f"The split {empty[0]!r} is empty." if empty else "It is empty: no part was chosen and built."]
    lines[0] += " Check its `parts`, its filters and the drops."
    for reason, count in dropped.most_common(3):
        built = (line for name in selection.parts for line in _examples(selection, name, {reason}))
        indexed = (rows.select(["uid", "reason", "detail"])[:1].to_pylist()[0] for _, rows in draft.drops)
        example = next(chain(built, (f"{d['uid']}: {d['detail']}" for d in indexed if d["reason"] == reason)), None)
        lines.append(f"{count:,} uids were dropped as {reason}" + (f", such as {example}" if example else ""))
    return Check("no_empty_split", False, "\n  ".join(lines))


def counts_reconcile(draft: Draft) -> Check:
    uids, segments = ([getattr(bundle, what) for bundle in draft.bundles.values()] for what in ("uids", "segments"))
    told = (
        f"{t.seen:,} in, {t.kept:,} kept, {sum(t.dropped.values()):,} dropped" for t in map(total, (uids, segments))
    )
    return Check("counts_reconcile", all(t.balanced for t in uids + segments), "uids: {}; segments: {}".format(*told))


def _examples(selection: Selection, bundle: str, reasons: frozenset[str] | set[str]) -> Iterator[str]:
    records = (plan.record for plan in selection.parts[bundle] if plan.record)
    if record := next((record for record in records if reasons & record.uids.dropped.keys()), None):
        drops = selection.project.store.table(record.tables["drops"]).to_pylist()
        found = [drop for drop in drops if drop["reason"] in reasons and drop["segment"] is None]
        yield from (f"{drop['uid']} (part {record.part}): {drop['detail']}" for drop in found[:3])
