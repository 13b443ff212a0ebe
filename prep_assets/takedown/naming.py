"""From what a user names in a takedown to uids: typed or listed in a file, in each kind's spelling, and their kin."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from functools import partial

from prep_assets.backends import Location
from prep_assets.config.fields import family_column, load_rows
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError, CorruptError, MissingError
from prep_assets.inputs.text import read_text
from prep_assets.kinds import kind_named
from prep_assets.kinds.reading import Readable
from prep_assets.release.rules import LINEAGE
from prep_assets.store.exclusions import whole_of
from prep_assets.store.format import File, Shard
from prep_assets.store.inventory import Inventory
from prep_assets.store.tables import values_of
from prep_assets.takedown.search import version_of, versions_in

_HEADERS = ("id", "ids", "uid", "uids")


def read_names(file: Location) -> list[str]:
    """Read a file of names, one to a line. A spreadsheet's heading and empty rows are skipped."""
    lines = re.split(r"[\r\n]", read_text(file.read(), str(file)))
    names = [line.strip() for line in lines if _unquoted(line)]
    return names[1:] if names and _unquoted(names[0]).lower() in _HEADERS else names


def _unquoted(name: str) -> str:
    name = name.strip().rstrip(",;\t ")
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def readings(name: str, kind: str) -> list[str]:
    """List the uids that a name may mean to a kind: as it stands, or without a CSV file's quotes and commas.

    After those come the same with their accents composed, and decomposed as macOS has them in file names. Last
    come the spellings themselves, since a uid may look like a file's name, as that of `song.mp3.wav` does.
    """
    if not name.strip() or name != name.encode(errors="replace").decode():
        raise ConfigError(f"{name!r} cannot be a uid: it is blank, or not UTF-8.")
    spellings = [name, _unquoted(name) or name]
    spellings += [unicodedata.normalize(form, each) for form in ("NFC", "NFD") for each in spellings]
    reading = kind_named(kind)
    uids = [reading.uid_for(spelling) for spelling in spellings]
    return list(dict.fromkeys(uids if reading.uids_are_hashes else [*uids, *spellings]))


def with_family(project: Project, inventory: Inventory, uids: set[str], bundles: Collection[str]) -> set[str]:
    """Add every name that a chain of family fields links to one of `uids`. Not every name is a uid."""
    fields = sorted({field for each in project.config.datasets.values() for field in each.family}) or LINEAGE
    shards = [record.shard for record in inventory.records.values() if record and record.shard]
    distinct = {shard.rows: shard for shard in shards}
    for listed in inventory.releases:
        if not listed.removed and (contents := inventory.contents(listed)):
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
    for field in fields:
        names, owners = values_of(family_column(rows, field).combine_chunks())
        pairs = zip(rows["uid"].take(owners).to_pylist(), names.cast("string").to_pylist(), strict=True)
        yield from ((uid, name) for uid, name in pairs if name)


class Spellings:
    """The spellings that parts have met of some uids. Only the parts of kinds with a `canonical_uid` are read."""

    def __init__(self, inventory: Inventory, kinds: Mapping[str, str], uids: Set[str]) -> None:
        self._inventory, self._met = inventory, defaultdict[tuple[str, str], set[str]](set)
        for kind in set(kinds.values()):
            canonical = kind_named(kind).canonical_uid
            if canonical.__code__ is Readable.canonical_uid.__code__:
                continue
            tables = self._tables_of({bundle for bundle, its_kind in kinds.items() if its_kind == kind})
            for found in inventory.each(partial(self._look_in, kind, set(map(canonical, uids))), tables):
                for uid in found:
                    self._met[kind, canonical(uid)].add(uid)

    def of(self, uids: Iterable[str], kind: str) -> set[str]:
        canonical = kind_named(kind).canonical_uid
        return {each for uid in uids for each in self._met.get((kind, canonical(uid)), ())}

    def all(self) -> set[str]:
        return set[str]().union(*self._met.values())

    def _tables_of(self, bundles: set[str]) -> set[File]:
        versions = {version_of(record) for record in self._inventory.records.values() if record}
        for listed in self._inventory.releases:
            if not listed.removed and (contents := self._inventory.contents(listed)):
                versions.update(versions_in(contents))
        return {file for each in versions if each.bundle in bundles for file in (each.uids, each.drops)}

    def _look_in(self, kind: str, wanted: set[str], table: File) -> set[str]:
        try:
            uids = self._inventory.store.table(table, ["uid"])["uid"].drop_null().to_pylist()
        except (MissingError, CorruptError):  # The search of its release reports that.
            return set()
        canonical = kind_named(kind).canonical_uid
        return {uid for uid in {*uids, *map(whole_of, uids)} if canonical(uid) in wanted}
