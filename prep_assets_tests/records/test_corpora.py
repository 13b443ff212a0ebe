"""Corpora as they ship give the right rows through `init` and `build`, with no setting."""

import json
from pathlib import Path

import pytest

from prep_assets_tests.support.corpora import CLIPS, SAID, build, built, column, init, lines, write
from prep_assets_tests.support.recordings import clip, tar
from prep_assets_tests.support.site import jsonl, run

pytestmark = pytest.mark.usefixtures("here")

NOBODY, VOICES = [None] * 4, [f"voice_{number}" for number in range(4)]
LISTS = {
    "text_first": ("line_index.tsv", lines("{text}\tc{n}"), NOBODY),
    "colons": ("transcript_utf8.txt", lines("c{n}:{text}"), NOBODY),
    "a_duration": ("transcript.txt", lines("wavs/c{n}.wav|{text}|{text}|1.2"), NOBODY),
    "a_padded_title": ("metadata.csv", "My corpus||\nid|speaker|text\n" + lines("c{n}|voice_{n}|{text}"), VOICES),
    "a_counter_and_a_file": (
        "a.csv",
        "id,clip,speaker_name,text\n" + lines('c3,wavs/c{n}.wav,voice_{n},"{text}"'),
        VOICES,
    ),
    "piper": ("metadata.csv", lines("c{n}|voice_{n}|{text}"), VOICES),
    "piper_with_a_name": ("metadata.csv", lines("c{n}|Linda Mae Johnson|{text}"), ["Linda Mae Johnson"] * 4),
    "vits": ("filelists/audio_text.txt", lines("DUMMY1/c{n}.wav|{text}|7"), ["7"] * 4),
    "gpt_sovits": ("asr_opt/out.list", lines(r"D:\work\wavs\c{n}.wav|mei|JP|{text}"), ["mei"] * 4),
    "speaker_first": ("lines.txt", lines("ann|wavs/c{n}.wav|{text}"), ["ann"] * 4),
    "tabs": ("line_index.tsv", lines("c{n}\t{text}"), NOBODY),
    "spaces": ("transcripts.txt", lines("c{n}  {text}"), NOBODY),
    "commas": ("metadata.csv", lines('c{n}.wav,"{text}"'), NOBODY),
    "a_title_and_empty_rows": ("metadata.csv", "My corpus\r\n||\r\n" + lines("c{n}|{text}\r"), NOBODY),
    "a_name_beside_the_id": ("metadata.csv", "id;name;text\n" + lines("c{n};Anna;{text}"), NOBODY),
    "any_name_with_a_header": ("a.csv", "Wav File,Spk,Transcript\n" + lines('c{n}.wav,voice_{n},"{text}"'), VOICES),
}


@pytest.mark.parametrize("layout", LISTS)
def test_lists(layout):
    name, table, speakers = LISTS[layout]
    rows = built(CLIPS | {name: table})
    assert (column(rows, "text"), column(rows, "speaker"), column(rows, "dataset")) == (SAID, speakers, ["data"] * 4)
    assert column(rows, "text_lang") == ["JP" if layout == "gpt_sovits" else None] * 4


def test_a_speakers_number_is_not_taken_for_the_file_of_that_name():
    table = "".join(f"{number % 2}|{number}|{text}\n" for number, text in enumerate(SAID))
    rows = built({f"wavs/{number}.wav": 2 for number in range(4)} | {"metadata.csv": table})
    assert (column(rows, "text"), column(rows, "speaker")) == (SAID, ["0", "1", "0", "1"])


