"""Finds Spleeter configs, their manifests, and plain folders of songs."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from prep_assets.audio.names import extension, is_hidden, tidy
from prep_assets.errors import ConfigError, CorruptError
from prep_assets.inputs.csv import read_table
from prep_assets.kinds.stems import songs
from prep_assets.kinds.stems.options import SPLIT_KEYS, StemsSettings, read_config
from prep_assets.kinds.stems.source import places_near
from prep_assets.storage import Location

_MAX_BYTES = {".json": 64 << 10, ".csv": 16 << 20}
_MAX_DEPTH = 3

Manifests = dict[str, Location]
"""By `train_csv` and `validation_csv`."""


def recognise(folder: Location, spell: Callable[[Location], str]) -> dict[str, dict[str, Any]]:
    entries = [entry for entry in folder.files(recursive=True) if not is_hidden(entry.name)]
    names = [entry.name for entry in entries]
    small = [
        e.name for e in entries if e.size <= _MAX_BYTES.get(extension(e.name), -1) and e.name.count("/") <= _MAX_DEPTH
    ]
    configs = dict(_configs(folder, small))
    described = [(place, config, _named_by(place, config)) for place, config in configs.items()]
    described = [each for each in described if each[2]]
    lone = next(iter(configs)) if len(configs) == 1 else None
    bundles: list[tuple[Location, dict[str, Any]]] = []

    def add(root: Location, config: Location | None, manifests: Manifests, **more: Any) -> None:
        options = {"kind": "stems", "path": spell(root), **({"settings": spell(config)} if config else {})}
        for key in SPLIT_KEYS.values():
            if key in manifests or (config and getattr(configs[config], key)):
                options[key] = spell(manifests[key]) if key in manifests else None  # type: ignore[assignment]
        bundles.append((root, options | more))

    for place, config, manifests in described:
        add(_root(folder, names, manifests, config.mix_name), place, manifests)
    mix_name = configs[lone].mix_name if lone else "mix"
    if not bundles:
        for manifests in _loose_manifests(folder, small, mix_name):
            add(_root(folder, names, manifests, mix_name), lone, manifests)
    if not bundles:
        for parent, instruments in _song_parents(names, mix_name):
            add(_below(folder, parent), lone, {}, **({} if lone else {"instrument_list": instruments}))

    found: dict[str, dict[str, Any]] = {}
    for root, options in bundles:
        name = f"{root.parent.name}_{root.name}" if root.name in ("train", "test", "valid") else root.name
        found[f"{name}_{len(found) + 1}" if name in found else name] = options
    return found


def _below(folder: Location, relative: str) -> Location:
    return folder / relative if relative else folder


def _configs(folder: Location, names: list[str]) -> Iterator[tuple[Location, StemsSettings]]:
    for place in (folder / name for name in names if extension(name) == ".json"):
        with suppress(ConfigError):
            if (config := read_config(place.read(), place.name)).instrument_list:
                yield place, config


def _named_by(place: Location, config: StemsSettings) -> Manifests:
    manifests: Manifests = {}
    for key in SPLIT_KEYS.values():
        for candidate in places_near(place, written) if (written := getattr(config, key)) else ():
            if key not in manifests and candidate.stat():
                manifests[key] = candidate
    return manifests


def _mixes(manifest: Location, mix_name: str) -> list[str]:
    column = songs.path_column(mix_name)
    try:
        return [tidy(line.cells[column]) for line in read_table(manifest.read(), manifest.name, column).lines]
    except CorruptError:
        return []


def _loose_manifests(folder: Location, names: list[str], mix_name: str) -> list[Manifests]:
    """Those that no config names. The two of one folder go together."""
    by_folder: dict[str, Manifests] = {}
    for name in names:
        if extension(name) == ".csv" and _mixes(folder / name, mix_name):
            parent, file = posixpath.split(name)
            if "test" not in file.lower():
                key = "validation_csv" if re.search(r"val|dev", file, re.IGNORECASE) else "train_csv"
                by_folder.setdefault(parent, {}).setdefault(key, folder / name)
    return list(by_folder.values())


def _root(folder: Location, names: list[str], manifests: Manifests, mix_name: str) -> Location:
    """The folder from which a manifest's paths lead to files."""
    endings = tuple(f"/{mix}" for mix in _mixes(next(iter(manifests.values())), mix_name)[:100])
    for path in (f"/{name}" for name in names):
        if path.endswith(endings):
            return _below(folder, path.removesuffix(next(filter(path.endswith, endings)))[1:])
    return folder


def _song_parents(names: list[str], mix_name: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder of songs is a bundle of its own, so that MUSDB's `test` does not join its `train`."""
    parents: dict[str, songs.Folders] = {}
    for song, files in songs.audio_by_folder(names).items():
        parents.setdefault(posixpath.dirname(song), {})[song] = files
    for parent, folders in parents.items():
        if instruments := songs.instruments_found(folders, mix_name):
            yield parent, list(songs.choose_instruments(instruments))
