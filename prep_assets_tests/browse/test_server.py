"""What the server answers at all, to whom, and from which stores."""

import json
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from prep_assets.browse import catalogs
from prep_assets.config.project import Project
from prep_assets.kinds import NAMES
from prep_assets.release.recordings import Recordings
from prep_assets.store import Store, format, paths
from prep_assets_tests.support.browse import Client, browsing, episodes
from prep_assets_tests.support.dev import PREP
from prep_assets_tests.support.maintenance import files_of, flip, furnish, rows_of
from prep_assets_tests.support.servers import free_ports, running, wait_for


def visit(client, dataset="music"):
    """Ask what every view does, and return the first row."""
    overview, first = client.ask("overview", dataset=dataset), client.ask("rows", dataset=dataset)["items"][0]
    about = {"dataset": dataset, "row": first["key"], "bundle": first["bundle"], "uid": first["uid"]}
    for field in overview["fields"]:
        named = {"dataset": dataset, "field": field["name"]}
        assert client.ask("rows", dataset=dataset, sort=field["name"])["rows"] == overview["rows"]
        assert client.ask("groups", **named)["groups"]
        if field["low"] is not None:
            assert sum(each["rows"] for each in client.ask("histogram", **named)["bins"]) == field["rows"]
            assert client.ask("threshold", value=field["low"], **named)["kept"]["rows"] == field["rows"]
    assert first["key"] in [item["key"] for item in client.ask("recording", **about)["items"]]
    assert sum(each["kept"]["rows"] for each in client.ask("funnel", **about)["bundles"]) == overview["rows"]
    for drop in client.ask("drops", **about)["items"]:
        assert drop["reason"] == "taken_down" or client.ask("row", **about | {"row": drop["key"]})
    for question in ("copies", "releases", "diff", "changes"):
        client.ask(question, **about)
    sound = None if overview["why_silent"] else client.ask("sound", **about)
    return client.ask("row", **about) | {"sound": sound, "rows": overview["rows"], "uid": first["uid"]}


@pytest.mark.parametrize("kind", NAMES)
def test_every_view_of_every_kind_leaves_the_store_as_it_was(any_site, kind, tmp_path_factory):
    furnish(any_site, kind, tmp_path_factory.getbasetemp())
    any_site.build()
    before, rows = files_of(any_site.store), rows_of(any_site)
    with browsing(any_site) as client:
        first = visit(client)
    assert files_of(any_site.store) == before
    assert (first["rows"], first["uid"]) == (len(rows), rows[0][1])
    assert (first["picture"] is not None) == (kind == "stems")
    assert (first["sound"] is not None and first["sound"].any()) == (kind in ("audio", "speakers"))
    assert first["text"] == (rows[0][3][0].decode()[:-1] if kind == "text" else rows[0][2].get("text"))


@pytest.mark.parametrize("version", range(1, format.VERSION + 1))
def test_a_store_of_each_format_is_shown_without_its_settings(site, version):
    stored = Path(__file__).parents[1] / "data" / "stores" / str(version)
    shutil.copytree(stored / "store", site.folder / "store")
    expected = {
        name: sum(map(len, own.values())) for name, own in json.loads((stored / "rows.json").read_text()).items()
    }
    with browsing(site, Project.of_store(str(site.store))) as client:
        assert {each["dataset"]: each["rows"] for each in client.ask("datasets")["datasets"]} == expected
        assert {name: visit(client, name)["rows"] for name in expected} == expected


def test_only_local_names_are_answered(show):
    assert urlsplit(show.url).hostname == "127.0.0.1"
    for path in ("/", "/static/app.js", "/api/datasets"):
        assert show.get(path, Host="localhost:8000")[0] == 200
        for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", ""):
            assert show.get(path, Host=host)[0] == 403


def test_no_answer_is_kept_by_the_browser_or_lent_to_another_site(show):
    show.ask("overview")
    for path in ("/rows", "/api/rows?dataset=music", "/api/sound?dataset=music&row=r0"):
        status, _, headers = show.get(path)
        assert (status, headers["Cache-Control"]) == (200, "no-store")
        assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert headers["Content-Security-Policy"].startswith("default-src 'self';")


