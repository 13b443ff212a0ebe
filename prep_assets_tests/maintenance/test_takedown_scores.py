"""Takedowns by content, stretch and field, in score tables and at the index."""

import pytest

from prep_assets.store import paths
from prep_assets_tests.release.test_scores import score, values
from prep_assets_tests.support.encoding import talks, wav
from prep_assets_tests.support.maintenance import flip, furnish, holding, traces_of
from prep_assets_tests.support.site import jsonl, track
from prep_assets_tests.support.text import packed
from prep_assets_tests.support.tts import codes, put_clip, put_manifest

SECRET = [b"zebra-secret"]


def warnings_of(site):
    return site.build()["datasets"]["music"]["warnings"]


def test_the_line_of_a_name_that_a_recording_gets_later_goes_when_that_lands(site):
    site.tokens(parts=0).land(0, {"tune": track("tune"), "own": track("own")})
    score(site, "id,asr_text\ntune,zebra-secret\nown,plain\nrenamed,zebra-secret\n")
    site.build()
    site.run("takedown", "tune", "--purge", "--yes")
    site.build("--force")
    site.land(1, {"renamed": track("tune")})
    assert warnings_of(site) == []
    assert values(site.open(), "asr_text") == {"own": "plain"}
    assert not holding(site, SECRET)


def test_the_line_of_a_stretch_goes_and_is_no_unmatched_id(site):
    talks(site, "", manifest=site.path("talks.jsonl")).put("talks/ep1.wav", wav("ep1", 9))
    stretches = [{"audio_filepath": "ep1.wav", "offset": start, "duration": 2} for start in (0, 3, 6)]
    site.put("talks.jsonl", jsonl(stretches))
    lines = (each | {"asr_text": "zebra-secret" if each["offset"] == 3 else "plain"} for each in stretches)
    score(site, jsonl(lines), "asr.jsonl", "talks")
    site.build()
    site.run("takedown", "ep1#t=3,5", "--purge", "--yes", "-j", 1)
    site.put("asr.jsonl", (site.root / "asr.jsonl").read() + b"\n")
    assert warnings_of(site) == []
    assert len(site.open()) == 2
    assert not holding(site, SECRET)


def test_a_row_whose_value_is_only_in_a_score_table_reaches_no_split_and_a_purge_finds_it(site):
    site.tokens(parts=0).land(0, {"own": track("own"), "late": track("late")})
    score(site, "id,speaker,asr_text\nown,bob,plain\n")
    site.build()
    site.run("takedown", "--where", "speaker=anna", "--future")
    site.put("mos.csv", b"id,speaker,asr_text\nown,bob,plain\nlate,anna,zebra-secret\n")
    assert warnings_of(site) == []
    assert set(site.uids()) == {"own"}
    assert not holding(site, SECRET)
    site.run("takedown", "--where", "speaker=anna", "--purge", "--yes")
    assert not holding(site, traces_of("late"))


def test_the_index_keeps_a_value_out_of_a_kind_whose_builds_know_only_names(site, tmp_path_factory):
    furnish(site, "text", tmp_path_factory.getbasetemp())
    site.build()
    before = set(site.uids())
    site.run("takedown", "--where", "source=blog.en.zst", "--future")
    site.put("bundles/sentences/mono/blog.en.zst", packed("blog.en.zst", ["a sentence that came later"]))
    assert site.build()["built"] == 1
    assert set(site.uids()) == before


NAMES_ONLY = b"""
from dataclasses import replace
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets.store.exclusions import Exclusions

class NamesOnly(Tokens):
    def blocks(self, job):
        return super().blocks(replace(job, excluded=Exclusions.of(job.excluded)))
"""


def test_the_index_keeps_a_renamed_recording_out_of_a_kind_whose_builds_know_only_names(site):
    site.put("names_only.py", NAMES_ONLY)
    site.tokens(parts=0, kind="names_only:NamesOnly").land(0, {"tune": track("tune"), "own": track("own")})
    site.build()
    site.run("takedown", "tune")
    site.land(1, {"renamed": track("tune")})
    site.build()
    assert set(site.uids()) == {"own"}


@pytest.mark.parametrize("earlier", [[["anna"], ["vera"]], [["anna", "vera"]]])
def test_a_where_finds_just_its_own_among_the_rows_that_earlier_ones_keep_out(site, earlier):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in ("own", "late", "other")})
    score(site, "id,speaker\nown,bob\n")
    site.build()
    for names in earlier:
        site.run("takedown", *(f"--where=speaker={name}" for name in names), "--future")
    site.put("mos.csv", b"id,speaker\nown,bob\nlate,anna\nother,vera\n")
    site.build()
    assert set(site.uids()) == {"own"}
    assert site.run("takedown", "--where", "speaker=anna", "--json").json["uids"] == ["late"]


def filtered_by_score(site):
    """Of three stretches of anna's recording, one is bob's, and only the first passes the filter."""
    talks(site, "", manifest=site.path("talks.jsonl")).put("talks/ep1.wav", wav("ep1", 9))
    said = {0: "plain", 3: "zebra-secret", 6: "bob's own"}
    site.put(
        "talks.jsonl", jsonl({"id": "ep1", "offset": at, "duration": 2, "text": text} for at, text in said.items())
    )
    score(site, 'id,speaker,mos\nep1,anna,1\n"ep1#t=0,2",cleo,4\n"ep1#t=6,8",bob,\n', bundle="talks")
    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 3}}
    site.build()


