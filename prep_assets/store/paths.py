"""Every path in the store, relative to its root. No other module spells or parses one."""

import re
from typing import NamedTuple

from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets.store.hashing import digest

BUNDLES, DATASETS, TAKEDOWNS, LEASES = "bundles", "datasets", "takedowns", "leases"
ENCODED = "encoded"
PURGES = f"{TAKEDOWNS}/purges"
TAKEDOWN_LIST = f"{TAKEDOWNS}/list/takedowns.json"
PULLED = "pulled.json"
"""Marks a store that `pull` made."""
RESERVE = "reserve"
"""Holds a little of the disk for a takedown."""
KNOWN_BUNDLES = f"{TAKEDOWNS}/known-bundles.json", f"{TAKEDOWNS}/copies/known-bundles.json"
"""Among the takedowns, and stored twice as they are, since they follow their bundles by it."""
FAILED = "failed"
"""The label of a part's failure. That of its record is a hash, or the name of the last stage that ran."""

_HASH = "[0-9a-f]{32}"
_OLD_CACHES = (
    rf"bundles/[^/]+/(manifest/index|screening|scores/copies/{_HASH})\.json|datasets/[^/]+/(cache|matches)\.json"
)
"""Where formats 1 and 2 kept their caches. Nothing reads them, and `gc` and a purge remove them."""
ROLES = {
    "data": rf"(bundles|datasets)/[^/]+/(shards|stages|index|manifest|scores|cached)/{_HASH}\.[a-z.]+",
    "failure": rf"bundles/[^/]+/parts/[^/.]+\.{_HASH}\.{FAILED}\.json",
    "part": rf"bundles/[^/]+/parts/[^/.]+\.{_HASH}\.\w+\.json",
    "cache": rf"(bundles|datasets)/[^/]+/caches/[a-z_]+(\.{_HASH})?\.json",
    "encoding": rf"encoded/{_HASH}/[0-9a-f]{{2}}/{_HASH}(\.{_HASH})?\.bin",
    "ledger": rf"bundles/[^/]+/ledgers/[^/.]+\.{_HASH}\.json",
    "sightings": r"bundles/[^/]+/sightings/[^/.]+\.json",
    "keys": rf"bundles/[^/]+/keys/{_HASH}\.{_HASH}\.{_HASH}\.bin",
    "release": r"datasets/[^/]+/releases/\d+\.json",
    "tombstone": r"datasets/[^/]+/releases/\d+\.tombstone\.json",
    "pin": r"datasets/[^/]+/releases/\d+\.pin",
    "hold": r"datasets/[^/]+/releases/\d+\.\d+\.rollback",
    "end_of_hold": r"datasets/[^/]+/releases/\d+\.ended",
    "void": r"datasets/[^/]+/releases/\d+\.void",
    "settled": r"datasets/[^/]+/settled\.json",
    "export": rf"datasets/[^/]+/exports/{_HASH}\.json",
    "report": r"datasets/[^/]+/reports/\d+\.html",
    "takedown": rf"takedowns/(copies/)?{_HASH}\.json",
    "takedown_list": re.escape(TAKEDOWN_LIST),
    "known_bundles": r"takedowns/(copies/)?known-bundles\.json",
    "sketches": rf"takedowns/sketches/(copies/)?{_HASH}\.json",
    "leftover": rf".*/{re.escape(TEMPORARY_PREFIX)}\w+|{_OLD_CACHES}",
}
_ROLE = re.compile("|".join(f"(?P<{role}>{pattern})" for role, pattern in ROLES.items()))


class OwnerPaths:
    """The folder of a bundle or a dataset."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.cached = f"{folder}/cached"
        """For the files that only caches name."""

    def cache(self, name: str, key: str | None = None) -> str:
        """Return the path of a `Cache`, whose `name` is lower-case letters and underscores.

        `gc` keeps a cache while its bundle or dataset is in the settings. A cache that serves a single setting, such
        as one score table, has a `key`, and stays only while `Planner.keyed_caches` lists it.
        """
        suffix = "" if key is None else "." + digest(key.encode("utf-8", "surrogatepass"))
        return f"{self.folder}/caches/{name}{suffix}.json"


class BundlePaths(OwnerPaths):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.manifest = f"{folder}/manifest"
        self.parts = f"{folder}/parts"
        self.scores = f"{folder}/scores"
        self.stages = f"{folder}/stages"
        self.shards = f"{folder}/shards"
        self.keys = f"{folder}/keys"
        self.sightings = f"{folder}/sightings"

    def record(self, part: str, build_key: str, label: str) -> str:
        return f"{self.parts}/{self.record_prefix(part)}{build_key}.{label}.json"

    def record_prefix(self, part: str) -> str:
        """Return how the names of one part's records start, whatever their build keys."""
        return f"{slug(part)}."

    def score_copy(self, source: str) -> str:
        return self.cache("scores", source)

    def keys_file(self, tokens_hash: str, segments_hash: str, recipe: str) -> str:
        return f"{self.keys}/{tokens_hash}.{segments_hash}.{recipe}.bin"

    def sightings_in(self, part: str) -> str:
        return f"{self.sightings}/{slug(part)}.json"

    def ledger(self, part: str, build_key: str) -> str:
        return f"{self.folder}/ledgers/{slug(part)}.{build_key}.json"


