"""Mends what an audit finds, and touches nothing else.

Files are named by their content and builds are repeatable, so making a file again mends every release that has it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from prep_assets.errors import PrepError
from prep_assets.format import Takedown, Tombstone, bundle_folder, dataset_folder, slug
from prep_assets.leases import Held, lease
from prep_assets.project import Project
from prep_assets.release.export import export_release
from prep_assets.release.publish import commit, now, store_index
from prep_assets.upkeep.exports import Export
from prep_assets.upkeep.inventory import Listed, owner
from prep_assets.upkeep.plans import Plans, name_of, rebuild
from prep_assets.upkeep.verify import Audit, Problem, twin_of

_ROUNDS = 3
"""Mending a document can bring to light damage in the files that it names."""


@dataclass
class Verdict:
    checked: int
    problems: list[Problem]
    """Those that remain."""
    repaired: list[Problem] = field(default_factory=list)
    rebuilt: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def repair(project: Project, dataset: str | None, *, deep: bool, workers: int | None, wait_s: float) -> Verdict:
    with lease(project.store, "repair", exclusive=True, wait_s=wait_s) as held:
        verdict, seen = Verdict(0, []), dict[str, Problem]()
        audit = Audit(project, dataset, deep)
        for _ in range(_ROUNDS):
            if not (fresh := {each.path: each for each in audit.problems if each.path not in seen}):
                break
            seen |= fresh
            _Round(project, audit, held, verdict).run(workers)
            audit = Audit(project, dataset, deep)
    verdict.checked, verdict.problems = audit.checked, audit.problems
    left = {problem.path for problem in audit.problems}
    verdict.repaired = [problem for path, problem in seen.items() if path not in left]
    verdict.notes = list(dict.fromkeys(verdict.notes))
    return verdict


class _Round:
    def __init__(self, project: Project, audit: Audit, held: Held, verdict: Verdict) -> None:
        self._project, self._store, self._audit, self._held = project, project.store, audit, held
        self._verdict, self._plans = verdict, Plans(project, write=True)

    def run(self, workers: int | None) -> None:
        self._mend_documents()
        self._mend_parts(workers)
        indexes = set(map(owner, self._damaged("data", "release")))
        for listed in self._audit.releases:
            if listed.newest and listed.folder in indexes:
                with self._noting_failure():
                    self._mend_index(listed)
        for listed in self._audit.releases:
            if not listed.release and not listed.pinned and not self._is_newest(listed):
                self._store.save(listed.path(".tombstone.json"), Tombstone(now(), "its record was damaged"))
                self._verdict.notes.append(f"{self._audit.inventory.name_of(listed)} is lost: its record was damaged.")
        for export in self._audit.exports:
            with self._noting_failure():
                self._mend_export(export)
        self._verdict.notes += [f"{name} cannot be planned: {error}" for name, error in self._plans.errors.items()]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except PrepError as error:
            self._verdict.notes.append(str(error))

    def _damaged(self, *roles: str) -> list[str]:
        return [problem.path for problem in self._audit.problems if problem.role in roles]

    def _is_newest(self, listed: Listed) -> bool:
        return self._store.release_numbers(self._audit.inventory.dataset_of(listed))[-1] == listed.number

    def _mend_documents(self) -> None:
        store = self._store
        for path in self._damaged("takedown"):
            if takedown := store.recall(twin_of(path), Takedown):
                store.save(path, takedown)
        for path in self._damaged("tombstone"):
            store.save(path, Tombstone(now(), "the reason is lost"))
        manifests = [path for path in self._damaged("data") if path.split("/")[2] == "manifest"]
        indexes = [f"{owner(path)}/manifest/index.json" for path in manifests]
        for path in (*indexes, *manifests, *self._damaged("part", "failure", "manifest", "settled", "export")):
            self._held.confirm()
            (store.root / path).delete()  # These only save work.

    def _mend_parts(self, workers: int | None) -> None:
        damaged = set(self._damaged("data"))
        places = {(bundle_folder(bundle), slug(part)) for path in damaged for bundle, part in self._audit.parts[path]}
        places |= {(owner(path), path.rpartition("/")[2].partition(".")[0]) for path in self._damaged("part")}
        folders = set(map(owner, self._damaged("data", "part", "manifest")))
        plans = (self._plans.bundle(name) for name in self._project.bundles if bundle_folder(name) in folders)
        due = [
            part
            for plan in filter(None, plans)
            for key, part in plan.parts.items()
            if (bundle_folder(part.bundle), slug(key)) in places
            and (part.state == "stale" or (part.record and any(file.path in damaged for file in part.record.files)))
        ]
        for part in rebuild(self._plans.planned, due, workers):
            if part.state == "built":
                self._verdict.rebuilt.append(name_of(part))
            else:
                self._verdict.notes.append(f"{name_of(part)}: {part.error}")
        for path, record in self._audit.inventory.records.items():  # No build may reuse what is still damaged.
            if record and any(file.path in damaged and not self._store.is_intact(file) for file in record.files):
                self._held.confirm()
                (self._store.root / path).delete()

    def _mend_index(self, newest: Listed) -> None:
        """Only today's index can be made again. It is published only if the newest release's own record is lost."""
        names = [name for name in self._project.config.datasets if dataset_folder(name) == newest.folder]
        if selection := self._plans.dataset(names[0]) if names else None:
            wanted, _ = store_index(selection, None)
            if not newest.release:
                release, _ = commit(self._store, wanted, self._held)
                self._verdict.notes.append(f"Release {release.number} of {release.dataset} replaces {newest.number}.")

    def _mend_export(self, export: Export) -> None:
        number = None
        if not export.configured:
            folder = export.current()
            numbers = [
                listed.number
                for listed in self._audit.releases
                if folder and listed.release and listed.release.dataset == export.dataset
                if folder.name in (str(listed.number), listed.release.contents.hash[:16])
            ]
            if not numbers:
                raise PrepError(f"{export.target} holds a release that the store no longer has. Export another.")
            number = numbers[-1]
        export_release(self._store, export.dataset, export.target, number, mend=True)
