"""One project within a Dagster deployment: where its settings are, and what its definitions are called.

Dagster allows fewer characters in a name than a folder does, so bundles, datasets and parts are spelled for it here.
"""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import dagster as dg
from dagster_aws.s3 import S3Resource

from prep_assets.backends import Access, Retry
from prep_assets.backends.s3_client import CachedClient, new_client
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError
from prep_assets.store import paths
from prep_assets.store.format import Document
from prep_assets.store.hashing import fingerprint

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

MANIFEST, INDEX, EXPORT = "manifest", "info_index", "export"

_NOT_IN_A_KEY = re.compile(r"[%|,\[\]\x00-\x1f\x7f]|\.(?=\.)|(?<=\.)\.|^[ .]|[ .]$")


def identifier(name: str) -> str:
    """Return a name that Dagster accepts: `name` itself if possible. Distinct names get distinct identifiers."""
    if len(name) <= 60 and re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*", name):
        return name
    return f"{'_'.join(re.findall('[A-Za-z0-9]+', name))[:40]}__{fingerprint(name)[:8]}"


def asset_key(owner: str, stage: str) -> dg.AssetKey:
    return dg.AssetKey([identifier(owner), stage])


def partition_of(part: str) -> str:
    """Escape, as in a URL, the characters of a part's key that mean something in a range of partitions."""
    return _NOT_IN_A_KEY.sub(lambda found: "%2E" if found[0] == "." else quote(found[0]), part)


def part_of(partition: str) -> str:
    return unquote(partition)


class BundleList(Document):
    """What `discover` last found. Every run loads the definitions, so they read this and list no source."""

    found: dict[str, tuple[int, str]]


@dataclass
class Scope:
    """Assets and sensors hold this instead of a resource, whose key could collide with one of the host's."""

    config: Path
    s3: S3Resource
    prefix: tuple[str, ...] = ()
    is_guest: bool = True
    """Whether the definitions may be merged with others, and so run with loggers that are not Dagster's own."""
    specs: dict[tuple[str, str], dg.AssetSpec] = field(default_factory=dict)
    """Each asset that is defined, by its bundle or dataset and its stage."""
    definitions: dg.Definitions = field(default_factory=dg.Definitions)

    def load(self, retry: Retry | None = None) -> Project:
        """Read the settings as they are now, so that an edited option needs no reload."""
        from_variables = [name for name, value in self.s3 if isinstance(value, dg.EnvVar)]
        project = Project.load(
            self.config, CachedClient(f"{__name__}:_new_client", (self.s3.model_dump_json(), *from_variables)), retry
        )
        listed = project.store.load_or_none(_list_path(project), BundleList) if project.config.discover else None
        return project.with_discovered(listed.found if listed else {})

    def name(self, *words: str) -> str:
        """Name a group, op, job, sensor or set of partitions."""
        return "_".join(map(identifier, (*self.prefix, *words)))

    def storage_key(self, name: str) -> str:
        """Name a value that this project keeps in the instance's database."""
        return f"prep_assets/{self.name(name)}/{fingerprint(str(self.config))}"

    def partitions(self, bundle: str) -> str:
        """Name a bundle's partitions, and the op that builds them."""
        return self.name(bundle, "parts")

    def key(self, owner: str, stage: str) -> dg.AssetKey:
        return self.specs[owner, stage].key

    def stages(self, bundle: str) -> list[str]:
        """List the stages of a bundle's parts that have assets, in order."""
        return [stage for owner, stage in self.specs if owner == bundle and stage not in (MANIFEST, INDEX, EXPORT)]

    def stage_keys(self, bundle: str) -> list[dg.AssetKey]:
        return [self.key(bundle, stage) for stage in self.stages(bundle)]

    def expect_bundle(self, bundle: str) -> None:
        if (bundle, MANIFEST) not in self.specs:
            raise ConfigError(f"The bundle {bundle!r} is newer than the definitions. Reload them.")

    @property
    def keys(self) -> list[dg.AssetKey]:
        return [spec.key for spec in self.specs.values()]

    def owns(self, run: dg.DagsterRun) -> bool:
        """Say whether a run selects this project's assets and no others."""
        return bool(run.asset_selection) and set(self.keys).issuperset(run.asset_selection or ())

    @property
    def folder(self) -> str:
        """The project's folder, from which pages give paths."""
        return str(self.config.parent)


def settings_version(project: Project) -> str:
    return fingerprint(repr(project.config))


def keep_bundle_list(project: Project) -> None:
    """Store the project's discovered bundles for the definitions to load."""
    listed = BundleList(dict(project.discovered))
    if project.config.discover and project.store.load_or_none(_list_path(project), BundleList) != listed:
        project.store.save(_list_path(project), listed)


def _list_path(project: Project) -> str:
    """Return the list's path. A list gives its rules by number, so each set of rules has its own."""
    return paths.discovered(fingerprint([rule.get("path") for rule in project.config.discover]))


def _new_client(resource: str, *from_variables: str) -> "S3Client":
    """Make a client from a resource's JSON, since the resource's own keeps only 10 connections.

    Dagster reads an `EnvVar` only for the resources that it sets up itself.
    """
    settings = json.loads(resource)
    for name in from_variables:
        if settings[name] not in os.environ:
            raise ConfigError(f"The S3 resource takes `{name}` from ${settings[name]}, which is unset. Set it.")
        settings[name] = os.environ[settings[name]]
    given = S3Resource(**settings)
    access = Access(given.profile_name, given.endpoint_url, given.region_name, given.use_unsigned_session)
    others = ("use_ssl", "verify", "aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    retries = {"max_attempts": given.max_attempts, "mode": "standard"}
    return new_client(access, retries, **{name: getattr(given, name) for name in others})
