"""A row's record: its manifest columns, its label, and its samples or their features."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.errors import ConfigError, suggest
from prep_assets.inputs.settings import Origin, validate
from prep_assets.kinds.base import Reader, RowAccess, Rows, Sound
from prep_assets.store.hashing import seeded

if TYPE_CHECKING:
    from prep_assets.codecs.lookup import Playback

FEATURE_TYPES = ("raw", "melspectrogram", "mfcc")
MANIFEST_COLUMNS = ("id", "duration", "wav", "start", "stop", "spk_id")
INDEX_COLUMNS = ("id", "samples", "sample_rate", "wav", "start_sample", "stop_sample", "spk_id")


def manifest_line(id: str, samples: int, rate: int, *rest: Any) -> tuple[Any, ...]:
    """Convert `INDEX_COLUMNS` to `MANIFEST_COLUMNS`. The duration is the whole file's, also on a chunk's row."""
    return id, samples / rate, *rest


class SpeakersReader(Reader):
    """Reads samples or features. By default, `random_chunk` is on for train and dev, and off for enroll and test."""

    def __init__(
        self,
        layout: dict[str, Any],
        *,
        feat_type: str = "raw",
        random_chunk: bool | None = None,
        seed: int = 0,
        **feature_options: Any,
    ) -> None:
        super().__init__(layout)
        self._random_chunk, self._seed = random_chunk, int(seed)
        self._features = _features(feat_type, feature_options)

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        cells = {name: rows.cell(name, row) for name in (*INDEX_COLUMNS, "label", "peak")}
        record = dict(zip(MANIFEST_COLUMNS, manifest_line(*map(cells.get, INDEX_COLUMNS)), strict=True))  # type: ignore[arg-type]
        start, stop, rate = record["start"], record["stop"], cells["sample_rate"]
        is_labelled = cells["label"] is not None
        if self._random_chunk or (self._random_chunk is None and is_labelled):
            size = max(round(self.layout["chunk_duration"] * rate), 1)
            if cells["samples"] < size:
                warnings.warn(f"{record['wav']} is shorter than `chunk_duration`, so it is read whole.", stacklevel=2)
            start = seeded(self._seed, int(epoch), record["id"]).randint(0, max(cells["samples"] - size, 0))
            stop = start + size
        signal = _samples(rows, row, start, stop, 1 / (cells["peak"] + 1e-8))
        record["feat"] = self._features(signal, rate) if self._features else signal
        return {**record, "label": cells["label"]} if is_labelled else record

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        """Return a batch. `feat` is padded with zeros along time, its last axis, and `lengths` has the true lengths."""
        records = [self.item(rows, row, epoch) for row, epoch in picks]
        lengths = np.array([record["feat"].shape[-1] for record in records], np.int64)
        bands = records[0]["feat"].shape[:-1] if records else ()
        feat = np.zeros((len(records), *bands, lengths.max(initial=0)), np.float32)
        for padded, record, length in zip(feat, records, lengths, strict=True):
            padded[..., :length] = record["feat"]
        batch: dict[str, Any] = {"feat": feat, "lengths": lengths}
        for name in (*MANIFEST_COLUMNS, "label"):
            if all(name in record for record in records):
                values = [record[name] for record in records]
                batch[name] = values if name in ("id", "wav", "spk_id") else np.array(values)
        return batch

    def record(self, rows: RowAccess, row: int) -> dict[str, NDArray[Any] | str]:
        return {"samples": _samples(rows, row, rows.cell("start_sample", row), rows.cell("stop_sample", row), 1)}

    def audio(self, rows: RowAccess, row: int, playback: "Playback", seconds: float | None = None) -> Sound:
        """Return the row's own stretch, at the level of the recording. A file that no split has is given whole."""
        meta, rate = rows.meta(row), rows.cell("sample_rate", row)
        start, stop = meta.get("start_sample", 0), meta.get("stop_sample", rows.cell("samples", row))
        stop = stop if seconds is None else min(stop, start + round(seconds * rate))
        return Sound(_samples(rows, row, start, stop, 1), rate)


def _samples(rows: RowAccess, row: int, start: int, stop: int, gain: float) -> NDArray[np.float32]:
    stored = rows.array(row)
    if len(stored):
        gain /= 2**15
    else:
        stored = rows.array(row, "floats")
    samples: NDArray[np.float32] = stored[start:stop] * np.float32(gain)
    return samples


def _features(
    feat_type: str, options: dict[str, Any]
) -> Callable[[NDArray[np.float32], int], NDArray[np.float32]] | None:
    if feat_type not in FEATURE_TYPES:
        raise ConfigError(f"There is no `feat_type` {feat_type!r}. {suggest(str(feat_type), FEATURE_TYPES)}")
    if feat_type == "raw":
        if options:
            known = suggest(min(options), ("feat_type", "random_chunk", "seed"))
            raise ConfigError(f"{min(options)!r} is no read option while `feat_type` is raw. {known}")
        return None
    from prep_assets.audio.mel import MelSpectrogram, Mfcc

    model = Mfcc if feat_type == "mfcc" else MelSpectrogram
    return validate(model, options, Origin(f"The read options for {feat_type}"))
