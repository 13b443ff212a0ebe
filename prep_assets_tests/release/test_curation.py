import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets_tests.support.site import Site, track

BY_PART = {
    "bundles": None,
    "splits": {"val": [{"bundle": "songs", "parts": "0"}], "tr": [{"bundle": "songs", "parts": "1-"}]},
}


@pytest.fixture
def music(site):
    site.tokens(parts=0)
    site.land(0, {uid: track(uid) for uid in "abc"})
    site.land(1, {uid: track(uid) for uid in "def"} | {"g": track("g", 400)})
    return site.settings["datasets"]["music"]


def only_drop(site, uid):
    [drop] = site.explain(uid)["drops"]
    return drop["reason"], drop["detail"]


def leakage(report):
    return next(check for check in report["datasets"]["music"]["checks"] if check["name"] == "leakage")


def test_across_bundles_copies_are_kept_until_dedupe_is_asked_for(site, music):
    site.tokens(parts=0, bundle="uploads").land(0, {"a": track("other"), "again": track("b")}, "uploads")
    site.build()
    assert site.uids()[-2:] == ["a", "again"]
    music["dedupe"] = "uid"
    assert site.build()["built"] == 0
    assert site.uids()[-2:] == ["g", "again"]
    music["dedupe"] = ["uid", "content"]
    site.build()
    assert only_drop(site, "again") == ("duplicate", "same content as b (bundle songs, part 0)")
    assert only_drop(site, "a") == ("duplicate", "same uid as a (bundle songs, part 0)")
    assert site.run("explain", "music", "a", "--bundle", "songs", "--json").json["drops"] == []


def test_copies_are_found_however_they_were_typed_or_cut(site, music):
    site.land(2, {"h": tuple(array.astype("int64") for array in track("a"))})
    site.describe({"h": {"text_segments": [{"start_s": 1, "end_s": 3}]}})
    music["dedupe"] = "content"
    site.build()
    assert only_drop(site, "h")[0] == "duplicate"


def test_overlapping_ranges_give_each_row_once(site, music):
    music |= {"bundles": None, "splits": {"tr": [{"bundle": "songs", "parts": 1}, "songs"]}}
    site.build()
    assert site.uids() == list("defggabc")


def test_leakage_is_reported_dropped_or_fatal(site, music):
    site.land(2, {"a": track("remaster"), "reupload": track("b")})
    site.describe({"d": {"original_id": "c"}, "b": {"parent_id": 7}, "e": {"original_id": "7"}})
    site.describe({"c": {"parent_id": ""}, "f": {"parent_id": ""}})
    music |= BY_PART
    assert "warning: leakage: 2 training rows" in site.run("build").err
    assert site.uids(split="tr") == list("defgg")
    assert only_drop(site, "reupload") == ("leakage", "shares its content with b in val")
    assert {leak["uid"] for leak in site.explain("b")["leaks_into"]} == {"e", "reupload"}

    music["leakage"] = "report"
    result = site.run("build", "--json")
    assert not leakage(result.json)["passed"]
    assert "warning: leakage: 4 training rows" in site.run("build").err

    music["leakage"] = "fail"
    assert "d shares its family (original_id) with c in val" in site.run("build", code=1).err

    music["leakage"] = "drop"
    assert leakage(site.build())["passed"]
    assert (site.uids(split="tr"), site.uids(split="val")) == (list("fgg"), list("abc"))
    assert only_drop(site, "reupload") == ("leakage", "shares its content with b in val")
    assert only_drop(site, "a") == ("leakage", "shares its uid with a in val")


def test_by_default_the_original_of_a_held_out_cover_is_only_reported(site, music):
    site.describe({"a": {"original_id": "d"}})
    music |= BY_PART
    assert not leakage(site.build())["passed"]
    assert "d" in site.uids(split="tr")


def test_a_leak_that_is_only_reported_is_explained(site, music):
    site.describe({"g": {"original_id": "a"}})
    music |= BY_PART
    site.build()
    told, detail = site.explain("g"), "shares its family (original_id) with a in val"
    assert (len(told["rows"]), told["drops"]) == (2, [])
    assert [(leak["split"], leak["detail"]) for leak in told["leaks"]] == [("tr", detail)] * 2
    assert detail in site.run("explain", "music", "g").out
    assert site.explain("d")["leaks"] == []


