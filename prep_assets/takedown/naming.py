"""Turns what a user names in a takedown into uids.

Most names are a uid or its file, and `Readings` settles those from the one search that a takedown makes anyway. Any
other, such as a longer path or a manifest's id, goes to `look_up`, which reads every uid and asks `records.names`.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.backends import Location
from prep_assets.backends.base import REQUESTS_AT_ONCE, map_ahead
from prep_assets.config.fields import family_column, load_rows
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError, CorruptError, MissingError
from prep_assets.inputs.json import loads
from prep_assets.inputs.text import read_text
from prep_assets.kinds import kind_named
from prep_assets.records.join import targets_in
from prep_assets.records.names import (
    AmbiguousNameError,
    Names,
    RowTimes,
    Target,
    comparable,
    leaf_of,
    split_stretch,
    stem_of,
)
from prep_assets.records.record import Stretch
from prep_assets.release.rules import LINEAGE
from prep_assets.store.exclusions import whole_of
from prep_assets.store.format import File, Shard
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import values_of
from prep_assets.takedown.search import PartVersion, version_of, versions_in

_HEADERS = ("id", "ids", "uid", "uids")
_TTS = "tts"
"""The kind whose uids are spelled as its records have them: with any extension or none, and with a stretch's times."""

BundleKinds = Mapping[str, str]
"""Some bundles' names, each with its kind."""


def read_names(file: Location) -> list[str]:
    """Read a file of names, one to a line. A spreadsheet's heading and empty rows are skipped."""
    lines = re.split(r"[\r\n]", read_text(file.read(), str(file)))
    names = [line.strip() for line in lines if _unquoted(line)]
    return names[1:] if names and _unquoted(names[0]).lower() in _HEADERS else names


def _unquoted(name: str) -> str:
    name = name.strip().rstrip(",;\t ")
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


