"""Checks a store and its exports, and repairs what is damaged and nothing else.

Documents are always read, since each has a checksum; data only if `deep`. Files are named by their content and builds
are repeatable, so making a file again repairs every release that has it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prep_assets.backends import concurrently
from prep_assets.config.project import Project
from prep_assets.engine.build import build_parts
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.selection import Planner
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import PrepError
from prep_assets.export.folder import read_layout
from prep_assets.export.registry import Export, ExportNote, damage_in, known_exports, read_mark, size_problem
from prep_assets.export.writer import export_release
from prep_assets.maintenance.encodings import check_encodings, repair_encodings
from prep_assets.release.commit import commit, now, put_contents, store_index
from prep_assets.store import paths
from prep_assets.store.encodings import load_encoding
from prep_assets.store.format import Document, File, PartFailure, Release, Tombstone, UpToDate
from prep_assets.store.hashing import digest
from prep_assets.store.holds import Hold, hold_on
from prep_assets.store.inventory import Inventory, ListedRelease
from prep_assets.store.known_bundles import KnownBundles
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.store.paths import owner
from prep_assets.store.sketches import Sketches
from prep_assets.store.store import TakedownList
from prep_assets.store.takedown_format import Takedown
from prep_assets.takedown.excise import without
from prep_assets.takedown.republish import roll_back

_DOCUMENTS: dict[str, type[Document]] = {
    "failure": PartFailure,
    "settled": UpToDate,
    "export": ExportNote,
    "tombstone": Tombstone,
    "takedown": Takedown,
    "known_bundles": KnownBundles,
    "takedown_list": TakedownList,
}
_STORED_TWICE = ("takedown", "known_bundles")
_ROUNDS = 3
"""Repairing a document can bring to light damage in the files that it names."""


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
        everywhere = self._scope is None or role in (*_STORED_TWICE, "takedown_list")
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
        documents = [(path, role) for role in _DOCUMENTS for path in self._paths(role)]
        found = self.inventory.each(lambda each: store.load_or_none(each[0], _DOCUMENTS[each[1]]), documents)
        for (path, role), document in zip(documents, found, strict=True):
            self._note(path, None if document else "damaged", role)
            if role in _STORED_TWICE and _twin_of(path) not in self.inventory.sizes:
                self._note(_twin_of(path), "missing", role)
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


def _twin_of(path: str) -> str:
    """Return the path of the other copy of a document in `takedowns/`."""
    first, second = paths.takedown_copies(paths.stem(path))
    return second if path == first else first


@dataclass
class RepairReport:
    checked: int
    problems: list[Problem]
    """Those that remain."""
    repaired: list[Problem] = field(default_factory=list)
    rebuilt: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def repair_store(
    project: Project, dataset: str | None, *, deep: bool, workers: int | None, wait_s: float
) -> RepairReport:
    with lease(project.store, "repair", exclusive=True, wait_s=wait_s) as lease_handle:
        report, seen = RepairReport(0, []), dict[str, Problem]()
        audit = Audit(project, dataset, deep)
        for _ in range(_ROUNDS):
            fresh = {each.path: each for each in audit.problems if each.path not in seen}
            if not fresh:
                break
            seen |= fresh
            _RepairRound(project, audit, lease_handle, report).run(workers)
            audit = Audit(project, dataset, deep)
    report.checked, report.problems = audit.checked, audit.problems
    left = {problem.path for problem in audit.problems}
    report.repaired = [problem for path, problem in seen.items() if path not in left]
    report.notes = list(dict.fromkeys(report.notes))
    return report


class _RepairRound:
    def __init__(self, project: Project, audit: Audit, lease_handle: LeaseHandle, report: RepairReport) -> None:
        self._project, self._store, self._audit, self._lease_handle = project, project.store, audit, lease_handle
        self._report, self._planner = report, Planner(project)

    def run(self, workers: int | None) -> None:
        self._repair_documents()
        if damaged := set(self._damaged("encoding", "ledger")):
            with self._noting_failure():
                inventory = self._audit.inventory
                self._report.notes += repair_encodings(inventory, self._planner, damaged, self._lease_handle, workers)
        self._repair_parts(workers)
        indexes = set(map(owner, self._damaged("data", "release")))
        for listed in self._audit.releases:
            if listed.newest and listed.folder in indexes:
                with self._noting_failure():
                    self._repair_index(listed)
        for listed in self._audit.releases:
            if listed.release and listed.release.action != "build" and self._is_damaged(listed):
                with self._noting_failure():
                    self._repair_edit(listed.release)
        for listed in self._audit.releases:
            if not listed.release and not listed.pinned and not self._is_newest(listed):
                self._lease_handle.confirm()
                self._store.save(listed.paths.tombstone(listed.number), Tombstone(now(), "its record was damaged"))
                self._report.notes.append(f"{self._audit.inventory.name_of(listed)} is lost: its record was damaged.")
        for export in self._audit.exports:
            with self._noting_failure():
                self._repair_export(export, workers)
        self._report.notes += [f"{name} cannot be planned: {error}" for name, error in self._planner.errors.items()]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except PrepError as error:
            self._report.notes.append(str(error))

    def _damaged(self, *roles: str) -> list[str]:
        return [problem.path for problem in self._audit.problems if problem.role in roles]

    def _is_damaged(self, listed: ListedRelease) -> bool:
        name = self._audit.inventory.name_of(listed)
        return any(name in problem.releases for problem in self._audit.problems)

    def _is_newest(self, listed: ListedRelease) -> bool:
        return self._store.release_numbers(self._audit.inventory.dataset_of(listed))[-1] == listed.number

    def _repair_documents(self) -> None:
        store = self._store
        for role in _STORED_TWICE:
            for path in self._damaged(role):
                if document := store.load_or_none(_twin_of(path), _DOCUMENTS[role]):
                    store.save(path, document)
        store.save_takedown_list()
        for path in self._damaged("sketches"):
            for twin in paths.sketch_copies(paths.stem(path)):
                if twin != path and (sketches := store.load_or_none(twin, Sketches)):
                    store.save(path, sketches)
        for path in self._damaged("tombstone"):
            store.save(path, Tombstone(now(), "the reason is lost"))
        files = set(self._damaged("data", "cache"))
        caches = [
            path
            for path, cache in self._audit.inventory.caches.items()
            if cache and any(file.path in files for file in cache.files)
        ]
        for path in (*caches, *self._damaged("part", "failure", "cache", "settled", "keys", "export")):
            self._lease_handle.confirm()
            (store.root / path).delete()  # These only save work.

    def _repair_parts(self, workers: int | None) -> None:
        damaged = set(self._damaged("data"))
        places = {
            (paths.bundle(bundle).folder, paths.slug(part))
            for path in damaged
            for bundle, part in self._audit.parts[path]
        }
        places |= {(owner(path), paths.stem(path)) for path in self._damaged("part")}
        folders = set(map(owner, self._damaged("data", "part", "cache")))
        plans = (
            self._planner.bundle_or_none(name) for name in self._project.bundles if paths.bundle(name).folder in folders
        )
        due = [
            part
            for plan in filter(None, plans)
            for key, part in plan.parts.items()
            if (paths.bundle(part.bundle).folder, paths.slug(key)) in places
            and (part.state == "stale" or (part.record and any(file.path in damaged for file in part.record.files)))
        ]
        for part, _ in build_parts(self._planner.bundles, due, workers, lease_handle=self._lease_handle):
            if part.state == "built":
                self._report.rebuilt.append(part.name)
                self._repair_separate_tables(part, damaged)
            else:
                self._report.notes.append(f"{part.name}: {part.error}")
        for path, record in self._audit.inventory.records.items():  # No build may reuse what is still damaged.
            if record and any(file.path in damaged and not self._store.is_intact(file) for file in record.files):
                self._lease_handle.confirm()
                (self._store.root / path).delete()

    def _repair_separate_tables(self, part: PartPlan, damaged: set[str]) -> None:
        """Formats 1 and 2 have a file for each stage's table, where a build now makes one for all."""
        folder = paths.bundle(part.bundle).stages
        members = [file for file in part.record.tables.values() if file.member] if part.record else []
        for file, data in zip(members, self._store.get_all(members), strict=True):
            if f"{folder}/{digest(data)}.{file.member}" in damaged:
                self._store.put(folder, f".{file.member}", data)

    def _repair_index(self, newest: ListedRelease) -> None:
        """Make today's index again, and publish it only if the newest release's own record is lost."""
        names = [name for name in self._project.config.datasets if paths.dataset(name).folder == newest.folder]
        hold = hold_on(self._store, self._audit.inventory.dataset_of(newest))
        if hold and not newest.release:
            self._repair_rollback(hold)
            return
        selection = self._planner.dataset_or_none(names[0]) if names else None
        if selection:
            wanted, _ = store_index(selection, None, afresh=True)
            if not newest.release:
                release, _ = commit(self._store, wanted, self._lease_handle)
                self._report.notes.append(f"Release {release.number} of {release.dataset} replaces {newest.number}.")

    def _repair_rollback(self, hold: Hold) -> None:
        """Roll back again, in place of a held release whose record is lost."""
        old = self._store.release(hold.dataset, hold.to)
        release, _ = roll_back(self._store, Takedowns(self._project), old, self._lease_handle)
        self._report.notes.append(f"Release {release.number} of {release.dataset} replaces {hold.release}.")

    def _repair_edit(self, edit: Release) -> None:
        """Cut what had been taken down by then out of the release that a takedown or a rollback started from."""
        store = self._store
        earlier = [number for number in store.release_numbers(edit.dataset) if number < edit.number]
        number = edit.rollback_to if edit.action == "rollback" and edit.rollback_to else max(earlier, default=0)
        if not store.tombstone(edit.dataset, number):
            before = store.contents(store.release(edit.dataset, number))
            excluded = Takedowns(self._project, until=edit.created).excluded_from(edit)
            put_contents(store, edit.dataset, without(store, edit.dataset, before, excluded))

    def _repair_export(self, export: Export, workers: int | None) -> None:
        number, mark = None, read_mark(export.target)
        if export.configured:
            format: str = self._project.dataset(export.dataset).export_format
        else:
            format = mark.export_format if mark else "classic"
            folder = export.current()
            name = str(mark.release) if mark else folder and folder.name
            numbers = [
                listed.number
                for listed in self._audit.releases
                if folder and listed.release and listed.release.dataset == export.dataset
                if name in (str(listed.number), listed.release.contents.hash[:16])
            ]
            if not numbers:
                raise PrepError(f"{export.target} holds a release that the store no longer has. Export another.")
            number = numbers[-1]
        export_release(self._store, export.dataset, export.target, number, format=format, repair=True, workers=workers)
