"""Requests to an S3 server: the client that sends them, and what each of its errors means to a user."""

import os
import pkgutil
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from botocore import UNSIGNED
from botocore import exceptions as boto_errors
from botocore.config import Config
from urllib3.exceptions import HTTPError

from prep_assets.backends import Access
from prep_assets.backends.base import Location
from prep_assets.backends.retries import RETRY_VARIABLE, Retry, UnreachableError, retrying
from prep_assets.errors import (
    ArchivedError,
    ChangedError,
    DeniedError,
    MissingError,
    PrepError,
    StorageError,
    TransientError,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

_CONNECTIONS = 128
"""How many are kept for use again. Only those that are needed at once are ever opened."""
_BUSY = {"SlowDown", "RequestTimeout", "Throttling", "ConditionalRequestConflict", "OperationAborted", "BadDigest"}
_BROKEN_TRANSFER = (
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    boto_errors.FlexibleChecksumError,
    ConnectionError,
    HTTPError,
    TimeoutError,
)
_PERMISSIONS = {
    "GetObject": "s3:GetObject",
    "HeadObject": "s3:GetObject",
    "ListObjectsV2": "s3:ListBucket",
    "DeleteObject": "s3:DeleteObject",
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
}


@dataclass(frozen=True)
class CachedClient:
    """Calls `make(*arguments)` once in each process, since connections do not survive a fork. It can be pickled."""

    make: str
    """As `module:function`, so that a worker which sends no request need not import it."""
    arguments: tuple[Hashable, ...] = ()

    def __call__(self) -> "S3Client":
        environment = tuple((name, os.environ.get(name)) for name in os.environ if "AWS_" in name)
        with _making[os.getpid()]:  # Or every thread that starts at once would make its own.
            return _cached(self, os.getpid(), environment)


_making = defaultdict[int, threading.Lock](threading.Lock)
"""By process, since a fork copies a lock as it is."""


@cache
def _cached(client: CachedClient, _process: int, _environment: object) -> "S3Client":
    made: S3Client = pkgutil.resolve_name(client.make)(*client.arguments)
    return made


def new_client(access: Access, retries: Any = None, **settings: Any) -> "S3Client":
    """Make a client from `access`, any other `settings` of boto3's, and the AWS_* variables and profiles.

    Without boto3's own `retries`, retrying is left to `retrying`.
    """
    retries = retries or {"total_max_attempts": 1}
    config = Config(retries=retries, max_pool_connections=_CONNECTIONS, connect_timeout=10)
    if access.anonymous:
        config = config.merge(Config(signature_version=UNSIGNED))
    session = boto3.Session(profile_name=access.profile, region_name=access.region)
    client: S3Client = session.client("s3", endpoint_url=access.endpoint_url, config=config, **settings)
    return client


@dataclass(frozen=True)
class Service:
    """A server, as one identity sees it. The server can copy between places whose services are equal."""

    client: Callable[[], "S3Client"]
    requester_pays: bool
    retry: Retry = field(compare=False)

    def send(self, operation: str, **query: Any) -> Any:
        """Send one request, once. Call it within `attempt`."""
        if self.requester_pays:
            query["RequestPayer"] = "requester"
        return getattr(self.client(), operation)(**query)

    def attempt(self, operation: Callable[[], T], place: Location) -> T:
        """Run `operation` with retries, and turn boto3's errors into ours, which name `place`."""

        def once() -> T:
            try:
                return operation()
            except boto_errors.ClientError as error:
                raise _refusal(error, place) from error
            except boto_errors.ConnectionError as error:
                raise UnreachableError(f"{place}: {error}. Check the network and endpoint, then try again.") from error
            except _BROKEN_TRANSFER as error:
                raise TransientError(f"{place}: {error}. Check the network and endpoint, then try again.") from error
            except boto_errors.BotoCoreError as error:
                raise StorageError(f"{place}: {error}. Check the AWS_* variables or the profile.") from error

        return retrying(once, self.retry.configured())


def _refusal(error: boto_errors.ClientError, place: Location) -> PrepError:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = error.response.get("Error", {}).get("Code", "")
    answer = f"{place}: the server answered {status} {code}."
    if code == "NoSuchBucket":
        return StorageError(f"{place}: there is no bucket {str(place).split('/')[2]!r}. Create it, or correct the URL.")
    if code == "InvalidObjectState":
        return ArchivedError(f"{place} is archived. Restore it (`aws s3api restore-object`), then run this again.")
    if code in ("AccessDenied", "403"):  # The reply to a HEAD has no body, and so no code of its own.
        permission = _PERMISSIONS.get(error.operation_name, "s3:PutObject")
        doubt = " Without s3:ListBucket, an absent object gets this answer too." if permission == "s3:GetObject" else ""
        return DeniedError(f"{answer} This needs {permission}: check the credentials and bucket policy.{doubt}")
    if status == 404:
        return MissingError(f"{place} does not exist. Check the path, or restore the object.")
    if status == 412:
        return ChangedError(f"{place} changed while it was being read. Build again once it has stopped changing.")
    if status == 501:
        return StorageError(
            f"{answer} Try AWS_REQUEST_CHECKSUM_CALCULATION=when_required, and check that it has conditional writes."
        )
    if status >= 500 or status in (408, 429) or code in _BUSY:
        return TransientError(f"{answer} Try again, or set {RETRY_VARIABLE} to wait longer.")
    return StorageError(f"{answer} Check the credentials and bucket policy.")
