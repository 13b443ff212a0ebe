"""Checks a store and its exports. Documents are always read, since each has a checksum; data only if `deep`."""

from collections import defaultdict
from dataclasses import dataclass, field

from prep_assets.format import (
    Document,
    File,
    ManifestIndex,
    PartFailure,
    Settled,
    Takedown,
    Tombstone,
    bundle_folder,
    dataset_folder,
)
from prep_assets.project import Project
from prep_assets.release.export import ExportNote
from prep_assets.release.export_folder import read_layout
from prep_assets.storage import concurrently
from prep_assets.upkeep.exports import Export, damage_in, known_exports, size_problem
from prep_assets.upkeep.inventory import Inventory, owner

_DOCUMENTS: dict[str, type[Document]] = {
    "failure": PartFailure,
    "manifest": ManifestIndex,
    "settled": Settled,
    "export": ExportNote,
    "tombstone": Tombstone,
    "takedown": Takedown,
}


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
            if not listed.removed and (dataset is None or listed.folder == dataset_folder(dataset))
        ]
        used = (name for listed in self.releases if listed.release for name in listed.release.settings["bundles"])
        self._scope = None if dataset is None else {dataset_folder(dataset), *map(bundle_folder, used)}
        self._check_releases()
        self._check_documents()
        self._check_data()
        for export in known_exports(project, inventory)[0]:
            if dataset in (None, export.dataset):
                self._check_export(export)

    def _note(self, path: str, problem: str | None, role: str, releases: list[str] | None = None) -> None:
        self.checked += 1
        if problem:
            self.problems.append(Problem(path, problem, role, releases or []))

    def _paths(self, role: str) -> list[str]:
        everywhere = self._scope is None or role == "takedown"
        return [path for path in self.inventory.paths[role] if everywhere or owner(path) in (self._scope or ())]

    def _check_releases(self) -> None:
        for listed in self.releases:
            name, contents = self.inventory.name_of(listed), self.inventory.contents(listed)
            self._note(listed.path(), None if listed.release else "damaged", "release", [name])
            if listed.release:
                for file in {listed.release.contents, *(contents.files if contents else ())}:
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
        documents = [(path, role) for role in _DOCUMENTS for path in self._paths(role)]
        found = self.inventory.each(lambda each: store.recall(each[0], _DOCUMENTS[each[1]]), documents)
        for (path, role), document in zip(documents, found, strict=True):
            self._note(path, None if document else "damaged", role)
            if isinstance(document, ManifestIndex):
                for file in (document.claims, *document.parts.values()):
                    self._needs.setdefault(file, [])
            if role == "takedown" and twin_of(path) not in self.inventory.sizes:
                self._note(twin_of(path), "missing", role)

    def _check_data(self) -> None:
        def problem_with(file: File) -> str | None:
            problem = size_problem(self.inventory.sizes.get(file.path), file.size)
            if not problem and (self._deep or file.path.endswith(".contents.json")):
                return None if self._project.store.is_intact(file) else "damaged"
            return problem

        files = sorted(self._needs, key=lambda file: file.path)
        for file, problem in zip(files, concurrently(problem_with, files, when=self._deep), strict=True):
            self._note(file.path, problem, "data", self._needs[file])

    def _check_export(self, export: Export) -> None:
        before, folder = len(self.problems), export.current()
        for file, problem in damage_in(folder, self._deep) if folder else ():
            self._note(str(file), problem, "exported")
        own = [each.release for each in self.releases if each.folder == dataset_folder(export.dataset) and each.newest]
        if export.configured and own and (newest := own[0]) and len(self.problems) == before:
            layout = read_layout(folder) if folder else None
            if not layout or layout["contents"] != newest.contents.hash:
                self._note(str(export.target), f"does not hold release {newest.number}", "exported")
        if len(self.problems) > before:
            self.exports.append(export)


def twin_of(takedown: str) -> str:
    """The path of a takedown's other copy."""
    folder, _, name = takedown.rpartition("/")
    return f"takedowns/{name}" if folder.endswith("copies") else f"takedowns/copies/{name}"