def test_leaks_are_followed_through_parents_and_copies_but_not_through_artists(site, music):
    site.land(2, {"copy": track("f"), "other": track("other")})
    site.describe({"d": {"parent_id": "a", "artist": "Nina"}, "e": {"parent_id": "d"}, "other": {"artist": "Nina"}})
    site.describe({"copy": {"parent_id": "e"}})
    music |= BY_PART | {"leakage": "drop", "dedupe": "content", "family": ["parent_id", "artist"]}
    site.build()
    assert site.uids(split="tr") == ["g", "g", "other"]
    assert only_drop(site, "e")[1] == "shares its family (parent_id) with d, which is linked to a in val"
    assert only_drop(site, "f")[1] == "shares its content with copy, which is linked to a in val"


def test_dedupe_does_not_hide_the_held_out_song_that_a_cover_names(site, music):
    site.land(0, {"a": track("a"), "again": track("a")})
    site.describe({"d": {"original_id": "again"}})
    music |= BY_PART | {"leakage": "drop", "dedupe": "content"}
    site.build()
    assert (site.uids(split="val"), only_drop(site, "d")[0]) == (["a"], "leakage")


def test_a_leak_that_a_cap_removes_stops_nothing(site, music):
    music |= BY_PART | {"leakage": "fail", "max_rows": 1}
    site.build()
    site.describe({min(set("def") - set(site.uids(split="tr"))): {"original_id": "a"}})
    assert leakage(site.build())["passed"]


@pytest.mark.parametrize(("first", "second", "held_out"), [("val", "pretrain", None), ("one", "two", "one")])
def test_training_splits_of_other_names_are_checked(site, music, first, second, held_out):
    site.describe({"d": {"original_id": "a"}})
    splits = dict(zip((first, second), BY_PART["splits"].values(), strict=True))
    music |= {"bundles": None, "splits": splits, "held_out": held_out}
    assert f"d shares its family (original_id) with a in {first}" in leakage(site.build())["detail"]


def test_the_family_is_configurable(site, music):
    site.describe({"a": {"artist": "Nina"}, "d": {"artist": "Nina"}, "e": {"original_id": "a"}})
    music |= BY_PART | {"leakage": "drop", "family": "artist"}
    site.build()
    assert site.uids(split="tr") == list("efgg")


def test_fractions_keep_families_together_and_never_move_a_row(site, music):
    def placed():
        site.build()
        return {uid: split for split in ("val", "tr") for uid in site.uids(split=split)}

    music["fractions"] = {"tr": 0.75, "val": 0.25}
    site.land(2, {f"song{n}": track(f"song{n}", 30) for n in range(300)})
    before = placed()
    assert 55 < list(before.values()).count("val") < 100
    site.land(3, {f"cover{n}": track(f"cover{n}", 30) for n in range(300)})
    site.describe({f"cover{n}": {"original_id": f"song{n}"} for n in range(300)})
    music["fractions"] = {"val": 0.25, "tr": 0.75}
    assert placed() == before | {f"cover{n}": before[f"song{n}"] for n in range(300)}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"quality": {"min": 0.5}}, "ab"),
        ({"quality": {"min": 0.6, "missing": "keep"}}, "adefgg"),
        ({"audio_quality.score": {"max": 0.5}}, "bc"),
        ({"language": "en"}, "ab"),
        ({"lang": ["no", "en-gb"]}, "bc"),
        ({"duration": {"min": 4.5}}, "g"),
        ({"tags": {"any": "rock", "none": "live"}}, "b"),
        ({"tags": {"all": ["rock", "live"]}}, "a"),
        ({"tags": {"none": ["rock"]}}, "cdefgg"),
        ({"tags": {"any": "live", "missing": "keep"}}, "acdefgg"),
        ({"language": ["en", "no"], "lang": {"none": "en"}}, "c"),
        ({"artist": "__import__('os')", "lang": "no"}, "c"),
    ],
)
def test_a_filter_publishes_a_release_and_builds_nothing(site, music, where, kept):
    site.describe(
        {
            "a": {"lang": "EN", "tags": ["Rock", "live"], "audio_quality": {"score": "0.9"}},
            "b": {"lang": "en_GB", "tags": "rock", "audio_quality": {"score": 0.5}},
            "c": {"lang": "no", "tags": [], "audio_quality": {"score": 0.1}, "artist": "__import__('os')"},
        }
    )
    site.build()
    music["where"] = where
    report = site.build()
    assert (report["built"], report["datasets"]["music"]["release"]) == (0, 2)
    assert site.uids() == list(kept)
    assert sum(step["filtered"] for step in report["datasets"]["music"]["steps"]) == 8 - len(kept)
    assert only_drop(site, min(set("abcd") - set(kept)))[0] == "filtered"


