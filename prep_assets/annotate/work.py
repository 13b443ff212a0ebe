"""Runs steps on files and stores each result at once: in a process for each core, or in batches for one model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from prep_assets.annotate.results import Answers, content_hash, decoding_drop, save_answers
from prep_assets.annotate.step import BatchedStep, Prepared, Row, SourceFile, Step
from prep_assets.audio.source import UnreadableError
from prep_assets.backends import concurrently
from prep_assets.backends.base import map_ahead
from prep_assets.backends.local import map_os_errors
from prep_assets.backends.processes import unordered_map
from prep_assets.errors import ChangedError, PrepError, UnexpectedError, as_prep_error
from prep_assets.store import Store
from prep_assets.store.encodings import Encoding
from prep_assets.store.format import File
from prep_assets.store.leases import expect_lease

if TYPE_CHECKING:
    from prep_assets.annotate.sound import Decoding

T = TypeVar("T")

_BATCH_BYTES, _BATCH_FILES = 128 << 20, 256
"""What is gathered for one call of `run_batch`. One batch is gathered while the model works on another."""
_LONGEST_BATCHED_S = 600


class Due(NamedTuple):
    """One step's missing result for a file."""

    step: Step
    path: str
    rows: list[Row]
    known: Answers
    """The rows that the step has answered before."""
    is_read: bool
    """Whether another step reads the result."""

    @property
    def new_rows(self) -> list[Row]:
        return [row for row in self.rows if row.key not in self.known]


class FileWork(NamedTuple):
    source: SourceFile
    due: list[Due]


class Saved(NamedTuple):
    step: str
    file: File
    has_run: bool
    """False if the step had nothing new to answer, or dropped all that it was asked about."""
    answers: Answers
    """Empty unless another step reads them."""


Outcome = list[Saved] | PrepError
_Progress = list[Saved | Prepared | None]
"""For each step that is due. None leaves a recording that is too long for a batch to the process with the model."""
_Made = list[Encoding] | Prepared | None
_Batch = list[tuple[FileWork, _Progress | PrepError]]


@dataclass(frozen=True)
class Work:
    store: Store
    lease: str | None

    def run(
        self, requests: Iterable[FileWork], workers: int, *, is_batched: bool
    ) -> Iterator[tuple[FileWork, Outcome]]:
        """Yield each request with its outcome, as it ends. One worker means this process."""
        done = unordered_map(partial(_attempt, partial(self._run_steps, is_batched)), requests, workers, _killed)
        if is_batched:
            finished = (each for batch in map_ahead(self._finish_batch, _batches(done), 1) for each in batch)
        else:
            finished = (each for each in done)
        for request, progress in finished:
            yield (
                request,
                progress if isinstance(progress, PrepError) else [s for s in progress if isinstance(s, Saved)],
            )

    def _run_steps(self, is_batched: bool, request: FileWork) -> _Progress:
        """Run a file's steps. If `is_batched`, a step that runs in batches is only prepared."""
        asked = [due for due in request.due if due.new_rows]
        made = _decoded_for(request.source, asked, is_batched)
        progress: _Progress = []
        for due in request.due:
            found = made.get(due.path, [])
            progress.append(self._save(due, found) if isinstance(found, list) else found)
        return progress

    def _finish_batch(self, batch: _Batch) -> _Batch:
        """Run the model on what the workers have prepared, and on the recordings that were too long for that."""
        ready = defaultdict[BatchedStep, list[tuple[Due, Any]]](list)
        outcomes: dict[str, Saved | PrepError] = {}
        for request, progress in batch:
            for due, state in zip(request.due, [] if isinstance(progress, PrepError) else progress, strict=False):
                if isinstance(state, Prepared) and isinstance(due.step, BatchedStep):
                    ready[due.step].append((due, state.value))
                elif isinstance(state, Saved):
                    outcomes[due.path] = state
                else:
                    outcomes[due.path] = _attempt(partial(self._run_alone, request.source), due)
        for step, prepared in ready.items():
            outcomes |= zip((due.path for due, _ in prepared), self._run_batch(step, prepared), strict=True)

        def outcome_of(request: FileWork) -> _Progress | PrepError:
            own = [outcomes[due.path] for due in request.due]
            errors = [each for each in own if isinstance(each, PrepError)]
            return errors[0] if errors else [each for each in own if isinstance(each, Saved)]

        return [(request, done if isinstance(done, PrepError) else outcome_of(request)) for request, done in batch]

    def _run_alone(self, source: SourceFile, due: Due) -> Saved:
        (saved,) = self._run_steps(False, FileWork(source, [due]))
        assert isinstance(saved, Saved)
        return saved

    def _run_batch(self, step: BatchedStep, prepared: list[tuple[Due, Any]]) -> list[Saved | PrepError]:
        made = _attempt(step.run_batch, [value for _, value in prepared])
        if isinstance(made, PrepError):
            return [made] * len(prepared)
        pairs = zip((due for due, _ in prepared), made, strict=True)
        return concurrently(lambda pair: _attempt(partial(self._save, pair[0]), [pair[1]]), pairs)

    def _save(self, due: Due, made: list[Encoding]) -> Saved:
        if self.lease:
            expect_lease(self.store, self.lease)
        answers = due.known | {row.key: each for row, each in zip(due.new_rows, made, strict=True)}
        file = save_answers(self.store, due.path, answers)
        return Saved(due.step.name, file, any(not each.drop for each in made), answers if due.is_read else {})


