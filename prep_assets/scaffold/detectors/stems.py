"""Finds Spleeter configs, their manifests, and plain folders of songs."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from prep_assets.audio.names import extension, is_audio, tidy
from prep_assets.errors import ConfigError, CorruptError, abbreviate
from prep_assets.inputs.csv import column_name
from prep_assets.kinds.arranging import is_held_out
from prep_assets.kinds.stems import packed, songs
from prep_assets.kinds.stems.options import SPLIT_KEYS, StemsSettings, read_config
from prep_assets.kinds.stems.source import places_near
from prep_assets.records.splits import held_out_split, split_named
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.names import bundle_name
from prep_assets.scaffold.detectors.tree import Tree

_MAX_BYTES = {".json": 64 << 10, ".csv": 16 << 20, ".tsv": 16 << 20}
_MAX_DEPTH, _MOST_FILES = 3, 200
_USUAL_STEMS = {*songs.USUAL_INSTRUMENTS, *packed.TRACKS[1:], "guitar", "piano"}
_KEYS_BY_SPLIT = {None: "train_csv", "train": "train_csv", "dev": "validation_csv", "val": "validation_csv"}


@dataclass
class _Manifest:
    name: str
    paths: list[str]
    has_mix: bool


@dataclass
class _Config:
    name: str | None = None
    settings: StemsSettings = field(default_factory=StemsSettings)


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    small = [
        name
        for name, entry in tree.entries.items()
        if entry.size <= _MAX_BYTES.get(extension(name), -1) and name.count("/") <= _MAX_DEPTH
    ]
    small = sorted(small, key=lambda name: name.count("/"))[:_MOST_FILES]
    configs, faults = list[_Config](), list[Skipped]()
    for name in small:
        if extension(name) == ".json" and (settings := _read_config(tree, name, faults)):
            configs.append(_Config(name, settings))
    lone = configs[0] if len(configs) == 1 else _Config()

    named = [(config, _named_by(tree, config, faults)) for config in configs]
    named = [(config, manifests) for config, manifests in named if manifests]
    tables = [name for name in small if extension(name) != ".json"]
    listed = named or [(lone, found) for found in _loose_manifests(tree, tables, lone.settings, faults)]
    used = set[str]()
    for config, manifests in listed:
        result = _by_manifest(tree, config, manifests)
        used.update(result.used if isinstance(result, Bundle) else ())
        yield result
    yield from faults
    yield from _by_folder(tree, lone, used)


def _read_config(tree: Tree, name: str, faults: list[Skipped]) -> StemsSettings | None:
    data = tree.at(name).read()
    try:
        settings = read_config(data, tree.spell(name))
    except ConfigError as error:
        if _mentions(data, "instrument_list"):
            faults.append(Skipped(name, str(error), is_fault=True))
        return None
    return settings if settings.instrument_list else None


def _read_manifest(tree: Tree, name: str, settings: StemsSettings, faults: list[Skipped]) -> _Manifest | None:
    data = tree.at(name).read()
    try:
        table = songs.read_manifest(data, tree.spell(name), settings)
    except CorruptError as error:
        if _mentions(data, songs.path_column(settings.mix_name)):
            faults.append(Skipped(name, str(error), is_fault=True))
        return None
    columns = [column for column in table.columns if column.endswith("_path")]
    instruments = songs.instruments_listed(table, settings.mix_name)
    has_mix = len(columns) > len(instruments)
    if not instruments or not (has_mix or _are_stems(instruments)):
        return None
    cells = (line.cells[column] for line in table.lines for column in columns)
    return _Manifest(name, [tidy(path) for path in cells if path], has_mix)


def _mentions(data: bytes, key: str) -> bool:
    """Return whether a file that cannot be parsed has `key` near its start, and so was meant for this kind."""
    return column_name(key) in column_name(data[: _MAX_BYTES[".json"]].decode("ascii", "replace"))


def _are_stems(tracks: list[str]) -> bool:
    """Return whether tracks that have no mix beside them are a song's stems all the same."""
    return len(_USUAL_STEMS.intersection(tracks)) > 1


def _named_by(tree: Tree, config: _Config, faults: list[Skipped]) -> dict[str, _Manifest]:
    """Return the manifests that a config names, by their options."""
    manifests = {}
    for key in SPLIT_KEYS.values():
        written = getattr(config.settings, key)
        places = places_near(tree.at(config.name or ""), written) if written else []
        name = next((posixpath.relpath(str(place), str(tree.root)) for place in places if place.stat()), None)
        if name and (manifest := _read_manifest(tree, name, config.settings, faults)):
            manifests[key] = manifest
    return manifests


def _loose_manifests(
    tree: Tree, names: list[str], settings: StemsSettings, skipped: list[Skipped]
) -> list[dict[str, _Manifest]]:
    """Return the manifests that no config names, paired by folder."""
    by_folder: dict[str, dict[str, _Manifest]] = {}
    for name in sorted(names, key=lambda name: split_named(posixpath.basename(name)) is None):
        if manifest := _read_manifest(tree, name, settings, skipped):
            folder, file = posixpath.split(name)
            key = _KEYS_BY_SPLIT.get(split_named(file))
            if key is None or key in by_folder.get(folder, ()):
                skipped.append(Skipped(name, "not chosen as any bundle's `train_csv` or `validation_csv`"))
            else:
                by_folder.setdefault(folder, {})[key] = manifest
    return list(by_folder.values())


