"""Matches the keys of users' records in any letter case, and with or without spaces, dashes and underscores."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from prep_assets.inputs.json import Complain, Notice

_BETWEEN_WORDS = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_MOST_REMEMBERED = 4096


@lru_cache(_MOST_REMEMBERED)
def fold_key(key: str) -> str:
    """Normalize a key, so that `parent_id`, `Parent ID` and `parentId` are equal. `_id` is not `id`."""
    return _BETWEEN_WORDS.sub("", key.strip().casefold())


def value_at(record: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key` or else of its first other spelling, or None."""
    if key in record:
        return record[key]
    folded = fold_key(key)
    return next((value for written, value in record.items() if fold_key(written) == folded), None)


class KnownKeys:
    """The keys that a kind reads, for respelling records to match. All other keys stay as they are written."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, list[str]] = {}
        for name in sorted(set(names)):
            self._names.setdefault(fold_key(name), []).append(name)
        self._right: set[str] = set()
        """Keys that have been met and need no change, so that the usual record costs one test."""

    def respell(self, record: dict[str, Any], where: str, complain: Complain) -> dict[str, Any] | None:
        """Return the record with the known spellings, or None if it is ambiguous.

        Where two spellings hold different values, the known one wins. If neither is the known one, it is ambiguous.
        Both cases go to `complain`.
        """
        if self._right.issuperset(record):
            return record
        spellings = defaultdict(list)
        for key in record:
            spellings[fold_key(key)].append(key)
        respelled = {}
        for key, value in record.items():
            names = self._names.get(fold_key(key))
            if names in (None, [key]) and len(self._right) < _MOST_REMEMBERED:
                self._right.add(key)
            if names is None:
                respelled[key] = value
                continue
            for name in (name for name in names if name not in respelled):
                given = [each for each in spellings[fold_key(key)] if record[each] is not None]
                chosen = name if name in given else given[0] if given else key
                respelled[name] = record[chosen]
                rival = next((each for each in given if each not in names and record[each] != record[chosen]), "")
                if rival:
                    if chosen not in names:
                        complain(f"{where} has different values for {chosen!r} and {rival!r}")
                        return None
                    complain(Notice(f"{where} has different values for {chosen!r} and {rival!r}; {chosen!r} wins"))
        return respelled
