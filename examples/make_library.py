"""Writes a small library of synthesized songs, with tags, timed lyrics and a few faults, for the walk-through of music.

python examples/make_library.py library
"""

import sys
from pathlib import Path

import numpy as np
import soundfile

RATE = 24_000
SONGS = [  # Artist, genre, title.
    ("The Lanterns", "folk", "Harbour"),
    ("The Lanterns", "folk", "Paper Boats"),
    ("Slow Echo", "ambient", "Winter"),
    ("Slow Echo", "ambient", "Thaw"),
    ("Bright Wire", "rock", "Sparks"),
    ("Bright Wire", "rock", "Overload"),
]
LYRICS = "[00:00.00]The lights come on across the bay\n[00:05.00]And every boat is on its way\n"


def melody(seed: int, seconds: int = 10) -> np.ndarray:
    """Four plucked notes a second, each with a random pitch and timbre."""
    rng, time = np.random.default_rng(seed), np.arange(RATE // 4) / RATE
    notes = []
    for pitch in 220 * 2 ** (rng.integers(-12, 18, 4 * seconds) / 12):
        overtones = [rng.random() / k * np.sin(2 * np.pi * k * pitch * time) for k in range(1, 9)]
        notes.append(0.25 * np.sum(overtones, axis=0) * np.exp(-6 * time))
    return np.concatenate(notes)


def save(path: Path, samples: np.ndarray, **tags: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for name, value in tags.items():
            setattr(file, name, value)
        file.write(samples.clip(-1, 1))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for seed, (artist, genre, title) in enumerate(SONGS):
        gain = 8 if title == "Overload" else 1  # That one clips.
        save(folder / artist / f"{title}.flac", gain * melody(seed), artist=artist, genre=genre, title=title)
    (folder / "The Lanterns/Harbour.lrc").write_text(LYRICS, encoding="utf-8")
    save(folder / "Uploads/track01.mp3", 0.7 * melody(4), artist="Bright Wire", genre="rock")  # Sparks again.
    (folder / "Uploads/track02.flac").write_bytes((folder / "Slow Echo/Thaw.flac").read_bytes()[:40_000])
    print(f"Wrote {len(SONGS) + 2} recordings to {folder}")
