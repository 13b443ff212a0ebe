"""Finds the same data under other uids: exact copies that a release dropped, and near copies anywhere in the store.

Only what is like a named uid itself is a near copy. A chain would lead through a medley to songs that nobody named.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from prep_assets import similar
from prep_assets.config.project import Project
from prep_assets.engine.identities import released_bundles
from prep_assets.errors import ConfigError, CorruptError, MissingError, PrepError
from prep_assets.kinds import kind_named
from prep_assets.kinds.reading import Soundtrack
from prep_assets.release.recordings import Recordings, TokenShard
from prep_assets.similar.keys import recording_keys
from prep_assets.similar.sketches import sketch_of
from prep_assets.store import Store
from prep_assets.store.exclusions import ALL_OF_IT, ROUNDING_S
from prep_assets.store.format import Contents, File, Release
from prep_assets.store.index import read_files, read_pieces
from prep_assets.store.inventory import Inventory
from prep_assets.store.sketches import Sketch
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import BundleId, NearCopy, Times
from prep_assets.takedown.search import Holders, contents_of, versions_in

_COPY_REASONS = ["duplicate", "leakage"]
_FRAMES_AT_ONCE = 50_000
"""Of the named uids, which are searched for together in one pass over all keys."""

Originals = Mapping[str, Mapping[str, Set[Times]]]
"""By bundle and uid, the times to search for."""


def dropped_copies(inventory: Inventory, holders: Holders, uids: Mapping[BundleId, Set[str]]) -> set[str]:
    """Name the bundles in which a newest release dropped an exact copy of one of `uids`.

    Where a dataset is rolled back, the releases that it may go back to count too.
    """
    newest = (listed for listed in inventory.releases if listed.newest)
    rolled_back = {listed.folder for listed in newest if listed.release and listed.release.rollback_to}
    bundles = set[str]()
    for listed in holders.releases:
        contents = inventory.contents(listed) if listed.newest or listed.folder in rolled_back else None
        if listed.release and contents:
            named = {name: uids.get(bundle, frozenset()) for name, bundle in released_bundles(listed.release).items()}
            bundles.update(_bundles_with_copies(inventory, contents, holders, named))
    return bundles


def _bundles_with_copies(
    inventory: Inventory, contents: Contents, holders: Holders, uids: Mapping[str, Set[str]]
) -> Iterator[str]:
    store, duplicates = inventory.store, _dropped_as_copies(inventory.store, contents)
    if not duplicates:
        return
    parts = {(version.bundle, version.part): version for version in versions_in(contents)}
    indexed = _still_indexed(store, contents, duplicates, uids)
    originals = {
        content
        for place, version in parts.items()
        if version in holders.versions
        for uid, content in contents_of(store, version, uids[version.bundle])
        if uid not in duplicates.get(place, ()) or (*place, uid) in indexed
    }
    places = list(duplicates) if originals else []
    found = inventory.each(lambda place: contents_of(store, parts[place], duplicates[place]), places)
    for (bundle, _), pairs in zip(places, found, strict=True):
        if any(content in originals for _, content in pairs):
            yield bundle


def _dropped_as_copies(store: Store, contents: Contents) -> dict[tuple[str, str], set[str]]:
    """Return the uids of which a release dropped any row as a duplicate or a leak, by bundle and part."""
    dropped = defaultdict(set)
    try:
        for rows in read_files(store, contents.drops, ["bundle", "part", "uid", "reason"]):
            for row in rows.filter(among(rows["reason"], _COPY_REASONS)).to_pylist():
                dropped[row["bundle"], row["part"]].add(row["uid"])
    except (MissingError, CorruptError):  # The search of its release reports that.
        return {}
    return dropped


def _still_indexed(
    store: Store, contents: Contents, dropped: Mapping[tuple[str, str], set[str]], named: Mapping[str, Set[str]]
) -> set[tuple[str, str, str]]:
    """Find the bundle, part and uid of each `named` uid that had some rows `dropped`, and has others in the index."""
    uids = {uid for (bundle, _), own in dropped.items() for uid in own if uid in named.get(bundle, ())}
    pieces = [piece for split in contents.splits.values() for piece in split.pieces] if uids else []
    found = set()
    try:
        for rows in read_pieces(store, pieces, ["shard", "uid"]):
            for row in rows.filter(among(rows["uid"], uids)).to_pylist():
                shard = contents.shards[row["shard"]]
                found.add((shard.bundle, shard.part, row["uid"]))
    except (MissingError, CorruptError):  # Any of them may be in it, and no copy must take its place.
        return {(*place, uid) for place, own in dropped.items() for uid in own & uids}
    return found


def dropped_near_copies(inventory: Inventory, holders: Holders) -> dict[str, dict[str, NearCopy]]:
    """Find, by bundle, the uids that a newest release dropped as near copies of those it kept and `holders` met.

    Only the shards in which it dropped any are searched.
    """
    copies, holding = defaultdict[str, dict[str, NearCopy]](dict), {version.rows for version in holders.versions}
    for listed in holders.releases:
        contents = inventory.contents(listed) if listed.newest else None
        if not (listed.release and contents and _compares_sound(listed.release)):
            continue
        dropped = _dropped_as_copies(inventory.store, contents)
        uids = {(bundle, uid) for (bundle, _), own in dropped.items() for uid in own}
        shards = [each for each in _shards_of(contents) if each.rows in holding or (each.bundle, each.part) in dropped]
        indexed = _still_indexed(inventory.store, contents, dropped, holders.met)
        gone = uids - {(bundle, uid) for bundle, _, uid in indexed}
        kept = {
            bundle: {uid: {ALL_OF_IT} for uid in met if (bundle, uid) not in gone}
            for bundle, met in holders.met.items()
        }
        recordings = Recordings(inventory.store, shards if dropped else [], write=False)
        with suppress(MissingError, CorruptError):
            for queries in _batches(_queries(recordings, holding, kept)):
                for bundle, uid, copy in _search(recordings, queries):
                    if (bundle, uid) in uids and uid not in holders.met.get(bundle, ()):
                        copies[bundle][uid] = copy
    return copies


def _compares_sound(release: Release) -> bool:
    settings = release.settings["dataset"]
    return "similar" in (settings.get("dedupe") or ()) or bool(settings.get("leakage_by"))


class NearCopies(NamedTuple):
    by_bundle: dict[str, dict[str, NearCopy]]
    sketches: set[Sketch]
    """Of the originals that have enough sound in the store."""


class _Query(NamedTuple):
    uid: str
    tokens: similar.Tokens
    start: int


def near_copies(
    project: Project,
    inventory: Inventory,
    holders: Holders,
    originals: Originals,
    workers: int | None,
    *,
    write: bool,
) -> NearCopies:
    """Search for `originals`. With `write`, any keys that are made are kept."""
    found, holding = NearCopies(defaultdict(dict), set()), {version.rows for version in holders.versions}
    shards = _all_shards(project, inventory)
    if holding and not any(shard.rows in holding for shard in shards):
        bundle = min(version.bundle for version in holders.versions)
        kind = f"is of the kind {project.bundles[bundle].options.kind}" if bundle in project.bundles else "has none"
        raise ConfigError(
            f"--similar compares tokens of sound, and {bundle!r} {kind}. Leave it out: it works for `audio`, `tokens` "
            "and `tts`. Nothing was taken down."
        )
    for rate_hz in sorted({shard.soundtrack.rate_hz for shard in shards if shard.rows in holding}):
        alike = [shard for shard in shards if shard.soundtrack.rate_hz == rate_hz]
        recordings = Recordings(project.store, alike, write=write)
        if write:
            recordings.store_missing_keys(workers)
        for queries in _batches(_queries(recordings, holding, originals)):
            for query in queries:
                if hashes := sketch_of(query.tokens).tobytes():
                    found.sketches.add(Sketch(query.uid, rate_hz, query.start, hashes))
            for bundle, uid, copy in _search(recordings, queries):
                best = found.by_bundle.get(bundle, {}).get(uid)
                if uid not in holders.met.get(bundle, ()) and not (best and best.score >= copy.score):
                    found.by_bundle[bundle][uid] = copy
    return found


def _shards_of(contents: Contents) -> list[TokenShard]:
    """List a release's shards, if they are tokens of sound."""
    kind = kind_named(contents.kind)
    main, soundtrack = kind.arrays_stored[0], kind.soundtrack(contents.layout)
    if not soundtrack:
        return []
    return [
        TokenShard.of(each, main, contents.bundles[each.bundle].parts[each.part], soundtrack)
        for each in contents.shards
    ]


