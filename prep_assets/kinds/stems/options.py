"""The options of a `stems` bundle, and the Spleeter config that may stand behind them."""

import io
import re
from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from prep_assets.errors import ConfigError, CorruptError
from prep_assets.inputs.json import members
from prep_assets.inputs.settings import Origin, Settings, validate
from prep_assets.kinds.base import Options

SPLIT_KEYS = {"train": "train_csv", "validation": "validation_csv"}


class StemsSettings(Settings):
    """The keys of a `stems` bundle that a Spleeter config may give too."""

    train_csv: str | None = None
    """A CSV file of the songs in the split `train`. It has a `<track>_path` column for each track, relative to `path`
    or absolute, and `duration` in seconds. It is looked for beside `prep.yaml`, near the config that names it, and
    below `path`. With no CSV, every song below `path` is a training song.
    """
    validation_csv: str | None = None
    """The same, for the split `validation`."""
    mix_name: str = Field("mix", min_length=1)
    """The name of the track that holds the mix. `mixture` counts as `mix`."""
    instrument_list: tuple[str, ...] | None = Field(None, min_length=1)
    """The stems to separate, such as `[vocals, drums, bass, other]`.

    Default: vocals and accompaniment if the data has them, or else all that it has.
    """
    sum_stems: bool = False
    """Give a song that has no mix the sum of the stems in `instrument_list`. Otherwise such a song is dropped. The sum
    is not clipped, so list two or more stems that do not overlap.
    """
    sample_rate: int = Field(44100, ge=1, le=768_000)
    """The rate to which all audio is resampled."""
    frame_length: int = Field(4096, ge=2)
    """The samples in a window of the Fourier transform. It is a Hann window, with no centring."""
    frame_step: int = Field(1024, ge=1)
    """The samples from one window to the next."""
    T: int = Field(512, ge=1)
    """The frames in an example. A chunk must be long enough for that many; the error gives the shortest that works."""
    F: int = Field(1024, ge=1)
    """The frequency bins in an example, at most `frame_length` / 2 + 1."""
    n_channels: int = Field(2, ge=1, le=64)
    """The channels in an example. Missing ones are filled by repeating, and surplus ones are cut."""
    chunk_duration: float = Field(20.0, gt=0, le=86_400)
    """The seconds in a training chunk, from which examples are cropped. At the defaults a chunk takes 1.8 MB for each
    track.
    """
    n_chunks_per_song: int = Field(2, ge=1, le=100_000)
    """The training chunks of each song. They are spread evenly between half-second margins, and a single one is
    central.
    """
    validation_chunk_duration: float = Field(12.0, gt=0, le=86_400)
    """The seconds in a validation song's one chunk, which is central."""
    convert_to_uint: bool = True
    """Store spectrograms as 8-bit decibels, which come back up to 0.39 dB low. `false` stores float32."""
    batch_size: int = Field(4, ge=1)
    """The examples in a batch of `DataModule`, unless it is given another size."""
    random_seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    """Decides the reader's crops and augmentation.

    Default: the project's `seed`.
    """

    @property
    def tracks(self) -> tuple[str, ...]:
        return (self.mix_name, *(self.instrument_list or ()))


class StemsOptions(StemsSettings, Options):
    """Songs, each a mix and its isolated stems. They become magnitude spectrograms for source separation.

    It needs the `audio` extra. The keys are named as in Spleeter's configs.
    """

    path: str
    """The folder of the audio: `<song>/<track>.<ext>`, MUSDB18's `<song>.stem.mp4`, or the files that a CSV names."""
    settings: str | None = None
    """A Spleeter config, unchanged, such as `musdb_config.json`. It may give any key from `train_csv` to `random_seed`,
    and its other keys are ignored. A key of the bundle wins over the config's.
    """
    training_cache: str | None = None
    """Has no effect, since shards take the place of Spleeter's cache. It is accepted so that a config's keys can be
    pasted.
    """
    validation_cache: str | None = None
    """Has no effect, as `training_cache`."""

    @model_serializer(mode="wrap")
    def _as_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Serialize only the options that were given: a default would misstate a value from the `settings` file."""
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}

    def over(self, config: StemsSettings) -> StemsSettings:
        """Return a config with the keys that the bundle gives laid over it."""
        given = self.model_fields_set & StemsSettings.model_fields.keys()
        return config.model_copy(update={key: getattr(self, key) for key in given})


def read_config(data: bytes, name: str) -> StemsSettings:
    """Parse a Spleeter config. Keys match in any letter case, and unknown ones, such as the model's, are ignored."""
    known = {_letters(key): key for key in StemsSettings.model_fields}
    try:
        found = [(known.get(_letters(key)), value) for key, value in members(io.BytesIO(data), name)]
    except CorruptError as error:
        raise ConfigError(*error.args) from error
    optional = {key for key, field in StemsSettings.model_fields.items() if field.default is None}
    given = {key: value for key, value in found if key and not (key in optional and value in (None, ""))}
    if not given:
        raise ConfigError(f"{name} is not a Spleeter config: expected keys such as instrument_list and sample_rate.")
    return validate(StemsSettings, given, Origin(name))


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())
