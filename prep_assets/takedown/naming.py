"""Turns what a user names in a takedown into uids.

Most names are a uid or its file, and `Readings` settles those from the one search that a takedown makes anyway. Any
other, such as a longer path or a manifest's id, goes to `look_up`, which reads every uid and asks `records.names`.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.audio.names import tidy
from prep_assets.backends import Location
from prep_assets.backends.base import REQUESTS_AT_ONCE, map_ahead
from prep_assets.config.fields import family_column, load_rows
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError, CorruptError, MissingError, abbreviate
from prep_assets.inputs.json import loads
from prep_assets.inputs.text import read_text
from prep_assets.kinds import kind_named
from prep_assets.records.join import targets_in
from prep_assets.records.names import (
    AmbiguousNameError,
    Names,
    Target,
    comparable,
    leaf_of,
    split_stretch,
    stem_of,
)
from prep_assets.release.rules import LINEAGE
from prep_assets.store import sql
from prep_assets.store.exclusions import whole_of
from prep_assets.store.format import File, Shard
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import values_of
from prep_assets.takedown.search import PartVersion, versions_of

_HEADERS = ("id", "ids", "uid", "uids")
_NAMED_BY_FILE = ("audio", "speakers")
_TTS = "tts"
"""The kind whose uids are spelled as its records have them: with any extension or none, and with a stretch's times."""

