"""Starts a project: finds the bundles in a folder, writes the settings for them, and accounts for all else."""

import os
import posixpath
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from prep_assets.audio.names import extension, is_audio
from prep_assets.backends import Locator
from prep_assets.errors import ConfigError, PrepError, abbreviate, one_line
from prep_assets.records.files import is_paperwork
from prep_assets.records.folders import folders_above
from prep_assets.records.splits import held_out_split
from prep_assets.scaffold.detectors import audio, speakers, stems, text, tokens, tts
from prep_assets.scaffold.detectors.findings import Bundle, Guess, Skipped
from prep_assets.scaffold.detectors.names import corpus_of
from prep_assets.scaffold.detectors.tree import Tree
from prep_assets.scaffold.project_files import write_config, write_dagster_files

_Detector = tuple[str, Callable[[Tree], Iterator[Bundle | Skipped]]]
_DETECTORS: tuple[_Detector, ...] = (
    ("tts", tts.detect),
    ("tokens", tokens.detect),
    ("stems", stems.detect),
    ("audio", audio.detect_transcribed),
    ("speakers", speakers.detect),
    ("audio", audio.detect),
    ("text", text.detect),
)
"""Surest first: each sees only the files that those before it did not use, outside the folders that they skipped."""
_FOR_ANNOTATING = (
    ("tts", tts.detect),
    ("tokens", tokens.detect),
    ("audio", partial(audio.detect, annotate=True)),
    ("text", text.detect),
)
"""Only an `audio` bundle can be annotated, so folders of recordings are not taken for songs or speakers."""


@dataclass
class Scaffold:
    written: list[str] = field(default_factory=list)
    bundles: dict[str, str] = field(default_factory=dict)
    """Each bundle's kind, by name."""
    warnings: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    suggestions: list[str] = field(default_factory=list)


def scaffold(config: Path, data: str, *, annotate: bool = False) -> Scaffold:
    """Write `config` for the bundles that the folder `data` holds, and return what to tell the user."""
    if config.exists():
        raise ConfigError(f"{config} exists already. Edit it, or move it away to start again.")
    folder, made = Locator()(data), Scaffold()
    if not folder.remote and not os.path.isdir(str(folder)):
        raise ConfigError(f"{folder} is not a folder. Give the folder that holds the data.")
    tree = Tree.read(folder, config.absolute().parent, made.warnings.append).without({"workspace.yaml", "dagster.yaml"})
    found, skipped = _detect(tree, made.warnings, _FOR_ANNOTATING if annotate else _DETECTORS)
    bundles = name_bundles(tree, found)
    recordings = {name: bundle for name, bundle in bundles.items() if bundle.options["kind"] == "audio"}
    if annotate and not recordings:
        raise ConfigError(f"`--annotate` is for recordings, and none were found in {folder}. Leave it out.")
    for bundle in recordings.values() if annotate else ():
        audio.add_annotate(bundle)
    without_text = [name for name, bundle in bundles.items() if bundle.lacks_text]
    if without_text and not annotate:
        made.suggestions.append(
            f"The recordings of {abbreviate(without_text)} have no text. If they are speech, delete {config.name} and "
            "run `init --annotate`: models then cut them into utterances, and give those speakers, words and scores."
        )
    guesses = {name: _guesses(bundle) for name, bundle in bundles.items()}
    used = {name for bundle in found for name in bundle.used}

    made.bundles = {name: bundle.options["kind"] for name, bundle in bundles.items()}
    for name, own in guesses.items():
        made.guesses += [f"{name}, `{guess.setting}`: {guess.text}" for guess in own]
        made.warnings += [
            f"Set `{guess.setting}` for {name!r} in {config}: see its comment." for guess in own if guess.needs_action
        ]
    made.warnings += dict.fromkeys(each.reason for each in skipped if each.is_fault)
    reasons = {each.name: "it cannot be read, as a warning says" if each.is_fault else each.reason for each in skipped}
    made.unused = describe_unused(tree, used, reasons, {bundle.folder for bundle in found})
    if not bundles:
        made.warnings.append(f"No bundle was recognised in {folder}. {config} shows how to describe one.")
    options = {name: bundle.options for name, bundle in bundles.items()}
    safe = {name: bundle for name, bundle in bundles.items() if not any(guess.leaks for guess in bundle.guesses)}
    write_config(config, options, arrange_datasets(tree, safe), guesses)
    made.written = [str(path) for path in (config, *write_dagster_files(config))]
    return made


def _detect(tree: Tree, warnings: list[str], detectors: Iterable[_Detector]) -> tuple[list[Bundle], list[Skipped]]:
    bundles, skipped = list[Bundle](), list[Skipped]()
    for kind, detect in detectors:
        claimed, folders = set[str](), set[str]()
        try:
            for found in detect(tree):
                if isinstance(found, Bundle):
                    bundles.append(found)
                    claimed.update(found.used)
                    folders.add(found.folder)
                else:
                    skipped.append(found)
                    claimed.update(tree.below(found.name))
                    if any(map(is_audio, tree.below(found.name))):
                        folders.add(posixpath.dirname(found.name))
        except PrepError as error:
            warnings.append(f"Looking for {kind} bundles: {error}")
        tree = tree.without(claimed, () if kind == "audio" else folders)
    return bundles, skipped


