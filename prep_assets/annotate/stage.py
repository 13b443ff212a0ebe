"""Sees that the store has every step's result for every file of some parts, before they are built.

The files of all the parts form one stream. Threads look each up by its content, and workers run the steps whose results
are not found. So a single part keeps every core busy, and no worker starts when everything is found.

A file may have to wait: for a step that another step reads, or for a copy of it that is being worked on. Its part then
goes through the stream again.
"""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from prep_assets.annotate import results
from prep_assets.annotate.results import Answers, Entries, Ledger, LedgerEntry, StoredAnswers
from prep_assets.annotate.step import Results, Row, SourceFile, Step
from prep_assets.annotate.work import Due, FileWork, Outcome, Saved, Work
from prep_assets.backends.base import REQUESTS_AT_ONCE, map_ahead
from prep_assets.errors import ConfigError, PrepError, StorageError, as_prep_error
from prep_assets.records.record import Stretch
from prep_assets.store import Store
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import File
from prep_assets.store.leases import BusyError

_CHECKPOINT_S = 30
"""How often a part's ledger is saved, which bounds the files that a killed build has to hash again."""
_RECENT = 4096
"""More results than can be stored between a file's look-up and its turn."""

Progress = Callable[[int, float], None]
"""Is told how many files have been worked on, and what share of the parts' bytes is done."""


@dataclass(eq=False)
class PartFiles:
    """One part's files, and what became of them."""

    steps: Sequence[Step]
    sources: Callable[[], Iterable[SourceFile]]
    """A member of an archive need open only until the next is yielded."""
    size: int
    ledgers: Sequence[str]
    """The path of its ledger, and then those of earlier ones."""
    source: str
    """The bundle's `path`."""
    force: bool = False
    """Hashes every file, and runs again what gave a drop, or has no version."""
    excluded: Exclusions = field(default_factory=Exclusions)
    """No step runs on a file whose bytes were taken down."""

    ran: Counter[str] = field(default_factory=Counter)
    """For each step, how many files it ran on, other than those that it dropped."""
    error: PrepError | None = None


def annotate(
    store: Store,
    parts: Sequence[PartFiles],
    workers: int,
    *,
    is_remote: bool,
    lease: str | None,
    progress: Progress | None,
) -> None:
    """Run the steps that are due, and set each part's `ran` and `error`. Wrong settings and a lost lease raise."""
    _Stage(store, sum(part.size for part in parts), is_remote, progress).run(parts, Work(store, lease), workers)


@dataclass(eq=False)
class _OpenPart:
    """A part on one way through the stream."""

    files: PartFiles
    listed: Entries = field(default_factory=dict)
    """What its ledgers listed before."""
    entries: Entries = field(default_factory=dict)
    outstanding: int = 1
    """Its files that are not done, and one more until all are listed."""
    must_return: bool = False
    saved_at: float = -math.inf


class _Lookup(NamedTuple):
    source: SourceFile
    found: list[File]
    due: list[Due]
    earlier: Results
    """The results that were found."""
    blocked: list[Step]
    """The steps that cannot be looked up until one that is due has run."""

    def has_more_after(self, outcome: list[Saved]) -> bool:
        """Say whether a blocked step has anything to ask, now that those which were due have run."""
        earlier = dict(self.earlier)
        for due, saved in zip(self.due, outcome, strict=True):
            if due.is_read:
                earlier[saved.step] = results.by_stretch(due.rows, saved.answers)
        return any(not _can_ask(step, earlier) or step.row_groups(self.source, earlier) for step in self.blocked)


def _can_ask(step: Step, earlier: Results) -> bool:
    return earlier.keys() >= set(step.reads)


