"""What became of one uid, or of one stretch of it, in a release: its rows and their source, or why it was dropped."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep_assets.backends import concurrently
from prep_assets.errors import MissingError, abbreviate, printable
from prep_assets.inputs.json import dumps, loads
from prep_assets.kinds import kind_named
from prep_assets.kinds.audio.labelled import CUTS, LABELS, NO_SPEECH
from prep_assets.maintenance.lookup import open_rows, with_stretch
from prep_assets.maintenance.withheld import MAY_QUOTE, TAKEN_DOWN_SINCE, Withheld
from prep_assets.records.join import targets_in
from prep_assets.records.names import AmbiguousNameError, Names, RowTimes, Target, leaf_of, split_stretch
from prep_assets.records.record import Stretch
from prep_assets.release.leakage import leaking_rows
from prep_assets.release.stretches import StretchNames, stretch_of
from prep_assets.store import Store
from prep_assets.store.exclusions import TAKEN_DOWN, Exclusions, whole_of
from prep_assets.store.format import File, Release
from prep_assets.store.index import INDEX_DROPS, read_files, read_pieces
from prep_assets.store.tables import among

Entry = dict[str, Any]
"""A row, a drop or a leak. If it is of a stretch, `stretch` has that one's name."""

_BUILD_FACTS = (CUTS, LABELS, "names", "stretches", "sidecar")
"""The facts of a uid that are kept for programs, and are not shown."""
_FINEST_RATE_HZ = 100
_MOST_LISTED = 20


@dataclass
class Explanation:
    uid: str
    release: int
    stretch: str | None = None
    """The name of the one stretch that was asked about, as its row has it."""
    rows: list[Entry] = field(default_factory=list)
    drops: list[Entry] = field(default_factory=list)
    leaks: list[Entry] = field(default_factory=list)
    """Those of its rows that leak from a held-out split and were kept, in the form of `drops`."""
    leaks_into: list[Entry] = field(default_factory=list)
    """If it is held out, the training rows that leak from it, kept or dropped, in the same form."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """Each part that held it, with what was found there."""
    scores: list[dict[str, Any]] = field(default_factory=list)
    """Each score of its rows, as `uid`, `bundle`, `score` and `value`, and for a stretch's also `stretch`."""

    @property
    def name(self) -> str:
        return self.stretch or self.uid

    @property
    def is_found(self) -> bool:
        return bool(self.rows or self.drops)

    def name_of(self, entry: Entry) -> str:
        return str(entry.get("stretch") or entry.get("uid") or self.uid)


def explain(
    store: Store, release: Release, name: str, bundle: str | None = None, *, allow_taken_down: bool = False
) -> Explanation:
    """Explain what `name` means by the rule of `records.names`. If it means nothing, nothing `is_found`."""
    explainer = _Explainer(store, release, bundle)
    found, stretch = explainer.find(printable(name))
    if stretch and found.is_found:
        explainer.narrow(found, stretch)
    if not allow_taken_down:
        explainer.drop_taken_down(found)
    explainer.add_leaks_into(found)
    explainer.add_scores(found)
    explainer.add_sources(found)
    return found


