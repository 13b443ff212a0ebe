"""The options of an `audio` bundle."""

from functools import cached_property
from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from prep_assets.annotate.options import Steps, UtterancesOptions
from prep_assets.codecs import CodecOptions, CodecSpec
from prep_assets.errors import ConfigError
from prep_assets.inputs.settings import Settings
from prep_assets.kinds.building import Paths
from prep_assets.kinds.tokens.options import CutOptions, Layout, Stream
from prep_assets.records.accounting import Ignored
from prep_assets.records.options import ManifestOptions
from prep_assets.records.splits import REJECTED


class RowLayout(Settings):
    """What the codec leaves open of a token layout."""

    row_frames: int | None = Field(None, ge=1)


class AudioOptions(CutOptions):
    codec: CodecOptions
    annotate: Steps = ()
    manifest: ManifestOptions | None = None
    ignore: Paths = ()
    """Globs of files, and names of columns, that have been seen and are not wanted."""
    min_seconds: float | None = Field(None, ge=0, allow_inf_nan=False)
    """The shortest row. By default one frame for a row with text, and 1 s for any other."""
    layout: RowLayout = RowLayout()
    parts: int = Field(64, ge=1, le=100_000)
    """Among how many parts the files outside tars are divided."""

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what releases made before these options lack, so that their settings still compare as equal."""
        unused = {"ignore": not self.ignore, "annotate": not self.annotate, "min_seconds": self.min_seconds is None}
        return {key: value for key, value in serialize(self).items() if not unused.get(key)}

    @property
    def manifest_path(self) -> str | None:
        return self.manifest.path if self.manifest else None

    @property
    def is_music(self) -> bool:
        return self.task in ("music", "default") and "task" in self.model_fields_set

    @property
    def is_speech(self) -> bool:
        return not self.is_music and (self.task != "default" or self.has_speech_steps)

    @property
    def has_speech_steps(self) -> bool:
        return any(step.use in ("utterances", "transcript") for step in self.annotate)

    @cached_property
    def ignored(self) -> Ignored:
        return Ignored(self.ignore, self.path)

    def usable_split(self, named: str | None) -> str | None:
        """Return the split that a name says, unless `ignore` has `split`. What a corpus has rejected stays so."""
        return named if named == REJECTED or not self.ignored.has_column("split") else None

    def token_layout(self, spec: CodecSpec) -> Layout:
        row_frames = self.layout.row_frames or spec.row_frames
        if row_frames < spec.rate_hz:
            raise ConfigError(
                f"`layout.row_frames` is {row_frames}, which is under 1 s at the {spec.rate_hz:g} Hz of {spec.model}, "
                "so every row would be too short. Raise it."
            )
        for step in self.annotate:
            if isinstance(step, UtterancesOptions) and step.max_s * spec.rate_hz + 1 > row_frames:
                raise ConfigError(
                    f"`max_s` of `utterances` is {step.max_s:g}, and must be under a row's length, "
                    f"{row_frames / spec.rate_hz:g} s. Lower it, or raise `layout.row_frames`."
                )
        streams = tuple(Stream(**stream._asdict()) for stream in spec.streams)
        return Layout(streams=streams, rate_hz=spec.rate_hz, row_frames=row_frames)
