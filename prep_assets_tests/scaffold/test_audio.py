"""`init` on folders of recordings, laid out as they are published."""

import io
import tarfile
from pathlib import Path

import pytest

from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.site import jsonl


def texts(project):
    """Build with a codec that needs no download, and return each split's ids and texts."""
    assert all(each["codec"] == {"model": "kyutai/mimi"} for each in project.bundles.values())
    assert "kyutai/mimi" in project.guesses
    Path("prep.yaml").write_text(project.text.replace("kyutai/mimi", DEMO_CODEC))
    found = project.build(lambda dataset, row: (dataset.meta(row)["id"], dataset.meta(row).get("text")))
    return {split: dict(rows) for split, rows in found.items()}


def kinds(project):
    return {name: options["kind"] for name, options in project.init().bundles.items()}


def shard(*keys):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for key in keys:
            for name, data in {f"{key}.json": b'{"text": "Hi."}', f"{key}.wav": sound(noise(key, 9000), 8000)}.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def test_files_alone_and_with_their_text_beside_them(project):
    project.speak("talks/a.wav", "talks/more/b.wav", "talks/more/c.wav")
    project.put("talks/a.txt", "The cup is on the table.\nThe key is too.\n")
    project.put("talks/more/b.json", '{"text": "Two."}')
    project.put("talks/story.txt", "The cup is on the table.\nThe key is too.\n")
    project.put("talks.tar", shard("a"))
    assert project.init().unused.split() == ["data/talks.tar", "data/talks/story.txt"]
    expected = {"a": "The cup is on the table.\nThe key is too.", "more/b": "Two.", "more/c": None}
    assert texts(project) == {"talks/tr": expected}


def test_an_audiofolder_keeps_its_splits_though_its_folders_look_like_speakers(project):
    for split in ("train", "test"):
        project.speak(f"corpus/{split}/11/{split}1.wav", f"corpus/{split}/12/{split}2.wav")
        project.put(f"corpus/{split}/metadata.csv", f"file_name,sentence\n11/{split}1.wav,One\n12/{split}2.wav,Two\n")
    assert texts(project.init()) == {
        "corpus/tr": {"train/11/train1": "One", "train/12/train2": "Two"},
        "corpus/test": {"test/11/test1": "One", "test/12/test2": "Two"},
    }


def test_ljspeech(project):
    project.speak("LJ/wavs/LJ001-0001.wav", "LJ/wavs/LJ001-0002.wav")
    project.put("LJ/metadata.csv", "LJ001-0001|One, two.|One, two.\nLJ001-0002|Three.|Three.\n")
    assert texts(project.init()) == {"LJ/tr": {"wavs/LJ001-0001": "One, two.", "wavs/LJ001-0002": "Three."}}
    assert not project.unused


def test_manifests_over_one_folder_become_its_splits(project):
    project.speak(*(f"an4/wavs/{name}.wav" for name in "abcd"))
    for name, own in {"train_manifest": "ab", "test_manifest": "c", "everything": "abcd"}.items():
        records = ({"audio_filepath": f"/elsewhere/an4/wavs/{each}.wav", "text": each} for each in own)
        project.put(f"an4/{name}.json", jsonl(records))
    assert texts(project.init()) == {
        "an4/tr": {"wavs/a": "a", "wavs/b": "b", "wavs/d": "d"},
        "an4/test": {"wavs/c": "c"},
    }


def test_tars_of_recordings_and_no_others(project):
    project.put("Emilia/EN/B0.tar", shard("a"))
    project.put("Emilia/FR/B0.tar", shard("b"))
    project.put("backup/home.tar", b"not a tar")
    assert texts(project.init()) == {"Emilia/tr": {"EN/B0/a": "Hi.", "FR/B0/b": "Hi."}}
    assert "home.tar" in project.unused


def test_a_held_out_folder_is_not_trained_on(project):
    project.speak("set/train/a.wav", "set/dev/b.wav", "set/stray.wav")
    assert texts(project.init()) == {"set/tr": {"train/a": None, "stray": None}, "set/dev": {"dev/b": None}}


def test_tars_that_are_named_as_held_out_are_held_out(project):
    project.put("train-0.tar", shard("a"))
    project.put("test-0.tar", shard("b"))
    assert texts(project.init()) == {"data/tr": {"train-0/a": "Hi."}, "data/test": {"test-0/b": "Hi."}}


def test_other_kinds_keep_their_recordings_and_what_lies_among_them(project):
    project.speak(*(f"songs/one/{track}.wav" for track in ("mixture", "vocals", "accompaniment")), "songs/x/intro.wav")
    project.speak("voices/p1/1.wav", "voices/p2/1.wav", "podcasts/first.wav")
    project.put("voices/metadata.csv", "file_name,speaker\np1/1.wav,p1\np2/1.wav,p2\n")
    assert kinds(project) == {"songs": "stems", "voices": "speakers", "podcasts": "audio"}


@pytest.mark.parametrize(("trials", "kind"), [("1 p1/x/1.wav p2/x/1.wav\n", "speakers"), ("", "audio")])
def test_a_trial_list_outweighs_transcripts(project, trials, kind):
    project.speak(*(f"wav/p{n}/x/1.wav" for n in (1, 2, 3)))
    project.put("said.jsonl", jsonl({"path": f"wav/p{n}/x/1.wav", "text": "Hi."} for n in (1, 2, 3)))
    project.put("pairs", trials)
    assert list(kinds(project).values()) == [kind]


def test_one_table_above_the_splits_gives_each_its_own_text(project):
    project.speak(*(f"corpus/{name}.wav" for name in ("train/1", "train/2", "train/3", "test/1", "test/3", "dev/1")))
    rows = "train/1.wav,One\ntrain/2.wav,Two\ntest/1.wav,Uno\ntest/3.wav,Tres\n"
    project.put("corpus/metadata.csv", f"file_name,sentence\n{rows}")
    assert not project.init().unused
    assert texts(project) == {
        "corpus/tr": {"train/1": "One", "train/2": "Two"},
        "corpus/test": {"test/1": "Uno", "test/3": "Tres"},
    }
