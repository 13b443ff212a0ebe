"""Reading from S3, through a proxy that counts what is fetched."""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import numpy as np
import pytest

from prep_assets import PrepError
from prep_assets.backends import Locator
from prep_assets.loading import BatchSampler
from prep_assets_tests.support.maintenance import flip
from prep_assets_tests.support.proxy import proxied
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.site import Site

pytestmark = pytest.mark.servers


@pytest.fixture
def remote(s3_url, s3_endpoint, tmp_path, monkeypatch):
    site = Site(tmp_path / "site", Locator()(s3_url)).tokens(parts=12, tracks=8)
    site.build()
    site.cache = tmp_path / "cache"
    with proxied(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        site.fetches = lambda: Counter(path for _, path in proxy.requests if path.endswith(".npy"))
        yield site


def test_processes_that_share_a_cache_fetch_each_shard_once(remote):
    rows = remote.open(cache_dir=remote.cache)
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        batches = list(pool.map(methodcaller("batch", range(len(rows))), [rows] * 3))
    for batch in batches:
        np.testing.assert_equal(batch, rows.batch(range(len(rows))))
    assert list(remote.fetches().values()) == [1] * 12


def test_a_sampler_fetches_ahead(remote):
    next(iter(BatchSampler(remote.open(cache_dir=remote.cache), 12, shuffle=False)))
    wait_for(lambda: len(remote.fetches()) == 12, "every shard, though no row was read")


def test_a_small_cache_keeps_its_bound_and_a_shard_window_does_not_thrash_it(remote):
    size = sum(entry.size for entry in (remote.store / "bundles/songs/shards").files()) // 2
    rows = remote.open(cache_dir=remote.cache, cache_size=size)
    with pytest.warns(UserWarning, match="shard_window"):
        BatchSampler(rows, 4)
    for batch in BatchSampler(rows, 4, shard_window=1):
        rows.batch(batch)
        assert sum(entry.size for entry in Locator()(remote.cache).files()) <= size
    assert remote.fetches().total() <= 14


def test_a_damaged_copy_is_fetched_again_and_a_damaged_object_is_named(remote):
    expected = remote.open(cache_dir=remote.cache).batch([0])
    cache, shards = Locator()(remote.cache), remote.store / "bundles/songs/shards"
    for name in cache.glob("*.cached"):
        flip(cache / name)
    np.testing.assert_equal(remote.open(cache_dir=remote.cache).batch([0]), expected)

    (name,) = {path.rpartition("/")[2] for path in remote.fetches()}
    flip(shards / name)
    with pytest.raises(PrepError, match=f"{name} is damaged"):
        remote.open(cache_dir=remote.cache / "other")[0]


def test_a_large_split_is_unpacked_beside_its_shards(remote, lower_limits):
    def read(cache):
        view = remote.open(cache_dir=cache).filter(duration=(1, None))
        return view.batch(range(len(view))), [view.meta(row) for row in range(len(view))]

    expected = read(remote.cache / "small")
    lower_limits()
    np.testing.assert_equal(read(remote.cache / "large"), expected)
    assert len(list(remote.cache.glob("large/*.cached"))) >= len(list(remote.cache.glob("small/*.cached"))) + 12