class DatasetPaths(OwnerPaths):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.index = f"{folder}/index"
        self.releases = f"{folder}/releases"
        self.index_cache = self.cache("index")
        self.match_cache = self.cache("matches", "similar")
        self.up_to_date = f"{folder}/settled.json"

    def release(self, number: int) -> str:
        return f"{self.releases}/{number:06d}.json"

    def tombstone(self, number: int) -> str:
        return f"{self.releases}/{number:06d}.tombstone.json"

    def pin(self, number: int) -> str:
        return f"{self.releases}/{number:06d}.pin"

    def hold(self, number: int, rollback_to: int) -> str:
        return f"{self.releases}/{number:06d}.{rollback_to:06d}.rollback"

    def end_of_hold(self, number: int) -> str:
        return f"{self.releases}/{number:06d}.ended"

    def void(self, number: int) -> str:
        return f"{self.releases}/{number:06d}.void"

    def intent(self, lease: str, number: int) -> str:
        """Return the path at which the holder of a lease announces a release."""
        return f"{LEASES}/{stem(lease)}.{self.folder.rpartition('/')[2]}.{number:06d}.intent"

    def report(self, number: int) -> str:
        return f"{self.folder}/reports/{number:06d}.html"

    def export_note(self, key: str) -> str:
        return f"{self.folder}/exports/{key}.json"


def bundle(name: str) -> BundlePaths:
    return BundlePaths(f"{BUNDLES}/{slug(name)}")


def dataset(name: str) -> DatasetPaths:
    return DatasetPaths(f"{DATASETS}/{slug(name)}")


def encoder(key: str) -> str:
    return f"{ENCODED}/{key}"


def encoding(key: str, content: str, rows: str | None = None) -> str:
    """Return the path of what the step with this key made of the file with this hash: of all of it, or of `rows`."""
    return f"{encoder(key)}/{content[:2]}/{content}{f'.{rows}' if rows else ''}.bin"


def checkpoint(key: str, content: str) -> str:
    """Return the path of what a step has made of a file so far."""
    return encoding(key, content, "0" * 32)


def is_of_rows(encoding: str) -> bool:
    return encoding.rpartition("/")[2].count(".") > 1


def takedown_copies(key: str) -> tuple[str, str]:
    return f"{TAKEDOWNS}/{key}.json", f"{TAKEDOWNS}/copies/{key}.json"


def purge(key: str) -> str:
    return f"{PURGES}/{key}.json"


def is_purge(path: str) -> bool:
    return re.fullmatch(rf"{PURGES}/{_HASH}\.json", path) is not None


def sketch_copies(name: str) -> tuple[str, str]:
    return f"{TAKEDOWNS}/sketches/{name}.json", f"{TAKEDOWNS}/sketches/copies/{name}.json"


def receipt(created: str) -> str:
    return f"{TAKEDOWNS}/receipts/{created[:26].replace(':', '')}.json"


def lease(key: str) -> str:
    return f"{LEASES}/{key}.json"


def renewal(lease: str) -> str:
    return f"{LEASES}/{stem(lease)}.renewal"


def parse_intent(path: str) -> tuple[DatasetPaths, int] | None:
    """Return the dataset and the number that an announcement names. Any other file gives None."""
    found = re.fullmatch(rf"{LEASES}/\w+\.([^/.]+)\.(\d+)\.intent", path)
    return (DatasetPaths(f"{DATASETS}/{found[1]}"), int(found[2])) if found else None


def discovered(key: str) -> str:
    return f"discovered/{key}.json"


def slug(name: str) -> str:
    """Make a file name of any name. Distinct names get distinct slugs, also where letter case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:40]
    return f"{readable}~{digest(name.encode('utf-8', 'surrogatepass'))[:12]}"


class RecordName(NamedTuple):
    part_slug: str
    build_key: str
    label: str


def parse_record(path: str) -> RecordName | None:
    """Read the name of a part's record or failure. Any other file gives None."""
    *fields, extension = path.rpartition("/")[2].split(".")
    return RecordName(*fields) if len(fields) == 3 and extension == "json" else None


def parse_hold(path: str) -> tuple[int, int]:
    """Return the release that is held, and the one that was rolled back to."""
    number, rollback_to, _ = path.rpartition("/")[2].split(".")
    return int(number), int(rollback_to)


def is_only_cached(path: str) -> bool:
    """Say whether a data file lies in a folder whose files no part or release names."""
    return parent(path).rpartition("/")[2] in ("cached", "manifest", "scores")


def has_key(cache: str) -> bool:
    """Say whether the path of a cache was made with a key."""
    return cache.rpartition("/")[2].count(".") > 1


def sources_of_keys(path: str) -> list[str]:
    """Return the hashes of the files that a file of keys was made from."""
    return path.rpartition("/")[2].split(".")[:2]


def stem(path: str) -> str:
    """Return a file's name up to its first dot: a hash, a key or a release number."""
    return path.rpartition("/")[2].partition(".")[0]


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def owner(path: str) -> str:
    """Return the folder of the bundle, dataset or encoder that a path lies in."""
    return "/".join(path.split("/")[:2])


def role_of(path: str) -> str | None:
    """Say which of `ROLES` a file has, or None if it does not bear a name of ours."""
    found = _ROLE.fullmatch(path)
    return found.lastgroup if found else None
