"""`init` on corpora of speakers, laid out as they are published."""

import pytest

from prep_assets_tests.support.site import run

TRIALS = "1 p3/take/1.wav p3/take/2.wav\n0 p3/take/1.wav p4/take/1.wav\n"


def speakers(project):
    """Build, and return each split's speakers. The kind's own `dev` is a draw from the training files."""
    found = project.build(lambda dataset, row: dataset.meta(row)["spk_id"])
    for name in [name for name in found if name.endswith("/train")]:
        found[name] |= found.pop(name.replace("/train", "/dev"))
    return found


def voices(project, root, names, files=2):
    project.speak(*(f"{root}/{name}/take/{number + 1}.wav" for name in names for number in range(files)))


def test_voxceleb_1_and_2_train_on_dev_and_hold_out_the_trials(project):
    project.speak(
        *(f"vox1_dev_wav/wav/id1000{n}/{v}/00001.wav" for n in (1, 2) for v in ("1zcIwhmdeo4", "a_dev-9Xk2Q"))
    )
    tried = [f"id1027{n}/5r0dWxy17C8/00001.wav" for n in (0, 1)]
    project.speak(*(f"vox1_test_wav/wav/{name}" for name in tried))
    project.speak(
        "vox2/dev/aac/id00012/21Uxsk56VDQ/00001.m4a", "vox2/test/aac/id00017/01dfn2spqyE/00001.m4a", format="M4A"
    )
    for name in ("veri_test.txt", "veri_test2.txt"):
        project.put(f"meta/{name}", f"0 {tried[0]} {tried[1]}\n")
    project.put("meta/list_test_all2.txt", f"0 {tried[0]} {tried[1]}\n0 id10001/1zcIwhmdeo4/00001.wav {tried[1]}\n")
    project.put("meta/iden_split.txt", "1 id10001/1zcIwhmdeo4/00001.wav\n")
    project.put(
        "meta/vox1_meta.csv", "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet\nid10001\tA.J.\tm\tIreland\tdev\n"
    )
    for number in range(30):
        project.put(f"txt/id100{number:02}/1zcIwhmdeo4/00001.txt", "Identity  : \tid10001\nOffset    : \t-5\n")
    project.init()

    assert project.bundles["voxceleb"]["trials"] == "data/meta/veri_test2.txt"
    assert "list_test_all2.txt: training has 1 of its speakers" in project.guesses
    assert "VoxCeleb calls that split `dev`" in project.guesses
    for name in ("veri_test.txt", "list_test_all2.txt", "iden_split.txt", "vox1_meta.csv", "data/txt/"):
        assert name in project.unused
    assert len(project.unused.splitlines()) == 4
    assert speakers(project) == {
        "voxceleb/train": {"id10001", "id10002", "id00012"},
        "voxceleb/enroll": {"id10270"},
        "voxceleb/test": {"id10271"},
        "vox2_test/test": {"id00017"},
    }


def test_librispeech_without_its_transcripts(project):
    subsets = {"train-clean-100": (19, 26), "train-other-500": (20,), "dev-clean": (84, 174), "test-other": (367,)}
    for subset, readers in subsets.items():
        for reader in readers:
            project.speak(f"LibriSpeech/{subset}/{reader}/198/{reader}-198-0000.flac", format="FLAC")
    project.put("LibriSpeech/SPEAKERS.TXT", ";ID  |SEX| SUBSET\n14   | F | train-clean-360\n16   | F | dev-clean\n")
    project.put("LibriSpeech/README.TXT", "This is a corpus of read speech.\nIt is based on audio books.\n")
    project.init()
    assert "SPEAKERS.TXT" in project.unused and "README" not in project.unused
    assert speakers(project) == {
        "LibriSpeech/train": {"19", "26", "20"},
        "LibriSpeech_dev-clean/dev": {"84", "174"},
        "LibriSpeech_test-other/test": {"367"},
    }


@pytest.mark.parametrize("path", ["data", "data/data_aishell/wav"])
def test_aishell_has_no_speakers_called_train_dev_or_test(project, path):
    for split, names in {"train": ("S0002", "S0003"), "dev": ("S0724",), "test": ("S0764", "S0765")}.items():
        project.speak(*(f"data_aishell/wav/{split}/{name}/BAC009{name}W0122.wav" for name in names))
    project.put("resource_aishell/speaker.info", "0002 M\n0003 M\n")
    project.init(path)
    assert ("speaker.info" in project.unused) == (path == "data")
    assert speakers(project) == {
        "data_aishell_train/train": {"S0002", "S0003"},
        "data_aishell_dev/dev": {"S0724"},
        "data_aishell_test/test": {"S0764", "S0765"},
    }


