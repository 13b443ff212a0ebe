"""Compares a bundle's source with the store: which parts are built, which are stale, and why.

A part's record is stored as `<part>.<build key>.<hash>.json`, so one listing of the store tells what is built. The
key covers all that decides how the part is cut. The name ends with a fingerprint of the fields that only describe its
rows, so the listing also tells which built parts must be given other fields.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from prep_assets.annotate.progress import StepWork
from prep_assets.backends import concurrently
from prep_assets.backends.base import SMALL_REQUESTS_AT_ONCE
from prep_assets.backends.retries import ThreadPool
from prep_assets.config.project import Project
from prep_assets.engine.identities import configured_bundles
from prep_assets.engine.manifest import ManifestIndex, PartRecords, index_manifest, stored_index
from prep_assets.engine.replaced import InputCheck
from prep_assets.engine.scores import ScoreSource, score_sources
from prep_assets.engine.screening import screen
from prep_assets.engine.sightings import digest_of, load_sightings, save_sightings
from prep_assets.engine.takedowns import Takedowns
from prep_assets.kinds.base import HasManifests, Kind, Part, Survey
from prep_assets.kinds.building import annotate_of, in_order
from prep_assets.store import Store, format, paths
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import File, PartFailure, PartRecord, Shard
from prep_assets.store.hashing import digest, fingerprint
from prep_assets.store.takedown_format import BundleId

State = Literal["built", "stale", "failed", "incomplete"]

_BRIEF_HASHING_S = 10.0
_HOLDS_TAKEN_DOWN = "it holds a uid that was taken down"
_CHANGES = {
    "inputs": "its files changed",
    "source": "the bundle's path changed",
    "options": "the options changed",
    "code": "the kind's code changed",
    "records": "its manifest records changed",
    "exclusions": "a takedown covers it",
}


@dataclass
class PartPlan:
    bundle: str
    part: Part
    records: PartRecords | None
    key_inputs: dict[str, str]
    key: str
    """The build key."""
    description: str = ""
    """A fingerprint of all that its rows' fields come from. Empty unless its kind `HasManifests`."""
    state: State = "stale"
    stored: str | None = None
    """The path of its record, if it is built, or of its failure."""
    stored_at: float = 0.0
    """When its record was written, by the store's clock."""
    previous: str | None = None
    """The path of its newest record under any key."""
    record: PartRecord | None = None
    error: str | None = None
    redo: str | None = None
    """Why it is stale although its key has a record."""
    is_replaced: bool = False
    """Whether `stored` is of other files than today's, which have the same sizes and mtimes."""
    is_touched: bool = False
    """Whether a file of its shard has changed since it was known to be intact, and so must be hashed."""
    archived: str | None = None
    """Why its manifest records are not known, without which it must not be built."""
    ran: StepWork = field(default_factory=StepWork)
    """What its steps did when this process built it."""

    @property
    def name(self) -> str:
        return f"{self.bundle} part {self.part.key}"

    @property
    def is_described(self) -> bool:
        """Whether its rows have today's fields, if it is built."""
        return self.state != "built" or str(self.stored).endswith(f"{self.description}.json")

    @property
    def version(self) -> str | None:
        """What building it gave, as a listing tells. Giving its rows other fields does not change this."""
        if self.state != "built" or not self.stored:
            return None
        return self.stored.rpartition("_")[0] if self.description else self.stored

    def record_path(self, record: PartRecord) -> str:
        folder = paths.bundle(self.bundle)
        if not record.shard:
            return folder.record(self.part.key, self.key, list(record.tables)[-1])
        shard = replace(record.shard, rows=File("", 0), splits=()) if self.description else record.shard
        record = replace(record, shard=shard, inputs=None, checked_at=None)
        return folder.record(self.part.key, self.key, digest(format.encode(record))[:16] + self.description)

    def set_built(self, record: PartRecord) -> None:
        self.state, self.record, self.error, self.stored = "built", record, None, self.record_path(record)
        self.is_touched = False

    @property
    def failure_key(self) -> str:
        """What a failure is stored under. The fault may lie in a line that only describes a row."""
        return fingerprint([self.key, self.description]) if self.description else self.key

    @property
    def failure_path(self) -> str:
        return paths.bundle(self.bundle).record(self.part.key, self.failure_key, paths.FAILED)

    @property
    def ledger_paths(self) -> list[str]:
        """Return the path of its ledger of encoded files and, unless it is built, that of its previous record's."""
        previous = paths.parse_record(self.previous) if self.previous and self.state != "built" else None
        keys = dict.fromkeys([self.key, previous.build_key] if previous else [self.key])
        return [paths.bundle(self.bundle).ledger(self.part.key, key) for key in keys]


