"""The options of a `tokens` bundle."""

from abc import abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from prep_assets.backends import Entry, Location, Locator, concurrently
from prep_assets.codecs import CodecOptions
from prep_assets.errors import MissingError, suggest
from prep_assets.inputs.settings import Settings
from prep_assets.kinds.base import Options, Survey
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.read import RecordReader
from prep_assets.records.schema import Schema


class Stream(Settings):
    """One folder of archives, made by one tokenizer."""

    name: str
    """What to call the stream, such as `semantic`. No two streams may share a name."""
    folder: str = Field(default_factory=lambda given: given.get("name", ""))
    """The stream's folder, below the bundle's `path`.

    Default: its `name`.
    """
    codebooks: int = Field(ge=1)
    """How many codebooks to use. They are the first columns of each array."""
    size: int = Field(ge=1, le=2**32 - 2)
    """The vocabulary of each codebook. Tokens run from 0 to `size` - 1. The pad token is `size`, and the infer token
    `size` + 1.
    """
    files_per_part: int = Field(1, ge=1, le=10_000)
    """How many of this stream's archives make one part. With 2, part 0 is `part_0.npz` and `part_1.npz`. A part has
    landed when all of them exist.
    """
    rate_hz: float | None = Field(None, gt=0)
    """This stream's frames in a second. A stream of another rate than the layout's is cut at the same seconds, to its
    nearest frame. Delays and the classic export need all streams at one rate.

    Default: the layout's.
    """


_USUAL_STREAMS = (
    Stream(name="semantic", folder="mert_25_2x4k", codebooks=1, size=4000),
    Stream(name="coarse", folder="dac_2c_25_12", codebooks=12, size=2048),
)
_USUAL_RATE_HZ = 25.0


class Layout(Settings):
    """What a `tokens` bundle's arrays hold, and how long its rows are."""

    streams: tuple[Stream, ...] = Field(_USUAL_STREAMS, min_length=1)
    """The streams, which lie side by side in a row: `[{name: mimi, codebooks: 8, size: 2048}]`. The default is
    `{name: semantic, folder: mert_25_2x4k, codebooks: 1, size: 4000}` and
    `{name: coarse, folder: dac_2c_25_12, codebooks: 12, size: 2048}`.

    Default: two, of MERT and DAC.
    """
    rate_hz: float = Field(
        default_factory=lambda given: given.get("streams", _USUAL_STREAMS)[0].rate_hz or _USUAL_RATE_HZ,
        gt=0,
    )
    """The frames in a second, such as 12.5 for Mimi. Rows are cut and counted at this rate. Streams of your own need a
    rate, here or on each stream.

    Default: the first stream's, or 25 for the default streams.
    """
    row_frames: int = Field(6016, ge=1)
    """The longest row, in frames at `rate_hz`. The default is 240.64 s at 25 Hz. It must come to at least 1 s."""
    time_axis: int = Field(0, ge=0, le=1)
    """0 for arrays of (frames, codebooks), and 1 for (codebooks, frames). The axis is never guessed: an array that
    contradicts it is dropped, saying which value to set.
    """

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        names = [stream.name for stream in self.streams]
        if len(set(names)) < len(names):
            raise ValueError("two streams have the same name")
        if self.row_frames < self.rate_hz:
            raise ValueError("row_frames is under 1 s at this rate_hz, so every row would be too short")
        if self.rate_hz not in self.rates:
            raise ValueError(f"no stream has the layout's rate_hz, {self.rate_hz:g}. Remove it, or give a stream's")
        if "rate_hz" not in self.model_fields_set and len({stream.rate_hz is None for stream in self.streams}) > 1:
            raise ValueError("only some streams have a rate_hz. Give the others theirs, or the layout one for them")
        if not self.has_one_rate:
            taken = {"text", *(f"{name}_{end}" for name in (*names, "text") for end in ("mask", "lengths"))}
            if clashes := taken.intersection(names):
                raise ValueError(f"batches use the key {min(clashes)!r} for something else. Rename that stream")
        return self

    @cached_property
    def rates(self) -> list[float]:
        """Each stream's frame rate."""
        return [stream.rate_hz or self.rate_hz for stream in self.streams]

    @cached_property
    def has_one_rate(self) -> bool:
        return len(set(self.rates)) == 1

    @property
    def assumes_rate(self) -> bool:
        """Whether the streams are the user's own, and nothing says how many frames they have in a second."""
        usual = {stream.folder for stream in _USUAL_STREAMS}
        unknown = (not stream.rate_hz and stream.folder not in usual for stream in self.streams)
        return "rate_hz" not in self.model_fields_set and all(unknown)

    @cached_property
    def dtype(self) -> Literal["<u2", "<u4"]:
        return "<u2" if max(stream.size for stream in self.streams) + 1 < 2**16 else "<u4"

    @property
    def pad_tokens(self) -> list[int]:
        """The pad token of each column of a row."""
        return [stream.size for stream in self.streams for _ in range(stream.codebooks)]

    def describe(self) -> dict[str, Any]:
        """Return what a release keeps for its readers."""
        streams = [stream.model_dump(include={"name", "codebooks", "size"}) for stream in self.streams]
        if not self.has_one_rate:
            for stream, rate, array in zip(streams, self.rates, self.arrays, strict=True):
                stream |= {"rate_hz": rate, "array": array}
        sizes = {"rate_hz": self.rate_hz, "row_frames": self.row_frames, "dtype": self.dtype}
        return {**sizes, "pad_tokens": self.pad_tokens, "streams": streams}

    @cached_property
    def arrays(self) -> list[str]:
        """The array of a shard that holds each stream. The first at the layout's rate is in `tokens`."""
        lead = self.rates.index(self.rate_hz)
        return [
            "tokens" if self.has_one_rate or number == lead else f"stream{number}" for number in range(len(self.rates))
        ]