def test_any_kept_key_can_be_filtered_and_a_bad_value_costs_its_own_row(site, music):
    site.settings["bundles"]["songs"]["keep_fields"] = ["quality", "language", "content", "meta", "start"]
    fields = {"quality": " 0.9", "language": "en", "content": "music", "meta": True, "start": 1999}
    site.describe({"a": fields, "b": fields | {"quality": "n/a"}, "c": fields | {"content": ["speech", "noise"]}})
    site.describe({"d": fields | {"audio_quality": 0.7}, "e": {"audio_quality": 0.25}})
    music["where"] = fields | {"quality": {"min": 0.5}}
    site.build()
    assert site.uids() == ["a", "d"]
    assert [only_drop(site, uid)[1] for uid in "bcef"] == [
        "quality is n/a; wanted at least 0.5",
        "content is speech, noise; wanted any of [music]",
        "quality is 0.25; wanted at least 0.5",
        "quality is missing; wanted at least 0.5",
    ]


def test_a_long_list_is_not_repeated_in_every_drop(site, music):
    music["where"] = {"id": {"none": ["a", *range(1000)]}}
    site.build()
    assert only_drop(site, "a")[1] == "uid is a; wanted none of [a, 0, 1, 2, 3 and 996 more]"


@pytest.mark.parametrize(
    ("curation", "code", "message"),
    [
        ({"where": {"qualty": {"min": 0.5}}}, 2, "no row has 'qualty'. Did you mean 'quality'?"),
        ({"where": {"quality": ">= 0.5"}}, 2, "write {min: 0.5}"),
        ({"where": {"artist": {"min": 1}}}, 2, "need numbers, but 'artist' has text, like 'Nina'"),
        ({"where": {"lang": "fra"}}, 1, "such as a: lang is en; wanted any of [fra]"),
        ({"where": {"lang": "en", "artist": "Nina"}}, 1, "such as b: lang is missing"),
        ({"family": "artsit"}, 2, "`family`: no row has 'artsit'"),
        (BY_PART | {"held_out": "vall"}, 2, "there is no split 'vall'. Did you mean 'val'?"),
        ({"max_rows": {"train": 1}}, 2, "there is no split 'train'"),
    ],
)
def test_a_mistake_is_named(site, music, curation, code, message):
    site.describe({"a": {"lang": "en"}, "b": {"artist": "Nina"}})
    music |= curation
    assert message in site.run("build", "-j", 1, code=code).err


def test_explaining_what_cannot_be_a_uid(site, music):
    site.build()
    assert "No part in release 1" in site.run("explain", "music", "caf\udce9", code=1).err


def test_caps_take_a_uniform_seeded_sample_of_training_rows(site, music):
    for part in range(1, 5):
        site.land(part, {f"{part}-{n}": track(f"{part}-{n}", 90) for n in range(200)})
    music |= BY_PART | {"max_rows": 400}
    site.build()
    sample = site.uids(split="tr")
    assert (len(sample), len(site.uids(split="val"))) == (400, 3)
    assert all(75 < sum(uid[0] == part for uid in sample) < 125 for part in "1234")
    site.settings["seed"] = 1
    assert site.build()["built"] == 0
    assert site.uids(split="tr") != sample
    music |= {"max_rows": {"val": 2}, "max_hours": 0.1}
    splits = site.build()["datasets"]["music"]["splits"]
    assert (splits["val"]["rows"], splits["tr"]["rows"]) == (2, 100)


TRACKS = st.dictionaries(st.sampled_from("abcdefgh"), st.tuples(st.sampled_from("xyz"), st.sampled_from([5, 60, 310])))


@settings(max_examples=25)
@given(parts=st.lists(TRACKS, min_size=1, max_size=3), dedupe=st.booleans(), cap=st.none() | st.integers(1, 4))
def test_every_uid_is_kept_or_dropped_whatever_the_curation(tmp_path_factory, parts, dedupe, cap):
    site = Site(tmp_path_factory.mktemp("site")).tokens(parts=2, tracks=1)
    for number, tracks in enumerate(parts, 2):
        site.land(number, {uid: track(*made) for uid, made in tracks.items()})
    curation = {"dedupe": ["content"] * dedupe, "max_rows": cap, "leakage": "drop", "export": None}
    site.settings["datasets"]["music"] |= BY_PART | curation
    uids = site.build()["datasets"]["music"]["bundles"]["songs"]["uids"]
    assert uids["seen"] == 2 + sum(map(len, parts)) == uids["kept"] + sum(uids["dropped"].values())
    assert uids["kept"] == len({*site.uids(split="tr"), *site.uids(split="val")})