class _Explainer:
    """Looks through one release, or through one bundle of it."""

    def __init__(self, store: Store, release: Release, bundle: str | None) -> None:
        self._store, self._release, self._bundle = store, release, bundle
        self._contents = store.contents(release)
        self._kind = kind_named(self._contents.kind)
        self._stretches = StretchNames(store, self._contents)
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        """By split and number, the shard of each row that was found, and which of that shard's rows it is."""
        self._parts = {
            (name, part): tables
            for name, summary in self._contents.bundles.items()
            for part, tables in summary.parts.items()
            if bundle in (None, name)
        }

    def find(self, name: str) -> tuple[Explanation, Stretch | None]:
        """Gather what became of the uid that a name means. Also returns the stretch of it that the name asks for."""
        if self._kind.uids_are_hashes:
            return self._gather(self._kind.uid_for(name)), None
        uid, stretch = split_stretch(name)
        found = self._gather(uid)
        if found.is_found:  # A uid always means itself, so the list of all names need not be read.
            return found, stretch
        meant = self._names_like(name).find(name) or Target(self._kind.uid_for(uid), stretch)
        return found if meant.uid == uid else self._gather(meant.uid), meant.stretch

    def narrow(self, found: Explanation, stretch: Stretch) -> None:
        """Keep only what is of the row with these times, or else the drops that took all of the uid."""
        located = ((entry, self._stretch_of(found, entry)) for entry in (*found.rows, *found.drops))
        timed = [(entry, times) for entry, times in located if times]
        soundtrack = self._kind.soundtrack(self._contents.layout)
        rows = RowTimes((times for _, times in timed), soundtrack.rate_hz if soundtrack else _FINEST_RATE_HZ)
        exact = [(entry, times) for entry, times in timed if times == stretch]
        chosen = exact or [timed[number] for number in rows.named_by(stretch)]
        asked = str(Target(found.uid, stretch))
        if len({(times.start, times.end) for _, times in chosen}) > 1:
            raise AmbiguousNameError(asked, {Target(found.uid, times) for _, times in chosen})
        if not chosen:
            found.rows, found.leaks = [], []
            found.drops = [drop for drop in found.drops if not self._stretch_of(found, drop)]
            if any(drop["segment"] is None or not timed for drop in found.drops):
                return
            distinct = {times._replace(channels=()) for entry, times in timed if entry.get("reason") != NO_SPEECH}
            names = [str(Target(found.uid, times)) for times in sorted(distinct, key=_in_order)]
            has = f"Its rows are {abbreviate(names, _MOST_LISTED)}." if names else "Its rows have no times."
            raise MissingError(f"Release {found.release} has no row {asked!r}, to within a frame. {has}")
        found.stretch = str(Target(found.uid, chosen[0][1]))
        found.uid = chosen[0][0].get("uid", found.uid)
        places = {_place_of(found, entry) for entry, _ in chosen}
        for entries in (found.rows, found.drops, found.leaks):
            entries[:] = [entry for entry in entries if _place_of(found, entry) in places]

    def drop_taken_down(self, found: Explanation) -> None:
        """Turn the rows that have been taken down into drops, which have no metadata. No drop quotes any."""
        withheld = Withheld(self._store, self._release, self._contents)
        shown = withheld.blanked(pa.Table.from_pylist(found.drops, INDEX_DROPS))
        for drop, detail in zip(found.drops, shown["detail"].to_pylist(), strict=True):
            drop["detail"] = detail
        rows, found.rows = found.rows, []
        for row in rows:
            shard, place = self._places[row["split"], row["row"]]
            if place in withheld.rows.get(shard, ()):
                named = {key: row[key] for key in ("bundle", "part", "split", "stretch", "segment") if key in row}
                drop = {"uid": row.get("uid", found.uid), "reason": TAKEN_DOWN, "detail": TAKEN_DOWN_SINCE}
                found.drops.append(named | drop)
            else:
                found.rows.append(row)

    def add_leaks_into(self, found: Explanation) -> None:
        for origin in dict.fromkeys(f" {found.name_of(row)} in {row['split']}" for row in found.rows):
            for leaks in leaking_rows(self._store, self._contents):
                found.leaks_into += map(self._stretches.added_to, _leaks_from(leaks, origin))

    def add_scores(self, found: Explanation) -> None:
        for row in {(row["bundle"], found.name_of(row)): row for row in found.rows}.values():
            owner = {"uid": found.uid} | {key: row[key] for key in ("uid", "stretch", "bundle") if key in row}
            for table in self._contents.bundles[row["bundle"]].scores:
                scored = (column for column in table.columns if column in row["meta"])
                found.scores += [owner | {"score": column, "value": row["meta"][column]} for column in scored]

    def add_sources(self, found: Explanation) -> None:
        # Every uid of a part was either kept or dropped, so no other part has it.
        holders = {(entry["bundle"], entry["part"]) for entry in (*found.rows, *found.drops)}
        # What a part found out about a uid may quote any of its rows.
        withheld = (drop for drop in found.drops if drop["detail"] in (TAKEN_DOWN_SINCE, MAY_QUOTE))
        holders -= {(drop["bundle"], drop["part"]) for drop in withheld}
        for (bundle, part), tables in self._parts.items():
            for row in self._rows_in(tables["uids"], found.uid) if (bundle, part) in holders else ():
                facts = {key: value for key, value in loads(row["facts"] or "{}").items() if key not in _BUILD_FACTS}
                found.sources.append({"bundle": bundle, "part": part, **facts})

    def _stretch_of(self, found: Explanation, entry: Entry) -> Stretch | None:
        """Return where an entry lies in its recording, if its shard, its name or its metadata says."""
        stored = self._stretches.find(entry["bundle"], entry["part"], entry.get("uid", found.uid), entry["segment"])
        name = found.name_of(entry)
        named = None if name == found.uid else split_stretch(name).stretch
        return stored or named or stretch_of(entry.get("meta", {}))

    def _gather(self, uid: str) -> Explanation:
        contents, found = self._contents, Explanation(uid, self._release.number)
        for split in contents.splits:
            found.rows += self._rows_of(split, uid)
        # Parts that dropped nothing share one file.
        files = list({*(tables["drops"] for tables in self._parts.values()), *contents.drops, *contents.leaks})
        searched = concurrently(lambda file: self._rows_in(file, uid), files, when=self._store.root.remote)
        drops = dict(zip(files, searched, strict=True))
        for (bundle, part), tables in self._parts.items():
            place = {"bundle": bundle, "part": part, "split": None}
            found.drops += [with_stretch(place | row) for row in drops[tables["drops"]]]
        found.drops += [self._stretches.added_to(row) for file in contents.drops for row in drops[file]]
        found.leaks += [self._stretches.added_to(row) for file in contents.leaks for row in drops[file]]
        for entries in (found.rows, found.drops, found.leaks):
            entries[:] = [entry for entry in entries if self._bundle in (None, entry["bundle"])]
        return found

    def _rows_of(self, split: str, uid: str) -> Iterator[Entry]:
        pieces, reader = self._contents.splits[split].pieces, self._kind.reader(self._contents.layout)
        found = dict(_matches(read_pieces(self._store, pieces, ["uid", "shard", "row", "segment"]), uid))
        for row, piece, place in open_rows(self._store, self._contents, split, found):
            shard = self._contents.shards[found[row]["shard"]]
            self._places[split, row] = found[row]["shard"], found[row]["row"]
            entry: Entry = {"bundle": shard.bundle, "part": shard.part, "split": split, "row": row}
            if found[row]["uid"] != uid:
                entry["uid"] = found[row]["uid"]
            if name := self._stretches.of(shard, found[row]["uid"], found[row]["segment"]):
                entry["stretch"] = name
            meta = piece.meta(place)
            entry |= {"segment": found[row]["segment"], "meta": meta}
            text = reader.text(piece, place, meta)
            yield entry if text is None else entry | {"text": text}

    def _rows_in(self, file: File, uid: str) -> list[Entry]:
        return [row for _, row in _matches(read_files(self._store, [file]), uid)]

    def _names_like(self, name: str) -> Names:
        """Read the uids, and the ids that manifests gave, that `name` may mean. No others are held."""
        leaf = leaf_of(name)

        def read(file: File) -> tuple[set[str], list[tuple[str, Target]]]:
            uids, ids = set[str](), list[tuple[str, Target]]()
            for rows in read_files(self._store, [file], ["uid", "facts"]):
                uids.update(map(whole_of, _uids_like(rows["uid"].drop_null(), name)))
                if "facts" in rows.column_names:
                    for row in rows.filter(_contains(rows["facts"], dumps(leaf).decode()[1:-1])).to_pylist():
                        ids += targets_in(row["uid"], loads(row["facts"]))
            return uids, ids

        files = {tables[stage] for tables in self._parts.values() for stage in ("uids", "drops")}
        files.update(self._contents.drops)  # Only those have the uids that a takedown cut out.
        found = concurrently(read, files, when=self._store.root.remote)
        return Names(set().union(*(uids for uids, _ in found)), (id_ for _, ids in found for id_ in ids), leaves={leaf})


