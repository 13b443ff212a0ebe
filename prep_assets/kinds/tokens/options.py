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
    """One source of codebooks. Its pad token is `size`, and its infer token `size` + 1."""

    name: str
    folder: str = Field(default_factory=lambda given: given.get("name", ""))
    codebooks: int = Field(ge=1)
    size: int = Field(ge=1, le=2**32 - 2)
    files_per_part: int = Field(1, ge=1, le=10_000)
    rate_hz: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Its own frame rate, if that is not the layout's."""


_USUAL_STREAMS = (
    Stream(name="semantic", folder="mert_25_2x4k", codebooks=1, size=4000),
    Stream(name="coarse", folder="dac_2c_25_12", codebooks=12, size=2048),
)
_USUAL_RATE_HZ = 25.0


class Layout(Settings):
    streams: tuple[Stream, ...] = Field(_USUAL_STREAMS, min_length=1)
    rate_hz: float = Field(
        default_factory=lambda given: given.get("streams", _USUAL_STREAMS)[0].rate_hz or _USUAL_RATE_HZ,
        gt=0,
        allow_inf_nan=False,
    )
    """The rate at which rows are cut and counted."""
    row_frames: int = Field(6016, ge=1)
    time_axis: int = Field(0, ge=0, le=1)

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
    task: str = "default"
    random_offset: bool = True
    keep_fields: tuple[str, ...] = ()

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
    """The codec that made a bundle's tokens. It is recorded as written, and is not needed to build."""

    streams: tuple[str, ...] | None = Field(None, min_length=1)
    """The layout's streams that it decodes, if another model made the others."""


class TokensOptions(CutOptions):
    manifest: str | None = None
    metas: bool = True
    layout: Layout = Layout()
    codec: DeclaredCodec | None = None

    @property
    def manifest_path(self) -> str | None:
        return self.manifest

    @model_validator(mode="after")
    def _codec_fits(self) -> Self:
        if self.codec and self.codec_identity:
            names, count = [stream.name for stream in self.layout.streams], self.codec_identity["codebooks"]
            if unknown := [name for name in self.codec.streams or () if name not in names]:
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
