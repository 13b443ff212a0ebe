"""Tells a text file's language from its name, or else whether its words resemble another file's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

from prep_assets.inputs.languages import language_code
from prep_assets.records.splits import split_named

_TAG = re.compile(r"([a-z]{2,3})(?:[-_]([a-z]{2,4}))?")
_SIDE = re.compile(r"(?<![a-z])(src|source|tgt|trg|target|ref|hyp)(?![a-z])", re.IGNORECASE)
_NOT_LANGUAGES = ("txt", "raw", "tok", "bpe", "src", "tgt", "trg", "ref", "all", "ids", "web", "new", "old")
_ENOUGH_WORDS, _COMMON_WORDS, _SHARED_WORDS = 500, 12, 4


def languages_named(names: Mapping[str, str]) -> dict[str, str | None]:
    """Return the language in each of a folder's file names, with any variant, as in `zh-hans`.

    Most words of three letters are the code of some language. One without a code of two letters counts only in a
    folder where another name has a sure one, or in a script's company, as in `ace_Arab`.
    """
    if {"aa", "ab"} <= {name.split(".")[0][-2:] for name in names.values()} | {name[-2:] for name in names.values()}:
        return dict.fromkeys(names)  # The pieces that `split` writes.
    sure = {key: _language(name, rare=False) for key, name in names.items()}
    is_mixed = any(sure.values())
    return {
        key: sure[key] or _language(name, rare=is_mixed or bool(re.search(r"\b[a-z]{3}_[A-Z][a-z]{3}\b", name)))
        for key, name in names.items()
    }


def may_name_pair(name: str) -> bool:
    """Return whether the last language in a name has another beside it, so that the file may be either side of a pair.

    `en-de.src` is, and `en-de.de` is not. `pt-br` may be, since `br` is also Breton.
    """
    codes = filter(None, map(_common_codes, reversed(name.lower().split("."))))
    return len(set(next(codes, ()))) > 1


def _language(name: str, rare: bool) -> str | None:
    """Return the last language in a name, since `Books.en-fr.fr` is the French side of a pair."""
    for piece in reversed(name.lower().split(".")):
        tag = _TAG.fullmatch(piece)
        if tag and (code := _code(tag[1], rare)):
            return f"{code}-{tag[2]}" if tag[2] and not split_named(tag[2]) else code
        if codes := _common_codes(piece):
            return codes[-1]
    return None


def _common_codes(piece: str) -> list[str]:
    """Return the two-letter codes of the languages that the words in a piece of a name stand for."""
    return list(filter(None, (_code(word, rare=False) for word in re.findall(r"[a-z]+", piece))))


def _code(word: str, rare: bool) -> str | None:
    code = None if word in _NOT_LANGUAGES or (len(word) > 2 and split_named(word)) else language_code(word)
    return code if code and (rare or len(code) == 2) else None


class Vocabulary:
    """What a file's name and first lines show of a language that is not named."""

    def __init__(self, name: str, lines: list[str]) -> None:
        words = re.findall(r"[^\W\d_]+", " ".join(lines).lower())
        scripts = Counter(unicodedata.name(word[0], "").partition(" ")[0] for word in words)
        script = max(scripts, key=scripts.__getitem__, default="")
        self._script = "CJK" if script in ("HIRAGANA", "KATAKANA") else script
        side = _SIDE.search(name)
        self._side = side[0].lower() if side else None
        has_enough = len(words) >= _ENOUGH_WORDS and self._script in ("LATIN", "CYRILLIC", "ARABIC")
        self._common = {word for word, _ in Counter(words).most_common(_COMMON_WORDS)} if has_enough else set()

    def resembles(self, other: "Vocabulary") -> bool:
        if (self._script, self._side) != (other._script, other._side):
            return False
        fewest = min(len(self._common), len(other._common), _SHARED_WORDS)
        return len(self._common & other._common) >= fewest