def test_no_file_is_served_but_the_page_s_own(show):
    for path in ("/prep.yaml", "/static/../server.py", "/static/..%2Fserver.py", "/static/", "/api/x", "/%00"):
        assert show.get(path)[0] == 404, path
    assert "has no release" in show.error("rows", 404, dataset="../datasets/music")
    assert {show.get("/api/datasets", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}


def test_a_release_that_names_a_file_outside_the_store_does_not_play_it(site, show):
    store = Store(site.store)
    release = store.release("music")
    contents = store.contents(release)
    for shard in contents.shards:
        array = shard.arrays["tokens"]
        site.put(f"{array.file.hash}.npy", store.get(array.file))
        shard.arrays["tokens"] = replace(array, file=format.File(f"../{array.file.hash}.npy", array.file.size))
    file = store.put(paths.dataset("music").index, ".contents.json", format.encode(contents))
    store.save(paths.dataset("music").release(2), replace(release, number=2, contents=file))
    assert "is no file of the store" in show.error("sound", 500, row="r0")


def test_a_mistake_in_the_address_is_named(show):
    assert "Did you mean 'music'?" in show.error("rows", 404, dataset="musik")
    assert "has no release 9" in show.error("rows", 404, release=9)
    assert "Did you mean 'speaker'?" in show.error("rows", 400, sort="speakr")
    assert "$.page" in show.error("rows", 400, page=0)
    assert "not a JSON object" in show.error("rows", 400, where="[1]")
    assert "min is above max" in show.error("rows", 400, where={"mos": {"min": 3, "max": 1}})
    assert "No row has the field 'x'" in show.error("overview", 400, where={"x": 1})
    assert "is not a number" in show.error("histogram", 400, field="speaker")
    assert "has no uid 'ep9'" in show.error("recording", 404, bundle="talks", uid="ep9")
    for key in ("r99", "d99", "r0 OR true", ""):
        assert "no such row" in show.error("row", 404, row=key)


def test_the_server_follows_the_store_and_the_settings(site, client):
    assert client.ask("datasets")["datasets"] == []
    episodes(site)
    assert client.ask("rows")["rows"] == 4
    site.settings["datasets"]["música 100%?"] = {"bundles": ["talks"]}
    episodes(site, where={"mos": {"min": 4}})
    assert [client.ask("rows", **which)["rows"] for which in ({}, {"release": 1}, {"dataset": "música 100%?"})] == [
        2,
        4,
        5,
    ]
    site.config.write_text("store: [")
    assert "prep.yaml" in client.error("datasets", 400)


def test_damage_is_named_and_the_next_request_tries_again(site, show):
    store = Store(site.store)
    shard = store.contents(store.release("music")).shards[0]
    for file, question, damage in (
        (shard.rows, "rows", flip),
        (shard.files[1], "sound", lambda at: at.write(b"\0" * 130)),
    ):
        intact = store.get(file)
        damage(site.store / file.path)
        assert "verify" in show.error(question, 500, row="r0")
        (site.store / file.path).write(intact)
        show.ask(question, row="r0")


def files_open_in(folder):
    targets = (each.resolve() for each in Path("/proc/self/fd").iterdir())
    return [target for target in targets if folder in target.parents]


def test_a_slow_release_tells_how_far_it_is_and_few_stay_open(site, tmp_path, monkeypatch):
    for number in range(6):
        site.tokens(parts=1, tracks=2).describe({"songs-0-0": {"artist": f"Band {number}"}})
        site.build()
    (scratch := tmp_path / "it's").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    load, may_load = catalogs.load, threading.Event()
    monkeypatch.setattr(catalogs, "load", lambda *arguments: may_load.wait() and load(*arguments))
    with browsing(site) as client:
        status, body, _ = client.get("/api/rows?dataset=music")
        assert (status, json.loads(body)) == (202, {"done": 0, "total": 2})
        may_load.set()
        assert [client.ask("rows", release=number)["rows"] for number in range(1, 7)] == [2] * 6
        wait_for(lambda: len(files_open_in(scratch)) == 4, "the oldest to be closed", 10, [OSError])
        assert [path for path in scratch.rglob("*") if path.is_file()] == [], "a purge would miss these"
        site.run("takedown", "songs-0-0", "-j", 1)
        client.ask("rows")
        wait_for(lambda: len(files_open_in(scratch)) == 1, "those from before the takedown to be closed", 10, [OSError])
    assert list(scratch.iterdir()) == []


def test_more_releases_than_stay_open_all_load_at_once(site, monkeypatch):
    for number in range(6):
        site.tokens(parts=1, tracks=2).describe({"songs-0-0": {"artist": f"Band {number}"}})
        site.build()
    load, started = catalogs.load, []
    monkeypatch.setattr(catalogs, "load", lambda *given: (started.append(time.sleep(0.7)), load(*given)))
    with browsing(site) as client, ThreadPoolExecutor(6) as tabs:
        assert list(tabs.map(lambda number: client.ask("rows", release=number)["rows"], range(1, 7))) == [2] * 6
    assert len(started) == 6


def test_a_long_search_ends_with_the_server(site, monkeypatch):
    site.tokens(parts=40, tracks=1).build()
    keys, searched = Recordings.keys, []
    monkeypatch.setattr(Recordings, "keys", lambda *given: (searched.append(time.sleep(0.5)), keys(*given))[1])
    with browsing(site) as client:
        client.ask("overview")
        status, body, _ = client.get("/api/copies?dataset=music&bundle=songs&uid=songs-0-0")
        assert (status, json.loads(body)["total"]) == (202, 40)
    assert 0 < len(searched) < 40


def test_a_port_that_is_taken_is_refused_only_if_it_was_asked_for(site, show):
    port = urlsplit(show.url).port
    assert (
        f"Port {port}: Address already in use. Choose another with --port."
        in site.run("browse", "-p", port, code=2).err
    )
    assert "with --browse-port" in site.run("dev", "--browse-port", port, code=2).err


@pytest.mark.servers
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_a_store_alone_and_leaves_nothing_behind(site, stop, monkeypatch, tmp_path):
    episodes(site).config.unlink()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (port,), log = free_ports(1), tmp_path / "log"
    with running([*PREP, "browse", "--store", site.store, "--port", port], log) as process:
        client = Client(f"http://127.0.0.1:{port}")
        assert wait_for(lambda: client.ask("sound", row="r0").any(), "the page", 60, [OSError])
        process.send_signal(stop)
        assert process.wait(30) == (0 if stop == signal.SIGINT else 128 + stop)
    assert log.read_text() == f"Browse {site.store} at {client.url}. Ctrl-C stops it.\n"
    assert list(scratch.iterdir()) == []
    socket.create_server(("127.0.0.1", port)).close()
