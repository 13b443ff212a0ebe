"""Takedowns and rollbacks are edits: releases that indexing today's parts would not give, and that builds leave be.

Builds keep an edit until the content of the inputs or the settings changes. To tell, the edit records what was current
when it was made: a `settings_hash`, and the shards of the parts as its `source_snapshot`. A takedown cuts its uids out
of the snapshot too.
"""

from collections.abc import Mapping
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from prep_assets.config.project import Project
from prep_assets.engine.plan import PartPlan
from prep_assets.engine.selection import Selection
from prep_assets.engine.takedowns import Takedowns, configured_bundles, released_bundles
from prep_assets.errors import CorruptError, MissingError
from prep_assets.export.writer import export_release
from prep_assets.kinds import kind_named
from prep_assets.release.commit import commit, now, put_contents
from prep_assets.store.exclusions import Exclusions
from prep_assets.store.format import (
    BundleId,
    BundleSummary,
    Contents,
    File,
    PartRecord,
    Release,
    Shard,
    Tally,
)
from prep_assets.store.leases import LeaseHandle, lease
from prep_assets.takedown.excise import Shortcuts, hold_the_same, without


def record_inputs(selection: Selection, release: Release) -> Release:
    """Make `release` an edit that answers today's inputs. A part that is stale counts as it was last built."""
    store, shards, bundles = selection.project.store, [], {}
    published = _published_parts(selection) if selection.stale_parts else {}

    def last_built(plan: PartPlan) -> tuple[Shard, dict[str, File]] | None:
        record = plan.record
        if plan.state == "stale":
            record = store.load_or_none(plan.previous, PartRecord) if plan.previous else None
            if not record:  # A purge removes records.
                return published.get((plan.bundle, plan.part.key))
        return (record.shard, record.tables) if record and record.shard else None

    for name, plans in selection.parts.items():
        found = {plan.part.key: last_built(plan) for plan in plans}
        built = {key: version for key, version in found.items() if version}
        shards += [shard for shard, _ in built.values()]
        failed = [plan.part.key for plan in plans if plan.part.key not in built and plan.state != "stale"]
        failed += [key for bundle, key in selection.absent if bundle == name]
        stages = {key: tables for key, (_, tables) in built.items()}
        bundles[name] = BundleSummary(stages, failed, Tally(), Tally(), {}, {})
    kind = selection.plans[next(iter(bundles))].kind.options.kind
    snapshot = put_contents(store, selection.name, Contents(kind, {}, shards, {}, [], bundles, [], [], []))
    return replace(
        release, inputs=selection.inputs(), settings_hash=selection.settings_hash(), source_snapshot=snapshot
    )


def _published_parts(selection: Selection) -> dict[tuple[str, str], tuple[Shard, dict[str, File]]]:
    store = selection.project.store
    try:
        newest = store.with_noted_inputs(store.release(selection.name))
        parts = store.contents_in(newest.source_snapshot or newest.contents)
    except (MissingError, CorruptError):
        return {}
    return {(each.bundle, each.part): (each, parts.bundles[each.bundle].parts[each.part]) for each in parts.shards}


def infer_inputs(selection: Selection, newest: Release) -> Release:
    """Work out what a release in format 1 answers, which did not record it: today's parts, or else the last build's."""
    if selection.is_up_to_date(newest):
        return record_inputs(selection, newest)
    own = [each for each in selection.project.store.releases() if each.dataset == newest.dataset]
    built = next((each for each in reversed(own) if each.rollback_to is None), None)
    if not built or not selection.has_settings(built.settings):
        return newest
    others = (entry for name in selection.parts for entry in selection.plans[name].survey.index_inputs.values())
    if any(entry.modified >= datetime.fromisoformat(built.created).timestamp() for entry in others):
        return newest
    return replace(newest, settings_hash=selection.settings_hash(), source_snapshot=built.contents)


