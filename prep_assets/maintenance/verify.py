"""Checks a store and its exports. Documents are always read, since each has a checksum; data only if `deep`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from prep_assets.backends import concurrently
from prep_assets.config.project import Project
from prep_assets.export.folder import read_layout
from prep_assets.export.registry import Export, ExportNote, damage_in, known_exports, size_problem
from prep_assets.maintenance.encodings import check_encodings
from prep_assets.store import paths
from prep_assets.store.encodings import load_encoding
from prep_assets.store.format import Document, File, PartFailure, Tombstone, UpToDate
from prep_assets.store.inventory import Inventory
from prep_assets.store.known_bundles import KnownBundles
from prep_assets.store.paths import owner
from prep_assets.store.sketches import Sketches
from prep_assets.store.store import TakedownList
from prep_assets.store.takedown_format import Takedown

DOCUMENTS: dict[str, type[Document]] = {
    "failure": PartFailure,
    "settled": UpToDate,
    "export": ExportNote,
    "tombstone": Tombstone,
    "takedown": Takedown,
    "known_bundles": KnownBundles,
    "takedown_list": TakedownList,
}
STORED_TWICE = ("takedown", "known_bundles")


@dataclass
class Problem:
    path: str
    """Relative to the store, except for an export's files."""
    problem: str
    role: str
    """One of the inventory's, or `exported`."""
    releases: list[str] = field(default_factory=list)
    """Those that need the file."""


class Audit:
    """One pass over a store, or over what one dataset uses of it."""

    def __init__(self, project: Project, dataset: str | None, deep: bool) -> None:
        self._project, self._deep = project, deep
        self.inventory = inventory = Inventory(project.store)
        self.problems: list[Problem] = []
        self.checked = 0
        self.parts: dict[str, set[tuple[str, str]]] = defaultdict(set)
        """Each (bundle, part) that a data file belongs to, by its path."""
        self.exports: list[Export] = []
        """Those with a problem."""
        self._needs: dict[File, list[str]] = defaultdict(list)

        self.releases = [
            listed
            for listed in inventory.releases
            if not listed.removed and (dataset is None or listed.folder == paths.dataset(dataset).folder)
        ]
        used = (name for listed in self.releases if listed.release for name in listed.release.settings["bundles"])
        bundles = {paths.bundle(name).folder for name in used}
        self._scope = None if dataset is None else {paths.dataset(dataset).folder, *bundles}
        self._check_releases()
        self._check_documents()
        self._check_files(self._needs, "data")
        self._check_caches()
        for path, problem, role in check_encodings(inventory, self._paths("ledger"), self._paths("encoding"), deep):
            self._note(path, problem, role)
        self._check_keys()
        for export in known_exports(project, inventory.paths["export"])[0]:
            if dataset in (None, export.dataset):
                self._check_export(export)

    def _note(self, path: str, problem: str | None, role: str, releases: list[str] | None = None) -> None:
        self.checked += 1
        if problem:
            self.problems.append(Problem(path, problem, role, releases or []))

    def _paths(self, role: str) -> list[str]:
        everywhere = self._scope is None or role in (*STORED_TWICE, "takedown_list")
        return [path for path in self.inventory.paths[role] if everywhere or owner(path) in (self._scope or ())]

    def _check_releases(self) -> None:
        for listed in self.releases:
            name, contents = self.inventory.name_of(listed), self.inventory.contents(listed)
            self._note(listed.path, None if listed.release else "damaged", "release", [name])
            if listed.release:
                memory = listed.release.memory_files if listed.newest else []
                for file in {listed.release.contents, *memory, *(contents.files if contents else ())}:
                    self._needs[file].append(name)
            if contents:
                for shard in contents.shards:
                    for file in (*shard.files, *contents.bundles[shard.bundle].parts[shard.part].values()):
                        self.parts[file.path].add((shard.bundle, shard.part))

    def _check_documents(self) -> None:
        store = self._project.store
        for path in self._paths("part"):
            record = self.inventory.records[path]
            self._note(path, None if record else "damaged", "part")
            if record:
                for file in record.files:
                    self._needs.setdefault(file, [])
                    self.parts[file.path].add((record.bundle, record.part))
        documents = [(path, role) for role in DOCUMENTS for path in self._paths(role)]
        found = self.inventory.each(lambda each: store.load_or_none(each[0], DOCUMENTS[each[1]]), documents)
        for (path, role), document in zip(documents, found, strict=True):
            self._note(path, None if document else "damaged", role)
            if role in STORED_TWICE and twin_of(path) not in self.inventory.sizes:
                self._note(twin_of(path), "missing", role)
        self._check_sketches({each.sketches for each in found if isinstance(each, Takedown) and each.sketches})

    def _check_sketches(self, names: set[str]) -> None:
        """Check both copies of each. A store that `pull` made builds nothing, and so has none."""
        store = self._project.store
        for name in sorted(names) if names and not (store.root / paths.PULLED).stat() else ():
            for path in paths.sketch_copies(name):
                fault = "damaged" if path in self.inventory.sizes else "missing"
                self._note(path, None if store.load_or_none(path, Sketches) else fault, "sketches")

    def _problem_with(self, file: File) -> str | None:
        problem = size_problem(self.inventory.sizes.get(file.path), file.size)
        if not problem and (self._deep or file.path.endswith(".contents.json")):
            return None if self._project.store.is_intact(file) else "damaged"
        return problem

    def _check_files(self, unsorted: Iterable[File], role: str) -> None:
        files = sorted(unsorted, key=lambda file: file.path)
        for file, problem in zip(files, concurrently(self._problem_with, files, when=self._deep), strict=True):
            self._note(file.path, problem, role, self._needs.get(file))

    def _check_caches(self) -> None:
        """Check each cache, and the files that only caches name."""
        files = set[File]()
        for path in self._paths("cache"):
            cache = self.inventory.caches[path]
            self._note(path, None if cache else "damaged", "cache")
            files.update(cache.files if cache else ())
        self._check_files(files - self._needs.keys(), "cache")

    def _check_keys(self) -> None:
        """Check the keys for near-duplicates. Nothing records their sizes, so only `deep` does."""
        listed = self._paths("keys") if self._deep else []
        found = concurrently(lambda path: bool(load_encoding(self.inventory.store, path)), listed)
        for path, is_intact in zip(listed, found, strict=True):
            self._note(path, None if is_intact else "damaged", "keys")

    def _check_export(self, export: Export) -> None:
        before, folder = len(self.problems), export.current()
        for file, problem in damage_in(folder, self._deep) if folder else ():
            self._note(str(file), problem, "exported")
        own = paths.dataset(export.dataset).folder
        newest = next((each.release for each in self.releases if each.folder == own and each.newest), None)
        if export.configured and newest and len(self.problems) == before:
            layout = read_layout(folder) if folder else None
            if not layout or layout["contents"] != newest.contents.hash:
                self._note(str(export.target), f"does not hold release {newest.number}", "exported")
        if len(self.problems) > before:
            self.exports.append(export)


def twin_of(path: str) -> str:
    """Return the path of the other copy of a document in `takedowns/`."""
    first, second = paths.takedown_copies(paths.stem(path))
    return second if path == first else first
