"""What a large split goes through, on a small one: an index in pieces, and limits lowered to fit."""

import multiprocessing
import os
import pickle
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets import PrepError, open_dataset
from prep_assets.backends import Locator
from prep_assets.loading import BatchSampler
from prep_assets.loading.stored import StoredSplit
from prep_assets.store import Store, format, paths
from prep_assets.store.index import read_pieces, shift_shards
from prep_assets_tests.support.site import byte_ids

pytestmark = pytest.mark.filterwarnings("error:Reading is slower", "ignore:.*No row has the lang")


def everything(store, cache, **options):
    rows = open_dataset(store, "music", cache_dir=cache, tokenizer=byte_ids, **options)
    view = rows.filter(duration=(2, None)).filter(tags=["rock"], language="ja")
    shuffled = np.random.default_rng(0).permutation(len(rows)).tolist()
    return {
        "metas": [rows.meta(row) for row in shuffled],
        "batch": rows.batch(shuffled),
        "view": [view.meta(row) for row in range(len(view))],
        "unpickled": pickle.loads(pickle.dumps(view)).batch(range(len(view))),
        "nothing": len(rows.filter(language="xx")),
        "steps": list(BatchSampler(rows, max_seconds=30, weights={"songs": 1, "covers": 2})),
        "state": BatchSampler(view, 2).state_dict()["view"],
    }


@pytest.fixture(scope="module")
def expected(mixed, tmp_path_factory):
    return everything(str(mixed.store), tmp_path_factory.mktemp("unused"))


@pytest.fixture(scope="module")
def pieced(mixed, tmp_path_factory):
    """The same rows in pieces of 25, 0, 25 and 11 rows, with row groups of 10."""
    folder = shutil.copytree(str(mixed.store), tmp_path_factory.mktemp("pieced") / "store")
    store = Store(Locator()(folder))
    release = store.release("music")
    contents = store.contents(release)
    split = contents.splits["tr"]
    whole, home = pa.concat_tables(read_pieces(store, split.pieces)), str(Path(split.pieces[0].file.path).parent)
    split.pieces = []
    for start, count in ((0, 25), (25, 0), (25, 25), (50, 11)):
        first_shard, sink = whole["shard"][start].as_py(), pa.BufferOutputStream()
        rows = whole.slice(start, count)
        pq.write_table(shift_shards(rows, -first_shard) if count else rows, sink, row_group_size=10)
        split.pieces.append(format.IndexPiece(store.put(home, ".parquet", bytes(sink.getvalue())), count, first_shard))
    file = store.put(home, ".json", format.encode(contents))
    store.save(paths.dataset("music").release(2), msgspec.structs.replace(release, number=2, contents=file))
    return str(folder)


@pytest.fixture
def large(pieced, expected, lower_limits):
    lower_limits()
    return pieced


def spoil_metadata(store):
    for file in store.glob("bundles/*/shards/*.parquet"):
        file.write_bytes(b"")


def versions(cache):
    return {path.name: path.stat().st_ino for path in cache.glob("*.cached")}


def used_bytes(cache):
    return sum(path.stat().st_size for path in cache.iterdir())


def test_a_small_release_writes_nothing(pieced, expected, tmp_path):
    np.testing.assert_equal(everything(pieced, tmp_path / "cache"), expected)
    assert not (tmp_path / "cache").exists()
    assert len(expected["view"]) > 2


def test_a_large_one_is_unpacked_once_and_mapped(large, expected, tmp_path):
    np.testing.assert_equal(everything(large, tmp_path), expected)
    first = versions(tmp_path)
    np.testing.assert_equal(everything(large, tmp_path), expected)
    assert versions(tmp_path) == first
    view = open_dataset(large, "music", cache_dir=tmp_path).filter(dataset="songs")
    assert len(view) == 41
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) >= 4


