"""What the names of files and folders say about the data in them."""

import re
from collections.abc import Mapping
from typing import Any

from prep_assets.audio.names import extension
from prep_assets.backends import Location
from prep_assets.inputs.keys import value_at
from prep_assets.records.splits import held_out_split, is_wrapper, starts_with_split, without_splits

_BINARIES = (".npy", ".npz", ".parquet", ".zip", ".tar", ".tgz", ".jpg", ".png", ".pdf")
_TABLE = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet)(\.(gz|gzip|zstd?|xz|bz2))?$", re.IGNORECASE)


def is_marked_held_out(record: Mapping[str, Any]) -> bool:
    """Return whether a manifest's record says that it is no training data, as with `"split": "test"`."""
    values = (value_at(record, key) for key in ("split", "subset", "set", "partition"))
    return any(isinstance(value, str) and held_out_split(value) for value in values)


def is_binary(name: str) -> bool:
    return extension(name) in _BINARIES or extension(name.rpartition(".")[0]) == ".tar"


def table_stem(name: str) -> str | None:
    """Return a file's name without its folder and endings, if those are a manifest's."""
    file = name.rpartition("/")[2]
    ending = _TABLE.search(file)
    return file[: ending.start()] if ending else None


def corpus_of(folder: Location) -> str:
    """Return a folder's path without what names a split, which is then the same for all splits of a corpus."""
    steps = (step for step in str(folder).split("/") if not starts_with_split(step) and not is_wrapper(step))
    return "/".join(map(without_splits, steps))


def bundle_name(folder: Location) -> str:
    """Name a bundle after its folder, with the corpus before a name such as `train`."""
    return f"{_enclosing(folder.parent)}_{folder.name}" if starts_with_split(folder.name) else folder.name


def unwrapped(folder: Location) -> Location:
    while is_wrapper(folder.name):
        folder = folder.parent
    return folder


def _enclosing(folder: Location) -> str:
    return unwrapped(folder).name or "data"
