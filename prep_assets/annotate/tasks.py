"""What a worker does: it decodes a file for the steps that listen to it, or runs a step on a batch of pieces."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from prep_assets.annotate.chain import Due, Saved, Saver
from prep_assets.annotate.results import content_hash, decoding_drop
from prep_assets.annotate.step import Clip, PiecewiseStep, SourceFile
from prep_assets.audio.source import UnreadableError
from prep_assets.backends.local import map_os_errors
from prep_assets.backends.malloc import keep_freed_memory
from prep_assets.backends.overlap import Overlapping, aside
from prep_assets.errors import ChangedError, PrepError, UnexpectedError, abbreviate, as_prep_error
from prep_assets.store.encodings import Encoding

if TYPE_CHECKING:
    from prep_assets.annotate.spool import Spool
    from prep_assets.audio.stream import AudioStream

_Opener = Callable[[], AbstractContextManager["AudioStream"]]
_SHARED_BYTES = 1 << 20
"""A worker takes no further file once those that it holds come to this, so that none waits long behind another."""


@dataclass
class Outcome:
    """What a task got done, before any error."""

    saved: dict[str, Saved] = field(default_factory=dict)
    """The results of the steps that listened, by path."""
    spool: Spool | None = None
    heard: list[Encoding] = field(default_factory=list)
    """The results for the first clips of a batch."""
    error: PrepError | None = None


@dataclass(eq=False)
class Listen:
    """Runs those of a file's due steps that listen, and stores their results. For any others it makes a spool."""

    saver: Saver
    source: SourceFile
    due: list[Due]
    spool: Spool | None
    """If there is one, the file is not read."""
    spool_path: str
    is_spool_wanted: bool
    """Whether later steps may need one."""

    @property
    def subject(self) -> str:
        return self.source.name

    @property
    def share(self) -> float:
        """How much of a worker it takes. Short files wait for the store about as long as they compute."""
        return self.source.size / _SHARED_BYTES if self.saver.store.root.remote and not self.spool else 1

    def run(self, outcome: Outcome) -> Overlapping[None]:
        with _quietly(), self._opened() as (opener, has_tags):
            try:
                made, seconds = self._listen(opener, has_tags, outcome)
            except UnreadableError as error:
                made, seconds = {due.path: [decoding_drop(error)] * len(due.new_rows) for due in self.due}, 0
        answered = [
            (due, {row.key: each for row, each in zip(due.new_rows, made[due.path], strict=True)})
            for due in self.due
            if due.path in made
        ]
        if answered:
            saved = yield from aside(partial(self.saver.save_all, answered, seconds))
            outcome.saved = {each.file.path: each for each in saved}

    @contextmanager
    def _opened(self) -> Iterator[tuple[_Opener, bool]]:
        """Afterwards, check that the file had the bytes that were hashed, whatever its version says."""
        from prep_assets.audio.decode import audio_in
        from prep_assets.audio.tags import has_tags

        source = self.source
        if spool := self.spool:
            yield lambda: nullcontext(spool.open()), spool.has_tags
            return
        with source.open() as file:
            with map_os_errors(source.location):
                is_tagged = has_tags(file)
            yield partial(audio_in, file, source.location), is_tagged
            if content_hash(file) != source.content:
                raise ChangedError(
                    f"{source.location} changed while it was being read. Build again once it has stopped changing."
                )

    def _listen(self, opener: _Opener, has_tags: bool, outcome: Outcome) -> tuple[dict[str, list[Encoding]], float]:
        from prep_assets.annotate.sound import listen
        from prep_assets.annotate.spool import Spool

        if not self.source.size:
            raise UnreadableError("it has no bytes", "empty")
        made: dict[str, list[Encoding]] = {}
        for together in _decodings(self.due):
            with opener() as audio:
                listening = [due for due in together if due.step.listens_to(audio.seconds)]
                listeners: list[Callable[..., Any]] = [partial(due.step.run, rows=due.new_rows) for due in listening]
                is_wanted = self.is_spool_wanted or len(listening) < len(together)
                if is_wanted and not (self.spool or outcome.spool):
                    listeners.append(partial(Spool.write, self.spool_path))
                heard = listen(audio, self._name, listeners, has_tags=has_tags) if listeners else []
            if len(heard) > len(listening):
                outcome.spool = heard.pop()
            made |= zip((due.path for due in listening), heard, strict=True)
        return made, audio.seconds

    @property
    def _name(self) -> str:
        source = self.source
        return f"{source.name} in {source.location}" if source.is_member else str(source.location)


def _decodings(asked: list[Due]) -> list[list[Due]]:
    """Group steps by the decoding that they share. Steps of one name take turns, so no model runs in two threads."""
    turns, decodings = Counter[str](), defaultdict[int, list[Due]](list)
    for due in asked:
        decodings[turns[due.step.name]].append(due)
        turns[due.step.name] += 1
    return list(decodings.values())


@dataclass(eq=False)
class Hear:
    """Runs a step on pieces of one recording or, on a GPU, of many."""

    step: PiecewiseStep
    clips: list[Clip]
    device: str

    @property
    def subject(self) -> str:
        names = abbreviate(dict.fromkeys(clip.spool.name for clip in self.clips), 3)
        return f"{names}, in the step {self.step.name},"

    share = 1.0

    def run(self, outcome: Outcome) -> None:
        with _quietly():
            for result in self.step.hear(self.clips, self.device):
                outcome.heard.append(result)


Task = Listen | Hear


def perform(task: Task) -> Overlapping[Outcome]:
    keep_freed_memory()
    outcome = Outcome()
    try:
        if isinstance(task, Listen):
            yield from task.run(outcome)
        else:
            task.run(outcome)
    except Exception as error:
        outcome.error = as_prep_error(error)
    return outcome


def _quietly() -> AbstractContextManager[object]:
    """What a user's class prints is no part of a command's JSON."""
    return redirect_stdout(sys.stderr)


def killed(task: Task) -> Outcome:
    cause = f"The worker on {task.subject} was killed twice, perhaps for lack of memory. Try a lower -j."
    return Outcome(error=UnexpectedError(cause))
