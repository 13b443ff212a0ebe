"""Corpora that are written below `data` in the current folder, and taken through `init` and `build`."""

from pathlib import Path

import yaml

from prep_assets import open_dataset
from prep_assets.codecs.lookup import DEMO_CODEC
from prep_assets_tests.support.recordings import clip
from prep_assets_tests.support.site import run

SAID = ["The kettle is on.", "Rain fell all night.", "We took the early bus.", "Nobody came, I said."]
CLIPS = {f"wavs/c{number}.wav": 1.2 for number in range(4)}


def lines(pattern, numbers=range(4)):
    return "".join(pattern.format(n=number, text=SAID[number]) + "\n" for number in numbers)


def write(files, root="data"):
    """`files` gives each path bytes, text, or the seconds of a clip."""
    for name, data in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            data.encode() if isinstance(data, str) else data if isinstance(data, bytes) else clip(name, data)
        )


def init(files=(), path="data", **options):
    """Write the files and run `init`. Each bundle then gets `options`, and a codec that needs no download."""
    write(dict(files))
    Path("prep.yaml").unlink(missing_ok=True)
    result = run("init", path)
    settings = yaml.safe_load(Path("prep.yaml").read_text())
    for bundle in settings["bundles"].values():
        assert bundle["kind"] == "audio"
        bundle |= {"codec": {"model": DEMO_CODEC}, "parts": 2, **options}
    Path("prep.yaml").write_text(yaml.safe_dump(settings))
    return result


def build():
    """Return every row's metadata, by clip and start. `in` is added, and is its split."""
    rows = []
    for name, report in run("build", "--json", "-j", 1).json["datasets"].items():
        for split in report["splits"]:
            dataset = open_dataset("store", name, split)
            rows += [dataset.meta(row) | {"in": split} for row in range(len(dataset))]
    return sorted(rows, key=lambda row: (row["id"].rpartition("/")[2], row["start_s"], row["id"]))


def built(files, **options):
    init(files, **options)
    return build()


def stop():
    """Return what `build` says when it stops, which it must do before any release."""
    said = " ".join(run("build", "-j", 1, code=1).err.split())
    assert not list(Path().glob("store/datasets/*/releases/*"))
    return said


def column(rows, *keys):
    return [tuple(map(row.get, keys)) if keys[1:] else row.get(keys[0]) for row in rows]
