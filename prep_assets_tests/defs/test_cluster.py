"""The files of `deploy/`, on Postgres in another time zone, Redis, S3 and two Celery workers."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import pytest
import sqlalchemy

from prep_assets.backends import Locator
from prep_assets.errors import MissingError
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.dev import PREP, kill_tree, service
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.real_models import spoken
from prep_assets_tests.support.servers import postgres, redis, wait_for
from prep_assets_tests.support.site import Site

CHECKOUT = Path(__file__).parents[2]
PARTS = 200


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_a_backfill_over_two_workers_outlives_one_and_gives_the_release_of_a_local_build(
    s3_url, tmp_path, monkeypatch, hub_cache
):
    local = Site(tmp_path / "local").tokens(parts=PARTS, tracks=1)
    site = Site(tmp_path / "site", Locator()(s3_url)).tokens(parts=0)
    for name in ("bundles", "manifests"):
        site.upload(local.folder / name, Path(name))
    site.put("talks/a.wav", sound(spoken("Please remember to close the windows.", "en-us", tmp_path), 16_000))
    steps = ["utterances", "speakers", {"use": "transcript", "model": "openai/whisper-tiny"}, "quality"]
    talks(site, "", annotate=steps).settings["datasets"] = {
        "music": {"bundles": ["songs"], "export": site.path("out")},
        "speech": {"bundles": ["talks"]},
    }
    site.settings["settle_s"] = 3600  # The sensor leaves the parts to the backfill.
    site.save()
    (home := tmp_path / "home").mkdir()
    # Without the `PGTZ` of cluster.env, which a host may lack. Only Dagster's own start timeout needs that.
    settings = (CHECKOUT / "deploy/dagster.yaml").read_text()
    (home / "dagster.yaml").write_text(settings.replace("start_timeout_seconds: 300", "start_timeout_seconds: 0"))
    logs = urlsplit(s3_url)

    with ExitStack() as stack:
        broker = stack.enter_context(redis(tmp_path))
        variables = {
            "DAGSTER_HOME": home,
            "PREP_ASSETS_CONFIG": site.config,
            "DAGSTER_POSTGRES_URL": stack.enter_context(postgres(tmp_path)),
            "CELERY_BROKER_URL": f"{broker}/0",
            "CELERY_RESULT_BACKEND": f"{broker}/1",
            "DAGSTER_LOGS_BUCKET": logs.netloc,
            "DAGSTER_LOGS_PREFIX": f"{logs.path.strip('/')}/logs",
        }
        assert all(f"\n{name}=" in (CHECKOUT / "deploy/cluster.env").read_text() for name in variables)
        for name, value in {**variables, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}.items():
            monkeypatch.setenv(name, str(value))
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(home)))
        with sqlalchemy.create_engine(variables["DAGSTER_POSTGRES_URL"]).connect() as database:
            assert database.scalar(sqlalchemy.text("SHOW timezone")) == "America/Los_Angeles"

        def start(name, *command):
            return stack.enter_context(service(command, tmp_path / f"{name}.log", cwd=home))

        workers = [start(name, CHECKOUT / "deploy/worker.sh", "-c", 1, "-n", name) for name in ("one", "two")]
        start("daemon", "dagster-daemon", "run", "-w", CHECKOUT / "workspace.yaml")
        wait_for(lambda: instance.get_daemon_heartbeats().get("SENSOR"), "the daemon", 180)
        backfill = subprocess.Popen([*PREP, "backfill", "songs", f"0-{PARTS - 1}", "--json"], stdout=subprocess.PIPE)
        stack.callback(backfill.kill)

        def built():
            return {entry.name: entry.modified for entry in (site.store / "bundles/songs/parts").files()}

        def both_are_busy():
            parts = [int(name.partition(".")[0]) for name in built()]
            return min(sum(part < 100 for part in parts), sum(part >= 100 for part in parts)) >= 3

        wait_for(both_are_busy, "a run on each worker", 180)
        kill_tree(workers[0].pid)
        early = built()
        assert len(early) < PARTS

        report = json.loads(backfill.communicate(timeout=500)[0])
        assert (backfill.returncode, report["deployment"], report["failed"]) == (0, True, 0)
        assert report["built"] + report["reused"] == PARTS
        statuses = sorted(instance.get_run_by_id(run).status.name for run in report["runs"])
        assert statuses == ["FAILURE", "SUCCESS", "SUCCESS"]
        assert early.items() <= built().items(), "a finished part was built again"
        for run in filter(lambda run: instance.get_run_by_id(run).is_success, report["runs"]):
            assert list((site.root / f"logs/storage/{run}/compute_logs").files()), "its output did not reach S3"

        site.settings["settle_s"] = 0
        site.save()
        wait_for(site.exported, "the release and its export", 180, [MissingError])
        (row,) = wait_for(lambda: [site.open("speech").meta(0)], "the annotated recording", 240, [MissingError])
        assert (row["speaker"][:2], "remember to close" in row["text"], 1 < row["mos"] < 5) == ("a/", True, True)
    local.build()
    assert (site.release_bytes(), site.exported()) == (local.release_bytes(), local.exported())
