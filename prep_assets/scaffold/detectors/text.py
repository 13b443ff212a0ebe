"""Finds files of prose, and makes a bundle of those in one folder that share a language and a split."""

import glob
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile

from prep_assets.audio.names import extension, is_audio, without_extension
from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.text import compression_of
from prep_assets.kinds.text.lines import read_chunks
from prep_assets.records.files import is_paperwork
from prep_assets.records.splits import split_named
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.languages import Vocabulary, languages_named, may_name_pair
from prep_assets.scaffold.detectors.names import bundle_name, is_binary, table_stem
from prep_assets.scaffold.detectors.tree import Tree

_DEPTH = 4
_LINES_READ, _FILES_READ, _MOST_MISSES = 200, 3, 100
_DOCUMENTS = (".md", ".rst", ".tex", ".html", ".xml", ".tmx", ".yaml", ".yml", ".toml", ".py", ".log", ".srt", ".vtt")
_NOT_PROSE = re.compile(r"^\W*[{\[<]|[\t|_\x00]|\w/\w.*\.\w|\.(wav|flac|m4a|mp3|ogg|np[yz])\b")
_NOTES = re.compile(r"(notes?|todo|about|info|description)(\.txt)?", re.IGNORECASE)
_ID = re.compile(r"(?=.*\d)[\w.-]{5,}", re.ASCII)

Splits = dict[str | None, list[str]]
"""Files, by the split that their names give."""


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    misses = Counter[tuple[str, int, str]]()
    for folder in tree.folders:
        files = tree.whole.files_in(folder)
        if folder.count("/") < _DEPTH and not any(map(is_audio, files)):  # Text among recordings describes them.
            yield from _folder(tree, folder, misses)


def _folder(tree: Tree, folder: str, misses: Counter[tuple[str, int, str]]) -> Iterator[Bundle | Skipped]:
    """Search a folder. `misses` counts the files of each sort that were no prose, so that few of them are read."""

    def sort_of(name: str) -> tuple[str, int, str]:
        return folder.partition("/")[0], folder.count("/"), extension(name)

    names = [name for name in tree.files_in(folder) if misses[sort_of(name)] < _MOST_MISSES and _may_be_text(name)]
    languages = languages_named({name: _plain_name(name) for name in names})
    corpora: dict[tuple[str | None, int | None], Splits] = {}
    vocabularies: list[Vocabulary] = []
    for files in _series(languages):
        first = files[0]
        try:
            lines = _prose(tree, files) if misses[sort_of(first)] < _MOST_MISSES else []
        except CorruptError as error:
            lines = []
            if languages[first] or compression_of(first) or extension(first) == ".txt":
                yield Skipped(first, str(error), is_fault=True)
        misses[sort_of(first)] += -1 if lines else 1
        if lines:
            is_sure = languages[first] and not may_name_pair(_plain_name(first))
            place = None if is_sure else _place_among(vocabularies, Vocabulary(_plain_name(first), lines))
            key = languages[first], place
            corpora.setdefault(key, {}).setdefault(split_named(posixpath.basename(first)), []).extend(files)
    named = Counter(language for language, _ in corpora)
    for (language, place), splits in corpora.items():
        is_told = place is None or named[language] == 1
        yield from _bundles(tree, folder, splits, language if is_told else None, len(corpora) > 1)


def _series(languages: dict[str, str | None]) -> Iterator[list[str]]:
    """Group the files whose names differ only in numbers, where they are too many to read each."""
    series: dict[tuple[str, str | None], list[str]] = {}
    for name, language in languages.items():
        series.setdefault((re.sub(r"\d+", "0", name), language), []).append(name)
    for files in series.values():
        yield from [files] if len(files) > _FILES_READ else ([name] for name in files)


def _bundles(tree: Tree, folder: str, splits: Splits, language: str | None, has_others: bool) -> Iterator[Bundle]:
    """Yield the bundles of one language. `has_others` says whether the folder has more languages."""
    label = language or (_plain_name(next(iter(splits.values()))[0]) if has_others else "")
    corpus = "_".join([bundle_name(tree.at(folder)), *([label] if has_others else [])])
    for split, files in splits.items():
        name = f"{corpus}_{split}" if split and len(splits) > 1 else corpus
        guesses = list(_language_guesses(files, language, has_others))
        for pattern, matched in _patterns(tree.files_in(folder), files).items():
            options = {"kind": "text", "path": f"{glob.escape(tree.spell(folder))}/{pattern}".removeprefix("./")}
            yield Bundle(folder, name, options, matched, guesses, tree.held_out_by(files[0]), layout=label)
            guesses = []


