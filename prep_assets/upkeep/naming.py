"""From what a user names in a takedown to uids: typed or listed in a file, in each kind's spelling, and their kin."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from prep_assets.errors import ConfigError
from prep_assets.format import Shard
from prep_assets.inputs.text import read_text
from prep_assets.kinds import kind_named
from prep_assets.project import Project
from prep_assets.release.fields import column_for, load_rows
from prep_assets.release.leakage import LINEAGE
from prep_assets.storage import Location
from prep_assets.tables import values_of
from prep_assets.upkeep.inventory import Inventory

_HEADERS = ("id", "ids", "uid", "uids")


def read_names(file: Location) -> list[str]:
    """One to a line. A spreadsheet's heading and empty rows are skipped."""
    lines = re.split(r"[\r\n]", read_text(file.read(), str(file)))
    names = [line.strip() for line in lines if _unquoted(line)]
    return names[1:] if names and _unquoted(names[0]).lower() in _HEADERS else names


def _unquoted(name: str) -> str:
    name = name.strip().rstrip(",;\t ")
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def kinds_by_bundle(project: Project, inventory: Inventory) -> dict[str, str]:
    """Also for the bundles that have left the settings and are still in a release."""
    settings = (listed.release.settings["bundles"] for listed in inventory.releases if listed.release)
    past = {name: str(options["kind"]) for bundles in settings for name, options in bundles.items()}
    return past | {name: kind.options.kind for name, kind in project.bundles.items()}


def readings(name: str, kind: str) -> list[str]:
    """The uids that a name may mean to a kind: as it stands, or else without the quotes and commas of a CSV file."""
    if not name.strip() or name != name.encode(errors="replace").decode():
        raise ConfigError(f"{name!r} cannot be a uid: it is blank, or not UTF-8.")
    return [kind_named(kind).uid_for(spelling) for spelling in dict.fromkeys([name, _unquoted(name) or name])]


def with_family(project: Project, inventory: Inventory, uids: set[str], bundle: str | None) -> set[str]:
    """`uids`, and every name that a chain of family fields links to one, either way. Not every name is a uid."""
    fields = sorted({field for each in project.config.datasets.values() for field in each.family}) or LINEAGE
    shards = [record.shard for record in inventory.records.values() if record and record.shard]
    distinct = {shard.rows: shard for shard in shards}
    for listed in inventory.releases:
        if not listed.removed and (contents := inventory.contents(listed)):
            distinct |= {shard.rows: shard for shard in contents.shards}
    chosen = [shard for shard in distinct.values() if bundle in (None, shard.bundle)]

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
    rows = load_rows(inventory.store, [shard], 0, fields)
    for field in fields:
        names, owners = values_of(column_for(rows, field).combine_chunks())
        pairs = zip(rows["uid"].take(owners).to_pylist(), names.cast("string").to_pylist(), strict=True)
        yield from ((uid, name) for uid, name in pairs if name)