def _decoded_for(source: SourceFile, asked: list[Due], is_batched: bool) -> dict[str, _Made]:
    """Decode a file for some steps, and check that it had the bytes that were hashed, whatever its version says."""
    from prep_assets.annotate.sound import listen
    from prep_assets.audio.decode import audio_in
    from prep_assets.audio.tags import has_tags

    def hear(due: Due, seconds: float, sound: "Decoding") -> _Made:
        if is_batched and isinstance(due.step, BatchedStep):
            return due.step.prepare(sound, due.rows[0]) if seconds <= _LONGEST_BATCHED_S else None
        return due.step.run(sound, due.new_rows)

    if not asked:
        return {}
    made: dict[str, _Made] = {}
    with source.open() as file:
        with map_os_errors(source.location):
            is_tagged = has_tags(file)
        try:
            if not source.size:
                raise UnreadableError("it has no bytes", "empty")
            for together in _decodings(asked):
                with audio_in(file, source.location) as audio:
                    listeners = [partial(hear, due, audio.seconds) for due in together]
                    heard = listen(audio, str(source.location), listeners, has_tags=is_tagged)
                made |= zip((due.path for due in together), heard, strict=True)
        except UnreadableError as error:
            made = {due.path: [decoding_drop(error)] * len(due.new_rows) for due in asked}
        if content_hash(file) != source.content:
            raise ChangedError(
                f"{source.location} changed while it was being read. Build again once it has stopped changing."
            )
    return made


def _decodings(asked: list[Due]) -> list[list[Due]]:
    """Group steps by the decoding that they share. Steps of one name take turns, so no model runs in two threads."""
    turns, decodings = Counter[str](), defaultdict[int, list[Due]](list)
    for due in asked:
        decodings[turns[due.step.name]].append(due)
        turns[due.step.name] += 1
    return list(decodings.values())


def _attempt(function: Callable[..., T], argument: object) -> T | PrepError:
    try:
        return function(argument)
    except Exception as error:
        return as_prep_error(error)


def _killed(request: FileWork) -> PrepError:
    return UnexpectedError(
        f"The worker on {request.source.name} was killed twice, perhaps for lack of memory. Try a lower -j."
    )


def _batches(done: Iterable[tuple[FileWork, _Progress | PrepError]]) -> Iterator[_Batch]:
    batch: _Batch = []
    size = 0
    for request, progress in done:
        batch.append((request, progress))
        states = [] if isinstance(progress, PrepError) else progress
        size += sum(state.size for state in states if isinstance(state, Prepared))
        size += request.source.size if request.source.is_member else 0
        if None in states or size >= _BATCH_BYTES or len(batch) >= _BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