_NEAREST = """
    SELECT uid FROM met ORDER BY
    jaro_similarity(lower(uid), ?) + jaro_similarity(lower(regexp_extract(uid, '[^/]*$')), ?) DESC, uid LIMIT 1
"""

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
    meanings: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """For each name, the uids that it was met as, or else may land as."""
    awaited: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By kind, its reading of each name that it has not met. Under None, the names that read as typed."""
    unmet: dict[str, str] = field(default_factory=dict)
    """The names that no part has met, as they were typed, each as it is shown."""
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
            for uid in _uids_met(inventory, versions_of(inventory, {b for b in bundles if bundles[b] == _TTS})):
                for each in (uid, whole_of(uid)):
                    if _without_extension(each) in wanted:
                        self._tts_spellings[_without_extension(each)].add(each)
            self.uids = self.uids.union(wanted, *self._tts_spellings.values())

    def settle(self, names: Iterable[str], bundles: BundleKinds, met: Mapping[str, Set[str]]) -> Named:
        """Choose the reading of some of the names in each bundle, given which of `uids` its parts have `met`."""
        named = Named()
        for name in names:
            by_kind, found = self._by_name[name], defaultdict[str, set[str]](set)
            for bundle, kind in bundles.items():
                found[kind] |= self._meant(by_kind[kind], kind, met.get(bundle, frozenset()))
            for kind, readings in by_kind.items():
                self._await(named, name, kind, readings, is_met=bool(found[kind]))
            named.uids.update(*found.values())
            named.meanings[name].update(*found.values())
            if not any(found.values()):
                shown = _own_reading(name, *next(iter(by_kind.items()))) if len(by_kind) == 1 else name
                named.unmet[name] = shown
                named.not_found[shown] = by_kind[self._hashing][0] if self._hashing else shown
        named.uids |= {uid for uids in met.values() for uid in uids if whole_of(uid) in named.uids}
        return named

    def _meant(self, readings: list[str], kind: str, met: Set[str]) -> set[str]:
        if kind == _TTS:
            return {uid for each in readings for uid in self._tts_spellings[_without_extension(each)] if uid in met}
        return next(({uid} for uid in readings if uid in met), set())

    def _await(self, named: Named, name: str, kind: str, readings: list[str], *, is_met: bool) -> None:
        """Note the uids under which a name may yet land."""
        reading = _own_reading(name, kind, readings)
        bare, awaited = _without_extension(reading), []
        if not is_met:
            awaited.append((None if reading == name and kind != self._hashing else kind, reading))
        # To `tts`, the `song.mp3` of `song.mp3.wav` would be another file.
        may_land_bare = _without_extension(bare) == bare if kind == _TTS else not is_met
        if bare != reading and may_land_bare:
            awaited.append((kind, bare))
        for reader, uid in awaited:
            named.awaited[reader].add(uid)
            named.meanings[name].update(() if kind_named(kind).uids_are_hashes else [uid])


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


def look_up(
    project: Project, inventory: Inventory, names: Collection[str], bundles: BundleKinds
) -> dict[str, list[Target]]:
    """Find what each of some names means, if anything: one uid or stretch, as each of the bundles spells it.

    Raises if a name has two meanings.
    """
    leaves, found = {leaf_of(_unquoted(name)) for name in names}, defaultdict[str, dict[str, list[Target]]](dict)
    for bundle, kind in bundles.items():
        if kind_named(kind).uids_are_hashes:
            continue
        versions = versions_of(inventory, {bundle})
        known = Names(map(whole_of, _uids_met(inventory, versions)), _ids_in(inventory, versions), leaves=leaves)
        for name in names:
            if targets := known.targets(_unquoted(name)):
                found[name][bundle] = targets
    by_path = {name: _as_path(project, name, found.get(name, {}), bundles) for name in names}
    meanings = {name: targets for name, targets in by_path.items() if targets}
    return meanings | {name: _one_meaning(name, own, bundles) for name, own in found.items() if name not in meanings}


def _as_path(project: Project, name: str, found: Mapping[str, list[Target]], bundles: BundleKinds) -> list[Target]:
    """Read a name as a path from the working folder into a bundle whose uids are its files, built or not.

    A file that is there means itself, and never another with the same last step. Raises if a second bundle has its uid,
    or if it lies only in other bundles than those given.
    """
    typed = _unquoted(name)
    if "/" not in typed and "\\" not in typed:
        return []
    whole = typed if "://" in typed else os.path.abspath(tidy(typed))
    inside = {}
    for bundle, kind in project.bundles.items():
        folder = (str(kind.root) if kind.root.remote else os.path.abspath(str(kind.root))).rstrip("/") + "/"
        if kind.options.kind in _NAMED_BY_FILE and whole.startswith(folder):
            below = whole.removeprefix(folder)
            if not found or (kind.root / below).stat():
                inside[bundle] = below
    homes = {bundle: below for bundle, below in inside.items() if bundle in bundles}
    if inside and found and not homes:
        raise ConfigError(
            f"{name!r} is a file of {min(inside)}, and not of {min(found)}. Give it with --bundle {min(inside)}. "
            "Nothing was taken down."
        )
    if not homes:
        return []
    if len(set(homes.values())) > 1:
        raise ConfigError(
            f"{name!r} has another uid in each of {abbreviate(sorted(homes))}, whose folders are nested. Run this "
            "once for each, with --bundle. Nothing was taken down."
        )
    home = min(homes)
    for other in sorted(found.keys() - homes.keys()):
        if any(comparable(each.uid) == comparable(homes[home]) for each in found[other]):
            raise ConfigError(
                f"{name!r} is a file of {home}, and {other} has the uid {found[other][0].uid!r} too. Add "
                f"--bundle {home}, or give the uid alone to take both. Nothing was taken down."
            )
    return [Target(homes[home])]


def _one_meaning(name: str, by_bundle: Mapping[str, list[Target]], bundles: BundleKinds) -> list[Target]:
    targets = {target for own in by_bundle.values() for target in own}
    plain = [own for bundle, own in by_bundle.items() if bundles[bundle] != _TTS]
    if len({(comparable(each.uid), each.stretch) for each in targets}) > 1 or any(len(own) > 1 for own in plain):
        raise AmbiguousNameError(name, targets)
    return sorted((each if each.stretch else split_stretch(each.uid) for each in targets), key=str)


def as_target(name: str, bundles: BundleKinds) -> Target:
    """Split the times off a name, unless it can only be a line of text."""
    target = split_stretch(_unquoted(name))
    if not target.stretch or all(kind_named(kind).uids_are_hashes for kind in bundles.values()):
        return Target(name)
    if target.stretch.end is not None and target.stretch.end <= target.stretch.start:
        raise ConfigError(f"{name!r} does not end after it starts. Write the start and the end, in seconds.")
    return target


def nearest_uids(inventory: Inventory, names: Iterable[str], bundles: BundleKinds) -> dict[str, str]:
    """Find the uid that is most like each name, as a whole or by its last step."""
    versions = versions_of(inventory, {name for name, kind in bundles.items() if not kind_named(kind).uids_are_hashes})
    nearest = dict[str, str]()
    with sql.database() as db:
        sql.load(db, "met", pa.schema({"uid": pa.string()}), _read(inventory, {v.uids for v in versions}, ["uid"]))
        for name in names:
            spelled = [stem_of(_unquoted(name)).lower(), leaf_of(_unquoted(name)).lower()]
            for (uid,) in db.execute(_NEAREST, spelled).fetchall():
                nearest[name] = uid
    return nearest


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