class CutOptions(Options):
    """The options of every kind whose rows are cut from tracks of tokens."""

    overlays: tuple[str, ...] = ()
    """Files of records that correct or add to the manifest's fields, for a whole recording or for one of its rows:
    `[fixes.jsonl]`. A later file wins over an earlier one. An overlay cannot change an `id`, or add or move a stretch,
    and a line that cannot be read stops the build.
    """
    task: str = "default"
    """A label that is copied to each row. A dataset's entry may give the rows another. Only under `default` do the
    rules for songs apply: `random_offset`, and the `dataset` label `<bundle>_lyrics` for a row with English text, or
    `<bundle>_lyrics_foreign` for one with other text.
    """
    random_offset: bool = True
    """Vary where songs are cut. Half of the tracks that have no text start with a shorter window, drawn uniformly from
    10 s to one frame under `row_frames`. The draw depends on the seed, the bundle and the uid alone. It applies only
    where `task` turns on the rules for songs.
    """
    keep_fields: tuple[str, ...] = ()
    """Further keys of the manifest to keep in each row's metadata, such as `[speaker, album]`. A key that is neither
    standard nor named here or in `fields` never enters the store. In `audio`, a column of times that is named here is
    kept as data, and cuts nothing.
    """

    @property
    @abstractmethod
    def manifest_path(self) -> str | None: ...

    @property
    def is_music(self) -> bool:
        """Whether rows with text are labelled as lyrics, and those without may start at random offsets."""
        return self.task == "default"

    @property
    def has_random_offsets(self) -> bool:
        return self.random_offset and self.is_music

    def kept_besides(self, standard: Collection[str]) -> list[str]:
        """List the fields that rows keep besides their standard ones: `keep_fields`, and those that `fields` gives."""
        return list(dict.fromkeys([*self.keep_fields, *(key for key in self.fields if key not in standard)]))

    def manifest_entries(self, locate: Locator) -> dict[str, Entry]:
        """List the manifest and the overlays, by their paths as written."""
        places = {path: locate(path) for path in (self.manifest_path, *self.overlays) if path}
        is_remote = any(place.remote for place in places.values())
        return dict(zip(places, concurrently(_entry_of, places.values(), when=is_remote), strict=True))

    def overlay_files(self, survey: Survey, schema: Schema, locate: Locator) -> list[ManifestFile]:
        return [
            ManifestFile(RecordReader(path, schema, layer, f"overlay {layer}"), locate(path), survey.manifests[path])
            for layer, path in enumerate(self.overlays, 1)
        ]