def test_unpacked_metadata_needs_no_more_decoding(large, expected, tmp_path):
    store = shutil.copytree(large, tmp_path / "store")
    rows = open_dataset(store, "music", cache_dir=tmp_path / "cache")
    first = [rows.meta(row) for row in [*range(len(rows))] * 2]
    spoil_metadata(store)
    assert [rows.meta(row) for row in [*range(len(rows))] * 2] == first


def test_metadata_is_unpacked_only_when_it_is_read_often_and_then_serves_a_new_process(mixed, tmp_path, lower_limits):
    def metas(passes):
        rows = open_dataset(store, "music", cache_dir=tmp_path / "cache")
        return [rows.meta(row) for row in [*range(len(rows))] * passes]

    store = shutil.copytree(str(mixed.store), tmp_path / "store")
    lower_limits(but=("_SMALL_ROWS", "_REPEATS"))
    first = metas(1)
    assert not (tmp_path / "cache").exists()
    assert metas(6) == first * 6
    spoil_metadata(store)
    assert metas(1) == first


def test_once_memory_has_proved_too_small_a_shard_is_unpacked_at_its_first_read(mixed, tmp_path, lower_limits):
    store = shutil.copytree(str(mixed.store), tmp_path / "store")
    metas = list(map(mixed.open().meta, range(61)))
    lower_limits(but=("_REPEATS",))
    rows = open_dataset(store, "music", cache_dir=tmp_path / "cache")
    for row in [0, 20] * 4 + [*range(0, 61, 6)]:
        rows.meta(row)
    spoil_metadata(store)
    assert list(map(rows.meta, range(61))) == metas


def test_a_batch_asks_the_disk_for_all_its_rows_before_it_waits_for_one(large, tmp_path, monkeypatch):
    def spy(name):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *arguments: calls.append(name) or real(*arguments))

    rows, calls, picks = open_dataset(large, "music", cache_dir=tmp_path, tokenizer=byte_ids), [], [60, 0, 30]
    first = rows.batch(picks)
    spy("posix_fadvise")
    spy("pread")
    np.testing.assert_equal(rows.batch(picks), first)
    assert calls == (["posix_fadvise"] * 3 + ["pread"] * 3) * 2  # The tokens, and then the text.


def test_a_batch_of_any_size_leaves_no_file_open(large, expected, tmp_path):
    rows, picks = open_dataset(large, "music", cache_dir=tmp_path, tokenizer=byte_ids), [*range(61)] * 3
    first, descriptors = rows.batch(picks), set(os.listdir("/proc/self/fd"))
    np.testing.assert_equal(rows.batch(picks), first)
    assert set(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize(
    "harm",
    [
        Path.unlink,
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.write_bytes(path.read_bytes().replace(b"lala", b"lola")),
    ],
    ids=["evicted", "short", "altered"],
)
def test_unpacked_metadata_that_is_harmed_while_in_use_is_made_again(many, tmp_path, lower_limits, harm):
    picks = np.random.default_rng(0).permutation(11_000)[:500].tolist()
    wanted = many.open(tokenizer=byte_ids, text_length=None).batch(picks)
    lower_limits(but=("_SMALL_ROWS",))
    rows = many.open(cache_dir=tmp_path, tokenizer=byte_ids, text_length=None)
    np.testing.assert_equal(rows.batch(picks), wanted)
    (path,) = tmp_path.glob("*.cached")
    intact = path.read_bytes()
    harm(path)
    np.testing.assert_equal(rows.batch(picks), wanted)
    assert path.read_bytes() == intact


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: data[:-1],
        lambda data, other: b"",
        lambda data, other: bytes(len(data)),
        lambda data, other: b"\xff" * len(data),
        lambda data, other: data.replace(b"verse", b"worse").replace(b"\x01\0\0\0", b"\x02\0\0\0"),
        lambda data, other: other,
    ],
    ids=["short", "empty", "zeros", "ones", "altered", "swapped"],
)
def test_a_damaged_copy_is_made_again(large, expected, tmp_path, damage):
    everything(large, tmp_path)
    intact = {path: path.read_bytes() for path in tmp_path.glob("*.cached")}
    for path, other in zip(intact, [*intact.values()][1:] + [*intact.values()][:1], strict=True):
        path.unlink()
        path.write_bytes(damage(intact[path], other))
    np.testing.assert_equal(everything(large, tmp_path), expected)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.cached")} == intact


