"""Runs the user's speaker model over a clip's audio."""

import pkgutil
import sys
from pathlib import Path

import numpy as np

from prep_assets.errors import ConfigError, PrepError, needs_extra
from prep_assets.kinds.tts.turns import Named, UnusableError
from prep_assets.storage import Location

_PEAK = 0.95


class Embedder:
    """Calls `function(samples, sample_rate)`, whose module may also lie beside `prep.yaml`, in `project`."""

    def __init__(self, function: str, sample_rate: int, project: Path) -> None:
        self._name, self._sample_rate = function, sample_rate
        sys.path.append(str(project))
        try:
            self._function = pkgutil.resolve_name(function)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"`speaker_embedder: {function}` cannot be imported: {error}.") from error
        finally:
            sys.path.remove(str(project))

    def embed(self, name: str, location: Location, version: str) -> Named:
        with needs_extra("audio"):
            import soundfile

        try:
            with location.fetch(version) as file:
                channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise UnusableError("unreadable", f"{name} cannot be decoded: {error.error_string}") from error
        if rate != self._sample_rate:
            raise UnusableError("bad_value", f"{name} is at {rate} Hz, and `sample_rate` is {self._sample_rate}")
        if not len(channels):
            raise UnusableError("too_short", f"{name} has no samples")
        samples = channels.mean(axis=1)
        samples *= _PEAK / (np.abs(samples).max() or 1)
        try:
            return Named(f"the speaker vector of {name}", np.asarray(self._function(samples, rate)))
        except Exception as error:
            raise PrepError(f"{self._name} raised {error!r} on {location}. Correct it, and build again.") from error
