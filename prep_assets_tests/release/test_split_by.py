"""`split_by`, and stretches of one recording, which leak only if they overlap."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets_tests.support import tts
from prep_assets_tests.support.maintenance import clean_build, holding
from prep_assets_tests.support.recordings import clip, talks, tokens_of
from prep_assets_tests.support.similar import reupload, song
from prep_assets_tests.support.site import Site, jsonl, npz, track

HALVES = {"bundles": "*", "fractions": {"tr": 0.5, "val": 0.5}, "split_by": "speaker", "leakage": "fail"}
BY_NAME = {
    "splits": {
        "tr": {"bundle": "*", "where": {"speaker": {"none": "vera"}}},
        "val": {"bundle": "*", "where": {"speaker": "vera"}},
    },
    "leakage": "drop",
}


def cut(site, turns, bundle="songs", part=0, tracks=None, **fields):
    """Land recordings of 20 s. `turns` gives each uid its stretches, as (start, end, speaker)."""
    site.tokens(parts=0, bundle=bundle, keep_fields=["speaker"])
    site.land(part, {uid: song(uid) for uid in turns} | (tracks or {}), bundle)
    stretches = site.__dict__.setdefault("stretches", {}).setdefault(bundle, {})
    for uid, own in turns.items():
        timed = [{"offset": start, "duration": end - start, "speaker": who} for start, end, who in own]
        stretches[uid] = [{"id": uid, **each, **fields} for each in timed]
    whole = [record for uid, record in site.records[bundle].items() if uid not in stretches]
    site.put(f"manifests/{bundle}.jsonl", jsonl([*whole, *(each for own in stretches.values() for each in own)]))
    return site


def build(site, dataset, **changes):
    site.settings["datasets"]["music"] = dataset | changes
    return site.build()["datasets"]["music"]


def refusal(site, dataset, code, **changes):
    site.settings["datasets"]["music"] = dataset | changes
    return " ".join(site.run("build", "-j", 1, code=code).err.split())


def listed(site, split, *keys):
    rows = site.open(split=split)
    return [tuple(rows.meta(row).get(key) for key in keys or ("id", "start_s")) for row in range(len(rows))]


def leaks(site, uid):
    return {drop["detail"] for drop in site.explain(uid)["drops"] if drop["reason"] == "leakage"}


def split_of_speakers(site):
    train, val = ({who for (who,) in listed(site, split, "speaker")} for split in ("tr", "val"))
    assert train and val and not train & val
    return dict.fromkeys(train, "tr") | dict.fromkeys(val, "val")


def conversation(first=0):
    return [(2 * n, 2 * n + 2, f"s{first + n}") for n in range(10)]


def test_a_speaker_has_one_split_in_every_part_and_bundle_and_new_data_moves_nobody(site, tmp_path):
    cut(site, {"a": conversation()[:9]}, original_id="show")
    assert build(site, HALVES)["rows"] == 9
    before = split_of_speakers(site)
    cut(site, {"a": conversation()}, original_id="show")
    cut(site, {"b": conversation(5)}, part=1)
    cut(site, {"again": conversation()}, "copies", tracks={"again": song("a")})
    report = build(site, HALVES)
    assert (report["rows"], report["warnings"]) == (30, [])
    assert split_of_speakers(site).items() > before.items()
    assert site.release_bytes() == clean_build(site, tmp_path / "clean").release_bytes()


def test_a_corrected_speaker_that_moves_a_row_is_a_leak_between_releases(site):
    turns = conversation()
    build(cut(site, {"a": turns}), HALVES)
    splits = split_of_speakers(site)
    trained, held = (min(who for who in splits if splits[who] == split) for split in ("tr", "val"))
    cut(site, {"a": [(start, end, held if who == trained else who) for start, end, who in turns]})
    assert "join a held-out split with their speaker: a from tr to val" in refusal(site, HALVES, 1)
    assert build(site, HALVES, split_by="start_s")["warnings"] == []


def test_a_takedown_moves_no_speaker(site):
    build(cut(site, {"a": conversation(), "b": conversation()}), HALVES)
    before = split_of_speakers(site)
    site.run("takedown", "a")
    assert build(site, HALVES, max_rows=100)["rows"] == 10
    assert split_of_speakers(site) == before


def test_split_by_wins_over_a_family_and_the_leak_is_found(site):
    cut(site, {"a": conversation()})
    cut(site, {"cover": conversation()}, part=1, parent_id="a")
    assert "10 training rows leak" in refusal(site, HALVES, 1)
    build(site, HALVES, leakage="report")
    assert {leak["detail"] for leak in site.explain("cover")["leaks"]} == {
        "shares its family (parent_id) with a#t=0,2 in val"
    }


def test_any_field_will_do_however_it_is_spelled(site):
    codes = ["en", "de", "fr", "es", "it", "nl"]
    site.tokens(parts=0).land(0, {uid: track(uid) for code in codes for uid in (code, code.upper())})
    site.describe({uid: {"lang": uid} for uid in site.records["songs"]})
    build(site, HALVES, split_by="language")
    train, val = ({uid.lower() for uid in site.uids(split=split)} for split in ("tr", "val"))
    assert not train & val


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "the bundle 'plain' has rows with no 'speaker', such as of 'plain-0-0'"),
        ({"split_by": "qualty"}, "Did you mean 'quality'?"),
        ({"split_by": "tags"}, "'plain' has rows with several values of 'tags'"),
        ({"fractions": None}, "`split_by` says how `fractions` divides rows"),
    ],
)
def test_a_row_without_one_value_is_an_error(site, changes, message):
    cut(site, {"a": conversation()}).tokens(parts=1, tracks=1, bundle="plain")
    site.describe({"plain-0-0": {"tags": ["one", "two"]}}, "plain")
    assert message in refusal(site, HALVES, 2, **changes)
    assert build(site, HALVES, where={"speaker": {"missing": "drop"}})["rows"] == 10


def test_windows_of_a_whole_recording_leak_wherever_they_lie(site):
    cut(site, {"a": [(0, 2, "vera"), (2, 4, "tom")]}, tracks={"whole": song("a")})
    build(site, BY_NAME)
    assert listed(site, "tr") == [("a", 2)]
    assert leaks(site, "whole") == {"shares its content with a#t=0,2 in val"}


SPANS = st.tuples(st.integers(0, 14), st.integers(1, 6), st.sampled_from(["vera", "tom"]), st.sampled_from("ab"))


@settings(max_examples=8)
@given(st.lists(SPANS, max_size=10, unique_by=lambda span: (span[0], span[3])))
def test_only_stretches_that_overlap_are_dropped_in_copies_too(tmp_path_factory, spans):
    site, spans = Site(tmp_path_factory.mktemp("site")), [*spans, (15, 1, "vera", "a"), (15, 3, "tom", "b")]
    turns = {uid: [(at, at + length, who) for at, length, who, own in spans if own == uid] for uid in "ab"}
    build(cut(site, turns | {"other": [(0, 9, "tom")]}, tracks={"b": song("a")}), BY_NAME)
    held = {second for at, length, who, _ in spans if who == "vera" for second in range(at, at + length)}
    clear = {(uid, at) for at, length, _, uid in spans if held.isdisjoint(range(at, at + length))}
    assert set(listed(site, "tr")) == {("other", 0), *clear}


def test_an_overlap_is_explained_from_both_sides(site):
    cut(site, {"a": [(0, 3, "vera"), (2.2, 5, "tom"), (4, 8, "tom"), (10, 12, "vera")]})
    assert "1 training rows leak from a held-out split: a#t=2.2,5 shares 2.2 to 3 s with a#t=0,3 in val" in refusal(
        site, BY_NAME, 1, leakage="fail"
    )
    build(site, BY_NAME, leakage="report")
    told = site.explain("a")
    assert [[leak["segment"] for leak in told[side]] for side in ("leaks", "leaks_into")] == [[1], [1]]
    assert [len(site.explain(name)["leaks_into"]) for name in ("a#t=0,3", "a#t=10,12")] == [1, 0]


def test_a_takedown_names_the_stretches_that_still_leak(site):
    build(cut(site, {uid: [(0, 3, "vera"), (2.2, 5, "tom")] for uid in "ab"}), BY_NAME, leakage="report")
    site.run("takedown", "a")
    assert "b#t=2.2,5 shares 2.2 to 3 s with b#t=0,3 in val" in str(site.build()["datasets"]["music"]["checks"])


def test_a_speaker_as_family_costs_only_that_speakers_stretches(site):
    cut(site, {"a": [(0, 2, "vera")]})
    cut(site, {"b": [(0, 2, "vera"), (2, 4, "tom")]}, part=1)
    splits = {"val": {"bundle": "songs", "parts": "0"}, "tr": {"bundle": "songs", "parts": "1"}}
    build(site, {"splits": splits, "family": "speaker", "leakage": "drop"})
    assert listed(site, "tr") == [("b", 2)]


def test_a_near_copy_is_compared_at_its_offset(site):
    turns = {
        "a": [(0, 6, "tom"), (6, 10, "vera"), (10, 20, "tom")],
        "b": [(0, 2, "tom"), (2, 4, "tom"), (6, 16, "tom")],
    }
    build(cut(site, turns, tracks={"b": reupload(song("a"), 100)}), BY_NAME, leakage_by="similar")
    assert listed(site, "tr") == [("a", 0), ("a", 10), ("b", 0), ("b", 6)]
    assert "with a#t=6,10 in val (offset +4.00 s" in leaks(site, "b").pop()


def test_a_filter_and_dedupe_drop_single_stretches_and_every_row_is_counted(site):
    cut(site, {"a": [(0, 2, "tom"), (2, 4, "noise")]})
    cut(site, {"a": [(0, 2, "tom"), (2, 4, "ann"), (8, 9, "ann")]}, "zcopy")
    report = build(site, {"bundles": "*", "where": {"speaker": {"none": "noise"}}, "dedupe": ["uid", "content"]})
    assert listed(site, "tr", "dataset", "start_s") == [("songs", 0), ("zcopy", 2), ("zcopy", 8)]
    drops = [(drop["bundle"], drop["segment"], drop["reason"]) for drop in site.explain("a")["drops"]]
    assert drops == [("songs", 1, "filtered"), ("zcopy", 0, "duplicate")]
    counts = report["bundles"]["songs"]
    assert (counts["uids"]["dropped"], counts["segments"]["dropped"]) == ({}, {"filtered": 1})


def test_stretches_of_speech_tokens_part_and_leak_only_if_they_overlap(site):
    tts.corpus(site, "")
    tts.put_clip(site, "talk", tts.codes("talk", 1000))
    records = [{"id": "talk", "offset": at, "duration": end - at, "speaker": who} for at, end, who in conversation()]
    site.put("g/train.json", jsonl(records))
    assert build(site, HALVES)["rows"] == 10
    split_of_speakers(site)
    site.put("g/train.json", jsonl([*records, {"id": "talk.wav", "offset": 17, "speaker": "vera"}]))
    build(site, BY_NAME)
    assert sorted(listed(site, "tr", "speaker")) == [(f"s{n}",) for n in range(8)]


def test_every_piece_of_audio_mixed_with_tokens_has_speakers_from_wherever_they_are(site):
    talks(site, {"a.wav": 2, "b.wav": 2}, manifest="m.jsonl", parts=1)
    site.put("m.jsonl", jsonl([{"id": "a", "offset": 0, "duration": 1, "speaker": "ann"}, {"id": "b"}]))
    audio = site.settings["bundles"]["talks"]
    site.build()
    layout, tokens = site.open().layout, tokens_of("t")
    stream = {key: layout["streams"][0][key] for key in ("name", "codebooks", "size")} | {"folder": "codes"}
    own = {"rate_hz": layout["rate_hz"], "row_frames": layout["row_frames"], "streams": [stream]}
    for name, options in {"kept": {"keep_fields": ["speaker"]}, "plain": {}}.items():
        site.put(f"{name}/codes/part_0.npz", npz({name: tokens}))
        site.put(f"{name}.jsonl", jsonl([{"id": name, "speaker": "kim"}]))
        bundle = {"kind": "tokens", "path": name, "manifest": f"{name}.jsonl", "metas": False, "layout": own}
        site.settings["bundles"][name] = bundle | {"codec": audio["codec"], **options}
    site.put("rec2/c.wav", clip("c"))
    site.put("who.csv", b"file,speaker_id\nc.wav,007\n")
    site.settings["bundles"]["scored"] = audio | {"path": "rec2", "manifest": None, "scores": "who.csv"}

    build(site, {"bundles": ["plain", "talks", "kept", "scored"]})
    expected = [("plain", None), ("a", "ann"), ("b", None), ("kept", "kim"), ("c", "007")]
    assert listed(site, "tr", "id", "speaker") == expected
    rows = site.open()
    assert rows.to_arrow()["speaker"].to_pylist() == [who for _, who in expected]
    assert [len(rows.filter(speaker=who)) for who in ("ann", "kim", "007")] == [1, 1, 1]
    assert not {"speaker", "is_stretch"} & rows.meta(0).keys()
    assert "is_stretch" not in {*rows.to_arrow().column_names, *rows.meta(1)}


def test_a_score_names_a_stretch_by_its_own_id_and_a_purge_removes_it(site):
    lines = [
        {"file": f"{name}.wav", "id": f"{name}-{at}", "offset": at, "duration": 1} for name in "ab" for at in (0, 1)
    ]
    talks(site, {"a.wav": 2, "b.wav": 2}, manifest="m.jsonl", parts=1, scores="notes.csv").put("m.jsonl", jsonl(lines))
    site.put("notes.csv", b"utt_id,note\na-1,plain\nb-0,zebra-secret\n")
    site.build()
    assert listed(site, "tr", "note") == [(None,), ("plain",), ("zebra-secret",), (None,)]
    site.run("takedown", "b", "--purge", "--yes")
    site.build("--force")
    assert listed(site, "tr", "note") == [(None,), ("plain",)]
    assert not holding(site, [b"zebra-secret"])


def test_of_near_copies_only_the_stretches_that_repeat_an_earlier_one_are_dropped(site):
    turns = {
        "a": [(0, 14, "tom")],
        "b": [(0, 10, "tom"), (10, 12, "tom")],
        "c": [(0, 14, "tom"), (14, 16, "tom"), (16, 20, "tom")],
    }
    copies = {"b": reupload(song("a"), 100, changed=0), "c": reupload(song("a"), changed=0, seed=1)}
    build(cut(site, turns, tracks=copies), {"bundles": "*", "dedupe": "similar"})
    assert [row for row in listed(site, "tr") if row[0] != "a"] == [("b", 10), ("c", 16)]


def test_a_purge_takes_the_exact_copy_of_a_recording_that_lost_one_stretch_as_a_leak(site):
    turns = [(0, 3, "tom"), (2.2, 4, "vera"), (6, 8, "tom")]
    cut(site, dict.fromkeys(["a", "copy", "other"], turns), tracks={"copy": song("a")})
    build(site, BY_NAME, dedupe="content")
    site.run("takedown", "a", "--purge", "--yes")
    build(site, BY_NAME, dedupe="content", max_rows=99)
    assert listed(site, "tr") + listed(site, "val") == [("other", 6), ("other", 2.2)]


def test_a_takedown_takes_the_near_copy_of_a_recording_that_lost_one_stretch_as_a_leak(site):
    turns = [(0, 3, "tom"), (2.2, 4, "vera"), (4, 16, "tom")]
    cut(site, dict.fromkeys(["a", "copy", "other"], turns), tracks={"copy": reupload(song("a"))})
    build(site, BY_NAME, dedupe="similar")
    assert list(site.run("takedown", "a", "--json").json["similar"]) == ["copy"]


def test_any_spelling_of_speaker_will_do_and_no_internal_column_is_suggested(site):
    build(cut(site, {"a": conversation()}), HALVES)
    before = split_of_speakers(site)
    build(site, HALVES, split_by="speaker_id")
    assert split_of_speakers(site) == before
    tts.corpus(site, "a")
    tts.put_clip(site, "a", (*tts.codes("a"), np.ones(512, "float32")))
    assert "speakers_st" not in refusal(site, HALVES, 2, bundles="speech")
