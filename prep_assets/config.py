"""The typed settings of `prep.yaml`. Each kind defines the options of its own bundles."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from prep_assets.filters import ALIASES, Condition
from prep_assets.kinds.base import Settings


def check_name(name: str) -> str:
    if (
        not name.strip()
        or name in (".", "..")
        or len(name) > 255
        or re.search(r"[/\\\x00-\x1f\x7f\ud800-\udfff]", name)
    ):
        raise ValueError(f"{name!r} cannot be a name: use 1 to 255 printable characters, with no slash")
    return name


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) or given is None else [given]


Name = Annotated[str, AfterValidator(check_name)]
OneOrMore = BeforeValidator(_as_list)


class SplitEntry(Settings):
    """Some of the rows of a split. A bare string is short for `{bundle: ...}`."""

    bundle: str
    """A name or a glob."""
    parts: str | None = None
    split: str | None = None
    """Which of the kind's own splits. By default the one with this split's name, or else the training split."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(parts := given.get("parts"), list):
            return {**given, "parts": ",".join(map(str, parts))}
        return given if isinstance(given, dict) else {"bundle": given}


class DatasetConfig(Settings):
    export: str | None = None
    splits: dict[Name, Annotated[list[SplitEntry], OneOrMore]] | None = None
    bundles: Annotated[list[str] | None, OneOrMore] = None
    max_failed_parts: NonNegativeInt = 0
    max_invalid_fraction: float = Field(0.05, ge=0, le=1)

    fractions: dict[Name, Annotated[float, Field(gt=0, le=1)]] | None = None
    where: dict[str, Condition] = {}
    dedupe: Annotated[list[Literal["uid", "content"]], OneOrMore] = []
    leakage: Literal["report", "drop", "fail"] = "report"
    family: Annotated[list[str], OneOrMore] = ["original_id", "parent_id"]
    held_out: Annotated[list[str] | None, OneOrMore] = None
    max_hours: PositiveFloat | dict[str, PositiveFloat] | None = None
    max_rows: PositiveInt | dict[str, PositiveInt] | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.splits) == bool(self.bundles):
            raise ValueError("give either `splits` or `bundles`")
        if self.fractions and self.splits:
            raise ValueError("`fractions` divides the rows of `bundles`, so it cannot go with `splits`")
        if self.fractions and not math.isclose(total := sum(self.fractions.values()), 1):
            raise ValueError(f"`fractions` must add up to 1, not {total:g}")
        return self

    @property
    def entries(self) -> list[tuple[str | None, SplitEntry]]:
        """Each entry after its split's name, which is None where the kind's own splits are used."""
        if self.splits:
            return [(split, entry) for split, entries in self.splits.items() for entry in entries]
        return [(None, SplitEntry(bundle=pattern)) for pattern in self.bundles or ()]

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return [(ALIASES.get(field, field), condition) for field, condition in self.where.items()]


class Config(Settings):
    store: str = Field(min_length=1)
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
