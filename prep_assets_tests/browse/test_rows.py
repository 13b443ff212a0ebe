"""Searching, filtering and sorting rows, their fields' charts and thresholds, and their sound."""

import sys
import unicodedata

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from prep_assets.codecs.demo import DemoCodec
from prep_assets.config.project import Project
from prep_assets_tests.support.browse import browsing, episodes
from prep_assets_tests.support.recordings import talks
from prep_assets_tests.support.site import Site, track

MORNING, RAINING, NOON, WET = "ep1#t=0.4,2.4", "ep1#t=3.2,5.2", "ep2#t=0.4,2.4", "ep2#t=3.2,5.2"
ODD_KEY = "a\"b'; DROP TABLE rows --"
RECORDS = [
    {"lang": "en", "tags": ["Rock", "pop", "rock"], "level": 1, "extra": {"depth": 2.5}, "speaker": 7},
    {"lang": "en_US", "tags": "rock; Jazz", "level": 2.5, "extra": {"depth": 7}, "speaker": "7", ODD_KEY: 1},
    {
        "lang": "German",
        "tags": [],
        "level": "n/a",
        "extra": "none",
        "flag": True,
        "speaker": "anna",
        "speaker_id": "a1",
    },
    {"lang": "zh-Hans-CN", "level": "3", "moods": ["calm", 4], "flag": False, "serial": 2**63 + 1},
    {"lang": "deu", "tags": ["pop"], "moods": "calm", "level": -1e300, "note": "", "split": "theirs"},
    {"moods": [], "note": "half \ud83d", "level": 1e300, "text": "100% [sic] _x_ 'quoted'"},
]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A row for each of `RECORDS`, whose fields have the types that manifests have."""
    site = Site(tmp_path_factory.mktemp("varied"))
    site.tokens(
        parts=0,
        keep_fields=["level", "extra", "flag", "moods", "note", "serial", "speaker", "speaker_id", "split", ODD_KEY],
    )
    for part in range(2):
        site.land(part, {f"t{n}": track(f"t{n}", 100 + 25 * n) for n in range(3 * part, 3 * part + 3)})
    site.describe({f"t{number}": record for number, record in enumerate(RECORDS)})
    site.build()
    with browsing(site) as client:
        yield site, client


def test_a_search_ignores_case_and_the_form_of_accents(show):
    assert show.names(q="MEADOW") == [WET]
    assert show.names(q=unicodedata.normalize("NFD", "CAFÉ")) == [NOON]
    found = show.ask("rows", q="is", where={"speaker": "ben"})
    assert (found["rows"], found["seconds"], found["items"][0]["text"]) == (1, 2, "Is it raining?")


def test_words_and_fields_are_never_patterns_or_queries(varied):
    _, client = varied
    for words in ("%", "[sic]", "_x_", "'quoted'"):
        assert client.names(q=words) == ["t5"]
    assert client.names(q="' OR true --") == client.names(q=".*") == client.names(q="\0") == []
    assert client.names(where={ODD_KEY: 1}) == ["t1"] == client.names(sort=ODD_KEY)[:1]
    assert client.names(where={"speaker": "x' OR true --"}) == []


def test_a_release_with_no_text_is_searched_by_uid(site, client):
    site.tokens(parts=2, tracks=1).build()
    assert client.names(q="SONGS-1") == ["songs-1-0"]


VALUES = {
    "language": ["en", "English", "en-US", "de", "zh", "zh-CN", "zh-TW", "xx"],
    "tags": ["rock", "ROCK ", "jazz", "pop", "rock, pop", "folk"],
    "level": [1, "1", 2.5, "3", "n/a"],
    "extra.depth": [7, "2.5", "x"],
    "flag": [True, "false"],
    "moods": ["calm", 4],
    "note": ["", "x"],
    "speaker": [7, "anna", "Anna"],
    "speaker_id": [7, "anna", "a1"],
    "spk": [7, "anna"],
    "serial": [2**63 + 1, 2**63],
    "duration": [4, 5],
}


@st.composite
def conditions(draw):
    name = draw(st.sampled_from(list(VALUES)))
    values = st.lists(st.sampled_from(VALUES[name]), max_size=2)
    tests = {"any": values, "all": values, "none": values, "missing": st.sampled_from(["keep", "drop"])}
    if name in ("level", "extra.depth", "moods", "speaker", "duration"):
        tests |= {"min": st.sampled_from([-1, 2.5, 3]), "max": st.sampled_from([3, 7])}
    chosen = draw(st.lists(st.sampled_from(list(tests)), min_size=1, max_size=2, unique=True))
    condition = {test: draw(tests[test]) for test in chosen}
    return name, {"missing": "drop"} if chosen == ["missing"] else condition


@pytest.mark.filterwarnings("ignore:.*No row has")
@given(st.lists(conditions(), min_size=1, max_size=8))
def test_a_filter_keeps_what_a_reader_s_does(varied, drawn):
    site, client = varied
    dataset = site.open()
    for name, condition in drawn:
        view = dataset.filter(**{name: condition})
        assert client.names(where={name: condition}) == [view.meta(row)["id"] for row in range(len(view))]


def test_numbers_sort_as_numbers_and_rows_with_none_come_last(varied):
    _, client = varied
    assert client.names(sort="level") == ["t4", "t0", "t1", "t3", "t5", "t2"]
    assert client.names(sort="level", desc=1) == ["t5", "t3", "t1", "t0", "t4", "t2"]
    found = client.ask("rows", sort="lang", where={"serial": {"missing": "drop"}})
    assert dict(zip(found["columns"], found["items"][0]["values"], strict=True))["serial"] == str(2**63 + 1)
    assert client.names(where={"meta.split": "theirs", "split": "tr"}) == ["t4"]


def test_a_field_is_a_number_if_most_of_its_values_are(site, client):
    values = {"band": ["Zappa", 311, "Abba", "Muse"], "snr": ["10", "9", "n/a", "25"]}
    site.tokens(parts=0, keep_fields=list(values)).land(0, {f"t{n}": track(f"t{n}") for n in range(4)})
    site.describe({f"t{n}": {name: own[n] for name, own in values.items()} for n in range(4)})
    site.build()
    assert client.names(sort="band") == ["t1", "t2", "t3", "t0"]
    assert client.names(sort="snr") == ["t1", "t0", "t3", "t2"]
    assert client.ask("threshold", field="snr", value=10)["kept"]["rows"] == 2


def test_pages_give_each_row_once(site, client):
    site.tokens(parts=3, tracks=30).describe({f"songs-1-{n}": {"audio_quality": n % 3} for n in range(30)})
    site.build()
    for order in ({}, {"sort": "quality"}):
        pages = [client.ask("rows", page=page, **order)["items"] for page in (1, 2, 3, 4)]
        assert list(map(len, pages)) == [50, 50, len(site.open()) - 100, 0]
        assert len({item["key"] for page in pages for item in page}) == len(site.open())


def test_a_field_that_only_later_rows_have_is_a_column_too(site, client, monkeypatch):
    monkeypatch.setattr("prep_assets.browse.load._BATCH_ROWS", 2)
    monkeypatch.setattr("prep_assets.browse.load._HELD_BYTES", 0)
    site.tokens(parts=3, tracks=2, keep_fields=["level"])
    site.describe({"songs-1-0": {"level": 5}, "songs-2-0": {"level": "high"}, "songs-2-1": {"level": [5, 6]}})
    site.build()
    assert client.names(where={"level": 5}) == ["songs-1-0", "songs-2-1"]


def test_endless_keys_make_no_more_than_a_stated_number_of_fields(site, client):
    site.tokens(parts=1, tracks=1, keep_fields=["counts"])
    site.describe({"songs-0-0": {"counts": {f"word{n}": n for n in range(1000)}}})
    site.build()
    overview = client.ask("overview")
    assert overview["most_fields"] == 200 <= len(overview["fields"]) < 210
    assert "word999" in dict(client.ask("row", row="r0")["fields"])["counts"]


def test_a_score_is_a_field_and_its_speaker_wins(site, show):
    site.put("scores.csv", b'id,snr,speaker\nep2,20,\n"ep1#t=3.2,5.2",5,dora\n')
    site.settings["bundles"]["talks"]["scores"] = ["scores.csv"]
    site.build()
    assert show.names(where={"snr": {"min": 10}}) == [NOON, WET]
    assert show.names(where={"speaker": "dora"}) == [RAINING]


def test_hours_are_given_by_language_by_tag_and_by_speaker(varied):
    def groups(field, **more):
        return [
            (each["value"], each["rows"], each["seconds"])
            for each in client.ask("groups", field=field, **more)["groups"]
        ]

    _, client = varied
    assert groups("language") == [("de", 2, 14), ("en", 2, 9), (None, 1, 9), ("zh", 1, 7)]
    assert groups("tags") == [(None, 3, 22), ("pop", 2, 12), ("rock", 2, 9), ("jazz", 1, 5)]
    assert groups("speaker", where={"language": "en"}) == [("7", 2, 9)]
    assert client.ask("groups", field="tags", limit=1)["count"] == 4


def test_a_histogram_has_every_row_in_its_bin(show, varied):
    found = show.ask("histogram", field="mos")
    edges = [round(found["start"] + n * found["width"], 6) for n, each in enumerate(found["bins"]) if each["rows"]]
    assert edges == [2.5, 3.5, 4, 4.5]
    narrowed = show.ask("histogram", field="mos", where={"speaker": "ben"})
    assert (len(narrowed["bins"]), sum(each["seconds"] for each in narrowed["bins"])) == (len(found["bins"]), 4)
    assert varied[1].ask("histogram", field="level")["missing"] == 1


@pytest.mark.parametrize(
    ("where", "asked", "line"),
    [
        ({}, {"value": 3.5}, "where: {mos: {min: 3.5}}"),
        ({"mos": {"min": 3}}, {"value": 1}, "where: {mos: {min: 3}}"),
        ({"mos": {"min": 2}}, {"value": 4, "bound": "max"}, "where: {mos: {min: 2, max: 4}}"),
        (
            {"speaker": {"none": ["no", "cleo"]}, "text": {"missing": "drop"}},
            {"value": 2.5},
            "where: {speaker: {none: ['no', cleo]}, text: {missing: drop}, mos: {min: 2.5}}",
        ),
        ({}, {"value": 2, "where": {"start_s": {"max": 1}}}, "where: {start_s: {max: 1}, mos: {min: 2}}"),
        (
            {"duration": {"min": 1}},
            {"field": "duration_s", "value": 2, "bound": "max"},
            "where: {duration: {min: 1, max: 2}}",
        ),
    ],
)
def test_the_line_of_a_threshold_builds_what_was_promised(site, client, where, asked, line):
    episodes(site, where=where)
    found = client.ask("threshold", **{"field": "mos", **asked})
    assert found["line"] == line
    episodes(site, **yaml.safe_load(line))
    built = client.ask("rows")
    assert (built["rows"], built["seconds"]) == (found["kept"]["rows"], found["kept"]["seconds"])


def test_a_threshold_lists_the_nearest_rows_on_each_side(show):
    def sides(**asked):
        found = show.ask("threshold", field="mos", **asked)
        return [[item["values"][0] for item in found[side]["items"]] for side in ("dropped", "kept")]

    assert sides(value=4) == [[3.5, 2.5], [4, 4.5]]
    assert sides(value=3.5, bound="max") == [[4, 4.5], [3.5, 2.5]]
    assert show.ask("threshold", field="mos", value=1, bound="max")["line"] is None
    assert [show.ask("threshold", field="mos", value=value)["emptied"] for value in (4.5, 5)] == [[], ["tr"]]


def test_rows_with_no_value_go_unless_the_dataset_keeps_them(site, client):
    site.tokens(parts=1, tracks=2).describe({"songs-0-0": {"audio_quality": 0.5}})
    for missing, kept in (({}, 1), ({"quality": {"min": 0, "missing": "keep"}}, 2)):
        site.settings["datasets"]["music"]["where"] = missing
        site.build()
        assert client.ask("threshold", field="quality", value=0.2)["kept"]["rows"] == kept


def test_a_row_sounds_as_a_reader_hears_it(site, show):
    dataset = site.open()
    for number, item in enumerate(show.ask("rows")["items"]):
        np.testing.assert_allclose(show.ask("sound", row=item["key"]), dataset.audio(number).samples, atol=1e-4)
    assert len(show.ask("sound", row="r0", seconds=1)) == DemoCodec.sample_rate


def test_without_its_codec_a_release_is_shown_and_says_how_to_get_sound(site):
    site.put("own_codec.py", b"from prep_assets.codecs.demo import DemoCodec\nclass Own(DemoCodec): pass")
    talks(site, {"a.wav": 2}, codec={"model": "own_codec:Own"}).build()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(site.folder)
        patch.delitem(sys.modules, "own_codec")
        alone = Project.of_store("store")
        with browsing(site, alone) as client:
            assert client.names() == ["a"]
            assert "`--codec`" in client.error("sound", 400, row="r0")
        with browsing(site, alone, "own_codec:Own") as client:
            assert client.ask("sound", row="r0").any()


def test_tokens_that_name_no_codec_say_so(varied):
    assert "Add `codec: {model: ...}`" in varied[1].ask("overview")["why_silent"]
