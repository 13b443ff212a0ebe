"""Sees that the store has every step's result for every file of some parts, before they are built.

The files of all the parts form one stream. Threads look each up by its content, and workers run the steps whose results
are not found. So a single part keeps every core busy, and no worker starts when everything is found.

A file waits while a copy of it is being worked on. Its part then goes through the stream again.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import chain as chained

from msgspec import structs

from prep_assets.annotate import results
from prep_assets.annotate.chain import Chain, Saver
from prep_assets.annotate.job import Job
from prep_assets.annotate.progress import OnProgress, ProgressMeter, StepWork
from prep_assets.annotate.results import Entries, Ledger, LedgerEntry
from prep_assets.annotate.step import HELD_BYTES, SourceFile, Step
from prep_assets.annotate.work import Work
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE, map_ahead
from prep_assets.errors import ConfigError, PrepError, StorageError, as_prep_error
from prep_assets.store import Store
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.leases import BusyError

_CHECKPOINT_S = 30
"""How often a part's ledger is saved, which bounds the files that a killed build has to hash again."""
_LARGE_AT_ONCE = 6
"""How many large files are hashed at a time. From S3, each may be in memory."""
_RECENT = 4096
"""How many newly stored results are remembered: more than can be stored while a file waits after its look-up."""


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

    ran: StepWork = field(default_factory=StepWork)
    error: PrepError | None = None


def annotate(
    store: Store,
    parts: Sequence[PartFiles],
    workers: int,
    *,
    is_remote: bool,
    lease: str | None,
    progress: OnProgress | None,
) -> None:
    """Run the steps that are due, and set each part's `ran` and `error`. Wrong settings and a lost lease raise."""
    meter = ProgressMeter(sum(part.size for part in parts), progress)
    _Stage(store, lease, is_remote, meter).run(parts, workers)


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
    """Whether it goes through the stream again, since one of its files waited for a copy."""
    saved_at: float = -math.inf


class _Stage:
    def __init__(self, store: Store, lease: str | None, is_remote: bool, meter: ProgressMeter) -> None:
        self._store, self._lease, self._is_remote, self._meter = store, lease, is_remote, meter
        self._large_files = threading.Semaphore(_LARGE_AT_ONCE)
        self._running: dict[Chain, _OpenPart] = {}
        self._recent = deque[str](maxlen=_RECENT)
        self._forced: set[str] = set()
        """The results that `force` has had made again, which it does once."""

    def run(self, parts: Sequence[PartFiles], workers: int) -> None:
        while parts:
            opened = [_OpenPart(part) for part in parts]
            self._recent.clear()
            chains = self._chains(opened)
            if first := next(chains, None):
                self._meter.start()
                work = Work(chained([first], chains), workers, is_remote=self._is_remote)
                with closing(work.run()) as rounds:
                    for ended in rounds:
                        for job in ended:
                            self._finish(job)
                        self._meter.report(work.bytes_under_way)
            parts = [part.files for part in opened if part.must_return and not part.files.error]
        self._meter.end()

    def _chains(self, parts: list[_OpenPart]) -> Iterator[Chain]:
        """Yield the files for which the store lacks a result."""
        threads = SMALL_REQUESTS_AT_ONCE if self._is_remote else 1
        for part, chain in map_ahead(self._attempt_lookup, self._sources(parts), threads):
            if isinstance(chain, PrepError):
                self._fail(part, chain)
            elif not chain.due or self._has_copy(chain):
                part.must_return |= bool(chain.due)
                self._meter.pass_over(0 if chain.due else chain.source.size)
                self._list(part, chain)
                self._release(part)
            else:
                self._checkpoint(part)
                self._running[chain] = part
                yield chain

    def _has_copy(self, chain: Chain) -> bool:
        """Say whether what a file lacks has just been made for a copy of it, or may be soon."""
        copies = (other for other in self._running if other.source.content == chain.source.content)
        is_coming = any(other.will_label or not other.asked.isdisjoint(chain.due) for other in copies)
        return is_coming or any(path in self._recent for path in chain.due)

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

    def _attempt_lookup(self, item: tuple[_OpenPart, SourceFile]) -> tuple[_OpenPart, Chain | PrepError]:
        """Find a file's results. The file itself is read only if the ledger does not lead to all of them."""
        part, source = item
        try:
            content = "" if part.files.force else results.listed_content(part.listed, source)
            chain = self._look_up(part.files, replace(source, content=content)) if content else None
            if chain is None or chain.due:
                with self._large_files if source.size > HELD_BYTES else nullcontext():
                    source = results.hashed(source.downloaded())
                if chain is None or source.content != content:
                    chain = self._look_up(part.files, source)
                chain.source = source
        except Exception as error:
            return part, as_prep_error(error)
        return part, chain

    def _look_up(self, part: PartFiles, source: SourceFile) -> Chain:
        saver = Saver(self._store, self._lease, source.times_taken_down(part.excluded))
        return Chain(saver, part.steps, source, lambda path: part.force and path not in self._forced)

    def _finish(self, job: Job) -> None:
        chain, part = job.chain, self._running.pop(job.chain)
        self._recent.extend(chain.asked)
        if part.files.force:
            self._forced.update(chain.asked)
        part.files.ran.add(chain.heard_s)
        self._meter.finish(chain.source.size, has_run=bool(chain.heard_s))
        self._list(part, chain)
        if job.error:
            self._fail(part, job.error)
        else:
            self._release(part)
            self._checkpoint(part)

    def _list(self, part: _OpenPart, chain: Chain) -> None:
        source = chain.source
        if chain.files:
            # A tar's member comes twice if a sidecar gives it stretches, and building needs the results of both.
            before = part.entries[source.name].files if source.name in part.entries else []
            listed = sorted({*before, *chain.files}, key=lambda file: file.path)
            part.entries[source.name] = LedgerEntry(
                list(source.uids), source.version, listed, source.change_id, chain.idle
            )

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


def _with_earlier(part: _OpenPart) -> Entries:
    """Return the entries of a part that is not finished. They keep the earlier results that may still be wanted."""
    entries = part.listed | part.entries
    for name in part.listed.keys() & part.entries.keys():
        now, earlier = part.entries[name], part.listed[name].files
        paths = {file.path for file in now.files}
        same = [file for file in earlier if file.hash == now.files[0].hash and file.path not in paths]
        entries[name] = structs.replace(now, results=[*now.files, *same])
    return entries