@dataclass
class BundlePlan:
    store: Store
    kind: Kind[Any]
    survey: Survey
    manifest: ManifestIndex | None
    excluded: Exclusions
    plan_again: "Callable[[], BundlePlan]" = field(repr=False)
    """Plans from the same listing of the source."""
    parts: dict[str, PartPlan] = field(default_factory=dict)
    """In numeric or name order."""
    takedowns: list[str] = field(default_factory=list)
    """When each takedown was made that met any of its parts, past or present. Those in format 1 are left out."""
    scores: list[ScoreSource] = field(default_factory=list)
    may_be_renamed: bool = False
    """Whether its recordings have yet to show if it is a bundle that has left the settings."""

    @property
    def warnings(self) -> list[str]:
        found = [*self.survey.warnings, *(self.manifest.warnings if self.manifest else ())]
        return [f"{self.kind.name}: {warning}" for warning in found]

    def check(self, keys: Collection[str] | None = None) -> None:
        """Load the records and failures of some parts, or all. One that is not whole in the store becomes stale."""
        chosen = self.parts.values() if keys is None else [self.parts[key] for key in keys if key in self.parts]
        unread = [plan for plan in chosen if plan.stored and not (plan.record or plan.error or plan.redo)]
        concurrently(self._load, unread, when=self.store.root.remote, threads=SMALL_REQUESTS_AT_ONCE)
        if any(plan.record for plan in unread):
            folders = paths.bundle(self.kind.name)
            changed = self.store.change_times([folders.shards, folders.stages])
            for plan in unread:
                if plan.record and not changed.keys() >= set(plan.record.files):
                    plan.state, plan.record, plan.redo = "stale", None, "its stored files are missing or cut short"
                elif plan.record and plan.record.shard:
                    # The earlier one, since a copy of the record is written anew, and a builder's clock may be fast.
                    intact_at = min(plan.stored_at, plan.record.checked_at or math.inf)
                    plan.is_touched = any(changed[file] > intact_at for file in plan.record.shard.files)

    def _load(self, plan: PartPlan) -> None:
        assert plan.stored
        if plan.state == "failed":
            failure = self.store.load_or_none(plan.stored, PartFailure)
            plan.error = failure.message if failure else "it failed; build it again to see why"
        else:
            plan.record = self.store.load_or_none(plan.stored, PartRecord)
            if plan.record is None:
                plan.state, plan.redo = "stale", "its record in the store is damaged"
            elif plan.record.sightings != digest_of(self.excluded.sightings.get(plan.part.key, ())):
                plan.state, plan.record, plan.redo = "stale", None, "what a takedown keeps out of it has changed"

    def follow_takedowns(self) -> list[PartPlan]:
        """Take in what builds have sighted since this was planned. Returns the parts whose plans that changes."""
        fresh, changed = self.plan_again(), []
        self.manifest, self.excluded, self.takedowns = fresh.manifest, fresh.excluded, fresh.takedowns
        self.may_be_renamed = fresh.may_be_renamed
        for key, plan in self.parts.items():
            now = fresh.parts.get(key, plan)
            if (now.key, now.description) != (plan.key, plan.description) or now.redo == _HOLDS_TAKEN_DOWN:
                vars(plan).update(vars(now), ran=plan.ran)
                changed.append(plan)
        self.check([plan.part.key for plan in changed])
        return changed

    def before_takedown(self, plan: PartPlan) -> Shard | None:
        """Return the shard that a part last had, if it was made by the same code and options of the same files."""
        record = self.store.load_or_none(plan.previous, PartRecord) if plan.previous else None
        return record.shard if record and set(_changes(record, plan)) <= {"exclusions", "records"} else None

    def why(self, plan: PartPlan) -> str:
        """Say why a part is not built."""
        if plan.state == "incomplete":
            return "it has only half landed"
        if plan.state == "failed":
            return "it failed last time"
        previous = self.store.load_or_none(plan.previous, PartRecord) if plan.previous and not plan.redo else None
        if previous is None:
            return plan.redo or "it is new"
        return " and ".join(_CHANGES[name] for name in _changes(previous, plan) or ["source"])


