import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.similar import find_copies, find_matches, part_keys, search
from prep_assets.similar.confirm import confirm


class Corpus:
    def __init__(self, **parts):
        self.parts, self.reads = parts, 0
        self.keys = {name: part_keys(part) for name, part in parts.items()}.get

    def tokens(self, part, number):
        self.reads += 1
        return self.parts[part][number]

    def matches(self, scratch, new=None):
        new = self.parts if new is None else new
        return sorted(find_matches(self, new, self.parts.keys() - new, scratch=scratch))


def sound(seed, frames=200, vocabulary=2048):
    return np.random.default_rng(seed).integers(vocabulary, size=frames)


def noisy(tokens, lost=0.4, seed=0):
    rng = np.random.default_rng([seed, 1])
    return np.where(rng.random(len(tokens)) < lost, rng.integers(2048, size=len(tokens)), tokens)


def test_a_copy_is_found_with_its_offset_and_score(tmp_path):
    whole = np.stack([sound(1), sound(2)], axis=1).astype("uint16")
    (match,) = Corpus(a=[sound(0), noisy(sound(1))[30:]], b=[whole], c=[]).matches(tmp_path)
    assert match[:3] == (("a", 1), ("b", 0), -30)
    assert match.score == pytest.approx(0.6, abs=0.1)


