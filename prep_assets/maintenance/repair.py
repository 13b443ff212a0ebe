"""Repairs what `verify` finds damaged, and nothing else.

Files are named by their content and builds are repeatable, so making a file again repairs every release that has it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prep_assets.config.project import Project
from prep_assets.engine.build import build_parts
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.selection import Planner
from prep_assets.engine.takedowns import Takedowns
from prep_assets.errors import PrepError
from prep_assets.export.registry import Export, read_mark
from prep_assets.export.writer import export_release
from prep_assets.maintenance.encodings import repair_encodings
from prep_assets.maintenance.verify import DOCUMENTS, STORED_TWICE, Audit, Problem, twin_of
from prep_assets.release.commit import commit, now, put_contents, store_index
from prep_assets.store import paths
from prep_assets.store.format import Release, Tombstone
from prep_assets.store.hashing import digest
from prep_assets.store.holds import Hold, hold_on
from prep_assets.store.inventory import ListedRelease
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.store.paths import owner
from prep_assets.store.sketches import Sketches
from prep_assets.takedown.excise import without
from prep_assets.takedown.republish import roll_back

_ROUNDS = 3
"""Repairing a document can bring to light damage in the files that it names."""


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
        for role in STORED_TWICE:
            for path in self._damaged(role):
                if document := store.load_or_none(twin_of(path), DOCUMENTS[role]):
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
