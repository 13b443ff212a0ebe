"""Divides the recordings among corpora, and asks the `audio` kind what it reads in each."""

import glob
import posixpath
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from prep_assets.annotate.options import DEFAULT_WHISPER
from prep_assets.audio.names import is_audio, without_extension
from prep_assets.errors import PrepError
from prep_assets.kinds.audio.kind import Audio
from prep_assets.kinds.audio.options import AudioOptions
from prep_assets.kinds.audio.overview import folder_named_by, holds_recordings, overview_of
from prep_assets.records import files
from prep_assets.records.accounting import first_mention, leaf_key
from prep_assets.records.folders import SPEAKER_ID, folders_above
from prep_assets.records.splits import is_wrapper, split_named, splits_among
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.names import bundle_name, unwrapped
from prep_assets.scaffold.detectors.tree import Tree
from prep_assets.scaffold.detectors.trial_lists import find_trial_lists

_CODEC = "kyutai/mimi"
_CODEC_GUESS = Guess(
    "codec",
    f"The recordings are to be encoded with {_CODEC}, a codec for speech, which the first build downloads (385 MB).",
)
_WHISPER_GUESS = Guess(
    "annotate",
    f"The steps need the extra `speech`, and the first build downloads {DEFAULT_WHISPER} (967 MB). It detects each "
    "row's language; if you know that, add `language: en` or the like to the transcript's step.",
)
_STEPS = ["utterances", "speakers", {"use": "transcript", "model": DEFAULT_WHISPER}, "quality"]
_MOST_BUNDLES, _ARCHIVES_READ, _FILES_READ = 20, 3, 50


def detect_transcribed(tree: Tree) -> Iterator[Bundle | Skipped]:
    """Find recordings that have words. They are no corpus of speakers, unless a file that is not read is of trials."""
    for found, has_words in _corpora(tree):
        is_stopped = isinstance(found, Bundle) and any(guess.needs_action for guess in found.guesses)
        if has_words and not (is_stopped and any(find_trial_lists(tree))):
            yield found


def detect(tree: Tree, annotate: bool = False) -> Iterator[Bundle | Skipped]:
    found = [each for each, _ in _corpora(tree, annotate)]
    yield from found
    used = {name for each in found if isinstance(each, Bundle) for name in each.used}
    yield from _listed_elsewhere(tree.without(used))


def add_annotate(bundle: Bundle) -> None:
    """Give a bundle the four built-in steps. Its recordings are then speech, whatever their tags suggest."""
    bundle.options.pop("task", None)
    bundle.options["annotate"] = _STEPS
    bundle.guesses = [*(guess for guess in bundle.guesses if guess.setting != "task"), _WHISPER_GUESS]


def _corpora(tree: Tree, annotate: bool = False) -> Iterator[tuple[Bundle | Skipped, bool]]:
    recordings = {*filter(is_audio, tree.entries), *_archives(tree)}
    recordings = {name for name in recordings if tree.claimed_folders.isdisjoint(folders_above(name))}
    taken = (name for name in tree.whole.entries if is_audio(name) and name not in recordings)
    shared = {folder for name in taken for folder in folders_above(name)}
    audio = tree.without(tree.entries.keys() - recordings)
    for root in _roots(tree, audio, "", shared) if recordings else ():
        yield (root, False) if isinstance(root, Skipped) else _corpus(tree, audio, root, annotate)


def _archives(tree: Tree) -> Iterator[str]:
    """Yield the archives of each folder whose first ones hold recordings, but no tar that has been unpacked."""
    for folder in tree.folders:
        packed = [name for name in tree.files_in(folder) if files.is_tar(name) or files.is_parquet(name)]
        packed = [name for name in packed if not tree.whole.below(files.archive_folder(name))]
        if any(holds_recordings(tree.at(name)) for name in (*packed[:_ARCHIVES_READ], *packed[-1:])):
            yield from packed


def _roots(tree: Tree, audio: Tree, folder: str, shared: Collection[str]) -> Iterator[str | Skipped]:
    """Go down through folders that only gather corpora, or that are `shared` with others' recordings."""
    children = audio.folders_in(folder)
    nested = list(filter(audio.folders_in, children))  # A folder of nothing but recordings may be a speaker's.
    gathers = len(children) == 1 or any(_has_structure(tree, audio, child) for child in nested[:_MOST_BUNDLES])
    is_corpus = audio.files_in(folder) or len(children) > _MOST_BUNDLES or not gathers
    if folder not in shared and (is_corpus or _has_structure(tree, audio, folder)):
        yield folder
        return
    left = [*audio.files_in(folder), *(children if len(children) > _MOST_BUNDLES else ())]
    reason = "a bundle of these recordings would take others that are in use. Move them to a folder of their own"
    yield from (Skipped(name, reason) for name in left)
    for child in children:
        if child not in left:
            yield from _roots(tree, audio, child, shared)


