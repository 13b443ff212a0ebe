"""Puts large objects on S3, in parts that go over several connections."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import IO, TYPE_CHECKING, Any

from typing_extensions import Buffer

from prep_assets.backends.base import IN_MEMORY_BYTES, REQUESTS_AT_ONCE, Sink, Staged
from prep_assets.backends.local import LocalLocation, map_os_errors
from prep_assets.backends.retries import ThreadPool
from prep_assets.errors import MissingError, StorageError, TransientError

if TYPE_CHECKING:
    from prep_assets.backends.s3 import S3Location

UPLOAD_PART_BYTES = 16 << 20
"""The smallest size of a part. All parts of an upload but the last have one size, which Cloudflare R2 requires."""
UNSIZED_PART_BYTES = 64 << 20
"""For a stream whose size is not known."""
MAX_COPY_BYTES = 5 * 10**9
"""The most that S3 copies in one request."""
COPY_PART_BYTES = 512 << 20
MAX_PARTS = 10_000
_MAX_PART_BYTES = 5 * 10**9
_CHUNK_BYTES = 1 << 20


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    with map_os_errors(LocalLocation(tempfile.gettempdir())), tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        yield file


@contextmanager
def streamed(target: S3Location, most_bytes: int) -> Iterator[Sink]:
    part_bytes = _part_bytes(most_bytes, UPLOAD_PART_BYTES) if most_bytes else UNSIZED_PART_BYTES
    with _multipart(target) as upload, closing(_PartStream(target, upload, part_bytes)) as stream:
        yield stream
        stream.finish()


class StagedObject(Staged):
    """Spools an object until it is committed: an upload needs its key first, and ours is a hash of the content."""

    def __init__(self, folder: S3Location, spool: IO[bytes]) -> None:
        self._folder, self._spool = folder, spool

    def write(self, data: Buffer) -> None:
        self._spool.write(data)

    def commit(self, name: str, head: bytes = b"") -> None:
        self._spool.seek(0)
        self._spool.write(head)
        size = self._spool.seek(0, os.SEEK_END)
        if size <= IN_MEMORY_BYTES:  # A single request leaves nothing behind if its process is killed.
            (self._folder / name).upload(self._spool)
            return
        self._spool.seek(0)
        with (self._folder / name).writer(size) as sink:
            while chunk := self._spool.read(_CHUNK_BYTES):
                sink.write(chunk)


class _Multipart:
    """A multipart upload, which starts with its first part."""

    def __init__(self, target: S3Location, pool: ThreadPool) -> None:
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
        self._pool.abandon()  # A part that arrived after the abort would be kept, and billed.
        if self._id is not None:
            with suppress(MissingError, StorageError):
                # In a context of its own, so that it is retried even in a thread of an abandoned `ThreadPool`.
                Context().run(self._target.request, "abort_multipart_upload", UploadId=self._id)


@contextmanager
def _multipart(target: S3Location) -> Iterator[_Multipart]:
    """Prepare an upload, which is aborted if the block fails."""
    with ThreadPool(REQUESTS_AT_ONCE) as pool:
        upload = _Multipart(target, pool)
        try:
            yield upload
        except BaseException:
            upload.abort()
            raise


def _part_bytes(size: int, least: int) -> int:
    """Choose the one size of an object's parts, so that they are few enough."""
    return min(max(least, size // MAX_PARTS + 1), _MAX_PART_BYTES)


def copy_object(target: S3Location, source: dict[str, Any], size: int) -> None:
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
        self._size, self._at_once = 0, max(2, IN_MEMORY_BYTES // part_bytes)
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
                self._upload.add(partial(self._send, self._part), self._at_once)
                self._part = _new_part()

    def _send(self, part: IO[bytes], **query: Any) -> str:
        with part:
            return str(self._target.upload(part, "upload_part", **query)["ETag"])

    def finish(self) -> None:
        if not self._upload.etags:
            self._target.upload(self._part)
            return
        if self._part.tell():
            self._upload.add(partial(self._send, self._part), self._at_once)
        self._upload.complete(self._size)

    def close(self) -> None:
        self._part.close()


def _new_part() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)
