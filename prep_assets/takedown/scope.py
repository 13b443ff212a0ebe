"""Which bundles a takedown applies to. One that names a bundle also applies to it under its other names and paths."""

from collections import defaultdict
from collections.abc import Set

from prep_assets.config.project import Project
from prep_assets.engine.takedowns import configured_bundles, known_bundles
from prep_assets.errors import ConfigError, suggest
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import BundleId
from prep_assets.store.inventory import Inventory
from prep_assets.takedown.search import Search, contents_of


class Scope:
    def __init__(self, project: Project, inventory: Inventory, search: Search, bundle: str | None) -> None:
        self._inventory, self._search, self._bundle = inventory, search, bundle
        self._configured = configured_bundles(project)
        releases = [listed.release for listed in inventory.releases if listed.release]
        self.known = known_bundles(project, releases)
        """Every bundle that the store or the settings have had, under each of its names and paths."""
        kinds = {each.name: each.kind for each in [*self.known, *self._configured.values()]}
        if bundle is not None and bundle not in kinds:
            raise ConfigError(f"There is no bundle {bundle!r}. {suggest(bundle, kinds)}")
        if not kinds:
            raise ConfigError(f"{project.origin.name} has no bundles, so there is nothing to take down.")
        self.asked = {name: kind for name, kind in kinds.items() if bundle in (None, name)}
        """The kind of each bundle that is asked for, also of one that has left the settings."""

        self._built = {each.bundle for each in inventory.records.values() if each}
        self.known += [BundleId(name, "", "") for name in sorted(self._built - kinds.keys())]
        self._built |= {name for release in releases for name in release.settings["bundles"]}

    def bundles(self, uids: Set[str]) -> list[BundleId]:
        """List the bundles in scope for a takedown of some uids."""
        return self.known if self._bundle is None else self._under_any_name(self._bundle, uids)

    def kinds_of(self, bundles: list[BundleId]) -> dict[str, str]:
        """Name the kind of each bundle in scope. Those of one bundle's other names are of its kind."""
        if self._bundle is None:
            return self.asked
        return dict.fromkeys((each.name for each in bundles), self.asked[self._bundle])

    def _under_any_name(self, name: str, uids: Set[str]) -> list[BundleId]:
        """List a bundle with what it was, or has become: any that has its path, or one of `uids` with the same data.

        Two bundles that are both in the settings are two. One that was never built may be any that has left them.
        """
        today = set(self._configured.values())
        own = [self._configured[name]] if name in self._configured else [b for b in self.known if b.name == name]
        others = [each for each in self.known if each not in own and not (name in self._configured and each in today)]
        taken = {each.source for each in today if each.name != name}
        data: dict[str, set[tuple[str, int]]] = defaultdict(set)
        self._search.include(uids)
        wanted = dict.fromkeys([*own, *others], Exclusions.of(uids))
        for version in self._search.holders(self._inventory, wanted).versions if others else ():
            data[version.bundle] |= contents_of(self._inventory.store, version, uids)

        def is_it(other: BundleId) -> bool:
            if any(other.source == each.source for each in own):
                return True
            if name in self._configured and other.source in taken:
                return False
            if other.kind == own[0].kind and not self._built >= {name, other.name}:
                return True
            return other.name == name or not data[other.name].isdisjoint(data[name])

        return [*own, *filter(is_it, others)]