def _has_structure(tree: Tree, audio: Tree, folder: str) -> bool:
    """Tell whether a folder is a corpus's own: it has splits, speakers or `wavs`, or tables of its recordings."""
    children = [posixpath.basename(child) for child in audio.folders_in(folder)]
    has_speakers = 2 * sum(bool(SPEAKER_ID.fullmatch(name)) for name in children) > max(len(children), 2)
    wraps = any(map(is_wrapper, children)) and (tree.folders_in(folder)[1:] or tree.files_in(folder))
    if has_speakers or splits_among(children) or wraps:
        return True
    silent = (tree.below(child) for child in tree.folders_in(folder) if not audio.below(child))
    own = [*tree.files_in(folder), *(name for names in silent for name in names[:_FILES_READ])]
    texts = (name for name in own if not (name in audio.entries or files.is_opaque(name) or files.is_paperwork(name)))
    leaves, has_archives = set(map(leaf_key, audio.below(folder))), not all(map(is_audio, audio.below(folder)))
    for name in islice(texts, _FILES_READ):
        with suppress(PrepError), tree.at(name).open() as file:
            is_sidecar = leaf_key(without_extension(name)) in leaves
            if is_sidecar or files.is_manifest(name) or first_mention(file, name, leaves, takes_any=has_archives):
                return True
    return False


def _corpus(tree: Tree, audio: Tree, folder: str, annotate: bool) -> tuple[Bundle, bool]:
    """Return the bundle of a folder, and whether its recordings have words, or files that may be their words."""
    bundle = _bundle(tree, folder, {"path": tree.spell(folder)})
    bundle.held_out_by, start = tree.held_out_by(folder), len(folder) + bool(folder)
    spare = [name[start:] for name in tree.below(folder) if files.is_tar(name) and name not in audio.entries]
    if spare:
        bundle.options["ignore"] = list(map(glob.escape, spare))
        bundle.guesses.append(Guess("ignore", "These tars hold no recordings, or have been unpacked."))
    bundle.used = tree.below(folder)
    try:
        seen = overview_of(_kind(tree, bundle.options | {"annotate": _STEPS if annotate else []}))
    except PrepError as error:
        bundle.guesses.append(Guess("ignore", f"`build` stops until this is settled. {error}", needs_action=True))
        return bundle, True
    unread = {*spare, *seen.unread}
    bundle.used = [name for name in bundle.used if name[start:] not in unread]
    bundle.splits = () if bundle.held_out_by else seen.splits
    bundle.lacks_text = not seen.has_words
    if seen.is_music:
        bundle.options["task"] = "music"
        bundle.guesses.append(Guess("task", "These are taken to be songs, by their lyrics or their tags."))
    elif seen.speaker:
        text = f"Folders such as {seen.speaker!r} are taken to be speakers. If not, write `ignore: [speaker]`."
        bundle.guesses.append(Guess("path", text))
    return bundle, seen.has_words


def _listed_elsewhere(tree: Tree) -> Iterator[Bundle]:
    """Make a bundle of each of Kaldi's, Lhotse's or NeMo's manifests whose recordings lie outside the tree."""
    seen = set[tuple[str, str | None]]()
    for name in islice(filter(files.is_manifest, tree.entries), _FILES_READ):
        folder, split = posixpath.dirname(name), split_named(posixpath.basename(name))
        options = {"path": tree.spell(folder), "manifest": tree.spell(name)}
        root = None if (folder, split) in seen else folder_named_by(_kind(tree, options))
        if root and not f"{root}/".startswith(f"{tree.root}/"):
            seen.add((folder, split))
            bundle = _bundle(tree, folder, options | {"path": root})
            bundle.name += f"_{split}" if split else ""
            bundle.used, bundle.held_out_by = tree.files_in(folder), tree.held_out_by(name)
            bundle.guesses.append(Guess("path", f"{tree.spell(name)} names recordings in this folder."))
            yield bundle


def _kind(tree: Tree, options: dict[str, Any]) -> Audio:
    return Audio("", AudioOptions.model_validate(_settings(options)), 0, tree.locate)


def _bundle(tree: Tree, folder: str, options: dict[str, Any]) -> Bundle:
    name = bundle_name(unwrapped(tree.at(folder)) if folder else tree.root)
    return Bundle(folder, name, _settings(options), (), [_CODEC_GUESS], layout=_CODEC)


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    return {"kind": "audio", **options, "codec": {"model": _CODEC}}