def _entry_of(manifest: Location) -> Entry:
    entry = manifest.stat()
    if entry is None:
        raise MissingError(f"{manifest} does not exist. Check the `manifest` and `overlays` options.")
    return entry


class DeclaredCodec(CodecOptions):
    """The codec that made a bundle's tokens. Name it to listen to the rows, or to mix them with an `audio` bundle's.

    It is recorded in the release as written. Adding it rebuilds no part, and a build neither needs the model nor checks
    that it made the tokens. `codebooks`, if given, must be as many as the streams have. With `channels: 2`, the streams
    hold the left side's codebooks and then the right side's, and `codebooks` counts one side. `device` has no effect.
    """

    streams: tuple[str, ...] | None = Field(None, min_length=1)
    """The names of the layout's streams that this codec decodes, if another model made the others.

    Default: all.
    """


class TokensOptions(CutOptions):
    """Archives of audio tokens that were made elsewhere, with a manifest. They become rows for a language model."""

    path: str
    """The folder that holds a folder for each stream. In each, `part_0.npz`, `part_1.npz` and so on hold one integer
    array for each uid.
    """
    manifest: str | None = None
    """A file with a record for each track: JSON Lines, JSON, CSV, TSV or Parquet. Only the uids that it lists are kept;
    without a manifest, all are. Of two different records with one id the last wins, and the other counts as invalid.
    """
    metas: bool = True
    """Whether each archive has a listing, such as `metas/part_0.jsonl`, with a line for each array's `id`. With
    `false`, the uids come from the archives alone.
    """
    layout: Layout = Layout()
    """The streams of tokens, their rate, and the length of a row."""
    codec: DeclaredCodec | None = None
    """The codec that made the tokens, such as `{model: kyutai/mimi}`."""

    @property
    def manifest_path(self) -> str | None:
        return self.manifest

    @model_validator(mode="after")
    def _codec_fits(self) -> Self:
        if self.codec and self.codec_identity:
            names, count = [stream.name for stream in self.layout.streams], self.codec_identity["codebooks"]
            unknown = [name for name in self.codec.streams or () if name not in names]
            if unknown:
                hint = suggest(unknown[0], names).removesuffix(".")
                raise ValueError(f"`codec.streams` names {unknown[0]!r}, which the layout lacks. {hint}")
            if sum(stream.codebooks for stream in self._codec_streams) % self.codec.channels:
                raise ValueError("`codec.channels` is 2, and the codebooks of `layout.streams` have no two halves")
            if self.codec.codebooks not in (None, count):
                each = " for each channel" if self.codec.channels > 1 else ""
                raise ValueError(f"`codec.codebooks` is {self.codec.codebooks}, and `layout.streams` has {count}{each}")
        return self

    @model_serializer(mode="wrap")
    def _without_absent_codec(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Keep the fingerprints and recorded settings of a bundle that declares none."""
        return {key: value for key, value in dump(self).items() if key != "codec" or self.codec}

    @property
    def _codec_streams(self) -> list[Stream]:
        named = self.codec.streams if self.codec else None
        return [stream for stream in self.layout.streams if not named or stream.name in named]

    @property
    def codec_identity(self) -> dict[str, Any] | None:
        """As much of `CodecSpec.identity` as the settings say."""
        if not self.codec:
            return None
        own = self._codec_streams
        identity: dict[str, Any] = self.codec.model_dump(include={"model", "revision", "channels"}, exclude_none=True)
        identity["codebooks"] = sum(stream.codebooks for stream in own) // self.codec.channels
        if len(own) < len(self.layout.streams):
            identity["streams"] = [stream.name for stream in own]
        return identity
