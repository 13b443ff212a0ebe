"""The index is made and stored a group of parts at a time."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.release import groups
from prep_assets.store import Store
from prep_assets.store.index import read_files
from prep_assets_tests.support.maintenance import clean_build, files_of, result_of, rows_of, truncate
from prep_assets_tests.support.site import Site, track


@pytest.fixture
def grouped(site, monkeypatch):
    """Two bundles, in which every part is a group."""
    monkeypatch.setattr(groups, "GROUP_PARTS", 1)
    site.tokens(parts=3, bundle="covers").tokens(parts=3).settings["datasets"]["music"]["dedupe"] = "content"
    site.build()
    return site


def newest(site):
    store = Store(site.store)
    return store, store.contents(store.release("music"))


def pieces(site):
    return {piece.file for piece in newest(site)[1].splits["tr"].pieces}


def test_a_new_part_writes_its_own_piece_and_reads_no_other_parts_rows(grouped, monkeypatch, tmp_path):
    before, read, get = pieces(grouped), set(), Store.get
    retaken = {f"covers-1-{n}": track(f"new{n}") for n in range(4)}
    grouped.land(1, retaken, "covers")  # It replaces one part, and
    grouped.land(3, {"newer": track("newer")}, "covers")  # this moves every shard of the next bundle along.
    del grouped.settings["datasets"]["music"]["export"]
    with monkeypatch.context() as patch:
        patch.setattr(Store, "get", lambda store, file: read.add(file.path) or get(store, file))
        grouped.build()
    assert (len(pieces(grouped) - before), len(pieces(grouped) & before)) == (2, 5)
    assert sum(path.endswith(".rows.parquet") for path in read) == 3  # With what the replaced part had.
    assert grouped.release_bytes() == clean_build(grouped, tmp_path / "clean").release_bytes()


def test_a_new_part_changes_the_piece_of_a_part_whose_copy_it_holds(grouped, tmp_path):
    grouped.land(3, {"earlier": track("songs-2-0")}, "covers")
    grouped.build()
    assert "songs-2-0" not in grouped.uids()
    assert result_of(grouped) == result_of(clean_build(grouped, tmp_path / "clean"))


@pytest.mark.parametrize("suffix", [".runs.parquet", ".index.parquet", "caches/index.json"])
def test_what_is_damaged_is_not_reused(grouped, tmp_path, suffix):
    for path in files_of(grouped.store):
        if path.startswith("datasets/") and path.endswith(suffix):
            truncate(grouped.store / path)
    grouped.land(3, {"new": track("new")})
    grouped.build()
    assert result_of(grouped) == result_of(clean_build(grouped, tmp_path / "clean"))


def test_names_and_values_that_look_like_sql_stay_text(site):
    name = "x'); DROP TABLE runs; --"
    site.tokens(parts=2, keep_fields=[name]).describe({"songs-0-0": {name: name}, "songs-1-0": {name: name}})
    splits = {name: {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    curation = {"family": [name], "where": {name: name}, "max_rows": {name: 1}}
    site.settings["datasets"]["music"] = {"splits": splits, **curation}
    site.build()
    assert site.explain("songs-1-0")["leaks"][0]["detail"] == f"shares its family ({name}) with songs-0-0 in {name}"


NAMES = st.sampled_from("abcdefgh")
TRACKS = st.dictionaries(NAMES, st.tuples(NAMES, st.sampled_from([100, 400])), min_size=1, max_size=3)
CURATION = st.fixed_dictionaries(
    {},
    optional={
        "dedupe": st.sampled_from([["uid"], ["content", "uid"]]),
        "leakage": st.just("drop"),
        "where": st.just({"duration": {"min": 5}}),
        "max_rows": st.just(3),
    },
)


@settings(max_examples=15)
@given(st.lists(TRACKS, min_size=2, max_size=4), st.dictionaries(NAMES, NAMES), CURATION)
def test_the_result_does_not_depend_on_the_groups(tmp_path_factory, parts, parents, curation):
    site = Site(tmp_path_factory.mktemp("groups")).tokens(parts=0)
    site.land(0, {"held": track("held", 300), "a": track("a", 300)})
    site.land(1, {"kept": track("kept", 300)})
    for number, tracks in enumerate(parts, 2):
        site.land(number, {uid: track(*source) for uid, source in tracks.items()})
    site.describe({uid: {"parent_id": parent} for uid, parent in parents.items()})
    splits = {"val": {"bundle": "songs", "parts": "0,2"}, "tr": {"bundle": "songs", "parts": "1-"}}
    site.settings["datasets"]["music"] = {"splits": splits, **curation}

    results = []
    for size in (1, 2**63):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(groups, "GROUP_PARTS", size)
            site.build("--force")
        store, contents = newest(site)
        marked = [
            sorted(str(row) for rows in read_files(store, files) for row in rows.to_pylist())
            for files in (contents.drops, contents.leaks)
        ]
        results.append((rows_of(site), marked, contents.bundles, contents.steps, contents.checks))
    assert results[0] == results[1]
