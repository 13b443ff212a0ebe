"""The forms in which songs come: packed, without a mix, and spelled otherwise than their manifest."""

import pytest

from prep_assets_tests.kinds.test_stems import HEADER, RATE, SMALL, bundle, listed, notes, song
from prep_assets_tests.support.audio import encoded, noise, sound

STREAMS = {name: noise(name, 2 * RATE, 2) // 2 for name in ("mix", "drums", "bass", "other", "vocals")}
PACKED = encoded(list(STREAMS.values()), RATE, "mp4", "alac")


def examples(site, **options):
    bundle(site, **SMALL, **options).run("build", "-j", 1, "--allow-removed")
    rows = site.open(random_crop=False)
    return [{key: value.tobytes() for key, value in rows[row].items()} for row in range(len(rows))]


def put_tracks(site, folder, **tracks):
    for name, samples in tracks.items():
        site.put(f"{folder}/{name}.wav", sound(samples, RATE))


def drops(site, uid):
    return [(drop["reason"], drop["detail"]) for drop in site.explain(uid)["drops"]]


@pytest.mark.parametrize("options", [{}, {"instrument_list": ["vocals", "accompaniment"]}])
def test_a_stem_mp4_gives_what_its_streams_give_as_files(site, options):
    rest = {"accompaniment": STREAMS["drums"] + STREAMS["bass"] + STREAMS["other"]} if options else {}
    put_tracks(site, "plain/A - B", **STREAMS, **rest)
    site.put("audio/A - B.STEM.mp4", PACKED)
    expected = examples(site, **options, path=site.path("plain"))
    assert examples(site, **options) == expected and len(expected[0]) == (3 if options else 5)
    assert set(site.uids()) == {"A - B"}
    site.put("again.csv", site.exported()["train.csv"])
    assert examples(site, train_csv=site.path("again.csv")) == expected


def test_a_stem_mp4_that_lacks_a_track(site):
    site.put("audio/a.stem.mp4", PACKED)
    site.put("audio/b.stem.mp4", encoded(list(STREAMS.values())[:4], RATE, "mp4", "alac"))
    assert "Spleeter needs a file for each track" in bundle(site, **SMALL).run("build", "-j", 1).err
    assert "has 4 audio stream(s), and needs five" in drops(site, "b")[0][1]
    assert "has no track piano" in bundle(site, **SMALL, instrument_list=["piano"]).run("build", code=2).err


@pytest.mark.parametrize("manifest", [None, "Bass Path,Drums Path\n{}", "mix_path,bass_path,drums_path\n,{}"])
def test_songs_without_a_mix_are_offered_the_sum_of_their_stems(site, manifest):
    stems = {"bass": STREAMS["bass"][:, :1], "drums": STREAMS["drums"]}
    put_tracks(site, "audio/a", **stems)
    put_tracks(site, "mixed/a", **stems, mix=stems["bass"] + stems["drums"])
    options = {"train_csv": site.path("t.csv")} if manifest else {}
    site.put("t.csv", (manifest or "").format("a/bass.wav,a/drums.wav").encode())
    assert "`sum_stems: true`" in bundle(site, **SMALL, **options).run("build", "-j", 1, code=1).err
    assert examples(site, **options, sum_stems=True) == examples(site, path=site.path("mixed"))
    assert set(site.uids()) == {"a"}


def test_only_a_song_without_a_mix_is_summed_and_what_is_left_out_is_named(site):
    put_tracks(site, "audio/a", mix=STREAMS["mix"], bass=STREAMS["bass"], drums=STREAMS["drums"])
    put_tracks(site, "audio/b", bass=STREAMS["other"], drums=STREAMS["drums"], piano=STREAMS["vocals"])
    options = {"instrument_list": ["bass", "drums"]}
    assert "and no mix: b. Set `sum_stems: true`" in bundle(site, **SMALL, **options).run("build", "-j", 1).err
    result = bundle(site, **SMALL, **options, sum_stems=True).run("build", "-j", 1, "--json")
    assert result.json["built"] == 1 and "mix_summed" in notes(result.json)
    assert "not summed into a mix: b/piano.wav" in result.err
    assert "at least two" in bundle(site, instrument_list=["bass"], sum_stems=True).run("build", code=2).err


def test_a_path_in_another_letter_case_names_one_file_or_is_dropped(any_site):
    site = any_site
    lines = [song(site, "Song", 2).upper(), song(site, "ab", 2).upper(), song(site, "aB", 2)]
    site.put("t.csv", "\n".join([HEADER.replace("mix", "Mixture"), *lines]).encode())
    bundle(site, **SMALL, train_csv=site.path("t.csv")).build()
    assert set(site.uids()) == {"Song", "aB"}
    assert "could name any of aB/mix.wav, ab/mix.wav" in drops(site, "AB")[0][1]


def test_two_files_for_one_track(site):
    for name in ("train/a", "train/b"):
        song(site, name, 2)
    site.put("audio/train/a/Vocals.WAV", sound(STREAMS["bass"], RATE))
    site.put("audio/train/b/vocals.ogg", b"")
    said = bundle(site, **SMALL).run("build", "-j", 1).err
    assert "another format: train/b/vocals.ogg" in said
    assert "both train/a/Vocals.WAV and train/a/vocals.wav" in drops(site, "train/a")[0][1]


@pytest.mark.parametrize("above", ["", "musdb/"])
@pytest.mark.parametrize("held_out", ["test", "Val", "test_set", "Testing", "holdout"])
def test_songs_in_a_held_out_folder_are_not_trained_on(site, above, held_out):
    for name in ("train/a", f"{held_out}/b"):
        song(site, above + name, 2)
    assert f"would train on the songs in {above}{held_out}/" in bundle(site, **SMALL).run("build", code=2).err


@pytest.mark.parametrize("held_out", ["Val", "Dev"])
def test_a_held_out_folder_counts_whatever_lies_beside_it(site, held_out):
    for name in ("Train/a", "Extra/b", f"{held_out}/c"):
        song(site, name, 2)
    assert f"would train on the songs in {held_out}/" in bundle(site, **SMALL).run("build", "-j", 1, code=2).err


def test_an_artist_or_a_song_that_is_named_like_a_split_trains(site):
    for name in ("Val Rivers/a", "Testament/b", "Testament/test"):
        song(site, name, 2)
    assert bundle(site, **SMALL).run("build", "-j", 1).out.count("published release 1") == 1


def test_a_variant_of_a_song_does_not_take_the_name_of_another(site):
    first, second = song(site, "a", 2), song(site, "a (2)", 2)
    bundle(site, **SMALL, **listed(site, first, first.replace("a/vocals", "a (2)/vocals"), second)).build()
    assert len(set(site.uids())) == 3


def test_a_line_with_an_offset_is_not_read_from_the_start(site):
    site.put("t.csv", f"{HEADER},offset\n{song(site, 'a', 2)},0.0\n{song(site, 'b', 2)},0.5\n".encode())
    bundle(site, **SMALL, train_csv=site.path("t.csv")).build()
    assert set(site.uids()) == {"a"} and "has the offset '0.5'" in drops(site, "b")[0][1]


@pytest.mark.parametrize(("seconds", "cause"), [(None, "lists no song"), (0.1, "too_short")])
def test_a_bundle_with_no_rows_says_why(site, seconds, cause):
    lines = [song(site, "a", seconds)] if seconds else []
    assert cause in bundle(site, **SMALL, **listed(site, *lines)).run("build", "-j", 1, code=1).err


def test_a_track_that_is_not_what_its_name_says_is_named(site):
    put_tracks(site, "audio/a", **STREAMS)
    site.put("audio/a/bass.wav", sound(STREAMS["bass"], RATE, "AIFF"))
    assert "a/bass.wav is not what its name says: it holds AIFF" in bundle(site, **SMALL).run("build", "-j", 1).err
