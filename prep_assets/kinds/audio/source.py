"""The recordings of a part, and the sidecars that lie beside them, in a folder, a tar or a Parquet file."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, cast

from prep_assets.annotate.step import SourceFile
from prep_assets.audio.names import extension, is_audio, is_hidden, preference, tidy, uid_of, without_extension
from prep_assets.backends import Location, concurrently
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE
from prep_assets.backends.local import map_os_errors
from prep_assets.errors import CorruptError, printable
from prep_assets.inputs.json import dumps
from prep_assets.kinds.audio.tar import MemberData, tar_members
from prep_assets.kinds.base import Part
from prep_assets.records.accounting import Ignored, to_leave_out
from prep_assets.records.files import archive_folder, is_opaque, is_parquet, is_tar
from prep_assets.records.sidecars import MAX_SIDECAR_BYTES, Sidecars
from prep_assets.store.exclusions import ALL_OF_IT, Exclusions
from prep_assets.store.hashing import short_hash
from prep_assets.store.takedown_format import Times

_SPOOL_BYTES = 32 << 20


@dataclass(frozen=True)
class AudioSource(SourceFile):
    """One audio file, or one member of an archive, which can be read only until the next is listed.

    Its name is its path below the bundle's. An archive counts as a folder, named without `.tar` or `.parquet`.
    """

    is_link: bool = False
    """Whether it is a member that only points to another, and so has no bytes."""

    @property
    def uid(self) -> str:
        return self.uids[0]

    def times_taken_down(self, excluded: Exclusions) -> list[Times]:
        return excluded.times(self.uid, (None, short_hash(self.content)))

    def is_taken_down(self, excluded: Exclusions) -> bool:
        return ALL_OF_IT in self.times_taken_down(excluded)

    def tags(self) -> dict[str, str]:
        """Read its embedded tags. Of a file on its own, only the bytes that hold them are transferred."""
        from prep_assets.audio.tags import read_tags

        with self.open() if self.is_member else self.location.open(self.version) as file, map_os_errors(self.location):
            return read_tags(file)


def recordings(
    root: Location, part: Part, others: Sidecars, extensions: tuple[str, ...], ignored: Ignored
) -> Iterator[AudioSource]:
    """Yield a part's recordings. Of several with one uid, the one to use comes first.

    The part's other files are added to `others`, those on their own only if they have one of `extensions`. That is
    complete once the last recording has been yielded, since a tar may hold them in any order.
    """
    if is_tar(part.key):
        yield from _members(root, part, others, ignored)
        return
    if is_parquet(part.key):
        yield from _rows(root, part, others, ignored)
        return
    beside = [entry for entry in part.inputs.values() if extension(entry.name) in extensions]
    small = [entry for entry in beside if entry.size <= MAX_SIDECAR_BYTES]
    data = concurrently(
        lambda entry: (root / entry.name).read(entry.version), small, when=root.remote, threads=SMALL_REQUESTS_AT_ONCE
    )
    others |= dict.fromkeys(entry.name for entry in beside)
    others |= {entry.name: each for entry, each in zip(small, data, strict=True)}
    for name in sorted(part.listings, key=lambda name: (without_extension(name), preference(name))):
        entry, location = part.inputs[name], root / name
        fetch = partial(location.fetch, entry.version)
        uids = (without_extension(name),)
        yield AudioSource(name, uids, entry.version, entry.size, location, fetch, change_id=entry.change_id)


def member_names(root: Location, part: Part) -> Iterator[str]:
    """List the recordings in a tar. One that is damaged fails when it is built."""
    with suppress(CorruptError):
        yield from (recording.name for recording in _members(root, part, {}, Ignored()))


def _rows(root: Location, part: Part, others: Sidecars, ignored: Ignored) -> Iterator[AudioSource]:
    """Yield the recordings in a Parquet file. A row's other columns go into `others`, as its sidecar."""
    from prep_assets.kinds.audio.parquet import clips_in

    location, entry = root / part.key, part.inputs[part.key]
    source = partial(AudioSource, is_member=True, change_id=entry.change_id)
    with location.open(entry.version) as file:
        for clip in clips_in(file, str(location), ignored):
            name = f"{archive_folder(part.key)}/{clip.name}"
            others[f"{uid_of(name)}.json"] = dumps(clip.fields)
            with io.BytesIO(clip.data) as data, _Spool(data) as spool:
                yield source(name, (uid_of(name),), entry.version, len(clip.data), location, spool.open)


def _members(root: Location, part: Part, others: Sidecars, ignored: Ignored) -> Iterator[AudioSource]:
    """Yield the recordings in a tar. Any other small text goes into `others` with its bytes, as it may be a table."""
    location, tar, has_audio = root / part.key, part.inputs[part.key], False
    source = partial(AudioSource, is_member=True, change_id=tar.change_id)
    with location.open(tar.version) as file:
        for member, data in tar_members(file, str(location)):
            inner = printable(tidy(member.name)).lstrip("/")
            name = f"{archive_folder(part.key)}/{inner}"
            if is_hidden(inner.replace("../", "")) or ignored.has_file(name):
                continue
            if is_audio(name):
                has_audio, uids = True, (without_extension(name),)
                with _Spool(data) as spool:
                    yield source(name, uids, tar.version, member.size, location, spool.open, is_link=not data)
            elif name not in others:
                is_read = not is_opaque(name) and member.size <= MAX_SIDECAR_BYTES
                others[name] = data.read() if data and is_read else None
    if not has_audio:
        raise CorruptError(f"{location} holds no audio file. {to_leave_out(part.key)}")


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    """A member's bytes, copied out of the stream when they are first asked for."""

    def __init__(self, data: MemberData | io.BytesIO | None) -> None:
        super().__init__(_SPOOL_BYTES)
        self._unread = data

    def open(self) -> AbstractContextManager[BinaryIO]:
        shutil.copyfileobj(self._unread or io.BytesIO(), self)
        self._unread = None
        self.seek(0)
        return nullcontext(cast(BinaryIO, self))
