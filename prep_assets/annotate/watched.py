"""A row's fields that note which of them are looked at, so that a user's step runs again only if those change."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from prep_assets.store.hashing import fingerprint

_ALL = ""
"""Stands for a look at the row as a whole."""
_BY_NAME_ONLY = ("id",)
"""Keys that count only if a step asks for them. Otherwise a step that logs its row would run again on a rename."""


class WatchedRow(dict[str, Any]):
    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__(deepcopy(_whole(fields)))
        self._fields, self._read = fields, set[str]()

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return self._fields[key] if key in _BY_NAME_ONLY else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self._read.add(str(key))
        return key in _BY_NAME_ONLY or super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def fingerprints(self) -> dict[str, str]:
        return {key: _fingerprint(self._fields, key) for key in sorted(map(str, self._read))}


def _watching_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def watching(row: WatchedRow, *arguments: Any) -> Any:
        row._read.add(_ALL)
        return method(row, *arguments)

    return watching


for _name in (
    *("keys", "values", "items", "copy", "pop", "popitem", "setdefault"),
    *("__iter__", "__reversed__", "__len__", "__repr__", "__eq__", "__ne__", "__or__", "__ror__"),
):
    setattr(WatchedRow, _name, _watching_all(getattr(dict, _name)))


def still_holds(read: Mapping[str, str], fields: Mapping[str, Any]) -> bool:
    """Say whether a row has the fields of which these are the `fingerprints`."""
    return all(_fingerprint(fields, key) == before for key, before in read.items())


def _whole(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _BY_NAME_ONLY}


def _fingerprint(fields: Mapping[str, Any], key: str) -> str:
    return fingerprint(_whole(fields) if key == _ALL else [key in fields, fields.get(key)])[:16]
