import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.recordings import RATE, clip, drop, metas, talks, tar, texts, tokens_of
from prep_assets_tests.support.site import jsonl


def output(site, code=0):
    result = site.run("build", "-j", 1, code=code)
    return " ".join((result.out + result.err).split())


def parquet(records):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), file)
    return file.getvalue()


def test_sidecars(any_site):
    files = {
        "a.wav": 2,
        "a.TXT": "\ufeffone\r\ntwo\r\n",
        "x/b.WAV": 2,
        "x/b.json": '{"Caption": "rain", "bpm": 90}',
        "c.wav": 2,
        "c.wav.txt": "typed",
        "c.json": '{"text": "heard", "duration": 9}',
        "d.wav": 2,
        "orphan.txt": "x",
        "README.md": "x",
        "._a.wav": "x",
    }
    site = talks(any_site, files, keep_fields=["bpm"])
    said = output(site)
    assert "are not read: orphan.txt" in said
    assert "its record says 9 s" in said
    assert texts(site) == [("a", "one\ntwo"), ("c", "typed"), ("d", None), ("x/b", "rain")]
    assert metas(site)[-1]["bpm"] == 90
    assert talks(site, {"d.txt": "new"}, keep_fields=["bpm"]).build()
    assert ("d", "new") in texts(site)


def test_audiofolder_tables_speak_only_of_their_own_folders(any_site):
    files = {
        "train/a.wav": 2,
        "train/stray.wav": 2,
        "test/a.wav": 2,
        "test/only.wav": 2,
        "dev/in/a.wav": 2,
        "z.wav": 2,
        "train/metadata.csv": 'file_name,transcription\na.wav,"one, two"\nonly.wav,lost\n',
        "test/metadata.jsonl": jsonl([{"file_name": "a.wav", "text": 3}, {"file_name": "only.wav", "text": "four"}]),
        "dev/metadata.parquet": parquet([{"file_name": "in/a.wav", "sentence": "five"}]),
    }
    site = talks(any_site, files, ignore=["split"])
    site.build()
    expected = [("dev/in/a", "five"), ("test/a", "3"), ("test/only", "four"), ("train/a", "one, two"), ("z", None)]
    assert texts(site) == expected
    assert drop(site, "train/only").startswith("missing_file")
    assert drop(site, "train/stray").startswith("unlisted")
    talks(site, {"train/only.wav": 2}).build()
    assert ("train/only", "lost") in texts(site)


@pytest.mark.parametrize("header", ["", "id|text|normalized_text\n"])
def test_ljspeech(any_site, header):
    table = f'{header}LJ1|"In 1469, name, he said|"In fourteen sixty-nine, name, he said\r\n\r\nLJ2|Name|Name\r\n'
    site = talks(any_site, {"wavs/LJ1.wav": 3, "wavs/LJ2.wav": 1.1, "metadata.csv": table})
    site.build()
    assert texts(site) == [("wavs/LJ1", '"In fourteen sixty-nine, name, he said'), ("wavs/LJ2", "Name")]
    assert metas(site)[0]["raw_text"] == '"In 1469, name, he said'


def test_ljspeech_as_a_csv_writer_saves_it(site):
    table = 'a|"Yes"\n"b"|"Yes"\nc|"A ""yes"" or no"\n'
    talks(site, {"x/wavs/a.wav": 1, "x/b.wav": 1, "x/c.wav": 1, "x0/a.wav": 1, "x/metadata.csv": table}).build()
    assert texts(site) == [("x/b", "Yes"), ("x/c", 'A "yes" or no'), ("x/wavs/a", '"Yes"'), ("x0/a", None)]


def test_nemo_stretches_are_cut_from_the_whole_files_tokens(any_site):
    records = [
        {"audio_filepath": "/mnt/corpus/s1/a.wav", "offset": 2, "duration": 1.2, "text": "later"},
        {"audio_filepath": "/mnt/corpus/s1/a.wav", "offset": 0.4, "duration": 1},
        {"audio_filepath": "/mnt/corpus/s1/a.wav", "offset": 3, "duration": 9},
        {"audio_filepath": "same.wav"},
        {"audio_filepath": "/one/flat.wav", "text": "one"},
        {"audio_filepath": "flat.wav", "text": "two"},
    ]
    any_site.put("nemo.json", jsonl(records))
    files = {"s1/a.wav": 4, "s1/a.txt": "all of it", "s1/same.wav": 2, "s2/same.wav": 2, "flat.wav": 2}
    site = talks(any_site, files, manifest=any_site.path("nemo.json"))
    site.build()
    rows, whole = site.open(), tokens_of("s1/a.wav", 4)
    assert texts(site) == [("s1/a", None), ("s1/a", "later")]
    assert np.array_equal(rows[0]["tokens"], whole[10:35])
    assert np.array_equal(rows[1]["tokens"], whole[50:80])
    assert drop(site, "s1/a").startswith("bad_segment")
    assert drop(site, "same").startswith("bad_value: the record of same.wav may mean s1/same")
    assert drop(site, "s2/same").startswith("unlisted")
    assert drop(site, "flat").startswith("bad_value")


def test_a_whole_path_in_the_bundle_means_no_other_file(site):
    records = [{"path": str(site.root / f"rec/{name}.wav"), "text": name} for name in ("gone/a", "b")]
    talks(site, {"a.wav": 2, "b.wav": 2, "data.jsonl": jsonl(records)}).build()
    assert texts(site) == [("b", "b")]
    assert drop(site, "gone/a").startswith("missing_file")


