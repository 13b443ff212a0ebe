import io
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import numpy as np
import pytest

from prep_assets import PrepError
from prep_assets.kinds import kind_named
from prep_assets_tests.support.maintenance import truncate
from prep_assets_tests.support.site import track


def source(rows, row):
    return np.hstack(track(rows.meta(row)["id"], rows.meta(row)["n_tokens"]))


def python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


def test_rows_are_unpadded_and_batches_padded_in_the_order_given(mixed):
    rows = mixed.open()
    assert all(np.array_equal(rows[row]["tokens"], source(rows, row)) for row in range(-1, len(rows)))
    batch = rows.batch([40, 1, 40])
    assert batch["tokens"].shape == (3, 300, 4)
    for tokens, mask, row in zip(batch["tokens"], batch["mask"], (40, 1, 40), strict=True):
        assert np.array_equal(tokens[mask], source(rows, row))
        assert (tokens[~mask] == [4000, 2048, 2048, 2048]).all()
    assert mixed.open(pad_to="longest").batch([1])["tokens"].shape[1] == len(rows[1]["tokens"])
    with pytest.raises(IndexError):
        rows[61]


@pytest.mark.parametrize(
    ("conditions", "passes"),
    [
        ({"dataset": "covers"}, lambda meta: meta["dataset"] == "covers"),
        ({"language": "EN"}, lambda meta: meta.get("text_lang") == "en-US"),
        ({"duration": (4, None)}, lambda meta: meta["end_s"] >= 4),
        ({"tags": ["t3", "t4"]}, lambda meta: meta.get("text") in ("verse 3", "verse 4")),
        ({"quality": (0.5, 0.6), "language": "ja"}, lambda meta: meta.get("text") == "verse 11"),
    ],
)
def test_a_view_has_the_rows_that_pass_and_shares_their_memory(mixed, conditions, passes):
    rows = mixed.open()
    view, wanted = rows.filter(**conditions), [row for row in range(len(rows)) if passes(rows.meta(row))]
    assert [view.meta(row) for row in range(len(view))] == [rows.meta(row) for row in wanted] != []
    assert np.shares_memory(view[0]["tokens"], rows[wanted[0]]["tokens"])
    assert view.to_pandas()["id"].tolist() == [rows.meta(row)["id"] for row in wanted]


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda site: site.open("musik"), "Did you mean 'music'"),
        (lambda site: site.open(split="train"), "no split 'train'"),
        (lambda site: site.open(release=9), "no release 9"),
        (lambda site: site.open(delay=True), "Did you mean 'delays'"),
        (lambda site: site.open().filter(langauge="en"), "Did you mean 'language'"),
        (lambda site: site.open().filter(duration=3), "pair"),
    ],
)
def test_wrong_calls_say_what_would_be_right(mixed, call, told):
    with pytest.raises(PrepError, match=told):
        call(mixed)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_their_parent_does(mixed, method):
    view = mixed.open().filter(dataset="songs").filter(duration=(3, None))
    expected = view.batch(range(9))
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        np.testing.assert_equal(pool.submit(methodcaller("batch", range(9)), view).result(), expected)


def test_a_pickle_refers_to_its_release_and_holds_no_rows(site):
    site.tokens(parts=1, tracks=200).build()
    pickled = pickle.dumps(site.open())
    count = len(site.open())
    site.land(1, {"new": track("new")})
    site.build()
    assert (len(pickled) < 3000, len(pickle.loads(pickled)), len(site.open(release=1))) == (True, count, count)


def test_unpickling_imports_the_kind(mixed):
    imported = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            imported.append(super().find_class(module, name))
            return imported[-1]

    assert len(Recorder(io.BytesIO(pickle.dumps(mixed.open()))).load()) == 61
    assert kind_named("tokens") in imported


def test_more_shards_than_descriptors_and_none_of_the_heavy_imports(site):
    site.tokens(parts=100, tracks=1).build()
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
from prep_assets import open_dataset
from prep_assets.loading import BatchSampler
rows = open_dataset(sys.argv[1], "music")
held = [(rows[row], rows.meta(row)) for batch in BatchSampler(rows, 10) for row in batch]
assert len({meta["id"] for _, meta in held}) == 100
flat = open_dataset(sys.argv[1], "music", audio_offset=5)
assert len(flat.unflatten(flat.pack([[0]], 500)["input_ids"])) == 100
assert not {"dagster", "pandas", "torch", "prep_assets.engine", "prep_assets.release"} & sys.modules.keys()
"""
    python(code, site.store)


@pytest.mark.parametrize("damage", [truncate, methodcaller("delete")])
def test_a_short_or_missing_shard_is_named(any_site, damage):
    any_site.tokens(parts=1).build()
    shards = any_site.store / "bundles/songs/shards"
    (name,) = shards.glob("*.npy")
    damage(shards / name)
    with pytest.raises(PrepError, match=f"{name}.*verify"):
        any_site.open()[0]
