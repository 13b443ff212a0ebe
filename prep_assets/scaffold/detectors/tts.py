"""Finds speech-token corpora, and tells their training manifests from the others by name."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from prep_assets.errors import CorruptError, abbreviate
from prep_assets.inputs.npz import MAX_ARRAY_BYTES, BadArrayError, parse_npy
from prep_assets.kinds.tts.manifest import TokenFiles, named_records
from prep_assets.kinds.tts.options import ACOUSTIC_FOLDERS, SEMANTIC_FOLDER, TtsOptions
from prep_assets.records.names import Names
from prep_assets.records.splits import held_out_split, split_named
from prep_assets.scaffold.detectors import codes
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped, marked_records
from prep_assets.scaffold.detectors.names import bundle_name, is_marked_held_out, table_stem
from prep_assets.scaffold.detectors.tree import Tree
from prep_assets.store.exclusions import whole_of

_ENTRIES_READ, _ARRAYS_READ = 200, 20
_VECTORS = "speakers"

Clips = dict[str, dict[str, Any]]
"""A manifest's first entries, by the path of their semantic tokens below that folder."""


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    for folder in tree.folders:
        if f"/{folder}".endswith(f"/{SEMANTIC_FOLDER}"):
            yield from _corpus(tree, folder.removesuffix(SEMANTIC_FOLDER).removesuffix("/"))


def _corpus(tree: Tree, root: str) -> Iterator[Bundle | Skipped]:
    semantic = posixpath.join(root, SEMANTIC_FOLDER)
    arrays = Names(name.removeprefix(f"{semantic}/") for name in tree.below(semantic) if name.endswith(".npy"))
    manifests: dict[str, Clips] = {}
    for name in filter(table_stem, tree.files_in(root)):
        try:
            first = list(islice(named_records(tree.at(name), None, TokenFiles()), _ENTRIES_READ))
        except CorruptError as error:
            yield Skipped(name, str(error), is_fault=True)
            continue
        clips = {array: each.fields for each in first for array in arrays.matches(whole_of(each.uid))[:1]}
        if clips:
            manifests[posixpath.basename(name)] = clips
        else:
            yield Skipped(name, f"its first entries have no tokens in {SEMANTIC_FOLDER}")
    if not manifests:
        yield Skipped(posixpath.dirname(semantic), "no manifest beside it names its clips")
        return

    bundle = Bundle(root, bundle_name(tree.at(root)), {"kind": "tts", "path": tree.spell(root)}, [])
    bundle.held_out_by = tree.held_out_by(root)
    chosen = _choose_manifests(bundle, list(manifests))
    for name in sorted(manifests.keys() - chosen):
        yield Skipped(posixpath.join(root, name), "another manifest is named for training, and this may hold any split")
    for name in () if bundle.held_out_by else bundle.options.get("metapath", ()):
        if any(map(is_marked_held_out, manifests[name].values())):
            bundle.guesses.append(marked_records("metapath", name))
    folders = [SEMANTIC_FOLDER, *_choose_vocoder(tree, bundle)]
    _measure(tree, bundle, folders, {array: fields for name in chosen for array, fields in manifests[name].items()})
    if any(name.endswith(".npy") for name in tree.below(posixpath.join(root, _VECTORS))):
        bundle.options["speaker_vectors"] = _VECTORS
        bundle.guesses.append(Guess("speaker_vectors", f"The arrays in {_VECTORS} are taken for speaker vectors."))
        folders.append(_VECTORS)
    files = (name for folder in folders for name in tree.below(posixpath.join(root, folder)) if name.endswith(".npy"))
    bundle.used = [*files, *(posixpath.join(root, name) for name in chosen)]
    if "val_metapath" not in bundle.options:
        bundle.layout = {key: value for key, value in bundle.options.items() if key not in ("path", "metapath")}
    yield bundle


def _choose_manifests(bundle: Bundle, names: list[str]) -> list[str]:
    held_out = [] if bundle.held_out_by else list(filter(held_out_split, names))
    named = [] if bundle.held_out_by else [name for name in names if split_named(name) == "train"]
    training = named or [name for name in names if name not in held_out]
    if training:
        bundle.options["metapath"] = training
    if not named and not bundle.held_out_by and training and len(names) > 1:
        text = f"No manifest is named for training, so {abbreviate(training)} is trained on."
        bundle.guesses.append(Guess("metapath", text))
    if held_out:
        bundle.options["val_metapath"] = held_out
        bundle.guesses.append(Guess("val_metapath", f"Held out by name: {abbreviate(held_out)}."))
    return [*training, *held_out]


def _choose_vocoder(tree: Tree, bundle: Bundle) -> list[str]:
    """Set `vocoder_type`, and return the folder that it reads, if it reads one."""
    found = [name for name, folder in ACOUSTIC_FOLDERS.items() if tree.below(posixpath.join(bundle.folder, folder))]
    vocoder = found[0] if found else "NATIVE"
    if vocoder != "SPEECHTOKENIZER":
        bundle.options["vocoder_type"] = vocoder
    if len(found) != 1:
        cause = f"There are tokens for {abbreviate(found)}" if found else "There is no folder of acoustic tokens"
        bundle.guesses.append(Guess("vocoder_type", f"{cause}, so {vocoder} is taken."))
    return [ACOUSTIC_FOLDERS[vocoder]] if found else []


def _measure(tree: Tree, bundle: Bundle, folders: list[str], clips: Clips) -> None:
    """Set the vocabularies and the frame rate, where the first clips show that the defaults are wrong."""
    names = list(islice(clips, _ARRAYS_READ))
    samples = [_arrays(tree, posixpath.join(bundle.folder, folder), names) for folder in folders]
    for setting, sample in zip(("n_semantic_codes", "n_codes"), samples, strict=False):
        highest = codes.highest_token(sample.values())
        if highest >= TtsOptions.model_fields[setting].default:
            bundle.options[setting] = size = codes.vocabulary(highest)
            bundle.guesses.append(Guess(setting, f"{size} is taken, since the highest token read is {highest}."))

    # The duration of an entry with a stretch or a second turn is not that of its file.
    whole = {name: fields for name, fields in clips.items() if not {"offset", "text_2"} & set(map(str.lower, fields))}
    durations = {name: codes.duration_of(fields) for name, fields in whole.items()}
    seconds = {name: length for name, length in durations.items() if length}
    rate = codes.frame_rate({name: array.size for name, array in samples[0].items()}, seconds)
    usual = TtsOptions.model_fields["frame_rate"].default
    if rate is None:
        text = (
            f"No durations show the frame rate. Set it to the codec's frames a second. SpeechTokenizer has {usual:g}."
        )
        bundle.guesses.append(Guess("frame_rate", text, needs_action=True))
    elif rate != usual:
        bundle.options["frame_rate"] = rate
        bundle.guesses.append(Guess("frame_rate", f"{rate:g} fits the frames and durations of the first clips."))


def _arrays(tree: Tree, folder: str, names: list[str]) -> dict[str, NDArray[Any]]:
    found = {}
    for name in names:
        if (entry := tree.entries.get(f"{folder}/{name}")) and entry.size <= MAX_ARRAY_BYTES:
            with suppress(BadArrayError):
                found[name] = parse_npy(tree.at(f"{folder}/{name}").read())
    return {name: array for name, array in found.items() if codes.is_tokens(array)}