def _all_shards(project: Project, inventory: Inventory) -> list[TokenShard]:
    """List each version of each part that has tokens. A release says how to read it, if the settings no longer can."""
    shards, readings = set[TokenShard](), dict[str, tuple[str, Soundtrack | None]]()
    for _, contents in inventory.kept_releases():
        kind = kind_named(contents.kind)
        readings |= dict.fromkeys(contents.bundles, (kind.arrays_stored[0], kind.soundtrack(contents.layout)))
        shards.update(_shards_of(contents))
    records = [record for record in inventory.records.values() if record]
    for name in {record.bundle for record in records} & project.bundles.keys():
        bundle = project.bundles[name]
        try:
            readings[name] = bundle.arrays_stored[0], bundle.soundtrack(bundle.layout())
        except PrepError:
            if name not in readings:
                raise
    for record in records:
        main, soundtrack = readings.get(record.bundle, ("", None))
        if record.shard and soundtrack:
            shards.add(TokenShard.of(record.shard, main, record.tables, soundtrack))
    return sorted(shards, key=lambda shard: (shard.keys_path, shard.rows.path))


def _queries(recordings: Recordings, holding: Set[File | None], originals: Originals) -> Iterator[_Query]:
    """Yield the tokens of the `originals`, which lie in the shards whose rows are among `holding`."""
    for number, shard in enumerate(recordings.shards):
        if shard.rows in holding:
            rows = recordings.store.table(shard.rows, ["item", "uid"])
            named = rows.filter(among(rows["uid"], originals[shard.bundle].keys())).to_pylist()
            for item, uid in dict.fromkeys((row["item"], row["uid"]) for row in named):
                tokens, first = recordings.tokens(number, item), recordings.start(number, item)
                for times in _unbroken(originals[shard.bundle][uid]):
                    start, stop = (
                        None if each is None else max(round(each * shard.soundtrack.rate_hz) - first, 0)
                        for each in times
                    )
                    if len(tokens[start:stop]):
                        yield _Query(uid, tokens[start:stop], first + (start or 0))


