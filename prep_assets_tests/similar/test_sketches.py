import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.similar.sketches import SketchIndex, sketch_of
from prep_assets_tests.similar.test_search import noisy, same_phrases, sound, word_in_silence

LONG = sound(1, 3000)


def index_of(*recordings):
    return SketchIndex([sketch_of(each) for each in recordings])


@settings(max_examples=20)
@given(st.integers(0, 9), st.integers(0, 90), st.floats(0, 0.5))
def test_a_changed_copy_is_found_at_its_offset(seed, trim, lost):
    assert index_of(*map(sound, range(10))).find(noisy(sound(seed), lost)[trim:])[:2] == (seed, trim)


@pytest.mark.parametrize(
    ("original", "copy", "offset"),
    [
        pytest.param(LONG, noisy(LONG[700:900]), 700, id="an excerpt"),
        pytest.param(LONG[700:900], noisy(LONG), -700, id="a longer recording"),
        pytest.param(sound(1), np.where(np.arange(200) % 2, sound(1), sound(2))[3:], 3, id="every other token"),
        pytest.param(sound(1, 3000, 100), noisy(sound(1, 3000, 100))[50:], 50, id="few tokens"),
        pytest.param(np.repeat(sound(1), 3), np.repeat(sound(1), 3)[10:], 10, id="repeated frames"),
        pytest.param(sound(1), np.concatenate([np.zeros(300, int), sound(1)]), -300, id="after silence"),
    ],
)
def test_a_copy_is_found(original, copy, offset):
    assert index_of(sound(50), original).find(copy)[:2] == (1, offset)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda seed: np.concatenate([sound(99, 110), sound(seed, 90)]), id="one intro"),
        pytest.param(word_in_silence, id="words in silence"),
        pytest.param(same_phrases, id="a few phrases in common"),
        pytest.param(lambda seed: np.repeat(sound(seed, 25), 3), id="repeated frames"),
        pytest.param(lambda seed: np.resize(sound(seed, 12), 600), id="loops"),
        pytest.param(lambda seed: sound(seed, 60, vocabulary=16), id="a small vocabulary"),
        pytest.param(lambda seed: np.zeros(200, int), id="silence"),
        pytest.param(lambda seed: sound(seed, seed - 20 if seed >= 20 else seed), id="short or empty"),
    ],
)
def test_different_recordings_are_kept_apart(make):
    index = index_of(*map(make, range(20)))
    assert not any(index.find(make(seed)) for seed in range(20, 40))


def test_a_sketch_fits_many_tokens_in_every_frame():
    assert np.bincount(sketch_of(np.arange(2048))).min() >= 16


def test_sketches_without_keys_find_nothing():
    assert not SketchIndex([sketch_of(np.zeros(200, int))]).find(sound(1, 200))
