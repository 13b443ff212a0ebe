"""A takedown knows a recording by every name that manifests and `explain` do, and guesses at none."""

import unicodedata

import pytest

from prep_assets_tests.support.maintenance import files_of
from prep_assets_tests.support.recordings import clip, metas, talks
from prep_assets_tests.support.site import jsonl, track
from prep_assets_tests.support.tts import codes, corpus, put_clip

CAFE = unicodedata.normalize("NFC", "paris/café")
UIDS = ["anna/intro", "anna/talk", "ben/intro", CAFE]


@pytest.fixture
def recordings(site):
    talks(site, {f"{uid}.wav": 1.2 for uid in UIDS}).build()
    return site


def take_down(site, *arguments):
    return site.run("takedown", *arguments, "--json", "-j", 1).json


def refusal(site, *names):
    before = files_of(site.store)
    told = site.run("takedown", *names, code=2)
    assert (files_of(site.store), told.out) == (before, "")
    return " ".join(told.err.split())


@pytest.mark.parametrize(
    ("name", "uid"),
    [
        ("anna/talk.wav", "anna/talk"),
        ("talk", "anna/talk"),
        ("rec/ben/intro.wav", "ben/intro"),
        ("D:\\corpus\\ben\\intro.wav", "ben/intro"),
        (unicodedata.normalize("NFD", f"/mnt/{CAFE}.wav"), CAFE),
    ],
)
def test_a_file_or_a_path_names_its_uid(recordings, name, uid):
    receipt = take_down(recordings, name)
    assert (receipt["uids"], receipt["not_found"]) == ([uid], [])
    assert sorted(recordings.uids()) == [each for each in UIDS if each != uid]


def test_a_name_that_fits_two_uids_takes_nothing_down(recordings):
    assert "may mean anna/intro, ben/intro" in refusal(recordings, "anna/talk", "intro.wav")


def test_bundle_settles_a_name_that_fits_a_uid_in_each_of_two(site):
    for bundle in ("songs", "covers"):
        site.tokens(parts=0, bundle=bundle).land(0, {f"{bundle}/a": track("a"), bundle: track(bundle)}, bundle)
    site.build()
    assert "may mean covers/a, songs/a" in refusal(site, "a")
    assert take_down(site, "a", "--bundle", "songs")["uids"] == ["songs/a"]


def test_a_uid_means_itself_though_it_is_also_the_end_of_another(site):
    site.tokens(parts=0).land(0, {uid: track(uid) for uid in ("a", "a.wav", "live/a")})
    site.build()
    assert [take_down(site, name)["uids"] for name in ("a.wav", "a")] == [["a.wav"], ["a"]]
    assert site.uids() == ["live/a"]


def test_a_file_that_lands_later_is_kept_out(recordings):
    assert take_down(recordings, "ben/outro.wav", "--future")["not_found"]
    talks(recordings, {"ben/outro.wav": 1.2}).build()
    assert sorted(recordings.uids()) == UIDS


def test_the_path_of_a_file_that_is_not_built_keeps_it_out_and_spares_a_namesake(site, monkeypatch):
    talks(site, {"a.wav": 1.2, "gone.wav": 1.2}).build()
    talks(site, {"new/gone.wav": 1.2})
    monkeypatch.chdir(site.folder)
    site.run("takedown", "rec/new/gone.wav", "rec/later.wav", code=1)
    talks(site, {"later.wav": 1.2}).build()
    assert sorted(site.uids()) == ["a", "gone"]


def test_the_path_of_a_file_never_takes_the_same_uid_from_another_bundle(recordings, monkeypatch):
    recordings.put("more/anna/talk.wav", clip("another talk", 1.2))
    recordings.settings["bundles"]["more"] = recordings.settings["bundles"]["talks"] | {"path": "more"}
    recordings.settings["datasets"]["more"] = {"bundles": ["more"]}
    recordings.build()
    monkeypatch.chdir(recordings.folder)
    assert "Add --bundle talks" in refusal(recordings, "rec/anna/talk.wav")
    take_down(recordings, "rec/anna/talk.wav", "--bundle", "talks")
    assert ("anna/talk" in recordings.uids(), recordings.uids("more")) == (False, ["anna/talk"])


def nest(site, monkeypatch):
    talks(site, {"ep1.wav": 1.2, "show/ep1.wav": 1.3, "show/ep2.wav": 1.2})
    site.settings["bundles"]["show"] = site.settings["bundles"]["talks"] | {"path": "rec/show"}
    site.settings["datasets"]["show"] = {"bundles": ["show"]}
    site.settings["datasets"]["music"]["bundles"] = ["talks"]
    site.build()
    monkeypatch.chdir(site.folder)


