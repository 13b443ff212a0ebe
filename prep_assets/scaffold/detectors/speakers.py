"""Finds the folders that hold speakers' folders, and makes a bundle of each corpus with its trial list."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prep_assets.audio.names import is_audio
from prep_assets.errors import abbreviate
from prep_assets.kinds.speakers.trials import is_laid_out, speaker_of
from prep_assets.records.folders import SPEAKER_ID
from prep_assets.records.splits import held_out_split, is_wrapper, split_named
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.names import bundle_name, corpus_of, unwrapped
from prep_assets.scaffold.detectors.tree import Tree
from prep_assets.scaffold.detectors.trial_lists import Coverage, TrialList, find_trial_lists

_VOXCELEB_ID = re.compile(r"id\d{5}")
_YOUTUBE_ID = re.compile(r"(?=.*[A-Z])[\w-]{11}")
"""Among VoxCeleb's, a few hold a word such as `dev` by chance."""


@dataclass
class _Root:
    folder: str
    speakers: set[str]
    files: list[str]
    held_out_by: str | None

    @property
    def is_voxceleb(self) -> bool:
        return all(map(_VOXCELEB_ID.fullmatch, self.speakers))


def detect(tree: Tree) -> Iterator[Bundle | Skipped]:
    audio = tree.without({name for name in tree.entries if not is_audio(name)})
    if not audio.entries:
        return
    lists = list(find_trial_lists(tree))
    corpora: dict[str, list[_Root]] = {}
    for found in _roots(audio, "", {speaker_of(name) for each in lists for name in each.utterances if "/" in name}):
        if isinstance(found, Skipped):
            yield found
        else:
            corpora.setdefault("" if found.is_voxceleb else corpus_of(tree.at(found.folder)), []).append(found)
    for roots in corpora.values():
        yield from _corpus(tree, roots, lists)
    for each in lists:
        if each.error:
            yield Skipped(each.name, each.error, is_fault=True)
        else:
            yield Skipped(each.name, "not chosen as any bundle's `trials`")


def _roots(audio: Tree, folder: str, tried: set[str]) -> Iterator[_Root | Skipped]:
    """Search from the top down, so that neither a split nor a video is taken for a speaker."""
    children = audio.folders_in(folder)
    groups = list(filter(_is_split_or_wrapper, children))
    others = [child for child in children if child not in groups]
    speakers = [child for child in others if _could_be_speaker(audio, child)]
    splits = groups or [below for child in speakers for below in audio.folders_in(child) if _is_held_out(below)]
    if not _are_speakers(audio, folder, speakers, tried) or 2 * len(speakers) <= len(others):
        groups = children
    elif splits:
        reason = f"a bundle of these speakers would also train on {audio.spell(splits[0])}. Move that away"
        yield from (Skipped(child, reason) for child in speakers)
    else:
        start = len(folder) + bool(folder)
        files = [name for name in audio.below(folder) if is_laid_out(name[start:])]
        yield _Root(folder, set(map(posixpath.basename, speakers)), files, audio.held_out_by(folder))
    for child in groups:
        yield from _roots(audio, child, tried)


def _is_split_or_wrapper(folder: str) -> bool:
    name = posixpath.basename(folder)
    return bool(split_named(name) or is_wrapper(name))


def _could_be_speaker(audio: Tree, folder: str) -> bool:
    """Return whether most of a folder's recordings lie in it or one level down, and those levels are no speakers."""
    files, inner = audio.below(folder), [posixpath.basename(each) for each in audio.folders_in(folder)]
    shallow = sum(file.count("/", len(folder)) <= 2 for file in files)
    name = posixpath.basename(folder)
    holds_speakers = not (name.isdigit() or _is_lettered_id(name)) and any(map(_is_lettered_id, inner))
    return 2 * shallow > len(files) and not holds_speakers


def _is_lettered_id(name: str) -> bool:
    return re.fullmatch(r"(id|p|s|spk|speaker)[-_]?\d+", name, re.IGNORECASE) is not None


