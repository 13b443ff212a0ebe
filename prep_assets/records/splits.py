"""Tells which split a name stands for: that of a table, a folder or a recording, or a column's value. No I/O."""

import re
from collections.abc import Collection, Iterable

TRAIN, REJECTED = "train", "rejected"
"""What a corpus has rejected, as Common Voice's listeners do, is in no split at all."""

_WORDS = {
    REJECTED: r"invalidated|rejected",
    "test": r"(?:news|dev)?test(?:s|ing|[ab])?|tst|unseen|eval(?:uation)?|h[oe]ld ?out|enroll?(?:ment)?",
    "dev": r"(?:news)?dev|devel(?:opment)?",
    "val": r"val|valid(?:ation)?|^va$",
    TRAIN: r"train(?:ing)?|^tr$",
}
"""The strictest first."""
_FILLERS = r"set|data|clean|other|(?:file)?list|files?"
_SPLITS = {split: re.compile(rf"\b(?:{words})(?:{_FILLERS})?\b") for split, words in _WORDS.items()}
_ANY_SPLIT = re.compile("|".join(pattern.pattern for pattern in _SPLITS.values()))
_NEUTRAL = re.compile(rf"{_FILLERS}|[a-z]|of|all|split|subset|wavs?|audios?|clips|flac|aac|mp|xs|xl|hours?")
_CHIME = {"tr": TRAIN, "dt": "dev", "et": "test"}
"""Before a number, as in `dt05_real`."""
_NAMES_TOO = frozenset({"Dev", "Val", "Unseen", "VA"})
"""Names of people and bands too. Libraries of music keep their various artists in `VA`."""
_WRAPPER = re.compile(
    r"wavs?(\d\d\w*)?|waves?|aac|flacs?|mp3s?|audios?|clips|dr[1-8]",  # The last are TIMIT's regions.
    re.IGNORECASE,
)


def words_of(name: str) -> str:
    """Return the letters of a name as lower-case words: `vox1_devSet` gives `vox dev set`."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def split_named(name: str) -> str | None:
    """Return the split that a word of a name stands for, as in `train-clean-100` or `ljs_val_filelist.txt`.

    A name with spaces is a title, as `Val Rivers` is, unless it says nothing else, as `Test Set 2` does.
    """
    words = words_of(name)
    split = next((split for split, pattern in _SPLITS.items() if pattern.search(words)), _chime_split(name))
    return None if split and " " in name and _other_words(re.sub(r"(\.\w+)+$", "", name)) else split


def held_out_split(name: str) -> str | None:
    split = split_named(name)
    return None if split == TRAIN else split


def starts_with_split(name: str) -> bool:
    return _ANY_SPLIT.match(words_of(name)) is not None and split_named(name) is not None


def without_splits(name: str) -> str:
    """Return a name less the words that say its split, which is then the same for all splits of a corpus."""
    plain = re.sub(
        r"[A-Za-z]+", lambda word: "" if _ANY_SPLIT.fullmatch(words_of(word[0]).replace(" ", "")) else word[0], name
    )
    return re.sub(r"([-_.])[-_.]+", r"\1", plain).strip("-_.")


def splits_among(folders: Collection[str]) -> dict[str, str]:
    """Return the split of each of these sibling folders that is one. A name may well be an artist's or a speaker's.

    `dev-clean` and `vox1_test_wav` are always splits. `Crash_Test_Heroes` and `test_meeting` count only beside `train`,
    or beside a split with the same other words. `Dev` and `Val` count only if most of their siblings are splits too.
    """
    found = {name: split_named(name) for name in folders}
    named = {name: split for name, split in found.items() if split}
    forms = {(split, *_other_words(name)) for name, split in named.items()}

    def is_split(name: str, split: str) -> bool:
        if name in _NAMES_TOO:
            return 3 * len(named) > 2 * len(folders)
        others = _other_words(name)
        if not others or _chime_split(name):
            return True
        last = [word for word in words_of(name).split() if not _NEUTRAL.fullmatch(word)][-1]
        ends_with_split = last not in others and last.title() not in name
        has_twin = any((each, *others) in forms for each in _WORDS if each != split)
        return ends_with_split or has_twin or (split != TRAIN and (TRAIN,) in forms)

    unvoted = {"other": REJECTED} if {"other", "invalidated"} <= set(folders) else {}
    return {name: split for name, split in named.items() if is_split(name, split)} | unvoted


def is_other(name: str) -> bool:
    """Tell whether a name may be that of Common Voice's clips that have too few votes: `other`, or `en_other_0`."""
    return re.fullmatch(r"([a-z]{2,3}(-\w+)?_)?other([-_.].*)?", name) is not None


def strictest(splits: Iterable[str | None]) -> str | None:
    """Return the one that holds where several are given, so that nothing trains which any source holds out."""
    given = set(splits)
    return next((split for split in _WORDS if split in given), None)


def settled(said: str | None, by_name: str | None) -> str | None:
    """Return the split of a row, from what its record says and what the name of its table or folder does.

    The stricter holds. But a development set, as FSD50K has one, may be divided further.
    """
    return said if said and by_name == "dev" else strictest([said, by_name])


def is_wrapper(name: str) -> bool:
    """Tell whether a folder's name, such as `wav`, says neither the corpus, the split nor the speaker."""
    return _WRAPPER.fullmatch(name) is not None


def _chime_split(name: str) -> str | None:
    return _CHIME.get(name[:2]) if re.match(r"\d\d(_|$)", name[2:]) else None


def _other_words(name: str) -> list[str]:
    return [word for word in _ANY_SPLIT.sub("", words_of(name)).split() if not _NEUTRAL.fullmatch(word)]