class _Stage:
    def __init__(self, store: Store, total_bytes: int, is_remote: bool, progress: Progress | None) -> None:
        self._store, self._progress = store, progress
        self._threads = REQUESTS_AT_ONCE if is_remote else 1
        self._running: dict[str, tuple[_OpenPart, _Lookup]] = {}
        """By the path of each result that is being made."""
        self._recent = deque[str](maxlen=_RECENT)
        self._forced: set[str] = set()
        """The results that `force` has had made again, which it does once."""
        self._counted: dict[str, set[str]] = {}
        """The steps that have run on each file which must return, by its content. A file counts once for each."""
        self._worked = self._done_bytes = 0
        self._total_bytes = total_bytes

    def run(self, parts: Sequence[PartFiles], work: Work, workers: int) -> None:
        has_worked = False
        while parts:
            opened = [_OpenPart(part) for part in parts]
            self._recent.clear()
            requests = self._requests(opened)
            if first := next(requests, None):
                has_worked = True
                self._report()
                is_batched = any(step.is_batched for step in parts[0].steps)
                for request, outcome in work.run(chain([first], requests), workers, is_batched=is_batched):
                    self._finish(request, outcome)
            parts = [part.files for part in opened if part.must_return and not part.files.error]
        if has_worked:
            self._report(1.0)

    def _requests(self, parts: list[_OpenPart]) -> Iterator[FileWork]:
        """Yield the files for which the store lacks a result."""
        for part, lookup in map_ahead(self._attempt_lookup, self._sources(parts), self._threads):
            if isinstance(lookup, PrepError):
                self._fail(part, lookup)
                continue
            has_copy = any(due.path in self._running or due.path in self._recent for due in lookup.due)
            part.must_return |= has_copy
            if has_copy or not lookup.due:
                self._settle(part, lookup.source, lookup.found)
            else:
                self._checkpoint(part)
                self._running |= {due.path: (part, lookup) for due in lookup.due}
                yield FileWork(lookup.source, lookup.due)

    def _sources(self, parts: list[_OpenPart]) -> Iterator[tuple[_OpenPart, SourceFile]]:
        for part in parts:
            files = part.files
            try:
                part.listed = results.listed_files(self._store, files.ledgers, files.source)
                for source in files.sources():
                    if files.error:
                        break
                    detached = source.detached()
                    part.outstanding += 1
                    yield part, detached
            except Exception as error:
                self._fail(part, as_prep_error(error))
            else:
                self._release(part)

    def _attempt_lookup(self, item: tuple[_OpenPart, SourceFile]) -> tuple[_OpenPart, _Lookup | PrepError]:
        """Find a file's results. The file itself is read only if the ledger does not lead to all of them."""
        part, source = item
        try:
            content = "" if part.files.force else results.listed_content(part.listed, source)
            lookup = self._look_up(part, replace(source, content=content)) if content else None
            if lookup is None or lookup.due:
                source = results.hashed(source)
                if lookup is None or source.content != content:
                    lookup = self._look_up(part, source)
        except Exception as error:
            return part, as_prep_error(error)
        return part, lookup

    def _look_up(self, part: _OpenPart, source: SourceFile) -> _Lookup:
        if source.is_taken_down(part.files.excluded):
            return _Lookup(source, [], [], {}, [])
        earlier = defaultdict[str, dict[Stretch, Encoding]](dict)
        found, due, blocked = [], [], []
        for step in part.files.steps:
            if not _can_ask(step, earlier):
                blocked.append(step)
                continue
            for rows in step.row_groups(source, earlier):
                result = self._look_up_rows(part, source, step, rows)
                if isinstance(result, Due):
                    due.append(result)
                else:
                    earlier[step.name] |= results.by_stretch(rows, result.answers)
                    found.append(result.file)
        return _Lookup(source, found, due, earlier, blocked)

    def _look_up_rows(self, part: _OpenPart, source: SourceFile, step: Step, rows: list[Row]) -> StoredAnswers | Due:
        path = results.result_path(step, source.content, rows)
        stored = results.load_answers(self._store, path)
        known = stored.answers if stored else self._answers_before(part, source, step)
        known = {key: each for key, each in known.items() if not results.is_outdated(each)}
        if part.files.force and path not in self._forced:  # The decoder, or the step, may have changed since.
            known = {key: each for key, each in known.items() if step.has_version and not each.drop}
        if stored and len(known) == len(stored.answers):
            return stored
        is_read = any(step.name in other.reads for other in part.files.steps)
        return Due(step, path, rows, {row.key: known[row.key] for row in rows if row.key in known}, is_read)

    def _answers_before(self, part: _OpenPart, source: SourceFile, step: Step) -> Answers:
        """Return what a step said of this file when it had other rows, since most of them have not moved."""
        entry, folder = part.listed.get(source.name), results.folder_of(step)
        for file in entry.files if entry else ():
            if file.path.startswith(folder) and file.hash == source.content:
                stored = results.load_answers(self._store, file.path)
                return stored.answers if stored else {}
        return {}

    def _finish(self, request: FileWork, outcome: Outcome) -> None:
        made = [due.path for due in request.due]
        part, lookup = self._running[made[0]]
        for path in made:
            del self._running[path]
        if isinstance(outcome, PrepError):
            self._fail(part, outcome)
            return
        self._recent.extend(made)
        if part.files.force:
            self._forced.update(made)
        counted = self._counted.pop(lookup.source.content, set())
        ran = {saved.step for saved in outcome if saved.has_run}
        part.files.ran.update(ran - counted)
        self._worked += bool(ran and not counted)
        if lookup.has_more_after(outcome):
            part.must_return = True
            self._counted[lookup.source.content] = ran | counted
        self._settle(part, lookup.source, [*lookup.found, *(saved.file for saved in outcome)])
        self._checkpoint(part)
        self._report()

    def _settle(self, part: _OpenPart, source: SourceFile, files: list[File]) -> None:
        if files:
            # A tar's member comes twice if a sidecar gives it stretches, and building needs the results of both.
            before = part.entries[source.name].files if source.name in part.entries else []
            listed = sorted({*before, *files}, key=lambda file: file.path)
            part.entries[source.name] = LedgerEntry(list(source.uids), source.version, listed, source.change_id)
        self._done_bytes += source.size
        self._release(part)

    def _fail(self, part: _OpenPart, error: PrepError) -> None:
        """Fail a part. No more of its files are listed, since the cause may well be a full disk or a broken model."""
        if isinstance(error, ConfigError | BusyError):
            raise error
        part.files.error = part.files.error or error
        self._release(part)

    def _release(self, part: _OpenPart) -> None:
        part.outstanding -= 1
        if not part.outstanding:
            is_complete = not (part.files.error or part.must_return)
            self._save(part, part.entries if is_complete else _with_earlier(part))

    def _checkpoint(self, part: _OpenPart) -> None:
        if part.outstanding and time.monotonic() - part.saved_at >= _CHECKPOINT_S:
            self._save(part, _with_earlier(part))

    def _save(self, part: _OpenPart, entries: Entries) -> None:
        part.saved_at = time.monotonic()
        with suppress(StorageError):  # It only saves work, and building meets the same fault.
            self._store.save(part.files.ledgers[0], Ledger(part.files.source, dict(sorted(entries.items()))))

    def _report(self, share: float | None = None) -> None:
        if self._progress:
            self._progress(self._worked, share or min(self._done_bytes / max(self._total_bytes, 1), 0.99))


def _with_earlier(part: _OpenPart) -> Entries:
    """Return the entries of a part that is not finished. They keep the earlier results that may still be wanted."""
    entries = part.listed | part.entries
    for name in part.listed.keys() & part.entries.keys():
        now, earlier = part.entries[name], part.listed[name].files
        same = [
            file for file in earlier if file.hash == now.files[0].hash and file.path not in {f.path for f in now.files}
        ]
        entries[name] = LedgerEntry(now.uids, now.version, [*now.files, *same], now.change_id)
    return entries
