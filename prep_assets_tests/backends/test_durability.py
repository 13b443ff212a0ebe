"""A power cut loses whatever was not synced, so these tests check the order of a real build's system calls."""

import os
import threading
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

from prep_assets_tests.support.site import track

pytestmark = pytest.mark.disk


@dataclass
class Call:
    name: str
    file: os.stat_result
    """What was synced, or given a name."""
    path: Path | None = None
    folder: os.stat_result | None = None

    def syncs(self, file):
        return self.name == "fsync" and os.path.samestat(self.file, file)


@pytest.fixture
def steps(site, monkeypatch):
    """Each pair of consecutive calls in a thread, during two builds and their exports."""
    site.tokens(parts=1)
    threads, fsync = defaultdict(list), os.fsync

    def recording_fsync(descriptor):
        fsync(descriptor)
        threads[threading.current_thread()].append(Call("fsync", os.fstat(descriptor)))

    def record(name, target_position):
        original = getattr(os, name)

        def recording(*arguments, **options):
            original(*arguments, **options)
            path = Path(arguments[target_position])
            if path.is_relative_to(site.folder):
                threads[threading.current_thread()].append(Call(name, path.lstat(), path, path.parent.stat()))

        monkeypatch.setattr(os, name, recording)

    monkeypatch.setattr(os, "fsync", recording_fsync)
    for name, target_position in {"mkdir": 0, "link": 1, "replace": 1, "rename": 1}.items():
        record(name, target_position)
    site.build()
    site.land(0, {"new": track("new")})
    site.build("--allow-removed")
    nothing = Call("nothing", site.folder.stat())
    return [pair for calls in threads.values() for pair in pairwise([nothing, *calls, nothing])]


def is_temporary(call):
    return call.path.name.startswith(".prep-assets-tmp-")


def test_a_file_is_synced_whole_before_it_gets_a_name(steps):
    links = [(before, call) for before, call in steps if call.name == "link"]
    assert {".npy", ".parquet", ".json", ".bin"} <= {call.path.suffix for _, call in links}
    for before, call in links:
        assert before.syncs(call.file), call.path
        assert before.file.st_size == call.file.st_size, call.path


def test_a_folder_is_synced_as_soon_as_it_has_a_new_entry(steps):
    entries = [(call, after) for call, after in steps if call.path and not is_temporary(call)]
    made = {(call.name, call.path.name) for call, _ in entries}
    assert {("mkdir", "releases"), ("link", "000002.json"), ("replace", "index.json"), ("replace", "out")} <= made
    assert [(call.name, call.path) for call, after in entries if not after.syncs(call.folder)] == []
