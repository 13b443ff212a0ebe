"""All that the definitions take from `prep.yaml`, and the copy that stands in while that file cannot be loaded.

Without the copy, a typo would take our assets away, and with them the code location of any host that names one. A typo
in a name leaves the file valid, so an asset that has left the file is kept too, until the sensor finds no job for it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from prep_assets.backends.local import LocalLocation, user_cache
from prep_assets.config.project import Project
from prep_assets.defs.checks import checks_of
from prep_assets.defs.scope import EXPORT, INDEX, MANIFEST, Scope
from prep_assets.engine.plan import code_version
from prep_assets.errors import PrepError
from prep_assets.kinds.building import stages_of
from prep_assets.store.hashing import fingerprint


class BundleOutline(Struct):
    kind: str
    code_version: str
    stages: tuple[str, ...]


class DatasetOutline(Struct):
    bundles: list[str]
    checks: dict[str, bool]
    """Whether each blocks a release."""
    has_export: bool


class Outline(Struct):
    bundles: dict[str, BundleOutline] = {}
    datasets: dict[str, DatasetOutline] = {}
    gone: list[tuple[str, str]] = []
    """The owner and stage of each of these assets that the settings no longer have."""

    @classmethod
    def of(cls, project: Project) -> Self:
        bundles = {
            name: BundleOutline(kind.options.kind, code_version(kind), stages_of(kind))
            for name, kind in project.bundles.items()
        }
        datasets = {
            name: DatasetOutline(project.bundles_of(name), checks_of(project, name), bool(dataset.export))
            for name, dataset in project.config.datasets.items()
        }
        return cls(bundles, datasets)

    @property
    def assets(self) -> set[tuple[str, str]]:
        found = {(name, stage) for name, bundle in self.bundles.items() for stage in (MANIFEST, *bundle.stages)}
        found |= {(name, INDEX) for name in self.datasets}
        return found | {(name, EXPORT) for name, dataset in self.datasets.items() if dataset.has_export}

    def keeping(self, earlier: Self, assets: Iterable[tuple[str, str]]) -> Self:
        """Add the bundles, steps, datasets and exports that some assets of an earlier outline need."""
        more = replace(self, bundles=dict(self.bundles), datasets=dict(self.datasets))
        for name, stage in sorted(set(assets) - self.assets):
            if stage in (INDEX, EXPORT):
                dataset = more.datasets.get(name) or replace(earlier.datasets[name], has_export=False)
                more.datasets[name] = replace(dataset, has_export=dataset.has_export or stage == EXPORT)
            else:
                bundle = more.bundles.setdefault(name, earlier.bundles[name])
                if stage not in (MANIFEST, *bundle.stages):
                    more.bundles[name] = replace(bundle, stages=(stage, *bundle.stages))
        return replace(more, gone=sorted(more.assets - self.assets))

    @classmethod
    def last_good(cls, scope: Scope) -> Self:
        """Load the newest copy. It is empty if the settings have never been loaded."""
        for copy in sorted(filter(os.path.isfile, _copies(scope)), key=os.path.getmtime, reverse=True):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(copy.read_bytes(), type=cls)
        return cls()

    def save(self, scope: Scope) -> bool:
        """Write the copy in the first place that takes it. Says whether there is one."""
        if self == self.last_good(scope):
            return True
        for copy in _copies(scope):
            with suppress(OSError, PrepError):
                LocalLocation(str(copy.with_name(".gitignore"))).write(b"*\n")
                LocalLocation(str(copy)).write(msgspec.json.encode(self))
                return True
        return False

    def fingerprint(self) -> str:
        return fingerprint(msgspec.to_builtins(self))


def _copies(scope: Scope) -> list[Path]:
    """List where a copy may be: beside the settings or, since their folder may be read-only, in the user's cache."""
    cache = user_cache("prep-assets-definitions")
    name = f"{scope.config.name}.{scope.name('guest' if scope.is_guest else 'own')}.outline.json"
    return [scope.config.with_name(".dagster") / name, cache / f"{fingerprint(str(scope.config))}.{name}"]
