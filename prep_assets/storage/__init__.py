"""Local disk and S3 behind one small interface, `Location`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from prep_assets.errors import ConfigError
from prep_assets.storage.base import Entry, Location, Sink, Staged, concurrently
from prep_assets.storage.local import LocalLocation

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

__all__ = ["Entry", "LocalLocation", "Location", "Locator", "Sink", "Staged", "concurrently"]


@dataclass(frozen=True)
class Locator:
    """Turns what a user wrote, a path or an `s3://` URL, into a `Location`."""

    base: Path = Path()
    """What relative paths are relative to."""
    s3_client: "Callable[[], S3Client] | None" = None
    """Returns this process's client. The default follows the AWS_* variables and profiles."""

    def __call__(self, where: str | os.PathLike[str]) -> Location:
        text = os.fspath(where)
        scheme, is_url, rest = text.partition("://")
        if not is_url:
            return LocalLocation(os.path.abspath(self.base / os.path.expanduser(text)))
        bucket, _, key = rest.partition("/")
        if scheme.lower() != "s3" or not bucket:
            raise ConfigError(f"{text}: expected a local path or s3://bucket/prefix.")
        from prep_assets.storage.s3 import S3Location, default_client

        return S3Location(self.s3_client or default_client, bucket, key.strip("/"))
