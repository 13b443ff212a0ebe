"""Stopping `prep-assets dev` while a run is building."""

import fcntl
import os
import re
import signal
import socket

import dagster as dg
import psutil
import pytest

from prep_assets.errors import MissingError
from prep_assets_tests.support.browse import Client
from prep_assets_tests.support.dev import dev
from prep_assets_tests.support.servers import running, wait_for
from prep_assets_tests.support.tts import four_parts_with_embedder

# Its second call hangs until it is interrupted. Its third outlasts any interrupt, and so does a process that it starts.
MODEL = """
import os, pathlib, subprocess, time

def embed(samples, rate):
    log = pathlib.Path(__file__).with_name("calls")
    with log.open("a") as file:
        print(os.environ["PREP_ASSETS_BROWSE_URL"], file=file)
    calls = len(log.read_text().split())
    if calls == 3:
        subprocess.Popen(["sh", "-c", "trap '' INT; sleep 600"], start_new_session=True)
    if calls in (2, 3):
        log.with_name(f"hung{calls}").touch()
        while calls == 3:
            try:
                time.sleep(600)
            except BaseException:
                pass
        time.sleep(600)
    return [1.0]
"""


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.servers
@pytest.mark.timeout(900)
def test_stopping_dev_ends_its_processes_and_runs_and_the_next_one_carries_on(site):
    four_parts_with_embedder(site, MODEL)
    site.settings["settle_s"] = 0
    site.save()
    under_way = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED])

    for hung, send, number in (("hung2", os.killpg, signal.SIGINT), ("hung3", os.kill, signal.SIGTERM)):
        with dev(site.config) as server, dg.DagsterInstance.from_config(str(site.folder / ".dagster")) as instance:
            wait_for((site.folder / hung).exists, "a run to hang", 300)
            foreign = instance.add_run(dg.DagsterRun("theirs", status=dg.DagsterRunStatus.STARTED))
            started = psutil.Process(server.process.pid).children(recursive=True)
            send(server.process.pid, number)
            assert server.process.wait(60) == 0
            stored = files(site.folder / "store")
            assert [process.cmdline() for process in started if process.is_running()] == []
            assert "watch_orphans" not in (site.folder / "dev.log").read_text()
            assert instance.get_run_ids(under_way) == [foreign.run_id]
            instance.delete_run(foreign.run_id)
            assert files(site.folder / "store") == stored

    with dev(site.config) as server:
        assert len(wait_for(site.uids, "the release", 300, [MissingError])) == 4
        calls = (site.folder / "calls").read_text().split()
        assert len(calls) == 6, "a finished part was built again"
        nodes = server.query("{assetNodes {metadataEntries {label ... on UrlMetadataEntry {url}}}}")["assetNodes"]
        links = [each["url"] for node in nodes for each in node["metadataEntries"] if each["label"] == "browse"]
        assert links == [f"{calls[-1]}/rows?dataset=music"]
        assert Client(calls[-1]).ask("rows")["rows"] == 4
    assert list(site.folder.glob(".dagster/storage/*/compute_logs/*.out")), "the runs' output was not kept"


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_killing_dev_alone_ends_its_processes_and_the_next_one_starts(site):
    four_parts_with_embedder(site, MODEL)
    site.put("calls", b"first second\n")  # The next call outlasts any interrupt.
    site.settings["settle_s"] = 0
    site.save()
    with dev(site.config) as first, dg.DagsterInstance.from_config(str(site.folder / ".dagster")) as instance:
        wait_for((site.folder / "hung3").exists, "a run to hang", 300)
        (run,) = instance.get_run_ids()
        assert f"as process {first.process.pid}" in site.run("dev", code=2).err
        started = psutil.Process(first.process.pid).children(recursive=True)
        try:
            first.process.kill()
            with dev(site.config):
                assert [each.cmdline() for each in started if each.is_running() and each.status() != "zombie"] == []
                assert instance.get_run_by_id(run).is_failure
        finally:
            for process in filter(psutil.Process.is_running, started):
                process.kill()


def test_the_page_of_dev_keeps_its_port_or_else_takes_the_next(site, monkeypatch):
    def page_port():
        return int(re.search(r"Browse releases at http://127.0.0.1:([0-9]+)", site.run("dev", "-p", port).err)[1])

    monkeypatch.setattr("prep_assets.cli.supervisor.Supervisor.run", lambda *_, **__: None)
    site.tokens(parts=1)
    port = next(port for port in range(20_000, 30_000, 1000) if not {port, port + 100, port + 101} & ports_in_use())
    assert page_port() == page_port() == port + 100
    with socket.create_server(("127.0.0.1", port + 100)):
        assert page_port() == port + 101


def ports_in_use():
    return {connection.laddr.port for connection in psutil.net_connections()}


def test_a_process_that_still_holds_the_lock_is_named(site, monkeypatch):
    monkeypatch.setattr("prep_assets.defs.dev_lock._STOPPING_S", 0)
    with (site.tokens(parts=1).folder / ".dagster/dev.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with running(["sleep", "600"], site.folder / "log", pass_fds=[lock.fileno()]) as orphan:
            assert f"`kill {orphan.pid}`" in site.run("dev", code=2).err
