"""A dataset's assets: its index, which publishes a release and carries the checks, and its export.

The gates run the checks and stop a release. The asset checks here only show what the gates found.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from prep_assets.config.project import Project
from prep_assets.defs import metadata
from prep_assets.defs.partitions import PartitionStatus, inputs_version, register, selection_from, spans
from prep_assets.defs.runner import Runner
from prep_assets.defs.runs import step_context
from prep_assets.defs.scope import EXPORT, INDEX, Scope
from prep_assets.engine.selection import Planner, Selection, newest_release
from prep_assets.errors import BlockedError, ConfigError, PrepError, abbreviate, one_line, printable
from prep_assets.export.writer import export_release
from prep_assets.maintenance.history import end_rollback
from prep_assets.maintenance.report import publish_report
from prep_assets.publish import publish
from prep_assets.release import gates
from prep_assets.release.gates import pass_gates
from prep_assets.release.index import stored_leaks
from prep_assets.store.format import Check, Release
from prep_assets.store.holds import hold_on
from prep_assets.store.leases import lease

Events = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


_CHECKS = {
    "counts_reconcile": "Every uid and segment that came in was kept, or dropped with a reason.",
    "no_empty_split": "Every split has rows.",
    "invalid_fraction": "No bundle has more invalid uids and manifest lines than `max_invalid_fraction`.",
    "shards_present": "The shard of every part is in the store, at its full size.",
    "failed_parts": "No part failed. More than `max_failed_parts` stop the release.",
    "leakage": "No training row shares a uid, content, family or, under `leakage_by`, sound with a held-out split.",
}


class IndexConfig(dg.Config):
    allow_removed: bool = Field(False, description="Publish although uids or texts of the last release have vanished.")
    end_rollback: bool = Field(False, description="End the rollback that holds this dataset, and so publish again.")
    build_parts: bool = Field(True, description="First build the parts that are missing. If off, wait for them.")
    publish: bool = Field(True, description="If off, only show the store's newest release.")
    workers: int = Field(1, description="Worker processes that make the keys for `similar`. Keep to 1 under Celery.")


def index_asset(scope: Scope, defined: Project, name: str) -> dg.AssetsDefinition:
    spec = scope.specs[name, INDEX]
    checks = [
        dg.AssetCheckSpec(each, asset=spec.key, description=_CHECKS.get(each)) for each in check_names(defined, name)
    ]

    @dg.multi_asset(name=scope.name(name, INDEX), specs=[spec], check_specs=checks, can_subset=True)
    def index(context: dg.AssetExecutionContext, config: IndexConfig) -> Events:
        unreported = set(context.selected_asset_check_keys)
        try:
            with step_context(context, scope, (BlockedError, ConfigError)) as project:
                for event in _IndexRun(context, scope, project, name).events(config):
                    if isinstance(event, dg.AssetCheckResult):
                        unreported.discard(dg.AssetCheckKey(spec.key, str(event.check_name)))
                    yield event
        except dg.Failure as failure:
            yield from (_not_evaluated(key, str(failure.description)) for key in sorted(unreported))
            raise

    return index


class _IndexRun:
    def __init__(self, context: dg.AssetExecutionContext, scope: Scope, project: Project, name: str) -> None:
        self._context, self._scope, self._project, self._name = context, scope, project, name
        self._store = project.store

    def events(self, config: IndexConfig) -> Events:
        if config.end_rollback and end_rollback(self._store, self._name):
            self._context.log.info("Ended the rollback.")
        if not self._context.selected_asset_keys:
            yield from self._check(config)
        elif config.publish:
            yield from self._publish(config)
        else:
            with lease(self._store, "Dagster run"):
                yield from self._show_newest()

    def _check(self, config: IndexConfig) -> Events:
        """Evaluate the checks on today's parts and settings, and publish nothing."""
        with lease(self._store, "Dagster run"):
            selection = Planner(self._project).dataset(self._name)
            try:
                newest = newest_release(self._store, self._name)
                draft = pass_gates(selection, newest, allow_removed=config.allow_removed)
                checks, leaks = draft.checks, draft.first_leaks()
            except BlockedError as error:
                checks, leaks = error.checks, error.leaks
        yield from _check_results(self._context, selection, checks, leaks)

    def _publish(self, config: IndexConfig) -> Events:
        with lease(self._store, "Dagster run"):
            selection = Planner(self._project).dataset(self._name)
        runner = self._build_missing(selection, config)  # Under no lease of ours, which a takedown would wait for.

        with lease(self._store, "Dagster run") as lease_handle:
            selection = Planner(self._project, workers=max(config.workers, 1)).dataset(self._name)
            for part in selection.stale_parts:
                part.error = runner.report.causes.get((part.bundle, part.part.key))
            if not config.build_parts and selection.unfinished and not hold_on(self._store, self._name):
                self._context.log.info(f"Nothing is published yet: waiting for {'; '.join(selection.unfinished)}.")
                yield from self._show_newest()
                return
            try:
                published = publish(selection, lease_handle, allow_removed=config.allow_removed)
            except BlockedError as error:
                yield from _check_results(self._context, selection, error.checks, error.leaks)
                raise
            for warning in published.release.warnings if published.is_new else ():
                self._context.log.warning(printable(warning))
            if published.hold:
                self._context.log.warning(printable(f"{self._name}: {published.hold.reason}"))
                yield self._result(published.release, published=published.is_new, held=published.hold.reason)
            else:
                yield self._result(published.release, published=published.is_new, inputs=self._inputs_of(selection))
            leaks = stored_leaks(self._store, published.contents)
            yield from _check_results(self._context, selection, published.contents.checks, leaks)

    def _inputs_of(self, selection: Selection) -> str:
        """Fingerprint the inputs bundle by bundle, as the sensor does."""
        plans = selection.plans.items()
        return inputs_version({name: selection_from(self._project, self._name, plan).inputs() for name, plan in plans})

    def _build_missing(self, selection: Selection, config: IndexConfig) -> Runner:
        """Run the parts that are not built, or not shown so. Damaged ones always: no listing tells of those."""
        instance = self._context.instance
        runner = Runner(instance, self._scope, self._context.log.info, parent=self._context.run)
        for bundle, parts in selection.parts.items():
            due = {part.part.key for part in parts if part.redo}
            if not (due or config.build_parts):
                continue
            if (bundle, "shard") not in self._scope.specs:
                raise PrepError(f"The bundle {bundle!r} is newer than the definitions. Reload them.")
            plan = selection.plans[bundle]
            order = register(instance, self._scope.partitions(bundle), list(plan.parts))
            status = PartitionStatus.of(instance, self._scope, plan)
            if config.build_parts:
                due |= {part.part.key for part in parts if part.state in ("stale", "built")} - status.green
                due |= {part.part.key for part in parts if part.state == "failed"} - status.red
            runner.build(bundle, spans(order, due, status.green))
        for error in runner.report.errors:
            raise error
        return runner

    def _show_newest(self) -> Events:
        if newest := newest_release(self._store, self._name):
            yield self._result(newest, published=False)

    def _result(self, release: Release, **more: Any) -> dg.MaterializeResult[None]:
        entries = metadata.of_release(self._store, release, self._store.contents(release))
        entries["data card"] = dg.MetadataValue.path(str(publish_report(self._store, release)))
        return dg.MaterializeResult(data_version=dg.DataVersion(release.contents.hash), metadata=entries | more)


