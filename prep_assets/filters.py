"""Conditions on metadata, for a dataset's `where` and for filtered views. They are data, and never run as code."""

import re
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, model_validator

from prep_assets.errors import ConfigError, some
from prep_assets.kinds.base import Settings

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

ALIASES = {"language": "lang", "duration": "duration_s", "id": "uid"}

Scalar = bool | int | float | str

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class Condition(Settings):
    """What a field must be. A bare value, or a list of them, is short for `any`."""

    model_config = ConfigDict(coerce_numbers_to_str=False)

    min: float | None = None
    max: float | None = None
    any: tuple[Scalar, ...] | None = None
    all: tuple[Scalar, ...] | None = None
    none: tuple[Scalar, ...] | None = None
    missing: Literal["drop", "keep"] = "drop"
    """What `min`, `max`, `any` and `all` make of a row that lacks the field."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str) and (compared := re.fullmatch(rf"\s*([<>])=?\s*({_NUMBER})\s*", given)):
            bound = "min" if compared[1] == ">" else "max"
            raise ValueError(
                f"comparisons are not evaluated: write {{{bound}: {compared[2]}}}, which includes the bound"
            )
        spelled = given if isinstance(given, dict) else {"any": given}
        lists = ("any", "all", "none")
        return {
            key: (value,) if key in lists and isinstance(value, Scalar) else value for key, value in spelled.items()
        }

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if (self.min, self.max, self.any, self.all, self.none) == (None,) * 5:
            raise ValueError("give a value, a list of values, or some of min, max, any, all and none")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no row could pass")
        return self

    def __str__(self) -> str:
        bounds, lists = (
            {"at least": self.min, "at most": self.max},
            {"any": self.any, "all": self.all, "none": self.none},
        )
        told = [f"{words} {bound:.15g}" for words, bound in bounds.items() if bound is not None]
        told += [f"{word} of [{some(map(str, values), 5)}]" for word, values in lists.items() if values is not None]
        return " and ".join(told)

    def passes(self, field: str, column: "pa.ChunkedArray") -> "NDArray[np.bool_]":
        """Whether each row does. Where rows are lists, one value that meets a test is enough for that test."""
        import numpy as np
        import pyarrow as pa

        from prep_assets.tables import values_of

        array = column.combine_chunks()
        values, owners = values_of(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)

        def rows_with(chosen: "NDArray[np.bool_] | slice") -> "NDArray[np.bool_]":
            rows = np.zeros(len(array), bool)
            rows[owners[chosen]] = True
            return rows

        passed = np.ones(len(array), bool)
        if self.min is not None or self.max is not None:
            floats = _floats(field, values)
            low, high = -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max
            passed &= rows_with((floats >= low) & (floats <= high))
        if self.any is not None:
            passed &= rows_with(_among(field, values, self.any))
        for value in self.all or ():
            passed &= rows_with(_among(field, values, (value,)))
        if self.missing == "keep":
            passed |= ~rows_with(slice(None))
        if self.none is not None:
            passed &= ~rows_with(_among(field, values, self.none))
        return passed


def _floats(field: str, values: "pa.Array") -> "NDArray[np.float64]":
    """Text that is no number, such as "n/a", becomes NaN and so costs only its own row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from prep_assets.tables import numbers

    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = pc.utf8_trim_whitespace(values)
        is_number = pc.match_substring_regex(values, f"^{_NUMBER}$")
        if len(values) and not is_number.true_count:
            example = values[0].as_py()
            raise ConfigError(f"`min` and `max` need numbers, and {field!r} holds such as {example!r:.40}. Use `any`.")
        values = pc.if_else(is_number, values, "nan")
    return numbers(values.cast(pa.float64(), safe=False))


def _among(field: str, values: "pa.Array", wanted: tuple[Scalar, ...]) -> "NDArray[np.bool_]":
    import numpy as np

    from prep_assets.tables import numbers

    coded, targets = values.dictionary_encode(), {_comparable(field, value) for value in wanted}
    spellings = (_comparable(field, value) for value in coded.dictionary.to_pylist())
    hits = [each in targets or (field == "lang" and each.split("-")[0] in targets) for each in spellings]
    return np.array(hits, bool).take(numbers(coded.indices))


def _comparable(field: str, value: Scalar) -> str:
    """Values are compared as text. Languages and tags match in any case, and `en` matches `en-US`."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if field == "lang":
        return text.strip().lower().replace("_", "-")
    return text.strip().casefold() if field == "tags" or isinstance(value, bool) else text