def is_current(selection: Selection, edit: Release) -> bool:
    """Say whether today's parts and settings have the content that they had when an edit was made."""
    if not edit.source_snapshot or edit.settings_hash != selection.settings_hash():
        return False
    store, created = selection.project.store, datetime.fromisoformat(edit.created).timestamp()
    today = {(plan.bundle, plan.part.key): plan.record and plan.record.shard for plan in selection.all_parts}
    unbuilt = {place for place, shard in today.items() if not shard} | set(selection.absent)
    try:
        snapshot = store.contents_in(edit.source_snapshot)
        then, main = (
            {(each.bundle, each.part): each for each in snapshot.shards},
            kind_named(snapshot.kind).arrays_stored[0],
        )
        failed = {(name, key) for name, summary in snapshot.bundles.items() for key in summary.failed}

        def is_unchanged(shard: Shard) -> bool:
            bundle = selection.plans[shard.bundle]
            answered = then[shard.bundle, shard.part]
            versions = chain([shard], bundle.before_upgrade(bundle.parts[shard.part], created))
            return any(hold_the_same(store, answered, each, main, bundle.excluded) for each in versions)

        same_parts = (today.keys() - unbuilt, unbuilt) == (set(then), failed)
        return same_parts and all(is_unchanged(shard) for shard in today.values() if shard)
    except (MissingError, CorruptError):
        return False


def republish(
    project: Project, takedowns: Takedowns, edit: Release, lease_handle: LeaseHandle, shortcuts: Shortcuts | None = None
) -> tuple[Release, bool]:
    """Publish a release's contents again, less every uid that has been taken down. Also says whether that is new."""
    store = project.store

    def excise(file: File, before: Contents, excluded: Mapping[str, Exclusions]) -> tuple[Contents, File]:
        after = without(store, edit.dataset, before, excluded, shortcuts)
        return after, file if after == before else put_contents(store, edit.dataset, after)

    before, excluded = store.contents(edit), takedowns.excluded_from(edit)
    after, file = excise(edit.contents, before, excluded)
    snapshot = edit.source_snapshot
    if snapshot == edit.contents:
        snapshot = file
    elif snapshot:
        try:
            parts, known = store.contents_in(snapshot), released_bundles(edit) | configured_bundles(project)
            theirs = {name: takedowns.excluded(known.get(name, BundleId(name, "", ""))) for name in parts.bundles}
            _, snapshot = excise(snapshot, parts, theirs)
        except (MissingError, CorruptError):  # Builds then keep the edit only while no input is touched.
            snapshot = None
    emptied = [f"a takedown emptied the split {name!r}" for name in before.splits if name not in after.splits]
    wanted = replace(edit, created=now(), contents=file, source_snapshot=snapshot, warnings=edit.warnings + emptied)
    release, is_new = commit(store, wanted, lease_handle)
    takedowns.refresh()
    since = takedowns.excluded_from(edit)
    if any(since[name].version != excluded[name].version for name in excluded):
        return catch_up(project, takedowns, edit.dataset), True
    return release, is_new


def catch_up(project: Project, takedowns: Takedowns, dataset: str) -> Release:
    """Cut from the newest release what was taken down while its writer stalled at its last step."""
    with lease(project.store, "build") as lease_handle:
        takedowns.refresh()
        newest = project.store.with_noted_inputs(project.store.release(dataset))
        return republish(project, takedowns, as_takedown(newest), lease_handle)[0]


def as_takedown(release: Release) -> Release:
    """Make a release the start of a takedown. The contents of a build are their own snapshot."""
    return replace(release, action="takedown", source_snapshot=release.source_snapshot or release.contents)


def refresh_export(project: Project, dataset: str, workers: int | None = None) -> bool:
    """Bring the export that the settings name up to date with an edit, and say whether it changed."""
    config = project.config.datasets.get(dataset)
    if not config or not config.export:
        return False
    target = project.locate(config.export)
    return export_release(project.store, dataset, target, format=config.export_format, workers=workers)
