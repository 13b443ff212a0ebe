"""A takedown is of the recording, a time in it or a field's value, and after a purge no build brings any of it back."""

import numpy as np
import pytest

from prep_assets_tests.support.maintenance import SECRET, furnish, holding, rows_of, traces_of
from prep_assets_tests.support.recordings import clip, metas, talks, texts, tokens_of
from prep_assets_tests.support.site import jsonl, track
from prep_assets_tests.support.tts import codes, corpus, put_clip, put_manifest

TURNS = [(0, 2, "anna", SECRET), (2, 2, "ben", "Is it raining?"), (4, 2, "cleo", "Not since noon.")]
WORDS = SECRET.encode()


def take_down(site, *arguments):
    return site.run("takedown", *arguments, "--json", "-j", 1).json


def purge(site, *arguments):
    return take_down(site, *arguments, "--purge", "--yes")


def frames_of(sound, start=0, end=2, seconds=2):
    """Some tokens from the middle of a time, as shards and cached results hold them."""
    tokens = tokens_of(sound, seconds)
    middle = round((start + end) / 2 * len(tokens) / seconds)
    return tokens[middle - 8 : middle + 8].astype("<u2").tobytes()


def move(site, old, new):
    site.put(new, (site.root / old).read())
    (site.root / old).delete()


def episodes(site, sounds, turns=TURNS, **options):
    """`sounds` gives each file's name its sound, of 6 s."""
    lines = [
        {"path": f"{name}.wav", "offset": start, "duration": length, "speaker": who, "text": text}
        for name in sounds
        for start, length, who, text in turns
    ]
    files = {f"{name}.wav": clip(sound, 6) for name, sound in sounds.items()}
    for file in site.folder.glob("rec/*.wav"):
        if files.pop(file.name, None) is None:
            file.unlink()
    return talks(site, files | {"manifest.jsonl": jsonl(lines)}, task="speech", **options)


def spoken(site):
    return [(meta["id"], meta["speaker"]) for meta in metas(site)]


def listed(site, sounds):
    """Whole recordings, whose words are in a manifest. `sounds` gives each name its sound."""
    lines = [{"path": f"{name}.wav", "text": SECRET if sound == "gone" else sound} for name, sound in sounds.items()]
    for file in site.folder.glob("rec/**/*.wav"):
        file.unlink()
    files = {f"{name}.wav": clip(sound) for name, sound in sounds.items()}
    return talks(site, files | {"manifest.jsonl": jsonl(lines)})


def test_a_renamed_recording_is_not_encoded_again_and_its_words_do_not_come_back(site):
    listed(site, {"raw/a": "a", "raw/gone": "gone"}).build()
    traces = [WORDS, frames_of("gone")]
    assert all(holding(site, [each]) for each in traces)
    purge(site, "raw/gone")
    assert listed(site, {"sorted/a": "a", "sorted/b": "gone"}).build()["encoded"] == 0
    assert (site.uids(), holding(site, traces)) == (["sorted/a"], [])
    assert site.explain("sorted/b")["drops"][0]["reason"] == "taken_down"
    assert site.build()["built"] == 0
    site.run("verify", "--deep")


def test_a_name_that_a_copy_once_had_may_hold_another_recording(site):
    listed(site, {"a": "a", "gone": "gone"}).build()
    take_down(site, "gone")
    listed(site, {"a": "a", "002": "gone"}).build()
    listed(site, {"a": "a", "001": "gone", "002": "b"}).build()
    assert texts(site) == [("002", "b"), ("a", "a")]


@pytest.mark.parametrize("order", ["old name first", "new name only"])
def test_a_purge_after_a_rename_reaches_the_releases_from_before_it(site, order):
    listed(site, {"a": "a", "raw/gone": "gone"}).build()
    if order == "old name first":
        take_down(site, "raw/gone")
    listed(site, {"a": "a", "sorted/other": "gone"}).build()
    assert 1 in take_down(site, "sorted/other")["still_held_by"]["music"]
    assert purge(site, "sorted/other")["copies"] == {"raw/gone": "sorted/other"}
    assert holding(site, [WORDS, frames_of("gone")]) == []


def test_a_recording_stays_out_when_its_name_and_the_codec_both_change(site):
    listed(site, {"a": "a", "gone": "gone"}).build()
    take_down(site, "gone")
    listed(site, {"a": "a", "b": "gone"}).settings["bundles"]["talks"]["codec"]["codebooks"] = 2
    site.build()
    assert site.uids() == ["a"]


def test_the_same_sound_in_other_bytes_stays_out_and_leaves_no_tokens_in_the_cache(site):
    listed(site, {"a": "a", "gone": "gone"}).build()
    purge(site, "gone")
    site.put("rec/manifest.jsonl", jsonl({"path": name} for name in ("a.wav", "again.flac")))
    site.put("rec/again.flac", clip("gone", format="FLAC"))
    assert site.build()["encoded"] == 1
    assert (site.uids(), holding(site, [frames_of("gone")])) == (["a"], [])
    site.run("verify", "--deep")


