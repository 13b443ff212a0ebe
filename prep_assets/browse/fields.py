"""Lays rows' fields out as typed columns, and says in SQL what a condition of `where` means on those. No I/O.

Metadata has no fixed keys or types. So each field gets a column for each source and form in which it has been met,
which is nearly always one. Columns are numbered, and values are bound, so no text of a user's is ever in a query.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from types import NoneType
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from prep_assets.config.conditions import (
    ALIASES,
    LANGUAGE_FIELDS,
    Condition,
    Scalar,
    comparable,
    listed,
    split_lone_tags,
)
from prep_assets.config.fields import SPEAKER, as_texts, texts_of
from prep_assets.errors import ConfigError, printable, suggest
from prep_assets.inputs.cells import NUMBER_IN_TEXT
from prep_assets.inputs.keys import fold_key
from prep_assets.records.record import finite_float
from prep_assets.records.schema import SPEAKER_KEYS
from prep_assets.store.tables import to_numpy, values_of

MAX_FIELDS = 200
PLACES = ("split", "bundle", "part")
"""The fields that say where a release has a row. A key of the metadata with such a name becomes `meta.split`."""
MACROS = f"""
    CREATE MACRO as_number(text) AS
        if(regexp_full_match(trim(text), '{NUMBER_IN_TEXT}'), TRY_CAST(text AS DOUBLE), NULL);
    CREATE MACRO as_text(number) AS if(number = trunc(number), format('{{:.0f}}', number), number::VARCHAR);
    CREATE MACRO as_list(text) AS if(text IS NULL, NULL, [text]);
