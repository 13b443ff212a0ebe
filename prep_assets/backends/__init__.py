"""Local disk and S3 behind one small interface, `Location`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from prep_assets.backends.base import Entry, Location, Sink, Staged, concurrently
from prep_assets.backends.local import LocalLocation
from prep_assets.backends.retries import Retry
from prep_assets.errors import ConfigError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

__all__ = ["Access", "Entry", "LocalLocation", "Location", "Locator", "Retry", "Sink", "Staged", "concurrently"]


@dataclass(frozen=True)
class Access:
    """Which S3 server a place is on, and who asks, with no secret. The AWS_* variables and profiles give the rest."""

    profile: str | None = None
    endpoint_url: str | None = None
    region: str | None = None
    anonymous: bool = False
    requester_pays: bool = False

    @property
    def needs_own_client(self) -> bool:
        return replace(self, requester_pays=False) != Access()


@dataclass(frozen=True)
class Locator:
    """Turns what a user wrote, a path or an `s3://` URL, into a `Location`."""

    base: Path = Path()
    """What relative paths are relative to."""
    s3_client: "Callable[[], S3Client] | None" = None
    """Returns this process's client, unless `access` needs its own. The default follows AWS_* and the profiles."""
    access: Access = field(default_factory=Access)
    retry: Retry = field(default_factory=Retry)
    exact: bool = False
    """Whether extra slashes at the ends of a prefix are part of it, as they may be in keys that others wrote."""
    reserved: tuple[str, ...] = ()
    """The project's own files and folders, as written. They are no part of a source that they lie in."""
    spoken_for: tuple[str, ...] = ()
    """The manifests, overlays and score tables that any bundle of the project names, as written."""

    def __call__(self, where: str | os.PathLike[str]) -> Location:
        text = os.fspath(where)
        scheme, is_url, rest = text.partition("://")
        if not is_url:
            return LocalLocation(os.path.abspath(self.base / os.path.expanduser(text)))
        bucket, _, key = rest.partition("/")
        if scheme.lower() != "s3" or not bucket:
            raise ConfigError(f"{text}: expected a local path or s3://bucket/prefix.")
        from prep_assets.backends.s3 import S3Location
        from prep_assets.backends.s3_client import CachedClient, Service, new_client

        client = self.s3_client
        if client is None or self.access.needs_own_client:
            client = CachedClient(f"{new_client.__module__}:new_client", (self.access,))
        path = f"/{key}" if self.exact else f"/{key.strip('/')}"
        return S3Location(Service(client, self.access.requester_pays, self.retry), bucket, path.removesuffix("/"))
