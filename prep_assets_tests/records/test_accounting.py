"""A file or a column that no reader knows stops the command by name, with a setting that resolves it."""

import json
import re
from pathlib import Path

import pytest
import yaml

from prep_assets_tests.support.corpora import CLIPS, SAID, build, built, column, init, lines, stop, write
from prep_assets_tests.support.recordings import RATE, clip, metas, talks, tar, texts
from prep_assets_tests.support.site import jsonl

pytestmark = pytest.mark.usefixtures("here")

PLAIN = {"metadata.csv": lines("c{n}|{text}")}
CUE = "1\n00:00:00,000 --> 00:00:01,000\n{}\n"
UNKNOWN = {
    "a_speaker_or_a_text": ({"metadata.csv": "c0|anna|1\nc1|anna|2\n"}, "what the columns of"),
    "a_translation_in_a_list": ({"metadata.csv": "c0|OK.|OK.\nc1|Good day.|Guten Tag.\n"}, "what the columns of"),
    "an_emotion": ({"metadata.csv": lines("c{n}|{text}|happy")}, "what the columns of"),
    "lengths": ({"metadata.csv": lines("c{n}|{text}|120{n}")}, "what the columns of"),
    "a_remark": ({"transcripts.txt": lines("c{n}\t{text}\tchecked")}, "what the columns of"),
    "no_name_fits": ({"metadata.csv": "file,text\n7,Hi\n8,Ho\n"}, "no line of it names a recording"),
    "an_empty_transcript": ({"filelist.txt": ""}, "filelist.txt is empty"),
    "an_empty_test_list": ({"test.txt": ""}, "test.txt names no recording"),
    "ids_or_seconds": ({"metadata.csv": lines("c{n}|{text}|7.0")}, "what the columns of"),
    "splits_by_speaker": ({"splits.csv": "speaker,split\nanna,test\n"}, "splits.csv names no recording"),
    "a_misspelt_test_clip": (PLAIN | {"test.txt": "c3.wav\nC2.wav\n"}, "test.txt, line 2 names 'C2.wav'"),
    "rejects_by_id": ({"wav.scp": "u0 wavs/c0.wav", "bad_utts.txt": "u0\n"}, "bad_utts.txt, line 1 names a recording"),
    "a_kaldi_folder": (
        {"train_nodev/wav.scp": "c0 wavs/c0.wav", "cv/wav.scp": "c1 wavs/c1.wav"},
        "cv/wav.scp lies beside",
    ),
    "corrected_subtitles": ({"wavs/c0.srt": CUE.format("Hi"), "wavs/c0.lrc": "[00:00.00]Ho"}, "c0.srt and wavs/c0.lrc"),
    "whisper_cpp": ({"wavs/c0.txt": "[00:00:00.000 --> 00:00:01.000] Hi"}, "c0.txt has times before each line"),
    "a_split_by_value": ({"metadata.csv": "file,text,stage\nc0,Hi,test\n"}, "`stage`, which looks like a split"),
    "a_label_of_words": ({"metadata.csv": "file,label\nc0,Yes.\n"}, "`label`, which looks like text"),
    "short_times": ({"metadata.csv": "file,text,t0\nc0,Hi,0.5\n"}, "`t0`, which looks like a time"),
    "deep_in_a_sidecar": ({"wavs/c0.json": '{"results": {"transcripts": [{"transcript": "Hi"}]}}'}, "`results`"),
    "alignments": ({"wavs/c0.TextGrid": "File type"}, "data/wavs/c0.TextGrid is named after a recording"),
    "a_text_of_two_clips": ({"more/c0.wav": 1, "txt/c0.txt": "Hi"}, "txt/c0.txt is named after a recording"),
    "a_suffix": ({"wavs/c0_german.txt": "Hallo"}, "c0_german.txt is named after a recording"),
    "notes_for_each_clip": ({"notes/c0.txt": "Too loud", "notes/c1.txt": "Fine"}, "notes/c0.txt is named after"),
    "notes": ({"todo.txt": "c0 is far too loud\nc1 has a cough in it\n"}, "todo.txt, line 1 names a recording"),
    "rejects": ({"bad_clips.txt": "Leave out:\nwavs/c2.wav\n"}, "bad_clips.txt"),
    "rejects_with_text": ({"excluded.csv": "file,text\nc2.wav,No\n"}, "excluded.csv, line 2 names a recording"),
    "arctic": ({"etc/txt.done.data": lines('( c{n} "{text}" )')}, "txt.done.data"),
    "scores": ({"mos.csv": "filename,mos\nc0.wav,3.5\n"}, "mos.csv, line 2 names a recording"),
    "words_in_order": ({"transcripts.txt": lines("{text}")}, "transcripts.txt names no recording"),
    "a_spreadsheet": ({"clips.xlsx": b"PK\3\4"}, "clips.xlsx names no recording"),
    "test_speakers": ({"test_speakers.txt": "anna\nben\n"}, "test_speakers.txt names no recording"),
    "two_texts": ({"metadata.csv": lines("c{n}|{text}|Das ist {n} ein ganz anderer Satz hier.")}, "what the columns"),
    "an_unknown_header": ({"lines.txt": "clip|remark\n" + lines("c{n}|{text}")}, "its header, 'clip|remark', names no"),
    "times_in_a_list": ({"transcripts.txt": lines("c{n} 0.0 1.0 {text}")}, "what the columns of"),
    "a_second_text": (PLAIN | {"train.txt": "c0|Other words.\n"}, "train.txt, line 1 gives wavs/c0 another text"),
    "two_sidecars": ({"wavs/c0.txt": "One", "wavs/c0.lab": "Two"}, "c0.txt and wavs/c0.lab give one recording"),
    "two_languages": (
        {f"wavs/c0.{lang}.srt": CUE.format(lang) for lang in ("de", "en")},
        "c0.de.srt and",
    ),
    "a_caption_beside_lyrics": (
        {"wavs/c0.lrc": "[00:00.00]La la", "wavs/c0.txt": "slow folk"},
        "c0.lrc and wavs/c0.txt",
    ),
    "phones": ({"wavs/c0.lab": "0 1200 sil\n1200 4000 a\n"}, "c0.lab has times before each line"),
    "in_a_tar": ({"x.tar": tar({"a.wav": clip("a"), "a.TextGrid": b"x"})}, "x/a.TextGrid names a recording of its tar"),
    "a_list_in_a_tar": ({"x.tar": tar({"a1.wav": clip("a"), "all.txt": b"a1 Hi"})}, "x/all.txt names a recording"),
    "a_column_by_name": ({"metadata.csv": "file,words\nc0,a\n"}, "metadata.csv, line 2 has the column `words`"),
    "a_column_by_value": ({"metadata.csv": "file,what\nc0,It is raining\n"}, "`what`, which looks like text"),
    "a_translation": ({"metadata.csv": "file,text,translation\nc0,Hi,Hallo\n"}, "`translation`, which looks like text"),
    "two_text_columns": ({"metadata.csv": "file,text,sentence\nc0,Hi,Ho\n"}, "`sentence`, whose words differ"),
    "a_time": ({"metadata.csv": "file,text,seg_from\nc0,Hi,0.5\n"}, "`seg_from`, which looks like a time"),
    "a_start_alone": ({"metadata.csv": "file,text,start_time\nc0,Hi,30\n"}, "neither an `end` nor a `duration`"),
    "samples": ({"metadata.csv": "file,text,start,stop\nc0,Hi,0,16000\n"}, "`start` that may not be in seconds"),
    "a_flag": ({"metadata.csv": "file,text,is_test\nc0,Hi,true\n"}, "`is_test`, which looks like a split"),
    "an_unknown_split": ({"metadata.csv": "file,text,split\nc0,Hi,3\n"}, "3 is neither train, dev, val nor test"),
    "in_a_sidecar": ({"wavs/c0.json": '{"utterance": "Hi"}'}, "c0.json has the column `utterance`"),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_what_no_reader_knows_stops_init_and_build_alike_until_it_is_ignored(case):
    files, cause = UNKNOWN[case]
    started = init(CLIPS | files | {"README": "Four clips."})
    assert "Set `ignore`" in started.err and cause in " ".join(started.out.split())
    said = stop()
    assert cause in said
    setting = yaml.safe_load(re.search(r"`(ignore: .*?)`", said)[1])
    assert "wavs/c0" in column(built({}, **setting), "id")


def test_files_and_columns_that_say_nothing_of_the_recordings_pass():
    table = "file,text,gender,title,num_words,subset\n" + lines('c{n},"{text}",female,A Tale of Two Cities,4,default')
    files = {"metadata.csv": table, "about.txt": "Read in 1 day.", "wavs/c0.jpg": b"x", "md5sums.txt": "ab wavs/c0.wav"}
    assert "about.txt" in init(CLIPS | files).out
    assert column(build(), "text", "title") == [(text, "A Tale of Two Cities") for text in SAID]


def test_a_list_of_held_out_clips_whose_names_are_wrong_stops_the_release():
    init(CLIPS | PLAIN | {"test.txt": "c3\nclip2\nclip1\n"})
    assert "test.txt, line 2 names 'clip2', which is no recording" in stop()


@pytest.mark.parametrize(
    ("name", "table", "manifest"),
    [
        ("lists/all.txt", lines("c{n}~x y z~{text}"), {"delimiter": "~", "columns": ["file", "speaker", "text"]}),
        ("t.csv", "clip,wrd,text\n" + lines('c{n},"{text}",no'), {"columns": {"file": "clip", "text": "wrd"}}),
        ("t.txt", "clip|wrd\n" + lines("c{n}|{text}"), {"columns": {"file": "clip", "text": "wrd"}}),
        (
            "t.jsonl",
            jsonl({"clip": f"c{n}", "wrd": SAID[n]} for n in range(4)),
            {"columns": {"file": "clip", "text": "wrd"}},
        ),
    ],
)
@pytest.mark.parametrize("has_path", [True, False])
def test_manifest_names_a_tables_columns(name, table, manifest, has_path):
    path = {"path": f"data/{name}"} if has_path else {}
    assert column(built(CLIPS | {name: table}, manifest=path | manifest), "text") == SAID


@pytest.mark.parametrize(("unit", "per_second"), [("samples", RATE), ("ms", 1000), ("seconds", 1)])
def test_time_unit(site, unit, per_second):
    site.put("t.csv", f"wav,wrd,begin,stop\na.wav,007,{per_second},{3 * per_second}\n".encode())
    columns = {"file": "wav", "text": "wrd", "start": "begin", "end": "stop"}
    talks(site, {"a.wav": 4}, manifest={"path": "t.csv", "columns": columns, "time_unit": unit}).build()
    assert column(metas(site), "text", "start_s", "end_s") == [("007", 1, 3)]


def test_a_column_may_be_kept_and_audio_ignored():
    table = "file,text,translation\n" + lines('c{n},"{text}",Satz {n}')
    rows = built(CLIPS | {"metadata.csv": table, "old/x.wav": 1}, keep_fields=["translation"], ignore=["OLD/"])
    assert column(rows, "translation") == [f"Satz {number}" for number in range(4)]


@pytest.mark.parametrize(("files", "name"), [(PLAIN, "data/metadata.csv"), ({"txt/c0.txt": "Hi"}, "data/txt/c0.txt")])
def test_words_beside_the_bundle_stop_it(files, name):
    init(CLIPS | files, path="data/wavs")
    said = stop()
    assert name in said
    assert len(built({}, path="data/wavs", **yaml.safe_load(re.search(r"`(ignore: .*?)`", said)[1]))) == 4


def test_beside_a_manifest_other_tables_stop_unless_the_project_uses_them_and_what_they_hold_out_stays_so(site):
    listed = jsonl({"path": f"{name}.wav", "text": name} for name in ("a1", "b1"))
    files = {"a1.wav": 1, "b1.wav": 1, "c1.wav": 1, "all.jsonl": listed, "more.jsonl": jsonl([{"path": "c1.wav"}])}
    talks(
        site, files | {"test_manifest.json": jsonl([{"path": "b1.wav"}, {"path": "c1.wav"}])}, manifest="rec/all.jsonl"
    )
    assert "rec/more.jsonl, line 1 names a recording" in " ".join(site.run("build", "-j", 1, code=1).err.split())
    site.settings["bundles"]["more"] = site.settings["bundles"]["talks"] | {"manifest": "rec/more.jsonl"}
    site.put("remove.txt", b"a1\n")
    site.build()
    assert (texts(site), site.uids(split="test")) == ([("a1", "a1")], ["b1"])


def test_a_new_table_is_noticed_and_moves_its_clips_out_of_training():
    assert column(built(CLIPS | PLAIN), "in") == ["tr"] * 4
    write({"test.txt": "c3\n"})
    assert column(build(), "in") == ["tr", "tr", "tr", "test"]
    Path("data/todo.txt").write_text(json.dumps({"redo": ["c0"]}))
    assert "todo.txt" in init().out


def test_a_tables_text_and_timed_text_of_other_words_stop():
    init({"a.wav": 2, "a.srt": CUE.format("Good day"), "metadata.csv": "a|Something else.\n"})
    assert "metadata.csv and the timed text of a give it different words" in stop()


def test_a_text_that_goes_on_in_the_next_line_is_not_published_in_part():
    init(CLIPS | {"metadata.csv": lines("c{n}|{text}|7", range(3)) + 'c3|"Nobody came\nto the door."|7\n'})
    assert "line 5 goes on with the text" in stop()


def test_columns_that_are_kept_by_name_cut_nothing():
    rows = built({"a.wav": 2, "metadata.csv": "file,start,end,text\na,0.4,1.2,Hi\n"}, keep_fields=["start", "end"])
    assert column(rows, "start_s", "end_s", "start") == [(0, 2, 0.4)]


def test_kaldis_utterances_that_lack_their_text_are_invalid():
    init(CLIPS | {"wav.scp": lines("c{n} wavs/c{n}.wav"), "text": lines("c{n} {text}", range(2))})
    assert "wav.scp, line 3 names 'c2', which has no line in data/text" in stop()
