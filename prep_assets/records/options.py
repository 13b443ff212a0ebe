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
    """Which table lists an `audio` bundle's recordings, and how to read it. A string is short for `{path: ...}`."""

    path: str | None = Field(None, min_length=1)
    """The one table to read. Only the recordings that it names are used, and its own file name gives no split. Other
    manifests of the usual names then only say what is held out. Without `path`, the other keys hold for every table,
    sidecar and Parquet file that is found.
    """
    delimiter: str | None = Field(None, pattern=r"^[^\w\r\n\"]$")
    """What separates the columns: one character, `tab` or `space`. After `space`, the last column takes the rest of the
    line.

    Default: told from the file.
    """
    columns: tuple[str, ...] | dict[str, str] | None = None
    """For a file with no header, the name of each column in order, one of them `file`: `[file, speaker, text]`. For a
    file with other headings than the usual ones, its heading for each of our names: `{file: wav, text: wrd}`.
    """
    time_unit: TimeUnit | None = None
    """The unit of the table's times. Samples count at each file's own rate, unless `sample_rate` is given.

    Default: seconds, unless a heading such as `start_ms` says otherwise.
    """
    sample_rate: PositiveInt | None = None
    """The rate at which `time_unit: samples` counts. Recordings in tars need it.

    Default: each file's own.
    """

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
