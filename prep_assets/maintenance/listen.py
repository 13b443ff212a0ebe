"""Decodes the rows of a uid, or of one stretch of it, into one WAV file."""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.audio.names import is_hidden
from prep_assets.backends import Location
from prep_assets.codecs.lookup import Playback
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError, MissingError, PrepError, abbreviate
from prep_assets.kinds import kind_named
from prep_assets.maintenance.explain import Explanation
from prep_assets.maintenance.lookup import open_rows
from prep_assets.maintenance.withheld import TAKEN_DOWN_SINCE
from prep_assets.store import Store
from prep_assets.store.format import Release

SOFTWARE_TAG = b"ISFT\x0c\0\0\0prep-assets\0"
"""Lies in the first 100 bytes of each file, and tells it from a user's recording."""


@dataclass
class WrittenAudio:
    path: str
    release: int
    sample_rate: int
    seconds: float
    rows: list[dict[str, Any]]
    """In the order of the file, each with `at_s`, the time at which it starts there."""


def playback_of(project: Project, *, download: bool, model: str | None = None) -> Playback:
    """Return a playback that may import the codecs that the project's own settings name."""
    named = (options.get("codec") for options in (*project.config.bundles.values(), *project.config.discover))
    trusted = frozenset(str(codec.get("model")) for codec in named if isinstance(codec, dict))
    return Playback(project.path.parent, trusted, download, model)


def expect_outside_recordings(project: Project, target: Location) -> None:
    """Refuse a place where the next build would take the file for a recording, and train on the codec's output."""
    path = _resolved(target)
    for name, kind in project.bundles.items():
        root = f"{_resolved(kind.root).rstrip('/')}/"
        if kind.options.kind == "audio" and path.startswith(root) and not is_hidden(path.removeprefix(root)):
            raise ConfigError(f"{target} would become a recording of the bundle {name!r}. Write it outside {root}.")


def _resolved(place: Location) -> str:
    return str(place) if place.remote else os.path.realpath(str(place))


def taken_down(found: Explanation, segment: int | None) -> int:
    """Count the rows that would be played, had they not been taken down since the release."""
    return sum(drop["detail"] == TAKEN_DOWN_SINCE and segment in (None, drop["segment"]) for drop in found.drops)


def rows_to_play(found: Explanation, dataset: str, segment: int | None) -> list[dict[str, Any]]:
    """Return a uid's rows in the order of its recording. One that is in two splits is given once."""
    where = f"release {found.release} of {dataset!r}"
    if taken_down(found, segment) and not any(segment in (None, row["segment"]) for row in found.rows):
        raise MissingError(f"{found.name!r} was taken down. To hear it as {where} stores it, add --allow-taken-down.")
    if not found.rows and found.drops:
        reasons = dict.fromkeys(f"{drop['reason']} ({drop['detail']})" for drop in found.drops)
        raise MissingError(f"{found.name!r} has no row in {where}. It was dropped: {abbreviate(reasons, 3)}.")
    if not found.rows:
        raise MissingError(f"No part in {where} holds {found.name!r}. Check the spelling, or choose another --release.")
    bundles = sorted({row["bundle"] for row in found.rows})
    if len(bundles) > 1:
        raise ConfigError(f"{found.name!r} is in the bundles {abbreviate(bundles)}. Choose one with --bundle.")
    rows = {(row.get("uid"), row["part"], row["segment"]): row for row in found.rows}.values()
    chosen = [row for row in rows if segment in (None, row["segment"])]
    if not chosen:
        numbers = abbreviate(map(str, sorted({row["segment"] for row in rows})))
        raise ConfigError(f"{found.name!r} has no segment {segment} in {where}. Choose from: {numbers}.")
    return sorted(chosen, key=lambda row: (row["meta"].get("start_s") or 0, row["segment"]))


def write_audio(
    store: Store, release: Release, rows: list[dict[str, Any]], playback: Playback, target: Location
) -> WrittenAudio:
    """Write `rows_to_play` one after another. Only a file that was written so may be replaced."""
    if target.stat() and SOFTWARE_TAG not in next(target.chunks(100), b""):
        raise PrepError(f"{target} exists, and `listen` did not write it. Move it, or choose another name.")
    contents = store.contents(release)
    reader = kind_named(contents.kind).reader(contents.layout)
    pieces, placed, length, rate, channels = [], [], 0, 1, 1
    for row in rows:
        for _, piece, place in open_rows(store, contents, row["split"], [row["row"]]):
            sound = reader.audio(piece, place, playback)
            samples, rate, channels = sound.samples, sound.rate, sound.channels
            pieces.append(to_pcm16(samples))
            times = {"at_s": round(length / rate, 3), "seconds": round(len(samples) / rate, 3)}
            placed.append({key: row[key] for key in ("split", "row", "segment", "stretch") if key in row} | times)
            length += len(samples)
    target.write(wav_file(pieces, rate, channels))
    return WrittenAudio(str(target), release.number, rate, round(length / rate, 3), placed)


def to_pcm16(samples: NDArray[Any]) -> bytes:
    """Convert samples from -1 to 1. Those beyond are clipped."""
    return bytes(np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1).astype("<i2").ravel().data)


def wav_file(pcm16: Iterable[bytes], rate: int, channels: int) -> bytes:
    form = _chunk(b"fmt ", struct.pack("<HHIIHH", 1, channels, rate, 2 * channels * rate, 2 * channels, 16))
    return _chunk(b"RIFF", b"WAVE", form, _chunk(b"LIST", b"INFO", SOFTWARE_TAG), _chunk(b"data", *pcm16))


def _chunk(name: bytes, *pieces: bytes) -> bytes:
    return b"".join([name, struct.pack("<I", sum(map(len, pieces))), *pieces])
