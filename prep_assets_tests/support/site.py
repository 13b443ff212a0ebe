"""A project to test with, driven as users drive it: by files and commands."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from prep_assets import open_dataset
from prep_assets.backends import Locator
from prep_assets.cli import main

GOLDEN = Path(__file__).parents[1] / "data" / "golden"

SMALL_LAYOUT = {
    "rate_hz": 25,
    "row_frames": 300,
    "streams": [
        {"name": "semantic", "folder": "semantic", "codebooks": 1, "size": 4000},
        {"name": "coarse", "folder": "coarse", "codebooks": 3, "size": 2048},
    ],
}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments, code=0):
    """Run a command in this process, and check its exit status unless `code` is None."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = int(stop.code or 0)
    assert code in (None, status), f"exit {status}\n{out.getvalue()}\n{err.getvalue()}"
    return Result(status, out.getvalue(), err.getvalue())


def npz(arrays, compress=False):
    file = io.BytesIO()
    (np.savez_compressed if compress else np.savez)(file, **arrays)
    return file.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def track(uid, frames=100):
    """Seeded (semantic, coarse) arrays for `SMALL_LAYOUT`."""
    rng = np.random.default_rng(list(uid.encode()))
    return rng.integers(4000, size=(frames, 1), dtype="int16"), rng.integers(2048, size=(frames, 3), dtype="int16")


def byte_ids(text):
    """A tokenizer that other processes can import."""
    return list(text.encode())


class Site:
    """`prep.yaml` is in `folder`. Sources, store and export are below `root`, which is that folder or an S3 prefix."""

    def __init__(self, folder, remote=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.root, self.config = folder, remote or Locator()(folder), folder / "prep.yaml"
        self.store = self.root / "store"
        self.settings = {"store": self.path("store"), "bundles": {}, "datasets": {}}
        self.records = {}

    def path(self, relative):
        """A path below `root`, as `prep.yaml` spells it."""
        return str(self.root / relative) if self.root.remote else relative

    def put(self, relative, data):
        (self.root / relative).write(data)

    def upload(self, folder, relative=""):
        """Copy a local folder's files below `root`."""
        for file in sorted(Path(folder).rglob("*")):
            if file.is_file():
                self.put(str(relative / file.relative_to(folder)), file.read_bytes())

    def save(self):
        text = yaml.safe_dump(self.settings, sort_keys=False)
        if not self.config.exists() or self.config.read_bytes() != text.encode():  # Another process may be reading it.
            self.config.write_text(text)

    def run(self, *arguments, code=0):
        self.save()
        return run(*arguments, "-c", self.config, code=code)

    def build(self, *arguments, code=0):
        return self.run("build", "--json", "-j", 1, *arguments, code=code).json

    def open(self, dataset="music", split=None, **options):
        return open_dataset(str(self.store), dataset, split=split, **options)

    def uids(self, dataset="music", split=None):
        rows = self.open(dataset, split)
        return [rows.meta(row)["id"] for row in range(len(rows))]

    def explain(self, uid, dataset="music"):
        return self.run("explain", dataset, uid, "--json").json

    def exported(self, relative="out"):
        """The files of the current export, by name."""
        folder = self.root / relative
        if folder.remote:
            folder /= (folder / "CURRENT").read().decode()
        else:
            folder = Locator()(Path(str(folder)).resolve())  # Once, since it may switch between two of the files.
        return {entry.name: (folder / entry.name).read() for entry in folder.files()}

    def release_bytes(self, dataset="music"):
        """Every content-named file of the newest release, by path."""
        from prep_assets.store import Store

        store = Store(self.store)
        release = store.release(dataset)
        return {
            file.path: (self.store / file.path).read() for file in (release.contents, *store.contents(release).files)
        }

    # Token bundles

    def tokens(self, parts=3, tracks=4, bundle="songs", **options):
        """A small token bundle whose uids are `<bundle>-<part>-<n>`, and the dataset `music` of all bundles."""
        self.settings["bundles"][bundle] = {
            "kind": "tokens",
            "path": self.path(f"bundles/{bundle}"),
            "manifest": self.path(f"manifests/{bundle}.jsonl"),
            "layout": SMALL_LAYOUT,
            "random_offset": False,
            **options,
        }
        self.settings["datasets"].setdefault("music", {"bundles": ["*"], "export": self.path("out")})
        for part in range(parts):
            uids = [f"{bundle}-{part}-{n}" for n in range(tracks)]
            self.land(part, {uid: track(uid, 100 + 110 * (n % 4)) for n, uid in enumerate(uids)}, bundle)
        self.save()
        return self

    def land(self, part, tracks, bundle="songs"):
        """Write a part from {uid: (semantic, coarse)}, and give any new uid a manifest record."""
        for number, stream in enumerate(("semantic", "coarse")):
            arrays = {uid: pair[number] for uid, pair in tracks.items() if pair[number] is not None}
            self.put(f"bundles/{bundle}/{stream}/part_{part}.npz", npz(arrays))
            self.put(f"bundles/{bundle}/{stream}/metas/part_{part}.jsonl", jsonl({"id": uid} for uid in arrays))
        self.describe({uid: {} for uid in tracks}, bundle)

    def describe(self, changes, bundle="songs"):
        """Merge {uid: fields} into the manifest."""
        records = self.records.setdefault(bundle, {})
        for uid, fields in changes.items():
            records.setdefault(uid, {"id": uid}).update(fields)
        self.put(f"manifests/{bundle}.jsonl", jsonl(records.values()))