"""

Form = Literal["DOUBLE", "VARCHAR", "VARCHAR[]"]
Objects = Sequence[dict[str, Any]]

_FORMS: dict[Form, pa.DataType] = {"DOUBLE": pa.float64(), "VARCHAR": pa.string(), "VARCHAR[]": pa.list_(pa.string())}
_PUBLIC = {column: name for name, column in ALIASES.items() if column != "uid"} | {"id": "uid"}
_NAMES = ("uid", "dataset", "text", *SPEAKER_KEYS, *PLACES, *(f"meta.{name}" for name in PLACES))
_OVERRIDING, _INDEX, _METADATA, _SCORES, _FALLBACK = range(5)
"""Where a value comes from. The first that a row has counts."""
_EXACT = 2**53


class Sql(NamedTuple):
    text: str
    values: tuple[Any, ...] = ()


def all_of(tests: Sequence[Sql]) -> Sql:
    text = " AND ".join(f"({test.text})" for test in tests) or "true"
    return Sql(text, tuple(value for test in tests for value in test.values))


def public_name(name: str) -> str:
    """Return the name by which the manual knows a field: `language` for `lang`."""
    return _PUBLIC.get(name, name)


@dataclass
class Field:
    name: str
    columns: dict[tuple[int, Form], str] = field(default_factory=dict)
    """By source and form."""

    @property
    def is_name(self) -> bool:
        """Whether its values are text though they may look like numbers, as a speaker's do."""
        return self.name in _NAMES or self.name.endswith("_id")

    @property
    def is_language(self) -> bool:
        return fold_key(self.name) in LANGUAGE_FIELDS

    @property
    def forms(self) -> set[Form]:
        return {form for _, form in self.columns}

    @property
    def is_list(self) -> bool:
        return "VARCHAR[]" in self.forms

    @property
    def number(self) -> str:
        return self._first({"DOUBLE": "{}", "VARCHAR": "as_number({})"})

    @property
    def value(self) -> str:
        """An expression of the one form that all of its values fit."""
        if self.is_list:
            return self._first({"DOUBLE": "as_list(as_text({}))", "VARCHAR": "as_list({})", "VARCHAR[]": "{}"})
        return self._first({"DOUBLE": "as_text({})", "VARCHAR": "{}"}) if "VARCHAR" in self.forms else self.number

    def _first(self, casts: Mapping[Form, str]) -> str:
        each = [casts[form].format(column) for (_, form), column in sorted(self.columns.items())]
        return f"coalesce({', '.join(each)})" if len(each) > 1 else each[0]

    def meeting(self, condition: Condition) -> Sql:
        """Return the SQL test that passes the same rows as `Condition.passes`. It is never null."""
        tests = [self._has_value()] if condition.has_no_test else []
        if condition.min is not None or condition.max is not None:
            tests.append(self._within(condition.min, condition.max))
        if condition.any is not None:
            tests.append(self._among(condition.any))
        tests += [self._among((value,), as_given=True) for value in listed(fold_key(self.name), condition.all or ())]
        test = all_of(tests)
        passing = [Sql(f"coalesce({test.text}, false)", test.values)]
        if condition.missing == "keep":
            passing = [Sql(f"{self.value} IS NULL OR {passing[0].text}", test.values)]
        if condition.none is not None:
            test = self._among(condition.none)
            passing.append(Sql(f"NOT coalesce({test.text}, false)", test.values))
        return all_of(passing)

    def _any(self, test: str, *values: Any) -> Sql:
        """Apply a test of `{0}` to a row's value, or to each of them."""
        if self.is_list:
            return Sql(f"list_bool_or([{test.format('one')} FOR one IN {self.value}])", values)
        return Sql(test.format(self.value), values)

    def _has_value(self) -> Sql:
        return self._any("{0}::VARCHAR <> ''")

    def _within(self, low: float | None, high: float | None) -> Sql:
        bounds = -np.inf if low is None else low, np.inf if high is None else high
        if self.is_list:
            return self._any("as_number({0}) BETWEEN ? AND ?", *bounds)
        return Sql(f"{self.number} BETWEEN ? AND ?", bounds)

    def _among(self, wanted: tuple[Scalar, ...], *, as_given: bool = False) -> Sql:
        key = fold_key(self.name)
        texts = [printable(comparable(key, value)) for value in (wanted if as_given else listed(key, wanted))]
        if self.forms == {"DOUBLE"}:
            return Sql(
                f"{self.number} IN ?::DOUBLE[]", ([each for each in map(finite_float, texts) if each is not None],)
            )
        if self.is_language:
            tags = [text.split("-") for text in texts]
            within = "split_part({0}, '-', 1) = ? AND list_has_all(string_split({0}, '-')[2:], ?::VARCHAR[])"
            tests = " OR ".join(within if subtags else "split_part({0}, '-', 1) = ?" for _, *subtags in tags)
            return self._any(
                tests or "false", *(each for code, *subtags in tags for each in (code, subtags) if each != [])
            )
        if self.is_list:
            return Sql(" OR ".join([f"list_contains({self.value}, ?)"] * len(texts)) or "false", tuple(texts))
        return Sql(f"{self.value} IN ?::VARCHAR[]", (texts,))


