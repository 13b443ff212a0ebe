"""What a release holds and what it left out, for people and as JSON."""

from typing import Any

from prep_assets.cli.output import in_hours, say, table, warn
from prep_assets.kinds import kind_named
from prep_assets.store.format import Contents


def describe_contents(contents: Contents) -> dict[str, Any]:
    hours: dict[str, float] = {}
    for split in contents.splits.values():
        for name, amount in split.datasets.items():
            hours[name] = hours.get(name, 0) + amount.seconds / 3600
    bundles = contents.bundles.items()
    return {
        "rows": sum(split.rows for split in contents.splits.values()),
        "hours": hours,
        "splits": {name: {"rows": each.rows, "hours": each.seconds / 3600} for name, each in contents.splits.items()},
        "bundles": {name: {"uids": b.uids, "segments": b.segments, "notes": b.notes} for name, b in bundles},
        **({"scores": scores} if (scores := {name: b.scores for name, b in bundles if b.scores}) else {}),
        "steps": contents.steps,
        "checks": contents.checks,
    }


def print_contents(contents: Contents) -> None:
    unit = kind_named(contents.kind).unit
    amounts = [
        (split, name, amount.rows, amount.seconds / 3600)
        for split, stored in contents.splits.items()
        for name, amount in stored.datasets.items()
    ]
    if len(amounts) > 1:
        amounts.append(("total", "", sum(row[2] for row in amounts), sum(row[3] for row in amounts)))
    headings = ("split", "dataset", "rows", "hours") if unit == "hours" else ("split", "dataset", unit)
    table(headings, [row[: len(headings)] for row in amounts])

    tallies: list[tuple[str, str, int | None, int | None]] = []
    for name, bundle in contents.bundles.items():
        uids, segments = bundle.uids, bundle.segments
        tallies += [(name, "in", uids.seen, segments.seen), ("", "kept", uids.kept, segments.kept)]
        for reason in sorted(uids.dropped | segments.dropped):
            tallies.append(("", f"dropped: {reason}", uids.dropped.get(reason), segments.dropped.get(reason)))
    table(("bundle", "", "uids", "segments"), tallies)
    for name, bundle in contents.bundles.items():
        if left_out := bundle.segments.dropped_s:
            amounts_left_out = ", ".join(f"{in_hours(each / 3600)} as {reason}" for reason, each in left_out.items())
            say(f"{name}: hours dropped by `annotate`: {amounts_left_out}.")
    if scores := contents.score_counts():
        table(list(scores[0]), [list(line.values()) for line in scores])
    if any(step.filtered for step in contents.steps):
        steps = [(step.name, step.visited, step.kept, step.filtered) for step in contents.steps]
        table(("step", "rows visited", "kept", "filtered"), steps)

    for name, bundle in contents.bundles.items():
        for code, note in bundle.notes.items():
            warn(f"{name}: {code} ({note.count:,}), such as {note.example}")
    for check in contents.checks:
        if not check.passed:
            warn(f"{check.name}: {check.detail}")
