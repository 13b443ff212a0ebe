"""Stored chunks as trainers take them, cropped alike in every track and augmented if asked, and as a picture."""

import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.kinds.base import Picture, Reader, RowAccess
from prep_assets.kinds.stems.spectrograms import restore, shift, stretch
from prep_assets.store.hashing import seeded


class StemsReader(Reader):
    """Reads crops of chunks. Validation rows are always centred and never augmented. `seed` replaces the bundle's."""

    def __init__(
        self, layout: dict[str, Any], *, random_crop: bool = True, augment: bool = False, seed: int | None = None
    ) -> None:
        super().__init__(layout)
        self._random_crop, self._augment, self._seed = random_crop, augment, seed

    def item(self, rows: RowAccess, row: int, epoch: int) -> dict[str, Any]:
        return {name: stacked[0] for name, stacked in self.batch(rows, [(row, epoch)]).items()}

    def batch(self, rows: RowAccess, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        shape = (len(picks), self.layout["T"], self.layout["F"], self.layout["n_channels"])
        batch = {f"{track}_spectrogram": np.empty(shape, np.float32) for track in self.layout["tracks"]}
        for slot, (row, epoch) in enumerate(picks):
            self._fill([stacked[slot] for stacked in batch.values()], rows, row, epoch)
        return batch

    def _fill(self, tracks: list[NDArray[np.float32]], rows: RowAccess, row: int, epoch: int) -> None:
        columns = ("stems_split", "random_seed", "dataset", "uid", "segment")
        split, seed, *identity = (rows.cell(name, row) for name in columns)
        stored, frames = rows.array(row), self.layout["T"]
        draws = seeded(seed if self._seed is None else int(self._seed), int(epoch), *identity)
        # All three are always drawn, so that turning one option on leaves the other's draws as they were.
        anywhere = draws.randint(0, len(stored) - frames)
        factor = draws.uniform(0.9, 1.1)
        semitones = draws.uniform(-1, 1)
        offset = anywhere if self._random_crop and split == "train" else (len(stored) - frames) // 2
        for number, track in enumerate(tracks):
            crop = stored[offset : offset + frames, number]
            if stored.dtype == np.uint8:
                low, high = rows.array(row, "decibels")[0, number].tolist()
                restore(crop, low, high, out=track)
            else:
                track[:] = crop
            if self._augment and split == "train":
                track[:] = shift(stretch(track, factor), semitones)


_PANEL_HEIGHT, _WIDTH, _GAP = 128, 640, 4
_RANGE_DB = 80
_COLOURS = np.array([(0, 0, 4), (80, 18, 123), (182, 54, 121), (251, 136, 97), (252, 253, 191)])
_WHITE = 255


def draw(spectrograms: Sequence[NDArray[np.float32]], layout: dict[str, Any]) -> Picture:
    """Draw each track's spectrogram, one below the other, on one decibel scale. Time runs right, frequency up."""
    seconds = layout["T"] * layout["frame_step"] / layout["sample_rate"]
    hertz = (layout["F"] - 1) * layout["sample_rate"] / layout["frame_length"]
    return Picture(
        png=_png(_pixels(spectrograms)),
        panels=layout["tracks"],
        x_axis=("0 s", f"{seconds:.2f} s"),
        y_axis=("0 Hz", f"{hertz:,.0f} Hz"),
        caption=f"Frequency over time in the row's central crop. Black is {_RANGE_DB} dB below the brightest.",
    )


def _pixels(spectrograms: Sequence[NDArray[np.float32]]) -> NDArray[np.uint8]:
    peak, panels = max(float(each.max()) for each in spectrograms) or 1.0, []
    for spectrogram in spectrograms:
        image = spectrogram.mean(axis=2).T
        for axis, size in enumerate((_PANEL_HEIGHT, _WIDTH)):  # The loudest of each pixel's values keeps thin lines.
            image = np.maximum.reduceat(image, np.arange(size) * image.shape[axis] // size, axis)
        levels = 1 + 20 * np.log10(np.maximum(image[::-1] / peak, 1e-9)) / _RANGE_DB
        panels += [levels.clip(0, 1) * (_WHITE - 1), np.full((_GAP, _WIDTH), _WHITE)]
    return np.concatenate(panels[:-1]).astype(np.uint8)


def _png(pixels: NDArray[np.uint8]) -> bytes:
    stops = np.linspace(0, _WHITE - 1, len(_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel, right=255) for channel in _COLOURS.T], axis=1)
    sections = {
        b"IHDR": struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 8, 3, 0, 0, 0),  # Eight bits, with a palette.
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, [(0, 0), (1, 0)]).tobytes()),  # Each line starts with its filter: none.
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in sections.items()
    )
