"""Gives each bundle an identity that outlives its name and its path.

A name and path that the store has not met belong to a bundle that has left the settings, if that one had the path or
the name. If both are new, the recordings decide once they are built: see `Identities.recognise`.

Runs may save over one another. All that one of them loses that way, it works out again before it publishes.
"""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from prep_assets.config.project import Project
from prep_assets.store.format import Release
from prep_assets.store.inventory import Inventory
from prep_assets.store.known_bundles import KnownBundle, load_known_bundles, save_known_bundles
from prep_assets.store.takedown_format import BundleId, Takedown


def _bundle_id(name: str, options: Mapping[str, Any]) -> BundleId:
    return BundleId(name, posixpath.normpath(options["path"]), options["kind"])


def configured_bundles(project: Project) -> dict[str, BundleId]:
    return {name: _bundle_id(name, vars(kind.options)) for name, kind in project.bundles.items()}


def released_bundles(release: Release) -> dict[str, BundleId]:
    return {name: _bundle_id(name, options) for name, options in release.settings["bundles"].items()}


def named_by(takedown: Takedown) -> BundleId | None:
    """Return the alias by which a takedown refers to its bundle. Format 1 recorded only a name, which gives None."""
    if takedown.bundle is None or takedown.source is None:
        return None
    return BundleId(takedown.bundle, takedown.source, takedown.kind or "")


class Identities(Mapping[BundleId, KnownBundle]):
    """The bundle behind each alias that the store, some takedowns or the settings have. Only `save` writes."""

    def __init__(self, project: Project, takedowns: Iterable[Takedown] = ()) -> None:
        self._store, self._today = project.store, set(configured_bundles(project).values())
        self._stored = load_known_bundles(self._store)
        self._known = {alias: bundle for bundle in self._stored for alias in bundle.aliases}
        for release in () if self._stored else self._store.releases():  # Formats 1 and 2 kept no identities.
            past = [each for each in released_bundles(release).values() if each not in self._today]
            self._meet(past, beside=self._today)
        for takedown in sorted(takedowns, key=lambda each: each.created):
            named = named_by(takedown)
            together = [named, *takedown.spared] if named else []
            self._meet([each for each in together if each not in self._today], beside=together)
        self._meet(sorted(self._today))

    def __getitem__(self, alias: BundleId) -> KnownBundle:
        return self._known[alias]

    def __iter__(self) -> Iterator[BundleId]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)

    def aliases(self, *bundles: BundleId) -> list[BundleId]:
        """List some bundles, and then every other name and path that they have had."""
        others = (alias for each in bundles if each in self for alias in self[each].aliases)
        return list(dict.fromkeys([*bundles, *others]))

    def recognise(self, bundles: Iterable[BundleId], inventory: Inventory | None = None) -> None:
        """Decide by their recordings whether some bundles are ones that had left. One with none built stays open."""
        for bundle in (each for each in bundles if self[each].may_be):
            from prep_assets.engine.recognition import predecessors  # This imports Arrow.

            gone = [each for each in self[bundle].may_be if each not in self._today]
            candidates = {self[each].aliases for each in gone}
            found = predecessors(self._store, self[bundle].aliases, candidates, inventory)
            if found is not None:
                self._put(KnownBundle(tuple(self.aliases(bundle, *found))))

    def save(self) -> None:
        bundles = list(dict.fromkeys(self.values()))
        if set(bundles) != set(self._stored):
            save_known_bundles(self._store, bundles)
            self._stored = bundles

    def _meet(self, bundles: Collection[BundleId], beside: Collection[BundleId] = ()) -> None:
        """Take in bundles that were in the settings together, `beside` some others."""
        newcomers, present = [each for each in bundles if each not in self], [*bundles, *beside]
        if not newcomers:
            return
        left_before = self._absent(present)
        for field in ("source", "name"):  # In this order, so that two bundles may swap their names.
            left = self._absent(present)
            for bundle in newcomers:
                if same := [each for each in left if getattr(each, field) == getattr(bundle, field)]:
                    may_be = sorted({alias for each in same for alias in self[each].may_be})
                    self._put(KnownBundle(tuple(self.aliases(*same, bundle)), tuple(may_be)))
        left = self._absent(present)
        for bundle in (each for each in newcomers if each not in self):
            namesakes = [each for each in left_before if each.name == bundle.name]  # Another has taken their path.
            self._put(KnownBundle((bundle,), tuple(each for each in (*left, *namesakes) if each.kind == bundle.kind)))

    def _absent(self, present: Iterable[BundleId]) -> list[BundleId]:
        """List the aliases of the bundles that are not among the `present` under any."""
        here = set(self.aliases(*present))
        return [each for each in self if each not in here]

    def _put(self, bundle: KnownBundle) -> None:
        self._known |= dict.fromkeys(bundle.aliases, bundle)
