import pytest

from prep_assets.config.project import Project
from prep_assets.config.ranges import PartRange
from prep_assets.errors import ConfigError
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
    ("old", "new", "message"),
    [
        ("store:", "stor:", "line 1: stor: unknown key. Did you mean 'store'?"),
        ("store:", "store[0]:", "line 1: store[0]: unknown key. Did you mean 'store'?"),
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
        ("datasets:", "<<: {seed: 1}\nstore: again\ndatasets:", "line 10: 'store' is given twice"),
        ("songs, parts", "songs,\xa0parts", "line 12 has a no-break space"),
        ("store: store", "store: {{ root }}", "line 1: a key must be text"),
        ("  music:", "  ../music:", "cannot be a name"),
        ("    splits:", "    bundles: [songs]\n    splits:", "give either `splits` or `bundles`"),
        ("    splits:", "    where: {quality: {above: 1}}\n    splits:", "Choose from: min, max"),
        ("store: store", "store: !!python/object/apply:os.getcwd []", "line 1"),
        ("store: store", "store: &loop [*loop]", "nests too deeply"),
        (GOOD, "", "holds no settings"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, old, new, message):
    (tmp_path / "prep.yaml").write_text(GOOD.replace(old, new))
    assert message in run("plan", "-c", tmp_path / "prep.yaml", code=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_and_words_that_look_like_other_things(tmp_path, encoding):
    text = GOOD.replace("songs", "2024").replace("1-", "010") + "    where: {lang: no, day: 2024-01-31, at: 1:30}\n"
    (tmp_path / "prep.yaml").write_text(text, encoding, newline="\r\n")
    dataset = Project.load(tmp_path / "prep.yaml").dataset("music")
    assert (dataset.splits["tr"][0].bundle, dataset.splits["tr"][0].parts) == ("2024", "010")
    assert [dataset.where[key].any for key in ("lang", "day", "at")] == [("no",), ("2024-01-31",), ("1:30",)]


def test_aliases_cannot_expand_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("prep_assets.inputs.yaml.MAX_VALUES", 100)
    (tmp_path / "prep.yaml").write_text("a: &a [1, 2, 3, 4]\nb: &b [*a, *a, *a, *a]\nc: [*b, *b, *b, *b]\n")
    assert "expands to over 100 values" in run("plan", "-c", tmp_path / "prep.yaml", code=2).err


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
MIXED = ["1", "2", "3", "10", "extra", "2024-01"]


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
        ("f-1, a - b,g", NAMED, ["a - b", "f-1"], ["g"]),
        (["e", "c, d"], NAMED, ["c, d", "e"], []),
        ("1-2", MIXED, ["1", "2"], []),
        ("2..4", MIXED, ["2", "3"], ["4"]),
        ("3-", MIXED, ["10", "3"], []),
        ("-2, extra, 2024-01", MIXED, ["1", "2", "2024-01", "extra"], ["0"]),
        ("1-2", ["1.txt", "10.txt", "2.txt"], [], ["1", "2"]),
        ("0,extra", NUMBERED, ["0"], ["extra"]),
        ("a-c..a-c", ["a", "a-c", "b", "c"], ["a-c"], []),
        ("a.txt", [], [], ["a.txt"]),
    ],
)
def test_ranges(text, keys, present, absent):
    assert (PartRange(text, keys).present, PartRange(text, keys).absent) == (present, absent)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ("7-3", "backwards"),
        ("all", "not a range"),
        ([], "not a range"),
        ("", "not a range"),
        ("b9..b10", "name order"),
        ("0-99999999999", "999,999"),
    ],
)
def test_bad_ranges_are_refused(site, parts, message):
    site.tokens().settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "songs", "parts": parts}]}}
    assert message in site.run("build", code=2).err


@pytest.mark.parametrize(
    ("text", "keys"), [("1-3", ["1-3", "2"]), ("a-c", ["a", "a-c", "c"]), ("a,b", ["a", "a,b", "b"])]
)
def test_a_name_that_is_also_a_range_is_refused(text, keys):
    with pytest.raises(ConfigError, match="both the name of a part and a range"):
        PartRange(text, keys)


def text_splits(site, names, **parts):
    for name in names:
        site.put(f"mono/{name}", f"{name}\n".encode())
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono"}
    splits = {split: {"bundle": "mono", "parts": chosen} for split, chosen in parts.items()}
    site.settings["datasets"]["text"] = {"splits": splits}
    warnings = site.build()["datasets"]["text"]["warnings"]
    opened = (site.open("text", split) for split in splits)
    return [sorted(rows[row]["text"] for row in range(len(rows))) for rows in opened], "".join(warnings)


def test_a_named_part_does_not_change_what_numbers_mean(site):
    held, warning = text_splits(site, ["1", "2", "3", "10", "extra"], val="1-2", train="3-")
    assert held == [["1", "2"], ["10", "3"]]
    assert "part extra is in no split, since '3-' takes only numbered parts" in warning
    assert text_splits(site, [], val=[1, 2], train=["3-", "extra"]) == ([["1", "2"], ["10", "3", "extra"]], "")


def test_named_parts_in_a_list_and_in_a_span(site):
    names = ["a.txt", "b, c.txt", "p1", "p2", "p10"]
    held, warning = text_splits(site, names, val=["a.txt", "b, c.txt"], train="p1..p10")
    assert held == [["a.txt", "b, c.txt"], ["p1", "p10"]]
    assert "part p2 is in no split, since 'p1..p10' runs in name order" in warning


def test_a_mistyped_bundle_beside_a_discover_rule_is_named(site):
    site.tokens(parts=1).tokens(parts=1, bundle="covers")
    site.settings["discover"] = [site.settings["bundles"]["songs"] | {"path": "new/*"}]
    site.settings["datasets"]["music"] = {"splits": {"tr": ["songs", "cover"]}}
    assert "no bundle matches 'cover'. Did you mean 'covers'?" in site.run("build", "-j", 1, code=1).err
    assert "no bundle matches 'cover'" in site.run("plan").err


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
