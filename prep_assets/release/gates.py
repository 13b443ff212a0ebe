"""What stops a release. Each gate is a check whose detail, when it fails, gives the cause and the remedy."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from prep_assets.config.models import DatasetConfig
from prep_assets.config.ranges import describe
from prep_assets.engine.manifest import LineCounts
from prep_assets.engine.selection import Selection, common_kind
from prep_assets.errors import BlockedError, one_line
from prep_assets.kinds.base import Kind
from prep_assets.kinds.building import annotate_of
from prep_assets.release.accounts import invalid_count, total
from prep_assets.release.index import Draft, draft_index
from prep_assets.release.loss import losses_since, nothing_vanished
from prep_assets.release.lost_scores import lost_scores
from prep_assets.release.rules import LEAKAGE
from prep_assets.store.format import INVALID_REASONS, Check, Contents, Release, Tally
from prep_assets.store.index import read_files
from prep_assets.store.tables import among

_EXAMPLES = 5
_WITH_EXAMPLES = ("failed_parts", "nothing_vanished", "invalid_fraction", "no_empty_split")
"""The checks whose details have several lines."""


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

    draft = checked_draft(selection, kind, afresh=afresh)
    tolerated = () if selection.config.leakage == "fail" else ("leakage",)
    losses += lost_scores(selection, last, draft)
    vanished = nothing_vanished(name, losses, allow_removed=allow_removed)
    problems = _problems(check for check in (vanished, *draft.checks) if check.name not in tolerated)
    if problems:
        raise BlockedError(f"{name!r} was not published. {problems}", [vanished, *draft.checks], draft.first_leaks())
    draft.warnings += [loss.description for loss in losses]
    if selection.config.leakage == "drop_copies":
        draft.warnings += _dropped_copies(selection, draft)
    moves = draft.moves
    if moves:
        if selection.config.leakage == "fail":
            failed = Check("leakage", False, f"{moves} To accept that, build once without `leakage: fail`.")
            checks = [failed if check.name == failed.name else check for check in (vanished, *draft.checks)]
            raise BlockedError(f"{name!r} was not published. {_problems(checks)}", checks)
        draft.warnings.append(f"leakage: {moves}")
    return draft


def checked_draft(selection: Selection, kind: Kind[Any], *, afresh: bool = False) -> Draft:
    """Draft the index of the parts that are built, with the results of the checks on its contents."""
    draft = draft_index(selection, kind, afresh=afresh)
    invalid = invalid_fraction(selection, draft.contents)
    draft.checks[:0] = [invalid, _empty_splits(selection, draft.contents), counts_reconcile(draft.contents)]
    return draft


def _dropped_copies(selection: Selection, draft: Draft) -> list[str]:
    """Say what the default `leakage` took out of training, since unrelated recordings may share a name."""
    what, remedy = "copies", "If different recordings share a uid, rename them"
    labels_speakers = any("speakers" in annotate_of(selection.plans[name].kind) for name in selection.parts)
    if selection.config.split_by and labels_speakers:
        what, remedy = "copies, or in the voices,", "If two people are taken for one, raise `voice_likeness`"
    count = sum(step.filtered for step in draft.contents.steps if step.name == LEAKAGE.name)
    for drops in read_files(draft.store, draft.contents.drops if count else ()):
        for first in drops.filter(among(drops["reason"], [LEAKAGE.reason]))[:1].to_pylist():
            return [
                f"leakage: {count:,} training rows are dropped as {what} of held-out ones: {first['uid']} "
                f"{first['detail']}. {remedy}, or set `leakage: report`."
            ]
    return []


def _problems(checks: Iterable[Check]) -> str:
    failed = (check for check in checks if not check.passed)
    return "\n".join(check.detail if check.name in _WITH_EXAMPLES else one_line(check.detail) for check in failed)


def failed_parts(selection: Selection) -> Check:
    count = sum(plan.state != "built" for plan in selection.all_parts) + len(selection.absent)
    has_halves = any(plan.state == "incomplete" for plan in selection.all_parts)
    fate = "failed or only half landed" if has_halves else "failed"
    return failed_count(selection.config, count, part_failures(selection), fate)


def part_failures(selection: Selection) -> list[str]:
    """Say why each part that a release would lack is missing."""
    absent = {name: [key for bundle, key in selection.absent if bundle == name] for name in selection.parts}
    failures = [
        f"{name} part {describe(keys)}: absent, though `parts` names it. Add it, or change the range."
        for name, keys in absent.items()
        if keys
    ]
    unbuilt = [plan for plan in selection.all_parts if plan.state != "built"]
    return failures + [f"{plan.name}: {plan.error or 'it has not been built yet.'}" for plan in unbuilt]


def failed_count(config: DatasetConfig, count: int, failures: Sequence[str] = (), fate: str = "failed") -> Check:
    """Hold a number of failed parts against the dataset's limit. The sensor knows only the number."""
    if count <= config.max_failed_parts:
        return Check("failed_parts", True, f"{count:,} parts failed")
    lines = [f"{count:,} of its parts {fate}, and `max_failed_parts` is {config.max_failed_parts}."]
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


def _empty_splits(selection: Selection, contents: Contents) -> Check:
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
    def described(tallies: list[Tally]) -> str:
        summed = total(tallies)
        return f"{summed.seen:,} in, {summed.kept:,} kept, {sum(summed.dropped.values()):,} dropped"

    uids = [bundle.uids for bundle in contents.bundles.values()]
    segments = [bundle.segments for bundle in contents.bundles.values()]
    is_balanced = all(tally.balanced for tally in uids + segments)
    return Check("counts_reconcile", is_balanced, f"uids: {described(uids)}; segments: {described(segments)}")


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
