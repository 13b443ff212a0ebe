"""Turns the keywords of `Dataset.filter` into conditions on the index."""

from collections.abc import Collection, Mapping
from typing import Any

from prep_assets.errors import ConfigError, suggest
from prep_assets.filters import ALIASES, Condition
from prep_assets.inputs.yaml import YamlFile

_MEASURES = ("duration_s", "quality")


def conditions_of(keywords: Mapping[str, Any], columns: Collection[str]) -> list[tuple[str, Condition]]:
    conditions = []
    for keyword, given in keywords.items():
        field = ALIASES.get(keyword, keyword)
        if field not in columns:
            raise ConfigError(f"The index has no {keyword!r} to filter on. {suggest(keyword, [*ALIASES, *columns])}")
        if field in _MEASURES and not isinstance(given, dict):
            if not (isinstance(given, tuple | list) and len(given) == 2):
                raise ConfigError(f"Filter {keyword} by a pair, (lowest, highest), with None for an open end.")
            given = {"min": given[0], "max": given[1]}
        elif isinstance(given, set | frozenset):
            given = sorted(given)
        conditions.append((field, YamlFile("filter", {}, {}).validate(Condition, given, (keyword,))))
    return conditions
