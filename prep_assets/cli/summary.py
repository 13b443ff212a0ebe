"""What a release holds and what it left out, for people and as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prep_assets.cli.output import complain, counted, duration, in_columns, say, warn
from prep_assets.config.ranges import describe
from prep_assets.errors import PrepError
from prep_assets.kinds import kind_named
from prep_assets.store.format import Amount, BundleSummary, Contents, Release, Tally


def describe_contents(contents: Contents) -> dict[str, Any]:
    hours: dict[str, float] = {}
    for split in contents.splits.values():
        for name, amount in split.datasets.items():
            hours[name] = hours.get(name, 0) + amount.seconds / 3600
    bundles = contents.bundles.items()
    scores = {name: bundle.scores for name, bundle in bundles if bundle.scores}
    return {
        "rows": sum(split.rows for split in contents.splits.values()),
        "hours": hours,
        "splits": {name: {"rows": each.rows, "hours": each.seconds / 3600} for name, each in contents.splits.items()},
        "bundles": {name: {"uids": b.uids, "segments": b.segments, "notes": b.notes} for name, b in bundles},
        **({"scores": scores} if scores else {}),
        "steps": contents.steps,
        "checks": contents.checks,
    }


def amount_of(contents: Contents) -> list[str]:
    """Say how much a release holds, such as `["316 rows", "9.35 h"]`."""
    splits = contents.splits.values()
    return _amount(contents, Amount(sum(split.rows for split in splits), sum(split.seconds for split in splits)))


def _amount(contents: Contents, amount: Amount) -> list[str]:
    unit = kind_named(contents.kind).unit
    if unit == "hours":
        return [counted(amount.rows, "rows"), duration(amount.seconds)]
    return [counted(amount.rows, unit)]


def print_release(release: Release, contents: Contents, *, is_new: bool, is_held: bool, export: str | None) -> None:
    """Print a line that gives the result. Only a new release has more: its splits, and what it dropped.

    `export` is where it has just been exported, if anywhere.
    """
    amount = ", ".join(amount_of(contents))
    if is_new:
        result = f"published release {release.number} ({amount})"
    else:
        cause = "" if release.action == "build" else f"; {release.cause}"
        result = f"release {release.number} {'stays' if is_held else 'is up to date'} ({amount}{cause})"
    say(f"{release.dataset}: {result}" + (f", exported to {export}" if export else ""))
    if is_new:
        _print_splits(contents)
        for name, bundle in contents.bundles.items():
            _print_drops(name, bundle, drop_tallies(contents, bundle))
        _print_curation(contents)
        say()


def _print_splits(contents: Contents) -> None:
    """Print each split, and below it the rows of each `dataset` if it has several."""
    lines = []
    for name, split in contents.splits.items():
        lines.append([name, *_amount(contents, Amount(split.rows, split.seconds))])
        if len(split.datasets) > 1:
            lines += [[f"  {dataset}", *_amount(contents, amount)] for dataset, amount in split.datasets.items()]
    say(*in_columns(lines, indent=2))


def drop_tallies(contents: Contents, bundle: BundleSummary) -> dict[str, Tally]:
    """Return those of a bundle's tallies that have drops, by what they count. A line of text is counted once."""
    unit = kind_named(contents.kind).unit
    tallies = {"uids": bundle.uids, "segments": bundle.segments} if unit == "hours" else {unit: bundle.uids}
    return {noun: tally for noun, tally in tallies.items() if tally.dropped}


def _print_drops(name: str, bundle: BundleSummary, tallies: Mapping[str, Tally]) -> None:
    if bundle.failed:
        say(f"  Left out of {name}: part {describe(bundle.failed)}, which failed")
    if not tallies:
        return
    shares = (f"{sum(tally.dropped.values()):,} of {counted(tally.seen, noun)}" for noun, tally in tallies.items())
    say(f"  Dropped from {name}: {', '.join(shares)}")
    seconds, lines = bundle.segments.dropped_s or {}, []
    for reason in sorted({reason for tally in tallies.values() for reason in tally.dropped}):
        counts = [counted(t.dropped[reason], noun) if reason in t.dropped else "" for noun, t in tallies.items()]
        lines.append([reason, *counts, duration(seconds[reason]) if reason in seconds else ""])
    say(*in_columns(lines, indent=4))


def _print_curation(contents: Contents) -> None:
    """Say which of the dataset's rules dropped rows. The steps that arrange rows would only repeat a reason."""
    lines = [
        [step.name, f"{step.filtered:,} of {counted(step.visited, 'rows')}"]
        for step in contents.steps
        if step.filtered and not step.name.startswith("arrange: ")
    ]
    if lines:
        say("  The dataset's rules that dropped rows:")
        say(*in_columns(lines, indent=4))


def print_unpublished(dataset: str, numbers: Sequence[int]) -> None:
    """Print the result of a dataset that an error has stopped. `numbers` are those of its releases."""
    stays = f" Release {numbers[-1]} is still the newest." if numbers else ""
    say(f"{dataset}: not published, for the error below.{stays}")


def print_parts(counts: Mapping[str, int], *, has_results: bool) -> None:
    """Say how many parts were built, reused and failed, unless all were reused and a dataset's result says enough."""
    if counts["built"] or counts["failed"] or not has_results:
        say(f"Parts: {', '.join(f'{count:,} {fate}' for fate, count in counts.items() if count) or 'none'}.")


def point_to_drops(published: Iterable[Contents]) -> None:
    """Name the commands that list drops, if these releases have any."""
    if any(each.uids.dropped or each.segments.dropped for contents in published for each in contents.bundles.values()):
        say("To list drops: `prep-assets drops BUNDLE`, or `drops --dataset DATASET`.")


def warn_of_notes(contents: Contents) -> None:
    """Warn of the bundles' notes, and of the checks that failed without stopping the release."""
    for name, bundle in contents.bundles.items():
        for code, note in bundle.notes.items():
            warn(f"{name}: {code} ({note.count:,}), such as {note.example}")
    for check in contents.checks:
        if not check.passed:
            warn(f"{check.name}: {check.detail}")


def print_failures(failures: Iterable[Mapping[str, str]], errors: Sequence[PrepError]) -> None:
    """Warn of each failed part that no error names, then print the errors."""
    reported = "\n".join(map(str, errors))
    for failure in failures:
        if failure["error"] not in reported:
            warn("{bundle} part {part}: {error}".format(**failure))
    for error in errors:
        complain(str(error))