def test_a_filtered_row_whose_score_has_the_value_is_purged_too(site):
    filtered_by_score(site)
    site.run("takedown", "--where", "speaker=anna", "--purge", "--yes", "-j", 1)
    assert not holding(site, SECRET) and holding(site, [b"bob's own"]) and len(site.open()) == 1


def test_the_scores_of_an_indexing_that_was_not_published_take_no_other_cut_s_rows(site):
    filtered_by_score(site)
    site.put("talks.jsonl", jsonl({"id": "ep1", "offset": at, "duration": 2} for at in (3, 6)))
    site.put("mos.csv", b'id,speaker,mos\n"ep1#t=3,5",dora,1\n')
    site.build(code=1)
    site.run("takedown", "--where", "speaker=dora", "--future", "-j", 1)
    assert len(site.open()) == 1


def test_the_scores_of_one_cut_take_nothing_of_an_older_cut_with_the_same_index(site):
    def publish(start, speaker, mos):
        site.put("talks.jsonl", jsonl({"id": "ep1", "offset": at, "duration": 2} for at in (0, start)))
        site.put(
            "mos.csv", f'id,speaker,mos\n"ep1#t=0,2",cleo,4\n"ep1#t={start},{start + 2}",{speaker},{mos}\n'.encode()
        )
        site.build()

    talks(site, "", manifest=site.path("talks.jsonl"), scores=["mos.csv"]).put("talks/ep1.wav", wav("ep1", 9))
    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 3}}
    publish(3, "bob", 1)
    publish(6, "anna", 1)
    site.run("takedown", "--where", "speaker=anna", "-j", 1)
    publish(3, "bob", 4)
    assert len(site.open()) == 2


def test_the_scores_of_a_bundle_take_nothing_of_another_that_had_its_name(site):
    def corpus(folder, licence):
        for stem in "ab":
            put_clip(site, stem, codes(folder + stem), folder)
        put_manifest(site, {f"{stem}.wav": {"duration": 0.4} for stem in "ab"}, f"{folder}/train.json")
        site.put(f"{folder}.csv", f"id,licence\na,{licence}\nb,free\n".encode())
        return {"kind": "tts", "path": folder, "metapath": ["train.json"], "buckets": 2, "scores": [f"{folder}.csv"]}

    bundles = [corpus("g", "revoked"), corpus("h", "free")]
    site.settings["datasets"] = {"music": {"bundles": ["*"]}}
    for order in (bundles, bundles[::-1]):
        site.settings["bundles"] = dict(zip(("one", "two"), order, strict=True))
        site.build()
    site.run("takedown", "--where", "licence=revoked", "-j", 1)
    assert len(site.open()) == 3


def licensed(site, licence):
    """Anna's `b` has this licence, and only free rows are kept."""
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "abc"})
    score(site, f"id,speaker,licence\na,anna,free\nb,anna,{licence}\nc,bob,free\n")
    site.settings["datasets"]["music"]["where"] = {"licence": "free"}
    site.build()


def test_a_score_that_has_filtered_a_row_counts_though_an_older_release_kept_it(site):
    licensed(site, "free")
    site.put("mos.csv", (site.root / "mos.csv").read().replace(b"b,anna,free", b"b,anna,revoked"))
    site.build()
    site.run("takedown", "--where", "speaker=anna", "--where", "licence=revoked", "--purge", "--yes", "-j", 1)
    assert not holding(site, traces_of("b")) and site.uids() == ["a", "c"]


def expect_a_purge_to_need_a_forced_build(site):
    command = ("takedown", "--where", "licence=revoked", "--future", "--purge", "--yes", "-j", 1)
    assert "build --force" in site.run(*command, code=1).err and holding(site, traces_of("b"))
    site.build("--force")
    site.run(*command)
    assert not holding(site, traces_of("b"))


@pytest.mark.parametrize(
    "loss", [["gc", "--keep", 1, "--yes"], ["takedown", "c", "--purge", "--yes"]], ids=["gc", "purge"]
)
def test_a_takedown_fails_if_the_scores_of_filtered_rows_are_gone(site, loss):
    licensed(site, "revoked")
    site.run("takedown", "c", "-j", 1)
    site.run(*loss)
    expect_a_purge_to_need_a_forced_build(site)


def test_a_takedown_fails_if_the_scores_of_filtered_rows_are_damaged(site):
    licensed(site, "revoked")
    (scores,) = site.folder.glob("store/datasets/music/index/*.scores.parquet")
    flip(site.store / "datasets/music/index" / scores.name)
    expect_a_purge_to_need_a_forced_build(site)


def test_the_older_scores_of_another_dataset_do_not_hide_a_row(site):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "ab"})
    score(site, "id,speaker,licence\na,anna,revoked\nb,anna,free\n")
    site.settings["datasets"]["older"] = {"bundles": ["songs"]}
    site.build()
    site.put("mos.csv", b"id,speaker,licence\na,anna,free\nb,anna,revoked\n")
    site.land(1, {"c": track("c")})
    site.build("music")
    (site.store / paths.dataset("music").index_cache).delete()  # As a purge does.
    site.run("takedown", "--where", "speaker=anna", "--where", "licence=revoked", "-j", 1)
    assert site.uids() == ["c"]
