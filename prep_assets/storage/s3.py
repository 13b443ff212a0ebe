"""Objects on S3, or on a server that honours ranges, `If-Match` and `If-None-Match` as S3 does."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import IO, TYPE_CHECKING, Any, BinaryIO, Self, TypeVar, cast

import boto3
from botocore import exceptions as boto_errors
from botocore.config import Config
from urllib3.exceptions import HTTPError

from prep_assets.errors import ChangedError, MissingError, StorageError, TransientError
from prep_assets.storage.base import REQUESTS_AT_ONCE, Entry, Location, Sink, Staged, retrying
from prep_assets.storage.local import LocalLocation, translated
from prep_assets.turns import waiting

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

IN_MEMORY_BYTES = 96 << 20
"""A larger download or upload goes through the temporary folder."""
UPLOAD_PART_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_READ_AHEAD_BYTES = (64 << 10, 16 << 20)
_BUSY = {"SlowDown", "RequestTimeout", "Throttling", "ConditionalRequestConflict", "OperationAborted", "BadDigest"}
_CUT_OFF = (
    boto_errors.ConnectionError,
    boto_errors.HTTPClientError,
    boto_errors.IncompleteReadError,
    boto_errors.FlexibleChecksumError,
    ConnectionError,
    HTTPError,
    TimeoutError,
)


def default_client() -> "S3Client":
    return _client(os.getpid(), tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@cache
def _client(_process: int, _environment: object) -> "S3Client":
    """One client for each process, since connections do not survive a fork. Retrying is left to `retrying`."""
    config = Config(retries={"total_max_attempts": 1}, max_pool_connections=2 * REQUESTS_AT_ONCE, connect_timeout=10)
    return boto3.Session().client("s3", config=config)


@dataclass(frozen=True)
class S3Location(Location):
    client: Callable[[], "S3Client"]
    bucket: str
    key: str
    remote = True

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0])

    def stat(self) -> Entry | None:
        try:
            head = self.request("head_object") if self.key else None
        except MissingError:
            return None
        return head and _entry(self.name, head["ContentLength"], head)

    def files(self, *, recursive: bool = False) -> list[Entry]:
        skip = len(self._prefix)
        return sorted(
            _entry(item["Key"][skip:], item["Size"], item)
            for page in self._pages(recursive)
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        )

    def folders(self) -> list[str]:
        skip = len(self._prefix)
        return sorted(item["Prefix"][skip:-1] for page in self._pages(False) for item in page.get("CommonPrefixes", ()))

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    def _pages(self, recursive: bool) -> Iterator[dict[str, Any]]:
        query: dict[str, Any] = {"Bucket": self.bucket, "Prefix": self._prefix}
        if not recursive:
            query["Delimiter"] = "/"
        while True:
            page = self._attempt(lambda: dict(self.client().list_objects_v2(**query)))
            yield page
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, version: str | None = None) -> bytes:
        sink = io.BytesIO()
        self.download(sink, version)
        return sink.getvalue()

    @contextmanager
    def open(self, version: str | None = None) -> Iterator[BinaryIO]:
        head = self.request("head_object", **({"IfMatch": version} if version else {}))
        with io.BufferedReader(_RangeReader(self, head["ContentLength"], version or head["ETag"])) as file:
            yield file

    @contextmanager
    def fetch(self, version: str | None = None) -> Iterator[BinaryIO]:
        with _spool() as file:
            with waiting():
                self.download(file, version)
            file.seek(0)
            yield cast(BinaryIO, file)

    def download(self, sink: IO[bytes], version: str | None, start: int = 0, stop: int | None = None) -> None:
        """Copy bytes to `sink`. boto3 gives up on a body that is cut off; this resumes it, from the same version."""

        def attempt() -> None:
            nonlocal start, version
            query: dict[str, Any] = {"IfMatch": version} if version else {}
            if start or stop:
                query["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
            reply = self.client().get_object(Bucket=self.bucket, Key=self.key, **query)
            version, first = reply["ETag"], start
            try:
                for chunk in reply["Body"].iter_chunks(_CHUNK_BYTES):
                    start += sink.write(chunk)
            except boto_errors.FlexibleChecksumError:  # What arrived is wrong, so none of it can be kept.
                sink.seek(first - start, os.SEEK_CUR)
                start = first
                raise
            finally:
                reply["Body"].close()

        self._attempt(attempt)

    def write(self, data: bytes) -> None:
        self.request("put_object", Body=data)

    def upload(self, file: IO[bytes]) -> None:
        """In one request, and without a copy in memory."""

        def attempt() -> None:
            file.seek(0)
            self.client().put_object(Bucket=self.bucket, Key=self.key, Body=file)

        self._attempt(attempt)

    def create(self, data: bytes) -> bool:
        try:
            self.request("put_object", Body=data, IfNoneMatch="*")
        except ChangedError:  # Another writer's object, or our own from an attempt whose reply was lost.
            return self.read() == data
        return True

    @contextmanager
    def stage(self) -> Iterator[Staged]:
        with _spool() as file:
            yield _StagedObject(self, file)

    @contextmanager
    def writer(self) -> Iterator[Sink]:
        upload = _Upload(self)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abort()
            raise

    def delete(self) -> None:
        self.request("delete_object")

    def request(self, operation: str, **query: Any) -> Any:
        return self._attempt(lambda: getattr(self.client(), operation)(Bucket=self.bucket, Key=self.key, **query))

    def _attempt(self, operation: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return operation()
            except boto_errors.ClientError as error:
                raise self._refusal(error) from error
            except _CUT_OFF as error:
                raise TransientError(f"{self}: {error}. Check the network and endpoint, then try again.") from error
            except boto_errors.BotoCoreError as error:
                raise StorageError(f"{self}: {error}. Check the AWS_* variables or the profile.") from error

        return retrying(attempt)

    def _refusal(self, error: boto_errors.ClientError) -> Exception:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code", "")
        if code == "NoSuchBucket":
            return StorageError(f"{self}: there is no bucket {self.bucket!r}. Create it, or correct the URL.")
        if status == 404:
            return MissingError(f"{self} does not exist. Check the path, or restore the object.")
        if status == 412:
            return ChangedError(f"{self} changed while it was being read. Build again once it has settled.")
        if status >= 500 or status == 429 or code in _BUSY:
            return TransientError(f"{self}: the server answered {status} {code}. Try again.")
        return StorageError(f"{self}: the server answered {status} {code}. Check the credentials and bucket policy.")


def _entry(name: str, size: int, reply: dict[str, Any]) -> Entry:
    written = reply["LastModified"].timestamp()
    return Entry(name, size, reply["ETag"], written, written)


@contextmanager
def _spool() -> Iterator[IO[bytes]]:
    with translated(LocalLocation(tempfile.gettempdir())), tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        yield file


class _RangeReader(io.RawIOBase):
    """Reads one version of an object by ranges, which grow for as long as reading is sequential."""

    def __init__(self, location: S3Location, size: int, version: str) -> None:
        self._location, self._size, self._version = location, size, version
        self._position = self._window_start = 0
        self._window = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size:
            return 0
        offset = self._position - self._window_start
        if not 0 <= offset < len(self._window):
            least, most = _READ_AHEAD_BYTES
            ahead = min(4 * offset, most) if offset == len(self._window) else 0
            stop = min(self._position + max(len(target), least, ahead), self._size)
            sink = io.BytesIO()
            self._location.download(sink, self._version, self._position, stop)
            self._window, self._window_start, offset = sink.getvalue(), self._position, 0
        found = memoryview(self._window)[offset : offset + len(target)]
        target[: len(found)] = found
        self._position += len(found)
        return len(found)


class _StagedObject(Staged):
    """An upload needs its key first, and ours is a hash of the content, so the bytes wait in a spool."""

    def __init__(self, folder: S3Location, spool: IO[bytes]) -> None:
        self._folder, self._spool = folder, spool

    def write(self, data: "ReadableBuffer") -> None:
        self._spool.write(data)

    def commit(self, name: str, head: bytes = b"") -> None:
        self._spool.seek(0)
        self._spool.write(head)
        if self._spool.seek(0, os.SEEK_END) <= IN_MEMORY_BYTES:
            (self._folder / name).upload(self._spool)
            return
        self._spool.seek(0)
        with (self._folder / name).writer() as sink:
            while chunk := self._spool.read(_CHUNK_BYTES):
                sink.write(chunk)


class _Upload:
    """One request for a small object; a multipart upload, a part at a time, for a large one."""

    def __init__(self, target: S3Location) -> None:
        self._target, self._buffer, self._size = target, bytearray(), 0
        self._upload: str | None = None
        self._parts: list[dict[str, Any]] = []

    def write(self, data: "ReadableBuffer", /) -> None:
        self._buffer += memoryview(data)
        if len(self._buffer) >= UPLOAD_PART_BYTES * (1 + len(self._parts) // 500):  # S3 takes 10,000 parts at most.
            self._send_part()

    def _send_part(self) -> None:
        self._upload = self._upload or self._target.request("create_multipart_upload")["UploadId"]
        number = len(self._parts) + 1
        reply = self._target.request("upload_part", UploadId=self._upload, PartNumber=number, Body=self._buffer)
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})
        self._size += len(self._buffer)
        self._buffer = bytearray()

    def finish(self) -> None:
        if self._upload is None:
            self._target.request("put_object", Body=self._buffer)
            return
        if self._buffer:
            self._send_part()
        try:
            parts = {"Parts": self._parts}
            self._target.request("complete_multipart_upload", UploadId=self._upload, MultipartUpload=parts)
        except MissingError as error:  # The upload is gone: completed by an attempt whose reply was lost, or expired.
            if (found := self._target.stat()) is None or found.size != self._size:
                raise TransientError(f"{self._target}: the server lost the upload. Try again.") from error

    def abort(self) -> None:
        if self._upload is not None:
            with suppress(MissingError, StorageError):
                self._target.request("abort_multipart_upload", UploadId=self._upload)
