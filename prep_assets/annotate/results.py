"""Where the store keeps what steps made of a file, and the ledger that leads there from the file's name."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np

from prep_assets.annotate.labels import erased_answers
from prep_assets.annotate.step import Answers, Results, Row, SourceFile, Step
from prep_assets.audio.source import UnreadableError
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE, Entry, map_ahead
from prep_assets.errors import ChangedError
from prep_assets.records.record import Stretch
from prep_assets.store import Store, paths
from prep_assets.store.encodings import Encoding, load_encoding, save_encoding
from prep_assets.store.format import Document, File
from prep_assets.store.hashing import fingerprint, stream_digest
from prep_assets.store.takedown_format import Times

S = TypeVar("S", bound=SourceFile)

_WHOLE_KEY = Row().key
DECODER_VERSION = 1
"""Raise this, and the kinds' `code_version`, when files that were `cut_off` may decode. Only those are tried again."""


class LedgerEntry(msgspec.Struct, array_like=True):
    uids: list[str] | str
    version: str
    results: list[File] | File
    """Format 2 has a single uid and a single result."""
    change_id: int = 0
    idle: list[str] = []
    """The folders of the steps that need no result of this file, so that `plan` does not count it for them."""

    @property
    def files(self) -> list[File]:
        return self.results if isinstance(self.results, list) else [self.results]

    def content_at(self, version: str, change_id: int) -> str:
        return self.files[0].hash if (self.version, self.change_id) == (version, change_id) else ""

    @property
    def all_uids(self) -> list[str]:
        return [self.uids] if isinstance(self.uids, str) else self.uids


Entries = dict[str, LedgerEntry]
"""By the file's name."""


class Ledger(Document):
    """Lists the results for each file of a part. Stored under the part's build key.

    A ledger spares hashing a file again while its version and its change id are the same. It also tells `gc` which
    results are in use, and a purge whose they are.
    """

    source: str
    """The bundle's `path`."""
    entries: Entries

    @property
    def files(self) -> list[File]:
        return [file for entry in self.entries.values() for file in entry.files]

    def without(self, gone: Container[str]) -> "Ledger":
        """Return this ledger, less the results that have these paths."""
        entries = {}
        for name, entry in self.entries.items():
            if kept := [file for file in entry.files if file.path not in gone]:
                entries[name] = msgspec.structs.replace(entry, results=kept)
        return Ledger(self.source, entries)


def listed_files(store: Store, ledgers: Sequence[str], source: str) -> Entries:
    """Return what some ledgers list for a bundle at the path `source`. The first ledger wins."""
    entries: Entries = {}
    for path in reversed(ledgers):
        ledger = store.load_or_none(path, Ledger)
        if ledger and ledger.source == source:
            entries |= ledger.entries
    return entries


def listed_content(entries: Entries, source: SourceFile) -> str:
    """Return a file's hash as it is listed, or nothing if it is not listed or may have changed since."""
    entry = entries.get(source.name)
    return entry.content_at(source.version, source.change_id) if entry else ""


def content_hash(file: BinaryIO) -> str:
    file.seek(0)
    return stream_digest("", file)


def hashed(source: S) -> S:
    """Read a file, to learn its content."""
    with source.open() as file:
        return replace(source, content=content_hash(file))


def folder_of(step: Step) -> str:
    return paths.encoder(fingerprint(step.identity))


def result_path(step: Step, content: str, rows: Sequence[Row]) -> str:
    keys = sorted(row.key for row in rows)
    return paths.encoding(fingerprint(step.identity), content, None if keys == [_WHOLE_KEY] else fingerprint(keys))


class StoredAnswers(NamedTuple):
    answers: Answers
    file: File


def save_answers(store: Store, path: str, answers: Answers) -> File:
    """Store a step's results for a file. Those of several rows lie end to end, each with its header in the fields."""
    if not paths.is_of_rows(path):
        return save_encoding(store, path, answers[_WHOLE_KEY])
    ordered = sorted(answers.items())
    headers = {key: [each.array.dtype.str, each.array.shape, each.fields, each.drop] for key, each in ordered}
    arrays = np.frombuffer(b"".join(each.array.tobytes() for _, each in ordered), np.uint8)
    return save_encoding(store, path, Encoding(arrays, headers))


