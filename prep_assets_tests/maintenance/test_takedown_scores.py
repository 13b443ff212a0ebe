"""Takedowns by content, stretch and field, in score tables and at the index."""

from prep_assets_tests.release.test_scores import score, values
from prep_assets_tests.support.encoding import talks, wav
from prep_assets_tests.support.maintenance import holding
from prep_assets_tests.support.site import jsonl, track

SECRET = [b"zebra-secret"]


def warnings_of(site):
    return site.build()["datasets"]["music"]["warnings"]


def test_the_line_of_a_name_that_a_recording_gets_later_goes_when_that_lands(site):
    site.tokens(parts=0).land(0, {"tune": track("tune"), "own": track("own")})
    score(site, "id,asr_text\ntune,zebra-secret\nown,plain\nrenamed,zebra-secret\n")
    site.build()
    site.run("takedown", "tune", "--purge", "--yes")
    site.build("--force")
    site.land(1, {"renamed": track("tune")})
    assert warnings_of(site) == []
    assert values(site.open(), "asr_text") == {"own": "plain"}
    assert not holding(site, SECRET)


def test_the_line_of_a_stretch_goes_and_is_no_unmatched_id(site):
    talks(site, "", manifest=site.path("talks.jsonl")).put("talks/ep1.wav", wav("ep1", 9))
    stretches = [{"audio_filepath": "ep1.wav", "offset": start, "duration": 2} for start in (0, 3, 6)]
    site.put("talks.jsonl", jsonl(stretches))
    lines = (each | {"asr_text": "zebra-secret" if each["offset"] == 3 else "plain"} for each in stretches)
    score(site, jsonl(lines), "asr.jsonl", "talks")
    site.build()
    site.run("takedown", "ep1#t=3,5", "--purge", "--yes", "-j", 1)
    site.put("asr.jsonl", (site.root / "asr.jsonl").read() + b"\n")
    assert warnings_of(site) == []
    assert len(site.open()) == 2
    assert not holding(site, SECRET)