FOLDERS = {
    "beside": ("wavs/{s}/{s}_{n}.wav", "wavs/{s}/{s}_{n}.txt", "{text}"),
    "named": ("anna{s}x/{n}.wav", "anna{s}x/{n}.lab", "{text}"),
    "librispeech": ("train-clean-5/{s}/5/{s}-5-{n}.wav", "train-clean-5/{s}/5/{s}-5.trans.txt", "{s}-5-{n} {text}"),
    "libritts": ("train-clean-5/{s}/5/{s}_5_{n}.wav", "train-clean-5/{s}/5/{s}_5_{n}.normalized.txt", "{text}"),
    "vctk": ("wav48_silence_trimmed/p{s}/p{s}_{n}_mic1.wav", "txt/p{s}/p{s}_{n}.txt", "{text}"),
    "mls": ("train/audio/{s}/7/{s}_7_{n}.wav", "train/transcripts.txt", "{s}_7_{n}\t{text}"),
    "timit": ("TRAIN/DR1/F{s}A/SA{n}.WAV", "TRAIN/DR1/F{s}A/SA{n}.TXT", "0 46797 {text}"),
    "a_table_each": ("anna{s}x/{n}.wav", "anna{s}x/metadata.csv", "{n}|{text}"),
    "m_ailabs": (
        "by_book/female/j{s}y/emma/wavs/e{s}{n}.wav",
        "by_book/female/j{s}y/emma/metadata.csv",
        "e{s}{n}|{text}",
    ),
    "aishell": ("wav/train/S{s}/BAC{s}W{n}.wav", "transcript/aishell_transcript_v0.8.txt", "BAC{s}W{n} {text}"),
}
SHIPPED_TOO = {
    "librispeech": {"SPEAKERS.TXT": ";ID |SEX\n225 | F\n", "README.TXT": "225-5-0 is one."},
    "libritts": {"train-clean-5/225/5/225_5.book.tsv": "225_5_0\tx\ty\t1.0\n"},
    "vctk": {
        "speaker-info.txt": "ID AGE\np225 23\n",
        "wav48_silence_trimmed/log.txt": "p225_0_mic1.wav",
        "txt/p315/p315_1.txt": "Its sound was lost.",
    },
    "mls": {"train/segments.txt": "225_7_0\turl\t1.0\t2.0\n", "train/limited_supervision/9hr/handles.txt": "225_7_0"},
    "timit": {
        "TRAIN/DR1/F225A/SA0.PHN": "0 3050 h#\n3050 4559 sh\n",
        "DOC/SPKRINFO.TXT": "CJF0 F 1",
        "DOC/PROMPTS.TXT": "She had. (sa1)",
    },
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_speakers_folders_with_transcripts(layout):
    files, wanted = dict(SHIPPED_TOO.get(layout, {})), []
    for speaker in (225, 226):
        for number in range(2):
            text = f"{SAID[number]} So said {speaker}."
            audio, listing, entry = (each.format(s=speaker, n=number, text=text) for each in FOLDERS[layout])
            files |= {audio: 0.5, listing: files.get(listing, "") + entry + "\n"}
            wanted.append((text, next(step for step in audio.split("/") if str(speaker) in step)))
    assert "taken to be speakers" in init(files).out
    assert sorted(column(build(), "text", "speaker")) == sorted(wanted)


def test_a_folder_is_no_speaker_if_it_counts_or_the_bundle_says_otherwise():
    files = {f"{folder}/a.{end}": data for folder in ("disc1", "disc2") for end, data in (("wav", 1), ("txt", "Hi."))}
    assert column(built(files), "speaker") == [None, None]
    write({"p1/a.wav": 1, "p1/a.txt": "Hi.", "p2/a.wav": 1})
    assert column(built({}, path="data"), "speaker") == [None, None, "p1", None]
    assert column(built({}, fields={"speaker": "linda"}), "speaker") == ["linda"] * 4
    assert column(built({}, ignore=["speaker"]), "speaker") == [None] * 4


def test_a_parallel_folder_gives_each_split_its_own_words_and_both_microphones_theirs():
    files = {"train/wav/1_mic1.wav": 1, "train/wav/1_mic2.wav": 1, "test/wav/1.wav": 1, "test/wav/2.wav": 1}
    files |= {"train/txt/1.normalized.txt": "One", "train/txt/1.original.txt": "1", "test/txt/1.txt": "Uno"}
    assert column(built(files, parts=64), "in", "text", "raw_text") == [
        ("test", "Uno", None),
        *[("tr", "One", "1")] * 2,
        ("test", None, None),
    ]


def kaldi(folder, numbers, root="audio"):
    return {
        f"{folder}/wav.scp": lines(f"r{{n}} flac -c -d -s '{root}/c{{n}}.wav' |", numbers),
        f"{folder}/segments": lines("u{n} r{n} 0.2 1.0", numbers),
        f"{folder}/text": lines("u{n} {text}", numbers),
        f"{folder}/utt2spk": lines("u{n} voice_{n}", numbers),
        f"{folder}/spk2utt": lines("voice_{n} u{n}", numbers),
        f"{folder}/split2/1/wav.scp": "r0 gone.wav\n",
    }


def test_kaldi(here):
    audio = {name.replace("wavs", "audio"): 1.2 for name in [*CLIPS, "wavs/in_no_list.wav"]}
    rows = built(audio | kaldi("train", range(3), here / "data/audio") | kaldi("test", [3], "/elsewhere/audio"))
    assert column(rows, "in", "start_s", "end_s") == [("tr", 0.2, 1)] * 3 + [("test", 0.2, 1)]
    assert (column(rows, "text"), column(rows, "speaker")) == (SAID, VOICES)
    assert run("explain", "data", "u3", "--json").json["rows"][0]["split"] == "test"


def test_kaldi_whose_recordings_lie_elsewhere(here):
    write(CLIPS, "corpus")
    rows = built(kaldi("train", range(3), here / "corpus/wavs") | kaldi("dev", [3], here / "corpus/wavs"))
    assert column(rows, "in", "text") == list(zip(["tr", "tr", "tr", "dev"], SAID, strict=True))


def test_a_command_is_never_run_and_one_that_changes_the_sound_is_invalid(here):
    commands = [
        "c0 sox wavs/c0.wav -t wav - |",
        f"c1 touch {here}/ran; cat wavs/c1.wav |",
        "c2 sox -t wav wavs/c2.wav -t wav - speed 0.9 |",
        "c3 ffmpeg -ss 0.5 -i wavs/c3.wav -f wav pipe:1 |",
    ]
    init(CLIPS | {"wav.scp": "\n".join(commands), "text": lines("c{n} {text}")})
    said = " ".join(run("build", "-j", 1, code=1).err.split())
    for cause in ("line 2 is a command", "needs 'touch' to be run", "'speed' changes the sound", "'-ss' changes"):
        assert cause in said
    assert not Path("ran").exists()


def test_common_voice():
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\taccents\tlocale\n"

    def table(*clips):
        return header + "".join(
            f'{who}\t{name}.wav\tab\t"{name}," she said\t2\tUnited States of the West\ten\n' for name, who in clips
        )

    train, test = ("a", "h1"), ("b", "h2")
    tables = {
        "train": table(train),
        "test": table(test),
        "dev": table(),
        "validated": table(train, test, ("spare", "h1"), ("of_a_test_voice", "h2")),
        "invalidated": table(("wrong", "h1"), ("deleted", "h1"), ("deleted2", "h1")),
        "other": table(("unheard", "h1")),
        "clip_durations": "clip\tduration[ms]\na.wav\t1200\n",
        "reported": "sentence_id\tsentence\treason\n",
    }
    names = ["a", "b", "spare", "of_a_test_voice", "wrong", "unheard"]
    rows = built(
        {f"en/clips/{name}.wav": 1 for name in names} | {f"en/{key}.tsv": each for key, each in tables.items()}
    )
    assert column(rows, "id", "in", "speaker") == [
        ("clips/a", "tr", "h1"),
        ("clips/b", "test", "h2"),
        ("clips/spare", "tr", "h1"),
    ]
    assert rows[0]["text"] == '"a," she said'
    assert run("explain", "en", "wrong", "--json").json["drops"][0]["reason"] == "rejected"
    assert not any(b"unheard,\\" in path.read_bytes() for path in Path("store").rglob("*.jsonl"))
    assert len(list(Path("store/encoded").rglob("*.*"))) == 2 * len(rows)


def test_nemos_tars():
    records = [
        {"audio_filepath": name, "offset": start, "duration": 2, "text": text, "shard_id": 0}
        for name, start, text in (("_data_talk.wav", 0.4, "One"), ("_data_talk-sub1.wav", 3.2, "Two"))
    ]
    files = {"audio_0.tar": tar({"_data_talk.wav": clip("talk", 6)}), "metadata.yaml": "num_samples_per_shard: 2"}
    files |= dict.fromkeys(["tarred_audio_manifest.json", "sharded_manifests/manifest_0.json"], jsonl(records))
    assert column(built(files), "start_s", "text") == [(0.4, "One"), (3.2, "Two")]


def test_file_name_wins_in_an_audiofolder():
    table = jsonl({"file_name": f"wavs/c{n}.wav", "file": f"c{3 - n}", "text": SAID[n]} for n in range(4))
    assert column(built(CLIPS | {"metadata.jsonl": table}), "text") == SAID


ALL = lines("c{n}|{text}")
SPLITS = {
    "a_column": {
        "metadata.csv": "id|text|Split\n" + lines("c{n}|{text}|train", range(3)) + lines("c{n}|{text}|validation", [3])
    },
    "lists": {
        "train_list.txt": lines("wavs/c{n}.wav|{text}|0", range(3)),
        "val_list.txt": lines("wavs/c{n}.wav|{text}|0", [3]),
    },
    "names_alone": {"metadata.csv": ALL, "validation_list.txt": "wavs/c3.wav\n"},
    "in_both_lists": {"train.txt": ALL, "val.txt": lines("c{n}|{text}", [3])},
    "ids": {
        "manifest.json": jsonl({"id": f"u{n}", "path": f"c{n}.wav", "text": SAID[n]} for n in range(4)),
        "val.txt": "c3\nu3\n",
    },
    "an_id_alone": kaldi("all", range(4), "wavs") | {"validation_list.txt": "u3\n"},
    "sidecars": {
        f"wavs/c{n}.json": json.dumps({"text": SAID[n], "split": "val" if n == 3 else "train"}) for n in range(4)
    },
}


@pytest.mark.parametrize("layout", SPLITS)
def test_splits(layout):
    assert column(built(CLIPS | SPLITS[layout]), "in", "text") == list(zip(["tr"] * 3 + ["val"], SAID, strict=True))


def test_a_word_within_a_name_is_no_split():
    artists = [
        "Val Rivers",
        "Crash Test Heroes",
        "Crash_Test",
        "val-rivers",
        "Testament",
        "Other",
        "Night Train",
        "Dev",
        "VA",
    ]
    held_out = ["vox1_test_wav", "Test Set 2", "dev-clean", "test/train"]
    rows = built({f"music/{folder}/{number:02}.wav": 1 for number, folder in enumerate(artists)})
    assert column(rows, "in") == ["tr"] * len(artists)
    files = {f"{folder}/{number}.wav": 1 for number, folder in enumerate([*held_out, "test_meeting", "train_l"])}
    write(files | {"flat/train_1.wav": 1, "flat/z_test.wav": 1, "flat/test_2.wav": 1}, "more")
    assert column(built({}, path="more"), "in") == ["test", "test", "dev", "test", "test", "tr", "test", "tr", "tr"]


SRT = (
    "1\r\n00:00:00,400 --> 00:00:02,000\r\n<i>The kettle</i>\r\nis on.\r\n\r\n"
    "2\r\n00:00:03,200 --> 00:00:05,600\r\n{}\r\n"
)
VTT = "WEBVTT\n\nNOTE by hand\n\nfirst\n00:00.400 --> 00:02.000 align:start\n{}\n\n00:03.200 --> 00:05.600\n{}\n"
WHISPER = [{"id": 0, "start": 0.4, "end": 2, "text": f" {SAID[0]}"}, {"start": 3.2, "end": 5.6, "text": SAID[1]}]
ROLLING = (
    "WEBVTT\nKind: captions\n\n00:00:00.400 --> 00:00:02.000\n \nThe<00:00:01.000><c> kettle is on.</c>\n\n"
    f"00:00:02.000 --> 00:00:02.010\n{SAID[0]}\n \n\n"
    f"00:00:03.200 --> 00:00:05.600\n{SAID[0]}\nRain<00:00:04.000><c> fell all night.</c>\n"
)
TIMED = {
    "srt": {"talk.srt": "\ufeff" + SRT.format(SAID[1])},
    "vtt": {"talk.en.vtt": VTT.format(*SAID), "talk.info.json": '{"description": "Please like and subscribe"}'},
    "youtube": {"talk.en-orig.vtt": ROLLING},
    "lrc": {"lyrics/talk.lrc": f"[ar:x]\n[offset:+100]\n[00:03.30]{SAID[1]}\n[00:00.5]{SAID[0]}\n[00:02.10][00:05.70]"},
    "all_of_whispers": {
        "talk.json": json.dumps({"text": " ".join(SAID[:2]), "segments": WHISPER, "language": "en"}),
        "talk.txt": "\n".join(SAID[:2]),
        "talk.srt": SRT.format(SAID[1]),
    },
    "whisperx": {"talk.json": json.dumps({"segments": WHISPER, "word_segments": [{"word": "The", "start": 0.4}]})},
    "whispers_table": {"talk.tsv": f"start\tend\ttext\n400\t2000\t{SAID[0]}\n3200\t5600\t{SAID[1]}\n"},
    "columns": {"metadata.csv": f"file_name,start,end,text\ntalk.wav,0.4,2,{SAID[0]}\ntalk.wav,3.2,5.6,{SAID[1]}\n"},
    "clock": {
        "cues.csv": f"file;Start Time;End Time;text\ntalk;0:00,4;0:02;{SAID[0]}\ntalk;00:00:03.2;0:05.6;{SAID[1]}"
    },
    "ms": {"cues.csv": f"file,start_ms,end_ms,text\ntalk,400,2000,{SAID[0]}\ntalk,3200,5600,{SAID[1]}\n"},
}


@pytest.mark.parametrize("layout", TIMED)
def test_timed_text(layout):
    rows = built({"talk.wav": 8} | TIMED[layout])
    assert column(rows, "start_s", "end_s", "text") == [(0.4, 2, SAID[0]), (3.2, 5.6, SAID[1])]
    assert rows[0]["loudness_lufs"] != rows[1]["loudness_lufs"]


def test_a_cue_has_its_voice_and_its_files_language():
    rows = built({"talk.wav": 8, "talk.de.vtt": VTT.format("<v Anna B.>Tee &amp; <b>Brot</b>", "Ja")})
    assert column(rows, "speaker", "text", "text_lang") == [("Anna B.", "Tee & Brot", "de"), (None, "Ja", "de")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("srt", SRT.replace("03,200 -->", "03,200 ->"), "talk.srt, line 7 has times that cannot be read"),
        ("vtt", VTT.replace("{}\n\n00:03", "a\n\nb\n\n00:03"), "talk.vtt, line 11 cannot be read"),
        ("srt", SRT.replace("is on", "is\0on"), "talk.srt, line 4 has a NUL"),
        ("lrc", "[00:01.00]a\n[00:02.00]b\nc\n", "talk.lrc, line 3 has no time"),
    ],
)
def test_timed_text_that_would_lose_a_cue_costs_its_recording(name, text, cause):
    assert column(built({"talk.wav": 8, f"talk.{name}": text, "good.wav": 1}), "id") == ["good"]
    assert cause in run("explain", "data", "talk", "--json").json["drops"][0]["detail"]


