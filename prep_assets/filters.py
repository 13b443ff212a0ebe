"""Conditions on metadata, for a dataset's `where` and for filtered views. They are data, and never run as code."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, model_validator

from prep_assets.errors import ConfigError
from prep_assets.kinds.base import Settings

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

ALIASES = {"language": "lang", "duration": "duration_s", "id": "uid"}

Scalar = bool | int | float | str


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
        given = self.model_dump(exclude_defaults=True)
        return ", ".join(f"{key} {list(value) if isinstance(value, tuple) else value}" for key, value in given.items())

    def passes(self, field: str, column: "pa.ChunkedArray") -> "NDArray[np.bool_]":
        import numpy as np
        import pyarrow as pa

        from prep_assets.tables import numbers

        array = column.combine_chunks()
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        present = numbers(array.is_valid())
        passed = np.ones(len(array), bool)
        if self.min is not None or self.max is not None:
            values = _floats(field, array)
            low, high = -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max
            passed &= (values >= low) & (values <= high)
        if self.any is not None:
            passed &= _holds(field, array, self.any)
        for value in self.all or ():
            passed &= _holds(field, array, (value,))
        if self.missing == "keep":
            passed |= ~present
        if self.none is not None:
            passed &= ~_holds(field, array, self.none)
        return passed


def _floats(field: str, array: "pa.Array") -> "NDArray[np.float64]":
    import numpy as np
    import pyarrow as pa

    from prep_assets.tables import numbers, values_of

    values, owners = values_of(array)
    try:
        known = numbers(values.cast(pa.float64(), safe=False))
    except pa.ArrowException as error:
        raise ConfigError(f"`min` and `max` need numbers, and {field!r} holds other values. Use `any`.") from error
    floats = np.full(len(array), np.nan)
    floats[owners] = known
    return floats


def _holds(field: str, array: "pa.Array", wanted: tuple[Scalar, ...]) -> "NDArray[np.bool_]":
    """Whether each row is one of `wanted` or, where rows are lists, has one of them."""
    import numpy as np

    from prep_assets.tables import numbers, values_of

    values, owners = values_of(array)
    held = np.zeros(len(array), bool)
    if len(values):
        coded = values.dictionary_encode()
        targets = {_comparable(field, value) for value in wanted}
        spellings = (_comparable(field, value) for value in coded.dictionary.to_pylist())
        hits = np.array([each in targets or (field == "lang" and each.split("-")[0] in targets) for each in spellings])
        held[owners[hits[numbers(coded.indices)]]] = True
    return held


def _comparable(field: str, value: Scalar) -> str:
    """Values are compared as text. Languages and tags match in any case, and `en` matches `en-US`."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if field == "lang":
        return text.strip().lower().replace("_", "-")
    return text.strip().casefold() if field == "tags" or isinstance(value, bool) else text
