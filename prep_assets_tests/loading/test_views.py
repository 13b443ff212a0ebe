import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets import PrepError
from prep_assets.loading import BatchSampler
from prep_assets_tests.support.site import track


def ids(rows):
    return [rows.meta(row)["id"] for row in range(len(rows))]


@pytest.mark.parametrize(
    ("conditions", "passes"),
    [
        ({"bundle": "covers"}, lambda meta: meta["id"].startswith("covers")),
        ({"bundle": "songs", "part": (1, 3)}, lambda meta: meta["id"][:7] in ("songs-1", "songs-3")),
        ({"n_tokens": (np.int64(100), 200)}, lambda meta: 100 <= meta["n_tokens"] <= 200),
        ({"audio_quality.score": (0.5, None)}, lambda meta: meta.get("audio_quality", {}).get("score", 0) >= 0.5),
        ({"text": ["verse 1", "verse 2"]}, lambda meta: meta.get("text") in ("verse 1", "verse 2")),
        ({"text": {"missing": "drop"}, "task": "music"}, lambda meta: "text" in meta),
    ],
)
def test_a_filter_takes_any_field(mixed, conditions, passes):
    rows = mixed.open()
    with warnings.catch_warnings(action="error"):
        view = rows.filter(**conditions)
    assert ids(view) == [meta["id"] for meta in map(rows.meta, range(len(rows))) if passes(meta)] != []


def test_a_filter_finds_what_where_does_in_bundles_that_keep_a_field_differently(site):
    site.tokens(parts=0, keep_fields=["quality"]).tokens(parts=0, bundle="more")
    site.land(0, {uid: track(uid) for uid in "ab"})
    site.land(0, {uid: track(uid) for uid in "cd"}, "more")
    site.describe({"a": {"quality": "0.9"}, "b": {"quality": 0.1}})
    site.describe({"c": {"audio_quality": 0.1}, "d": {"audio_quality": 0.8}}, "more")
    site.settings["datasets"]["good"] = {"bundles": "*", "where": {"quality": {"min": 0.5}}}
    site.build()
    assert ids(site.open().filter(quality=(0.5, None))) == site.uids("good") == ["d", "a"]


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"dataset": ["songs", "cover"]}, "the dataset 'cover'. Did you mean 'covers'"),
        ({"bundle": "Songs"}, "Did you mean 'songs'"),
        ({"tags": {"none": ["rokc"]}}, "Did you mean 'rock'"),
        ({"language": ["english", "fi"]}, "the lang 'fi'. Rows have 'en-US', 'ja'"),
        ({"txt": {"any": "a", "missing": "keep"}}, "Did you mean 'text'"),
    ],
)
def test_what_matches_nothing_gets_a_warning_even_from_the_cache(mixed, lower_limits, conditions, message):
    lower_limits()
    for _ in range(2):
        with pytest.warns(UserWarning, match=message):
            view = mixed.open().filter(**conditions)
    with warnings.catch_warnings(action="error"):
        pickle.loads(pickle.dumps(view.filter(duration=(1, None))))


def test_a_pair_of_numbers_is_a_range_and_a_list_is_not(mixed):
    rows = mixed.open()
    assert ids(rows.filter(shard=(0, 2))) == ids(rows.filter(shard=[0, 1, 2])) == ids(rows.filter(shard=(None, 2)))
    assert ids(rows.filter(shard=(0, 2))) != ids(rows.filter(shard=[0, 2]))


def test_a_misspelled_key_of_the_metadata_is_refused(mixed):
    with pytest.raises(PrepError, match="Did you mean 'n_tokens'"):
        mixed.open().filter(n_token=(1, 2))


@settings(max_examples=25)
@given(st.slices(61), st.slices(20))
def test_slices_and_filters_compose_as_on_a_list(mixed, first, second):
    rows = mixed.open()
    view = pickle.loads(pickle.dumps(rows[first].filter(bundle="songs")[second]))
    wanted = [uid for uid in ids(rows)[first] if uid.startswith("songs")][second]
    assert ids(view) == view.to_arrow(meta=False)["uid"].to_pylist() == wanted


def test_a_slice_can_be_sampled(mixed):
    view = mixed.open()[50:10:-2]
    assert sorted(row for rows in BatchSampler(view, 4, shard_window=2) for row in rows) == list(range(20))


@pytest.mark.parametrize("is_large", [True, False])
def test_to_arrow_gives_the_metadata_whatever_its_types(site, lower_limits, is_large):
    if is_large:
        lower_limits()
    site.tokens(parts=0, keep_fields=["views", "odd"]).land(0, {uid: track(uid) for uid in "abc"})
    site.describe({"a": {"views": 1, "odd": "x"}, "b": {"views": 2.5, "odd": [1], "text": "half \ud83d"}})
    site.build()
    rows = site.open()[::-1]
    table = rows.to_arrow()
    assert set(table.column_names) == set(rows.to_pandas().columns)
    assert table.select(["uid", "id", "bundle", "views", "odd", "text"]).to_pydict() == {
        "uid": list("cba"),
        "id": list("cba"),
        "bundle": ["songs"] * 3,
        "views": [None, 2.5, 1],
        "odd": [None, "[1]", "x"],
        "text": [None, "half \\ud83d", None],
    }
    assert len(rows[:0].to_arrow()) == 0
