"""Tokens drawn like Mimi's first codebook, copies changed as real ones are, and the statistics that compare them."""

from collections.abc import Sequence

import numpy as np

from prep_assets.similar.keys import first_codebook, recording_keys

FRAME_RATE, VOCABULARY = 12.5, 2048


class Zipf:
    """Draws 0 to `count` - 1, the first most often, from a table."""

    def __init__(self, count: int, shift: float) -> None:
        weights = 1 / (np.arange(count) + shift)
        self.table = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(2**18) + 0.5) / 2**18)

    def __call__(self, rng: np.random.Generator, size: int | tuple[int, int]) -> np.ndarray:
        return self.table[rng.integers(len(self.table), size=size)]


SPEECH_TOKEN, MUSIC_TOKEN, WORD, NOTE = Zipf(VOCABULARY, 120), Zipf(VOCABULARY, 2), Zipf(5000, 3), Zipf(200, 6)
LEXICON = SPEECH_TOKEN(np.random.default_rng(0), (5000, 8))
# As with Mimi, every recording opens alike, and every pause fades through the same tokens.
OPENING, PAUSE = np.arange(2045, 2048), np.repeat(np.arange(2040, 2045), [1, 1, 3, 5, 60])


def hold(tokens: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Make a share of the frames repeat the one before."""
    return tokens[np.maximum.accumulate(np.arange(len(tokens)) * (rng.random(len(tokens)) >= share))]


def speech(rng: np.random.Generator) -> np.ndarray:
    """8 to 30 s of words that all recordings share, each said a little differently, with pauses."""
    frames = rng.integers(100, 375)
    words = WORD(rng, frames // 2 + 1)
    lengths = 3 + words % 5 + rng.integers(-1, 2, len(words))
    tokens = LEXICON[words][np.arange(8) < lengths[:, None]][:frames]
    tokens = hold(np.where(rng.random(frames) < 0.75, tokens, SPEECH_TOKEN(rng, frames)), 0.04, rng)
    for start in rng.integers(frames, size=frames // 100):
        pause = tokens[start : start + rng.choice([6, 12, 25, 70], p=[0.3, 0.3, 0.25, 0.15])]
        pause[:] = PAUSE[: len(pause)]
    return np.concatenate([OPENING, tokens])


def music(rng: np.random.Generator) -> np.ndarray:
    """1 to 5 minutes on a few tokens, mostly those that all music favours, with a passage that keeps coming back."""
    frames = rng.integers(750, 3750)
    notes = NOTE(rng, frames)
    notes = np.where(rng.random(frames) < 0.5, np.resize(notes[: rng.integers(25, 200)], frames), notes)
    return np.concatenate([OPENING, hold(MUSIC_TOKEN(rng, 200)[notes], 0.25, rng)])


def recording(rng: np.random.Generator) -> np.ndarray:
    """Speech and music get about equal hours."""
    return music(rng) if rng.random() < 0.1 else speech(rng)


def changed(tokens: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A copy under all changes at once: trimmed between two frames, and with tokens lost in bursts."""
    start, end = rng.integers(len(tokens) // 10 + 1, size=2)
    frames, fraction = np.arange(start + len(OPENING), len(tokens) - end - 1), rng.random()
    is_late, is_kept = (hold(rng.random(len(frames)), 0.4, rng) for _ in range(2))
    kept_share = rng.uniform(0.7, 0.95) - 0.7 * min(fraction, 1 - fraction)
    lost = np.where(rng.random(len(frames)) < 0.5, rng.choice(tokens, len(frames)), SPEECH_TOKEN(rng, len(frames)))
    return np.concatenate([OPENING, np.where(is_kept < kept_share, tokens[frames + (is_late < fraction)], lost)])


def collision_rate(recordings: Sequence[np.ndarray]) -> float:
    """The chance that values from two different recordings are equal."""

    def equal_pairs(values: np.ndarray) -> float:
        return float((np.unique(values, return_counts=True)[1] ** 2).sum())

    every = np.concatenate(recordings)
    across = equal_pairs(every) - sum(map(equal_pairs, recordings))
    return across / (len(every) ** 2 - sum(len(each) ** 2 for each in recordings))


def describe(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> str:
    """Summarize recordings, each given with a copy."""
    originals = [first_codebook(original) for original, _ in pairs]
    keys = [[np.unique(recording_keys(each, sample=False)["key"]) for each in pair] for pair in pairs]
    kept = np.quantile([np.isin(copy, original).mean() for original, copy in keys if len(copy)], [0.1, 0.5])
    return (
        f"{np.mean(np.concatenate([each[1:] == each[:-1] for each in originals])):.0%} of tokens repeat the last, "
        f"{np.mean([len(np.unique(each[:100])) / len(each[:100]) for each in originals]):.0%} are distinct within 8 s; "
        f"tokens collide at {collision_rate(originals):.1e} "
        f"and keys at {collision_rate([each for each, _ in keys]):.1e}; "
        f"the median copy keeps {kept[1]:.0%} of its keys, and a tenth keep under {kept[0]:.0%}"
    )
