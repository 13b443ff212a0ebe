"""What a tick of the sensor asks for.

Each tick compares the sources with the store, and the store with Dagster, and asks for the difference. It reacts to no
event, so none can be missed. It lists bundles in turn until its time is spent, and keeps what it last saw of each,
which is all that it needs to tell whether a dataset's parts are done.
"""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import dagster as dg
from msgspec import Struct

from prep_assets.config.project import Project
from prep_assets.config.ranges import describe
from prep_assets.defs import backfill, internals
from prep_assets.defs.partitions import (
    PARTS_PER_RUN,
    PartitionStatus,
    inputs_version,
    register,
    selection_from,
    source_version,
    spans,
)
from prep_assets.defs.runner import RunSpec
from prep_assets.defs.runs import WORK_TAG, Attempts, busy_assets, last_metadata, mark_killed_runs
from prep_assets.defs.scope import EXPORT, INDEX, MANIFEST, Scope, settings_version
from prep_assets.defs.settling import Sightings, still_landing
from prep_assets.engine.manifest import manifest_key
from prep_assets.engine.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.engine.replaced import change_ids_of
from prep_assets.engine.selection import newest_release
from prep_assets.errors import PrepError, printable
from prep_assets.export.targets import is_exported
from prep_assets.publish import unchecked_takedowns
from prep_assets.release import gates
from prep_assets.store.format import Release
from prep_assets.store.hashing import fingerprint
from prep_assets.store.holds import hold_on

BUDGET_S = 10.0
"""No further bundle is listed after this long. Dagster allows a tick 60 s."""
_REST = 20
"""A bundle with nothing going on is listed again after this many times as long as that took."""
_MANIFESTS, _TABLES = "\0", ""
"""Keys that no part has: for settling a bundle's manifests, and the tables that only the index reads."""
_FRESH_S = 600
"""For so long, what was last seen of a bundle is taken to be true."""


class DatasetInputs(Struct):
    """What a dataset takes from one bundle."""

    inputs: str
    failed: int
    waiting: list[str]


class BundleSnapshot(Struct):
    """What the sensor last saw of a bundle."""

    at: float = 0.0
    rest_until: float = 0.0
    notes: list[str] = []
    datasets: dict[str, DatasetInputs] = {}
    """Leaves out a dataset while any part that it takes from this bundle is not done."""
    has_new_table: bool = False
    """Whether a table that only the index reads has yet to settle."""
    unshown: str = ""
    """If Dagster has yet to show many of its built parts, the `WORK_TAG` for the run that will. Otherwise empty."""


def _unindexed_manifest(plan: BundlePlan) -> str | None:
    """Return the key of a bundle's manifests, unless it has none or the store has them as they are."""
    key = manifest_key(plan.kind, plan.survey, plan.excluded) if plan.survey.manifests else None
    return None if key == (plan.manifest and plan.manifest.key) else key


def _work_on(part: PartPlan) -> list[str]:
    """Identify the work on a part. Its build key is not enough, since a replaced file leaves that as it was."""
    return [part.key, part.state, *([change_ids_of(part.part)] if part.is_replaced else [])]