def test_a_cache_that_cannot_be_written_only_warns(large, expected, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be written.*cache_dir"):
        np.testing.assert_equal(everything(large, tmp_path / "file" / "cache"), expected)


def test_a_small_cache_keeps_its_bound(large, expected, tmp_path):
    with pytest.warns(UserWarning, match="no room.*cache_size"):
        np.testing.assert_equal(everything(large, tmp_path, cache_size=2500), expected)
    assert 0 < used_bytes(tmp_path) <= 2500


def test_metadata_evicts_only_what_has_lain_unused(large, tmp_path):
    def read_metadata():
        rows = open_dataset(large, "music", cache_dir=tmp_path, cache_size=100_000)
        return [rows.meta(row) for row in range(len(rows))]

    other = tmp_path / f"{'0' * 32}.cached"
    other.write_bytes(bytes(97_000))
    with pytest.warns(UserWarning, match="no room"):
        read_metadata()
    os.utime(other, (time.time() - 7200,) * 2)
    read_metadata()
    assert not other.exists()


def test_processes_and_threads_may_unpack_at_once(large, expected, tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as processes, ThreadPoolExecutor(2) as threads:
        runs = [pool.submit(everything, large, tmp_path) for pool in (processes, processes, threads, threads)]
        for run in runs:
            np.testing.assert_equal(run.result(), expected)
    assert not list(tmp_path.glob("*.part"))


def test_a_filter_that_fails_leaves_nothing_behind(large, tmp_path):
    rows = open_dataset(large, "music", cache_dir=tmp_path)
    before = set(tmp_path.iterdir())
    with pytest.raises(PrepError, match="need numbers"):
        rows.filter(dataset={"min": 1})
    assert set(tmp_path.iterdir()) == before


def test_a_frame_of_a_view_spans_pieces(mixed, large):
    frames = [
        open_dataset(store, "music").filter(duration=(4, None)).to_pandas() for store in (str(mixed.store), large)
    ]
    assert frames[0].equals(frames[1])
    assert frames[1]["uid"].tolist() == frames[1]["id"].tolist() != []
    assert len(open_dataset(large, "music").filter(language="xx").to_pandas(meta=False)) == 0


def test_a_shard_cut_short_while_closed_is_named(large, tmp_path):
    store = shutil.copytree(large, tmp_path / "store")
    rows = open_dataset(store, "music")
    rows.batch(range(len(rows)))
    for shard in store.glob("bundles/*/shards/*.npy"):
        os.truncate(shard, 200)
    with pytest.raises(PrepError, match="cut short"):
        rows.batch([0])


@pytest.mark.parametrize("sequential", [False, True])
def test_without_a_cache_only_the_pieces_asked_for_are_read(mixed, large, tmp_path, sequential):
    folder = shutil.copytree(large, tmp_path / "store")
    store, reference = Store(Locator()(folder)), mixed.open()
    contents = store.contents(store.release("music"))
    (folder / contents.splits["tr"].pieces[2].file.path).unlink()
    rows, wanted = StoredSplit(store, contents, "tr", sequential=sequential), [60, 0, 24, 9, 10, 50]
    assert [rows.meta(row) for row in wanted] == [reference.meta(row) for row in wanted]
    assert [rows.cell("uid", row) for row in wanted] == [reference.meta(row)["id"] for row in wanted]
    tokens = [reference[row]["tokens"].tobytes() for row in wanted]
    assert [rows.array(row).tobytes() for row in wanted] == list(map(bytes, rows.raw(wanted))) == tokens
    with pytest.raises(PrepError, match="is missing"):
        rows.meta(25)
    with pytest.raises(IndexError):
        rows.meta(61)
