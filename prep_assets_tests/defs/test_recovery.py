"""Runs that are killed or hang, under `prep-assets dev`. The user's own speaker model is what misbehaves."""

from collections import Counter

import pytest

from prep_assets.errors import MissingError
from prep_assets.scaffold.project_files import instance_settings
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.servers import wait_for
from prep_assets_tests.support.tts import four_parts_with_embedder

MODEL = """
import os, pathlib, time

def embed(samples, rate):
    log = pathlib.Path(__file__).with_name("calls")
    with log.open("a") as file:
        print(len(samples), file=file)
    calls = len(log.read_text().split())
    if calls == 2:
        os.kill(os.getpid(), 9)
    if calls == 4:
        time.sleep(3600)
    return [1.0]
"""


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_a_killed_run_and_then_a_hung_one_recover_without_redoing_finished_parts(site):
    four_parts_with_embedder(site, MODEL)
    site.put("dagster.yaml", instance_settings().replace("3600", "25").replace(": 15", ": 2").encode())
    site.settings["settle_s"] = 0
    site.save()
    with dev(site.config):
        assert len(wait_for(site.uids, "the release", 400, [MissingError])) == 4
    assert list(Counter((site.folder / "calls").read_text().split()).values()) == [1, 2, 2, 1]