@pytest.mark.parametrize("name", ["manifest.jsonl", "manifest.json", "metadata.csv"])
def test_an_offset_that_is_nan_is_a_drop_and_one_that_is_missing_beside_others_is_0(name):
    records = [
        {"path": f"{file}.wav", "offset": start, "duration": 2, "text": file}
        for file, start in (("a", float("nan")), ("b", None), ("c", 3.2))
    ]
    table = "path,offset,duration,text\na.wav,NaN,2,a\nb.wav,,2,b\nc.wav,3.2,2,c\n"
    data = {"manifest.jsonl": jsonl(records), "manifest.json": json.dumps(records), "metadata.csv": table}[name]
    rows = built({f"{file}.wav": 6 for file in "abc"} | {name: data})
    assert column(rows, "text", "start_s", "end_s") == [("b", 0, 2), ("c", 3.2, 5.2)]


def test_captions_lie_beside_the_text_and_all_are_kept():
    files = {f"{name}.wav": 1.2 for name in ("a", "b", "c", "d")}
    files |= {"captions.csv": "file_name,caption\na.wav,Rain falls\na.wav,It pours\n"}
    files |= {"b_lyrics.txt": "La la", "b_prompt.txt": "folk, slow", "c.json": '{"text": ["A dog", "Barking"]}'}
    files |= {"d.json": '{"caption_1": "Wind", "caption_2": "Gusts"}'}
    assert column(built(files), "text", "caption", "dataset") == [
        ("Rain falls", ["Rain falls", "It pours"], "data"),
        ("La la", "folk, slow", "data_lyrics_foreign"),
        ("A dog", ["A dog", "Barking"], "data"),
        ("Wind", ["Wind", "Gusts"], "data"),
    ]


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ("c0|雷电将军|好的\nc1|雷电将军|不行\n", [("好的", "雷电将军"), ("不行", "雷电将军")]),
        ("c0|Dr. Who Jr.|yes\nc1|Dr. Who Jr.|no\n", [("yes", "Dr. Who Jr."), ("no", "Dr. Who Jr.")]),
        ("c0|No. 7|Number seven\nc1|Dr. X|Doctor X\n", [("Number seven", None), ("Doctor X", None)]),
        ("c0|Mary Ann Smith|yes\nc1|Mary Ann Smith|no\n", [("yes", "Mary Ann Smith"), ("no", "Mary Ann Smith")]),
    ],
)
def test_short_texts_are_told_from_names(table, wanted):
    assert column(built({"c0.wav": 1, "c1.wav": 1, "metadata.csv": table}), "text", "speaker") == wanted