def test_a_path_from_within_a_bundle_is_not_read_as_a_uid(site, monkeypatch):
    nest(site, monkeypatch)
    monkeypatch.chdir(site.folder / "rec/show")
    take_down(site, "./ep1.wav", "--bundle", "talks")
    assert sorted(site.uids()) == ["ep1", "show/ep2"]


def test_a_file_outside_the_chosen_bundle_does_not_take_its_namesake(site, monkeypatch):
    nest(site, monkeypatch)
    assert "Give it with --bundle talks" in refusal(site, "rec/ep1.wav", "--bundle", "show")
    assert sorted(site.uids("show")) == ["ep1", "ep2"]


def test_a_path_into_two_bundles_of_one_folder_is_taken_down_in_both(site, monkeypatch):
    nest(site, monkeypatch)
    site.settings["bundles"]["again"] = site.settings["bundles"].pop("show") | {"path": "rec"}
    site.settings["datasets"] = {"music": {"bundles": ["talks"]}, "again": {"bundles": ["again"]}}
    site.build()
    take_down(site, "rec/show/ep2.wav")
    assert sorted(site.uids()) == sorted(site.uids("again")) == ["ep1", "show/ep1"]


def test_a_path_into_two_nested_bundles_is_taken_down_in_each_by_itself(site, monkeypatch):
    nest(site, monkeypatch)
    assert "once for each, with --bundle" in refusal(site, "rec/show/ep1.wav")
    for bundle in ("show", "talks"):
        take_down(site, "rec/show/ep1.wav", "--bundle", bundle)
    assert (sorted(site.uids()), site.uids("show")) == (["ep1", "show/ep2"], ["ep2"])


@pytest.mark.parametrize(("name", "nearest"), [("anna/tlak", "anna/talk"), ("/other/place/Cafe.wav", CAFE)])
def test_a_name_that_matches_nothing_fails_and_is_recorded_all_the_same(recordings, name, nearest):
    told = recordings.run("takedown", name, code=1)
    assert told.out.startswith(f"Nothing was removed for {name}")
    assert f"The nearest uid is {nearest!r}" in told.out and "--future" in told.err
    assert "Taken down" not in told.out and "No release" not in told.out
    talks(recordings, {"anna/tlak.wav": 1.2}).build()
    assert ("anna/tlak" in recordings.uids()) == (name != "anna/tlak")


def test_a_name_that_was_taken_down_and_has_left_the_store_is_no_mistake(recordings):
    take_down(recordings, "anna/talk", "--purge", "--yes")
    (recordings.root / "rec/anna/talk.wav").delete()
    recordings.build()
    recordings.run("gc", "--keep", 1, "--yes")
    assert take_down(recordings, "anna/talk")["not_found"] == []


@pytest.mark.parametrize("name", ["ep#t=0,1.2", "rec/ep.wav#t=0,1.2", "ep#t=0", "ep#t=0.5,0.51", "first"])
def test_a_stretch_has_the_names_of_its_recording_and_its_id(site, name):
    lines = [
        {"audio_filepath": "ep.wav", "offset": start, "duration": 1.2, "id": id_}
        for start, id_ in ((0, "first"), (1.2, "second"))
    ]
    talks(site, {"ep.wav": 2.4, "manifest.jsonl": jsonl(lines)}).build()
    assert take_down(site, name)["stretches"] == ["ep#t=0,1.2"]
    assert [meta["start_s"] for meta in metas(site)] == [1.2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["anna/talk#t=0.5"], "Give the end too"),
        (["anna/talk#t=1,0.5"], "does not end after it starts"),
        (["--where", "speaker"], "takes FIELD=VALUE"),
        (["--where", "duration>=3"], "takes FIELD=VALUE"),
        (["anna/talk", "--where", "speaker=anna"], "Give either"),
    ],
)
def test_an_unclear_request_takes_nothing_down(recordings, arguments, cause):
    assert cause in refusal(recordings, *arguments)


def test_a_stretch_of_speech_tokens_takes_the_rows_that_overlap_it_however_they_are_cut_and_named(site):
    def cut(name, *starts):
        put_clip(site, name, codes("talk", 500))
        site.put("g/train.json", jsonl({"audio": f"{name}.wav", "offset": at, "duration": 2} for at in starts))
        site.build("--allow-removed")

    corpus(site, "")
    cut("talk", 0, 3, 5)
    assert "The nearest row is 'talk.wav#t=3,5'" in site.run("takedown", "talk#t=2.1,2.9", code=1).out
    assert take_down(site, "talk#t=3.5,5")["uids"] == ["talk.wav#t=3,5"]
    assert site.uids() == ["talk.wav#t=0,2", "talk.wav#t=5,7"]
    cut("renamed", 0, 4.5, 7)
    assert site.uids() == ["renamed.wav#t=0,2", "renamed.wav#t=7,9"]