class Fields(dict[str, Field]):
    """The fields that have been met so far, by their public names."""

    is_full = False
    """Whether any were left out, for being over `MAX_FIELDS`."""

    def add_fallbacks(self) -> None:
        """Once all rows are in: a row that lacks `speaker_id` or the like has its `speaker` there, as in `where`."""
        if SPEAKER not in self:
            return
        for name in self.keys() & SPEAKER_KEYS[1:]:
            self[name].columns |= {
                (_FALLBACK + source, form): column for (source, form), column in self[SPEAKER].columns.items()
            }

    def named(self, name: str) -> Field:
        name = SPEAKER if name in SPEAKER_KEYS and name not in self else name
        if public_name(name) not in self:
            raise ConfigError(f"No row has the field {name!r}. {suggest(name, self)}")
        return self[public_name(name)]

    def columns_of(self, index: pa.Table, metas: Objects, scores: Objects) -> dict[str, pa.Array]:
        """Convert some rows, given their columns of the index, their metadata and their scores."""
        # A kind's own `id` is no field, since that name means the uid.
        given = {public_name(name): index[name].combine_chunks() for name in index.column_names if name not in ALIASES}
        settled = {name for name, values in given.items() if not values.null_count}
        arrays = [(name, _INDEX, values) for name, values in given.items() if values.null_count < len(values)]
        for name, values in self._flattened(metas, settled.difference(PLACES)):
            name = f"meta.{name}" if name in PLACES else name
            arrays += [(name, _METADATA, array) for array in _by_form(values, Field(name).is_name)]
        for name, values in self._flattened(scores, set()):
            source = _OVERRIDING if name == SPEAKER else _SCORES
            arrays += [(name, source, array) for array in _by_form(values, Field(name).is_name)]

        columns = {}
        for name, source, array in arrays:
            own = self.setdefault(name, Field(name))
            form, array = _normalized(own, array)
            column = own.columns.setdefault((source, form), f"field{list(self).index(name)}_{len(own.columns)}")
            columns[column] = array
        return columns

    def _flattened(self, objects: Objects, settled: set[str], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
        """Yield each key's values. The keys of an object within an object get dotted paths, as in `where`."""
        for key in dict.fromkeys(chain.from_iterable(objects)):
            name = public_name(printable(prefix + key))
            if name in settled:
                continue
            if name not in self and len(self) >= MAX_FIELDS:
                self.is_full = True
                continue
            values = list(map(dict.get, objects, repeat(key)))
            if dict in map(type, values):
                yield from self._flattened([each if type(each) is dict else {} for each in values], settled, f"{name}.")
                values = [None if type(each) is dict else each for each in values]
            if values.count(None) < len(values):
                self.setdefault(name, Field(name))
                yield name, values


def _by_form(values: list[Any], is_name: bool) -> Iterator[pa.Array]:
    """Divide values into numbers, texts and lists. Each array is null where another has the value."""
    types = set(map(type, values)) - {NoneType}
    if types == {float} and not is_name:
        yield pa.array(values, pa.float64())
    elif types == {str}:
        yield pa.array([each and printable(each) for each in values], pa.string())
    else:
        if not is_name and types & {int, float}:
            numbers = [each if type(each) in (int, float) and abs(each) <= _EXACT else None for each in values]
            yield pa.array(numbers, pa.float64())
            if numbers == values and bool not in types:
                return
            values = [each if number is None else None for each, number in zip(values, numbers, strict=True)]
        texts = list(map(texts_of, values))
        if list in types:
            yield pa.array(texts, _FORMS["VARCHAR[]"])
        else:
            yield pa.array([each and each[0] for each in texts], pa.string())


def _normalized(own: Field, array: pa.Array) -> tuple[Form, pa.Array]:
    """Give an array one of the three forms. Tags and languages are spelled as they are compared."""
    key = fold_key(own.name)
    is_spelled = key == "tags" or own.is_language
    if (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)) and not (own.is_name or is_spelled):
        return "DOUBLE", array.cast(pa.float64(), safe=False)
    if not (pa.types.is_list(array.type) or key == "tags"):
        return "VARCHAR", _respelled(key, array.cast(pa.string())) if is_spelled else array.cast(pa.string())

    values, owners = values_of(as_texts(pa.chunked_array([array])).combine_chunks())
    if key == "tags":
        tags, their_rows, was_split = split_lone_tags(values, owners)
        values, owners = pa.concat_arrays([values.filter(~was_split), tags]), np.append(owners[~was_split], their_rows)
    values = _respelled(key, values) if is_spelled else values
    codes = to_numpy(values.dictionary_encode().indices)
    firsts = np.sort(np.unique(owners << 32 | codes, return_index=True)[1])  # A row counts once under a value.
    firsts = firsts[np.argsort(owners[firsts], kind="stable")]
    counts = np.bincount(owners[firsts], minlength=len(array))
    offsets = np.append(0, counts.cumsum()).astype(np.int32)
    return "VARCHAR[]", pa.ListArray.from_arrays(offsets, values.take(firsts), mask=pa.array(counts == 0))


def _respelled(key: str, texts: pa.Array) -> pa.Array:
    coded = texts.dictionary_encode()
    return pa.array([comparable(key, each) for each in coded.dictionary.to_pylist()], pa.string()).take(coded.indices)
