"""Finds the stored rows that `takedown --where` means: those with some values, in their metadata or their scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prep_assets.config.fields import fields_of_rows, has_values, values_in
from prep_assets.engine.manifest import load_records, stored_index
from prep_assets.errors import ConfigError, CorruptError, MissingError, PrepError
from prep_assets.inputs.json import loads
from prep_assets.kinds.base import HasManifests, Kind
from prep_assets.records.join import by_uid, combined
from prep_assets.records.record import MANIFEST
from prep_assets.store.exclusions import TAKEN_DOWN, labelled_recordings, overlap, times_to_take
from prep_assets.store.format import File
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import among, open_parquet
from prep_assets.store.takedown_format import Times, Where
from prep_assets.store.taken_down import StoredRow, rows_at
from prep_assets.takedown.scores import ScoresByRow, matching_scores
from prep_assets.takedown.search import PartVersion, versions_in, versions_of

_VALUES_KEPT = 10_000
"""Of each field, to suggest one if no row matches."""

_Match = tuple[StoredRow, list[Times]]
"""A row that matches, with what goes of its recording."""


def parse_where(conditions: Iterable[str]) -> Where:
    """Read `FIELD=VALUE`s. A row must have each field, with any of the values that are given for it."""
    where = defaultdict[str, set[str]](set)
    for condition in conditions:
        name, _, value = (each.strip() for each in condition.partition("="))
        is_text = condition == condition.encode(errors="replace").decode()
        if not (name and value and is_text) or name[-1] in "<>!" or value[0] == "=":
            raise ConfigError(f"--where takes FIELD=VALUE, such as speaker=anna, and not {condition!r}.")
        where[name].add(value)
    return {name: sorted(values) for name, values in sorted(where.items())}


def describe_where(where: Where) -> str:
    return " and ".join(f"{name}={' or '.join(values)}" for name, values in where.items())


class _PartMatches(NamedTuple):
    matching: list[_Match]
    others: list[StoredRow]
    """The remaining rows of the recordings whose voices are named."""


@dataclass
class WhereMatches:
    rows: list[_Match] = field(default_factory=list)
    values: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Some of the values that rows have in each field."""
    fields: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each bundle that has rows, those of the fields that any of them has."""


def find_matches(inventory: Inventory, bundles: Set[str], where: Where) -> WhereMatches:
    """Search every version of the bundles' parts. A damaged one is for the search of its release to report."""
    matches, scores = WhereMatches(), matching_scores(inventory, bundles, where)

    def search(version: PartVersion) -> _PartMatches:
        try:
            return _search(inventory, version, where, scores, matches)
        except (MissingError, CorruptError):
            return _PartMatches([], [])

    with_rows = {version.rows: version for version in versions_of(inventory, bundles) if version.rows}
    found = dict(zip(with_rows.values(), inventory.each(search, with_rows.values()), strict=True))
    matches.rows = list(_less_relabelled(found, _newest_rows(inventory) if labelled_recordings(where) else set()))
    return matches


def _newest_rows(inventory: Inventory) -> set[File | None]:
    newest = (inventory.contents(listed) for listed in inventory.releases if listed.newest)
    return {version.rows for contents in newest if contents for version in versions_in(contents)}


def _less_relabelled(found: Mapping[PartVersion, _PartMatches], newest: Set[File | None]) -> Iterator[_Match]:
    """Leave out the older rows whose sound has another label in the newest release.

    A voice's label is a model's guess. Once that is corrected, taking the voice down must spare the other person.
    """
    others = defaultdict[tuple[str, str], list[Times]](list)
    for version, own in found.items():
        for row in own.others if version.rows in newest else ():
            others[version.bundle, row.uid].append(row.times)
    for version, own in found.items():
        for row, times in own.matching:
            spared = () if version.rows in newest else others.get((version.bundle, row.uid), ())
            if not any(overlap(row.times, each) for each in spared):
                yield row, times


def rowless_matches(inventory: Inventory, kinds: Mapping[str, Kind[Any]], where: Where) -> set[str]:
    """Find the uids that gave no row, as one that is too long does, and all of whose records have the values.

    The store may have their words and their tokens all the same.
    """
    store, found = inventory.store, set[str]()
    indexes = {name: stored_index(store, name) for name in kinds}

    def search(version: PartVersion) -> None:
        index, defaults = indexes[version.bundle], kinds[version.bundle].options.fields
        with suppress(PrepError):
            drops = store.table(version.drops, ["uid", "segment", "reason"])
            is_whole = drops["segment"].is_null().to_numpy()
            unusable = drops.filter(is_whole & ~among(drops["reason"], [TAKEN_DOWN]))
            uids = set(unusable["uid"].to_pylist())
            if uids and version.rows:
                uids.difference_update(store.table(version.rows, ["uid"])["uid"].to_pylist())
            if not uids:
                return
            items = store.table(version.uids, ["uid", "facts"])
            facts = {item["uid"]: loads(item["facts"]) for item in items.filter(among(items["uid"], uids)).to_pylist()}
            lines = by_uid(load_records(store, version.bundle, index.parts.get(version.part) if index else None))
            for uid in uids:
                shared = defaults | facts.get(uid, {}).get("sidecar", {})
                own = [line.fields for line in combined(lines.get(uid, ())) if line.layer == MANIFEST]
                if all(has_values(shared | fields, [where]) for fields in own or [{}]):
                    found.add(uid)

    inventory.each(search, versions_of(inventory, kinds.keys()))
    return found


def unkept_match(kind: Kind[Any], field: str, values: list[str]) -> str | None:
    """Find a manifest's line that has one of the values in a field which the bundle's rows do not keep."""
    if not isinstance(kind, HasManifests):
        return None
    wanted = [{field: values}]
    with suppress(PrepError):  # A takedown needs no sources.
        for manifest in kind.manifests(kind.survey()):
            for record in manifest.records(lambda _: None):
                if has_values(record.fields, wanted):
                    cutting, describing = kind.schema.kept(record.fields)
                    return None if has_values(cutting | describing, wanted) else record.where
    return None


def _search(
    inventory: Inventory, version: PartVersion, where: Where, scores: ScoresByRow, matches: WhereMatches
) -> _PartMatches:
    assert version.rows
    file, scored = open_parquet(inventory.store.get(version.rows)), scores.get(version.rows, {})
    numbers, others, row_counts, labelled = [], [], Counter[str](), labelled_recordings(where)
    for number, own in enumerate(fields_of_rows(file)):
        row_counts[own["uid"]] += 1
        readings = [own | each for each in scored.get(number, ())]
        if any(has_values(fields, [where]) for fields in (own, *readings)):
            numbers.append(number)
        elif own["uid"] in labelled:
            others.append(number)
        for name in where:
            values = [value for fields in readings or [own] for value in values_in(fields, name)]
            matches.fields[version.bundle].update([name] if values else ())
            if len(matches.values[name]) < _VALUES_KEPT:
                matches.values[name].update(values)

    found, by_uid = _PartMatches([], rows_at(file, others)), defaultdict[str, list[StoredRow]](list)
    for row in rows_at(file, numbers):
        by_uid[row.uid].append(row)
    for uid, rows in by_uid.items():
        times = times_to_take([row.times for row in rows], row_counts[uid], any(row.is_stretch for row in rows))
        found.matching.extend((row, [row.times] if row.times in times else times) for row in rows)
    return found