def _by_manifest(tree: Tree, config: _Config, manifests: dict[str, _Manifest]) -> Bundle | Skipped:
    first = next(iter(manifests.values()))
    if (root := _root(tree, first.paths)) is None:
        return Skipped(
            first.name, f"none of the first songs that it lists was found, such as {abbreviate(first.paths[:1])}"
        )
    bundle = _bundle(tree, root, config, manifests)
    listed = {key: [_in_tree(tree, root, path) for path in each.paths] for key, each in manifests.items()}
    bundle.used = [*bundle.used, *(name for names in listed.values() for name in names)]
    parents = {posixpath.dirname(_song_of(name)) for name in listed.get("train_csv", ()) if name in tree.entries}
    held_out = sorted(filter(tree.held_out_by, parents))
    if held_out:
        if len(held_out) < len(parents) or "validation_csv" in manifests:
            name = manifests["train_csv"].name
            return Skipped(name, f"it would train on songs in {tree.spell(held_out[0])}, which is named as held out")
        bundle.held_out_by = tree.held_out_by(held_out[0])
    elif list(manifests) == ["train_csv"]:
        bundle.held_out_by = tree.held_out_by(posixpath.dirname(first.name))
    for key, manifest in manifests.items():
        if not getattr(config.settings, key):
            bundle.guesses.append(Guess(key, f"{tree.spell(manifest.name)} is chosen by its name and its columns."))
    if not all(each.has_mix for each in manifests.values()):
        _sum_stems(bundle, "No column names a mix")
    return bundle


def _root(tree: Tree, paths: list[str]) -> str | None:
    """Return the folder from which a manifest's paths lead to files."""
    endings = tuple(f"/{path.casefold()}" for path in paths[:100])
    for name in filter(is_audio, tree.entries):
        path = f"/{name.casefold()}"
        if path.endswith(endings):
            ending = next(filter(path.endswith, endings))
            return "/".join(name.split("/")[: -ending.count("/")])
    return "" if any(path.startswith(("/", "s3://", "../")) for path in paths) else None


def _in_tree(tree: Tree, root: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(root, path.removeprefix(f"{tree.at(root)}/")))


def _song_of(track: str) -> str:
    return track if packed.is_packed(track) else posixpath.dirname(track)


def _by_folder(tree: Tree, config: _Config, listed: set[str]) -> Iterator[Bundle | Skipped]:
    """Yield a bundle for each folder of songs of which no manifest lists any, so that MUSDB's `test` is its own."""
    mix_name, parents = config.settings.mix_name, dict[str, songs.Folders]()
    for song, files in songs.audio_by_folder(tree.entries).items():
        if songs.mix_in(files, mix_name) or _are_stems(list(files)):
            parents.setdefault(posixpath.dirname(song), {})[song] = files
    roots: list[str] = []
    for parent, own in sorted(parents.items()):
        prefix = f"{parent}/" if parent else ""
        folders = {song: files for each in parents.values() for song, files in each.items() if song.startswith(prefix)}
        if parent.startswith(tuple(roots)) or any(listed.intersection(files.values()) for files in folders.values()):
            continue
        if held_out := [song for song in folders if _is_below_held_out(song.removeprefix(prefix))]:
            reason = f"a bundle of these songs would also train on {tree.spell(held_out[0])}. Move that away"
            yield from (Skipped(song, reason) for song in own)
        elif instruments := songs.instruments_found(folders, mix_name, sum_stems=True):
            roots.append(prefix)
            yield _folder_bundle(tree, parent, config, folders, instruments)


def _is_below_held_out(song: str) -> bool:
    """Return whether a song is named as held out: by a word of a folder above it, or by all of its title."""
    *above, title = song.split("/")
    return is_held_out(title) or any(map(held_out_split, above))


def _folder_bundle(tree: Tree, root: str, config: _Config, folders: songs.Folders, available: list[str]) -> Bundle:
    bundle, mix_name = _bundle(tree, root, config, {}), config.settings.mix_name
    instruments = config.settings.instrument_list or songs.choose_instruments(available)
    if not config.name:
        bundle.options["instrument_list"] = list(instruments)
        others = sorted({track for files in folders.values() for track in files} - {*instruments, "mix", "mixture"})
        if others:
            bundle.guesses.append(Guess("instrument_list", f"These tracks are left out: {abbreviate(others)}."))
    if unmixed := sum(not songs.mix_in(files, mix_name) for files in folders.values()):
        _sum_stems(bundle, f"{unmixed:,} of {len(folders):,} songs have no mix")
    found = songs.songs_found(folders, (mix_name, *instruments), sum_stems=True)
    bundle.used = [*bundle.used, *(name for song in found for name in song.files)]
    bundle.held_out_by, bundle.layout = tree.held_out_by(root), (config.name, instruments)
    return bundle


def _bundle(tree: Tree, root: str, config: _Config, manifests: dict[str, _Manifest]) -> Bundle:
    options: dict[str, Any] = {"kind": "stems", "path": tree.spell(root)}
    used, guesses = [each.name for each in manifests.values()], []
    if config.name:
        options["settings"] = tree.spell(config.name)
        used.append(config.name)
    for key in SPLIT_KEYS.values():
        if key in manifests:
            options[key] = tree.spell(manifests[key].name)
        elif written := getattr(config.settings, key):
            options[key] = None
            guesses.append(Guess(key, f"The config names {written}, which is not used for this bundle."))
    if config.name and not manifests:
        guesses.append(Guess("settings", f"{options['settings']} is taken to be for these songs."))
    return Bundle(root, bundle_name(tree.at(root)), options, used, guesses)


def _sum_stems(bundle: Bundle, cause: str) -> None:
    bundle.options["sum_stems"] = True
    bundle.guesses.append(Guess("sum_stems", f"{cause}, so the sum of the stems is taken for it."))