def _guesses(bundle: Bundle) -> list[Guess]:
    held_out = [Guess("path", f"It is held out from training, by the name {bundle.held_out_by!r}.")]
    return [*bundle.guesses, *held_out] if bundle.held_out_by else bundle.guesses


_NAMED_ONE_BY_ONE = 10


def describe_unused(tree: Tree, used: Collection[str], reasons: Mapping[str, str], roots: Collection[str]) -> list[str]:
    """Return lines that account for every file but the `used` ones and the paperwork.

    `reasons` says why some files and folders are not used, and `roots` are the bundles' folders.
    """
    reasons = {name: reason for name, reason in reasons.items() if name not in used}
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(tree.spell(name))
    lines = [f"{abbreviate(paths)}: {reason}." for reason, paths in by_reason.items()]

    explained = {file for name in reasons for file in (name, *tree.below(name))}
    busy = {posixpath.dirname(name) for name in (*used, *explained)}
    busy |= {"", *(above for folder in busy for above in folders_above(folder))}
    groups: dict[tuple[str, str], list[tuple[str, list[str]]]] = {}
    for folder in sorted(busy):
        top = min((above for above in folders_above(folder) if above in roots), key=len, default=folder)
        for name in tree.files_in(folder):
            if name not in used and name not in explained and not is_paperwork(name):
                groups.setdefault((top, f"{extension(name)} files".lstrip()), []).append((name, []))
        for child in tree.folders_in(folder):
            files = [] if child in busy else [name for name in tree.below(child) if not is_paperwork(name)]
            if files:
                groups.setdefault((top, "folders"), []).append((child, files))
    for (top, noun), members in groups.items():
        lines += _group_lines(tree, top, noun, members)
    return lines


def _group_lines(tree: Tree, top: str, noun: str, members: list[tuple[str, list[str]]]) -> Iterator[str]:
    """Describe like files, or folders with their files, that lie below `top`."""
    if len(members) > _NAMED_ONE_BY_ONE:
        names = (posixpath.relpath(name, top or ".") for name, _ in members)
        yield f"{len(members):,} {noun} in {tree.spell(top)}: {abbreviate(names, 3)}"
        return
    for name, files in members:
        files.sort(key=lambda file: file.count("/"))  # Lists and manifests lie above the data.
        is_flat = len(files) <= _NAMED_ONE_BY_ONE
        inside = abbreviate((file[len(name) + 1 :] for file in files), _NAMED_ONE_BY_ONE if is_flat else 3)
        yield f"{tree.spell(name)}/, which holds {inside}" if files else tree.spell(name)


def name_bundles(tree: Tree, bundles: list[Bundle]) -> dict[str, Bundle]:
    named: dict[str, Bundle] = {}
    for bundle in bundles:
        kind, rival = bundle.options["kind"], named.get(bundle.name)
        is_of_one_kind = rival is not None and rival.options["kind"] == kind
        longer = f"{tree.at(bundle.folder).parent.name}_{bundle.name}" if is_of_one_kind else f"{bundle.name}_{kind}"
        named[_free_name(named, bundle.name, longer)] = bundle
    return named


def arrange_datasets(tree: Tree, bundles: dict[str, Bundle]) -> dict[str, dict[str, Any]]:
    """Make a dataset of each corpus's splits, where leakage between them is checked, and of each other bundle."""
    groups: dict[object, dict[str, Bundle]] = {}
    for name, bundle in bundles.items():
        key = bundle.options["kind"], corpus_of(tree.at(bundle.folder)), repr(bundle.layout)
        groups.setdefault(name if bundle.layout is None else key, {})[name] = bundle
    datasets: dict[str, dict[str, Any]] = {}
    for group in groups.values():
        others = bundles.keys() - group.keys()
        datasets[_free_name({*datasets, *others}, _shared_name(tree, group))] = _dataset(group)
    return datasets


def _dataset(group: dict[str, Bundle]) -> dict[str, Any]:
    if not any(bundle.held_out_by or bundle.splits for bundle in group.values()):
        return {"bundles": list(group)}
    splits: dict[str, list[str]] = {}
    for name, bundle in sorted(group.items(), key=lambda member: bool(member[1].held_out_by)):
        training = "tr" if bundle.options["kind"] in ("tokens", "audio") else "train"
        for split in bundle.splits or [held_out_split(bundle.held_out_by or "") or training]:
            splits.setdefault(split, []).append(name)
    return {"splits": splits}


def _shared_name(tree: Tree, group: dict[str, Bundle]) -> str:
    if len(group) == 1:
        return next(iter(group))
    words = posixpath.commonpath([name.replace("_", "/") for name in group if not name.startswith("_")] or [""])
    return words.replace("/", "_") or posixpath.basename(corpus_of(tree.at(next(iter(group.values())).folder)))


def _free_name(taken: Container[str], *wishes: str) -> str:
    """Return the first of the wishes that is not taken, made fit for `prep.yaml`, or else the first with a number."""
    names = [one_line(wish).replace("\\", "_")[:100].strip(". ") or "data" for wish in wishes]
    numbered = (f"{names[0]}_{number}" for number in count(2))
    return next(name for name in chain(names, numbered) if name not in taken)
