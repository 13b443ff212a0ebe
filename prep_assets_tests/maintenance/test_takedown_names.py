"""A takedown knows a recording by every name that manifests and `explain` do, and guesses at none."""

import unicodedata

import pytest

from prep_assets_tests.support.maintenance import files_of
from prep_assets_tests.support.recordings import talks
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
    assert take_down(recordings, "ben/outro.wav")["not_found"]
    talks(recordings, {"ben/outro.wav": 1.2}).build()
    assert sorted(recordings.uids()) == UIDS


@pytest.mark.parametrize("name", ["ep#t=0,1.2", "rec/ep.wav#t=0,1.2", "songs-0-0#t=0,1", "unknown#t=0,1"])
def test_a_stretch_is_refused(site, name):
    lines = [{"audio_filepath": "ep.wav", "offset": start, "duration": 1.2} for start in (0, 1.2)]
    talks(site, {"ep.wav": 2.4, "manifest.jsonl": jsonl(lines)}).tokens(parts=1)
    site.settings["datasets"]["songs"] = {"bundles": ["songs"]}
    site.build()
    assert "a takedown removes whole recordings. Nothing was taken down." in refusal(site, name)


def test_a_stretch_of_speech_tokens_is_named_to_within_a_frame_and_one_that_is_no_row_is_refused(site):
    put_clip(corpus(site, ""), "talk", codes("talk", 500))
    site.put("g/train.json", jsonl({"audio": "talk.wav", "offset": at, "duration": 2} for at in (0, 3)))
    site.build()
    assert "'talk#t=3.5,5' is no row of its file" in refusal(site, "talk#t=3.5,5")
    assert take_down(site, "talk#t=3.015,5")["uids"] == ["talk.wav#t=3,5"]
    assert site.uids() == ["talk.wav#t=0,2"]