def _are_speakers(audio: Tree, folder: str, children: list[str], tried: set[str]) -> bool:
    """Return whether these folders are speakers, by a trial list, their names or their parent's. Albums look alike."""
    names, parent = list(map(posixpath.basename, children)), audio.at(folder).name
    if tried.intersection(names):
        return True
    if 2 * sum(bool(SPEAKER_ID.fullmatch(name)) for name in names) > len(names):
        is_numbered = any(re.search(r"\d[^/]*\.\w+$", audio.below(child)[0]) for child in children)
        return is_numbered and bool(len(names) > 1 or is_wrapper(parent) or split_named(parent))
    return len(names) > 1 and parent.lower() in ("wav", "aac")


def _is_held_out(video: str) -> bool:
    name = posixpath.basename(video)
    return bool(held_out_split(name)) and not _YOUTUBE_ID.fullmatch(name)


def _corpus(tree: Tree, roots: list[_Root], lists: list[TrialList]) -> Iterator[Bundle]:
    """Yield a bundle of the roots to train on and those that the trials cover, and one for each other split."""
    guesses = []
    for root in roots:
        if root.is_voxceleb and root.held_out_by and held_out_split(root.held_out_by) == "dev":
            root.held_out_by = None
            guesses.append(Guess("path", f"{tree.spell(root.folder)} is trained on: VoxCeleb calls that split `dev`."))
    training = [root for root in roots if not root.held_out_by]
    pool = {speaker for root in training for speaker in root.speakers}

    def covered(trials: Coverage) -> list[_Root]:
        return [root for root in roots if root.held_out_by and root.speakers <= trials.speakers]

    # The list of fewest speakers is the usual one: VoxCeleb's longer lists hold out the whole of VoxCeleb1.
    # One that cannot be read comes first, so that `build` stops and does not train on its speakers.
    files = [name[len(root.folder) :].removeprefix("/") for root in roots for name in root.files]
    usable = [each for each in (listed.coverage(files) for listed in lists) if each.speakers & pool or covered(each)]
    usable.sort(key=lambda each: (not each.error, len(each.speakers), not each.name.endswith("veri_test2.txt")))
    trials = usable[0] if usable else None
    if joined := training + (covered(trials) if trials else []):
        bundle = _bundle(tree, joined, trials)
        bundle.guesses += guesses
        if trials:
            bundle.guesses += _trial_guesses(tree, trials, usable[1:], pool)
            bundle.splits = () if pool - trials.speakers else ("enroll", "test")
        yield bundle
    held_out: dict[str | None, list[_Root]] = {}
    for root in roots:
        if not any(root is each for each in joined):
            held_out.setdefault(root.held_out_by, []).append(root)
    for marker, own in held_out.items():
        bundle = _bundle(tree, own, None)
        bundle.options["split_ratio"], bundle.held_out_by = 1, marker
        yield bundle


def _bundle(tree: Tree, roots: list[_Root], trials: Coverage | None) -> Bundle:
    first, *others = sorted(roots, key=lambda root: not (trials and root.speakers & trials.speakers))
    options: dict[str, Any] = {"kind": "speakers", "path": tree.spell(first.folder)}
    used, guesses = [name for root in roots for name in root.files], []
    speakers = sorted({speaker for root in roots for speaker in root.speakers})
    if not trials:
        guesses.append(Guess("path", f"Each folder in it is taken to be a speaker: {abbreviate(speakers, 3)}."))
    if others:
        options["extra_paths"] = paths = [tree.spell(root.folder) for root in others]
        guesses.append(Guess("extra_paths", f"Taken to be of the same corpus as `path`: {abbreviate(paths)}."))
    if trials:
        options["trials"] = tree.spell(trials.name)
        used.append(trials.name)
    place = tree.at(first.folder)
    name = bundle_name(unwrapped(place))
    if others and (trials or not first.held_out_by):
        name = "voxceleb" if first.is_voxceleb else posixpath.basename(corpus_of(place))
    return Bundle(first.folder, name, options, used, guesses)


def _trial_guesses(tree: Tree, trials: Coverage, others: list[Coverage], pool: set[str]) -> Iterator[Guess]:
    path = tree.spell(trials.name)
    if trials.error:
        yield Guess(
            "trials", f"{path} looks like the trial list, and `build` stops until it can be read. {trials.error}"
        )
    elif others:
        yield Guess("trials", f"Of {len(others) + 1} trial lists, {path} is chosen, since none has fewer speakers.")
    for other in others:
        if trained := (other.speakers & pool) - trials.speakers:
            text = f"Do not evaluate on {tree.spell(other.name)}: training has {len(trained):,} of its speakers."
            yield Guess("trials", text)
