"""Verification trial lists, and the ids that utterances get from their paths."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from prep_assets.audio.names import tidy, without_extension
from prep_assets.errors import CorruptError, some
from prep_assets.inputs.text import read_text

LAYOUT = "<speaker>/<video>/<utterance>.wav"

# Any whitespace. The others come first, for paths that hold spaces and for lists that a spreadsheet has saved.
_SEPARATORS = (r"\s*\t\s*", r"\s*,\s*", r"\s*;\s*", r"\s*\|\s*", r"\s+")


def speaker_of(path: str) -> str:
    return path.partition("/")[0]


def uid_of(path: str) -> str:
    return without_extension(path).replace("/", "-")


def is_laid_out(path: str) -> bool:
    return path.count("/") == 2 and not path.startswith(("/", "../"))


@dataclass(frozen=True)
class Trials:
    enroll: list[str] = field(default_factory=list)
    """Distinct paths, in order."""
    test: list[str] = field(default_factory=list)

    @cached_property
    def paths(self) -> list[str]:
        return sorted({*self.enroll, *self.test})

    @cached_property
    def speakers(self) -> list[str]:
        return sorted(set(map(speaker_of, self.paths)))

    def __str__(self) -> str:
        return f"{len(self.speakers):,} speakers, {len(self.enroll):,} enrol and {len(self.test):,} test files"


def read_trials(data: bytes, name: str) -> Trials:
    """A bad line is an error, since to skip it could let its speakers into training."""
    lines = (line.strip("\ufeff").strip() for line in re.split(r"\r\n?|\n", read_text(data, name)))
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip(",;|\t") and line[0] != "#"]
    if numbered and re.fullmatch(r"\W*label\b[^/\\]*", numbered[0][1], re.IGNORECASE):
        del numbered[0]
    pairs, bad = [], []
    for number, line in numbered:
        if pair := _pair(line):
            pairs.append(pair)
        else:
            bad.append((number, line))
    expected = f"Expected `<label> <enrol path> <test path>`, with each path as {LAYOUT}"
    if bad:
        others = f" Nor are lines {some(str(number) for number, _ in bad[1:])}." if bad[1:] else ""
        raise CorruptError(f"{name}, line {bad[0][0]} is not a trial: {bad[0][1][:200]!r}. {expected}.{others}")
    if not pairs:
        raise CorruptError(f"{name} lists no trial. {expected}.")
    return Trials(sorted({enroll for enroll, _ in pairs}), sorted({test for _, test in pairs}))


def _pair(line: str) -> tuple[str, str] | None:
    plain = line.split()
    for fields in (plain,) if len(plain) == 3 and plain[0].isalnum() else (re.split(s, line) for s in _SEPARATORS):
        if len(fields) == 3:
            enroll, test = (tidy(each.strip('"')) for each in fields[1:])
            if is_laid_out(enroll) and is_laid_out(test):
                return enroll, test
    return None
