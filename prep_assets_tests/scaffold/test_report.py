"""What `init` says of the files that it does not use, and how it writes what it found."""

from pathlib import Path

from prep_assets.backends import LocalLocation, Locator
from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets.errors import StorageError
from prep_assets_tests.support.site import run

PROSE = "The cup is on the table.\nThe key is too.\n"


def test_many_unused_files_take_few_lines(project):
    for number in range(200):
        project.put(f"pictures/{number // 2}/{number}.png", b"")
        project.put(f"{number}.bin", b"")
    project.put("speakers.csv", "id,name\n")
    project.put(".git/HEAD", "")
    assert project.init().unused.splitlines() == [
        "  200 .bin files in data: 0.bin, 1.bin, 10.bin and 197 more",
        "  data/speakers.csv",
        "  data/pictures/, which holds 0/0.png, 0/1.png, 1/2.png and 197 more",
    ]


def test_json_has_the_guesses_and_what_is_unused(project):
    project.put("first.txt", PROSE)
    project.put("list.csv", "")
    report = run("init", "data", "--json").json
    assert report["unused"] == ["data/list.csv"]
    assert "sentences of one language" in report["guesses"][0]


def test_the_projects_own_name_holds_nothing_out(project, monkeypatch):
    project.put("test-drive/mono/a.en", PROSE)
    monkeypatch.chdir("data/test-drive")
    assert project.init(".").datasets == {"mono": {"bundles": ["mono"]}}


def test_a_name_cannot_write_settings_of_its_own(project):
    project.put("a\nseed: 7 #/first\nseed: 8.txt", PROSE)
    run("init", "data")
    assert [line for line in Path("prep.yaml").read_text().splitlines() if line.startswith("seed")] == ["seed: 0"]
    assert list(project.build(lambda dataset, row: dataset[row]["text"]).values()) == [set(PROSE.splitlines())]


def test_a_folder_that_may_not_be_read_costs_only_itself(project, monkeypatch):
    project.put("mono/a.en", PROSE)
    project.put("lost+found/x", "")
    files = LocalLocation.files

    def refusing(place, recursive=False):
        if place.name == "lost+found" or (recursive and place.name == "data"):
            raise StorageError("Permission denied.")
        return files(place, recursive=recursive)

    monkeypatch.setattr(LocalLocation, "files", refusing)
    assert "lost+found was not searched" in project.init().warnings
    assert list(project.bundles) == ["mono"]


def test_a_prefix_on_s3(project, bucket):
    url = "s3://tests/corpus"
    for name in ("train.en", "test.en"):
        (Locator()(url) / name).write(PROSE.encode())
    assert project.init(url).bundles["corpus_test"]["path"] == f"{url}/test.en"


def test_real_files_of_every_kind_in_one_folder(project, real_data):
    kinds = {name: options["kind"] for name, options in project.init(real_data).bundles.items()}
    others = {"demo": "tts", "speech": "tokens", "voices": "tokens", "voxceleb": "speakers", "text": "text"}
    assert kinds == others | dict.fromkeys(["librispeech", "real", "recordings", "stems"], "audio")
    project.text = project.text.replace("kyutai/mimi", DEMO_CODEC)
    project.fill_in_rate()
    for name in ("tts/demo/audios/", "musdb_train.csv", "voxceleb1_veri_test_fixed.txt"):
        assert name in project.unused
    assert {name.partition("/")[0] for name in project.build(lambda dataset, row: row)} == kinds.keys()
