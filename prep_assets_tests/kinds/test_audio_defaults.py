"""What is right for speech and for songs, with no setting."""

import io
import json
import wave
from pathlib import Path

import av
import numpy as np
import pytest

from prep_assets_tests.support import corpora
from prep_assets_tests.support.corpora import column
from prep_assets_tests.support.maintenance import unpacked
from prep_assets_tests.support.recordings import RATE, clip, drop, metas, samples, talks, tar, texts
from prep_assets_tests.support.site import jsonl, run

LONG = {f"{name}.wav": 25 for name in "abcdef"}


@pytest.mark.parametrize(
    ("task", "is_music"),
    [({}, False), ({"task": "speech"}, False), ({"task": "music"}, True), ({"task": "default"}, True)],
)
def test_lyrics_labels_and_random_offsets_are_for_music(site, task, is_music):
    talks(
        site, LONG | {"z.wav": 1, "z.json": '{"text": "Hi", "lang": "en"}'}, layout={"row_frames": 500}, **task
    ).build()
    *windows, spoken = metas(site)
    assert spoken["dataset"] == ("talks_lyrics" if is_music else "talks")
    assert (set(column(windows, "start_s")) != {0, 20}) == is_music


def test_writing_the_default_task_builds_again(site):
    talks(site, {"a.wav": 1, "a.txt": "Hi"}, random_offset=False).build()
    assert talks(site, {}, task="default", random_offset=False).build()["encoded"] == 0
    assert metas(site)[0]["dataset"] == "talks_lyrics_foreign"


def test_a_transcript_is_never_paired_with_part_of_its_sound(site):
    files = {"long.wav": 5, "long.txt": "All of it", "described.wav": 5, "described.json": '{"caption": "Rain"}'}
    talks(site, files, layout={"row_frames": 100}).build()
    assert texts(site) == [("described", "Rain")] * 2
    first, _ = site.explain("long")["drops"]
    assert (
        first["reason"] == "too_long"
        and "Give it timed text or stretches, or raise `layout.row_frames` to 125" in first["detail"]
    )


@pytest.mark.parametrize(("floor", "kept"), [({}, ["tick", "yes"]), ({"min_seconds": 0.3}, ["silent", "yes"])])
def test_a_clip_with_text_is_kept_from_one_frame(site, floor, kept):
    talks(
        site, {"yes.wav": 0.4, "yes.txt": "Yes.", "tick.wav": 0.04, "tick.txt": "T", "silent.wav": 0.5}, **floor
    ).build()
    assert sorted(site.uids()) == kept


