"""Chooses a token bundle's manifest and overlay among the tables near it, and sees if held-out tracks would train."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from prep_assets.errors import CorruptError, MissingError, StorageError, abbreviate
from prep_assets.kinds.tokens.kind import tokens_schema
from prep_assets.records.manifest import ManifestFile
from prep_assets.records.names import leaf_of
from prep_assets.records.read import RecordReader
from prep_assets.records.splits import held_out_split, split_named
from prep_assets.scaffold.detectors.codes import duration_of
from prep_assets.scaffold.detectors.findings import Guess, Skipped, leak, marked_records
from prep_assets.scaffold.detectors.names import is_marked_held_out, table_stem
from prep_assets.scaffold.detectors.tree import Tree

_LEVELS_UP = 4
_MOST_FILES, _RECORDS_READ = 50, 20_000

Durations = dict[str, float | None]
"""By uid, for the first records of a manifest."""


@dataclass
class Manifests:
    options: dict[str, Any] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    guesses: list[Guess] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


class ManifestFinder:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._read: dict[str, Durations | CorruptError] = {}
        self._marked: set[str] = set()
        """The manifests that mark some of their records as held out."""
        self._listed: dict[str, list[str]] = {}
        tables = (name for name in tree.entries if table_stem(name) and "/metas/" not in f"/{name.lower()}")
        self._tables = sorted(tables, key=lambda name: (name.count("/"), name))[:_MOST_FILES]

    def find(self, folder: str, uids: set[str], is_held_out: bool) -> Manifests:
        """Choose the files for the bundle at `folder`, of which `uids` are a sample."""
        found, name = Manifests(), self._tree.at(folder).name
        nearby = list(self._tables_near(folder))
        named = [each for each in nearby if table_stem(each) == name]
        overlays = [each for each in nearby if table_stem(each) == f"{name}_quality"][:1]
        matching = [each for each in self._tables if each not in overlays and uids & self._durations(each).keys()]
        held_out = [] if is_held_out else [each for each in matching if held_out_split(posixpath.basename(each))]
        usable = [each for each in matching if each not in held_out and self._is_about(each, uids)]
        usable.sort(key=lambda each: (not _is_for_training(each), -len(uids & self._durations(each).keys())))
        if held_out and usable and _is_for_training(usable[0]):
            named = []  # A list of the training tracks keeps the others out, and a list of all tracks would not.
        manifest = next(iter([each for each in named if each in matching] or named or usable), None)
        if manifest:
            found.used, found.options["manifest"] = [manifest, *overlays], self._tree.spell(manifest)
            found.seconds = {uid: seconds for uid, seconds in self._durations(manifest).items() if seconds}
            if doubt := self._doubt(manifest, manifest in named, uids):
                found.guesses.append(Guess("manifest", doubt))
            if manifest in self._marked and not is_held_out:
                found.guesses.append(marked_records("manifest", self._tree.spell(manifest)))
            if overlays:
                found.options["overlays"] = [self._tree.spell(each) for each in overlays]
                found.guesses.append(Guess("overlays", f"{self._tree.spell(overlays[0])} is chosen by its name."))
        trained = uids & self._durations(manifest).keys() if manifest else uids
        if leaking := [self._tree.spell(each) for each in held_out if trained & self._durations(each).keys()]:
            cause = f"Tracks that {abbreviate(leaking)} holds out would be trained on"
            found.guesses.append(leak("manifest", cause, "Give a `manifest` without them"))
        reason = f"it names tracks of {self._tree.spell(folder)}, and is not that bundle's `manifest`"
        found.skipped = [Skipped(each, reason) for each in matching if each != manifest]
        return found

    def _is_about(self, manifest: str, uids: set[str]) -> bool:
        """Return whether a table shares more with a bundle than a few numbers that both use as ids."""
        own = self._durations(manifest).keys()
        return _is_for_training(manifest) or 2 * len(uids & own) >= min(len(uids), len(own))

    def _doubt(self, manifest: str, is_named: bool, uids: set[str]) -> str | None:
        path, durations = self._tree.spell(manifest), self._durations(manifest)
        error = self._read[manifest]
        if isinstance(error, CorruptError):
            return f"{path} is chosen by its name, and `build` stops until it can be read. {error}"
        if not is_named:
            return f"{path} is chosen since it names the bundle's tracks. Those that it lacks are dropped."
        return None if uids & durations.keys() else f"{path} is chosen by its name: its first ids were not seen here."

    def _tables_near(self, folder: str) -> Iterator[str]:
        """Yield the tables in and above a bundle, and in `manifests` folders there, nearest first."""
        for _ in range(_LEVELS_UP):
            yield from self._tables_in(posixpath.join(folder, "manifests"))
            yield from self._tables_in(folder)
            folder = posixpath.join(folder, "..") if folder.split("/")[0] in ("", "..") else posixpath.dirname(folder)

    def _tables_in(self, folder: str) -> list[str]:
        if folder not in self._listed:
            names = self._tree.files_in(folder)
            if folder.split("/")[0] == "..":
                try:
                    names = [f"{folder}/{entry.name}" for entry in self._tree.at(folder).files()]
                except StorageError:  # The user asked for the folder below, and may have no right to this one.
                    names = []
            self._listed[folder] = list(filter(table_stem, names))
        return self._listed[folder]

    def _durations(self, name: str) -> Durations:
        if name not in self._read:
            place = self._tree.at(name)
            if (entry := place.stat()) is None:
                raise MissingError(f"{place} has vanished. Run `prep-assets init` again.")
            reader = RecordReader(self._tree.spell(name), tokens_schema())
            records = ManifestFile(reader, place, entry).records(lambda _: None)
            try:
                first = list(islice(records, _RECORDS_READ))
                self._read[name] = {
                    leaf_of(each.uid) if each.path else each.uid: duration_of(each.fields) for each in first
                }
                if any(is_marked_held_out(each.fields) for each in first):
                    self._marked.add(name)
            except CorruptError as error:
                self._read[name] = error
        read = self._read[name]
        return {} if isinstance(read, CorruptError) else read


def _is_for_training(manifest: str) -> bool:
    return split_named(posixpath.basename(manifest)) == "train"
