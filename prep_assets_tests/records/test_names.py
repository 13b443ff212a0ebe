import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.records.names import AmbiguousNameError, Names, Target, leaf_of, spellings, split_stretch
from prep_assets.records.record import Stretch

FILES = ["take1.npy", "take1.1.npy", "001.npy", "p1/001.npy", "p1/002.npy", "p2/002.npy", "p2/x.wav", "p2/x.flac"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("take1.1", ["take1.1.npy"]),
        ("take1.1.WAV", ["take1.1.npy"]),
        ("take1.2", []),
        ("/corpus/wavs/take1.wav", ["take1.npy"]),
        ("C:\\corpus\\p1\\001.wav", ["p1/001.npy"]),
        ("s3://bucket/p2/002.wav", ["p2/002.npy"]),
        ("p2/001.wav", []),
        ("p3/002.wav", []),
        ("001", ["001.npy"]),
        ("002", ["p1/002.npy", "p2/002.npy"]),
        ("x.flac", ["p2/x.flac"]),
        ("x", ["p2/x.flac", "p2/x.wav"]),
    ],
)
def test_a_name_matches_the_files_that_it_may_mean(written, expected):
    assert Names(FILES).matches(written) == expected


def test_a_uid_means_itself_before_any_id_and_an_id_may_mean_a_stretch():
    first, second = Target("ep", Stretch(1, 2)), Target("ep", Stretch(3, 4))
    ids = [("utt1", first), ("7", second), ("show", first), ("show", second), ("x", first)]
    names = Names(["ep", "7", "a/x", "cut#t=1,2"], ids)
    found = {name: names.find(name) for name in ("utt1", "7", "show", "cut#t=1,2", "ep.wav#t=1,2", "none")}
    assert list(found.values()) == [first, Target("7"), Target("ep"), Target("cut#t=1,2"), first, None]
    with pytest.raises(AmbiguousNameError, match="'x' may mean a/x, ep#t=1,2"):
        names.find("x")


STEP = st.text("abé7", min_size=1, max_size=2) | st.sampled_from(["take.1", "song.mp3"])


@given(
    st.lists(STEP, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "/elsewhere/", "D:/corpus/"]),
    st.sampled_from([".wav", ".FLAC"]),
    st.sampled_from(["NFC", "NFD"]),
    st.sampled_from("/\\"),
)
def test_both_forms_of_the_rule_find_a_uid_by_any_path_of_its_file(uid, above, extension, form, slash):
    name = unicodedata.normalize(form, above + uid + extension).replace("/", slash)
    assert uid in spellings(name)
    assert Names([uid, "other"], leaves={leaf_of(name)}).find(name) == Target(uid)


@given(st.integers(0, 10**6), st.none() | st.integers(0, 10**6))
def test_a_stretch_is_read_as_it_is_printed(start, end):
    target = Target("a#b", Stretch(start / 100, None if end is None else end / 100))
    assert split_stretch(str(target)) == target