def _plain_name(name: str) -> str:
    """Return a file's name without its folder, or an ending that says how it is compressed."""
    return posixpath.basename(without_extension(name) if compression_of(name) else name)


def _may_be_text(name: str) -> bool:
    is_other = is_binary(name) or is_paperwork(name) or table_stem(name) or _NOTES.fullmatch(_plain_name(name))
    return not is_other and extension(_plain_name(name)) not in _DOCUMENTS


def _prose(tree: Tree, files: list[str]) -> list[str]:
    """Return the first lines of a numbered series of files, if they are prose. One damaged file is left to `build`."""
    heads = []
    for name in files[:: 1 + len(files) // _FILES_READ]:
        with suppress(CorruptError):
            heads.append(_head(tree, name))
    lines = [line for head in heads or [_head(tree, files[0])] for line in head]
    has_lines = any(len(head) > 1 for head in heads)
    return lines if has_lines and sum(map(_is_sentence, lines)) >= 0.7 * len(lines) else []


def _head(tree: Tree, name: str) -> list[str]:
    with tree.at(name).open() as file:
        text = next((chunk.text for chunk in read_chunks(file, tree.spell(name))), b"")
    lines = (line.decode(errors="replace").strip() for line in text.split(b"\n", 10 * _LINES_READ)[:-1])
    return list(filter(None, lines))[:_LINES_READ]


def _is_sentence(line: str) -> bool:
    """Return whether a line is prose. Listings and transcripts have paths, separators or leading ids."""
    words = line.split()
    is_phrase = len(words) > 1 or not line.isascii() or line[-1] in ".!?"
    letters = sum(unicodedata.category(character)[0] in "LM" for character in line)
    return is_phrase and letters > 0.4 * len(line) and not _ID.fullmatch(words[0]) and not _NOT_PROSE.search(line)


def _place_among(known: list[Vocabulary], vocabulary: Vocabulary) -> int:
    """Return the number of the first vocabulary that may be of the same language, adding this one if none is."""
    if not any(map(vocabulary.resembles, known)):
        known.append(vocabulary)
    return next(number for number, each in enumerate(known) if vocabulary.resembles(each))


def _language_guesses(files: list[str], language: str | None, has_others: bool) -> Iterator[Guess]:
    listed = abbreviate(map(posixpath.basename, files), 3)
    if language and has_others:
        yield Guess(
            "path", f"The language of {listed} is {language!r} by name, so the folder's other text is kept apart."
        )
    elif language and len(files) > 1 and may_name_pair(_plain_name(files[0])):
        yield Guess("path", f"Taken to be of one language, though their names may give a pair: {listed}.")
    elif not language:
        apart = " The folder's other text seems to be in another." if has_others else ""
        yield Guess("path", f"Taken to be sentences of one language, which no name gives: {listed}.{apart}")


def _patterns(beside: list[str], files: list[str]) -> dict[str, list[str]]:
    """Return one glob that matches just these files of a folder or, failing that, one for each file."""
    names, others = sorted(map(posixpath.basename, files)), list(map(posixpath.basename, beside))
    start, end = _common_start(names), _common_start([name[::-1] for name in names])[::-1]
    start = start.rstrip("0123456789")  # So that the next file of a series matches too.
    endings = [end[found.start() :] for found in re.finditer(r"[._-]", end)]
    candidates = [f"*{glob.escape(ending)}" for ending in endings[:1]]
    if len(names) > 1:
        candidates += [f"{glob.escape(start)}*{glob.escape(ending)}" for ending in (*endings[:1], "")]
    for pattern in candidates:
        if [name for name in others if fnmatchcase(name, pattern)] == names:
            return {pattern: files}
    return {glob.escape(posixpath.basename(name)): [name] for name in files}


def _common_start(names: list[str]) -> str:
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in columns)