def load_answers(store: Store, path: str) -> StoredAnswers | None:
    """Load one step's results for a file. They are None if they are absent or damaged."""
    stored = load_encoding(store, path)
    if stored is None:
        return None
    if not paths.is_of_rows(path):
        return StoredAnswers({_WHOLE_KEY: stored.encoding}, stored.file)
    answers, offset = {}, 0
    for key, (dtype, shape, fields, drop) in stored.encoding.fields.items():
        array = np.ndarray(shape, dtype, stored.encoding.array, offset)
        answers[key] = Encoding(array, fields, drop and tuple(drop))
        offset += array.nbytes
    return StoredAnswers(answers, stored.file)


def checkpoint_path(step: Step, content: str) -> str:
    return paths.checkpoint(fingerprint(step.identity), content)


def paths_for(store: Store, step: Step, content: str) -> list[str]:
    """List what a step has made of a file, for whichever rows."""
    folder = result_path(step, content, []).rpartition("/")[0]
    return [f"{folder}/{entry.name}" for entry in (store.root / folder).files(starting=f"{content}.")]


def decoding_drop(error: UnreadableError) -> Encoding:
    return Encoding(fields={"decoder": DECODER_VERSION}, drop=(error.reason, str(error)))


def is_outdated(answer: Encoding) -> bool:
    """Say whether an earlier decoder took the file for cut off."""
    return answer.drop is not None and answer.drop[0] == "cut_off" and answer.fields.get("decoder") != DECODER_VERSION


def by_stretch(rows: Iterable[Row], answers: Answers) -> dict[Stretch, Encoding]:
    return {row.stretch: answers[row.key] for row in rows}


@dataclass
class PartResults:
    """Looks up the results for a part whose steps have run."""

    store: Store
    steps: Sequence[Step]
    ledger: str
    source: str

    @cached_property
    def _entries(self) -> Entries:
        return listed_files(self.store, [self.ledger], self.source)

    def hashes_of(self, files: Mapping[str, Entry]) -> dict[str, str]:
        """Return the hashes that the ledger has for some files, by name."""
        listed = files.keys() & self._entries.keys()
        return {name: self._entries[name].content_at(files[name].version, files[name].change_id) for name in listed}

    def identified(self, source: S) -> S:
        """Return a file with its content. A member of an archive needs that before the next member is listed."""
        content = source.content or listed_content(self._entries, source)
        return replace(source, content=content) if content else hashed(source)

    def of(self, sources: Iterable[SourceFile]) -> Iterator[Results]:
        """Yield the results for each file, in order."""
        known = map(self.identified, sources)
        return (
            map_ahead(self._load, known, SMALL_REQUESTS_AT_ONCE) if self.store.root.remote else map(self._load, known)
        )

    def rewrite(self, source: SourceFile, step: Step, row: Row, result: Encoding | None) -> None:
        """Replace a step's result that has one row. None removes it, so that the next build runs the step again."""
        path = result_path(step, source.content, [row])
        if result:
            save_answers(self.store, path, {row.key: result})
        else:
            (self.store.root / path).delete()

    def erase(self, source: SourceFile, times: Sequence[Times], spared: Container[Stretch]) -> None:
        """Erase what steps have said of some times of a file, other than of the `spared` stretches."""
        for step in (step for step in self.steps if step.labels_rows):
            for path in paths_for(self.store, step, source.content):
                stored = load_answers(self.store, path)
                if stored and (left := erased_answers(stored.answers, times, spared)) is not stored.answers:
                    save_answers(self.store, path, left)

    def _load(self, source: SourceFile) -> Results:
        results = defaultdict[str, dict[Stretch, Encoding]](dict)
        for step in self.steps:
            for rows in step.row_groups(source, results):
                path = result_path(step, source.content, rows)
                stored = load_answers(self.store, path)
                if stored is None:
                    place = self.store.root / path
                    raise ChangedError(f"{place}, for {source.name}, is missing or damaged. Build again.")
                results[step.name] |= by_stretch(rows, stored.answers)
        return dict(results)
