"""The page of `prep.yaml`, from its pydantic models and the docstrings of their fields.

A field's docstring may end with a paragraph such as "Default: each file's own.", where its value does not say that.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, JsonValue
from pydantic.fields import FieldInfo

from prep_assets.annotate.options import BUILT_IN, OwnOptions, StepOptions
from prep_assets.audio.mel import MelSpectrogram, Mfcc
from prep_assets.codecs import CodecOptions
from prep_assets.config.conditions import Condition
from prep_assets.config.models import Config, DatasetConfig, S3Config, ScoresConfig, SplitEntry
from prep_assets.kinds import NAMES, kind_named
from prep_assets.kinds.base import Options
from prep_assets.kinds.tokens.options import Stream
from reference.markdown import link, page, table
from reference.source import docstring_of, find

Model = type[BaseModel]

_SECTIONS: dict[Model, str] = {
    Config: "Project",
    Options: "Every bundle",
    **{kind_named(name).options_type: name for name in sorted(NAMES, key=lambda name: name != "audio")},
    CodecOptions: "codec",
    StepOptions: "annotate",
    ScoresConfig: "scores",
    S3Config: "s3",
    DatasetConfig: "Datasets",
}
_CHOSEN_BY_NAME: dict[str, dict[str, Model]] = {
    "annotate": {**BUILT_IN, "your own step": OwnOptions},
    "speakers": {"melspectrogram": MelSpectrogram, "mfcc": Mfcc},
}
"""By section, the models that the type of no field leads to."""
_BESIDE_A_KIND: dict[str, Model] = {"scores": ScoresConfig, "s3": S3Config}
"""The keys that `Project` takes out of a bundle, before it gives the rest to the kind."""

_SCALARS: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean", JsonValue: "any value"}
_NOUNS: dict[Model, str] = {
    Options: "bundle",
    DatasetConfig: "dataset",
    SplitEntry: "entry",
    Condition: "condition",
    Stream: "stream",
    StepOptions: "step",
}
_LIMITS = {"ge": "at least", "gt": "over", "le": "at most", "lt": "under"}
_NO_PRACTICAL_LIMIT = 2**63


class Key(NamedTuple):
    name: str
    type: str
    default: str
    meaning: str


class Section(NamedTuple):
    level: int
    heading: str
    text: str
    also: str
    """Links to the sections whose keys this one takes too."""
    keys: list[Key]


def sections() -> list[Section]:
    return list(_Walk().sections())


def render() -> str:
    return page("Settings", "the docstrings of the models of prep.yaml", _blocks(sections()))


def _blocks(found: list[Section]) -> Iterator[str]:
    contents = ", ".join(link(each.heading, each.heading) for each in found if each.level == 2)
    yield f"Every key of `prep.yaml`: {contents}."
    for section in found:
        yield f"{'#' * section.level} {section.heading}"
        yield section.text
        rows = ((f"`{key.name}`", key.type, key.default, key.meaning) for key in section.keys)
        yield table(("Key", "Type", "Default", "Meaning"), rows)
        if section.also:
            yield f"It also takes the keys of {section.also}."


class _Walk:
    """Visits each section's model, and then every model that the types of its fields lead to, once."""

    def __init__(self) -> None:
        self._headings = dict(_SECTIONS)
        self._waiting: list[Model] = []
        self._section = self._key = ""

    def sections(self) -> Iterator[Section]:
        for model, self._section in _SECTIONS.items():
            yield self._describe(model, level=2)
            for name, chosen in _CHOSEN_BY_NAME.get(self._section, {}).items():
                self._add(chosen, name)
            while self._waiting:
                yield self._describe(self._waiting.pop(0), level=3)

    def _add(self, model: Model, name: str) -> None:
        if model not in self._headings:
            self._headings[model] = f"{self._section}: {name}"
            self._waiting.append(model)

    def _describe(self, model: Model, level: int) -> Section:
        bases = [base for base in model.__mro__[1:] if base in self._headings]
        keys = []
        for self._key, field in model.model_fields.items():
            owner = next(each for each in model.__mro__ if self._key in get_annotations(each))
            if owner not in bases:
                meaning, _, default = _docstring(owner, self._key).partition("\n\nDefault: ")
                form = self._type(field.annotation, field.metadata)
                keys.append(Key(self._key, form, default.removesuffix(".") or _default(field), meaning))
        keys.sort(key=lambda key: key.default != "required")
        if model is Options:
            for name, other in _BESIDE_A_KIND.items():
                keys.append(Key(name, f"see {link(name, name)}", "", _docstring(other).partition("\n\n")[0]))
        also = " and ".join(link(self._headings[base], self._headings[base]) for base in bases)
        return Section(level, self._headings[model], _docstring(model), also, keys)

    def _type(self, annotation: Any, metadata: Sequence[Any] = ()) -> str:
        """Describe a type as it is written in YAML, with any limits that `metadata` sets."""
        origin, arguments = get_origin(annotation), get_args(annotation)
        if annotation in _SCALARS:
            return _SCALARS[annotation] + _limits(metadata)
        if origin is Annotated:
            return self._type(arguments[0], [*metadata, *arguments[1:]])
        if origin is Literal:
            return _either(f"`{each}`" for each in arguments)
        if origin in (Union, UnionType):
            return _either(self._type(each, metadata) for each in arguments if each is not NoneType)
        if annotation == dict[str, Any]:  # A bundle is checked only once its kind is known.
            return self._type(Options)
        if origin is dict:
            return f"mapping of name to {self._type(arguments[1])}"
        if origin is tuple and arguments[-1] is not Ellipsis:
            return f"[{', '.join(map(self._type, arguments))}]"
        if origin in (list, tuple):
            takes_one = any(isinstance(each, BeforeValidator) for each in metadata)
            item = self._type(arguments[0])
            return f"{item}, or a list of them" if takes_one else f"list of {item}"
        if issubclass(annotation, BaseModel):
            self._add(annotation, self._key)
            return link(_NOUNS.get(annotation, "settings"), self._headings[annotation])
        raise TypeError(f"`{self._key}` has the type {annotation}, which has no description. Add one to {__file__}.")


def _docstring(model: type, *member: str) -> str:
    """Return a docstring without its example, which is Python and so belongs to the page of the API."""
    found = find(".".join([model.__module__, model.__name__, *member]))
    return docstring_of(found).partition("\n\nExample:")[0]


def _either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


def _limits(metadata: Sequence[Any]) -> str:
    constraints = [each for item in metadata for each in (item.metadata if isinstance(item, FieldInfo) else [item])]
    bounds = {key: getattr(each, key) for key in _LIMITS for each in constraints if hasattr(each, key)}
    shown = {key: f"{bound:,}" for key, bound in bounds.items() if abs(bound) < _NO_PRACTICAL_LIMIT}
    if shown.keys() == {"ge", "le"}:
        return f" ({shown['ge']} to {shown['le']})"
    return f" ({', '.join(f'{_LIMITS[key]} {bound}' for key, bound in shown.items())})" if shown else ""


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.default
    if isinstance(value, BaseModel) or value in (None, (), [], {}):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    written = json.dumps(value).replace('"', "")  # A default that JSON cannot hold needs its paragraph "Default:".
    return f"`{written}`"
