"""The typed settings of `prep.yaml`. Each kind defines the options of its own bundles."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from prep_assets.backends import Access
from prep_assets.config.conditions import ALIASES, Condition, with_fallbacks
from prep_assets.inputs.settings import Settings


def check_name(name: str) -> str:
    has_bad_character = re.search(r"[/\\\x00-\x1f\x7f\ud800-\udfff]", name)
    if has_bad_character or not name.strip() or name in (".", "..") or len(name) > 255:
        raise ValueError(f"{name!r} cannot be a name: use 1 to 255 printable characters, with no slash")
    return name


def _check_endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[^\s@?#]*)?", url):
        raise ValueError("write it as https://host or https://host:port, and keep any credentials in a profile")
    return url


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) or given is None else [given]


def _conditions(where: dict[str, Condition]) -> list[tuple[str, Condition]]:
    return [(ALIASES.get(field, field), condition) for field, condition in where.items()]


Name = Annotated[str, AfterValidator(check_name)]
OneOrMore = BeforeValidator(_as_list)


class SplitEntry(Settings):
    """Some of the rows of a split. A bare string is short for `{bundle: ...}`."""

    bundle: str
    """A name or a glob."""
    parts: str | list[str] | None = None
    """A range, or a list of them."""
    split: str | None = None
    """Which of the kind's own splits. By default the one with this split's name, or else the training split."""
    task: Name | None = None
    """The task that these rows serve. By default their bundle's."""
    where: dict[str, Condition] = {}

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"bundle": given}

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what releases made before these options lack, so that their fingerprints still match."""
        return {key: value for key, value in serialize(self).items() if value or key not in ("task", "where")}

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return _conditions(self.where)


_VOICE_LIKENESS = 0.8


class DatasetConfig(Settings):
    export: str | None = None
    export_format: Literal["classic", "parquet", "webdataset"] = Field("classic", exclude=True)
    """It decides nothing about a release, so it is in none of the settings that one records."""
    splits: dict[Name, Annotated[list[SplitEntry], OneOrMore]] | None = None
    bundles: Annotated[list[str] | None, OneOrMore] = None
    max_failed_parts: NonNegativeInt = 0
    max_invalid_fraction: float = Field(0.05, ge=0, le=1)
    min_release_interval_s: float = Field(0, ge=0, le=366 * 24 * 3600, exclude=True)
    """How old the newest release must be before the sensor publishes another. No release depends on it or keeps it."""

    fractions: dict[Name, Annotated[float, Field(gt=0, le=1)]] | None = None
    split_by: str | None = Field(None, min_length=1)
    """The field whose value decides a row's split under `fractions`, in place of the row's family."""
    voice_likeness: float = Field(_VOICE_LIKENESS, gt=0, le=1)
    """Under `split_by: speaker`, how alike a training row's voice and a held-out one must be for the row to leak."""
    where: dict[str, Condition] = {}
    dedupe: Annotated[list[Literal["uid", "content", "similar"]], OneOrMore] = []
    leakage: Literal["drop_copies", "report", "drop", "fail"] = "drop_copies"
    """`drop_copies` drops what has the uid or content of a held-out row, and reports relatives."""
    leakage_by: Annotated[list[Literal["similar"]], OneOrMore] = []
    """What relates rows besides their uid, content and family."""
    family: Annotated[list[str], OneOrMore] = ["original_id", "parent_id"]
    held_out: Annotated[list[str] | None, OneOrMore] = None
    max_hours: PositiveFloat | dict[str, PositiveFloat] | None = None
    max_rows: PositiveInt | dict[str, PositiveInt] | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if bool(self.splits) == bool(self.bundles):
            raise ValueError("give either `splits` or `bundles`")
        if self.fractions and self.splits:
            raise ValueError("`fractions` divides the rows of `bundles`, so it cannot go with `splits`")
        if self.split_by and not self.fractions:
            raise ValueError("`split_by` says how `fractions` divides rows. Add `fractions: {tr: 0.9, val: 0.1}`, say")
        total = sum(self.fractions.values()) if self.fractions else 1
        if not math.isclose(total, 1):
            raise ValueError(f"`fractions` must add up to 1, not {total:g}")
        return self

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what releases made before these options lack, so that their fingerprints still match."""
        unused = {"leakage_by": not self.leakage_by, "split_by": not self.split_by}
        unused["voice_likeness"] = self.voice_likeness == _VOICE_LIKENESS
        return {key: value for key, value in serialize(self).items() if not unused.get(key)}

    @property
    def split_field(self) -> str | None:
        """Return `split_by` as rows spell it."""
        return self.split_by and ALIASES.get(self.split_by, self.split_by)

    @property
    def similar_setting(self) -> str | None:
        """Name a setting that asks for near-duplicates, if any does."""
        return "dedupe" if "similar" in self.dedupe else "leakage_by" if self.leakage_by else None

    @property
    def entries(self) -> list[tuple[str | None, SplitEntry]]:
        """Each entry after its split's name, which is None where the kind's own splits are used."""
        if self.splits:
            return [(split, entry) for split, entries in self.splits.items() for entry in entries]
        return [(None, SplitEntry(bundle=pattern)) for pattern in self.bundles or ()]

    @property
    def fields(self) -> list[str]:
        """List the fields of rows that curation looks at."""
        tested = [name for name, _ in self.conditions + self.entry_conditions]
        return with_fallbacks([*self.family, *tested, *filter(None, [self.split_field])])

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return _conditions(self.where)

    @property
    def entry_conditions(self) -> list[tuple[str, Condition]]:
        """List the distinct conditions of the splits' entries."""
        return list(dict.fromkeys(each for _, entry in self.entries for each in entry.conditions))

    @property
    def compares_rows(self) -> bool:
        """Say whether rows are compared for copies, or between splits that the dataset makes."""
        return bool(self.dedupe or self.fractions or len(self.splits or ()) > 1)

    @property
    def names_tasks(self) -> bool:
        return any(entry.task for _, entry in self.entries)


class S3Config(Settings):
    """How a bundle's or a store's paths on S3 are reached. Nothing that is built or stored depends on it."""

    profile: str | None = Field(None, min_length=1)
    endpoint_url: Annotated[str, AfterValidator(_check_endpoint)] | None = None
    region: str | None = Field(None, min_length=1)
    anonymous: bool = False
    requester_pays: bool = False

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.anonymous and self.requester_pays:
            raise ValueError("`requester_pays` needs credentials to charge, so it cannot go with `anonymous`")
        return self

    @property
    def access(self) -> Access:
        return Access(**self.model_dump())


class ScoresConfig(Settings):
    """A bundle's score tables. They are no option of its kind, so no part depends on them."""

    scores: Annotated[list[Annotated[str, Field(min_length=1)]] | None, OneOrMore] = None


class StoreConfig(Settings):
    """A bare string is short for `{path: ...}`."""

    path: str = Field(min_length=1)
    s3: S3Config = S3Config()

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"path": given}


class Config(Settings):
    store: StoreConfig
    seed: int = 0
    bundles: dict[Name, dict[str, Any]] = {}
    discover: Annotated[list[dict[str, Any]], OneOrMore] = []
    datasets: dict[Name, DatasetConfig] = {}
    settle_s: float = Field(15, ge=0)
    """How long a part's files must stand unchanged before a sensor takes them to have landed."""

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, given: Any) -> Any:
        sections = ("bundles", "discover", "datasets")
        return {key: value for key, value in given.items() if value is not None or key not in sections}
