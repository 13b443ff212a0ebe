"""A loaded `prep.yaml`: its store, its bundles and its datasets."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prep_assets.backends import Location, Locator, Retry
from prep_assets.config.models import Config, DatasetConfig, S3Config, ScoresConfig, check_name
from prep_assets.errors import ConfigError, MissingError, suggest
from prep_assets.inputs.settings import KeyPath, Origin, validate
from prep_assets.inputs.yaml import read_yaml
from prep_assets.kinds import NAMES, load_kind
from prep_assets.kinds.base import Kind
from prep_assets.store import Store, paths
from prep_assets.store.format import Release

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFIG_VARIABLE = "PREP_ASSETS_CONFIG"
_BESIDE_CONFIG = ("codecs.lock", "dagster.yaml", "workspace.yaml", ".dagster")

Discovered = Mapping[str, tuple[int, str]]
"""For each discovered bundle, the number of the `discover` rule that found it, and its path."""


def settings_file(path: str | Path) -> Path:
    """Return the path of `prep.yaml`, given that path or its folder."""
    given = Path(path).expanduser()
    return given / "prep.yaml" if given.is_dir() else given


@dataclass(frozen=True)
class Project:
    """Checked settings, with the store opened and an instance of its kind for each bundle. `load` makes one."""

    path: Path
    origin: Origin
    config: Config
    locate: Locator
    """Reaches the store and the exports. Each bundle has its own."""
    store: Store
    bundles: dict[str, Kind[Any]] = field(default_factory=dict)
    discovered: Discovered = field(default_factory=dict)
    has_settings: bool = True
    """False for a store that was opened without `prep.yaml`."""
    scores: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The paths of each bundle's score tables."""

    @classmethod
    def of_store(cls, where: str) -> "Project":
        """Make a project of a store alone, for reading. It has no bundles, and paths start at the working folder."""
        locate = Locator(Path.cwd())
        store, origin = Store(locate(where)), Origin(str(locate(where)))
        if not (store.root / paths.DATASETS).folders():
            raise MissingError(f"{store.root} holds no release. Name the folder or prefix that has `datasets` in it.")
        config = validate(Config, {"store": str(store.root)}, origin)
        return cls(Path.cwd() / "prep.yaml", origin, config, locate, store, has_settings=False)

    @classmethod
    def load(
        cls,
        path: str | Path | None = None,
        s3_client: "Callable[[], S3Client] | None" = None,
        retry: Retry | None = None,
    ) -> "Project":
        """Read the file and nothing else. `with_discovered` adds the bundles that only a listing can find."""
        given = settings_file(path or os.environ.get(CONFIG_VARIABLE) or "prep.yaml")
        try:
            settings, origin = read_yaml(given.read_bytes(), str(given))
        except OSError as error:
            raise ConfigError(f"{given}: {error.strerror}. Run `prep-assets init`, or pass -c FILE.") from error
        config = validate(Config, settings, origin)
        locate = Locator(given.absolute().parent, s3_client, config.store.s3.access, retry or Retry())
        project = cls(given.absolute(), origin, config, locate, Store(locate(config.store.path)))
        for number, rule in enumerate(config.discover):
            project._bundle("example", rule, ("discover", number))
        bundles = {name: project._bundle(name, options, ("bundles", name)) for name, options in config.bundles.items()}
        project = replace(project, bundles=bundles, scores=project._scores_of(bundles, config.bundles))
        project._check_datasets()
        return project

    def _bundle(self, name: str, options: dict[str, Any], where: KeyPath) -> Kind[Any]:
        if "kind" not in options:
            raise self.origin.error(where, f"`kind` is required. Choose from: {', '.join(NAMES)}.")
        try:
            kind = load_kind(str(options["kind"]), self.path.parent)
        except ConfigError as error:
            raise self.origin.error((*where, "kind"), str(error)) from error
        locate = self._source_locator(options, where)
        locate = replace(locate, reserved=(*locate.reserved, *self._score_paths(kind, options, where)))
        ours = ("s3",) if "scores" in kind.options_type.model_fields else ("s3", "scores")
        own = {key: value for key, value in options.items() if key not in ours}
        return kind(name, validate(kind.options_type, own, self.origin, where), self.config.seed, locate)

    def _score_paths(self, kind: type[Kind[Any]], options: dict[str, Any], where: KeyPath = ()) -> tuple[str, ...]:
        """Read a bundle's `scores`, unless its kind has an option of that name."""
        given = None if "scores" in kind.options_type.model_fields else options.get("scores")
        return tuple(dict.fromkeys(validate(ScoresConfig, {"scores": given}, self.origin, where).scores or ()))

    def _scores_of(
        self, bundles: Mapping[str, Kind[Any]], options: Mapping[str, dict[str, Any]]
    ) -> dict[str, tuple[str, ...]]:
        return {name: self._score_paths(type(kind), options[name]) for name, kind in bundles.items()}

    def _source_locator(self, options: dict[str, Any], where: KeyPath) -> Locator:
        s3 = validate(S3Config, options.get("s3", {}), self.origin, (*where, "s3"))
        exports = (dataset.export for dataset in self.config.datasets.values() if dataset.export)
        reserved = (self.path.name, *_BESIDE_CONFIG, self.config.store.path, *exports)
        return replace(self.locate, access=s3.access, exact=True, reserved=reserved, spoken_for=self._named_tables)

    @cached_property
    def _named_tables(self) -> tuple[str, ...]:
        """The manifests and other tables that any bundle names. The raw settings are read, before they are checked."""
        keys = ("manifest", "overlays", "scores", "trials")
        given = [options.get(key) for options in self.config.bundles.values() for key in keys]
        given = [each.get("path") if isinstance(each, dict) else each for each in given]
        listed = (path for each in given for path in (each if isinstance(each, list) else [each]))
        return tuple(path for path in listed if isinstance(path, str))

    def _check_datasets(self) -> None:
        exports: dict[str, str] = {}
        for name, dataset in self.config.datasets.items():
            unmatched = [] if self.config.discover else self.unmatched(name)
            if unmatched:
                raise self.origin.error(("datasets", name), unmatched[0])
            other = exports.setdefault(str(self.locate(dataset.export)), name) if dataset.export else name
            if other != name:
                raise self.origin.error(("datasets", name, "export"), f"{other!r} is exported there. Choose another.")

    def discover(self) -> tuple[Discovered, list[str]]:
        """List the sources for the folders that `discover` matches. Also returns why any were refused."""
        found: dict[str, tuple[int, str]] = {}
        refusals = []
        for number, rule in enumerate(self.config.discover):
            pattern = str(rule["path"]).rstrip("/")
            fixed = re.split(r"[*?[]", pattern)[0]
            base = fixed[: fixed.rfind("/") + 1]
            locate = self._source_locator(rule, ("discover", number))
            for relative in locate(base or ".").glob(pattern[len(base) :], folders=True):
                name, path = relative.rpartition("/")[2], base + relative
                try:
                    check_name(name)
                except ValueError as error:
                    refusals.append(f"The folder {path!r} is not used. {error}. Rename it.")
                    continue
                if name in self.config.bundles:
                    taken = str(self.config.bundles[name]["path"])
                else:
                    _, taken = found.setdefault(name, (number, path))
                if locate(taken) != locate(path):
                    refusals.append(f"The folder {path!r} is not used: {taken!r} has the name {name!r}. Rename one.")
        return found, refusals

    def with_discovered(self, discovered: Discovered) -> "Project":
        bundles = {name: self.bundles[name] for name in self.config.bundles}
        options = dict(self.config.bundles)
        for name, (number, path) in discovered.items():
            if name not in bundles:
                options[name] = _filled(self.config.discover[number], name) | {"path": path}
                bundles[name] = self._bundle(name, options[name], ("discover", number))
        return replace(self, bundles=bundles, discovered=discovered, scores=self._scores_of(bundles, options))

    def matching(self, pattern: str) -> list[str]:
        """List the bundles that a name or a glob means, in name order."""
        return [pattern] if pattern in self.bundles else sorted(n for n in self.bundles if fnmatchcase(n, pattern))

    def unmatched(self, dataset: str) -> list[str]:
        """Describe each entry of a dataset that matches no bundle, with the nearest name."""
        patterns = dict.fromkeys(entry.bundle for _, entry in self.dataset(dataset).entries)
        return [
            f"no bundle matches {each!r}. {suggest(each, self.bundles)}" for each in patterns if not self.matching(each)
        ]

    def bundle(self, name: str) -> Kind[Any]:
        if name not in self.bundles:
            raise ConfigError(f"{self.origin.name} has no bundle {name!r}. {suggest(name, self.bundles)}")
        return self.bundles[name]

    def dataset(self, name: str) -> DatasetConfig:
        if name not in self.config.datasets:
            raise ConfigError(f"{self.origin.name} has no dataset {name!r}. {suggest(name, self.config.datasets)}")
        return self.config.datasets[name]

    def release(self, dataset: str, number: int | None = None) -> Release:
        """Load a release, by default the newest. Its dataset may have left the settings since."""
        if self.has_settings and not self.store.release_numbers(dataset):
            self.dataset(dataset)
        return self.store.release(dataset, number)

    def locate_argument(self, where: str) -> Location:
        """Locate a path or URL from the command line. It is relative to the working folder, and not to `prep.yaml`."""
        return replace(self.locate, base=Path())(where)

    def dataset_names(self) -> list[str]:
        """List the datasets of the settings or, if there are no settings, those that the store has released."""
        if self.has_settings:
            return list(self.config.datasets)
        return sorted({release.dataset for release in self.store.releases()})

    def bundles_of(self, dataset: str) -> list[str]:
        """List a dataset's bundles, in order of first mention."""
        entries = self.dataset(dataset).entries
        return list(dict.fromkeys(name for _, entry in entries for name in self.matching(entry.bundle)))


def _filled(value: Any, name: str) -> Any:
    """Replace `{name}` throughout a rule of `discover`."""
    if isinstance(value, dict):
        return {key: _filled(each, name) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, name) for each in value]
    return value.replace("{name}", name) if isinstance(value, str) else value