@pytest.mark.parametrize("name", ["test-a", "EVAL", "myTestSet", "testclean", "held_out"])
def test_a_held_out_folder_is_not_trained_on(project, name):
    voices(project, "corpus/train-a", ["11", "12"])
    voices(project, f"corpus/{name}", ["21", "22"])
    assert f"by the name {name!r}" in project.init().guesses
    assert {split.split("/")[1]: own for split, own in speakers(project).items()} == {
        "train": {"11", "12"},
        "test": {"21", "22"},
    }


def test_a_held_out_folder_that_is_given_itself_is_not_trained_on(project):
    voices(project, "c/test/wav", ["p1", "p2"])
    assert project.init("data/c/test/wav").datasets == {"c_test": {"splits": {"test": ["c_test"]}}}


@pytest.mark.parametrize("stray", ["wav/test/1.wav", "wav/p2/test/1.wav"])
def test_speakers_that_would_take_a_held_out_folder_with_them_are_left(project, stray):
    voices(project, "wav", ["p1", "p2"])
    project.speak(stray)
    assert not project.init().bundles
    assert f"would also train on data/{stray.removesuffix('/1.wav')}" in project.unused


@pytest.mark.parametrize("name", ["veri_test2.txt", "lists/o.lst"])
def test_a_trial_list_that_cannot_be_read_stops_the_build(project, name):
    voices(project, "wav", ["p1", "p2", "p3", "p4"])
    project.put(name, TRIALS + "0 p3/take/2.wav p")
    assert f"{name}, line 3" in project.init().guesses
    assert f"{name}, line 3" in run("build", "-j", 1, code=1).err


@pytest.mark.parametrize(
    ("path", "name", "text"),
    [
        ("data", "protocol/o", TRIALS),
        ("data/wav", "pairs.csv", TRIALS.replace(" ", ",")),
        ("data", "kaldi/eval.lst", "p3-take-1 p3-take-2 target\np3-take-1 p4-take-1 nontarget\n"),
    ],
)
def test_a_trial_list_is_known_by_what_it_holds(project, path, name, text):
    voices(project, "wav", ["p1", "p2", "p3", "p4"])
    project.put(name, text)
    project.init(path)
    assert speakers(project)["data/train"] == {"p1", "p2"}


def test_trials_of_every_speaker_leave_no_split_to_train_on(project):
    voices(project, "wav", ["p3", "p4"])
    project.put("trials", TRIALS)
    project.init()
    assert speakers(project) == {"data/enroll": {"p3"}, "data/test": {"p3", "p4"}}


def test_another_corpus_and_its_trials_are_kept_apart(project):
    voices(project, "a/wav", ["p1", "p2", "p3", "p4"])
    voices(project, "b/wav", ["s1", "s2"])
    project.put("a/trials", TRIALS)
    assert {name: each.get("trials") for name, each in project.init().bundles.items()} == {
        "a": "data/a/trials",
        "b": None,
    }
    assert "b, `path`: Each folder in it is taken to be a speaker: s1, s2" in project.guesses


@pytest.mark.parametrize(
    "names", [("a.wav", "b.wav"), ("jazz/1.wav", "rock/1.wav"), ("album/cd1/01.wav", "album/cd2/01.wav")]
)
def test_loose_recordings_are_no_speakers(project, names):
    project.speak(*names)
    assert [each["kind"] for each in project.init().bundles.values()] == ["audio"]


def test_regions_and_sets_are_no_speakers(project):
    for split, name in (("TRAIN", "FCJF"), ("TEST", "FAKS")):
        project.speak(*(f"TIMIT/{split}/DR{n}/{name}{n}/SA1.WAV" for n in (1, 2)))
    project.speak(*(f"other/set{n}/p{n}{m}/1.wav" for n in (1, 2) for m in (1, 2)))
    project.put("notes.txt", "These came from the library.\nAsk before sharing them.\n")
    assert "notes.txt" in project.init().unused
    assert speakers(project) == {
        "TIMIT/train": {"FCJF1", "FCJF2"},
        "TIMIT_TEST/test": {"FAKS1", "FAKS2"},
        "set1/train": {"p11", "p12"},
        "set2/train": {"p21", "p22"},
    }
