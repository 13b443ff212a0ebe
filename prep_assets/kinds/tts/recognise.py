"""Finds speech-token corpora below a folder, and tells their training manifests from the others by name."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from prep_assets.errors import CorruptError
from prep_assets.kinds.tts.manifest import entries, stem_of
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER
from prep_assets.storage import Location

_DEPTH = 4
_MANIFEST = re.compile(r"[^.].*\.jsonl?(\.gz|\.zst)?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(dev|val|valid|validation|test|eval)(?![a-z])", re.IGNORECASE)


def recognise(folder: Location, spell: Callable[[Location], str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for corpus in _corpora(folder, _DEPTH):
        names = [entry.name for entry in corpus.files() if _MANIFEST.fullmatch(entry.name)]
        if not (manifests := [name for name in names if _names_tokens(corpus, name)]):
            continue
        training = [name for name in manifests if not _HELD_OUT.search(name)] or manifests
        options: dict[str, Any] = {"kind": "tts", "path": spell(corpus), "metapath": training}
        if held_out := [name for name in manifests if name not in training]:
            options["val_metapath"] = held_out
        vocoder = next((name for name, below in ACOUSTIC_FOLDERS.items() if _has(corpus, below)), "NATIVE")
        if vocoder != "SPEECHTOKENIZER":
            options["vocoder_type"] = vocoder
        if _has(corpus, "speakers"):
            options["speaker_vectors"] = "speakers"
        found[f"{corpus.parent.name}_{corpus.name}" if corpus.name in found else corpus.name] = options
    return found


def _corpora(folder: Location, depth: int) -> Iterator[Location]:
    children = [name for name in folder.folders() if not name.startswith(".")]
    if SEMANTIC_FOLDER.partition("/")[0] in children:
        yield folder
    elif depth:
        for name in children:
            yield from _corpora(folder / name, depth - 1)


def _has(corpus: Location, below: str) -> bool:
    return (corpus / below).name in (corpus / below).parent.folders()


def _names_tokens(corpus: Location, manifest: str) -> bool:
    try:
        keys = [key for key, _ in islice(entries(corpus / manifest, None, lambda _: None), 20)]
    except CorruptError:
        return False
    return any((corpus / SEMANTIC_FOLDER / f"{stem_of(key)}.npy").stat() for key in keys)
