import pytest

from prep_assets.project import Project
from prep_assets.ranges import PartRange
from prep_assets_tests.support.site import run, track

GOOD = """\
store: store
bundles:
  songs:
    kind: tokens
    path: bundles/songs
    layout:
      streams:
        - {name: a, codebooks: 1, size: 9}
datasets:
  music:
    splits:
      tr: [{bundle: songs, parts: 1-}]
"""


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("store:", "stor:", "line 1: stor: unknown key. Did you mean 'store'?"),
        ("path:", "Path:", "line 5: bundles.songs.Path: unknown key. Did you mean 'path'?"),
        (
            "codebooks:",
            "codebook:",
            "line 8: bundles.songs.layout.streams.0.codebook: unknown key. Did you mean 'codeb",
        ),
        ("parts:", "part:", "line 12: datasets.music.splits.tr.0.part: unknown key. Did you mean 'parts'?"),
        ("splits:", "split:", "Did you mean 'splits'?"),
        ("tokens", "token", "line 4: bundles.songs.kind: There is no kind 'token'. Did you mean 'tokens'?"),
        ("size: 9", "size: many", "size: it should be a valid integer"),
        ("bundle: songs", "bundle: song", "no bundle matches 'song'. Did you mean 'songs'?"),
        ("bundle: songs", "bundle: *", 'Put "quotes" around'),
        ("    kind", "\tkind", "line 4"),
        ("datasets:", "store: again\ndatasets:", "line 9: 'store' is given twice"),
        ("  music:", "  ../music:", "cannot be a name"),
        ("    splits:", "    bundles: [songs]\n    splits:", "give either `splits` or `bundles`"),
        ("    splits:", "    where: {quality: {above: 1}}\n    splits:", "Choose from: min, max"),
        ("store: store", "store: !!python/object/apply:os.getcwd []", "line 1"),
        ("store: store", "store: &loop [*loop]", "nests too deeply"),
        (GOOD, "", "holds no settings"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, old, new, told):
    (tmp_path / "prep.yaml").write_text(GOOD.replace(old, new))
    assert told in run("plan", "-c", tmp_path / "prep.yaml", code=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_and_words_that_look_like_other_things(tmp_path, encoding):
    text = GOOD.replace("songs", "2024").replace("1-", "010") + "\xa0 \xa0 where:\xa0{lang: no}\n"
    (tmp_path / "prep.yaml").write_text(text, encoding, newline="\r\n")
    dataset = Project.load(tmp_path / "prep.yaml").dataset("music")
    assert (dataset.splits["tr"][0].bundle, dataset.splits["tr"][0].parts) == ("2024", "010")
    assert dataset.where["lang"].any == ("no",)


def test_the_three_ways_to_name_the_settings(site, tmp_path, monkeypatch):
    site.tokens()
    monkeypatch.chdir(tmp_path)
    assert "prep-assets init" in run("plan", code=2).err
    assert run("-c", site.config, "plan", "--json").json["build"] == 3
    monkeypatch.setenv("PREP_ASSETS_CONFIG", str(site.config))
    assert run("plan", "--json").json["build"] == 3
    monkeypatch.delenv("PREP_ASSETS_CONFIG")
    monkeypatch.chdir(site.folder)
    assert run("plan", "--json").json["build"] == 3


NUMBERED, NAMED = ["10", "9", "0", "2"], ["a - b", "c, d", "e", "f-1"]


@pytest.mark.parametrize(
    ("text", "keys", "present", "absent"),
    [
        (None, NUMBERED, ["0", "2", "9", "10"], []),
        ("2-", NUMBERED, ["2", "9", "10"], []),
        ("8 - 010", NUMBERED, ["9", "10"], ["8"]),
        ("0, 9-", NUMBERED, ["0", "9", "10"], []),
        ("a - b", NAMED, ["a - b"], []),
        ("c, d-f-1", NAMED, ["c, d", "e", "f-1"], []),
        ("b..ez", NAMED, ["c, d", "e"], []),
        ("e-", NAMED, ["e", "f-1"], []),
        ("g", NAMED, [], ["g"]),
    ],
)
def test_ranges(text, keys, present, absent):
    assert (PartRange(text, keys).present, PartRange(text, keys).absent) == (present, absent)


@pytest.mark.parametrize(
    ("parts", "told"), [("7-3", "backwards"), ("all", "not a range"), ("0-99999999999", "999,999")]
)
def test_bad_ranges_are_refused(site, parts, told):
    site.tokens().settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "songs", "parts": parts}]}}
    assert told in site.run("build", code=2).err


def test_no_name_or_uid_reaches_outside_the_store(site, tmp_path):
    name, uid = ".. $(x) [b]é", "../../../escape\x1b[31m[bold]"
    site.tokens(parts=0, bundle=name).land(0, {uid: track("x")}, name)
    site.settings["datasets"] = {"..~": {"bundles": [name]}}
    site.save()
    before = set(tmp_path.rglob("*"))
    site.build()
    assert all(path.is_relative_to(site.folder / "store") for path in set(tmp_path.rglob("*")) - before)
    assert site.uids("..~") == [uid]
    assert "escape\\x1b[31m[bold]" in site.run("explain", "..~", uid).out
