"""Where a speech corpus's files lie, and which part each belongs to."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep_assets.backends import Entry, Location, Locator
from prep_assets.errors import MissingError
from prep_assets.inputs.npz import MAX_ARRAY_BYTES, BadArrayError, parse_npy
from prep_assets.kinds.base import Part
from prep_assets.kinds.token_arrays import Shape, drop_batch_axes
from prep_assets.kinds.tts.manifest import TokenFiles, named_records
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER, TtsOptions
from prep_assets.kinds.tts.turns import Sample, shape_warnings, time_axis, usual_codebooks
from prep_assets.records.names import stem_of
from prep_assets.store.exclusions import whole_of
from prep_assets.store.hashing import hash64

_SAMPLED = 9


def token_files(manifest: str, parts: Iterable[Part]) -> TokenFiles:
    folder = posixpath.join(posixpath.dirname(manifest), SEMANTIC_FOLDER, "")
    return TokenFiles(
        [name.removeprefix(folder) for part in parts for name in part.listings if name.startswith(folder)]
    )


class SpeechCorpus:
    """Lists and reads a bundle's files, which are named relative to its `path`."""

    def __init__(self, options: TtsOptions, locate: Locator) -> None:
        self._options, self._locate = options, locate

    def written(self, name: str) -> str:
        """Return a file's path, starting as the user wrote the bundle's."""
        if "://" in name:
            return name
        if "://" not in self._options.path:
            return posixpath.normpath(posixpath.join(self._options.path, name))
        place = self._locate(self._options.path)  # `normpath` would merge the doubled slashes that a key may hold.
        for step in re.findall(r"/*[^/]+/?", name):
            if step.strip("/") == "..":
                place = place.parent
            elif step.strip("/") != ".":
                place /= step
        return str(place)

    def at(self, name: str) -> Location:
        return self._locate(self.written(name))

    def part_of(self, key: str) -> str:
        """Return the part that a file name belongs to. The turns `<stem>_1` and `<stem>_2` share their entry's."""
        return str(hash64(re.sub(r"(_[12])+$", "", stem_of(key))) % self._options.buckets)

    def manifests(self) -> dict[str, Entry]:
        found = {}
        for name in self._options.manifests:
            entry = self.at(name).stat()
            if entry is None:
                raise MissingError(f"{self.at(name)} does not exist. Manifests are named relative to `path`.")
            found[name] = entry
        return found

    def parts(self, warnings: list[str]) -> list[Part]:
        """Return a part for every bucket, even an empty one. `info` has what parts must agree on."""
        options, listed, vectors = self._options, dict[str, list[Entry]](), dict[str, str]()

        def require(candidates: list[str], remedy: str) -> str:
            for folder in candidates:
                listed[folder] = listed.get(folder) or self.at(folder).files(recursive=True)
                if listed[folder]:
                    return folder
            raise MissingError(f"{self.at(candidates[0])} is missing or empty. {remedy}")

        folders = dict.fromkeys(map(posixpath.dirname, options.manifests))
        for beside in folders:
            require([posixpath.join(beside, SEMANTIC_FOLDER)], "Expected a <stem>.npy for each entry of the manifest.")
            if acoustic := ACOUSTIC_FOLDERS.get(options.vocoder_type):
                require([posixpath.join(beside, acoustic)], f"`vocoder_type: {options.vocoder_type}` reads it.")
            if options.speaker_embedder:
                require([posixpath.join(beside, "audios")], "`speaker_embedder` needs each entry's audio.")
            if folder := options.speaker_vectors:
                places = [posixpath.join(beside, folder), folder, str(self._locate(folder))]
                vectors[beside] = require(places, "`speaker_vectors` names a folder of <stem>.npy.")
        inputs: dict[str, dict[str, Entry]] = {str(number): {} for number in range(options.buckets)}
        for folder, files in listed.items():
            for entry in files:
                inputs[self.part_of(entry.name)][f"{folder}/{entry.name}"] = entry
        semantic = tuple(posixpath.join(beside, SEMANTIC_FOLDER, "") for beside in folders)
        samples = list(islice(self._samples(listed), _SAMPLED))
        warnings += shape_warnings(samples)
        codebooks = options.codebooks or usual_codebooks(samples)
        info = {"codebooks": codebooks, "time_axis": time_axis(samples), "vectors": vectors}
        # The semantic files are listings, since their names decide what a manifest's ids and paths stand for.
        return [
            Part(key, files, tuple(name for name in files if name.startswith(semantic) and name.endswith(".npy")), info)
            for key, files in inputs.items()
        ]

    def array(self, name: str, entry: Entry) -> NDArray[Any]:
        if entry.size > MAX_ARRAY_BYTES:
            raise BadArrayError(f"it is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        return parse_npy(self.at(name).read(entry.version))

    def _samples(self, listed: dict[str, list[Entry]]) -> Iterator[Sample]:
        """Yield the shapes of the clips beside the first manifest."""
        folder = posixpath.join(posixpath.dirname(self._options.manifests[0]), SEMANTIC_FOLDER)
        semantic = {entry.name: entry for entry in listed[folder]}
        for name, shape in self._acoustic_shapes(listed, semantic):
            shape = drop_batch_axes(shape)
            if len(shape) == 2:
                frames = 0
                with suppress(BadArrayError):
                    frames = self.array(f"{folder}/{name}", semantic[name]).size if name in semantic else 0
                yield Sample(frames, shape)

    def _acoustic_shapes(self, listed: dict[str, list[Entry]], semantic: Iterable[str]) -> Iterator[tuple[str, Shape]]:
        manifest = self._options.manifests[0]
        if acoustic := ACOUSTIC_FOLDERS.get(self._options.vocoder_type):
            folder = posixpath.join(posixpath.dirname(manifest), acoustic)
            for entry in listed[folder]:
                with suppress(BadArrayError):
                    yield entry.name, self.array(f"{folder}/{entry.name}", entry).shape
        else:
            for record in named_records(self.at(manifest), None, TokenFiles(list(semantic))):
                with suppress(ValueError):
                    yield f"{stem_of(whole_of(record.uid))}.npy", np.shape(record.fields.get("quantization", ()))