def test_a_name_that_lands_later_is_then_known_by_its_content(site):
    listed(site, {"a": "a", "early": "gone"}).build()
    take_down(site, "late", "--future")
    listed(site, {"a": "a", "early": "gone", "late": "gone"}).build()
    assert site.uids() == ["a"]
    with pytest.warns(UserWarning, match="1 of its 2 rows were taken down"):
        assert len(site.open(release=1)) == 1
    listed(site, {"a": "a", "renamed": "gone"}).build()
    assert site.uids() == ["a"]


def test_copies_of_tokens_go_from_every_bundle_without_a_rebuild(site):
    site.tokens(parts=0).land(0, {"a": track("a"), "gone": track("gone")})
    site.tokens(parts=0, bundle="uploads").land(0, {"b": track("b"), "again": track("gone")}, "uploads")
    site.describe({"again": {"text": SECRET}}, "uploads")
    site.build()
    site.land(1, {"c": track("c")}, "uploads")
    receipt = purge(site, "gone")
    assert (receipt["copies"], receipt["rebuilt"]) == ({"again": "gone"}, [])
    assert (site.uids(), holding(site, [WORDS, *traces_of("gone")])) == (["a", "b"], [])
    site.land(2, {"third": track("gone")})
    site.describe({"third": {"text": SECRET}})
    site.build()
    assert (site.uids(), holding(site, [WORDS, *traces_of("gone")])) == (["a", "b", "c"], [])


def test_a_renamed_clip_of_speech_tokens_stays_out(site):
    corpus(site, "ab").build()
    purge(site, "b")
    put_clip(site, "c", codes("b"))
    put_manifest(site, {"a.wav": {}, "c.wav": {"text": SECRET}})
    site.build()
    assert (site.uids(), holding(site, [WORDS])) == (["a.wav"], [])