def test_a_trim_between_two_frames_is_found(tmp_path):
    frames = np.arange(10, 190)
    (match,) = Corpus(a=[sound(1), sound(1)[frames + frames // 3 % 2]]).matches(tmp_path)
    assert match.offset in (10, 11) and match.score > 0.8


@pytest.mark.parametrize("frames", [40, 200, 5000])
def test_a_copy_that_keeps_no_two_neighbouring_tokens_is_found(frames, tmp_path):
    corpus = Corpus(a=[sound(1, frames), np.where(np.arange(frames) % 2, sound(1, frames), sound(2, frames))[3:]])
    assert [match.offset for match in corpus.matches(tmp_path)] == [3]
    assert [copy.offset for copy in find_copies(corpus, "a", [sound(1, frames)])] == [0, 3]


def test_recordings_on_the_same_few_tokens_share_hardly_any_keys():
    keys = part_keys(sound(seed, 2000, vocabulary=60) for seed in range(20))["key"]
    assert len(np.unique(keys)) > 0.99 * len(keys)


def test_every_offset_of_a_pair_is_tried_before_it_is_rejected(tmp_path):
    # Passages in common at other offsets get more votes than the faint copy does.
    original, copy = sound(1, 600), noisy(sound(1, 600), 0.55)
    for number in range(1, 5):
        copy[110 * number : 110 * number + 60] = original[100 * number : 100 * number + 60] = sound(10 + number, 60)
    corpus, tried = Corpus(a=[original, copy]), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "confirm", lambda *given, **named: tried.append(given[2]) or confirm(*given, **named))
        assert [match.offset for match in corpus.matches(tmp_path)] == [0]
    assert tried.index(0) >= 4


def test_a_long_recording_has_no_more_keys_than_a_clip_and_is_found(tmp_path):
    corpus = Corpus(a=[sound(1, 20_000)], b=[noisy(sound(1, 20_000))[5000:]], c=[sound(2)])
    assert len(corpus.keys("a")) <= len(corpus.keys("c"))
    assert [match.offset for match in corpus.matches(tmp_path)] == [5000]


def test_stray_tokens_do_not_hide_a_copy_of_a_long_track_on_few_tokens(tmp_path):
    track = sound(1, 3000, vocabulary=100)
    assert [match.offset for match in Corpus(a=[track, noisy(track)[50:]]).matches(tmp_path)] == [50]


def test_an_excerpt_is_no_duplicate_but_is_found_by_a_query(tmp_path):
    corpus = Corpus(a=[sound(1, 3000), sound(2)], b=[noisy(sound(1, 3000)[700:900])])
    assert not corpus.matches(tmp_path)
    copies = find_copies(corpus, "ab", [sound(1, 3000)])
    assert [(copy.recording, copy.offset) for copy in copies] == [(("a", 0), 0), (("b", 0), 700)]


@pytest.mark.parametrize("run_records", [50, 3000, search.RUN_RECORDS])
def test_queries_that_are_searched_for_together_get_the_copies_that_each_gets_alone(run_records, monkeypatch):
    medley = np.concatenate([sound(1), sound(2)])
    corpus = Corpus(
        a=[sound(1), noisy(sound(2))[9:], sound(7)], b=[], c=[medley, noisy(sound(1), seed=1)[20:], sound(3)[:60]]
    )
    queries = [sound(1), sound(0, 0), sound(2), noisy(sound(1), 0.1)[5:], np.zeros(99, int), medley, sound(3), sound(4)]
    alone = [
        copy._replace(query=number)
        for number, each in enumerate(queries)
        for copy in find_copies(corpus, "abc", [each])
    ]
    assert {copy.query for copy in alone} == {0, 2, 3, 5, 6}
    monkeypatch.setattr(search, "RUN_RECORDS", run_records)
    assert sorted(find_copies(corpus, "abc", queries)) == alone


@pytest.mark.parametrize("queries", [[], [np.zeros(99, int)]])
def test_queries_without_keys_find_nothing(queries):
    assert not list(find_copies(Corpus(a=[sound(1), np.zeros(99, int)]), "a", queries))


def test_the_votes_between_many_queries_and_many_copies_of_one_sound_are_not_all_held(monkeypatch):
    monkeypatch.setattr(search, "RUN_RECORDS", 10_000)
    corpus, peaks = Corpus(few=[sound(1, 60)], many=[sound(1, 60)] * 30), []
    for part in corpus.parts:
        tracemalloc.start()
        found = len(list(find_copies(corpus, [part], [sound(1, 60)] * 20)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found == 600
    assert peaks[1] - peaks[0] < 10e6


def word_in_silence(seed):
    opening, fade = np.repeat(np.arange(7), [1, 1, 1, 3, 1, 4, 1]), np.repeat(np.arange(7, 14), [1, 1, 2, 2, 1, 9, 9])
    return np.concatenate([opening, 20 + sound(seed, 8), fade, 20 + sound(seed + 100, 8), fade])


def same_phrases(seed):
    return np.where(np.arange(200) % 40 < 11, sound(99), sound(seed))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda seed: np.concatenate([sound(99, 110), sound(seed, 90)]), id="one intro"),
        pytest.param(word_in_silence, id="words in silence"),
        pytest.param(same_phrases, id="a few phrases in common"),
        pytest.param(lambda seed: np.zeros(200, int), id="constant"),
        pytest.param(lambda seed: np.arange(200) % 7, id="one short loop"),
        pytest.param(lambda seed: sound(seed, seed), id="short or empty"),
        pytest.param(lambda seed: sound(seed, vocabulary=2), id="two tokens"),
    ],
)
def test_different_recordings_are_kept_apart(make, tmp_path):
    corpus = Corpus(a=[make(seed) for seed in range(12)])
    assert not corpus.matches(tmp_path)
    assert {copy.recording for copy in find_copies(corpus, "a", [make(0)])} <= {("a", 0)}
    assert not confirm(make(1), make(2), 0)


@pytest.mark.parametrize("frames", [190, 210])
def test_a_phrase_in_silence_is_no_copy_of_a_talk_that_holds_it(frames):
    phrase = np.zeros(frames, int)
    phrase[60:110] = sound(1)[60:110]
    assert not confirm(phrase, sound(1), 0)


def test_luck_in_a_small_vocabulary_is_no_match():
    # As in a candidate, the tokens of a few keys agree.
    shared = np.arange(60) % 10 < 2
    pairs = ((sound(seed, 60, 16), sound(seed + 1000, 60, 16)) for seed in range(200))
    assert not any(confirm(one, np.where(shared, one, other), 0) for one, other in pairs)
    assert confirm(sound(0, 60, 16), sound(0, 60, 16), 0) == (0, 1)


def test_a_tiny_vocabulary_has_no_keys():
    assert not len(part_keys([sound(0, vocabulary=4)]))


def test_many_copies_are_chained_at_a_linear_cost(tmp_path):
    corpus = Corpus(a=[sound(1)] * 60)
    pairs = {(match.first.number, match.second.number) for match in corpus.matches(tmp_path)}
    assert pairs >= {(number, number + 1) for number in range(59)}
    assert corpus.reads <= 2 * 60 * search.NEIGHBOURS


def test_a_phrase_in_common_costs_no_read(tmp_path):
    corpus = Corpus(a=[np.concatenate([sound(seed, 20), sound(99, 12), sound(seed + 20, 20)]) for seed in range(9)])
    assert not corpus.matches(tmp_path)
    assert not corpus.reads


@settings(max_examples=8)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2)), max_size=20), st.sets(st.sampled_from("abc")))
def test_new_parts_get_the_matches_of_a_whole_search_however_it_spills(tmp_path_factory, placed, new):
    parts, scratch = {name: [] for name in "abc"}, tmp_path_factory.getbasetemp()
    for number, (name, seed) in enumerate(placed):
        parts[name].append(noisy(sound(seed), 0.2, number)[number:])
    corpus = Corpus(**parts)
    expected = [match for match in corpus.matches(scratch) if {match.first.part, match.second.part} & new]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "RUN_RECORDS", 1000)
        assert corpus.matches(scratch, new) == expected


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(0, 120), st.floats(0, 0.9))
def test_the_verdict_is_the_same_either_way_round(seed, trim, lost):
    one, other = sound(seed), noisy(sound(seed), lost)[trim:]
    found, back = confirm(one, other, trim), confirm(other, one, -trim)
    assert found == (back and (-back.offset, back.score))