def export_asset(scope: Scope, name: str) -> dg.AssetsDefinition:
    @dg.multi_asset(name=scope.name(name, EXPORT), specs=[scope.specs[name, EXPORT]])
    def export(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        with step_context(context, scope) as project, lease(project.store, "Dagster run"):
            if not (path := project.dataset(name).export):
                raise PrepError(f"{name!r} no longer has an `export`. Reload the definitions.")
            release, target = project.release(name), project.locate(path)
            warnings: list[str] = []
            written = export_release(
                project.store, name, target, format=project.dataset(name).export_format, warn=warnings.append
            )
        entries: metadata.Metadata = {"release": release.number, "path": str(target), "written": written}
        for warning in warnings:
            context.log.warning(one_line(warning))
        if warnings:
            entries["warnings"] = "\n".join(map(one_line, warnings))
        return dg.MaterializeResult(data_version=dg.DataVersion(release.contents.hash), metadata=entries)

    return export


def check_names(project: Project, dataset: str) -> list[str]:
    own = (name for bundle in project.bundles_of(dataset) for name in project.bundles[bundle].check_names)
    return list(dict.fromkeys([*_CHECKS, *own]))


def _check_results(
    context: dg.AssetExecutionContext, selection: Selection, checks: Sequence[Check], leaks: Sequence[dict[str, Any]]
) -> Iterator[dg.AssetCheckResult]:
    """Yield a result for each selected check. A kind runs its own once for each bundle."""
    gate = gates.failed_parts(selection)
    unbuilt = [f"{part.name}: {part.error or 'not built'}" for part in selection.all_parts if part.state != "built"]
    unbuilt += [f"{bundle} part {part}: absent" for bundle, part in selection.absent]
    lost = [part.name for part in selection.all_parts if part.redo and part.state != "built"]
    checks = [
        *(check for check in checks if check.name != gate.name),
        Check(gate.name, not unbuilt, abbreviate(unbuilt) or "no part failed"),
        Check("shards_present", not lost, f"missing or cut short: {abbreviate(lost)}" if lost else "all are there"),
    ]
    only_warns = {"leakage": selection.config.leakage != "fail", gate.name: gate.passed}
    for key in sorted(context.selected_asset_check_keys):
        if not (found := [check for check in checks if check.name == key.name]):
            yield _not_evaluated(key, "another check stopped the index first")
            continue
        entries = {"detail": printable("\n".join(check.detail for check in found))}
        if key.name == "leakage" and leaks:
            entries["rows"] = metadata.table(leaks)
        yield dg.AssetCheckResult(
            check_name=key.name,
            asset_key=key.asset_key,
            passed=all(check.passed for check in found),
            severity=dg.AssetCheckSeverity.WARN if only_warns.get(key.name) else dg.AssetCheckSeverity.ERROR,
            metadata=entries,
        )


def _not_evaluated(key: dg.AssetCheckKey, cause: str) -> dg.AssetCheckResult:
    """Report a check that did not run as a warning. With no result it would be red, and a pass would be untrue."""
    return dg.AssetCheckResult(
        check_name=key.name,
        asset_key=key.asset_key,
        passed=False,
        severity=dg.AssetCheckSeverity.WARN,
        description="Not evaluated.",
        metadata={"detail": printable(f"not evaluated: {cause}")},
    )
