"""All that the definitions take from `prep.yaml`, and the copy that stands in while that file cannot be loaded.

Without the copy, a typo would take our assets away, and with them the code location of any host that names one.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from prep_assets.backends import LocalLocation
from prep_assets.config.project import Project
from prep_assets.defs.checks import checks_of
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

    @classmethod
    def last_good(cls, config: Path) -> Self:
        """Load the newest copy. It is empty if the settings have never been loaded."""
        for copy in sorted(filter(os.path.isfile, _copies(config)), key=os.path.getmtime, reverse=True):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(copy.read_bytes(), type=cls)
        return cls()

    def keep(self, config: Path) -> None:
        """Write the copy in the first place that takes it."""
        data = msgspec.json.encode(self)
        for copy in _copies(config):
            with suppress(OSError, PrepError):
                if not copy.is_file() or copy.read_bytes() != data:
                    LocalLocation(str(copy.with_name(".gitignore"))).write(b"*\n")
                    LocalLocation(str(copy)).write(data)
                return

    def fingerprint(self) -> str:
        return fingerprint(msgspec.to_builtins(self))


def _copies(config: Path) -> list[Path]:
    """List where a copy may be: beside the settings or, since their folder may be read-only, in the user's cache."""
    cache = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "prep-assets-definitions")
    return [config.with_name(".dagster") / f"{config.name}.outline.json", cache / f"{fingerprint(str(config))}.json"]
