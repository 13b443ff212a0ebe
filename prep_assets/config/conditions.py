"""Conditions on metadata, for a dataset's `where` and for filtered views. They are data, and never run as code."""

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self
from unicodedata import normalize

from pydantic import ConfigDict, model_validator

from prep_assets.errors import ConfigError, abbreviate
from prep_assets.inputs.cells import NUMBER_IN_TEXT
from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.languages import language_tag
from prep_assets.inputs.settings import Settings
from prep_assets.records.schema import SEVERAL_TAGS, SPEAKER_KEYS, split_tags

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

ALIASES = {"language": "lang", "duration": "duration_s", "id": "uid"}

MATCHING_VERSION = 4
"""Raise this when a condition would pass other rows, since readers keep their results in the cache."""

Scalar = bool | int | float | str

LANGUAGE_FIELDS = ("lang", "language", "textlang")
"""As `fold_key` spells them."""


def with_fallbacks(fields: Sequence[str]) -> list[str]:
    """List what must be read for some fields. A row that lacks `speaker_id` or the like has its `speaker` there."""
    speaker = SPEAKER_KEYS[:1] if any(field in SPEAKER_KEYS for field in fields) else ()
    return list(dict.fromkeys([*fields, *speaker]))


@dataclasses.dataclass
class ValuesSeen:
    """What a condition has met in a field. `min` or `max` on a field with text and no number is a wrong setting."""

    has_number: bool = False
    text: str | None = None
    matched: set[str] = dataclasses.field(default_factory=set)
    """Those of the values that the condition lists which some row has, normalized."""

    def check(self, field: str) -> None:
        if self.text is not None and not self.has_number:
            raise ConfigError(
                f"`min` and `max` need numbers, but {field!r} has text, like {self.text!r:.40}. Use `any`."
            )


class Condition(Settings):
    """What one field of a row must be, in a `where`. `en` and `[en, es]` are short for `{any: [...]}`.

    A row must pass every test that is given. Languages and tags match however they are spelled. Conditions are data,
    and are never run as code.
    """

    model_config = ConfigDict(coerce_numbers_to_str=False)

    min: float | None = None
    """The field is a number, and at least this."""
    max: float | None = None
    """The field is a number, and at most this."""
    any: tuple[Scalar, ...] | None = None
    """The field is one of these values or, if it is a list, has one of them."""
    all: tuple[Scalar, ...] | None = None
    """The field has all of these values."""
    none: tuple[Scalar, ...] | None = None
    """The field has none of these values. A row that lacks the field passes."""
    missing: Literal["drop", "keep"] = "drop"
    """With `keep`, a row that lacks the field passes `min`, `max`, `any` and `all`. `{missing: drop}` alone keeps the
    rows that have any value but an empty one.
    """

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        compared = isinstance(given, str) and re.fullmatch(rf"\s*([<>])=?\s*({NUMBER_IN_TEXT})\s*", given)
        if compared:
            bound = "min" if compared[1] == ">" else "max"
            raise ValueError(
                f"comparisons are not evaluated: write {{{bound}: {compared[2]}}}, which includes the bound"
            )
        tests = given if isinstance(given, dict) else {"any": given}
        lists = ("any", "all", "none")
        return {key: (value,) if key in lists and isinstance(value, Scalar) else value for key, value in tests.items()}

    @model_validator(mode="after")
    def _check_tests(self) -> Self:
        if self.has_no_test and not (self.missing == "drop" and "missing" in self.model_fields_set):
            raise ValueError("give a value, a list of values, or some of min, max, any, all and none")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no row could pass")
        return self

    @property
    def has_no_test(self) -> bool:
        return (self.min, self.max, self.any, self.all, self.none) == (None,) * 5

    def unmatched(self, field: str, seen: ValuesSeen) -> list[Scalar]:
        """List the values that this condition names and no row had. `seen` is what was given to `passes`."""
        field = fold_key(field)
        named = (value for values in (self.any, self.all, self.none) for value in listed(field, values or ()))
        return [value for value in dict.fromkeys(named) if comparable(field, value) not in seen.matched]

    def __str__(self) -> str:
        bounds = {"at least": self.min, "at most": self.max}
        lists = {"any": self.any, "all": self.all, "none": self.none}
        phrases = [f"{words} {bound:.15g}" for words, bound in bounds.items() if bound is not None]
        for word, values in lists.items():
            if values is not None:
                phrases.append(f"{word} of [{abbreviate(map(str, values), 5)}]")
        return " and ".join(phrases) or "a value"

    def passes(self, field: str, column: "pa.ChunkedArray", seen: ValuesSeen) -> "NDArray[np.bool_]":
        """Return a mask of the rows that pass. Where rows are lists, one value that meets a test is enough for it.

        A field's rows may come in batches. Pass the same `seen` with each, and call its `check` after the last.
        """
        import numpy as np
        import pyarrow as pa

        from prep_assets.store.tables import values_of

        array = column.combine_chunks()
        values, owners = values_of(array.dictionary_decode() if pa.types.is_dictionary(array.type) else array)
        field = fold_key(field)
        if field == "tags" and pa.types.is_string(values.type):
            tags, their_rows, was_split = split_lone_tags(values, owners)
            if was_split.any():  # The whole still matches too, since a tag may hold a comma.
                values, owners = pa.concat_arrays([values, tags]), np.concatenate([owners, their_rows])

        def rows_with(chosen: "NDArray[np.bool_] | slice") -> "NDArray[np.bool_]":
            rows = np.zeros(len(array), bool)
            rows[owners[chosen]] = True
            return rows

        passed = np.ones(len(array), bool)
        if self.has_no_test:
            passed &= rows_with(~_among(field, values, ("",), ValuesSeen()))
        if self.min is not None or self.max is not None:
            floats = _floats(values)
            if not np.isnan(floats).all():
                seen.has_number = True
            elif len(values) and seen.text is None and isinstance(values[0].as_py(), str):
                seen.text = values[0].as_py().strip()
            low = -np.inf if self.min is None else self.min
            high = np.inf if self.max is None else self.max
            passed &= rows_with((floats >= low) & (floats <= high))
        if self.any is not None:
            passed &= rows_with(_among(field, values, listed(field, self.any), seen))
        for value in listed(field, self.all or ()):
            passed &= rows_with(_among(field, values, (value,), seen))
        if self.missing == "keep":
            passed |= ~rows_with(slice(None))
        if self.none is not None:
            passed &= ~rows_with(_among(field, values, listed(field, self.none), seen))
        return passed


