"""Reads verification trial lists, as VoxCeleb, Kaldi and spreadsheets write them, and finds their files. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from prep_assets.audio.names import is_audio, preference, tidy
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.text import read_text
from prep_assets.records.names import Names, comparable, stem_of

LAYOUT = "<speaker>/<video>/<utterance>.wav or <speaker>/<utterance>.wav"

# Plain white space is tried last, since paths may hold spaces and a spreadsheet may have saved the list.
_SEPARATORS = (r"\s*\t\s*", r"\s*,\s*", r"\s*;\s*", r"\s*\|\s*", r"\s+")
_PADDING = ",;|\t "
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # A spreadsheet's `#REF!` starts no comment.
_WORD_LABEL = re.compile(r"(non[-_]?)?target|tgt|imp|impostor|true|false|same|diff|different|yes|no", re.IGNORECASE)
_NUMBER_LABEL = re.compile(r"[-+]?[01](\.0+)?")
_HEADING = re.compile(
    r"(?:(?:labels?|enroll?(?:ment)?|test|model|segment|target|type|path|file|wav|audio|utt(?:erance)?|id)[-_ ]?\d?)+",
    re.IGNORECASE,
)
_WORD_BREAK = re.compile(r"[-_/.]")
_LONGEST_PATH = 1024
_EXPECTED = "Expected `<label> <enrol> <test>` or `<enrol> <test> <label>`, with utterances as paths or ids"


def speaker_of(path: str) -> str:
    return path.partition("/")[0]


def uid_of(path: str) -> str:
    return stem_of(path).replace("/", "-")


def is_laid_out(path: str) -> bool:
    return path.count("/") in (1, 2) and not path.startswith(("/", "../"))


@dataclass(frozen=True)
class Trials:
    """A list's utterances: as it names them or, after `resolve_trials`, as paths below the corpus's root."""

    enroll: list[str] = field(default_factory=list)
    """Distinct, in order."""
    test: list[str] = field(default_factory=list)
    enrolled_speakers: list[str] = field(default_factory=list)
    """Those that the list enrols by their own name, and not by an utterance."""
    lines: dict[str, int] = field(default_factory=dict)
    """The line that first has each name."""

    @cached_property
    def paths(self) -> list[str]:
        return sorted({*self.enroll, *self.test})

    @cached_property
    def speakers(self) -> list[str]:
        return sorted({*map(speaker_of, self.paths), *self.enrolled_speakers})

    def __str__(self) -> str:
        return f"{len(self.speakers):,} speakers, {len(self.enroll):,} enrol and {len(self.test):,} test files"


def read_trials(data: bytes, name: str) -> Trials:
    """Parse a trial list. A bad line is an error, since to skip it could let its speakers into training."""
    enroll, test, lines = set[str](), set[str](), dict[str, int]()
    bad, columns = list[tuple[int, str]](), None
    for number, line in _lines(read_text(data, name)):
        header = _Columns.of(line)
        pair = None if header else (columns and columns.pair(line)) or _pair_in(line)
        if pair:
            enroll.add(pair[0])
            test.add(pair[1])
            lines.setdefault(pair[0], number)
            lines.setdefault(pair[1], number)
        elif header or any(map(_is_header, _splittings(line))):
            columns = header
            if not lines:  # What stands above the header is a title, unless it may name a file.
                bad = [(above, text) for above, text in bad if re.search(r"[/\\]", text)]
        else:
            bad.append((number, line))
    if bad:
        others = f" Nor are lines {abbreviate(str(number) for number, _ in bad[1:])}." if bad[1:] else ""
        raise CorruptError(f"{name}, line {bad[0][0]} is not a trial: {bad[0][1][:200]!r}. {_EXPECTED}.{others}")
    if not lines:
        raise CorruptError(f"{name} lists no trial. {_EXPECTED}.")
    return Trials(sorted(enroll), sorted(test), lines=lines)


class _Columns(NamedTuple):
    """Where a header puts the two utterances, among any other columns."""

    separator: str
    enroll: int
    test: int

    @classmethod
    def of(cls, line: str) -> "_Columns | None":
        if "enrol" not in line.lower():
            return None
        for separator in _SEPARATORS:
            headings = [each.lower() if _HEADING.fullmatch(each) else "" for each in _split(line, separator)]
            enroll, test = ([at for at, each in enumerate(headings) if word in each] for word in ("enrol", "test"))
            if len(enroll) == len(test) == 1 and enroll != test:
                return cls(separator, enroll[0], test[0])
        return None

    def pair(self, line: str) -> tuple[str, str] | None:
        fields = _split(line, self.separator)
        names = [fields[at] for at in (self.enroll, self.test) if at < len(fields) and fields[at]]
        return (tidy(names[0]), tidy(names[1])) if len(names) == 2 else None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = raw.strip("\ufeff ")
        content = line.strip(_PADDING).strip()
        if content and not _COMMENT.match(content):
            yield number, line


def _split(line: str, separator: str) -> list[str]:
    return [each.strip('"').strip() for each in re.split(separator, line)]


def _splittings(line: str) -> Iterator[list[str]]:
    """Yield the ways to split a line into two or three fields, the likeliest first."""
    line = line.strip().strip(_PADDING)
    plain = line.split()
    is_plain = len(plain) == 3 and plain[0].isalnum()
    for separator in _SEPARATORS[-1:] if is_plain else _SEPARATORS:
        fields = _split(line, separator)
        if len(fields) in (2, 3):
            yield fields


def _is_header(fields: list[str]) -> bool:
    return all(map(_HEADING.fullmatch, fields)) or (fields[0].lower() == "label" and not any(map(_is_path, fields)))


def _pair_in(line: str) -> tuple[str, str] | None:
    return next(filter(None, map(_pair, _splittings(line))), None)


def _pair(fields: list[str]) -> tuple[str, str] | None:
    """Return the two utterances among a line's fields, wherever its label is."""
    if len(fields) == 2:
        names = fields if all(is_audio(each) and len(each.split()) == 1 for each in fields) else []
    else:
        first, last = _likeness_to_label(fields[0]), _likeness_to_label(fields[2])
        names = [] if first == last else fields[1:] if first > last else fields[:2]
        if max(first, last) < 2 and not all(map(_is_path, names)):
            names = []
    return (tidy(names[0]), tidy(names[1])) if names and all(names) else None


def _likeness_to_label(text: str) -> int:
    """Rank a field: a path, any other text, 0 or 1, a word such as `target`. A speaker may be called 1."""
    if _is_path(text):
        return 0
    return 3 if _WORD_LABEL.fullmatch(text) else 2 if _NUMBER_LABEL.fullmatch(text) else 1


def _is_path(text: str) -> bool:
    return "/" in text or "\\" in text or is_audio(text)


def resolve_trials(trials: Trials, files: Iterable[str], name: str) -> Trials:
    """Replace each name by its path among `files`, or by the path that it would have if the file is missing.

    A name whose speaker cannot be told raises `CorruptError`, since that speaker could be trained on.
    """
    corpus = _Corpus(files)
    enrolled = sorted(corpus.speakers.intersection(trials.enroll))
    enroll = set(trials.enroll).difference(enrolled)
    found = {written: corpus.paths_for(written) for written in {*enroll, *trials.test}}
    unresolved = sorted((trials.lines[written], written) for written, paths in found.items() if len(paths) != 1)
    if unresolved:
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
