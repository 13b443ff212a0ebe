"""One file's way through its steps: which results the store has, and which are due next."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from prep_assets.annotate import results
from prep_assets.annotate.labels import Label, erased_answers, lacks_more_than, result_of
from prep_assets.annotate.step import WHOLE, Answers, Row, SourceFile, Step
from prep_assets.backends import concurrently
from prep_assets.records.record import Stretch
from prep_assets.store import Store
from prep_assets.store.encodings import Encoding
from prep_assets.store.exclusions import ALL_OF_IT
from prep_assets.store.format import File
from prep_assets.store.leases import expect_lease
from prep_assets.store.takedown_format import Times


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


class Saved(NamedTuple):
    file: File
    answers: Answers
    """Empty unless another step reads them."""
    seconds: float | None
    """How much sound the step heard. None if it had nothing new to answer, or dropped all that it was asked about."""


@dataclass(frozen=True)
class Saver:
    """Stores one file's results, less what they say of the times that were taken down."""

    store: Store
    lease: str | None
    taken_down: Sequence[Times]

    def save(self, due: Due, made: Answers, seconds: float | None) -> Saved:
        return self.save_all([(due, made)], seconds)[0]

    def save_all(self, answered: Sequence[tuple[Due, Answers]], seconds: float | None) -> list[Saved]:
        def save(pair: tuple[Due, Answers]) -> Saved:
            due, made = pair
            answers = erased_answers(due.known | made, self.taken_down)
            has_run = any(not each.drop for each in made.values())
            file = results.save_answers(self.store, due.path, answers)
            return Saved(file, answers if due.is_read else {}, seconds if has_run else None)

        self._expect_lease()
        return concurrently(save, answered, when=self.store.root.remote and len(answered) > 1)

    def write(self, path: str, answers: Answers) -> File:
        self._expect_lease()
        return results.save_answers(self.store, path, answers)

    def _expect_lease(self) -> None:
        if self.lease:
            expect_lease(self.store, self.lease)


class Chain:
    """Looks up each step as soon as those that it reads are done.

    `is_forced` says of a result's path whether to run again what gave a drop, or has no version.
    """

    def __init__(
        self, saver: Saver, steps: Sequence[Step], source: SourceFile, is_forced: Callable[[str], bool]
    ) -> None:
        self.saver, self.source, self._steps, self._is_forced = saver, source, steps, is_forced
        self._earlier = defaultdict[str, dict[Stretch, Encoding]](dict)
        self.waiting = [] if ALL_OF_IT in saver.taken_down else list(enumerate(steps))
        """The steps that have not been looked up, each with its index among all the steps."""
        self.due: dict[str, Due] = {}
        """By path."""
        self.asked: set[str] = set()
        """The paths of all that has been due."""
        self.files: list[File] = []
        self.idle: list[str] = []
        """The folders of the steps of `annotate` that have no rows to work on in this file."""
        self.heard_s: dict[str, float] = {}
        """How many seconds of sound each step heard, by its name. Only steps that have run are in it."""
        self.advance()

    @property
    def will_label(self) -> bool:
        """Whether a step of `annotate` has yet to be looked up."""
        return any(step.labels_rows for _, step in self.waiting)

    def settle(self, due: Due, saved: Saved) -> None:
        """Take in a result that was due."""
        self.due.pop(due.path, None)
        self.files.append(saved.file)
        if due.is_read:
            self._earlier[due.step.name] |= results.by_stretch(due.rows, saved.answers)
        if saved.seconds is not None:
            self.heard_s[due.step.name] = max(self.heard_s.get(due.step.name, 0), saved.seconds)

    def advance(self) -> list[Due]:
        """Look up the steps that no longer wait, and return what is newly due."""
        before, waiting, self.waiting = set(self.due), self.waiting, []
        for place, step in waiting:
            unfinished = [*(due.step for due in self.due.values()), *(other for _, other in self.waiting)]
            if any(other.name in step.reads for other in unfinished):
                self.waiting.append((place, step))
                continue
            groups = step.row_groups(self.source, self._earlier)
            if step.labels_rows and not groups:
                self.idle.append(results.folder_of(step))
            for rows in groups:
                self._look_up(step, rows, is_read=any(step.name in later.reads for later in self._steps[place + 1 :]))
        return [due for path, due in self.due.items() if path not in before]

    def _look_up(self, step: Step, rows: list[Row], *, is_read: bool) -> None:
        path = results.result_path(step, self.source.content, rows)
        stored = results.load_answers(self.saver.store, path)
        known = self._usable(step, path, stored.answers if stored else {})
        if stored and len(known) == len(rows):
            self.settle(Due(step, path, rows, known, is_read), Saved(stored.file, known, None))
            return
        due = Due(step, path, rows, self._recalled(step, path, rows, known), is_read)
        if due.new_rows:
            self.due[path] = due
            self.asked.add(path)
        else:
            self.settle(due, self.saver.save(due, {}, None))

    def _usable(self, step: Step, path: str, answers: Answers) -> Answers:
        is_forced = self._is_forced(path)  # The decoder, or the step, may have changed since.
        return {
            key: each
            for key, each in answers.items()
            if not (results.is_outdated(each) or lacks_more_than(each, self.saver.taken_down))
            and not (is_forced and (each.drop or not step.has_version))
        }

    def _recalled(self, step: Step, path: str, rows: list[Row], known: Answers) -> Answers:
        """Add what the step said of this file when it had other rows, since most of them have not moved.

        A row that was taken down is not heard at all.
        """
        if step.labels_rows and self.saver.taken_down:
            blanks = ((row, Label(row.stretch, is_erased=True)) for row in rows if row.stretch[:2] != WHOLE[:2])
            known = {row.key: result_of([each]) for row, each in blanks if each.overlaps(self.saver.taken_down)} | known
        others = [] if rows == [Row()] else results.paths_for(self.saver.store, step, self.source.content)
        for other in others:
            if len(known) >= len(rows):
                break
            stored = results.load_answers(self.saver.store, other) if other != path else None
            if stored:
                known = step.recall(rows, self._usable(step, path, stored.answers)) | known
        return known
