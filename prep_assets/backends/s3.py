"""Objects on S3, or on a server that honours ranges, `If-Match` and `If-None-Match` as S3 does."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, BinaryIO, Self, cast

from botocore.exceptions import FlexibleChecksumError
from typing_extensions import Buffer

from prep_assets.backends.base import REQUESTS_AT_ONCE, Entry, Location, Sink, Staged
from prep_assets.backends.local import LocalLocation, map_os_errors
from prep_assets.backends.s3_client import Service
from prep_assets.errors import ChangedError, MissingError, StorageError, TransientError

IN_MEMORY_BYTES = 96 << 20
"""A larger download, upload or part of an upload goes through the temporary folder."""
_CHUNK_BYTES = 1 << 20
_READ_AHEAD_BYTES = (64 << 10, 16 << 20)
UPLOAD_PART_BYTES = 64 << 20
"""The least. Every part of an upload but the last has one size, which Cloudflare R2 requires."""
MAX_COPY_BYTES = 5 * 10**9
"""The most that S3 copies in one request."""
COPY_PART_BYTES = 512 << 20
MAX_PARTS = 10_000
_MAX_PART_BYTES = 5 * 10**9
_UPLOADS_AT_ONCE = 2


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
        with _spool() as file:
            yield _StagedObject(self, file)

    @contextmanager
    def writer(self, most_bytes: int = 0) -> Iterator[Sink]:
        part_bytes = _part_bytes(most_bytes, UPLOAD_PART_BYTES)
        with _multipart(self) as upload, closing(_PartStream(self, upload, part_bytes)) as stream:
            yield stream
            stream.finish()

    def copy_from(self, source: Self, version: str) -> None:
        size = source.request("head_object")["ContentLength"]
        if source.service != self.service:  # A server copies only its own objects, and for one identity.
            with self.writer(size) as sink, source.open(version) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    sink.write(chunk)
            return
        named = {"Bucket": source.bucket, "Key": source.key}
        _copy_object(self, {"CopySource": named, "CopySourceIfMatch": version}, size)

    def delete(self) -> None:
        self.request("delete_object")

    def request(self, operation: str, **query: Any) -> Any:
        query |= {"Bucket": self.bucket, "Key": self.key}
        return self.service.attempt(lambda: self.service.send(operation, **query), self)


def _entry(name: str, size: int, reply: dict[str, Any]) -> Entry:
    modified = reply["LastModified"].timestamp()
    return Entry(name, size, reply["ETag"], modified, changed=modified)


@contextmanager
def _spool() -> Iterator[IO[bytes]]:
    with map_os_errors(LocalLocation(tempfile.gettempdir())), tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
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
            sink = io.BytesIO()
            self._location.download(sink, self._version, self._position, stop)
            self._window, self._window_start, offset = sink.getvalue(), self._position, 0
        found = memoryview(self._window)[offset : offset + len(target)]
        target[: len(found)] = found
        self._position += len(found)
        return len(found)


class _StagedObject(Staged):
    """Spools an object until it is committed: an upload needs its key first, and ours is a hash of the content."""

    def __init__(self, folder: S3Location, spool: IO[bytes]) -> None:
        self._folder, self._spool = folder, spool

    def write(self, data: Buffer) -> None:
        self._spool.write(data)

    def commit(self, name: str, head: bytes = b"") -> None:
        self._spool.seek(0)
        self._spool.write(head)
        size = self._spool.seek(0, os.SEEK_END)
        if size <= IN_MEMORY_BYTES:
            (self._folder / name).upload(self._spool)
            return
        self._spool.seek(0)
        with (self._folder / name).writer(size) as sink:
            while chunk := self._spool.read(_CHUNK_BYTES):
                sink.write(chunk)


class _Multipart:
    """A multipart upload, which starts with its first part."""

    def __init__(self, target: S3Location, pool: ThreadPoolExecutor) -> None:
        self._target, self._pool = target, pool
        self._id: str | None = None
        self.etags: list[Future[str]] = []

    def add(self, send: Callable[..., str], at_once: int) -> None:
        """Have a thread call `send` with the next part's `UploadId` and `PartNumber`. It returns the part's ETag."""
        if len(self.etags) == MAX_PARTS:
            raise StorageError(
                f"{self._target} has outgrown the {MAX_PARTS:,} parts of an upload. Write it to a disk, and copy it."
            )
        self._id = self._id or self._target.request("create_multipart_upload")["UploadId"]
        if len(self.etags) >= at_once:
            self.etags[-at_once].result()
        self.etags.append(self._pool.submit(send, UploadId=self._id, PartNumber=len(self.etags) + 1))

    def complete(self, size: int) -> None:
        parts = [{"PartNumber": number, "ETag": etag.result()} for number, etag in enumerate(self.etags, 1)]
        try:
            self._target.request("complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": parts})
        except MissingError as error:  # The upload is gone: completed by an attempt whose reply was lost, or expired.
            found = self._target.stat()
            if found is None or found.size != size:
                raise TransientError(f"{self._target}: the server lost the upload. Try again.") from error

    def abort(self) -> None:
        self._pool.shutdown(cancel_futures=True)  # A part that arrived after the abort would be kept, and billed.
        if self._id is not None:
            with suppress(MissingError, StorageError):
                self._target.request("abort_multipart_upload", UploadId=self._id)


@contextmanager
def _multipart(target: S3Location) -> Iterator[_Multipart]:
    """Prepare an upload, which is aborted if the block fails."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        upload = _Multipart(target, pool)
        try:
            yield upload
        except BaseException:
            upload.abort()
            raise


