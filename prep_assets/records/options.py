"""An `audio` bundle's `manifest`: which table to read, and how."""

from typing import Any, Literal

from pydantic import (
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from prep_assets.inputs.keys import fold_key
from prep_assets.inputs.settings import Settings
from prep_assets.records.schema import NAME_KEYS

TimeUnit = Literal["seconds", "milliseconds", "samples"]
_UNITS: dict[str, TimeUnit] = {
    "s": "seconds",
    "sec": "seconds",
    "second": "seconds",
    "ms": "milliseconds",
    "sample": "samples",
}
_UNITS |= {unit: unit for unit in _UNITS.values()}


class ManifestOptions(Settings):
    """A bundle's `manifest`. A bare string is short for `{path: ...}`."""

    path: str | None = Field(None, min_length=1)
    """Without one, the other settings hold for every table, sidecar and Parquet file that is found."""
    delimiter: str | None = Field(None, pattern=r"^[^\w\r\n\"]$")
    columns: tuple[str, ...] | dict[str, str] | None = None
    """Each column of a file with no header, in order. Or for each standard name, the heading that the file has."""
    time_unit: TimeUnit | None = None
    sample_rate: PositiveInt | None = None
    """What `samples` count at, if not at each file's own rate."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"path": given}

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spelled_out(cls, given: Any) -> Any:
        return {"\\t": "\t", "tab": "\t", "space": " "}.get(given, given) if isinstance(given, str) else given

    @field_validator("time_unit", mode="before")
    @classmethod
    def _in_full(cls, given: Any) -> Any:
        return unit_named(given) or given if isinstance(given, str) else given

    @field_validator("columns")
    @classmethod
    def _names_the_file(cls, given: tuple[str, ...] | dict[str, str] | None) -> Any:
        if isinstance(given, tuple) and set(map(fold_key, NAME_KEYS)).isdisjoint(map(fold_key, given)):
            raise ValueError("one of them must be `file`, which names the recording")
        names = list(map(fold_key, given.values() if isinstance(given, dict) else given or ()))
        if len(set(names)) < len(names):
            raise ValueError("a column is named twice. Give each its own name")
        return given

    @model_serializer(mode="wrap")
    def _as_written(self, serialize: SerializerFunctionWrapHandler) -> Any:
        given = {key: value for key, value in serialize(self).items() if value is not None}
        return self.path if given.keys() == {"path"} else given

    @property
    def renames(self) -> dict[str, str]:
        return self.columns if isinstance(self.columns, dict) else {}


def unit_named(word: str) -> TimeUnit | None:
    return _UNITS.get(word.lower())