@dataclass
class Tick:
    """One evaluation of the sensor. A method that "returns any wait" gives the reason for waiting, or else None."""

    instance: dg.DagsterInstance
    scope: Scope
    project: Project
    snapshots: dict[str, BundleSnapshot]
    sightings: dict[str, Sightings]
    requests: list[dg.RunRequest] = field(default_factory=list)

    def run(self) -> list[str]:
        """Fill `requests` and renew `snapshots`, for all that has definitions. Returns what is being waited for."""
        instance, specs = self.instance, self.scope.specs
        # In this order, and before any listing, so that no work slips between two of them unseen.
        building = set(backfill.pending(instance, self.scope).values())
        if building and not internals.sensor_is_running(instance, self.scope.name(backfill.LAUNCHER)):
            building = set()
        mark_killed_runs(instance, self.scope)
        busy, publishing = busy_assets(instance, self.scope), set[str]()
        for (owner, stage), spec in specs.items():
            if spec.key in busy:
                (publishing if stage in (INDEX, EXPORT) else building).add(owner)

        bundles = [name for name in self.project.bundles if (name, MANIFEST) in specs]
        self.snapshots = {name: self.snapshots.get(name, BundleSnapshot()) for name in bundles}
        self.sightings = {name: self.sightings.get(name, []) for name in bundles}
        deadline, for_now = None, {}
        for name, snapshot in sorted(self.snapshots.items(), key=lambda item: item[1].at):
            if name in building:
                self.snapshots[name], for_now[name] = BundleSnapshot(snapshot.at), ["its runs are under way"]
            elif snapshot.rest_until <= time.time() and (deadline is None or time.monotonic() < deadline):
                deadline = deadline or time.monotonic() + BUDGET_S
                self.snapshots[name] = self._look_at(name)
                self.snapshots[name].notes = list(map(printable, self.snapshots[name].notes))
            elif snapshot.rest_until < time.time() - _FRESH_S:
                for_now[name] = ["it is waiting for its turn to be listed"]

        notes = [f"{name}: {note}" for name, each in self.snapshots.items() for note in for_now.get(name, each.notes)]
        for name in self.project.config.datasets:
            if (name, INDEX) not in specs:
                continue
            try:
                note = "its run is under way" if name in publishing else self._update_dataset(name)
            except PrepError as error:
                note = str(error)
            if note:
                notes.append(f"{name}: {note}")
        for name, snapshot in self.snapshots.items():
            if snapshot.unshown and (note := self._ask_to_show_parts(name, building, busy)):
                notes.append(f"{name}: showing its built parts: {note}")
        return list(map(printable, notes))

    # Bundles

    def _look_at(self, name: str) -> BundleSnapshot:
        snapshot = BundleSnapshot(time.time())
        try:
            plan = plan_bundle(self.project, name, reindex=False)
            landing = self._landing(plan)
            if _MANIFESTS in landing:
                snapshot.notes.append(self._may_be_landing("its manifest"))
                register(self.instance, self.scope.partitions(name), list(plan.parts))
                return snapshot
            snapshot.has_new_table = _TABLES in landing
            selections = {each: selection_from(self.project, each, plan) for each in self._datasets_of(name)}
            chosen = {part.part.key for selection in selections.values() for part in selection.all_parts}
            due = self._build(plan, chosen if selections else set(plan.parts), landing, snapshot)
        except PrepError as error:
            snapshot.notes.append(str(error))
            return snapshot
        if due is None:
            return snapshot
        for dataset, selection in selections.items():
            if due.isdisjoint(part.part.key for part in selection.all_parts):
                failed = sum(part.state == "failed" for part in selection.all_parts)
                snapshot.datasets[dataset] = DatasetInputs(selection.inputs(), failed, selection.unfinished)
        if not (due or snapshot.unshown or snapshot.has_new_table):
            snapshot.rest_until = time.time() + _REST * (time.time() - snapshot.at)
        return snapshot

    def _build(
        self, plan: BundlePlan, chosen: set[str], landing: set[str], snapshot: BundleSnapshot
    ) -> set[str] | None:
        """Ask for the runs that a bundle needs. Returns the parts that are not done, or None if that may be any."""
        name, notes = plan.kind.name, snapshot.notes
        order = register(self.instance, self.scope.partitions(name), list(plan.parts), tidy=True)
        status = PartitionStatus.of(self.instance, self.scope, plan)
        parts = {key: part for key, part in plan.parts.items() if key in chosen or part.state == "built"}
        changed = [key for key, part in parts.items() if part.state != "built"]
        failed = [key for key in changed if parts[key].state == "failed" and key in status.red]
        landing = landing.intersection(changed).difference(failed)
        halves = [key for key in changed if parts[key].state == "incomplete" and key not in landing]
        due = parts.keys() - status.green - landing - {*halves, *failed}
        unshown = [key for key, part in parts.items() if key in due and part.state == "built"]
        # A few go in ranged runs, before the index: below 100 partitions, a later event could make the index stale.
        unshown = unshown if len(unshown) >= PARTS_PER_RUN else []
        due.difference_update(unshown)

        if landing:
            notes.append(self._may_be_landing(f"part {describe(landing)}"))
        if halves:
            notes.append(f"part {describe(halves)} has only half landed. {parts[halves[0]].error}")
        if failed:
            plan.check(failed[:1])
            notes.append(f"part {describe(failed)} failed, and waits for its input to change. {parts[failed[0]].error}")

        runs = spans(order, due, {*status.green, *unshown})
        manifest = _unindexed_manifest(plan)
        if not manifest:
            shown = last_metadata(self.instance, self.scope.key(name, MANIFEST))
            if unshown:  # That run shows the manifest too.
                snapshot.unshown = self._identity(name, [_work_on(parts[key]) for key in unshown])
            elif not shown.get("is_last") or shown.get("inputs") != source_version(plan):
                self._ask_for_parts(plan, runs.pop(0) if runs else [], notes, source_version(plan))
            for span in runs:
                self._ask_for_parts(plan, span, notes)
            return due | landing
        # Until the manifest is indexed the plan is a guess. One run indexes it, and starts on the stale parts.
        if runs or not landing:
            self._ask_for_parts(plan, runs[0] if runs else [], notes, manifest)
        return None

    def _ask_for_parts(self, plan: BundlePlan, span: list[str], notes: list[str], manifest: str | None = None) -> None:
        name = plan.kind.name
        identity = self._identity(name, manifest, [_work_on(plan.parts[key]) for key in span])
        attempts = Attempts(self.instance, identity)
        if attempts.crashed and len(span) > 1:  # Parts are built in order, so the first is the suspect.
            self._ask_for_parts(plan, span[:1], notes, manifest)
            self._ask_for_parts(plan, span[1:], notes)
        elif reason := attempts.skip_reason(settings_version(self.project)):
            subject = f"part {describe(span)}" if span else "its manifest"
            notes.append(f"{subject}: {reason}")
        else:
            work = RunSpec.on_bundle(self.scope, name, span, manifest=bool(manifest))
            self.requests.append(work.request({WORK_TAG: identity}))

    def _ask_to_show_parts(self, name: str, building: set[str], busy: set[dg.AssetKey]) -> str | None:
        """Request the run that shows built parts, unless a release could queue behind it. Returns any wait."""
        if not all(snapshot.at or bundle in building for bundle, snapshot in self.snapshots.items()):
            return "waiting until every bundle has been listed"
        for dataset in self._datasets_of(name):
            if (dataset, INDEX) in self.scope.specs and self.scope.key(dataset, INDEX) in busy:
                return f"waiting for the index of {dataset}"
        snapshot = self.snapshots[name]
        reason = Attempts(self.instance, snapshot.unshown).skip_reason(settings_version(self.project))
        if not reason:
            self.requests.append(RunSpec.showing_parts(self.scope, name).request({WORK_TAG: snapshot.unshown}))
            snapshot.unshown = ""
        return reason

    def _datasets_of(self, bundle: str) -> list[str]:
        return [name for name in self.project.config.datasets if bundle in self.project.bundles_of(name)]

    def _landing(self, plan: BundlePlan) -> set[str]:
        """Note the files of the parts that are not built, and the shared ones. Returns those that have not settled."""
        groups = {key: part.part.inputs for key, part in plan.parts.items() if part.state != "built"}
        groups[_MANIFESTS] = plan.survey.manifests if _unindexed_manifest(plan) else {}
        tables = {table.written: table.entry for table in plan.scores if table.entry}
        groups[_TABLES] = plan.survey.index_inputs | tables
        name, settle_s = plan.kind.name, self.project.config.settle_s
        landing, self.sightings[name] = still_landing(groups, self.sightings[name], time.time(), settle_s)
        return landing

    def _may_be_landing(self, subject: str) -> str:
        wait = f"{self.project.config.settle_s:,g} s"
        return f"{subject} was first seen as it is less than {wait} ago (`settle_s`), and may be still landing"

    # Datasets

    def _update_dataset(self, name: str) -> str | None:
        """Publish a dataset if that is due, and otherwise have its assets show the newest release. Returns any wait."""
        newest = newest_release(self.project.store, name)
        shown = last_metadata(self.instance, self.scope.key(name, INDEX))
        hold = hold_on(self.project.store, name)
        if hold and newest and self._ask_to_apply_takedowns(newest):
            return hold.reason
        waiting = hold.reason if hold else self._wait_for_parts(name) or self._publish(name, newest, shown)
        if waiting and newest:
            is_shown = shown.get("release") == newest.number
            if not (is_shown and self._has_export(newest)):
                work = RunSpec.on_dataset(
                    self.scope, name, index=not is_shown, export=self._exports(name), publish=False
                )
                if reason := self._ask(work, name, newest.number, is_shown):
                    waiting += f". Showing release {newest.number}: {reason}"
        return waiting

    def _ask_to_apply_takedowns(self, held: Release) -> bool:
        """Request the run that completes any takedown under a rollback, if one is due. Says whether it did."""
        takedowns = unchecked_takedowns(self.project, held)
        work = RunSpec.on_dataset(self.scope, held.dataset, export=self._exports(held.dataset), skip_unchanged=True)
        return bool(takedowns) and not self._ask(work, held.dataset, held.number, takedowns)

    def _wait_for_parts(self, name: str) -> str | None:
        if unmatched := self.project.unmatched(name):
            return f"waiting, since {' '.join(unmatched)}"
        snapshots = {bundle: self.snapshots.get(bundle, BundleSnapshot()) for bundle in self.project.bundles_of(name)}
        if undone := [bundle for bundle, snapshot in snapshots.items() if name not in snapshot.datasets]:
            return f"waiting for {', '.join(undone)}"
        taken = [snapshot.datasets[name] for snapshot in snapshots.values()]
        if waiting := [parts for each in taken for parts in each.waiting]:
            return f"waiting for {'; '.join(waiting)}"
        gate = gates.failed_count(self.project.dataset(name), sum(each.failed for each in taken))
        return None if gate.passed else f"waiting for failed parts to be replaced: {gate.detail}"

    def _publish(self, name: str, newest: Release | None, shown: dict[str, Any]) -> str | None:
        snapshots = {bundle: self.snapshots[bundle] for bundle in self.project.bundles_of(name)}
        inputs = inputs_version({bundle: snapshot.datasets[name].inputs for bundle, snapshot in snapshots.items()})
        number = newest.number if newest else None
        is_indexed = (shown.get("inputs"), shown.get("release"), shown.get("is_last")) == (inputs, number, True)
        if newest and is_indexed and self._has_export(newest):
            return None
        unsettled = [bundle for bundle, snapshot in snapshots.items() if snapshot.has_new_table]
        if unsettled and not is_indexed:
            return self._may_be_landing(f"a table of {unsettled[0]}")
        wait = self._wait_for_interval(newest) if newest and not is_indexed else None
        if wait:
            return wait
        outdated = [snapshot for snapshot in snapshots.values() if snapshot.at < shown.get("at", 0)]
        if outdated and not is_indexed and "inputs" in shown:  # A run that only showed a release records none.
            for snapshot in outdated:  # The index knows better than they do.
                snapshot.rest_until = 0
            return "waiting for a fresh look at its bundles"
        work = RunSpec.on_dataset(
            self.scope, name, index=not is_indexed, export=self._exports(name), skip_unchanged=True
        )
        return self._ask(work, name, inputs, number, is_indexed, inputs=inputs)

    def _wait_for_interval(self, newest: Release) -> str | None:
        interval_s = self.project.dataset(newest.dataset).min_release_interval_s
        due = datetime.fromisoformat(newest.created) + timedelta(seconds=interval_s)
        if not interval_s or due.timestamp() <= time.time():
            return None
        return (
            f"holding back any new release until {due:%Y-%m-%d %H:%M:%S %Z}, "
            f"{interval_s:,.0f} s after release {newest.number} (`min_release_interval_s`)"
        )

    def _ask(self, work: RunSpec, dataset: str, *more: object, inputs: str = "") -> str | None:
        """Request a dataset's run, unless earlier attempts at it give a reason not to. Returns that reason."""
        config = self.project.dataset(dataset)
        export = config.export if config.export_format == "classic" else [config.export, config.export_format]
        identity = self._identity(dataset, export, *more)
        reason = Attempts(self.instance, identity).skip_reason(settings_version(self.project), inputs)
        if not reason:
            self.requests.append(work.request({WORK_TAG: identity}))
        return reason

    def _identity(self, *what: object) -> str:
        return fingerprint([self.scope.prefix, *what])

    def _exports(self, dataset: str) -> bool:
        return bool(self.project.dataset(dataset).export) and (dataset, EXPORT) in self.scope.specs

    def _has_export(self, release: Release) -> bool:
        if not self._exports(release.dataset):
            return True
        config = self.project.dataset(release.dataset)
        target = self.project.locate(str(config.export))
        shown = last_metadata(self.instance, self.scope.key(release.dataset, EXPORT))
        return shown.get("release") == release.number and is_exported(target, release, config.export_format)