def _changes(record: PartRecord, plan: PartPlan) -> list[str]:
    return [name for name in _CHANGES if record.key_inputs.get(name, plan.key_inputs[name]) != plan.key_inputs[name]]


def code_version(kind: Kind[Any]) -> str:
    """Return the version of a kind's code, as build keys cover it and as Dagster shows it."""
    return f"{kind.options.kind} {kind.code_version}/{format.SHARD_VERSION}"


def plan_bundle(
    project: Project,
    name: str,
    *,
    write: bool = True,
    reindex: bool = True,
    workers: int | None = 1,
    takedowns: Takedowns | None = None,
) -> BundlePlan:
    """Plan from listings alone, unless files must be hashed, a manifest indexed or a part searched for excluded uids.

    `write=False` leaves the store as it is. `reindex=False` takes the stored manifest index even if it is stale, and
    hashes only briefly, for callers in a hurry. `workers` parse a large manifest: None means one for each core.
    `takedowns` spares reading those that the caller has read.
    """
    kind, check = project.bundle(name), InputCheck(project.store, name, math.inf if reindex else _BRIEF_HASHING_S)
    listing = _SourceListing(check.survey(kind), score_sources(project, name, check), check)
    return _plan_listed(project, name, listing, takedowns, write, reindex, workers)


class _SourceListing(NamedTuple):
    survey: Survey
    scores: list[ScoreSource]
    check: InputCheck


def _plan_listed(
    project: Project,
    name: str,
    listing: _SourceListing,
    takedowns: Takedowns | None,
    write: bool,
    reindex: bool,
    workers: int | None,
) -> BundlePlan:
    store, kind, identity = project.store, project.bundle(name), configured_bundles(project)[name]
    survey, scores, check = listing
    if takedowns:
        takedowns.refresh()
    else:
        takedowns = Takedowns(project)
    excluded = _current_exclusions(store, takedowns, identity, write=write)
    with ThreadPool(2) as meanwhile:  # On S3, the listing, the identities and the manifest each take a while.
        listed = meanwhile.submit(_stored_by_part, store, name)
        identities = meanwhile.submit(lambda: takedowns.identities) if write and reindex else None
        if reindex:
            manifest = index_manifest(store, kind, survey, excluded, write=write, workers=workers)
        else:
            manifest = stored_index(store, name) if survey.manifests else None
    again = partial(_plan_listed, project, name, listing, takedowns, write, reindex, workers)
    bundle = BundlePlan(store, kind, survey, manifest, excluded, again, scores=scores)
    if identities:
        identities.result().save()
        bundle.may_be_renamed = bool(identities.result()[identity].may_be)

    records = manifest.parts if manifest else {}
    parts = {key: Part(key) for key in records} | {part.key: part for part in survey.parts}
    if write and reindex:
        for key in excluded.sightings.keys() - parts.keys():  # These parts have left the source.
            save_sightings(store, name, key, ())
    exclusions = defaultdict(list)
    for takedown in (each for each in takedowns.by_content(identity) if name in each.held_by):
        subject = takedown.subject
        for key in takedown.held_by[name]:
            exclusions[key].append(subject)
        if takedown.format > 1:
            bundle.takedowns.append(takedown.created)
    for key in records.keys() & excluded.redactions.keys():  # Only a build can tell whether those still hold.
        exclusions[key].append(fingerprint(excluded.redactions[key]))
    if takedowns.is_spared_as_another(identity):
        for key in parts:  # What was built before the bundle was recognised lacks what it may keep.
            exclusions[key].append("spared")
    shared = {"options": fingerprint(_cutting_options(kind)), "code": code_version(kind)}
    describing = kind.options.model_dump(include={"fields", "keep_fields"})
    stored = listed.result()
    for key in in_order(parts):
        part, own, earlier = parts[key], records.get(key), stored.get(paths.slug(key), [])
        key_inputs = {
            "inputs": fingerprint([{file: entry.version for file, entry in part.inputs.items()}, part.info]),
            **shared,
            "records": (own.file.hash if annotate_of(kind) else own.cutting) if own else "",
            "exclusions": ",".join(sorted(exclusions.get(key, ()))),
        }
        build_key = fingerprint([name, key, key_inputs, identity.source])
        plan = bundle.parts[key] = PartPlan(name, part, own, key_inputs | {"source": identity.source}, build_key)
        if isinstance(kind, HasManifests):
            plan.description = "_" + fingerprint([own and own.file.hash, describing])[:16]
        plan.archived = manifest.archived.get(key) if manifest else None
        _find_state(plan, earlier)
        if excluded.where and not plan.is_described:
            plan.state, plan.redo = "stale", "its fields changed, and a takedown goes by those"
        if plan.stored and check.is_replaced(part, plan.stored):
            plan.state, plan.is_replaced, plan.redo = "stale", True, "its files may have been replaced"
    if write:
        check.save(excluded.version)

    built = {plan.stored: plan for plan in bundle.parts.values() if plan.stored and plan.state == "built"}
    for path in screen(store, name, built, excluded, write=write):
        built[path].state, built[path].redo = "stale", _HOLDS_TAKEN_DOWN
    return bundle


