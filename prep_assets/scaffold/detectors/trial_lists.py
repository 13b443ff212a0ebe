"""Finds the lists of speaker verification trials, even damaged ones, and tells which speakers each holds out."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from prep_assets.audio.names import is_audio
from prep_assets.errors import CorruptError, StorageError
from prep_assets.inputs.text import line_batches, utf8_blocks
from prep_assets.kinds.speakers.trials import Trials, read_trials, resolve_trials, speaker_of
from prep_assets.records.names import stem_of
from prep_assets.records.splits import is_wrapper
from prep_assets.scaffold.detectors.names import is_binary
from prep_assets.scaffold.detectors.tree import Tree

_NAME = re.compile(r"veri|trial", re.IGNORECASE)
_MOST_FILES, _MOST_BYTES = 200, 256 << 20
_LINES_TRIED, _DAMAGED_LINES_READ = 10, 100_000


class Coverage(NamedTuple):
    """What a trial list holds out of one corpus."""

    name: str
    speakers: set[str]
    error: str | None = None
    """Why `build` would refuse it. `speakers` are then those that it seems to mention."""


@dataclass
class TrialList:
    name: str
    label: str
    utterances: list[str]
    trials: Trials | None = None
    error: str | None = None
    """Why it cannot be parsed. `utterances` are then its words."""

    def coverage(self, files: list[str]) -> Coverage:
        """Match it against a corpus's files, which are given below their roots."""
        error = self.error
        if self.trials:
            try:
                return Coverage(self.name, set(resolve_trials(self.trials, files, self.label).speakers))
            except CorruptError as unresolved:
                error = str(unresolved)
        names = {stem_of(each) for each in self.utterances}
        steps = {step for each in self.utterances for step in (*re.split(r"[/\\]", each)[:-1], *each.split("-")[:-1])}
        named = (file for file in files if speaker_of(file) in steps or stem_of(posixpath.basename(file)) in names)
        return Coverage(self.name, set(map(speaker_of, named)), error)


def find_trial_lists(tree: Tree) -> Iterator[TrialList]:
    """Yield the lists in a tree. A root such as `wav` may have them beside it."""
    sizes = {name: entry.size for name, entry in tree.entries.items()}
    for folder in ("..", "../meta") if is_wrapper(tree.root.name) else ():
        with suppress(StorageError):
            sizes |= {f"{folder}/{entry.name}": entry.size for entry in tree.at(folder).files()}
    names = [name for name, size in sizes.items() if size <= _MOST_BYTES and not is_audio(name) and not is_binary(name)]
    names.sort(key=lambda name: (not _NAME.search(posixpath.basename(name)), name.count("/")))
    for name in names[:_MOST_FILES]:
        if _NAME.search(posixpath.basename(name)) or _starts_with_trials(tree, name):
            label = tree.spell(name)
            try:
                trials = read_trials(tree.at(name).read(), label)
                yield TrialList(name, label, trials.paths, trials)
            except CorruptError as error:
                yield TrialList(name, label, _words(tree, name), error=str(error))


def _starts_with_trials(tree: Tree, name: str) -> bool:
    """Return whether most of the first lines are trials. A table of one file a line, with its label, has none."""
    count, lines = 0, _head(tree, name, _LINES_TRIED)
    for line in lines:
        with suppress(CorruptError):
            count += len({"/" in each for each in read_trials(line.encode(), name).paths}) == 1
    return bool(count) and 2 * count >= len(lines)


def _words(tree: Tree, name: str) -> list[str]:
    words = {word for line in _head(tree, name, _DAMAGED_LINES_READ) for word in re.split(r'[\s,;|"]+', line)}
    return [word for word in words if len(word) > 2]  # Shorter ones are labels, which may equal a file's number.


def _head(tree: Tree, name: str, count: int) -> list[str]:
    """Return the first lines that are not blank, or none if the file is no text."""
    with suppress(CorruptError), tree.at(name).open() as file:
        lines = (line for _, batch in line_batches(utf8_blocks(file, name), name) for line in batch)
        return list(islice(filter(None, (line.decode(errors="replace").strip() for line in lines)), count))
    return []
