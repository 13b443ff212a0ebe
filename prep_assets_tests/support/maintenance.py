"""For tests of what happens to a store over time: a project of any kind, and what its readers see."""

import io
import os
import shutil
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from msgspec.structs import replace

from prep_assets.backends import LocalLocation
from prep_assets.inputs.text import zstd
from prep_assets.kinds import kind_named
from prep_assets.loading.stored import StoredSplit
from prep_assets.store import Store, paths
from prep_assets.store.format import File
from prep_assets_tests.support.site import Site, track

SECRET = "the kestrel sings of marmalade"


@dataclass
class Subject:
    """A uid to take down."""

    name: str
    """As a user would type it."""
    uid: str
    parts: int = 1
    text: str | None = None


@cache
def _sample(kind, scratch):
    folder = scratch / f"sample-{kind}"
    sections = import_module(f"prep_assets.scaffold.samples.{kind}").write_sample(folder)
    if kind == "audio":
        (folder / "bundles/talks/weather.txt").write_text(SECRET)
    if kind == "tts":
        manifest = folder / "bundles/speech/train.json"
        before, key, after = manifest.read_text().partition('"train003.wav"')
        manifest.write_text(before + key + after.replace('"text": "', f'"text": "{SECRET} ', 1))
    if kind == "text":
        for name in ("books", "web"):
            file = folder / f"bundles/sentences/mono/{name}.en.zst"
            file.write_bytes(zstd.compress(f"{SECRET}\n".encode() + zstd.decompress(file.read_bytes())))
    return folder, sections


def furnish(site, kind, scratch):
    """Give `site` a bundle of `kind` and the dataset `music`, exported to `out`. `scratch` lasts for the session."""
    if kind == "tokens":
        site.tokens().describe({"songs-1-2": {"text": SECRET}, "songs-1-1": {"text": "la la"}})
        return Subject("songs-1-2", "songs-1-2", text=SECRET)
    folder, sections = _sample(kind, scratch)
    site.upload(folder, Path())
    for name, options in sections["bundles"].items():
        paths = {key: site.path(value) for key, value in options.items() if str(value).startswith("bundles/")}
        site.settings["bundles"][name] = options | paths | ({"max_sentences": 0} if kind == "text" else {})
    site.settings["datasets"]["music"] = {"bundles": ["*"], "export": site.path("out")}
    site.save()
    name, parts = {
        "audio": ("weather.wav", 1),
        "tts": ("train003.wav", 1),
        "stems": ("lantern", 1),
        "speakers": ("id002/interview/00002.wav", 1),
        "text": (SECRET, 2),
    }[kind]
    uid = "weather" if kind == "audio" else kind_named(kind).uid_for(name)
    return Subject(name, uid, parts, SECRET if kind in ("audio", "tts", "text") else None)


def rows_of(site, number=None, dataset="music"):
    """Each row of a release as (split, uid, metadata, the bytes of each array), with every file's hash checked."""
    store = Store(site.store)
    contents = store.contents(store.release(dataset, number))
    rows = []
    for name in contents.splits:
        split = StoredSplit(store, contents, name, sequential=True)
        shards, uids = (split.column(column).to_pylist() for column in ("shard", "uid"))
        found = {}
        for row in np.argsort(shards, kind="stable").tolist():
            arrays = [split.array(row, array).tobytes() for array in contents.shards[shards[row]].arrays]
            found[row] = (name, uids[row], split.meta(row), arrays)
        rows += [found[row] for row in sorted(found)]
    return rows


def files_of(folder):
    return {entry.name: (folder / entry.name).read() for entry in folder.files(recursive=True)}


def unpacked(name, data):
    """What a file holds, with any tables as text."""
    if name.endswith(".zip"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        return b"".join(unpacked(member, archive.read(member)) for member in archive.namelist())
    if name.endswith(".parquet"):
        return str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
    return zstd.decompress(data) if name.endswith(".zst") else data


def holding(site, needles):
    """The files of the store and of all exports that hold any of `needles`, once they are decompressed."""
    found = []
    for folder in (site.root / name for name in ("store", "out", ".out.versions", "copy", ".copy.versions")):
        for name, data in files_of(folder).items():
            plain = unpacked(name, data)
            found += [str(folder / name)] * any(needle in plain for needle in needles)
    return found


def clean_build(site, folder, remembers=True):
    """The same sources, takedowns and memory of splits, built into an empty store on disk."""
    shutil.rmtree(folder, ignore_errors=True)
    clean = Site(folder)
    for name in ("bundles", "manifests") if not site.root.remote else ():
        (folder / name).symlink_to(site.folder / name)
    datasets = {name: {**each, "export": f"out-{name}"} for name, each in site.settings["datasets"].items()}
    datasets["music"]["export"] = "out"
    clean.settings = {**site.settings, "store": "store", "datasets": datasets}
    for entry in (site.store / "takedowns").files():
        clean.put(f"store/takedowns/{entry.name}", (site.store / "takedowns" / entry.name).read())
    for release in Store(site.store).releases() if remembers else ():
        if release.split_memory and release.number == Store(site.store).release_numbers(release.dataset)[-1]:
            for file in release.memory_files:
                clean.put(f"store/{file.path}", (site.store / file.path).read())
            bare = replace(release, contents=File("absent", 0), inputs="", action="build", rollback_to=None)
            Store(clean.store).save(paths.dataset(release.dataset).release(release.number), bare)
    clean.build()
    return clean


def result_of(site):
    return site.release_bytes(), site.exported()


def flip(file):
    data = bytearray(file.read())
    data[len(data) * 2 // 3] ^= 1
    file.write(bytes(data))


def swap(path, data):
    """Rewrite a file on disk in place, and leave its size and its mtime as they were."""
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(file):
    data = file.read()
    file.write(data[: len(data) // 2])


@contextmanager
def skewed_clock(seconds):
    now = time.time
    with mock.patch.object(time, "time", lambda: now() + seconds):
        yield


@contextmanager
def once_before(owner, name, act, when=lambda *_: True):
    """Pause at the first call of a function, and do `act` meanwhile."""
    original, pending = getattr(owner, name), [act]

    def paused(*arguments, **options):
        if pending and when(*arguments):
            pending.pop()()
        return original(*arguments, **options)

    with mock.patch.object(owner, name, paused):
        yield


def once_before_file(operation, suffix, act):
    """Pause before the first `open`, `write` or `create` of a file on disk whose name ends with `suffix`."""
    return once_before(LocalLocation, operation, act, when=lambda location, *_: location.name.endswith(suffix))


def take_down_elsewhere(site, uid):
    """Record a takedown that names no part, as one does that a build overtakes."""
    site.settings["store"] = "other"
    assert site.run("takedown", uid, "--future", "--json").json["not_found"] == [uid]
    shutil.copytree(site.folder / "other/takedowns", site.folder / "store/takedowns", dirs_exist_ok=True)
    site.settings["store"] = "store"


def touch_everything(site):
    for folder in ("bundles", "manifests"):
        for file in (site.folder / folder).rglob("*"):
            os.utime(file, (file.stat().st_mtime - 100,) * 2)


def traces_of(uid):
    """The first frames of a track, as a shard or an export holds them."""
    return [np.hstack(track(uid)).astype("<u2").tobytes()[:64]]
