"""Keeps what was taken down out of builds: `Takedowns` says what is excluded from a bundle.

A takedown that names a bundle holds under every name and path that `engine.identities` knows the bundle by.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Self, TypeVar

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.identities import Identities, configured_bundles, named_by, released_bundles
from prep_assets.kinds import kind_named
from prep_assets.store.exclusions import Exclusions, marks_of, times_of_row, whole_of
from prep_assets.store.format import Release
from prep_assets.store.takedown_format import BundleId, Mark, NearCopy, Sighting, Takedown, Times

T = TypeVar("T")


class Takedowns:
    """A store's takedowns, as they were when last refreshed, or those made `until` some time."""

    def __init__(self, project: Project, until: str | None = None) -> None:
        self._project, self._until, self._configured = project, until, configured_bundles(project)
        self._stored: dict[str, Takedown] = {}
        self.documents: list[Takedown] = []
        self._combined: dict[tuple[tuple[int, ...], ...], Exclusions] = {}
        """By the documents that they are made of. Most bundles have the same, which may be large."""
        self.refresh()

    def refresh(self) -> None:
        """Take in the takedowns that have been stored since. Only those are read."""
        project, stored = self._project, self._project.store.takedowns(self._stored)
        if stored.keys() == self._stored.keys():
            return
        self._stored, self._combined = stored, {}
        self.reload_identities()
        self.documents = [each for each in stored.values() if self._until is None or each.created <= self._until]
        if self.documents and not project.has_settings:  # The newest releases say which bundles there are today.
            for release in {each.dataset: each for each in project.store.releases()}.values():
                self._configured |= released_bundles(release)

    def only(self, documents: Iterable[Takedown]) -> Self:
        """Return a view in which some documents, such as those of a purge, stand in for the store's."""
        view = copy(self)
        view.identities, view.documents, view._combined = self.identities, list(documents), {}
        return view

    @cached_property
    def identities(self) -> Identities:
        return Identities(self._project, self._stored.values())

    def reload_identities(self) -> None:
        vars(self).pop("identities", None)

    def by_name(self, bundle: BundleId) -> list[Takedown]:
        """List the takedowns whose names and `where` hold in a bundle."""
        return [each for each in self.documents if self._names(each, bundle)]

    def by_content(self, bundle: BundleId) -> list[Takedown]:
        """List the takedowns whose marks hold in a bundle: all but those that spared it."""
        return [each for each in self.documents if not self._spares(each, bundle)]

    def is_spared_as_another(self, bundle: BundleId) -> bool:
        """Say whether some marks do not hold in a bundle only because of a name or path that it once had."""
        return any(each.marks and bundle not in each.spared and self._spares(each, bundle) for each in self.documents)

    def _names(self, takedown: Takedown, bundle: BundleId) -> bool:
        if takedown.bundle is None:
            return takedown.kind in (None, bundle.kind)
        named, aliases = named_by(takedown), self.identities.aliases(bundle)
        if named is None:  # Format 1 recorded only the name.
            return any(each.name == takedown.bundle for each in aliases)
        return named in aliases and bundle not in takedown.spared

    def _spares(self, takedown: Takedown, bundle: BundleId) -> bool:
        if takedown.bundle is None or self._names(takedown, bundle):
            return False
        return named_by(takedown) is None or any(each in takedown.spared for each in self.identities.aliases(bundle))

    def excluded(self, bundle: BundleId) -> Exclusions:
        by_name, by_content = self.by_name(bundle), self.by_content(bundle)
        key = tuple(map(id, by_name)), tuple(map(id, by_content))
        if key not in self._combined:
            self._combined[key] = Exclusions.from_takedowns(by_name, by_content)
        excluded = copy(self._combined[key])
        if excluded.hashes and bundle.kind and kind_named(bundle.kind).uids_are_hashes:
            excluded.hashes = frozenset()  # Its own reading of each of them is recorded.
        return excluded

    def excluded_from(self, release: Release) -> dict[str, Exclusions]:
        return {name: self.excluded(bundle) for name, bundle in released_bundles(release).items()}

    def excluded_today(self) -> dict[str, Exclusions]:
        """Return the exclusions of each bundle in the settings."""
        return {name: self.excluded(bundle) for name, bundle in self._configured.items()}

    def without_known(self, takedown: Takedown, bundles: Sequence[BundleId] | None) -> Takedown:
        """Return a new takedown for some bundles, or for all, less what the stored ones exclude from each of them."""
        if bundles is None:
            earlier = [[each for each in self.documents if each.bundle is None and each.kind in (None, takedown.kind)]]
        else:
            earlier = list(map(self.by_name, bundles))

        def fresh(values: Callable[[Takedown], Sequence[T]]) -> list[T]:
            known = set.intersection(*({value for each in own for value in values(each)} for own in earlier))
            return [value for value in values(takedown) if value not in known]

        is_known = all(any(each.where == takedown.where for each in own) for own in earlier)
        marks = fresh(lambda each: each.marks)
        return replace(
            takedown,
            uids=fresh(lambda each: each.uids),
            hashed=fresh(lambda each: each.hashed),
            stretches=fresh(lambda each: each.stretches),
            marks=marks,
            where={} if is_known and not marks else takedown.where,
        )

    def identify(self, bundle: BundleId, sightings: Iterable[Sighting]) -> None:
        """Record the content of what builds have sighted: near copies, and names taken down before they landed."""
        excluded, sighted = self.excluded(bundle), list(sightings)
        self._record_near_copies(sighted, excluded)
        found = [each for each in sighted if excluded.is_unidentified(each.uid)]
        for takedown in self.by_name(bundle) if found else ():
            names = Exclusions.from_takedowns([takedown], [])
            marks = [
                mark for each in found for mark in marks_of(each.uid, each.identity, _named_times(names, each.uid))
            ]
            if marks:
                spared = sorted(each for each in self.identities if self._spares(takedown, each))
                learnt = Takedown(takedown.created, [], takedown.bundle, {}, spared=spared, is_searched=False)
                learnt = replace(learnt, marks=sorted(set(marks), key=repr))
                self._project.store.add_takedown(learnt if takedown.bundle is None else for_bundle(learnt, bundle))
        if found:
            self.refresh()

    def _record_near_copies(self, sightings: Iterable[Sighting], excluded: Exclusions) -> None:
        """From now on these are known by content, since their cached tokens have been erased."""
        similar, marks = dict[str, NearCopy](), set[Mark]()
        for each in sightings if excluded.sketches else ():
            own = list(marks_of(each.uid, each.identity, [times_of_row(each.uid, {})])) if each.near else []
            if each.near and any(mark.times not in excluded.contents.get(mark.content, ()) for mark in own):
                similar[each.uid] = each.near
                marks.update(own)
        if similar:
            created = max(each.created for each in self.documents if each.sketches)
            learnt = Takedown(
                created, [], None, {}, marks=sorted(marks, key=repr), similar=dict(sorted(similar.items()))
            )
            self._project.store.add_takedown(learnt)
            self.refresh()


def for_bundle(takedown: Takedown, bundle: BundleId) -> Takedown:
    return replace(takedown, bundle=bundle.name, source=bundle.source, kind=bundle.kind)


def _named_times(names: Exclusions, uid: str) -> list[Times]:
    """List the times of a uid's file that were taken down by name. A uid that is a stretch stands for its own."""
    is_named_stretch = uid in names and whole_of(uid) not in names
    return [times_of_row(uid, {})] if is_named_stretch else names.times(uid)
