"""Compares a bundle's source with the store: which parts are built, which are stale, and why.

A part's record is stored as `<part>.<build key>.<hash>.json`, so one listing of the store tells what is built.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from prep_assets import format
from prep_assets.build.manifest import index_manifest, stored_index
from prep_assets.format import File, ManifestIndex, PartFailure, PartRecord, Takedown, bundle_folder, slug
from prep_assets.hashing import digest, fingerprint
from prep_assets.kinds.base import Kind, Part, Survey
from prep_assets.ranges import in_order
from prep_assets.storage import concurrently
from prep_assets.store import Store

State = Literal["built", "stale", "failed", "incomplete"]

_CHANGES = {
    "inputs": "its files changed",
    "options": "the options changed",
    "code": "the kind's code changed",
    "records": "its manifest records changed",
    "exclusions": "a takedown covers it",
}


@dataclass
class PartPlan:
    bundle: str
    part: Part
    records: File | None
    """Its own manifest records."""
    basis: dict[str, str]
    key: str
    """The build key."""
    state: State = "stale"
    stored: str | None = None
    """The path of its record, if it is built, or of its failure."""
    previous: str | None = None
    """The path of its newest record under any key."""
    record: PartRecord | None = None
    error: str | None = None
    redo: str | None = None
    """Why it is stale although its key has a record."""

    def record_path(self, record: PartRecord) -> str:
        name = digest(format.encode(record))[:16] if record.shard else list(record.tables)[-1]
        return f"{records_folder(self.bundle)}/{slug(self.part.key)}.{self.key}.{name}.json"

    @property
    def failure_path(self) -> str:
        return f"{records_folder(self.bundle)}/{slug(self.part.key)}.{self.key}.failed.json"


@dataclass
class BundlePlan:
    store: Store
    kind: Kind[Any]
    survey: Survey
    manifest: ManifestIndex | None
    excluded: frozenset[str]
    parts: dict[str, PartPlan] = field(default_factory=dict)
    """In numeric or name order."""

    @property
    def warnings(self) -> list[str]:
        told = [*self.survey.warnings, *(self.manifest.warnings if self.manifest else ())]
        return [f"{self.kind.name}: {warning}" for warning in told]

    def load(self, keys: list[str] | None = None) -> None:
        """Read the records and failures of some parts, or all. A part whose record is damaged becomes stale."""

        def load_one(plan: PartPlan) -> None:
            if plan.stored and plan.state == "built" and plan.record is None:
                plan.record = self.store.recall(plan.stored, PartRecord)
                if plan.record is None:
                    plan.state, plan.redo = "stale", "its record in the store is damaged"
            elif plan.stored and plan.state == "failed" and plan.error is None:
                failure = self.store.recall(plan.stored, PartFailure)
                plan.error = failure.message if failure else "it failed; build it again to see why"

        plans = self.parts.values() if keys is None else [self.parts[key] for key in keys]
        concurrently(load_one, plans, when=self.store.root.remote)

    def check_files(self) -> None:
        """Make stale every loaded part with a file that is missing from the store, or of the wrong size."""
        present = self.store.files_in(f"{bundle_folder(self.kind.name)}/{name}" for name in ("shards", "stages"))
        for plan in self.parts.values():
            if plan.record and not present.issuperset(plan.record.files):
                plan.state, plan.record, plan.redo = "stale", None, "its files in the store are missing or cut short"

    def why(self, plan: PartPlan) -> str:
        """Why a part is not built."""
        if plan.state == "incomplete":
            return "it has only half landed"
        if plan.state == "failed":
            return "it failed last time"
        previous = self.store.recall(plan.previous, PartRecord) if plan.previous and not plan.redo else None
        if previous is None:
            return plan.redo or "it is new"
        return " and ".join(told for name, told in _CHANGES.items() if previous.basis.get(name) != plan.basis[name])


def code_version(kind: Kind[Any]) -> str:
    """As build keys cover it, and as Dagster shows it."""
    return f"{kind.options.kind} {kind.code_version}/{format.VERSION}"


def records_folder(bundle: str) -> str:
    return f"{bundle_folder(bundle)}/parts"


def takedowns_for(store: Store, bundle: str) -> list[Takedown]:
    return [takedown for takedown in store.takedowns() if takedown.bundle in (None, bundle)]


def excluded_by(takedowns: list[Takedown]) -> frozenset[str]:
    return frozenset(uid for takedown in takedowns for uid in takedown.uids)


def plan_bundle(
    store: Store, kind: Kind[Any], *, survey: Survey | None = None, write: bool = True, reindex: bool = True
) -> BundlePlan:
    """Plan from listings alone, unless the manifest must be indexed again.

    `write=False` leaves the store as it is. `reindex=False` takes the stored manifest index even if it is stale, for
    callers that have no time to read a manifest.
    """
    survey = survey or kind.survey()
    takedowns = takedowns_for(store, kind.name)
    excluded = excluded_by(takedowns)
    if reindex:
        manifest = index_manifest(store, kind, survey, excluded, write=write)
    else:
        manifest = stored_index(store, kind.name) if survey.manifests else None
    bundle = BundlePlan(store, kind, survey, manifest, excluded)

    records = manifest.parts if manifest else {}
    parts = {key: Part(key) for key in records} | {part.key: part for part in survey.parts}
    exclusions = defaultdict(list)
    for takedown in takedowns:
        for key in takedown.held_by.get(kind.name, ()):
            exclusions[key].append(fingerprint(takedown.uids))
    shared = {"options": fingerprint(kind.recipe()), "code": code_version(kind)}
    stored = _stored_by_part(store, kind.name)
    for key in in_order(parts):
        part, own = parts[key], records.get(key)
        basis = {
            "inputs": fingerprint([{name: entry.version for name, entry in part.inputs.items()}, part.info]),
            **shared,
            "records": own.hash if own else "",
            "exclusions": ",".join(sorted(exclusions.get(key, ()))),
        }
        plan = bundle.parts[key] = PartPlan(kind.name, part, own, basis, fingerprint([kind.name, key, basis]))
        for build_key, what, path in stored.get(slug(key), ()):
            if what == "failed":
                if build_key == plan.key and plan.state == "stale":
                    plan.state, plan.stored = "failed", path
            else:
                plan.previous = path
                if build_key == plan.key:
                    plan.state, plan.stored = "built", path
        if part.incomplete:
            plan.state, plan.stored, plan.error = "incomplete", None, part.incomplete
    return bundle


def _stored_by_part(store: Store, bundle: str) -> dict[str, list[tuple[str, str, str]]]:
    """The (build key, hash or `failed`, path) of each part's records, oldest first. Those of one stage are skipped."""
    stored, folder = defaultdict(list), records_folder(bundle)
    for entry in sorted((store.root / folder).files(), key=lambda entry: entry.modified):
        match entry.name.split("."):
            case [part, key, what, "json"] if what not in format.STAGES:
                stored[part].append((key, what, f"{folder}/{entry.name}"))
    return stored
