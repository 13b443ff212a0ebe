"""Each type of file in a store and its export, cut short or with one bit flipped."""

import re

import pytest

from prep_assets import PrepError
from prep_assets_tests.support.maintenance import flip, result_of, rows_of, truncate

TYPES = [
    *(rf"store/bundles/songs/manifest/{name}" for name in (r"\w+\.jsonl", r"\w+\.msgpack")),
    *(rf"store/bundles/songs/caches/{name}\.json" for name in ("manifest", "screening")),
    r"store/bundles/songs/parts/.*",
    r"store/datasets/music/caches/index\.json",
    r"store/bundles/songs/stages/\w+\.stages\.zip",
    *(rf"store/bundles/songs/shards/\w+\.{name}" for name in ("npy", r"rows\.parquet")),
    *(rf"store/datasets/music/index/\w+\.{name}\.\w+" for name in ("contents", "index", "drops", "leaks")),
    *(rf"store/datasets/music/index/\w+\.splits\.{copy}parquet" for copy in ("", r"copy\.")),
    *(rf"store/datasets/music/{name}" for name in (r"releases/\d+\.json", r"exports/.*", r"settled\.json")),
    *(rf"store/takedowns/{folder}\w+\.json" for folder in ("", "copies/")),
    *(
        rf"(out/1|\.out\.versions/\w+)/{name}"
        for name in ("data_tr.bin", "metas_tr.jsonl", "info_tr.json", "layout.json")
    ),
]


@pytest.fixture
def furnished(any_site):
    """A site with a file of every type, and none that its release does not need."""
    site = any_site.tokens(parts=2)
    site.describe({"songs-1-1": {"original_id": "songs-0-1"}})
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    site.settings["datasets"]["music"] = {
        "splits": splits,
        "where": {"duration": {"min": 4.2}},
        "export": site.path("out"),
    }
    site.run("takedown", "never-seen", "--future")
    site.build()
    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    site.build()
    return site


def pick(site, pattern):
    return site.root / next(e.name for e in site.root.files(recursive=True) if re.fullmatch(pattern, e.name))


@pytest.mark.parametrize("damage", [truncate, flip])
@pytest.mark.parametrize("pattern", TYPES)
def test_damage_is_never_read_as_data_and_is_found_and_mended(furnished, pattern, damage):
    site = furnished
    rows, expected = rows_of(site), result_of(site)
    damage(file := pick(site, pattern))
    try:
        assert rows_of(site) == rows
    except PrepError as error:
        assert file.name in str(error)
    assert "Please report" not in site.run("build", "--json", "-j", 1, code=None).out

    if site.run("verify", "--deep", code=None).code:
        site.run("verify", "--deep", "--repair", "-j", 1)
    site.build()
    assert (rows_of(site), result_of(site)) == (rows, expected)


@pytest.mark.parametrize("damage", [truncate, flip])
def test_verify_names_every_damaged_file(furnished, damage):
    for pattern in TYPES:
        whole = (file := pick(furnished, pattern)).read()
        damage(file)
        problems = furnished.run("verify", *["--deep"] * (damage is flip), "--json", code=1).json["problems"]
        assert [each["path"].rpartition("/")[2] for each in problems] == [file.name], pattern
        file.write(whole)
    furnished.run("verify", "--deep")
