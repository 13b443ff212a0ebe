"""A recording that is being worked on: the tasks that it needs next, and the storing of what they give."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from prep_assets.annotate import results
from prep_assets.annotate.chain import Chain, Due
from prep_assets.annotate.step import Clip, PiecewiseStep, Row
from prep_assets.annotate.tasks import Listen, Outcome
from prep_assets.errors import PrepError, as_prep_error
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import overlap

if TYPE_CHECKING:
    from prep_assets.annotate.spool import Spool

_CHECKPOINT_S = 60
"""How much sound a step may have heard before its answers are stored. A kill loses that, and what workers hold."""


class Piece(NamedTuple):
    """Something for a step to hear."""

    job: Job
    hearing: Hearing
    clip: Clip


Wanted = Listen | Piece


class Hearing:
    """Gathers a step's answers for the pieces of one result. Until all are in, it stores them as a checkpoint."""

    def __init__(self, chain: Chain, due: Due, spool: Spool) -> None:
        assert isinstance(due.step, PiecewiseStep)
        self.step, self.due, self._saver, self._spool = due.step, due, chain.saver, spool
        self._pieces = list(self.step.pieces(due.rows, spool.seconds))
        self._path = results.checkpoint_path(self.step, chain.source.content)
        stored = results.load_answers(self._saver.store, self._path) if len(self._pieces) > 1 else None
        self._has_checkpoint = stored is not None
        self._answers = self.step.recall(self._pieces, stored.answers if stored else {}) | due.known
        self.clips = [Clip(spool, row) for row in self._pieces if row.key not in self._answers]
        self.heard_s = self._unsaved_s = 0.0
        self._due_s = sum(clip.seconds for clip in self.clips)

    @property
    def is_complete(self) -> bool:
        return len(self._answers) == len(self._pieces)

    @property
    def share(self) -> float:
        return self.heard_s / (self._due_s or 1)

    def add(self, clip: Clip, answer: Encoding) -> None:
        self._answers[clip.row.key] = answer
        self.heard_s += clip.seconds
        self._unsaved_s += clip.seconds

    def checkpoint(self, after_s: float = _CHECKPOINT_S) -> None:
        if self._unsaved_s > after_s:
            gone = {row.key for row in self._pieces if self._is_taken_down(row)}
            self._saver.write(self._path, {key: each for key, each in self._answers.items() if key not in gone})
            self._unsaved_s, self._has_checkpoint = 0.0, True

    def _is_taken_down(self, row: Row) -> bool:
        return any(overlap(row.stretch[:2], times) for times in self._saver.taken_down)

    def finish(self, chain: Chain) -> None:
        due, made = self.due, {key: each for key, each in self._answers.items() if key not in self.due.known}
        if self._pieces != due.rows:
            (row,), pieces = due.rows, [self._answers[piece.key] for piece in self._pieces]
            made = {row.key: self.step.combine(row, pieces, self._spool.seconds)}
        chain.settle(due, self._saver.save(due, made, self.heard_s))
        if self._has_checkpoint:
            (self._saver.store.root / self._path).delete()


class Job:
    def __init__(self, chain: Chain, spool_path: str) -> None:
        self.chain, self._spool_path = chain, spool_path
        self._spool: Spool | None = None
        self._hearings: list[Hearing] = []
        self._unbegun = list(chain.due.values())
        """What is due, and has yet to be listened for or divided into pieces."""
        self._is_listening = False
        self._cost = self._cost_left() or 1
        self.outstanding = 0
        """How many of the tasks and pieces that `advance` asked for have not come back."""
        self.error: PrepError | None = None

    @property
    def share(self) -> float:
        """How much of its work is done."""
        return 1 - self._cost_left() / self._cost

    @property
    def may_spool(self) -> bool:
        steps = (due.step for due in self.chain.due.values())
        return bool(self._spool) or self.chain.will_label or any(step.labels_rows for step in steps)

    def _cost_left(self) -> float:
        steps = [*(due.step for due in self.chain.due.values()), *(step for _, step in self.chain.waiting)]
        return sum(step.cost for step in steps) - sum(each.step.cost * each.share for each in self._hearings)

    def listened(self, task: Listen, outcome: Outcome) -> None:
        self._is_listening, self._spool = False, self._spool or outcome.spool
        self.error = self.error or outcome.error
        for due in task.due:
            if due.path in outcome.saved:
                self.chain.settle(due, outcome.saved[due.path])
            elif self._spool and not outcome.error:
                self._unbegun.append(due)

    def advance(self) -> list[Wanted]:
        """Store what has come back, and return what is wanted next. An error ends the job, and is kept in `error`."""
        wanted = list[Wanted]()
        try:
            while True:
                self._store_hearings()
                if self.error:
                    return []
                self._unbegun += self.chain.advance()
                if self._is_listening or not self._unbegun:
                    return wanted
                wanted += self._begin()
        except Exception as error:
            self.error = self.error or as_prep_error(error)
            return []

    def _store_hearings(self) -> None:
        for hearing in list(self._hearings):
            if hearing.is_complete:
                self._hearings.remove(hearing)
                hearing.finish(self.chain)
            else:
                hearing.checkpoint()

    def _begin(self) -> Iterator[Wanted]:
        spool, listening = self._spool, []
        for due in self._unbegun:
            if spool and not due.step.listens_to(spool.seconds):
                self._hearings.append(Hearing(self.chain, due, spool))
                yield from (Piece(self, self._hearings[-1], clip) for clip in self._hearings[-1].clips)
            else:
                listening.append(due)
        self._unbegun, self._is_listening = [], bool(listening)
        if listening:
            source = replace(self.chain.source, cutting=None)
            yield Listen(self.chain.saver, source, listening, spool, self._spool_path, self.chain.will_label)

    def close(self) -> None:
        """Keep what a job that has failed did get done, and remove its spool."""
        with suppress(PrepError):
            for hearing in self._hearings:
                hearing.checkpoint(0)
        with suppress(FileNotFoundError):
            os.unlink(self._spool_path)
