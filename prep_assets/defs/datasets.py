"""A dataset's assets: its index, which publishes a release and carries the checks, and its export."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
from pydantic import Field

from prep_assets.config.ranges import describe
from prep_assets.defs import metadata
from prep_assets.defs.checks import Findings, check_specs
from prep_assets.defs.partitions import PartitionStatus, inputs_version, register, selection_from
from prep_assets.defs.parts import Event, UnselectedParts
from prep_assets.defs.runs import last_metadata
from prep_assets.defs.scope import EXPORT, INDEX, Scope
from prep_assets.defs.steps import RunningStep, running_step
from prep_assets.engine.selection import Planner, Selection, newest_release
from prep_assets.errors import BlockedError, ConfigError, PrepError, one_line, printable
from prep_assets.export.writer import export_release
from prep_assets.maintenance.history import end_rollback
from prep_assets.maintenance.report import publish_report
from prep_assets.publish import bring_up_to_date, publish
from prep_assets.release.gates import pass_gates
from prep_assets.store.format import Release
from prep_assets.store.holds import hold_on
from prep_assets.store.leases import LeaseHandle, lease

Events = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult | Event]


class IndexConfig(dg.Config):
    allow_removed: bool = Field(False, description="Publish although uids or texts of the last release have vanished.")
    end_rollback: bool = Field(False, description="End the rollback that holds this dataset, and so publish again.")
    build_parts: bool = Field(True, description="First build the parts that are missing. If off, wait for them.")
    publish: bool = Field(True, description="If off, only show the store's newest release.")
    skip_unchanged: bool = Field(False, description="Materialize nothing if the release is the one that is shown.")
    workers: int = Field(1, description="Worker processes, for parts and for `similar`. Keep to 1 under Celery.")


def index_asset(scope: Scope, name: str, checks: Mapping[str, bool]) -> dg.AssetsDefinition:
    spec = scope.specs[name, INDEX]
    specs = check_specs(spec.key, checks)

    @dg.multi_asset(name=scope.name(name, INDEX), specs=[spec], check_specs=specs, can_subset=True)
    def index(context: dg.AssetExecutionContext, config: IndexConfig):  # type: ignore[no-untyped-def]
        unreported = set(context.selected_asset_check_keys)
        try:
            with running_step(context, scope, (BlockedError, ConfigError)) as step:
                for event in _IndexRun(context, step, name, config, [each.key for each in specs]).events():
                    if isinstance(event, dg.AssetCheckResult):
                        unreported.discard(dg.AssetCheckKey(spec.key, str(event.check_name)))
                    yield event
        except dg.Failure as failure:
            yield from Findings(obstacle=str(failure.description)).results(unreported, scope.folder)
            raise

    return index


class _IndexRun:
    def __init__(
        self,
        context: dg.AssetExecutionContext,
        step: RunningStep,
        name: str,
        config: IndexConfig,
        checks: list[dg.AssetCheckKey],
    ) -> None:
        self._context, self._step, self._name, self._config, self._checks = context, step, name, config, checks
        self._scope, self._project, self._store = step.scope, step.project, step.project.store
        self._parts = UnselectedParts(step, workers=config.workers)

    def events(self) -> Events:
        if self._config.end_rollback and end_rollback(self._store, self._name):
            self._context.log.info("Ended the rollback.")
        if not self._context.selected_asset_keys:
            yield from self._results(self._evaluate())
        elif self._config.publish:
            yield from self._build_and_publish()
        else:
            with lease(self._store, "Dagster run"):
                yield from self._show_newest()
            yield from self._results(Findings(obstacle="the run only showed the newest release (`publish: false`)."))

    def _results(self, findings: Findings, keys: Sequence[dg.AssetCheckKey] = ()) -> Events:
        return findings.results(keys or self._context.selected_asset_check_keys, self._scope.folder)

    def _plan(self) -> Selection:
        return Planner(self._project, workers=max(self._config.workers, 1)).dataset(self._name)

    def _evaluate(self) -> Findings:
        """Evaluate the checks on today's parts and settings, and publish nothing."""
        with lease(self._store, "Dagster run") as held:
            selection, newest = self._plan(), newest_release(self._store, self._name)
            if selection.stale_parts:
                return Findings.of_unbuilt(selection)
            bring_up_to_date(selection, held)
            try:
                draft = pass_gates(selection, newest, allow_removed=self._config.allow_removed)
            except BlockedError as error:
                return Findings.of_refusal(selection, error)
            return Findings.of_release(selection, draft.contents)

    def _build_and_publish(self) -> Events:
        with lease(self._store, "Dagster run") as held:
            at_first = self._plan()
            due = {bundle: self._due(at_first, bundle) for bundle in at_first.parts}
            if not any(due.values()):
                yield from self._conclude(at_first, held)
                return
        for bundle, keys in due.items():
            yield from self._parts.build_in_turn(bundle, keys)

        with lease(self._store, "Dagster run") as held:
            selection = self._plan()
            for part in selection.stale_parts:
                part.error = self._parts.failed_keys.get(part.key)
            if self._config.build_parts:
                selection = yield from self._build_latecomers(at_first, selection, held)
            yield from self._conclude(selection, held)

    def _conclude(self, selection: Selection, held: LeaseHandle) -> Events:
        """Publish, unless there are parts that this run was told not to build."""
        self._parts.done()
        if not self._config.build_parts and selection.unfinished and not hold_on(self._store, self._name):
            self._context.log.info(f"Nothing is published yet: waiting for {'; '.join(selection.unfinished)}.")
            yield from self._show_newest()
            yield from self._results(Findings.of_unbuilt(selection))
        else:
            yield from self._publish(selection, held)

    def _due(self, selection: Selection, bundle: str) -> list[str]:
        """Choose the parts that are not built, or that Dagster does not show as built.

        Damaged parts are chosen even without `build_parts`, since the sensor cannot see damage in a listing.
        """
        instance, parts, plan = self._context.instance, selection.parts[bundle], selection.plans[bundle]
        due = {part.part.key for part in parts if part.redo}
        if not (due or self._config.build_parts):
            return []
        self._scope.expect_bundle(bundle)
        order = register(instance, self._scope.partitions(bundle), list(plan.parts))
        status = PartitionStatus.of(instance, self._scope, plan)
        if self._config.build_parts:
            due |= {part.part.key for part in parts if part.state in ("stale", "built")} - status.green
            due |= {part.part.key for part in parts if part.state == "failed"} - status.red
        return [key for key in order if key in due]

    def _build_latecomers(
        self, at_first: Selection, selection: Selection, held: LeaseHandle
    ) -> Generator[Event, None, Selection]:
        """Build what has landed since the run began. A new part that is not yet whole is left for the next run."""
        plans = dict(selection.plans)
        for bundle, parts in selection.parts.items():
            plan = plans[bundle]
            known = {*at_first.plans[bundle].parts, *(key for name, key in at_first.absent if name == bundle)}
            new = frozenset(part.part.key for part in parts if part.part.key not in known and not part.previous)
            due = [part.part.key for part in parts if part.state == "stale" and not part.error]
            if due:
                yield from self._parts.build(plan, due, held, may_be_landing=new)
            landing = {key for key in new if plan.parts[key].state != "built"}
            if landing:
                left = f"{bundle} part {describe(landing)} came during this run and cannot be read yet"
                self._context.log.warning(printable(f"{left}. It is left for the next run."))
                plans[bundle] = replace(plan, parts={k: part for k, part in plan.parts.items() if k not in landing})
        return replace(selection, plans=plans)

    def _publish(self, selection: Selection, held: LeaseHandle) -> Events:
        """Report every check, selected or not: the gates run them all, and an old result would hide what they find."""
        self._step.stop_if_canceled()
        self._step.judged = self._inputs_of(selection)
        try:
            published = publish(selection, held, allow_removed=self._config.allow_removed)
        except BlockedError as error:
            yield from self._results(Findings.of_refusal(selection, error), self._checks)
            raise
        for warning in published.release.warnings if published.is_new else ():
            self._context.log.warning(printable(warning))
        if published.hold:
            self._context.log.warning(printable(f"{self._name}: {published.hold.reason}"))
            yield self._show(published.release, published=published.is_new, held=published.hold.reason)
        else:
            yield self._show(published.release, published=published.is_new, inputs=self._inputs_of(selection))
        yield from self._results(Findings.of_release(selection, published.contents, published.hold), self._checks)

    def _inputs_of(self, selection: Selection) -> str:
        """Fingerprint the inputs bundle by bundle, as the sensor does."""
        plans = selection.plans.items()
        return inputs_version({name: selection_from(self._project, self._name, plan).inputs() for name, plan in plans})

    def _show_newest(self) -> Events:
        if newest := newest_release(self._store, self._name):
            yield self._show(newest, published=False)

    def _show(self, release: Release, **more: Any) -> dg.MaterializeResult[None] | dg.AssetObservation:
        """Materialize a release, or only observe one that is shown already: any materialization sets off `eager()`."""
        spec = self._scope.specs[self._name, INDEX]
        shown = last_metadata(self._context.instance, spec.key)
        now = {"release": release.number, "data version": release.contents.hash, "held": more.get("held")}
        now |= {"code version": spec.code_version} if spec.code_version else {}
        if self._config.skip_unchanged and all(shown.get(name) == value for name, value in now.items()):
            return dg.AssetObservation(spec.key, f"Release {release.number} is still the newest.", metadata=more)
        entries = metadata.of_release(self._store, release, self._store.contents(release), self._scope.folder)
        entries["data card"] = metadata.fitted(str(publish_report(self._store, release)), self._scope.folder)
        version = dg.DataVersion(release.contents.hash)
        return dg.MaterializeResult(data_version=version, metadata=entries | more, tags=self._shard_pointers())

    def _shard_pointers(self) -> dict[str, str]:
        """Make tags that point to the newest event of each shard asset.

        Dagster notes those events before the step starts. An index that then built parts would show as stale.
        """
        pointers = {}
        for bundle in self._parts.bundles:
            key = self._scope.key(bundle, "shard")
            for record in self._context.instance.fetch_materializations(key, limit=1).records:
                pointers[f"dagster/input_event_pointer/{key.to_user_string()}"] = str(record.storage_id)
        return pointers


def export_asset(scope: Scope, name: str) -> dg.AssetsDefinition:
    @dg.multi_asset(name=scope.name(name, EXPORT), specs=[scope.specs[name, EXPORT]])
    def export(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with running_step(context, scope) as step, lease(step.project.store, "Dagster run"):
            project = step.project
            if not (path := project.dataset(name).export):
                raise PrepError(f"{name!r} no longer has an `export`. Reload the definitions.")
            release, target = project.release(name), project.locate(path)
            warnings: list[str] = []
            written = export_release(
                project.store, name, target, format=project.dataset(name).export_format, warn=warnings.append
            )
            entries = metadata.of_size(project.store.contents(release))
        entries |= {"release": release.number, "path": metadata.fitted(str(target), scope.folder), "written": written}
        for warning in warnings:
            context.log.warning(one_line(warning))
        if warnings:
            entries["warnings"] = "\n".join(map(one_line, warnings))
        return dg.MaterializeResult(data_version=dg.DataVersion(release.contents.hash), metadata=entries)

    return export
