"""How runs and sensors reach the project: `prep.yaml` as it is now, the stored list of bundles, and S3."""

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import dagster as dg
from dagster_aws.s3 import S3Resource

from prep_assets.format import Document
from prep_assets.hashing import fingerprint
from prep_assets.project import Project

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class BundleList(Document):
    """What `discover` last found. Every run loads the definitions, so they read this and list no source."""

    found: dict[str, tuple[int, str]]


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The settings, read afresh for each run and tick, so that an edited option needs no reload."""

    path: str
    s3: S3Resource

    def load(self) -> Project:
        project = Project.load(self.path, _Clients(self.s3.model_dump_json()))
        listed = project.store.recall(_list_path(project), BundleList) if project.config.discover else None
        return project.with_discovered(listed.found if listed else {})


def keep_bundle_list(project: Project) -> None:
    """Store the project's discovered bundles for the definitions to load."""
    listed = BundleList(dict(project.discovered))
    if project.config.discover and project.store.recall(_list_path(project), BundleList) != listed:
        project.store.save(_list_path(project), listed)


def _list_path(project: Project) -> str:
    """A list gives its rules by number, so each set of rules has its own."""
    return f"discovered/{fingerprint([rule.get('path') for rule in project.config.discover])}.json"


@dataclass(frozen=True)
class _Clients:
    """Gives each process one client, since `get_client` sets boto3 up anew. It can be sent to a worker."""

    resource: str

    def __call__(self) -> "S3Client":
        return _client(self.resource, os.getpid(), tuple(item for item in os.environ.items() if "AWS_" in item[0]))


@cache
def _client(resource: str, _process: int, _environment: object) -> "S3Client":
    client: S3Client = S3Resource.model_validate_json(resource).get_client()
    return client