def _unbroken(times: Iterable[Times]) -> list[Times]:
    """Join the times that touch or overlap."""
    runs = list[Times]()
    for start, end in sorted(times, key=lambda each: each[0]):
        if not runs or (runs[-1][1] is not None and start > runs[-1][1] + ROUNDING_S):
            runs.append((start, end))
        else:
            first, last = runs.pop()
            runs.append((first, None if last is None or end is None else max(last, end)))
    return runs


def _batches(queries: Iterator[_Query]) -> Iterator[list[_Query]]:
    batch, frames = list[_Query](), 0
    for query in queries:
        batch.append(query)
        frames += len(query.tokens)
        if frames >= _FRAMES_AT_ONCE:
            yield batch
            batch, frames = [], 0
    if batch:
        yield batch


class _Candidates:
    """The shards, with only the keys that some queries may have, so that all are read once for all of those."""

    def __init__(self, recordings: Recordings, queries: list[_Query]) -> None:
        self._recordings, self.held = recordings, dict[str, similar.Keys]()
        wanted = np.zeros(1 << 27, bool)
        for query in queries:
            wanted[recording_keys(query.tokens, sample=False)["key"] >> 5] = True
        for number in range(len(recordings.shards)):
            keys = recordings.keys(number)
            self.held[str(number)] = keys[wanted[keys["key"] >> 5]]

    def keys(self, part: str) -> similar.Keys:
        return self.held[part]

    def tokens(self, part: str, recording: int) -> similar.Tokens:
        return self._recordings.tokens(int(part), recording)


def _search(recordings: Recordings, queries: list[_Query]) -> Iterator[tuple[str, str, NearCopy]]:
    candidates = _Candidates(recordings, queries)
    for query in queries:
        for (part, item), offset, score in similar.find_copies(candidates, candidates.held, query.tokens):
            shard, uid = recordings.shards[int(part)], recordings.uid(int(part), item)
            frames = offset + query.start - recordings.start(int(part), item)
            yield shard.bundle, uid, NearCopy(query.uid, round(frames / shard.soundtrack.rate_hz, 2), round(score, 2))
