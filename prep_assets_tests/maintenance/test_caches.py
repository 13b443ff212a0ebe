"""Maintenance treats a type of cache that it has never heard of as it does its own."""

import pytest

from prep_assets.store import Store, paths
from prep_assets.store.format import Cache, File
from prep_assets_tests.support.maintenance import flip


class Tallies(Cache):
    by_part: dict[str, list[File]]


@pytest.fixture(params=[paths.bundle("songs"), paths.dataset("music")], ids=["bundle", "dataset"])
def cached(request, site):
    """A cache's document and the file that it names, in a built project."""
    site.tokens(parts=1).build()
    store, path = Store(site.store), request.param.cache("tallies")
    file = store.put(request.param.cached, ".txt", b"what was worked out")
    store.save(path, Tallies({"0": [file]}))
    return [site.store / path, site.store / file.path]


def test_gc_keeps_a_cache_and_its_files_while_its_owner_is_in_the_settings(site, cached):
    site.run("gc", "--yes")
    assert all(each.stat() for each in cached)
    site.settings["bundles"] = {"renamed": site.settings["bundles"]["songs"]}
    site.settings["datasets"] = {}
    site.run("gc", "--yes")
    assert not any(each.stat() for each in cached)


@pytest.mark.parametrize("which", [0, 1], ids=["document", "file"])
def test_damage_is_found_and_repair_removes_the_cache(site, cached, which):
    flip(cached[which])
    (problem,) = site.run("verify", "--deep", "--json", code=1).json["problems"]
    assert site.store / problem["path"] == cached[which]
    site.run("verify", "--deep", "--repair", "-j", 1)
    assert not cached[0].stat()


def test_a_purge_removes_a_cache_that_may_hold_the_uid(site, cached):
    site.run("takedown", "songs-0-0", "--purge", "--yes", "-j", 1)
    assert not any(each.stat() for each in cached)
    assert (site.store / paths.bundle("songs").cache("manifest")).stat()
