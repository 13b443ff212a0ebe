"""Which bundles a takedown applies to. One that names a bundle applies to it under all of its names and paths."""

from collections.abc import Set

from prep_assets.config.project import Project
from prep_assets.engine.identities import Identities, configured_bundles, released_bundles
from prep_assets.errors import ConfigError, suggest
from prep_assets.store.inventory import Inventory
from prep_assets.store.takedown_format import BundleId


class Scope:
    def __init__(self, project: Project, inventory: Inventory, identities: Identities, bundle: str | None) -> None:
        self._identities, self._configured = identities, configured_bundles(project)
        released = (
            each for one in inventory.releases if one.release for each in released_bundles(one.release).values()
        )
        self.known = list(dict.fromkeys([*released, *identities]))
        """Every bundle that the store or the settings have had, under each of its names and paths."""
        kinds = {each.name: each.kind for each in [*self.known, *self._configured.values()]}
        if bundle is not None and bundle not in kinds:
            raise ConfigError(f"There is no bundle {bundle!r}. {suggest(bundle, kinds)}")
        if not kinds:
            raise ConfigError(f"{project.origin.name} has no bundles, so there is nothing to take down.")
        self.asked = {name: kind for name, kind in kinds.items() if bundle in (None, name)}
        """The kind of each bundle that is asked for, also of one that has left the settings."""
        built = {each.bundle for each in inventory.records.values() if each}
        self.known += [BundleId(name, "", "") for name in sorted(built - kinds.keys())]

        self.bundles, self.kinds = self.known, self.asked
        """The aliases that are in scope, and the kind under each of their names."""
        self.named: list[BundleId] | None = None
        """One alias of each bundle in scope. None means every bundle, present and future."""
        self.spared: list[BundleId] = []
        """The aliases of the bundles that are known to be others."""
        identities.recognise(list(identities), inventory)
        if bundle is not None:
            self._narrow_to(bundle)

    def _narrow_to(self, name: str) -> None:
        """Two bundles that are both in the settings are two. One that is not built yet may be any that had left."""
        identities, today = self._identities, self._configured
        own = [today[name]] if name in today else [each for each in self.known if each.name == name]
        open_questions = {each: bundle.may_be for each, bundle in identities.items()}
        former = [alias for each in own for alias in open_questions.get(each, ())]
        others = set(today.values()).difference(own) if name in today else set()
        self.bundles = [each for each in identities.aliases(*own, *former) if each not in others]
        self.kinds = dict.fromkeys((each.name for each in self.bundles), self.asked[name])
        self.named = list({frozenset(identities.aliases(each)): each for each in reversed(self.bundles)}.values())[::-1]
        successors = {each for each, may_be in open_questions.items() if not set(own).isdisjoint(may_be)}
        self.spared = sorted(set(identities).difference(self.bundles, successors - others))

    def spared_but(self, names: Set[str]) -> list[BundleId]:
        """List the `spared` aliases, less all those of the bundles with these names."""
        reached = self._identities.aliases(*(each for each in self.spared if each.name in names))
        return [each for each in self.spared if each not in reached]
