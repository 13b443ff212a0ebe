"""Turns a request into the documents that record it, and finds all in the store that those documents cover."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.sightings import load_sightings, save_sightings
from prep_assets.engine.takedowns import Takedowns, for_bundle
from prep_assets.errors import StorageError, abbreviate
from prep_assets.release.commit import now
from prep_assets.store.exclusions import ALL_OF_IT, Exclusions, marks_of, whole_of
from prep_assets.store.hashing import hash64
from prep_assets.store.inventory import Inventory
from prep_assets.store.sketches import Sketch, load_sketches, save_sketches
from prep_assets.store.takedown_format import BundleId, Mark, NearCopy, Sighting, Takedown, Times
from prep_assets.store.taken_down import StoredRow
from prep_assets.takedown.copies import dropped_copies, dropped_near_copies, near_copies
from prep_assets.takedown.naming import hashing_kind
from prep_assets.takedown.scope import Scope
from prep_assets.takedown.search import Search, rows_named, version_of
from prep_assets.takedown.sound_search import Originals
from prep_assets.takedown.subjects import Request, Subjects


class TakedownPlan:
    """A takedown, worked out against a store and not yet recorded. With `write`, it keeps the keys that it makes."""

    def __init__(
        self,
        project: Project,
        inventory: Inventory,
        earlier: Takedowns,
        request: Request,
        workers: int | None = 1,
        *,
        write: bool = False,
    ) -> None:
        self._project, self._inventory, self._earlier = project, inventory, earlier
        self.created, self.request, self.search = now(), request, Search(project.store)
        self.scope = Scope(project, inventory, earlier.identities, request.bundle)
        self.subjects = subjects = Subjects(project, inventory, earlier, self.scope, self.search, request)
        self.warnings = subjects.warnings

        self._own = Takedown(
            self.created,
            sorted(subjects.named.uids),
            None,
            {},
            spared=self.scope.spared,
            stretches=sorted(subjects.stretches, key=repr),
            marks=sorted(subjects.marks, key=repr),
            where=request.where,
            meanings=subjects.meanings,
        )
        """What was asked for. Its names and values hold in the bundles in scope, its marks in all but the spared."""
        self._near = Takedown(self.created, [], None, {})
        """Its near copies, which go from every bundle."""
        self._sketches: set[Sketch] = set()
        """By which builds know the near copies that land later."""
        self._recall_copies()
        self._search_store()
        if self._own.spared:
            self._add_dropped_copies()
        self._add_near_copies(workers, write)

    @property
    def similar(self) -> dict[str, NearCopy]:
        """The uids that go as near copies."""
        return self._near.similar

    @property
    def copies(self) -> dict[str, str]:
        """The other uids under which the store has what goes, each with the uid that was meant."""
        meant = {mark.uid for mark in self._own.marks} | {*self._own.uids, *self.similar}
        origins = {mark.content: mark.uid for mark in (*self._near.marks, *self._own.marks)}
        found = {
            row.uid: origins[content]
            for row in self._rows()
            if meant.isdisjoint((row.uid, whole_of(row.uid)))
            for content in origins.keys() & filter(None, row.identity)
        }
        return dict(sorted(found.items()))

    @property
    def uids(self) -> set[str]:
        """The uids that go whole."""
        return {*self._own.uids, *self.similar, *(row.uid for row in self._rows() if self._is_whole(row))}

    @property
    def stretches(self) -> list[str]:
        """The rows that go of other uids."""
        return list(dict.fromkeys(row.name for row in sorted(self._rows(), key=_place) if not self._is_whole(row)))

    @property
    def is_outdated(self) -> bool:
        """Whether builds have learnt the content of one of its names since it was made."""
        learnt = (mark for each in self._earlier.documents if not each.is_searched for mark in each.marks)
        return any(mark.uid in self._excluded and mark.content not in self._excluded.contents for mark in learnt)

    def _rows(self) -> Iterator[StoredRow]:
        return (row for rows in self.holders.versions.values() for row in rows)

    def _is_whole(self, row: StoredRow) -> bool:
        return whole_of(row.uid) != row.uid or ALL_OF_IT in self._excluded.times(row.uid, row.identity)

    def _recall_copies(self) -> None:
        """Take in the copies that went when this takedown was run before, so that a purge reaches them now."""
        meant = {*self._own.uids, *(mark.uid for mark in self._own.marks)}
        marks, similar = set[Mark](), dict[str, NearCopy]()
        for takedown in self._earlier.documents:
            similar |= {uid: copy for uid, copy in takedown.similar.items() if copy.of in meant}
            marks.update(mark for mark in takedown.marks if mark.uid in similar)
        self._near = replace(self._near, marks=sorted(marks, key=repr), similar=similar)

    def _search_store(self) -> None:
        """Find the holders. A copy may reveal a hash of the recording that no named row has, and so further copies."""
        while True:
            own, near = self._own, self._near
            self._excluded = Exclusions.from_takedowns([own], [own, near])
            self.wanted = dict.fromkeys(self.scope.known, Exclusions.from_takedowns([], [own, near]))
            self.wanted |= {each: Exclusions.from_takedowns([], [self._gone_from(each), near]) for each in own.spared}
            self.wanted |= dict.fromkeys(self.scope.bundles, self._excluded)
            self.search.look_for(self._excluded)
            self.holders = self.search.holders(self._inventory, self.wanted)
            revealed = set(self._revealed_marks())
            if not revealed:
                return
            self._own = replace(own, marks=sorted({*own.marks, *revealed}, key=repr))

    def _gone_from(self, spared: BundleId) -> Takedown:
        """Return what went from a spared bundle all the same, as when this takedown was run before."""
        earlier = {mark for takedown in self._earlier.by_content(spared) for mark in takedown.marks}
        return replace(self._own, marks=[mark for mark in self._own.marks if mark in earlier])

    def _revealed_marks(self) -> Iterator[Mark]:
        by_content = defaultdict[int, list[Mark]](list)
        for mark in self._own.marks:
            by_content[mark.content].append(mark)
        for row in self._rows():
            is_own_uid = whole_of(row.uid) != row.uid  # Then the rest of its file may be another recording.
            hashes = filter(None, row.identity[:1] if is_own_uid else row.identity)
            for content in (each for each in hashes if each not in by_content):
                for mark in (mark for known in filter(None, row.identity) for mark in by_content.get(known, ())):
                    yield Mark(mark.uid, content, ALL_OF_IT if is_own_uid else mark.times)

    def _add_dropped_copies(self) -> None:
        """Spare no bundle in which a release dropped a copy in favour of what goes, or that would take its place."""
        met = {each: self.holders.met.get(each.name, set()) for each in self.scope.bundles}
        if bundles := dropped_copies(self._inventory, self.holders, met):
            self._own = replace(self._own, spared=self.scope.spared_but(bundles))
            self._search_store()

    def _add_near_copies(self, workers: int | None, write: bool) -> None:
        """Add those that a release dropped in favour of what goes and, if they are asked for, all others."""
        originals = self._originals() if self.request.similar else {}
        found = dropped_near_copies(self._inventory, self.holders, originals)
        if self.request.similar:
            near = near_copies(self._project, self._inventory, self.holders, originals, workers, write=write)
            for bundle, copies in near.by_bundle.items():
                found[bundle] |= copies
            self._keep_sketches(near.sketches)
        if not found:
            return

        similar = {uid: copy for copies in found.values() for uid, copy in copies.items()}
        self.search.include(similar.keys())
        wanted = {each: Exclusions.of(found[each.name]) for each in self.scope.known if each.name in found}
        marks = set(self._near.marks)
        for row in rows_named(self._project.store, self.search.holders(self._inventory, wanted)):
            times = [row.times if whole_of(row.uid) != row.uid else ALL_OF_IT]
            marks.update(marks_of(row.uid, row.identity, times))
        similar = dict(sorted((self._near.similar | similar).items()))
        self._near = replace(self._near, marks=sorted(marks, key=repr), similar=similar)
        self._search_store()

    def _originals(self) -> Originals:
        """List what goes for its own sake. A near copy of a near copy may be unrelated."""
        own = Exclusions.from_takedowns([self._own], [self._own])
        found = defaultdict[str, dict[str, set[Times]]](dict)
        for version, rows in self.holders.versions.items():
            for row in (row for row in rows if own.covers(row.uid, row.identity, row.times)):
                found[version.bundle].setdefault(row.uid, set()).add(ALL_OF_IT if self._is_whole(row) else row.times)
        return found

    def _keep_sketches(self, sketches: set[Sketch]) -> None:
        """Keep those that no earlier takedown has, and say of what no near copies will be found."""
        earlier = set[Sketch]()
        for name in {takedown.sketches for takedown in self._earlier.documents} - {""}:
            with suppress(StorageError):
                earlier.update(load_sketches(self._project.store, name))
        self._sketches = sketches - earlier
        heard = {name for each in sketches | earlier for name in (each.uid, whole_of(each.uid))}
        in_part = {row.uid for row in self._rows() if not self._is_whole(row)}
        if unheard := sorted({*self._own.uids, *in_part, *self.subjects.named.not_found} - heard):
            self.warnings.append(
                f"the store has no tokens of {abbreviate(unheard)} to find near copies by, or too few. "
                "Their near copies are not kept out, now or later."
            )
        if self.request.where:
            self.warnings.append(
                "--similar finds near copies of the rows that match now, and none of one that lands later."
            )

    def record(self) -> None:
        """Store the exclusions. Near copies come first, so that no build can publish one in its original's place."""
        self._earlier.identities.save()
        if self._sketches:
            name = save_sketches(self._project.store, self._sketches)
            self._store(Takedown(self.created, [], None, {}, sketches=name), None)
        for takedown, bundles in self._statements():
            self._store(takedown, bundles)
        self._store_sightings()

    def in_full(self) -> Takedowns:
        """State all that this takes down, whether or not it went before. That is what a purge removes."""
        documents = []
        for takedown, bundles in self._statements():
            documents += [takedown] if bundles is None else [for_bundle(takedown, each) for each in bundles]
        for bundle in self._own.spared:
            others = [each for each in self._own.spared if each != bundle]
            gone = Takedown(self.created, [], None, {}, spared=others, marks=self._gone_from(bundle).marks)
            documents.append(for_bundle(gone, bundle))
        return self._earlier.only(each for each in documents if each.takes_anything)

    def _statements(self) -> Iterator[tuple[Takedown, list[BundleId] | None]]:
        """Yield the exclusions, each with the bundles in which its names hold. None means every bundle."""
        yield self._near, None
        own, scope = self._own, self.scope.named
        awaited = {kind: uids - set(own.uids) for kind, uids in self.subjects.named.awaited.items()}
        hashing = hashing_kind(self.scope.asked.values())
        if not hashing:
            own = replace(own, uids=sorted({*own.uids, *awaited.pop(None, ())}))
        yield own, scope
        for kind, uids in awaited.items():
            takedown = Takedown(self.created, sorted(uids), None, {}, kind, spared=own.spared)
            if hashing and kind != hashing:
                takedown = replace(takedown, uids=[], hashed=sorted(map(hash64, uids)))
            yield takedown, scope

    def _store(self, takedown: Takedown, bundles: list[BundleId] | None) -> None:
        """Store a takedown for some bundles, or for all, less what earlier ones exclude from them."""
        takedown = self._earlier.without_known(takedown, bundles)
        if not takedown.takes_anything:
            return
        excluded, held_by = Exclusions.from_takedowns([takedown], [takedown]), {}
        if takedown.marks or takedown.stretches or not self.subjects.named.uids.isdisjoint(takedown.uids):
            by_content = Exclusions.from_takedowns([], [takedown])
            wanted = {each: by_content for each in self.scope.known if each not in takedown.spared}
            wanted |= dict.fromkeys(self.scope.bundles if bundles else self.scope.known, excluded)
            parts = self.search.holders(self._inventory, wanted).parts
            held_by = {name: sorted(parts[name]) for name in sorted(parts)}
        takedown = replace(takedown, held_by=held_by)
        if bundles is None:
            self._project.store.add_takedown(takedown)
        for each in bundles or ():
            self._project.store.add_takedown(for_bundle(takedown, each))
            takedown = replace(takedown, held_by={})

    def _store_sightings(self) -> None:
        """Note where built parts have what goes by its content, so that manifests lose its words before any build."""
        built = {version_of(record) for record in self._inventory.records.values() if record}
        named, found = Exclusions.of(self._own.uids), defaultdict[tuple[str, str], list[Sighting]](list)
        for version in built & self.holders.versions.keys():
            found[version.bundle, version.part] += (
                Sighting(row.uid, row.identity, (ALL_OF_IT if self._is_whole(row) else row.times,))
                for row in self.holders.versions[version]
                if row.uid not in named
            )
        before = {bundle: load_sightings(self._project.store, bundle) for bundle in {bundle for bundle, _ in found}}
        for (bundle, part), own in found.items():
            if own:
                save_sightings(self._project.store, bundle, part, [*before[bundle].get(part, ()), *own])


def _place(row: StoredRow) -> tuple[str, float]:
    return row.uid, row.times[0]
