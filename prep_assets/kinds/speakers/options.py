"""The options of a `speakers` bundle."""

from typing import Any

from pydantic import Field, field_validator

from prep_assets.kinds.base import Options


class SpeakersOptions(Options):
    extra_paths: tuple[str, ...] = ()
    trials: str | None = None
    chunk_duration: float = Field(3.0, ge=0.001, le=86_400)
    split_ratio: float = Field(0.9, gt=0, le=1)
    sample_rate: int | None = Field(None, ge=1000, le=768_000)
    """None leaves each file at its own."""

    @field_validator("extra_paths", mode="before")
    @classmethod
    def _one_or_more(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or ()

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.path, *self.extra_paths)
