"""Lists the files in and beside an `audio` bundle's folder, less the project's own."""

import os
import posixpath
from collections.abc import Collection, Iterator

from prep_assets.audio.names import is_hidden
from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import StorageError
from prep_assets.records.files import is_manifest, is_named_for_split, is_telling
from prep_assets.records.owners import is_text_folder
from prep_assets.records.splits import is_wrapper

_LAYOUT, _WRITTEN_BY_US = "layout.json", b'"writer": "prep-assets"'


def source_files(root: Location, locate: Locator) -> list[Entry]:
    """List every file but the hidden ones, the project's own, and those of any export. The store is not entered."""
    reserved = set(_reserved_in(root, locate))
    listed = sorted(entry for entry in _files(root, "", reserved) if not is_hidden(entry.name))
    layouts = [entry.name for entry in listed if entry.name.endswith(f"/{_LAYOUT}")]
    exports = tuple(name.removesuffix(_LAYOUT) for name in layouts if _is_ours(root / name))
    return [entry for entry in listed if not entry.name.startswith(exports)]


def files_beside(root: Location, locate: Locator, *, is_raw: bool) -> list[Entry]:
    """List the files in the folder above, and in those of its folders that are named for text, as `../txt/a.txt`.

    If the folder above is the project's own, it may hold lists of any sort, so only the names that corpora use count.
    A bundle that `is_raw` gets its words from a model, so above it only those names and the lists of splits count.
    """
    above = root.parent
    if str(above) == str(root) or str(root) == str(locate(".")):
        return []
    try:
        reserved = set(_reserved_in(above, locate))
        found = above.files()
        if str(above) == str(locate(".")):
            found = [entry for entry in found if _is_usual(entry.name)]
        elif is_raw:
            found = [entry for entry in found if _is_usual(entry.name) or is_named_for_split(entry.name)]
        for folder in above.folders():
            if is_text_folder(folder) and folder not in (root.name, *reserved) and is_wrapper(root.name):
                found += _files(above, folder, reserved)
    except StorageError:  # A bucket's policy may allow the bundle's prefix alone.
        return []
    visible = (entry for entry in found if entry.name not in reserved and not is_hidden(entry.name))
    return sorted(entry._replace(name=f"../{entry.name}") for entry in visible)


def _is_usual(name: str) -> bool:
    return is_manifest(name) or is_telling(name)


def _is_ours(layout: Location) -> bool:
    return _WRITTEN_BY_US in next(layout.chunks(100), b"")


def _reserved_in(root: Location, locate: Locator) -> Iterator[str]:
    """Yield the path below `root` of each reserved place that lies there, by whichever links it is reached."""
    for written in locate.reserved:
        if ("://" in written) == root.remote:
            top, place = str(root).rstrip("/"), str(locate(written)).rstrip("/")
            pairs = [(top, place)]
            if not root.remote:
                folder, name = os.path.split(place)
                real = (os.path.realpath(place), os.path.join(os.path.realpath(folder), name))
                pairs += [(os.path.realpath(top), each) for each in real]
            yield from (path.removeprefix(f"{top}/") for top, path in pairs if path.startswith(f"{top}/"))


def _files(root: Location, folder: str, reserved: Collection[str]) -> list[Entry]:
    """List all that lies below a folder of `root`, by paths from `root`, without entering a reserved place."""
    place, prefix = (root / folder, f"{folder}/") if folder else (root, "")
    holds_reserved = any(name.startswith(prefix) for name in reserved)
    files = place.files(recursive=not holds_reserved)
    found = [entry._replace(name=prefix + entry.name) for entry in files] if folder else files
    if holds_reserved:
        for child in place.folders():
            name = posixpath.join(folder, child)
            if name not in reserved and not is_hidden(name):
                found += _files(root, name, reserved)
    return [entry for entry in found if entry.name not in reserved]