def song(seconds=6, **tags):
    """A FLAC with other noise on each side."""
    file = io.BytesIO()
    with av.open(file, "w", "flac") as container:
        container.metadata.update(tags)
        stream = container.add_stream("flac", RATE, layout="stereo")
        sides = np.hstack([samples("left", seconds), samples("right", seconds) // 30])
        frame = av.AudioFrame.from_ndarray(sides.reshape(1, -1), "s16", "stereo")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


TAGS = {"artist": "Val Rivers", "title": "Kettle", "genre": "Folk"}
TIMED = "[00:00.40]First line\n[00:03.20]Second line\n"


def test_a_stereo_song_comes_back_in_stereo_with_its_tags_and_timed_lyrics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    codec = {"model": "prep_assets.codecs.demo:DemoCodec", "channels": 2}
    rows = corpora.built({"kettle.flac": song(**TAGS, lyrics=TIMED)}, codec=codec)
    assert column(rows, "start_s", "end_s", "text") == [(0.4, 3.2, "First line"), (3.2, 6, "Second line")]
    assert all(row.items() >= (TAGS | {"task": "music"}).items() for row in rows)
    run("listen", "data", "kettle", "-o", "out.wav")
    with wave.open("out.wav") as file:
        left, right = np.frombuffer(file.readframes(-1), "<i2").reshape(-1, file.getnchannels()).T.astype(float)
    assert len(left) == 5.6 * RATE and left.std() > 5 * right.std() > 0


def test_init_takes_a_podcasts_tags_for_no_music(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpora.init({"one.flac": song(artist="Anna", genre="Podcast")})
    assert "music" not in Path("prep.yaml").read_text()


def test_tags_are_read_in_a_tar_and_anything_else_overrides_them(any_site):
    files = {"x.tar": tar({"a.flac": song(**TAGS, lyrics="La la")}), "b.flac": song(7, **TAGS, lyrics=TIMED)}
    talks(any_site, files | {"b.json": json.dumps({"text": "Mine", "artist": "Me"})}, ignore=["genre"]).build()
    assert column(metas(any_site), "text", "artist", "title", "genre") == [
        ("Mine", "Me", "Kettle", None),
        ("La la", "Val Rivers", "Kettle", None),
    ]


@pytest.mark.parametrize("options", [{"layout": {"row_frames": 100}}, {"task": "speech"}])
def test_embedded_lyrics_cost_no_song_its_rows_and_are_no_transcript(site, options):
    talks(site, {"a.flac": song(lyrics="La la")}, **options).build()
    assert set(texts(site)) == {("a", None)}


def test_a_purge_leaves_no_word_of_a_line_of_lyrics(site):
    talks(site, {"a.flac": song(lyrics=TIMED), "b.wav": 6, "b.lrc": TIMED.replace("line", "verse")}).build()
    site.run("takedown", "a#t=3.2,6", "b#t=3.2,6", "--purge", "--yes")
    site.build()
    assert texts(site) == [("a", "First line"), ("b", "First verse")]
    assert "Second" not in json.dumps([site.explain(uid)["sources"] for uid in "ab"])


STRETCHES = "file,start,end,text\na.wav,0.4,3.2,First line\na.wav,3.2,6,Second line\n"
CUES = [{"start_s": 0.4, "end_s": 3.2, "text": "First line"}, {"start_s": 3.2, "end_s": 6, "text": "Second line"}]
WHOLE_AND_PARTS = {
    "a_table_beside_cues": {"a.lrc": TIMED, "metadata.csv": "file,duration,text\na.wav,6,First line Second line\n"},
    "a_sidecar_beside_stretches": {"a.txt": "First line Second line", "metadata.csv": STRETCHES},
    "cues_beside_stretches": {"a.lrc": "[00:00.40]First line Second\n[00:04.50]line\n", "metadata.csv": STRETCHES},
    "a_raw_text_beside_cues": {"a.lrc": TIMED, "metadata.csv": "a|First line, Second line.|First line Second line\n"},
    "a_raw_sidecar_beside_cues": {"a.lrc": TIMED, "a.original.txt": "First line, Second line."},
    "a_whole_stretch_beside_cues": {
        "a.lrc": TIMED,
        "metadata.csv": "file,start,end,text\na,0,6,First line Second line\n",
    },
    "a_rounded_duration": {
        "a.wav": 6.4,
        "a.lrc": TIMED,
        "metadata.csv": "file,duration,text\na.wav,6,First line Second line\n",
    },
    "a_timed_sidecar_beside_stretches": {
        "a.json": '{"offset": 0, "duration": 6, "text": "First line Second line"}',
        "metadata.csv": STRETCHES,
    },
    "cues_beside_a_tables_cues": {
        "a.lrc": "[00:00.40]First line Second\n[00:04.50]line\n",
        "metadata.jsonl": jsonl([{"file": "a.wav", "text_segments": CUES}]),
    },
    "a_line_beside_stretches": {
        "manifest_1.jsonl": jsonl([{"file": "a.wav", "duration": 3.2, "text": "First line"}]),
        "manifest_2.jsonl": jsonl([{"file": "a.wav", "offset": 3.2, "duration": 2.8, "text": "Second line"}]),
    },
}


@pytest.mark.parametrize("layout", WHOLE_AND_PARTS)
def test_a_purge_of_one_row_takes_the_transcript_of_the_whole_recording_unless_a_row_has_it(site, layout):
    talks(site, {"a.wav": 6} | WHOLE_AND_PARTS[layout]).build()
    site.run("takedown", "a#t=3.2,6", "--purge", "--yes")
    for _ in range(2):
        for file in filter(Path.is_file, (site.folder / "store").rglob("*")):
            held = unpacked(file.name, file.read_bytes())
            assert b"Second" not in held, file
        site.build("--force")
        assert texts(site) == [("a", "First line")]


def test_a_purge_spares_an_overlay_that_names_the_first_row_by_its_start(site):
    site.put("fixes.jsonl", jsonl([{"id": "a#t=0", "text": "Fixed"}]))
    talks(site, {"a.wav": 6, "metadata.csv": STRETCHES.replace("0.4", "0")}, overlays=["fixes.jsonl"]).build()
    site.run("takedown", "a#t=3.2,6", "--purge", "--yes")
    site.build("--force")
    assert texts(site) == [("a", "Fixed")]


def test_a_purge_spares_a_stretch_that_a_gone_row_only_just_outlasts(site):
    talks(site, {"a.wav": 6, "metadata.csv": "file,start,end,text\na,0,3.3,First line\na,3.2,3.35,Second\n"}).build()
    site.run("takedown", "a#t=3.28,4", "--purge", "--yes")
    site.build("--force")
    assert texts(site) == [("a", "First line")]


def test_a_purge_spares_the_sidecar_that_a_nearly_whole_stretch_has_its_text_from(site):
    files = {"a.wav": 6, "a.txt": "First line", "metadata.csv": "file,start,end,text\na,0,5.6,\na,5.6,6,Second\n"}
    site.put("fixes.jsonl", jsonl([{"id": "a", "genre": "Rock"}]))
    talks(site, files, overlays=["fixes.jsonl"]).build()
    site.run("takedown", "a#t=5.6,6", "--purge", "--yes")
    site.put("fixes.jsonl", jsonl([{"id": "a", "genre": "Folk"}]))
    site.build()
    assert column(metas(site), "text", "genre") == [("First line", "Folk")]


@pytest.mark.parametrize(("later", "ends"), [([], [6]), ([{"offset": 3.2, "duration": 2.8}], [3.2, 6])])
def test_a_channels_line_with_no_offset_is_cut_by_its_duration_only_beside_stretches(site, later, ends):
    records = [{"file": "a.flac", "channel": 0, "text": "Hi"} | times for times in ({"duration": 3.2}, *later)]
    talks(site, {"a.flac": song(), "manifest.jsonl": jsonl(records)}).build()
    assert column(metas(site), "end_s") == ends


def test_a_sidecars_channel_is_honoured(site):
    talks(site, {"a.flac": song(), "a.json": '{"text": "Hi", "channel": "right"}'}).build()
    assert column(metas(site), "channel", "end_s") == [([1], 6)]


@pytest.mark.parametrize(
    ("splits", "wanted"),
    [
        ({"tr": ["talks"], "validation": ["talks"]}, {"tr": ["a"], "validation": ["b"]}),
        ({"tr": ["talks"]}, {"tr": ["a"]}),
        (
            {"tr": ["talks"], "test": [{"bundle": "talks", "where": {"source_rate": RATE}}]},
            {"tr": ["a"], "test": ["c"]},
        ),
        (
            {"tr": [{"bundle": "talks", "split": "dev"}], "held": [{"bundle": "talks", "split": "test"}]},
            {"tr": ["b"], "held": ["c"]},
        ),
        ({"tr": [{"bundle": "talks", "where": {"split": ["train", "dev"]}}]}, {"tr": ["a", "b"]}),
    ],
)
def test_a_datasets_splits_take_the_corpuss_own(site, splits, wanted):
    records = [{"path": name, "split": split} for name, split in zip("abc", ["train", "dev", "test"], strict=True)]
    talks(site, {f"{name}.wav": 1 for name in "abc"} | {"manifest.jsonl": jsonl(records)})
    site.settings["datasets"]["music"] = {"splits": splits}
    assert {split: sorted(site.uids(split=split)) for split in site.build()["datasets"]["music"]["splits"]} == wanted


def test_a_bundle_that_is_all_held_out_serves_any_held_out_split_and_never_trains(site):
    talks(site, {"test/a.wav": 1, "test/b.wav": 1}).settings["datasets"]["music"] = {"splits": {"tr": ["talks"]}}
    assert "'tr' is empty" in site.run("build", "-j", 1, code=1).err
    site.settings["datasets"]["music"] = {"splits": {"val": ["talks"]}}
    site.build()
    assert len(site.uids()) == 2


def test_an_overlay_moves_one_stretch_to_another_split_and_a_takedown_keeps_the_splits(site):
    records = [{"path": name, "offset": start, "duration": 1} for name in "ab" for start in (0, 2)]
    site.put("fixes.jsonl", jsonl([{"id": "a", "lang": "en"}]))
    talks(site, {"a.wav": 4, "b.wav": 4, "manifest.jsonl": jsonl(records)}, overlays=["fixes.jsonl"]).build()
    site.put("fixes.jsonl", jsonl([{"id": "a#t=2,3", "split": "test"}]))
    assert site.build()["built"] == 0
    site.run("takedown", "b", "--yes")
    site.build()
    assert (column(metas(site), "id", "start_s"), site.uids(split="test")) == ([("a", 0)], ["a"])


def test_an_archive_of_rejects_is_not_encoded(site):
    files = {f"en_{name}_0.tar": tar({f"{name}.wav": clip(name)}) for name in ("train", "other", "invalidated")}
    assert talks(site, files).build()["encoded"] == 1
    assert drop(site, "en_other_0/other").startswith("rejected")


def test_recordings_that_a_release_had_do_not_turn_too_long_unnoticed(site):
    site.settings["datasets"]["music"] = {"bundles": ["talks"]}
    talks(site, {"a.wav": 5, "b.wav": 5, "c.wav": 1}, layout={"row_frames": 100}).build()
    talks(site, {"a.txt": "A", "b.txt": "B"}, layout={"row_frames": 100})
    assert "can no longer be used" in site.run("build", "-j", 1, code=1).err


def test_a_held_out_entry_takes_all_rows_of_the_parts_that_it_names(site):
    talks(site, {f"{name}.tar": tar({"a.wav": clip(name)}) for name in ("train-0", "train-1", "dev-0")})
    parts = {"tr": "train-0.tar", "val": ["train-1.tar", "dev-0.tar"]}
    site.settings["datasets"]["music"] = {"splits": {key: [{"bundle": "talks", "parts": parts[key]}] for key in parts}}
    site.build()
    assert sorted(site.uids(split="val")) == ["dev-0/a", "train-1/a"]


def test_a_datasets_where_on_split_chooses_its_training_rows(site):
    talks(site, {"a.wav": 1, "b.wav": 1, "metadata.csv": "id,split\na,train\nb,test\n"})
    site.settings["datasets"]["music"]["where"] = {"split": "train"}
    assert list(site.build()["datasets"]["music"]["splits"]) == ["tr"]
    assert site.uids() == ["a"]


def test_what_a_corpus_held_out_stays_out_when_its_list_is_gone_until_splits_are_ignored(site):
    talks(site, {"a1.wav": 1, "b1.wav": 1, "test.txt": "b1\n"}).build()
    (site.folder / "rec/test.txt").unlink()
    site.build()
    assert (site.uids(), drop(site, "b1")[:8]) == (["a1"], "held_out")
    talks(site, {"test.txt": "b1\n"}, ignore=["split"]).build()
    assert sorted(site.uids()) == ["a1", "b1"]


def test_common_voices_rejects_never_train_though_they_are_the_manifest(site):
    talks(site, {"a.wav": 1, "other.tsv": "path\tsentence\na.wav\tHi\n"}, manifest="rec/other.tsv")
    assert "dropped as rejected" in site.run("build", "-j", 1, code=1).err


def test_a_purge_by_speaker_reaches_recordings_that_gave_no_row(site):
    files = {"p1/long.wav": 5, "p1/long.txt": "Secret one", "p1/b.wav": 1, "p1/b.txt": "Secret two"}
    files |= {"p1/c.wav": 5, "p2/a.wav": 5, "p2/b.wav": 1, "p2/b.txt": "Kept"}
    files |= {"metadata.csv": "file,speaker,text\np1/c.wav,p1,Secret three\np2/a.wav,p2,Long too\n"}
    talks(site, files, layout={"row_frames": 100}, parts=64).build()
    site.run("takedown", "--where", "speaker=p1", "--purge", "--yes")
    for _ in range(2):
        stored = [path for path in (site.folder / "store").rglob("*") if path.is_file()]
        assert not any(b"Secret" in unpacked(path.name, path.read_bytes()) for path in stored)
        assert len([path for path in stored if "encoded" in path.parts]) == 2 * 2
        site.build()
    assert (texts(site), site.explain("p2/a")["drops"][0]["reason"]) == ([("p2/b", "Kept")], "too_long")


def test_an_overlay_corrects_a_line_of_embedded_lyrics(site):
    site.put("fixes.jsonl", jsonl([{"id": "a#t=3.2,6", "text": "Last line"}]))
    talks(site, {"a.flac": song(lyrics=TIMED)}, overlays=["fixes.jsonl"]).build()
    assert texts(site) == [("a", "First line"), ("a", "Last line")]


def test_a_takedown_of_a_cue_leaves_a_recording_whose_table_has_all_its_words(site):
    files = {"a.wav": 6, "a.lrc": TIMED.replace("0.40", "0.00"), "metadata.csv": "a|First line, second line.\n"}
    talks(site, files).build()
    site.run("takedown", "a#t=0,3.2", "--yes")
    site.build()
    assert texts(site) == [("a", "Second line")]
