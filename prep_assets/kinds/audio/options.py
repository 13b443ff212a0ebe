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
    """The length of an `audio` bundle's rows. The rest of the layout comes from the codec."""

    row_frames: int | None = Field(None, ge=1)
    """The longest row, in the codec's frames. It must come to at least 1 s. A longer recording is cut into windows or,
    if it has a transcript, dropped as `too_long`. Changing it encodes nothing again.

    Default: about 4 minutes, and at most 6,016 frames: 3,008 with Mimi.
    """


class AudioOptions(CutOptions):
    """Recordings of speech or music, with any transcripts. A neural codec turns them into rows of tokens."""

    path: str
    """A folder tree or an S3 prefix. Every file with an audio extension is taken, also from tars and Parquet files.
    Transcripts, speakers and splits are read from the tables and sidecars that lie with the recordings.
    """
    task: str = "default"
    """A label that is copied to each row. Writing `music`, or `default`, turns on the rules for songs: `random_offset`,
    and the `dataset` label `<bundle>_lyrics` for a row with English lyrics, or `<bundle>_lyrics_foreign` for one with
    others. They are off if the key is left out. Changing it cuts the rows again, and encodes nothing.

    Default: `default`, without the rules for songs.
    """
    codec: CodecOptions
    """The model that turns sound into tokens, such as `{model: kyutai/mimi}`. The frame rate, the streams and the
    delays come from it.
    """
    annotate: Steps = ()
    """Steps in which models cut recordings into utterances, and give each a speaker, a transcript and a score:
    `[utterances, speakers, transcript, quality]`.
    """
    manifest: ManifestOptions | None = None
    """The one table of transcripts to read, or how to read the tables.

    Default: the tables in `path`.
    """
    ignore: Paths = ()
    """Files and columns that are not wanted: `["notes/*.txt", "*.TextGrid", translation]`. A build stops at a file or a
    column that seems to describe the recordings and that it cannot use, until it is named here. A glob matches, in any
    letter case, a path from the bundle's folder, or the name of a file or of a folder above it. It can leave out
    recordings too. `split` takes no splits from the corpus, and `speaker` no speakers from its folders' names.
    """
    min_seconds: float | None = Field(None, ge=0)
    """The shortest row. Shorter ones are dropped as `too_short`.

    Default: one frame for a row that has text or that a step cut, and 1 s for any other.
    """
    layout: RowLayout = RowLayout()
    """The length of a row."""
    parts: int = Field(64, ge=1, le=100_000)
    """Among how many parts the loose files are divided, by a hash of their uids. A tar or a Parquet file is always a
    part of its own. A build warns at 20,000 files in a part. Changing the number cuts the rows again, and encodes
    nothing.
    """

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
        """Return the split that the corpus gives, or None under `ignore: [split]`. Rejected clips stay rejected."""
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
