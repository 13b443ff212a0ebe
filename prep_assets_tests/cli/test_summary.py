"""What `build` and `backfill` print."""

import os
import subprocess
import sys

import pytest

from prep_assets_tests.support.site import track
from prep_assets_tests.support.speech import StandIns, annotated


def printed(site, *command, code=0):
    return site.run(*(command or ["build"]), "-j", 1, code=code).out.splitlines()


@pytest.mark.parametrize("command", [("build",), ("backfill", "songs")])
def test_the_result_leads_and_a_second_build_is_one_line(site, command):
    site.tokens().land(3, {"brief": track("brief", 5)})
    assert printed(site, *command) == [
        "music: published release 1 (15 rows, 2.1 min), exported to out",
        "  tr   15 rows   2.1 min",
        "  Dropped from songs: 1 of 13 uids, 4 of 19 segments",
        "    too_short   1 uid   4 segments",
        "",
        "Parts: 4 built.",
        "To list drops: `prep-assets drops BUNDLE`, or `drops --dataset DATASET`.",
    ]
    assert printed(site, *command) == ["music: release 1 is up to date (15 rows, 2.1 min)"]


def test_a_backfill_with_nothing_to_build_or_publish_says_so(site):
    site.tokens().settings["datasets"] = {}
    printed(site, "backfill", "songs")
    assert printed(site, "backfill", "songs") == ["Parts: 3 reused."]


def test_an_error_is_shown_although_the_reader_of_a_pipe_has_left(site, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    site.tokens(parts=1).put("bundles/songs/coarse/part_0.npz", b"damaged")
    site.save()
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "prep_assets", "build", "-j", "1", "-c", site.config]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode and "error: 'music' was not published" in done.stderr


def test_progress_goes_to_stderr(site):
    assert "Building parts: 3/3" in site.tokens().run("build", "-j", 1).err


def test_a_failed_part_blocks_a_release_or_is_left_out(site):
    site.tokens().build()
    site.land(3, {"new": track("new")})
    site.land(4, {"damaged": track("damaged")})
    site.put("bundles/songs/coarse/part_4.npz", b"damaged")
    assert printed(site, code=1) == [
        "music: not published, for the error below. Release 1 is still the newest.",
        "Parts: 1 built, 3 reused, 1 failed.",
    ]
    site.settings["datasets"]["music"]["max_failed_parts"] = 1
    assert "  Left out of songs: part 4, which failed" in printed(site)


def test_models_are_named_only_when_they_ran_and_rules_when_they_dropped(site, monkeypatch):
    StandIns(monkeypatch)
    annotated(site, ep1=["ann: apple birch cedar", 4, "bob: delta ebony fjord grape heron igloo"])
    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 2.5}, "mos_signal": {"min": 1}}
    lines = printed(site)
    assert "    no_speech   1 segment   3.6 s" in lines
    assert [line for line in lines if "where" in line] == ["    where mos   1 of 2 rows"]
    assert "Files annotated: 1 by utterances, 1 by speakers, 1 by transcript, 1 by quality." in lines
    site.settings["datasets"]["music"]["where"] = {}
    assert not [line for line in printed(site) if line.startswith(("Files", "Parts"))]