@pytest.mark.parametrize(("kind", "pattern"), [("speakers", "id002/interview"), ("stems", "lantern")])
def test_a_renamed_folder_of_sound_stays_out(site, kind, pattern, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    before = len(rows_of(site))
    take_down(site, subject.name)
    after = len(rows_of(site))
    for folder in list(site.folder.glob(f"bundles/**/{pattern}")):
        folder.rename(folder.with_name("renamed"))
    for file in [*site.folder.glob("bundles/**/*.csv"), *site.folder.glob("bundles/**/*.txt")]:
        file.write_text(file.read_text().replace(pattern, "/".join([*pattern.split("/")[:-1], "renamed"])))
    site.build()
    assert len(rows_of(site)) == after < before


def test_a_stretch_goes_alone_and_stays_out_however_the_recording_is_cut_and_named(site):
    episodes(site, {"ep": "ep"}).build()
    expected, traces = rows_of(site)[1:], [WORDS, frames_of("ep", 0, 2, 6)]
    assert all(holding(site, [each]) for each in traces)
    assert purge(site, "ep#t=0,2")["stretches"] == ["ep#t=0,2"]
    assert (rows_of(site), holding(site, traces)) == (expected, [])
    assert site.build()["built"] == 0

    recut = [(0.5, 2.5, "anna", SECRET), (3, 3, "ben", "Not since noon.")]
    assert episodes(site, {"renamed": "ep"}, recut).build()["encoded"] == 0
    assert (spoken(site), holding(site, traces)) == ([("renamed", "ben")], [])
    assert np.array_equal(site.open()[0]["tokens"], tokens_of("ep", 6)[len(tokens_of("ep", 6)) // 2 :])
    site.run("verify", "--deep")


def test_a_stretch_needs_no_sources_and_its_words_leave_the_sidecar_too(site):
    segments = [{"start_s": start, "end_s": start + length, "text": text} for start, length, _, text in TURNS]
    talks(site, {"ep.wav": 6, "ep.json": jsonl([{"text_segments": segments}])}).build()
    move(site, "rec/ep.wav", "elsewhere/ep.wav")
    purge(site, "ep#t=1,1.5")
    assert holding(site, [WORDS]) == []
    assert [text for _, text in texts(site)] == ["Is it raining?", "Not since noon."]
    site.run("verify", "--deep")
    move(site, "elsewhere/ep.wav", "rec/ep.wav")
    site.build()
    assert (len(site.uids()), holding(site, [WORDS, frames_of("ep.wav", 0, 2, 6)])) == (2, [])


def test_one_window_of_a_song_goes_and_the_others_keep_their_fields(site):
    site.tokens(parts=0).land(0, {"song": track("song", 900)})
    site.describe({"song": {"text": SECRET, "artist": "The Larks"}})
    site.build()
    expected = rows_of(site)[1:]
    purge(site, "song#t=3,4")
    site.build("--force")
    assert (rows_of(site), holding(site, [WORDS])) == (expected, [])


def test_a_speaker_withdraws_now_and_as_she_lands(site):
    episodes(site, {"ep1": "one"}).build()
    receipt = purge(site, "--where", "speaker=anna")
    assert (receipt["uids"], receipt["stretches"]) == ([], ["ep1#t=0,2"])
    assert episodes(site, {"ep1": "one", "ep2": "two"}).build()["encoded"] == 1
    assert spoken(site) == [(uid, who) for uid in ("ep1", "ep2") for who in ("ben", "cleo")]
    assert holding(site, [WORDS, frames_of("one", 0, 2, 6), frames_of("two", 0, 2, 6)]) == []
    assert site.build()["built"] == 0
    assert purge(site, "--where", "speaker=anna")["not_found"] == []


def test_a_new_label_frees_a_row_that_landed_later_but_none_that_matched_at_the_time(site):
    episodes(site, {"ep1": "one"}).build()
    take_down(site, "--where", "spk=anna")
    episodes(site, {"ep1": "one", "ep2": "two"}).build()
    episodes(site, {"ep1": "one", "ep2": "two"}, [(0, 2, "dora", SECRET), *TURNS[1:]]).build()
    (meta,) = (meta for meta in metas(site) if meta["speaker"] == "dora")
    assert (meta["id"], meta["text"]) == ("ep2", SECRET)
    tokens = site.open().filter(speaker="dora")[0]["tokens"]
    assert np.array_equal(tokens, tokens_of("two", 6)[: len(tokens)])


def test_a_row_that_is_given_the_value_later_goes(site):
    episodes(site, {"ep": "one"}).build()
    take_down(site, "--where", "speaker=dora", "--future")
    episodes(site, {"ep": "one"}, [(0, 2, "dora", SECRET), *TURNS[1:]]).build()
    assert spoken(site) == [("ep", "ben"), ("ep", "cleo")]


def test_where_takes_any_value_of_a_field_and_every_field(site):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "abcd"})
    artists = {"a": ("Larks", "en"), "b": ("Owls", "English"), "c": ("Larks", "de"), "d": ("Wrens", "en")}
    site.describe({uid: {"artist": artist, "lang": lang} for uid, (artist, lang) in artists.items()})
    site.build()
    assert "The nearest artist is 'Larks'" in site.run("takedown", "--where", "artist=larks", code=1).out
    assert "No row has the field 'speaker'" in site.run("takedown", "--where", "speaker=x", code=1).out
    receipt = take_down(site, "--where", "artist=Larks", "--where", "artist=Owls", "--where", "language=en")
    assert (receipt["uids"], site.uids()) == (["a", "b"], ["c", "d"])


def test_where_finds_a_speaker_whom_only_a_score_table_names(site):
    talks(site, {"a.wav": 2, "b.wav": 2}, scores=["scores.csv"]).put("scores.csv", b"id,speaker\na,anna\nb,ben\n")
    site.build()
    assert take_down(site, "--where", "speaker=anna")["uids"] == ["a"]
    assert site.uids() == ["b"]


def test_where_finds_the_speaker_of_the_speakers_kind(site, tmp_path_factory):
    furnish(site, "speakers", tmp_path_factory.getbasetemp())
    site.build()
    gone = take_down(site, "--where", "speaker=id002")["uids"]
    assert gone and all("id002" in uid for uid in gone)
    assert not [row for row in rows_of(site) if "id002" in row[1]]


def test_a_lost_note_of_what_a_part_sighted_brings_no_words_back(site):
    listed(site, {"a": "a", "gone": "gone"}).build()
    purge(site, "gone")
    listed(site, {"a": "a", "renamed": "gone"}).build()
    (note,) = site.folder.glob("store/bundles/talks/sightings/*")
    note.unlink()
    site.build()
    assert (site.uids(), holding(site, [WORDS])) == (["a"], [])


@pytest.mark.parametrize("what", [["ep#t=0,3"], ["--where", "speaker=anna"]])
def test_a_turn_that_is_too_short_for_a_row_goes_with_the_rest(site, what):
    turns = [(0, 0.8, "anna", SECRET), (0.8, 2, "anna", "Well."), (2.8, 0.2, "anna", "So."), (3, 3, "ben", "Yes?")]
    episodes(site, {"ep": "ep"}, turns).build()
    purge(site, *what)
    site.build()
    assert (texts(site), holding(site, [WORDS, frames_of("ep", 0, 0.8, 6)])) == ([("ep", "Yes?")], [])


def test_a_stretch_that_is_named_by_its_start_can_be_purged_again(site):
    episodes(site, {"ep": "ep"}).build()
    purge(site, "ep#t=2")
    assert purge(site, "ep#t=2")["not_found"] == []


def test_where_run_again_reaches_the_releases_in_which_a_row_had_another_label(site):
    episodes(site, {"ep": "one"}).build()
    for speaker in ("dora", "erik"):
        take_down(site, "--where", f"speaker={speaker}", "--future")
    episodes(site, {"ep": "one"}, [(0, 2, "dora", SECRET), (2, 2, "erik", "Is it?"), TURNS[2]]).build()
    assert purge(site, "--where", "speaker=dora")["stretches"] == ["ep#t=0,2"]
    assert holding(site, [WORDS]) == []


@pytest.mark.parametrize("start", [1.84, 1.92])
def test_a_row_that_starts_just_after_one_that_goes_keeps_its_text(site, start):
    turns = [(0, 2, "anna", SECRET), (start, 2, "ben", "Is it?"), (2, 3, "cleo", "Not since noon.")]
    episodes(site, {"ep": "ep"}, turns).build()
    purge(site, "--where", "speaker=anna")
    site.build("--force")
    assert (texts(site), holding(site, [WORDS])) == ([("ep", "Not since noon.")], [])


def test_the_lyrics_of_a_whole_song_go_with_one_of_its_segments(site):
    segments = [{"start_s": start, "end_s": start + length, "text": text} for start, length, _, text in TURNS]
    site.tokens(parts=0).land(0, {"song": track("song", 150)})
    site.describe({"song": {"lyrics": " ".join(each["text"] for each in segments), "text_segments": segments[::-1]}})
    site.build()
    purge(site, "song#t=2,4")
    assert ([text for _, text in texts(site)], holding(site, [b"it raining"])) == ([SECRET, "Not since noon."], [])


def test_a_file_that_lands_twice_with_two_labels_keeps_the_tokens_that_one_needs(site):
    talks(site, {"a.wav": 2}, parts=1).build()
    take_down(site, "--where", "speaker=anna", "--future")
    files = {"b.wav": clip("x"), "b.json": '{"speaker": "anna"}', "c.wav": clip("x")}
    assert talks(site, files, parts=1).build()["encoded"] == 1
    assert np.array_equal(site.open().filter(id="c")[0]["tokens"], tokens_of("x"))
    purge(site, "--where", "speaker=anna")
    assert (site.uids(), holding(site, [frames_of("x")])) == (["a"], [])


def test_a_track_that_its_manifest_does_not_list_is_known_by_its_content_too(site):
    site.tokens(parts=0).land(0, {"a": track("a"), "copy": track("gone"), "gone": track("gone")})
    site.put("manifests/songs.jsonl", jsonl({"id": uid} for uid in ("a", "copy")))
    site.build()
    assert purge(site, "gone")["copies"] == {"copy": "gone"}
    assert (site.uids(), holding(site, traces_of("gone"))) == (["a"], [])


def test_a_purge_by_a_manifest_id_can_be_run_again(site):
    lines = [{"path": "a.wav", "id": "u1"}, {"path": "b.wav", "id": "u2"}]
    talks(site, {"a.wav": 2, "b.wav": 2, "manifest.jsonl": jsonl(lines)}).build()
    assert purge(site, "u2")["uids"] == purge(site, "u2")["uids"] == ["b"]


def test_an_utterance_stays_out_when_its_name_and_the_sample_rate_both_change(site, tmp_path_factory):
    subject = furnish(site, "speakers", tmp_path_factory.getbasetemp())
    site.build()
    take_down(site, subject.name)
    move(site, f"bundles/voices/wav/{subject.name}", "bundles/voices/wav/id002/interview/again.wav")
    site.settings["bundles"]["voices"]["sample_rate"] = 8000
    site.build()
    assert site.explain("id002-interview-again")["drops"][0]["reason"] == "taken_down"


def test_where_says_what_to_do_if_only_a_manifest_has_the_field(site):
    site.tokens(parts=1).describe({"songs-0-0": {"speaker": "anna"}})
    site.build()
    assert "`keep_fields`" in site.run("takedown", "--where", "speaker=anna", code=1).err


def test_where_fails_if_a_manifest_has_the_value_in_a_field_that_rows_do_not_keep(site):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in "ab"})
    site.describe({"a": {"speaker": "anna"}, "b": {"speaker": "ben"}})
    site.build()
    told = site.run("takedown", "--where", "speaker=anna", "--future", code=1)
    assert "songs.jsonl, line 1 has that speaker" in told.err and "keep_fields" in told.err
    site.run("takedown", "--where", "speaker=cleo", "--future")
    site.settings["bundles"]["songs"]["keep_fields"] = ["speaker"]
    site.build()
    assert site.uids() == ["b"]
