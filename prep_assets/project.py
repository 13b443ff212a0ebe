"""A loaded `prep.yaml`: its store, its bundles and its datasets."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep_assets.config import Config, DatasetConfig, check_name
from prep_assets.errors import ConfigError, suggest
from prep_assets.format import Release
from prep_assets.inputs.yaml import KeyPath, YamlFile
from prep_assets.kinds import NAMES, kind_named
from prep_assets.kinds.base import Kind
from prep_assets.storage import Locator
from prep_assets.store import Store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFIG_VARIABLE = "PREP_ASSETS_CONFIG"

Discovered = Mapping[str, tuple[int, str]]
"""For each discovered bundle, the number of the `discover` rule that found it, and its path."""


@dataclass(frozen=True)
class Project:
    path: Path
    source: YamlFile
    config: Config
    locate: Locator
    store: Store
    bundles: dict[str, Kind[Any]] = field(default_factory=dict)
    discovered: Discovered = field(default_factory=dict)

    @classmethod
    def load(cls, path: str | Path | None = None, s3_client: "Callable[[], S3Client] | None" = None) -> "Project":
        """Read the file and nothing else. `with_discovered` adds the bundles that only a listing can find."""
        given = Path(path or os.environ.get(CONFIG_VARIABLE) or "prep.yaml").expanduser()
        given = given / "prep.yaml" if given.is_dir() else given
        try:
            source = YamlFile.parse(given.read_bytes(), str(given))
        except OSError as error:
            raise ConfigError(f"{given}: {error.strerror}. Run `prep-assets init`, or pass -c FILE.") from error
        config = source.validate(Config, source.value)
        locate = Locator(given.absolute().parent, s3_client)
        project = cls(given.absolute(), source, config, locate, Store(locate(config.store)))
        for number, rule in enumerate(config.discover):
            project._bundle("example", rule, ("discover", number))
        bundles = {name: project._bundle(name, options, ("bundles", name)) for name, options in config.bundles.items()}
        project = replace(project, bundles=bundles)
        project._check_datasets()
        return project

    def _bundle(self, name: str, options: dict[str, Any], where: KeyPath) -> Kind[Any]:
        if "kind" not in options:
            raise self.source.error(where, f"`kind` is required. Choose from: {', '.join(NAMES)}.")
        try:
            kind = kind_named(str(options["kind"]))
        except ConfigError as error:
            raise self.source.error((*where, "kind"), str(error)) from error
        return kind(name, self.source.validate(kind.options_type, options, where), self.config.seed, self.locate)

    def _check_datasets(self) -> None:
        exports: dict[str, str] = {}
        for name, dataset in self.config.datasets.items():
            for _, entry in dataset.entries:
                if not self.config.discover and not self.matching(entry.bundle):
                    cause = f"no bundle matches {entry.bundle!r}. {suggest(entry.bundle, self.bundles)}"
                    raise self.source.error(("datasets", name), cause)
            if dataset.export and (other := exports.setdefault(str(self.locate(dataset.export)), name)) != name:
                raise self.source.error(("datasets", name, "export"), f"{other!r} is exported there. Choose another.")

    def discover(self) -> tuple[Discovered, list[str]]:
        """List the sources for the folders that `discover` matches. Also returns why any were refused."""
        found: dict[str, tuple[int, str]] = {}
        refusals = []
        for number, rule in enumerate(self.config.discover):
            pattern = str(rule["path"]).rstrip("/")
            fixed = re.split(r"[*?[]", pattern)[0]
            base = fixed[: fixed.rfind("/") + 1]
            for relative in self.locate(base or ".").glob(pattern[len(base) :], folders=True):
                name, path = relative.rpartition("/")[2], base + relative
                try:
                    check_name(name)
                except ValueError as error:
                    refusals.append(f"The folder {path!r} is not used. {error}. Rename it.")
                    continue
                taken = (
                    self.config.bundles[name]["path"] if name in self.config.bundles else found.get(name, (0, ""))[1]
                )
                if not taken:
                    found[name] = (number, path)
                elif self.locate(str(taken)) != self.locate(path):
                    refusals.append(f"The folder {path!r} is not used: {taken!r} has the name {name!r}. Rename one.")
        return found, refusals

    def with_discovered(self, discovered: Discovered) -> "Project":
        bundles = {name: self.bundles[name] for name in self.config.bundles}
        for name, (number, path) in discovered.items():
            options = _filled(self.config.discover[number], name) | {"path": path}
            bundles.setdefault(name, self._bundle(name, options, ("discover", number)))
        return replace(self, bundles=bundles, discovered=discovered)

    def matching(self, pattern: str) -> list[str]:
        """The bundles that a name or a glob means, in name order."""
        return [pattern] if pattern in self.bundles else sorted(n for n in self.bundles if fnmatchcase(n, pattern))

    def bundle(self, name: str) -> Kind[Any]:
        if name not in self.bundles:
            raise ConfigError(f"{self.source.name} has no bundle {name!r}. {suggest(name, self.bundles)}")
        return self.bundles[name]

    def dataset(self, name: str) -> DatasetConfig:
        if name not in self.config.datasets:
            raise ConfigError(f"{self.source.name} has no dataset {name!r}. {suggest(name, self.config.datasets)}")
        return self.config.datasets[name]

    def release(self, dataset: str, number: int | None = None) -> Release:
        """A release, by default the newest. The dataset may have left the settings since, if the store has it."""
        if not self.store.release_numbers(dataset):
            self.dataset(dataset)
        return self.store.release(dataset, number)

    def bundles_of(self, dataset: str) -> list[str]:
        """In order of first mention."""
        entries = self.dataset(dataset).entries
        return list(dict.fromkeys(name for _, entry in entries for name in self.matching(entry.bundle)))


def _filled(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, name) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, name) for each in value]
    return value.replace("{name}", name) if isinstance(value, str) else value
