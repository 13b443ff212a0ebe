"""One tick of the sensor: compare the sources with the store, and the store with Dagster, and ask for the difference.

A tick reacts to no event, so none can be missed. It lists bundles in turn until its time is spent, and keeps in its
cursor what it last saw of each, which is all that it needs to tell whether a dataset's parts are done.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import dagster as dg
from msgspec import Struct

from prep_assets.build.manifest import manifest_key
from prep_assets.build.plan import BundlePlan, plan_bundle
from prep_assets.defs.backfill import Shown, pending
from prep_assets.defs.bundles import source_version
from prep_assets.defs.datasets import inputs_version, share_of, unfinished
from prep_assets.defs.names import EXPORT, INDEX, MANIFEST, asset_key
from prep_assets.defs.partitions import register, spans
from prep_assets.defs.runs import WORK_TAG, Attempts, Work, busy_assets, last_facts
from prep_assets.errors import PrepError
from prep_assets.format import STAGES, Release
from prep_assets.hashing import fingerprint
from prep_assets.project import Project
from prep_assets.ranges import describe
from prep_assets.release.export_folder import is_exported
from prep_assets.release.selection import newest_release
from prep_assets.storage import Entry

BUDGET_S = 10.0
"""No further bundle is listed after this long. Dagster allows a tick 60 s."""
_REST = 20
"""A bundle with nothing going on is listed again after this many times as long as that took."""


class Share(Struct):
    """What a dataset takes from one bundle."""

    inputs: str
    failed: int
    waiting: list[str]


class Sight(Struct):
    """What the sensor last saw of a bundle."""

    at: float = 0.0
    rest_until: float = 0.0
    notes: list[str] = []
    shares: dict[str, Share] = {}
    """By dataset. One is absent while there is work to do for it."""


@dataclass
class Tick:
    instance: dg.DagsterInstance
    project: Project
    sights: dict[str, Sight]
    requests: list[dg.RunRequest] = field(default_factory=list)

    def run(self) -> list[str]:
        """Fill `requests` and renew `sights`. Returns what is being waited for."""
        bundles, datasets = self.project.bundles, self.project.config.datasets
        of_bundles = {asset_key(name, stage): name for name in bundles for stage in (MANIFEST, *STAGES)}
        of_datasets = {asset_key(name, stage): name for name in datasets for stage in (INDEX, EXPORT)}
        # In this order, and before any listing, so that no work slips between two of them unseen.
        building = set(pending(self.instance).values())
        busy = busy_assets(self.instance, [*of_bundles, *of_datasets])
        building |= {name for key, name in of_bundles.items() if key in busy}
        publishing = {name for key, name in of_datasets.items() if key in busy}

        self.sights = {name: self.sights.get(name, Sight()) for name in bundles}
        deadline = None
        for name, sight in sorted(self.sights.items(), key=lambda item: item[1].at):
            if name in building:
                self.sights[name] = Sight(sight.at, notes=["its runs are under way"])
            elif sight.rest_until <= time.time() and (deadline is None or time.monotonic() < deadline):
                deadline = deadline or time.monotonic() + BUDGET_S
                self.sights[name] = self._look_at(name)
        notes = [f"{name}: {note}" for name, sight in self.sights.items() for note in sight.notes]
        for name in datasets:
            try:
                note = "its run is under way" if name in publishing else self._publish(name)
            except PrepError as error:
                note = str(error)
            notes += [f"{name}: {note}"] if note else []
        return notes

    def _look_at(self, name: str) -> Sight:
        sight = Sight(time.time())
        try:
            plan = plan_bundle(self.project.store, self.project.bundles[name], reindex=False)
            if self._is_landing(plan.survey.manifests.values()) or self._is_landing(plan.survey.index_inputs.values()):
                sight.notes.append("its manifest is still landing")
                return sight
            datasets = [each for each in self.project.config.datasets if name in self.project.bundles_of(each)]
            shares = {each: share_of(self.project, each, plan) for each in datasets}
            chosen = {part.part.key for share in shares.values() for part in share.parts[name]}
            due = self._build(plan, chosen if shares else set(plan.parts), sight.notes)
        except PrepError as error:
            sight.notes.append(str(error))
            return sight
        if due is None:
            return sight
        for dataset, share in shares.items():
            if due.isdisjoint(part.part.key for part in share.parts[name]):
                failed = sum(part.state == "failed" for part in share.parts[name])
                sight.shares[dataset] = Share(share.inputs(), failed, unfinished(share))
        if not due:
            sight.rest_until = time.time() + _REST * (time.time() - sight.at)
        return sight

    def _build(self, plan: BundlePlan, chosen: set[str], notes: list[str]) -> set[str] | None:
        """Ask for the runs that a bundle needs. Returns the parts that are not done, or None if that may be any."""
        name = plan.kind.name
        order = register(self.instance, name, list(plan.parts), tidy=True)
        shown = Shown.of(self.instance, plan)
        parts = {key: part for key, part in plan.parts.items() if key in chosen or part.state == "built"}
        changed = [key for key, part in parts.items() if part.state != "built"]
        landing = {key for key in changed if self._is_landing(parts[key].part.inputs.values())}
        halves = [key for key in changed if parts[key].state == "incomplete" and key not in landing]
        failed = [key for key in changed if parts[key].state == "failed" and key in shown.red]
        due = parts.keys() - shown.green - landing - {*halves, *failed}

        if landing:
            notes.append(f"part {describe(landing)} is still landing")
        if halves:
            notes.append(f"part {describe(halves)} has only half landed. {parts[halves[0]].error}")
        if failed:
            plan.load(failed[:1])
            notes.append(f"part {describe(failed)} failed, and waits for its input to change. {parts[failed[0]].error}")

        stretches = spans(order, due, shown.green)
        key = manifest_key(plan.kind, plan.survey, plan.excluded) if plan.survey.manifests else None
        if key == (plan.manifest and plan.manifest.key):
            if last_facts(self.instance, asset_key(name, MANIFEST)).get("inputs") != source_version(plan):
                self._ask_for_parts(plan, stretches.pop(0) if stretches else [], notes, source_version(plan))
            for span in stretches:
                self._ask_for_parts(plan, span, notes)
            return due | landing
        # Until the manifest is indexed the plan is a guess. One run indexes it, and starts on the stale parts.
        if stretches or not landing:
            self._ask_for_parts(plan, stretches[0] if stretches else [], notes, key)
        return None

    def _ask_for_parts(self, plan: BundlePlan, span: list[str], notes: list[str], manifest: str | None = None) -> None:
        name = plan.kind.name
        work = fingerprint([name, manifest, [(plan.parts[key].key, plan.parts[key].state) for key in span]])
        attempts = Attempts(self.instance, work)
        if attempts.crashed and len(span) > 1:  # Parts are built in order, so the first is the suspect.
            self._ask_for_parts(plan, span[:1], notes, manifest)
            self._ask_for_parts(plan, span[1:], notes)
        elif objection := attempts.objection():
            notes.append(f"{f'part {describe(span)}' if span else 'its manifest'}: {objection}")
        else:
            self.requests.append(Work.on_bundle(name, span, manifest=bool(manifest)).request({WORK_TAG: work}))

    def _is_landing(self, files: Iterable[Entry]) -> bool:
        now = time.time()
        return any(abs(now - entry.touched) < self.project.config.settle_s for entry in files)

    def _publish(self, name: str) -> str | None:
        """Ask for a dataset's index and export if they are due. Returns what it is waiting for."""
        sights = {bundle: self.sights[bundle] for bundle in self.project.bundles_of(name)}
        if not sights:
            return "no bundle matches it yet"
        if undone := [bundle for bundle, sight in sights.items() if name not in sight.shares]:
            return f"waiting for {', '.join(undone)}"
        shares = {bundle: sight.shares[name] for bundle, sight in sights.items()}
        if waiting := [told for share in shares.values() for told in share.waiting]:
            return f"waiting for {'; '.join(waiting)}"
        failed, allowed = sum(share.failed for share in shares.values()), self.project.dataset(name).max_failed_parts
        if failed > allowed:
            return f"waiting for failed parts to be replaced: it has {failed:,}, and `max_failed_parts` is {allowed}"

        inputs = inputs_version({bundle: share.inputs for bundle, share in shares.items()})
        newest, index = newest_release(self.project.store, name), last_facts(self.instance, asset_key(name, INDEX))
        indexed = newest is not None and (index.get("inputs"), index.get("release")) == (inputs, newest.number)
        if newest and indexed and self._has_export(newest):
            return None
        if outdated := [sight for sight in sights.values() if sight.at < index.get("at", 0) and not indexed]:
            for sight in outdated:  # The index knows better than they do.
                sight.rest_until = 0
            return "waiting for a fresh look at its bundles"
        work = fingerprint([name, inputs, newest and newest.number, indexed, self.project.dataset(name).export])
        if not (objection := Attempts(self.instance, work).objection()):
            self.requests.append(Work.on_dataset(self.project, name, index=not indexed).request({WORK_TAG: work}))
        return objection

    def _has_export(self, release: Release) -> bool:
        if not (path := self.project.dataset(release.dataset).export):
            return True
        target, shown = self.project.locate(path), last_facts(self.instance, asset_key(release.dataset, EXPORT))
        folder = target / str(release.number) if target.remote else target
        return shown.get("release") == release.number and is_exported(folder, release)
