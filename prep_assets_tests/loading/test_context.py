import pickle
import shutil

import numpy as np
import pytest

from prep_assets import PrepError, open_dataset
from prep_assets.loading import BatchSampler, BlockSampler, Index
from prep_assets_tests.support.site import Site, track

FRAMES = {"song": 450, "cover": 100, "short": 30, "orphan": 60, "itself": 60, "far": 60, "held": 90, "other": 80}
RECORDS = {
    "song": {"artist": "Ann"},
    "cover": {"parent_id": "song", "artist": "Bo"},
    "short": {"artist": "Bo"},
    "orphan": {"parent_id": "held", "artist": "Cy"},
    "itself": {"parent_id": "itself", "artist": ""},
    "far": {"parent_id": "other", "artist": ["Ann", "Di"]},
    "held": {"artist": "Cy"},
}
BOTH = {"cover": "parent", "artist": "artist"}


def fill(site):
    site.tokens(parts=0).tokens(parts=0, bundle="more")
    site.land(0, {"held": track("held", 90)})
    site.land(1, {uid: track(uid, FRAMES[uid]) for uid in RECORDS if uid != "held"})
    site.land(0, {"other": track("other", 80), "song": track("namesake", 70)}, "more")
    site.describe(RECORDS)
    songs = {"bundle": "songs", "parts": "1-"}
    entries = [songs, "more", songs | {"task": "cover"}, songs | {"task": "artist"}]
    site.settings["datasets"]["music"] = {"splits": {"val": [songs | {"parts": "0"}], "tr": entries}}
    site.build()
    return site


@pytest.fixture(scope="module")
def songs(tmp_path_factory):
    return fill(Site(tmp_path_factory.mktemp("songs")))


def source_of(context):
    """Name the track of which a context is a stretch."""
    for uid, frames in FRAMES.items():
        whole = np.hstack(track(uid, frames)).astype(context.dtype)
        if len(context) and context.tobytes() in whole.tobytes():
            return uid
    assert not len(context)
    return None


def sources(rows, epochs=12):
    found = {}
    for row in range(len(rows)):
        drawn = {source_of(rows[Index(row, epoch)]["context"]) for epoch in range(epochs)}
        found.setdefault(rows.meta(row)["id"], set()).update(drawn)
    return {uid: drawn for uid, drawn in found.items() if drawn != {None}}


def test_a_parent_comes_from_the_same_split_and_first_from_the_same_bundle(songs):
    rows = songs.open(context="parent", context_frames=50).filter(task="cover")
    assert sources(rows) == {"cover": {"song"}, "far": {"other"}}
    assert rows.without_context == 5
    assert "7 rows, 5 without context" in repr(rows)


def test_an_artists_context_is_never_the_rows_own_track(songs):
    rows = songs.open(context="artist", context_frames=50).filter(bundle="songs")
    assert sources(rows) == {"song": {"far"}, "far": {"song"}, "cover": {"short"}, "short": {"cover"}}


def test_each_task_may_have_its_own_context(songs):
    rows = songs.open(context=BOTH, context_frames=50)
    assert sources(rows.filter(task="default")) == {}
    assert sources(rows.filter(task="cover")) == {"cover": {"song"}, "far": {"other"}}
    assert sources(rows.filter(task="artist", id=["cover", "far"])) == {"cover": {"short"}, "far": {"song"}}
    assert rows.without_context == 5 + 2


def test_a_report_counts_the_rows_that_are_drawn_without_context(songs):
    rows = songs.open(context=BOTH, context_frames=50)[::-1]
    assert BatchSampler(rows, 4, drop_last=False).report().without_context == 5 + 2
    blocks = BlockSampler(rows, 400, 1, mix_by="task", weights={"default": 0, "cover": 1, "artist": 0}, drop_last=False)
    assert blocks.report().without_context == 5
    assert BatchSampler(songs.open(), 4).report().without_context == 0


def test_relatives_are_the_same_when_few_rows_are_looked_up_at_a_time(songs, lower_limits):
    def drawn():
        rows = songs.open(context=BOTH, context_frames=50)
        return rows.batch([Index(row, epoch) for row in range(len(rows)) for epoch in range(4)])

    whole = drawn()
    lower_limits()
    np.testing.assert_equal(drawn(), whole)


def test_draws_follow_the_seed_and_the_epoch_and_not_the_view(songs):
    def drawn(rows, row):
        return [rows[Index(row, epoch)]["context"].tobytes() for epoch in range(6)]

    rows = songs.open(context="parent", context_frames=20)
    view = pickle.loads(pickle.dumps(rows.filter(id="cover")[1:]))
    assert drawn(rows, 0) == drawn(view, 0) != drawn(songs.open(context="parent", context_frames=20, seed=1), 0)
    assert len(set(drawn(rows, 0))) > 3


def test_batches_and_blocks_hold_what_items_do(songs):
    rows = songs.open(context=BOTH, context_frames=50)
    picks = [Index(row, 3) for row in range(len(rows))]
    batch = rows.batch(picks)
    assert batch["context"].shape == (len(rows), 50, 4)
    assert set(batch["context_lengths"].tolist()) == {0, 30, 50}
    assert (batch["context"][~batch["context_mask"]] == rows.layout["pad_tokens"]).all()
    for pick, context, mask in zip(picks, batch["context"], batch["context_mask"], strict=True):
        np.testing.assert_equal(context[mask], rows[pick]["context"])
    for [block] in BlockSampler(rows, block_size=400, global_batch_size=1):
        packed = rows.pack([block], 400)
        for number, pick in enumerate(block, 1):
            own, item = packed["tokens"][packed["segment_ids"] == number], rows[pick]
            assert len(own) == len(item["context"]) + 1 + len(item["tokens"])
            np.testing.assert_equal(own[: len(item["context"])], item["context"])


def test_a_machine_finds_the_relatives_once(many, tmp_path):
    def drawn(cache):
        return open_dataset(store, "music", context="artist", cache_dir=tmp_path / cache).batch(range(0, 9000, 100))

    store = shutil.copytree(str(many.store), tmp_path / "store")
    first = drawn("cache")
    for metadata in store.glob("bundles/*/shards/*.parquet"):
        metadata.unlink()
    np.testing.assert_equal(drawn("cache"), first)
    with pytest.raises(PrepError, match="is missing"):
        drawn("another")


def test_a_machine_finds_the_relatives_again_when_they_change(any_site, tmp_path, lower_limits):
    def open_rows():
        return site.open(context=BOTH, context_frames=50, cache_dir=tmp_path / "cache")

    site = fill(any_site)
    lower_limits()
    assert sources(open_rows())["short"] == {None, "cover"}
    site.describe({"short": {"artist": "Cy"}})
    site.build()
    assert sources(open_rows())["short"] == {None, "orphan"}
    site.run("takedown", "song", "--bundle", "songs", "--yes")
    site.run("takedown", "song", "--bundle", "more", "--yes")
    assert set().union(*sources(open_rows()).values()) == {None, "orphan", "short", "other"}


def test_a_context_that_no_row_gets_is_a_warning(songs):
    with pytest.warns(UserWarning, match="No row gets a context.*parent_id"):
        songs.open(split="val", context="parent")
    with pytest.warns(UserWarning, match="task 'covers'.*no such row"):
        songs.open(context={"covers": "parent", "artist": "artist"})


@pytest.mark.parametrize(
    "options",
    [{"context": "cover"}, {"context": {}}, {"context_frames": 5}, {"context": "parent", "context_frames": 0}],
)
def test_bad_options_are_refused(songs, options):
    with pytest.raises(PrepError, match="`context"):
        songs.open(**options)