def _uids_like(uids: pa.ChunkedArray, name: str) -> list[str]:
    """Return the uids that hold a name's last step. For a path, add one of each folder, which tells where it starts."""
    found: list[str] = uids.filter(_contains(uids, leaf_of(name))).to_pylist()
    if "/" in name or "\\" in name:
        folders = pc.replace_substring_regex(uids, "[^/]+$", "")
        found += uids.take(pc.index_in(pc.unique(folders), folders)).to_pylist()
    return found


def _contains(texts: pa.ChunkedArray, wanted: str) -> pa.ChunkedArray:
    """Mark the texts that hold `wanted`, whether their accents are composed or apart."""
    return pc.match_substring(pc.utf8_normalize(texts, "NFD"), unicodedata.normalize("NFD", wanted))


def _in_order(stretch: Stretch) -> tuple[float, float]:
    return stretch.start, stretch.end or np.inf


def _place_of(found: Explanation, entry: Entry) -> tuple[str, str, str, int | None]:
    """Return what the entries of one stored row have in common. A `tts` stretch is a uid, and all of it counts."""
    uid = entry.get("uid", found.uid)
    return entry["bundle"], entry["part"], uid, None if uid == found.stretch else entry["segment"]


def _leaks_from(leaks: pa.Table, origin: str) -> list[Entry]:
    """Return the leaks whose detail ends with this origin, or with it and a remark."""
    named = leaks.filter(pc.match_substring(leaks["detail"], origin)).to_pylist()
    ending = re.compile(rf"(with|linked to){re.escape(origin)}( \(offset [^(]*\))?$")
    return [row for row in named if ending.search(row["detail"])]


def _matches(batches: Iterable[pa.Table], uid: str) -> Iterator[tuple[int, Entry]]:
    """Yield the rows of the uid and of its stretches, each with its position among all the rows."""
    start, wanted = 0, Exclusions.of([uid])
    for rows in batches:
        for position in np.flatnonzero(among(rows["uid"], wanted)).tolist():
            yield start + position, rows.slice(position, 1).to_pylist()[0]
        start += len(rows)
