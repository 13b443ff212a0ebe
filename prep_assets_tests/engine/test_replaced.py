"""A file that is replaced with equal size and mtime is noticed, and a copy of a project is not taken for that."""

import shutil

import pytest

from prep_assets.kinds import NAMES
from prep_assets_tests.support import tts
from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.encoding import talks, wav
from prep_assets_tests.support.maintenance import furnish, swap
from prep_assets_tests.support.recordings import tar
from prep_assets_tests.support.site import Site, jsonl, npz, track


def archive(site):
    site.tokens(parts=1).land(1, {"a": track("a")})
    return "bundles/songs/coarse/part_1.npz", npz({"a": track("b")[1]})


def manifest(site):
    site.tokens(parts=0).land(0, {"a": track("a")})
    site.describe({"a": {"text": "one"}})
    return "manifests/songs.jsonl", jsonl([{"id": "a", "text": "two"}])


def scores(site):
    site.tokens(parts=1, scores=["mos.csv"]).put("mos.csv", b"id,mos\nsongs-0-0,1\n")
    return "mos.csv", b"id,mos\nsongs-0-0,2\n"


def recording(site):
    talks(site)
    return "talks/a.wav", wav("other")


def sidecar(site):
    talks(site).put("talks/a.txt", b"One.")
    return "talks/a.txt", b"Two."


def member(site):
    talks(site, "").put("talks/0.tar", tar({"a.wav": wav("a")}))
    return "talks/0.tar", tar({"a.wav": wav("other")})


def clip(site):
    tts.corpus(site)
    return "g/audios-speech-tokenizer/semantic/a.npy", tts.npy(tts.codes("other")[0])


def utterance(site):
    site.put("wav/a/v/1.wav", sound(noise("a", 48_000), 16_000))
    site.settings["bundles"]["vox"] = {"kind": "speakers", "path": "wav", "split_ratio": 1}
    site.settings["datasets"]["music"] = {"bundles": ["vox"]}
    return "wav/a/v/1.wav", sound(noise("other", 48_000), 16_000)


def parallel_corpus(site):
    site.put("mono/a.txt", b"One.\nTwo.\n")
    site.put("parallel.txt", b"One.\n")
    site.settings["bundles"]["mono"] = {"kind": "text", "path": "mono/*", "parallel_corpus": "parallel.txt"}
    site.settings["datasets"]["music"] = {"bundles": ["mono"]}
    return "parallel.txt", b"Two.\n"


@pytest.mark.parametrize(
    "make", [archive, manifest, scores, recording, sidecar, member, clip, utterance, parallel_corpus]
)
def test_a_file_rewritten_in_place_gives_what_a_clean_build_does(site, make):
    name, data = make(site)
    site.build()
    before = site.release_bytes()
    swap(site.folder / name, data)
    report = site.build()
    assert report["built"] <= 1 and report["encoded"] <= 1
    assert site.build()["built"] == 0
    after = site.release_bytes()
    shutil.rmtree(site.folder / "store")
    site.build()
    assert before != after == site.release_bytes()


def test_a_listing_that_names_other_uids_gets_their_records(site):
    site.tokens(parts=0).describe({"a": {"text": "one"}, "b": {"text": "two"}})
    site.land(0, {"a": track("a")})
    site.build()
    for number, stream in enumerate(("semantic", "coarse")):
        swap(site.folder / f"bundles/songs/{stream}/part_0.npz", npz({"b": track("b")[number]}))
        swap(site.folder / f"bundles/songs/{stream}/metas/part_0.jsonl", jsonl([{"id": "b"}]))
    site.build()
    assert site.open().meta(0)["text"] == "two"


def test_a_replacement_is_noticed_beside_a_new_file_and_without_the_caches(site):
    talks(site, "ab").build()
    swap(site.folder / "talks/a.wav", wav("other"))
    shutil.rmtree(site.folder / "store/bundles/talks/caches", ignore_errors=True)
    assert site.run("plan", "--json").json["parts"][0]["reason"] == "its files may have been replaced"
    site.put("talks/c.wav", wav("c"))
    assert site.build()["encoded"] == 2


@pytest.mark.parametrize("kind", NAMES)
def test_a_copy_of_a_project_builds_nothing_and_is_hashed_once(site, kind, tmp_path, tmp_path_factory, monkeypatch):
    furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    copy = Site(shutil.copytree(site.folder, tmp_path / "copy", symlinks=True))
    copy.settings = site.settings
    for _ in ("hashing", "not hashing"):
        report = copy.build()
        assert (report["built"], report["datasets"]["music"]["published"]) == (0, False)
        monkeypatch.setattr("prep_assets.engine.replaced.file_digest", None)
    assert site.build()["built"] == 0


def test_building_a_part_again_reads_no_recording_that_is_unchanged(site, monkeypatch):
    talks(site, "ab").build()
    site.settings["bundles"]["talks"]["layout"] = {"row_frames": 64}
    for function in ("engine.replaced.file_digest", "annotate.results.stream_digest"):
        monkeypatch.setattr(f"prep_assets.{function}", None)
    assert site.build()["built"] == 1