def _current_exclusions(store: Store, takedowns: Takedowns, bundle: BundleId, *, write: bool) -> Exclusions:
    """Return a bundle's exclusions and sightings. With `write`, first record what the takedowns have yet to learn."""
    if write:
        takedowns.reload_identities()
    sightings = load_sightings(store, bundle.name) if takedowns.documents else {}
    if write and takedowns.documents:
        store.save_takedown_list()
    if write and sightings:
        takedowns.identify(bundle, chain.from_iterable(sightings.values()))
    excluded = takedowns.excluded(bundle)
    excluded.sightings = sightings if excluded else {}
    return excluded


def _cutting_options(kind: Kind[Any]) -> dict[str, Any]:
    """Return a kind's recipe, with those of the bundle's `fields` that only a build can give its rows."""
    fields = kind.options.fields
    if isinstance(kind, HasManifests) and not annotate_of(kind):
        fields = {key: value for key, value in fields.items() if key in kind.schema.cutting}
    return kind.recipe() | ({"fields": fields} if fields else {})


class _Stored(NamedTuple):
    name: paths.RecordName
    path: str
    modified: float


def _find_state(plan: PartPlan, stored: list[_Stored]) -> None:
    for name, path, modified in stored:
        if name.label == paths.FAILED:
            if plan.state == "stale" and name.build_key == plan.failure_key:
                plan.state, plan.stored = "failed", path
        else:
            plan.previous = path
            if name.build_key != plan.key:
                continue
            if plan.state != "built" or not plan.is_described or name.label.endswith(plan.description):
                plan.state, plan.stored, plan.stored_at = "built", path, modified
    if plan.part.incomplete:
        plan.state, plan.stored, plan.error = "incomplete", None, plan.part.incomplete


def _stored_by_part(store: Store, bundle: str) -> dict[str, list[_Stored]]:
    """List each part's whole records and failures, oldest first, by the part's slug."""
    stored, folder = defaultdict(list), paths.bundle(bundle).parts
    for entry in sorted((store.root / folder).files(), key=lambda entry: entry.modified):
        name = paths.parse_record(entry.name)
        if name and name.label not in format.STAGES:
            stored[name.part_slug].append(_Stored(name, f"{folder}/{entry.name}", entry.modified))
    return stored