def test_audiocraft_takes_its_text_from_sidecars_and_overlays_win(site):
    records = [{"path": f"dataset/x/{n}.wav", "duration": 2.0, "sample_rate": RATE, "info_path": None} for n in "ab"]
    files = {"x/a.wav": 2, "x/b.wav": 2, "egs/data.jsonl.gz": gzip.compress(jsonl(records))}
    files |= {f"x/{n}.json": json.dumps({"name": n, "description": "A cool song", "artist": "V"}) for n in "ab"}
    site.put("fixes.json", json.dumps({"x/b.wav": {"text": "A warm song"}, "nobody": {"text": "x"}}).encode())
    built = talks(site, files, overlays=["fixes.json"]).build()
    assert texts(site) == [("x/a", "A cool song"), ("x/b", "A warm song")]
    assert '"unmatched": {"overlay 1": 1}' in json.dumps(built)


def test_lhotse_cuts(any_site):
    def cut(start, *supervisions, files=("talk",), **recording):
        sources = [{"type": "file", "channels": [n], "source": f"/data/{name}.wav"} for n, name in enumerate(files)]
        recording |= {"id": "r", "sources": sources, "sampling_rate": RATE}
        return {"id": "c", "start": start, "duration": 3, "channel": 0, "supervisions": supervisions} | {
            "recording": recording,
            "type": "MonoCut",
        }

    def said(start, text, channel=0):
        fields = {"text": text, "language": "English", "custom": {"mood": "calm"}}
        return {"id": text, "recording_id": "r", "start": start, "duration": 1.2, "channel": channel, **fields}

    cuts = [
        cut(1, said(0, "one"), said(1.6, "two")),
        cut(3),
        cut(0, said(0, "far", 1), files=("near", "far")),
        cut(0, said(0, "left"), files=("stereo",)),
        cut(0, said(0.2, "fast"), transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}]),
        {"id": "m", "tracks": [], "type": "MixedCut"},
    ]
    files = {"talk.wav": 6, "far.wav": 2, "stereo.wav": sound(noise("s", 2 * RATE, 2), RATE)}
    site = talks(any_site, files | {"cuts_train.jsonl.gz": gzip.compress(jsonl(cuts))}, keep_fields=["mood"])
    printed = output(site)
    assert printed.count("mixed, padded or perturbed") == 2
    assert metas(site)[1]["channel"] == [0]
    assert [(meta["id"], meta["start_s"], meta["end_s"], meta.get("text")) for meta in metas(site)] == [
        ("far", 0, 1.2, "far"),
        ("stereo", 0, 1.2, "left"),
        ("talk", 1, 2.2, "one"),
        ("talk", 2.6, 3.8, "two"),
        ("talk", 3, 6, None),
    ]
    assert (metas(site)[0]["mood"], metas(site)[0]["dataset"]) == ("calm", "talks")


def test_webdataset_tars(any_site):
    emilia = json.dumps({"id": "W0", "wav": "B0/mp3/W0.mp3", "text": " Hi", "language": "en", "dnsmos": 3.2}).encode()
    first = {"W0.json": emilia, "W1.wav": clip("1"), "W0.mp3": clip("0", 2, "MP3"), "W1.txt": b"late", "W9.txt": b"x"}
    second = {"./W0.left.wav": clip("2"), "./W0.txt": b"shared", "./._W0.wav": b"x", "./link.wav": "W0.left.wav"}
    joined = tar(first) + tar({"W1.flac": clip("1", 3, "FLAC")})
    any_site.put("fixes.jsonl", jsonl([{"id": "EN/B0/W1", "lang": "de"}]))
    files = {"EN/B0.tar": joined, "EN/B1.tgz": tar(second, "w:gz")}
    site = talks(any_site, files, keep_fields=["dnsmos"], overlays=[any_site.path("fixes.jsonl")])
    assert "are not read: EN/B0/W9.txt" in output(site)
    assert texts(site) == [("EN/B0/W0", " Hi"), ("EN/B0/W1", "late"), ("EN/B1/W0.left", "shared")]
    assert (metas(site)[0]["dnsmos"], metas(site)[1]["text_lang"]) == (3.2, "de")
    assert np.array_equal(site.open()[0]["tokens"], tokens_of("1"))
    assert site.explain("EN/B0/W0.mp3")["rows"][0]["part"] == "EN/B0.tar"
    assert drop(site, "EN/B0/W1").startswith("duplicate")
    assert "is a link" in drop(site, "EN/B1/link")


def test_nemos_tarred_manifest_finds_members_by_shard(site):
    records = [
        {"audio_filepath": name, "shard_id": n, "text": f"in {n}"} for n in (0, 1) for name in ("a.wav", "b.wav")
    ]
    files = {f"audio_{n}.tar": tar({"a.wav": clip(str(n))}) for n in (0, 1)}
    talks(site, files | {"tarred_audio_manifest.json": jsonl(records)}).build()
    assert texts(site) == [("audio_0/a", "in 0"), ("audio_1/a", "in 1")]
    assert drop(site, "audio_1/b").startswith("missing_file")


def test_a_tar_that_is_not_whole_fails_alone(site):
    whole = tar({"a.wav": clip("a", 1), "b.wav": clip("b", 1)})
    second = whole.index(b"b.wav")
    damaged = {
        "in_data.tar": whole[:9000],
        "between.tar": whole[:second],
        "in_header.tar": whole[: second + 100],
        "bad_header.tar": whole[:second] + b"x" + whole[second + 1 :],
        "no_bytes.tar": b"",
        "zipped.tar.gz": gzip.compress(whole)[:-4],
        "no_audio.tar": tar({"a.txt": b"x"}),
    }
    talks(site, {"whole.tar": whole, **damaged})
    assert f"{len(damaged)} of its parts failed" in output(site, 1)
    site.settings["datasets"]["music"]["max_failed_parts"] = len(damaged)
    site.build(code=None)
    assert site.uids() == ["whole/a", "whole/b"]
