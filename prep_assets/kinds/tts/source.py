"""Where a speech corpus's files lie, and which part each belongs to."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from prep_assets.errors import MissingError
from prep_assets.hashing import hash64
from prep_assets.inputs.npz import MAX_ARRAY_BYTES, BadArrayError, parse_npy
from prep_assets.kinds.base import Part
from prep_assets.kinds.tts.manifest import entries, stem_of
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER, TtsOptions
from prep_assets.storage import Entry, Location, Locator

_SAMPLED = 9


class Source:
    """Files are named relative to the bundle's `path`."""

    def __init__(self, options: TtsOptions, locate: Locator) -> None:
        self._options, self._locate = options, locate

    def written(self, name: str) -> str:
        """A file's path, starting as the user wrote the bundle's."""
        if "://" in name:
            return name
        scheme, is_url, rest = self._options.path.rpartition("://")
        return scheme + is_url + posixpath.normpath(posixpath.join(rest, name))

    def at(self, name: str) -> Location:
        return self._locate(self.written(name))

    def part_of(self, key: str) -> str:
        """An entry's turns, `<stem>_1` and `<stem>_2`, share its part, so a file's name is enough to place it."""
        return str(hash64(re.sub(r"(_[12])+$", "", stem_of(key))) % self._options.buckets)

    def manifests(self) -> dict[str, Entry]:
        found = {}
        for name in self._options.manifests:
            if (entry := self.at(name).stat()) is None:
                raise MissingError(f"{self.at(name)} does not exist. Manifests are named relative to `path`.")
            found[name] = entry
        return found

    def parts(self) -> list[Part]:
        """Every bucket, empty or not. A part's `info` has the codebook count and each folder's speaker vectors."""
        options, listed, vectors = self._options, dict[str, list[Entry]](), dict[str, str]()

        def require(candidates: list[str], remedy: str) -> str:
            for folder in candidates:
                listed[folder] = listed.get(folder) or self.at(folder).files(recursive=True)
                if listed[folder]:
                    return folder
            raise MissingError(f"{self.at(candidates[0])} is missing or empty. {remedy}")

        for beside in dict.fromkeys(map(posixpath.dirname, options.manifests)):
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
        info = {"codebooks": options.codebooks or self._usual_codebooks(listed), "vectors": vectors}
        return [Part(key, files, info=info) for key, files in inputs.items()]

    def array(self, name: str, entry: Entry) -> NDArray[Any]:
        if entry.size > MAX_ARRAY_BYTES:
            raise BadArrayError(f"it is over the limit of {MAX_ARRAY_BYTES >> 30} GiB")
        return parse_npy(self.at(name).read(entry.version))

    def _usual_codebooks(self, listed: dict[str, list[Entry]]) -> int | None:
        """Parts are built apart and must agree, so that an entry of another shape costs only itself."""
        usual = Counter(islice(self._codebook_counts(listed), _SAMPLED)).most_common(1)
        return usual[0][0] if usual else None

    def _codebook_counts(self, listed: dict[str, list[Entry]]) -> Iterator[int]:
        manifest = self._options.manifests[0]
        if acoustic := ACOUSTIC_FOLDERS.get(self._options.vocoder_type):
            folder = posixpath.join(posixpath.dirname(manifest), acoustic)
            for entry in listed[folder]:
                with suppress(BadArrayError):
                    yield from self.array(f"{folder}/{entry.name}", entry).shape[-2:-1]
        else:
            for _, fields in entries(self.at(manifest), None, lambda _: None):
                if isinstance(codes := fields.get("quantization"), list):
                    yield len(codes)