def test_a_held_out_folder_outweighs_a_table_but_a_development_set_may_be_divided():
    files = {"test/a.wav": 1, "dev/b.wav": 1, "dev/c.wav": 1, "rejected/d.wav": 1}
    table = "id|text|split\na|A|train\nb|B|train\nc|C|val\nd|D|train\n"
    assert column(built(files | {"metadata.csv": table}), "text", "in") == [("A", "test"), ("B", "tr"), ("C", "val")]


def test_a_list_of_a_split_means_the_files_of_its_own_folder():
    files = {"train/1.wav": 1, "test/1.wav": 1, "train.txt": "1|One.\n", "test.txt": "1|Uno.\n"}
    assert column(built(files), "id", "text") == [("test/1", "Uno."), ("train/1", "One.")]


def test_beside_a_plain_list_for_training_a_clip_in_no_list_is_left_out():
    rows = built(CLIPS | {"metadata.csv": ALL, "train.txt": "c0\nc1\n", "dt05_real.txt": "c2\n"})
    assert column(rows, "in") == ["tr", "tr", "dev"]


def test_common_voice_in_the_hubs_tars_and_with_no_splits():
    files = {"audio/en_0.tar": tar({f"en_0/{name}.wav": clip(name) for name in "ab"})}
    files |= {
        f"transcript/{name}.tsv": f"path\tsentence\n{uid}.wav\tHi\n"
        for name, uid in (("validated", "a"), ("other", "b"))
    }
    for options in ({}, {"ignore": ["split"]}):
        assert column(built(files, **options), "id", "text") == [("audio/en_0/en_0/a", "Hi")]


def test_other_is_no_reject_outside_common_voice():
    table = "id|text|subset\na|A|clean\nb|B|clean\nc|C|other\n"
    rows = built({"train/a.wav": 1, "test/b.wav": 1, "other/c.wav": 1, "metadata.csv": table})
    assert column(rows, "in") == ["tr", "test", "tr"]


def test_a_cue_that_runs_past_the_end_is_dropped():
    assert column(built({"talk.wav": 4, "talk.srt": SRT.format(SAID[1])}), "text") == SAID[:1]


def test_a_sidecar_may_start_with_its_name():
    assert column(built({"c0.wav": 1, "c0.txt": "c0|Hi."}), "text") == ["Hi."]
