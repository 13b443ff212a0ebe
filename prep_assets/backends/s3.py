"""Objects on S3, or on a server that honours ranges, `If-Match` and `If-None-Match` as S3 does."""

import io
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, BinaryIO, Self, cast

from botocore.exceptions import FlexibleChecksumError
from typing_extensions import Buffer

from prep_assets.backends.base import Entry, Location, Sink, Staged, map_ahead
from prep_assets.backends.s3_client import Service
from prep_assets.backends.s3_upload import StagedObject, copy_object, spool, streamed
from prep_assets.errors import ChangedError, MissingError, PrepError, TransientError

_CHUNK_BYTES = 1 << 20
_READ_AHEAD_BYTES = (64 << 10, 16 << 20)
RANGE_BYTES, _RANGES_AT_ONCE = 8 << 20, 4
"""An object of more than two such ranges is downloaded over several connections."""

_prefetched: dict[tuple["S3Location", str | None], Future[BinaryIO]] = {}
"""By place and version."""


@dataclass(frozen=True)
class S3Location(Location):
    service: Service
    bucket: str
    path: str
    """A slash and the key, or nothing for the bucket itself."""
    remote = True

    def __str__(self) -> str:
        return f"s3://{self.bucket}{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}".rstrip("/")) if name else self

    @property
    def key(self) -> str:
        return self.path[1:]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0])

    def stat(self) -> Entry | None:
        try:
            head = self.request("head_object") if self.key else None
        except MissingError:
            return None
        return head and _entry(self.name, head["ContentLength"], head)

    def files(self, *, recursive: bool = False, starting: str = "") -> list[Entry]:
        skip = len(self._prefix)
        return sorted(
            _entry(item["Key"][skip:], item["Size"], item)
            for page in self._pages(recursive, starting)
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        )

    def folders(self) -> list[str]:
        skip = len(self._prefix)
        return sorted(item["Prefix"][skip:-1] for page in self._pages(False) for item in page.get("CommonPrefixes", ()))

    @property
    def _prefix(self) -> str:
        return f"{self.path}/"[1:]

    def _pages(self, recursive: bool, starting: str = "") -> Iterator[dict[str, Any]]:
        """List this folder. In place of a nameless folder, which a doubled slash makes, list what that holds."""
        query: dict[str, Any] = {"Bucket": self.bucket, "Prefix": self._prefix + starting}
        if not recursive:
            query["Delimiter"] = "/"
        nameless = {"Prefix": f"{self._prefix}/"}
        while True:
            page = self.service.attempt(lambda: self.service.send("list_objects_v2", **query), self)
            if nameless in page.get("CommonPrefixes", ()):
                page["CommonPrefixes"].remove(nameless)
                yield from replace(self, path=f"{self.path}/")._pages(recursive)
            yield page
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, version: str | None = None) -> bytes:
        if (self, version) in _prefetched:
            with self.fetch(version) as file:
                return file.read()
        return self._read_range(version, 0, None)

    def _read_range(self, version: str | None, start: int, stop: int | None) -> bytes:
        sink = io.BytesIO()
        self._download(sink, version, start, stop)
        return sink.getvalue()

    def _ranges(self, size: int, version: str) -> Iterator[bytes]:
        def read(start: int) -> bytes:
            return self._read_range(version, start, min(start + RANGE_BYTES, size))

        return map_ahead(read, range(0, size, RANGE_BYTES), _RANGES_AT_ONCE)

    def stream(self, expected_size: int) -> Iterator[bytes]:
        if expected_size <= 2 * RANGE_BYTES:
            yield self.read()
        else:
            head = self.request("head_object")
            yield from self._ranges(head["ContentLength"], head["ETag"])

    @contextmanager
    def open(self, version: str | None = None) -> Iterator[BinaryIO]:
        head = self.request("head_object", **({"IfMatch": version} if version else {}))
        read_range = partial(self._read_range, version or head["ETag"])
        with io.BufferedReader(_RangeReader(read_range, head["ContentLength"])) as file:
            yield file

    def fetch(self, version: str | None = None) -> AbstractContextManager[BinaryIO]:
        ahead = _prefetched.pop((self, version), None)
        return ahead.result() if ahead else self._spooled(version)

    @contextmanager
    def prefetch(self, entry: Entry) -> Iterator[None]:
        key, ahead = (self, entry.version), Future[BinaryIO]()
        with ExitStack() as stack:
            try:
                ahead.set_result(stack.enter_context(self._spooled(entry.version, entry.size)))
            except TransientError:  # Or every other file of the part would spend its retries too.
                raise
            except PrepError as error:
                ahead.set_exception(error)
            _prefetched[key] = ahead
            stack.callback(_prefetched.pop, key, None)
            yield

    @contextmanager
    def _spooled(self, version: str | None, size: int = 0) -> Iterator[BinaryIO]:
        """Download the whole object: in ranges, if that version is known to be large."""
        with spool() as file:
            if version and size > 2 * RANGE_BYTES:
                for data in self._ranges(size, version):
                    file.write(data)
            else:
                self._download(file, version)
            file.seek(0)
            yield cast(BinaryIO, file)

    def _download(self, sink: IO[bytes], version: str | None, start: int = 0, stop: int | None = None) -> None:
        """Copy bytes to `sink`. boto3 gives up on a body that is cut off; this resumes it, from the same version."""

        def attempt() -> None:
            nonlocal start, version
            query: dict[str, Any] = {"IfMatch": version} if version else {}
            if start or stop:
                query["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
            reply = self.service.send("get_object", Bucket=self.bucket, Key=self.key, **query)
            version, first = reply["ETag"], start
            try:
                for chunk in reply["Body"].iter_chunks(_CHUNK_BYTES):
                    start += sink.write(chunk)
            except FlexibleChecksumError:  # What arrived is wrong, so none of it can be kept.
                sink.seek(first - start, os.SEEK_CUR)
                start = first
                raise
            finally:
                reply["Body"].close()

        while True:
            before = start
            try:
                return self.service.attempt(attempt, self)
            except TransientError as error:  # A download that is getting somewhere has a new deadline.
                if start == before or isinstance(error, ChangedError):
                    raise

    def write(self, data: bytes) -> None:
        self.request("put_object", Body=data)

    def upload(self, file: IO[bytes], operation: str = "put_object", **query: Any) -> Any:
        """Send a file in one request, without a copy in memory."""

        def attempt() -> Any:
            file.seek(0)
            return self.service.send(operation, Bucket=self.bucket, Key=self.key, Body=file, **query)

        return self.service.attempt(attempt, self)

    def create(self, data: bytes) -> bool:
        try:
            self.request("put_object", Body=data, IfNoneMatch="*")
        except ChangedError:  # Another writer's object, or our own from an attempt whose reply was lost.
            return self.read() == data
        return True

    @contextmanager
    def stage(self) -> Iterator[Staged]:
        with spool() as file:
            yield StagedObject(self, file)

    def writer(self, most_bytes: int = 0) -> AbstractContextManager[Sink]:
        return streamed(self, most_bytes)

    def copy_from(self, source: Self, version: str) -> None:
        size = source.request("head_object")["ContentLength"]
        if source.service != self.service:  # A server copies only its own objects, and for one identity.
            with self.writer(size) as sink, source.open(version) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    sink.write(chunk)
            return
        named = {"Bucket": source.bucket, "Key": source.key}
        copy_object(self, {"CopySource": named, "CopySourceIfMatch": version}, size)

    def delete(self) -> None:
        self.request("delete_object")

    def request(self, operation: str, **query: Any) -> Any:
        query |= {"Bucket": self.bucket, "Key": self.key}
        return self.service.attempt(lambda: self.service.send(operation, **query), self)


def _entry(name: str, size: int, reply: dict[str, Any]) -> Entry:
    modified = reply["LastModified"].timestamp()
    return Entry(name, size, reply["ETag"], modified, changed=modified)


class _RangeReader(io.RawIOBase):
    """Reads one version of an object by ranges, which grow for as long as reading is sequential."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range, self._size = read_range, size
        self._position = self._window_start = 0
        self._window = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer).cast("B")
        if self._position >= self._size:
            return 0
        offset = self._position - self._window_start
        if not 0 <= offset < len(self._window):
            least, most = _READ_AHEAD_BYTES
            ahead = min(4 * offset, most) if offset == len(self._window) else 0
            stop = min(self._position + max(len(target), least, ahead), self._size)
            self._window, self._window_start, offset = self._read_range(self._position, stop), self._position, 0
        found = memoryview(self._window)[offset : offset + len(target)]
        target[: len(found)] = found
        self._position += len(found)
        return len(found)
