"""The Parquet and WebDataset exports: a file for each shard's rows in each split, and a card.

A file is named by what it is made from, and not by its place in the release, so no other changes when a part does.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from prep_assets.backends.base import map_ahead
from prep_assets.export.encoders import write_parquet, write_tar
from prep_assets.export.folder import CARD, FolderWriter
from prep_assets.export.records import Group, batches_of, groups_of
from prep_assets.export.scan import threads_for
from prep_assets.inputs.yaml import dump_yaml
from prep_assets.store import paths
from prep_assets.store.hashing import fingerprint

_VERSION = 1
"""Raise this when the same rows give other bytes, so that no earlier file is reused."""
_ENCODERS = {"parquet": ("parquet", write_parquet), "webdataset": ("tar", write_tar)}
_USAGE = {
    "parquet": """\
```python
import datasets, duckdb

rows = datasets.load_dataset("path/to/this/folder")
duckdb.sql("SELECT split, count(*) FROM 'path/to/this/folder/*.parquet' GROUP BY split")
```

Each row has its `uid`, `segment`, `text` and arrays, unpadded. All of its metadata is in `meta`, as JSON.""",
    "webdataset": """\
```python
import glob, webdataset

samples = webdataset.WebDataset(sorted(glob.glob("path/to/this/folder/SPLIT-*.tar")), shardshuffle=False).decode()
```

A sample has an `.npy` for each array, unpadded, and a `.json` with its `uid`, `segment`, `text` and `meta`.""",
}


def write_sharded(folder: FolderWriter, format: str) -> None:
    store, contents, (extension, encode) = folder.store, folder.contents, _ENCODERS[format]
    labels = _labels(name for name, split in contents.splits.items() if split.rows)
    names: dict[str, list[str]] = {label: [] for label in labels.values()}

    def due() -> Iterator[tuple[Group, str, str]]:
        seen = Counter[str]()
        for split, label in labels.items():
            for group in groups_of(store, contents, split):
                seen[rows := group.fingerprint()] += 1
                key = fingerprint([_VERSION, format, contents.kind, contents.layout, label, rows, seen[rows]])
                part = paths.slug(group.shard.part)
                place = f"{paths.slug(group.shard.bundle)}-{part.zfill(5) if part.isdigit() else part}"
                names[label].append(name := f"{label}-{place}-{key[:16]}.{extension}")
                if not folder.reuse(key):
                    yield group, name, key

    def write(job: tuple[Group, str, str]) -> None:
        group, name, key = job
        with folder.create(name, split=group.split, rows=len(group.index), made_from=key) as file:
            encode(file, batches_of(store, contents, group), key[:16])

    for _ in map_ahead(write, due(), threads_for(contents, folder.workers)):
        pass
    folder.files = {name: folder.files[name] for own in names.values() for name in own}
    with folder.create(CARD) as file:
        file.write(_card(folder, format, labels, names).encode())
    for split, label in labels.items():
        if split != label:
            folder.warn(names[label][0], f"and any like it hold the split {split!r}, under a name that loaders accept.")


def _labels(splits: Iterable[str]) -> dict[str, str]:
    """Give each split a name that `datasets` accepts, and that starts the files of no other split."""
    labels: dict[str, str] = {}
    for split in sorted(names := list(splits), key=lambda name: not re.fullmatch(r"\w+", name, re.ASCII)):
        label = re.sub(r"\W", "_", split, flags=re.ASCII)[:64]
        is_taken = label.lower() in ("all", *map(str.lower, labels.values()))
        labels[split] = f"{label}_{fingerprint(split)[:8]}" if is_taken else label
    return {split: labels[split] for split in names}


def _card(folder: FolderWriter, format: str, labels: dict[str, str], names: dict[str, list[str]]) -> str:
    """Return a dataset card, whose header tells `datasets` the files of each split, in order."""
    release, contents = folder.release, folder.contents
    header: dict[str, object] = {"pretty_name": release.dataset}
    if format == "parquet":
        files = [{"split": label, "path": own} for label, own in names.items()]
        header["configs"] = [{"config_name": "default", "data_files": files}]
    splits = ((label, contents.splits[name]) for name, label in labels.items())
    title = re.sub(r"[^\w .-]", lambda found: f"&#{ord(found[0])};", release.dataset)
    lines = [
        f"---\n{dump_yaml(header)}---\n",
        f"# {title}\n",
        f"Release {release.number}, of {release.created[:10]}, exported by prep-assets.",
        f"Its contents have the hash `{release.contents.hash}`, and `layout.json` has that of each file.\n",
        "| Split | Rows | Hours |\n|---|--:|--:|",
        *(f"| `{label}` | {each.rows:,} | {each.seconds / 3600:,.2f} |" for label, each in splits),
        f"\n{_USAGE[format]}\n",
        f"## Layout\n\n```json\n{json.dumps({'kind': contents.kind, **contents.layout}, indent=2)}\n```\n",
    ]
    return "\n".join(lines)
