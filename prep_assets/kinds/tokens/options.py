"""The options of a `tokens` bundle."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from prep_assets.kinds.base import Options, Settings


class Stream(Settings):
    """One source of codebooks. Its pad token is `size`, and its infer token `size` + 1."""

    name: str
    folder: str = Field(default_factory=lambda given: given.get("name", ""))
    codebooks: int = Field(ge=1)
    size: int = Field(ge=1, le=2**32 - 2)
    files_per_part: int = Field(1, ge=1, le=10_000)


class Layout(Settings):
    rate_hz: float = Field(25.0, gt=0)
    row_frames: int = Field(6016, ge=1)
    time_axis: int = Field(0, ge=0, le=1)
    streams: tuple[Stream, ...] = Field(
        (
            Stream(name="semantic", folder="mert_25_2x4k", codebooks=1, size=4000),
            Stream(name="coarse", folder="dac_2c_25_12", codebooks=12, size=2048),
        ),
        min_length=1,
    )

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if len({stream.name for stream in self.streams}) < len(self.streams):
            raise ValueError("two streams have the same name")
        if self.row_frames < self.rate_hz:
            raise ValueError("row_frames is under 1 s at this rate_hz, so every row would be too short")
        return self

    @cached_property
    def dtype(self) -> Literal["<u2", "<u4"]:
        return "<u2" if max(stream.size for stream in self.streams) + 1 < 2**16 else "<u4"

    @property
    def pad_tokens(self) -> list[int]:
        """For each column of a row."""
        return [stream.size for stream in self.streams for _ in range(stream.codebooks)]


class TokensOptions(Options):
    manifest: str | None = None
    overlays: tuple[str, ...] = ()
    task: str = "default"
    random_offset: bool = True
    keep_fields: tuple[str, ...] = ()
    metas: bool = True
    layout: Layout = Layout()
