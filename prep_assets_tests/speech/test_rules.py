"""The rules that turn what models say into rows."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.speech import pauses, turns
from prep_assets.speech.activity import FRAME_S
from prep_assets.speech.transcripts import char_error_rate, judged
from prep_assets.speech.whisper import Heard


def likely(*runs):
    """Each run is a probability and its seconds."""
    return np.concatenate([np.full(round(seconds / FRAME_S), value, np.float32) for value, seconds in runs])


def cut(probabilities, min_s=1, max_s=30):
    return pauses.utterances(probabilities, len(probabilities) * FRAME_S, min_s, max_s)


TALKS = st.lists(st.tuples(st.floats(0.5, 50), st.floats(0.1, 3)), min_size=1, max_size=12)


@given(TALKS, st.floats(1.5, 40))
def test_rows_are_in_order_hold_all_clear_speech_and_fit(talk, max_s):
    probabilities = likely(*(run for speech, pause in talk for run in ((1, speech), (0, pause))))
    rows = cut(probabilities, max_s=max_s)
    assert all(0 <= start < end <= start + max_s + 1e-6 for start, end in rows)
    assert all(end <= start + 1e-9 for (_, end), (start, _) in pairwise(rows))
    times = (np.flatnonzero(probabilities) + 0.25) * FRAME_S
    assert np.logical_or.reduce([(start <= times) & (times <= end) for start, end in rows]).all()


@given(st.lists(st.tuples(st.floats(0.5, 4), st.floats(0.1, 1)), min_size=1, max_size=30))
def test_no_cut_falls_in_speech_where_a_pause_would_do(talk):
    probabilities = likely((0, 1), *(run for speech, pause in talk for run in ((1, speech), (0, pause))), (0, 1))
    assert not any(probabilities[int(bound / FRAME_S)] for row in cut(probabilities, max_s=5) for bound in row)


def test_speech_without_a_pause_is_cut_where_it_is_least_likely():
    assert cut(likely((1, 17), (0.6, 0.1), (1, 20)))[0][1] == pytest.approx(17.05, abs=0.05)


def test_what_only_nearly_passes_for_speech_makes_no_row_and_lengthens_none():
    assert cut(likely((0, 1), (0.9, 3), (0, 1))) == []
    assert cut(likely((0, 1), (0.9, 1), (1, 0.2), (0.9, 1), (0, 1))) == []
    (row,) = cut(likely((1, 2), (0, 0.5), (0.9, 0.4), (0, 0.5), (1, 2), (0, 0.5), (0.9, 2)))
    assert row == pytest.approx((0, 5.6), abs=0.06)


@given(st.integers(1, 4), st.integers(0, 99))
def test_voices_are_numbered_as_they_are_first_heard(count, seed):
    rng = np.random.default_rng(seed)
    means, truth = rng.random((count, 256)) ** 8, [*range(count), *rng.integers(count, size=30)]
    lengths = [3] * count + list(rng.uniform(0.3, 6, 30))
    phrases = [
        turns.Phrase(10 * place, 10 * place + seconds, turns.unit(means[voice] + rng.random(256) ** 8 / 3))
        for place, (voice, seconds) in enumerate(zip(truth, lengths, strict=True))
    ]
    assert turns.speakers_of(phrases, 0.82) == truth


def test_two_voices_never_share_a_number():
    phrases = [turns.Phrase(3, 3.4, None), turns.Phrase(3.4, 4, None), turns.Phrase(9, 9.1, None)]
    assert turns.lasting_numbers(phrases, [0, 1, 0]) == [4, 3]


def test_a_guest_who_says_one_short_sentence_is_a_speaker():
    host, guest = np.eye(256, dtype=np.float32)[:2]
    phrases = [turns.Phrase(0, 9, host), turns.Phrase(10, 11.2, guest), turns.Phrase(12, 20, host)]
    assert turns.speakers_of(phrases, 0.82) == [0, 1, 0]


@pytest.mark.parametrize(
    ("text", "is_kept"),
    [
        ("No, no, no, no, no. That is very, very, very far.", True),
        ("I think that I think that it is so.", True),
        ("Thank you, " * 4 + "so much. " + "I don't know. " * 4, True),
        ("and then " * 9, False),
        ("谢谢观看" * 15, False),
        (" ".join(map(str, range(200))), False),
    ],
)
def test_only_what_nobody_would_say_is_a_loop(text, is_kept):
    assert (judged([(Heard(text, "en", -1, 10, 0), 8)])[1] is None) == is_kept


@pytest.mark.parametrize(
    ("text", "heard", "rate"),
    [("Don’t STOP, now!", "don't stop now", 0), ("abcd", "abxd", 0.25), ("abcd", "", 1), ("नमस्ते", "नमस्ता", 0.167)],
)
def test_the_error_rate_counts_letters_and_not_their_case_or_punctuation(text, heard, rate):
    assert char_error_rate(text, heard) == rate
