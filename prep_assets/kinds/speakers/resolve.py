"""Finds the file and the speaker of each name in a trial list. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from prep_assets.audio.names import preference
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.kinds.speakers.trials import Trials, is_laid_out, speaker_of
from prep_assets.records.names import Names, comparable, stem_of

_LONGEST_PATH = 1024
_WORD_BREAK = re.compile(r"[-_/.]")


def resolve_trials(trials: Trials, files: Iterable[str], name: str) -> Trials:
    """Replace each name by its path among `files`, or by the path that it would have if the file is missing.

    A name whose speaker cannot be told raises `CorruptError`, since that speaker could be trained on.
    """
    corpus = _Corpus(files)
    enrolled = sorted(corpus.speakers.intersection(trials.enroll))
    enroll = set(trials.enroll).difference(enrolled)
    found = {written: corpus.paths_for(written) for written in {*enroll, *trials.test}}
    if unresolved := sorted((trials.lines[written], written) for written, paths in found.items() if len(paths) != 1):
        line, written = unresolved[0]
        cause = f"may be any of {abbreviate(found[written], 3)}" if found[written] else "is no file of the corpus"
        others = f" So it is for {len(unresolved) - 1:,} more names." if unresolved[1:] else ""
        raise CorruptError(
            f"{name}, line {line}: {written[:200]!r} {cause}, so its speaker cannot be held out.{others} "
            "Name each utterance by its path below the bundle's `path`, or as <speaker>-<video>-<utterance>."
        )
    return Trials(sorted({found[n][0] for n in enroll}), sorted({found[n][0] for n in trials.test}), enrolled)


class _Corpus:
    def __init__(self, files: Iterable[str]) -> None:
        self._files = list({stem_of(file): file for file in sorted(files, key=preference, reverse=True)}.values())
        self._resolver = Names(self._files)
        self.speakers = set(map(speaker_of, self._files))
        self._folded = {comparable(speaker).casefold() for speaker in self.speakers}

    def paths_for(self, written: str) -> list[str]:
        if "/" in written:
            return self._resolver.matches(written) or self._missing_path(written)
        by_id = self._by_id.get(comparable(written))
        return by_id or self._resolver.matches(written) or self._missing_id(written)

    @cached_property
    def _by_id(self) -> dict[str, list[str]]:
        """The files by their uids, and by the other ids that recipes make by joining the steps of a path."""
        by_id = defaultdict(list)
        for file in sorted(self._files):
            for joined in {comparable(file).replace("/", joint) for joint in "-_"}:
                by_id[joined].append(file)
        return by_id

    def _missing_path(self, path: str) -> list[str]:
        """Trust the path's first folder to be its speaker, unless that is unknown and a known one is named too."""
        if not is_laid_out(path):
            return []
        if speaker_of(path) in self.speakers:
            return [path]
        text = comparable(path).casefold()[:_LONGEST_PATH]
        breaks = [-1, *(each.start() for each in _WORD_BREAK.finditer(text)), len(text)]
        runs = (text[start + 1 : stop] for start in breaks for stop in breaks if start < stop)
        return [path] if self._folded.isdisjoint(runs) else []

    def _missing_id(self, written: str) -> list[str]:
        """List a path for each speaker whose name starts the id."""
        breaks = (each.start() for each in _WORD_BREAK.finditer(written))
        return [f"{written[:at]}/{written[at + 1 :]}" for at in breaks if written[:at] in self.speakers]