def _part_bytes(size: int, least: int) -> int:
    """Choose the one size of an object's parts, so that they are few enough."""
    return min(max(least, size // MAX_PARTS + 1), _MAX_PART_BYTES)


def _copy_object(target: S3Location, source: dict[str, Any], size: int) -> None:
    """Have the server copy an object of `size` bytes. `source` holds the request's `CopySource` arguments."""
    if size <= MAX_COPY_BYTES:
        target.request("copy_object", **source)
        return

    def copy_part(**query: Any) -> str:
        return str(target.request("upload_part_copy", **source, **query)["CopyPartResult"]["ETag"])

    step = _part_bytes(size, COPY_PART_BYTES)
    with _multipart(target) as upload:
        for start in range(0, size, step):
            span = f"bytes={start}-{min(start + step, size) - 1}"
            upload.add(partial(copy_part, CopySourceRange=span), REQUESTS_AT_ONCE)
        upload.complete(size)


class _PartStream:
    """Streams an object: in one request if it is small, or else in parts that are sent while the next is filled."""

    def __init__(self, target: S3Location, upload: _Multipart, part_bytes: int) -> None:
        self._target, self._upload, self._part_bytes = target, upload, part_bytes
        self._size = 0
        self._part = _new_part()

    def write(self, data: Buffer, /) -> None:
        view = memoryview(data)
        rest = view.cast("B") if view.nbytes else b""
        while rest:
            with map_os_errors(LocalLocation(tempfile.gettempdir())):
                count = self._part.write(rest[: self._part_bytes - self._part.tell()])
                self._part.flush()
            self._size += count
            rest = rest[count:]
            if self._part.tell() == self._part_bytes:
                self._upload.add(partial(self._send, self._part), _UPLOADS_AT_ONCE)
                self._part = _new_part()

    def _send(self, part: IO[bytes], **query: Any) -> str:
        with part:
            return str(self._target.upload(part, "upload_part", **query)["ETag"])

    def finish(self) -> None:
        if not self._upload.etags:
            self._target.upload(self._part)
            return
        if self._part.tell():
            self._upload.add(partial(self._send, self._part), _UPLOADS_AT_ONCE)
        self._upload.complete(self._size)

    def close(self) -> None:
        self._part.close()


def _new_part() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)
