"""Finds the same data under other uids: exact copies that a release dropped, and near copies anywhere in the store.

Only what is like a named uid itself is a near copy. A chain would lead through a medley to songs that nobody named.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from prep_assets.config.project import Project
from prep_assets.engine.identities import released_bundles
from prep_assets.errors import ConfigError, CorruptError, MissingError, PrepError
from prep_assets.kinds import kind_named
from prep_assets.kinds.reading import Soundtrack
from prep_assets.release.recordings import Recordings, TokenShard
from prep_assets.similar.sketches import sketch_of
from prep_assets.store import Store
from prep_assets.store.exclusions import ALL_OF_IT
from prep_assets.store.format import Contents, Release
from prep_assets.store.index import read_files, read_pieces
from prep_assets.store.inventory import Inventory
from prep_assets.store.sketches import Sketch
from prep_assets.store.tables import among
from prep_assets.store.takedown_format import BundleId, NearCopy
from prep_assets.takedown.search import Holders, content_hashes, versions_in
from prep_assets.takedown.sound_search import Originals, SoundSearch

_COPY_REASONS = ["duplicate", "leakage"]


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
        for uid, content in content_hashes(store, version, uids[version.bundle])
        if uid not in duplicates.get(place, ()) or (*place, uid) in indexed
    }
    places = list(duplicates) if originals else []
    found = inventory.each(lambda place: content_hashes(store, parts[place], duplicates[place]), places)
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
    found = set()
    try:
        for rows in read_pieces(store, contents.pieces if uids else [], ["shard", "uid"]):
            for row in rows.filter(among(rows["uid"], uids)).to_pylist():
                shard = contents.shards[row["shard"]]
                found.add((shard.bundle, shard.part, row["uid"]))
    except (MissingError, CorruptError):  # Any of them may be in it, and no copy must take its place.
        return {(*place, uid) for place, own in dropped.items() for uid in own & uids}
    return found


def dropped_near_copies(inventory: Inventory, holders: Holders, searched: Originals) -> dict[str, dict[str, NearCopy]]:
    """Find, by bundle, the uids that a newest release dropped as near copies of those it kept and `holders` met.

    Only the shards in which it dropped any are searched. A uid is left out if all of it is among the `searched`, whose
    copies `near_copies` finds wherever they are.
    """
    copies, holding = defaultdict[str, dict[str, NearCopy]](dict), {version.rows for version in holders.versions}
    searched_whole = {(bundle, uid) for bundle, own in searched.items() for uid in own if own[uid] == {ALL_OF_IT}}
    for listed in holders.releases:
        contents = inventory.contents(listed) if listed.newest else None
        if not (listed.release and contents and _compares_sound(listed.release)):
            continue
        dropped = _dropped_as_copies(inventory.store, contents)
        uids = {(bundle, uid) for (bundle, _), own in dropped.items() for uid in own}
        shards = [each for each in _shards_of(contents) if each.rows in holding or (each.bundle, each.part) in dropped]
        indexed = _still_indexed(inventory.store, contents, dropped, holders.met)
        gone = uids - {(bundle, uid) for bundle, _, uid in indexed}
        left_out = gone | searched_whole
        kept = {
            bundle: {uid: {ALL_OF_IT} for uid in met if (bundle, uid) not in left_out}
            for bundle, met in holders.met.items()
        }
        search = SoundSearch(Recordings(inventory.store, shards if dropped else [], write=False), skip_damaged=True)
        for batch in search.batches(holding, kept):
            for bundle, uid, copy in search.copies(batch):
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
        search = SoundSearch(recordings)
        for batch in search.batches(holding, originals):
            for query in batch:
                if hashes := sketch_of(query.tokens).tobytes():
                    found.sketches.add(Sketch(query.uid, rate_hz, query.start, hashes))
            for bundle, uid, copy in search.copies(batch):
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