@dataclass
class Named:
    """What some names mean in some bundles."""

    uids: set[str] = field(default_factory=set)
    """Those that a part has met."""
    awaited: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By kind, its reading of each name that it has not met. Under None, the names that read as typed."""
    unmet: list[str] = field(default_factory=list)
    """The names that no part has met, as they were typed."""
    not_found: dict[str, str] = field(default_factory=dict)
    """The same as they are shown, each with the form in which it may be stored."""


def hashing_kind(kinds: Iterable[str]) -> str | None:
    """Name a kind whose uids are hashes. With one, a name may be the very text that must go, and is not stored."""
    return next((kind for kind in sorted(set(kinds)) if kind_named(kind).uids_are_hashes), None)


class Readings:
    """The uids that each name may be to each kind."""

    def __init__(self, inventory: Inventory, names: Iterable[str], bundles: BundleKinds) -> None:
        kinds = sorted(set(bundles.values()))
        self._hashing = hashing_kind(kinds)
        self._by_name = {name: {kind: _readings(name, kind) for kind in kinds} for name in names}
        self.uids = {uid for by_kind in self._by_name.values() for found in by_kind.values() for uid in found}
        """All of them, to search for."""
        self._tts_spellings = defaultdict[str, set[str]](set)
        if _TTS in kinds:
            wanted = set(map(_without_extension, self.uids))
            for uid in _uids_met(inventory, _versions_of(inventory, [b for b in bundles if bundles[b] == _TTS])):
                for each in (uid, whole_of(uid)):
                    if _without_extension(each) in wanted:
                        self._tts_spellings[_without_extension(each)].add(each)
            self.uids = self.uids.union(wanted, *self._tts_spellings.values())

    def settle(self, bundles: BundleKinds, met: Mapping[str, Set[str]]) -> Named:
        """Choose each name's reading in each bundle, given which of `uids` the bundle's parts have `met`."""
        named = Named()
        for name, by_kind in self._by_name.items():
            found = defaultdict[str, set[str]](set)
            for bundle, kind in bundles.items():
                found[kind] |= self._meant(by_kind[kind], kind, met.get(bundle, frozenset()))
            for kind, readings in by_kind.items():
                self._await(named, name, kind, readings, is_met=bool(found[kind]))
            named.uids.update(*found.values())
            if not any(found.values()):
                shown = _own_reading(name, *next(iter(by_kind.items()))) if len(by_kind) == 1 else name
                named.unmet.append(name)
                named.not_found[shown] = by_kind[self._hashing][0] if self._hashing else shown
        named.uids |= {uid for uids in met.values() for uid in uids if whole_of(uid) in named.uids}
        return named

    def _meant(self, readings: list[str], kind: str, met: Set[str]) -> set[str]:
        if kind == _TTS:
            return {uid for each in readings for uid in self._tts_spellings[_without_extension(each)] if uid in met}
        return set([uid for uid in readings if uid in met][:1])

    def _await(self, named: Named, name: str, kind: str, readings: list[str], *, is_met: bool) -> None:
        """Note the uids under which a name may yet land."""
        reading = _own_reading(name, kind, readings)
        bare = _without_extension(reading)
        if not is_met:
            named.awaited[None if reading == name and kind != self._hashing else kind].add(reading)
        # To `tts`, the `song.mp3` of `song.mp3.wav` would be another file.
        if bare != reading and (_without_extension(bare) == bare if kind == _TTS else not is_met):
            named.awaited[kind].add(bare)


def _readings(name: str, kind: str) -> list[str]:
    """List the uids that a name may be to a kind, the likeliest first.

    The name may have a CSV file's quotes and commas, its accents composed or apart, and its file's extension.
    """
    if not name.strip() or name != name.encode(errors="replace").decode():
        raise ConfigError(f"{name!r} cannot be a uid: it is blank, or not UTF-8.")
    typed = [name, _unquoted(name) or name]
    typed += [unicodedata.normalize(form, each) for form in ("NFC", "NFD") for each in typed]
    typed, reader = list(dict.fromkeys(typed)), kind_named(kind)
    uids = list(map(reader.uid_for, typed))
    if reader.uids_are_hashes:
        return uids
    return list(dict.fromkeys([*typed, *uids, *(() if kind == _TTS else map(stem_of, typed))]))


def _own_reading(name: str, kind: str, readings: list[str]) -> str:
    """Return the uid that a kind makes of a name just as it was typed."""
    return readings[0] if kind_named(kind).uids_are_hashes else kind_named(kind).uid_for(name)


def _without_extension(uid: str) -> str:
    file = whole_of(uid)
    return stem_of(file) + uid.removeprefix(file)


def look_up(inventory: Inventory, names: Collection[str], bundles: BundleKinds) -> dict[str, list[str]]:
    """Find what each of some names means, if anything: one uid, as each of the bundles spells it.

    Raises if a name has two meanings, or means a stretch that has no uid of its own, or is no row of its file.
    """
    leaves, found = {leaf_of(_unquoted(name)) for name in names}, defaultdict[str, dict[str, list[Target]]](dict)
    of_known_files = set[str]()
    for bundle, kind in bundles.items():
        if kind_named(kind).uids_are_hashes:
            continue
        versions = _versions_of(inventory, [bundle])
        known = Names(map(whole_of, _uids_met(inventory, versions)), _ids_in(inventory, versions), leaves=leaves)
        meant = {name: known.targets(_unquoted(name)) for name in names}
        of_known_files.update(name for name in names if meant[name])
        for name, targets in (_as_rows(inventory, bundle, meant) if kind == _TTS else meant).items():
            if targets:
                found[name][bundle] = targets
    missed = of_known_files - found.keys()
    if missed:
        raise ConfigError(
            f"{min(missed)!r} is no row of its file, to within a frame. Nothing was taken down. "
            "Name one of the rows that `prep-assets explain` lists for the file, or the file to remove all of it."
        )
    any_uid_may_have_times = any(kind == _TTS or kind_named(kind).uids_are_hashes for kind in bundles.values())
    for name in names:
        if name not in found and split_stretch(_unquoted(name)).stretch and not any_uid_may_have_times:
            raise _stretch_error(name, split_stretch(_unquoted(name)))
    return {name: _one_meaning(name, by_bundle, bundles) for name, by_bundle in found.items()}


def _as_rows(inventory: Inventory, bundle: str, meant: Mapping[str, list[Target]]) -> dict[str, list[Target]]:
    """Replace each stretch that a name means in a `tts` bundle with the uids that have its times, to within a frame."""
    files = {comparable(target.uid) for targets in meant.values() for target in targets if target.stretch}
    if not files:
        return dict(meant)
    stretches = defaultdict[str, dict[Target, Stretch]](dict)
    for row in map(split_stretch, _uids_met(inventory, _versions_of(inventory, [bundle]))):
        if row.stretch and comparable(row.uid) in files:
            stretches[comparable(row.uid)][row] = row.stretch
    layouts = [each.layout for _, each in inventory.kept_releases() if each.kind == _TTS and bundle in each.bundles]
    soundtrack = kind_named(_TTS).soundtrack(layouts[-1]) if layouts else None

    def named_by(target: Target) -> list[Target]:
        if not target.stretch:
            return [target]
        own = stretches[comparable(target.uid)]
        times = RowTimes(own.values(), soundtrack.rate_hz if soundtrack else math.inf)
        return [list(own)[number] for number in times.named_by(target.stretch)]

    return {name: [row for target in targets for row in named_by(target)] for name, targets in meant.items()}


def _one_meaning(name: str, by_bundle: Mapping[str, list[Target]], bundles: BundleKinds) -> list[str]:
    targets = {target for own in by_bundle.values() for target in own}
    plain = [own for bundle, own in by_bundle.items() if bundles[bundle] != _TTS]
    if len({(comparable(each.uid), each.stretch) for each in targets}) > 1 or any(len(own) > 1 for own in plain):
        raise AmbiguousNameError(name, targets)
    if plain and plain[0][0].stretch:
        raise _stretch_error(name, plain[0][0])
    return sorted(map(str, targets))


def _stretch_error(name: str, target: Target) -> ConfigError:
    return ConfigError(
        f"{name!r} names a stretch of {target.uid!r}, and a takedown removes whole recordings. Nothing was taken down. "
        f"Name {target.uid!r} to remove all of it, or take the stretch out of its manifest and build again."
    )


def _versions_of(inventory: Inventory, bundles: Collection[str]) -> set[PartVersion]:
    versions = {version_of(record) for record in inventory.records.values() if record}
    for _, contents in inventory.kept_releases():
        versions.update(versions_in(contents))
    return {each for each in versions if each.bundle in bundles}


def _read(inventory: Inventory, tables: Iterable[File], columns: list[str]) -> Iterator[pa.Table]:
    def read(table: File) -> pa.Table | None:
        try:
            return inventory.store.table(table, columns)
        except (MissingError, CorruptError):  # The search of its release reports that.
            return None

    return filter(None, map_ahead(read, tables, REQUESTS_AT_ONCE if inventory.store.root.remote else 1))


def _uids_met(inventory: Inventory, versions: Collection[PartVersion]) -> Iterator[str]:
    for rows in _read(inventory, {file for each in versions for file in (each.uids, each.drops)}, ["uid"]):
        yield from rows["uid"].drop_null().to_pylist()


def _ids_in(inventory: Inventory, versions: Collection[PartVersion]) -> Iterator[tuple[str, Target]]:
    for rows in _read(inventory, {each.uids for each in versions}, ["uid", "facts"]):
        having = rows.filter(pc.match_substring(rows["facts"], '"names":'))
        for uid, facts in zip(having["uid"].to_pylist(), having["facts"].to_pylist(), strict=True):
            yield from targets_in(uid, loads(facts))


def with_family(project: Project, inventory: Inventory, uids: set[str], bundles: Collection[str]) -> set[str]:
    """Add every name that a chain of family fields links to one of `uids`. Not every name is a uid."""
    fields = sorted({name for each in project.config.datasets.values() for name in each.family}) or LINEAGE
    shards = [record.shard for record in inventory.records.values() if record and record.shard]
    distinct = {shard.rows: shard for shard in shards}
    for _, contents in inventory.kept_releases():
        distinct |= {shard.rows: shard for shard in contents.shards}
    chosen = [shard for shard in distinct.values() if shard.bundle in bundles]

    neighbours = defaultdict(set)
    for links in inventory.each(lambda shard: list(_links(inventory, shard, fields)), chosen):
        for uid, name in links:
            neighbours[uid].add(name)
            neighbours[name].add(uid)
    reached, frontier = set(uids), set(uids)
    while frontier := {name for each in frontier for name in neighbours.get(each, ())} - reached:
        reached |= frontier
    return reached


def _links(inventory: Inventory, shard: Shard, fields: Sequence[str]) -> Iterable[tuple[str, str]]:
    rows = load_rows(inventory.store, [shard], fields)
    for key in fields:
        names, owners = values_of(family_column(rows, key).combine_chunks())
        pairs = zip(rows["uid"].take(owners).to_pylist(), names.cast("string").to_pylist(), strict=True)
        yield from ((uid, name) for uid, name in pairs if name)
