"""Notices a file on disk that was replaced, or rewritten, and kept its size and mtime.

Such a file has another `change_id`. So has every file of a project that was copied, or that another machine mounts, so
no build key may cover that. A new change id only has the file hashed, and the hash decides. On S3 the ETag does.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from prep_assets.backends import Entry, LocalLocation
from prep_assets.errors import MissingError, StorageError, TransientError
from prep_assets.kinds.base import Kind, Part, Survey
from prep_assets.store import Store, paths
from prep_assets.store.format import Cache, Document, InputState
from prep_assets.store.hashing import file_digest, fingerprint

_CHUNK_BYTES = 1 << 20
_MOST_COPIES = 8
"""How many change ids are kept for one file or part: one for each machine that has its own copy of the sources."""


class SeenInputs(Cache):
    files: dict[str, dict[str, str]] = {}
    """For each version of a file that no part owns, such as a manifest, its hash under each change id."""
    parts: dict[str, list[str]] = {}
    """For each record or failure of a part, the change ids under which its inputs are known to be as they were."""


class _RecordedInputs(Document):
    """What a part's record and its failure have in common."""

    inputs: InputState | None = None
    """None in formats 1 and 2, whose parts are therefore built once more."""


class _OutOfTimeError(Exception):
    pass


def input_state(part: Part, hashes: Mapping[str, str] = {}) -> InputState | None:
    """Hash a part's inputs, but for those whose `hashes` are given. It is None if none of them is on a disk."""
    change_ids = change_ids_of(part)
    return InputState(change_ids, _content(part, hashes, math.inf)) if change_ids else None


class InputCheck:
    """Checks one bundle's files. What is not hashed within `seconds` counts as unchanged, until a later check."""

    def __init__(self, store: Store, bundle: str, seconds: float = math.inf) -> None:
        self._store, self._path = store, paths.bundle(bundle).cache("inputs")
        self._seconds, self._deadline = seconds, math.inf
        self._seen = SeenInputs()

    @cached_property
    def _before(self) -> SeenInputs:
        return self._store.load_or_none(self._path, SeenInputs) or SeenInputs()

    def survey(self, kind: Kind[Any]) -> Survey:
        """List the bundle, with a hash in the version of each file that no part owns."""
        survey = kind.survey()
        self._deadline = time.monotonic() + self._seconds
        manifests = {name: self.with_content(name, entry) for name, entry in survey.manifests.items()}
        index_inputs = {name: self.with_content(name, entry) for name, entry in survey.index_inputs.items()}
        return replace(survey, manifests=manifests, index_inputs=index_inputs)

    def with_content(self, name: str, entry: Entry) -> Entry:
        """Add a file's hash to its version, so that whatever follows the version follows the content."""
        if not entry.path:
            return entry
        key, change_id = f"{name} {entry.version}", str(entry.change_id)
        hashes = self._seen.files.setdefault(key, dict(self._before.files.get(key, {})))
        if change_id not in hashes:
            try:
                hashes[change_id] = _hash(entry, self._deadline)
            except _OutOfTimeError:
                return entry
        if len(hashes) > _MOST_COPIES:
            del hashes[next(iter(hashes))]
        return entry.with_content(hashes[change_id])

    def is_replaced(self, part: Part, stored: str) -> bool:
        """Say whether a part's inputs may differ from those that gave the record or the failure at `stored`."""
        change_ids = change_ids_of(part)
        if not change_ids:
            return False
        name = stored.rpartition("/")[2]
        known = self._seen.parts[name] = self._before.parts.get(name, [])
        if change_ids in known:
            return False
        outcome = self._store.load_or_none(stored, _RecordedInputs)
        if outcome is None:  # It is damaged, which whoever needs it finds out.
            return False
        state = outcome.inputs
        try:
            if not state or (state.change_ids != change_ids and state.content != _content(part, {}, self._deadline)):
                return True
        except _OutOfTimeError:
            return False
        self._seen.parts[name] = [*known, change_ids][-_MOST_COPIES:]
        return False

    def save(self, exclusions: str) -> None:
        """Keep what was found. It names no uid, so it holds under any `exclusions`, and a purge may spare it."""
        seen = SeenInputs(self._seen.files, self._seen.parts, exclusions=exclusions)
        if (seen.files or seen.parts) and seen != self._before:
            with suppress(StorageError):  # It only saves work.
                self._store.save(self._path, seen)


def _on_disk(part: Part) -> Iterable[tuple[str, Entry]]:
    return ((name, entry) for name, entry in part.inputs.items() if entry.path)


def change_ids_of(part: Part) -> str:
    change_ids = {name: entry.change_id for name, entry in _on_disk(part)}
    return fingerprint(change_ids) if change_ids else ""


def _content(part: Part, hashes: Mapping[str, str], deadline: float) -> str:
    return fingerprint({name: hashes.get(name) or _hash(entry, deadline) for name, entry in _on_disk(part)})


def _hash(entry: Entry, deadline: float) -> str:
    def chunks() -> Iterator[bytes]:
        with LocalLocation(entry.path).open(entry.version) as file:
            while chunk := file.read(_CHUNK_BYTES):
                if time.monotonic() > deadline:
                    raise _OutOfTimeError
                yield chunk

    try:
        return file_digest("", chunks())
    except TransientError:
        raise
    except (MissingError, StorageError):  # If a build needs the file, it meets the fault too, and names it.
        return "unreadable"