def split_lone_tags(
    values: "pa.Array", owners: "NDArray[np.int64]"
) -> "tuple[pa.Array, NDArray[np.int64], NDArray[np.bool_]]":
    """Split each value that is its row's only one, where `owners` has the row of each value.

    Return the tags that this gives, the row of each, and a mask of the values that were split.
    """
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from prep_assets.store.tables import to_numpy

    coded = values.dictionary_encode()
    is_joined = pc.match_substring_regex(coded.dictionary, SEVERAL_TAGS)
    if not is_joined.true_count:
        return values[:0], owners[:0], np.zeros(len(values), bool)
    was_split = to_numpy(is_joined.take(coded.indices)) & (np.bincount(owners)[owners] == 1)
    joined = values.filter(was_split).dictionary_encode()
    lists = pa.array(map(split_tags, joined.dictionary.to_pylist()), pa.list_(values.type)).take(joined.indices)
    return lists.flatten(), owners[was_split][to_numpy(lists.value_parent_indices())], was_split


def _floats(values: "pa.Array") -> "NDArray[np.float64]":
    """Convert to floats. Text that is no number, such as "n/a", becomes NaN and so costs only its own row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from prep_assets.store.tables import to_numpy

    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = pc.utf8_trim_whitespace(values)
        values = pc.if_else(pc.match_substring_regex(values, f"^{NUMBER_IN_TEXT}$"), values, "nan")
    return to_numpy(values.cast(pa.float64(), safe=False))


def listed(field: str, wanted: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    """Return the values that a test names. Tags may be given in one string, as rows' may."""
    if field == "tags" and len(wanted) == 1 and isinstance(wanted[0], str):
        return tuple(split_tags(wanted[0])) or wanted
    return wanted


def _among(field: str, values: "pa.Array", wanted: tuple[Scalar, ...], seen: ValuesSeen) -> "NDArray[np.bool_]":
    import numpy as np

    from prep_assets.store.tables import to_numpy

    coded, targets = values.dictionary_encode(), {comparable(field, value) for value in wanted}
    spellings = [comparable(field, value) for value in coded.dictionary.to_pylist()]
    if field in LANGUAGE_FIELDS:
        hits = [any(_is_within(each, target) for target in targets) for each in spellings]
        seen.matched.update(target for target in targets if any(_is_within(each, target) for each in spellings))
    else:
        hits = [each in targets for each in spellings]
        seen.matched.update(targets.intersection(spellings))
    return np.array(hits, bool).take(to_numpy(coded.indices))


def is_any_of(field: str, values: Sequence[str], wanted: Sequence[str]) -> bool:
    """Apply the test `any` to one row's values, ignoring spaces around them and how their accents are encoded."""
    field = fold_key(field)
    if field == "tags" and len(values) == 1:
        values = [*values, *split_tags(values[0])]
    own, targets = ([comparable(field, normalize("NFC", each.strip())) for each in given] for given in (values, wanted))
    if field in LANGUAGE_FIELDS:
        return any(_is_within(each, target) for each in own for target in targets)
    return not set(own).isdisjoint(targets)


def _is_within(language: str, wanted: str) -> bool:
    """Tell whether a language tag has all that `wanted` names: `zh-hans-cn` is within `zh`, `zh-hans` and `zh-cn`."""
    (code, *subtags), (wanted_code, *wanted_subtags) = language.split("-"), wanted.split("-")
    return code == wanted_code and set(subtags).issuperset(wanted_subtags)


def comparable(field: str, value: Scalar) -> str:
    """Normalize a value as text: a language to its code, and tags and booleans to lower case."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if field in LANGUAGE_FIELDS:
        return language_tag(text) or text.strip().lower().replace("_", "-")
    return text.strip().casefold() if field == "tags" or isinstance(value, bool) else text
