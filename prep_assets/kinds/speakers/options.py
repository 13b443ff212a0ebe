"""The options of a `speakers` bundle."""

from pydantic import Field

from prep_assets.kinds.base import Options, Paths


class SpeakersOptions(Options):
    extra_paths: Paths = ()
    trials: str | None = None
    chunk_duration: float = Field(3.0, ge=0.001, le=86_400)
    split_ratio: float = Field(0.9, gt=0, le=1)
    sample_rate: int | None = Field(None, ge=1000, le=768_000)
    """None leaves each file at its own."""

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.path, *self.extra_paths)
