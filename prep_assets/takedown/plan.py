"""Turns what a user asks to take down into the uids to exclude from each bundle, and the documents that say so."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.takedowns import Takedowns, configured_bundles, for_bundle, known_bundles
from prep_assets.errors import ConfigError, abbreviate, suggest
from prep_assets.release.commit import now
from prep_assets.store.exclusions import whole_of
from prep_assets.store.format import BundleId, NearCopy, Takedown
from prep_assets.store.hashing import hash64
from prep_assets.store.inventory import Inventory
from prep_assets.takedown.copies import dropped_copies, dropped_near_copies, near_copies
from prep_assets.takedown.naming import Named, Readings, hashing_kind, look_up, with_family
from prep_assets.takedown.search import Holders, Search, contents_of


@dataclass(frozen=True)
class Request:
    names: Sequence[str]
    bundle: str | None = None
    family: bool = False
    similar: bool = False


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
        self._configured = configured_bundles(project)
        self._known = known_bundles(project, filter(None, (listed.release for listed in inventory.releases)))
        self.created, self.bundle = now(), request.bundle
        self.warnings: list[str] = []
        self._asked = self._kinds()
        self._built = {each.bundle for each in inventory.records.values() if each}
        unreleased = self._built - {each.name for each in self._known}
        self._built |= {
            name for each in inventory.releases if each.release for name in each.release.settings["bundles"]
        }
        self._known += [BundleId(name, "", "") for name in sorted(unreleased)]
        # With the uids of earlier takedowns, so that the one search also screens every part.
        self.search = Search(project.store, (uid for each in earlier.documents for uid in each.uids))

        named, bundles = self._settle(request.names)
        meanings = look_up(inventory, named.unmet, self._kinds_of(bundles)) if named.unmet else {}
        if meanings:
            named, bundles = self._settle([uid for name in request.names for uid in meanings.get(name, [name])])
        if request.family:
            self._add_family(named, bundles)
        self._uids, self._awaited, self.not_found = named.uids, named.awaited, named.not_found

        self._scope = self._known if self.bundle is None else self._under_any_name(self.bundle, self._uids)
        self.wanted: dict[BundleId, Set[str]] = dict.fromkeys(self._scope, self._uids)
        self.holders = self.search.holders(inventory, self.wanted)
        self._copies = self._add_copies(self._near_copies(workers, write) if request.similar else {})
        if left := sorted(dropped_near_copies(inventory, self.holders)):
            self.warnings.append(
                f"{len(left):,} near copies were dropped in favour of what is taken down, and a later build will "
                f"publish them in its place: {abbreviate(left)}. Take them down too, by name or with --similar."
            )

    @property
    def uids(self) -> set[str]:
        return self._uids | self.copies.keys() | self.similar.keys()

    @property
    def copies(self) -> dict[str, str]:
        """The uids that go as exact copies, each with the uid that was named."""
        return dict(sorted(pair for _, takedown in self._copies for pair in takedown.copy_of.items()))

    @property
    def similar(self) -> dict[str, NearCopy]:
        """The uids that go as near copies."""
        found = {uid: copy for _, takedown in self._copies for uid, copy in takedown.similar.items()}
        return dict(sorted(found.items()))

    def _kinds(self) -> dict[str, str]:
        """Name the kind of each bundle that is asked for, also of one that has left the settings."""
        kinds = {each.name: each.kind for each in [*self._known, *self._configured.values()]}
        if self.bundle is not None and self.bundle not in kinds:
            raise ConfigError(f"There is no bundle {self.bundle!r}. {suggest(self.bundle, kinds)}")
        if not kinds:
            raise ConfigError(f"{self._project.origin.name} has no bundles, so there is nothing to take down.")
        return {name: kind for name, kind in kinds.items() if self.bundle in (None, name)}

    def _holders(self, bundles: Sequence[BundleId], uids: Set[str]) -> Holders:
        self.search = self.search.including(uids)
        return self.search.holders(self._inventory, dict.fromkeys(bundles, uids))

    def _kinds_of(self, bundles: Sequence[BundleId]) -> dict[str, str]:
        """Name the kind of each bundle in scope. Those of one bundle's other names are of its kind."""
        if self.bundle is None:
            return self._asked
        return dict.fromkeys((each.name for each in bundles), self._asked[self.bundle])

    def _settle(self, names: Sequence[str]) -> tuple[Named, list[BundleId]]:
        """Return what the names mean as uids or their files, and the bundles that are in scope."""
        alike = {each.name: each.kind for each in self._known if each.kind in self._asked.values()}
        readings = Readings(self._inventory, names, alike | self._asked)
        bundles = self._known if self.bundle is None else self._under_any_name(self.bundle, readings.uids)
        return readings.settle(self._kinds_of(bundles), self._holders(bundles, readings.uids).met), bundles

    def _add_family(self, named: Named, bundles: Sequence[BundleId]) -> None:
        if gone := sorted(named.uids & {uid for each in self._earlier.documents for uid in each.uids}):
            self.warnings.append(f"{abbreviate(gone)} went earlier, and a purge removes a uid's links to its family.")
        start, scope = named.uids | named.not_found.keys(), {each.name for each in bundles}
        relatives = with_family(self._project, self._inventory, start, scope)
        named.uids = set[str]().union(*self._holders(bundles, relatives).met.values())
        named.not_found = {name: stored for name, stored in named.not_found.items() if name not in named.uids}

    def _under_any_name(self, name: str, uids: Set[str]) -> list[BundleId]:
        """List a bundle with what it was, or has become: any that has its path, or one of `uids` with the same data.

        Two bundles that are both in the settings are two. One that was never built may be any that has left them.
        """
        today = set(self._configured.values())
        own = [self._configured[name]] if name in self._configured else [b for b in self._known if b.name == name]
        others = [each for each in self._known if each not in own and not (name in self._configured and each in today)]
        taken = {each.source for each in today if each.name != name}
        data: dict[str, set[tuple[str, int]]] = defaultdict(set)
        for version in self._holders([*own, *others], uids).versions if others else ():
            data[version.bundle] |= contents_of(self._project.store, version, uids)

        def is_it(other: BundleId) -> bool:
            if any(other.source == each.source for each in own):
                return True
            if name in self._configured and other.source in taken:
                return False
            if other.kind == own[0].kind and not self._built >= {name, other.name}:
                return True
            return other.name == name or not data[other.name].isdisjoint(data[name])

        return [*own, *filter(is_it, others)]

    def _near_copies(self, workers: int | None, write: bool) -> dict[str, dict[str, NearCopy]]:
        found = near_copies(self._project, self._inventory, self.holders, workers, write=write)
        if unheard := sorted(self._uids - found.compared - set(map(whole_of, found.compared))):
            self.warnings.append(f"the store has no tokens of {abbreviate(unheard)}, so no near copy was looked for.")
        return found.by_bundle

    def _add_copies(self, near: dict[str, dict[str, NearCopy]]) -> list[tuple[list[BundleId], Takedown]]:
        """Add to what is wanted, and return a takedown of the copies in each bundle, with all of that one's names."""
        exact = dropped_copies(self._inventory, self.holders, self.wanted)
        for takedown in self._earlier.documents:  # This is that takedown, run again.
            if again := {copy: uid for copy, uid in takedown.copy_of.items() if uid in self._uids}:
                exact.setdefault(str(takedown.bundle), {}).update(again)
            if alike := {uid: copy for uid, copy in takedown.similar.items() if copy.of in self._uids}:
                near.setdefault(str(takedown.bundle), {}).update(alike)
        groups = []
        for name in sorted({*exact, *near}):
            same = exact.get(name, {})
            alike = {uid: copy for uid, copy in sorted(near.get(name, {}).items()) if uid not in same}
            takedown = Takedown(self.created, sorted([*same, *alike]), None, {}, copy_of=same, similar=alike)
            groups.append((self._under_any_name(name, set(takedown.uids)), takedown))
        for bundles, takedown in groups:
            if self.bundle is None:
                bundles += [each for each in self._known if each.source == bundles[0].source and each not in bundles]
            self.wanted |= {each: self.wanted.get(each, frozenset()) | set(takedown.uids) for each in bundles}
            self.search = self.search.including(set(takedown.uids))
        if groups:
            self.holders = self.search.holders(self._inventory, self.wanted)
        return groups

    def record(self) -> None:
        """Store the exclusions. Copies come first, so that no build can publish one in its original's place."""
        for bundles, copies in self._copies:
            self._store(copies, bundles)
        scope = None if self.bundle is None else self._scope
        plain, awaited = self._uids, {kind: uids - self._uids for kind, uids in self._awaited.items()}
        hashing = hashing_kind(self._asked.values())
        if not hashing:
            plain = plain | awaited.pop(None, set())
        self._store(Takedown(self.created, sorted(plain), None, {}), scope)
        for kind, uids in awaited.items():
            takedown = Takedown(self.created, sorted(uids), None, {}, kind)
            if hashing and kind != hashing:
                takedown = replace(takedown, uids=[], hashed=sorted(map(hash64, uids)))
            self._store(takedown, scope)

    def _store(self, takedown: Takedown, bundles: list[BundleId] | None) -> None:
        """Store a takedown for some bundles, or for all, less the uids that earlier ones exclude from them."""
        if bundles is None:
            general = (each for each in self._earlier.documents if each.bundle is None)
            excluded = [{uid for each in general if each.kind in (None, takedown.kind) for uid in each.uids}]
        else:
            excluded = [{uid for each in self._earlier.covering(bundle) for uid in each.uids} for bundle in bundles]
        fresh = [uid for uid in takedown.uids if not all(uid in each for each in excluded)]
        if not (fresh or takedown.hashed):
            return
        store, uids = self._project.store, set(fresh) & self.uids
        met = self.search.holders(self._inventory, dict.fromkeys(bundles or self._known, uids)) if uids else Holders()
        takedown = replace(takedown, uids=fresh, held_by={name: sorted(met.parts[name]) for name in sorted(met.parts)})
        if bundles is None:
            store.add_takedown(takedown)
            return
        data = sorted({pair for version in met.versions for pair in contents_of(store, version, uids)})
        takedown = replace(takedown, data=data, spared=sorted(set(self._known).difference(bundles)))
        for each in bundles:
            store.add_takedown(for_bundle(takedown, each))
            takedown = replace(takedown, held_by={})
