"""A dataset's assets: its index, which publishes a release and carries the checks, and its export."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import dagster as dg

from prep_assets.build.plan import BundlePlan, PartPlan
from prep_assets.defs import metadata
from prep_assets.defs.checks import check_results, check_specs, checks_of, shards_present
from prep_assets.defs.names import EXPORT, INDEX, asset_key, identifier
from prep_assets.defs.resources import ProjectResource
from prep_assets.defs.steps import RETRIES, working
from prep_assets.errors import BlockedError, PrepError
from prep_assets.format import VERSION
from prep_assets.hashing import fingerprint
from prep_assets.inputs.json import printable
from prep_assets.leases import Held
from prep_assets.pipeline import make_plan
from prep_assets.project import Project
from prep_assets.ranges import describe
from prep_assets.release.export import export_release
from prep_assets.release.publish import publish
from prep_assets.release.selection import INDEX_VERSION, Selection
from prep_assets.upkeep.report import publish_report

IF_READY_TAG = ".dagster/prep_assets.if_ready"
"""On a run that should do nothing, rather than fail, if a part has started to land since it was asked for."""

Events = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


def share_of(project: Project, dataset: str, plan: BundlePlan) -> Selection:
    """What a dataset takes from one bundle. The sensor has time for only so many bundles in a tick."""
    name = plan.kind.name
    return Selection(replace(project, bundles={name: plan.kind}), dataset, {name: plan})


def inputs_version(shares: Mapping[str, str]) -> str:
    """What the index depends on, from the `inputs` of each bundle's share."""
    return fingerprint(shares)


def unfinished(selection: Selection) -> list[str]:
    """The parts that have yet to land or be built, told by bundle."""
    keys = {
        name: [plan.part.key for plan in plans if plan.state in ("stale", "incomplete")]
        + [key for bundle, key in selection.absent if bundle == name]
        for name, plans in selection.parts.items()
    }
    return [f"{name} part {describe(waiting)}" for name, waiting in keys.items() if waiting]


def index_asset(defined: Project, name: str) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        asset_key(name, INDEX),
        deps=[asset_key(bundle, "shard") for bundle in defined.bundles_of(name)],
        description="The dataset's rows, curated, checked and published as a numbered release.",
        group_name=identifier(name),
        code_version=INDEX_VERSION,
        metadata={"dataset": name},
        skippable=True,
    )

    @dg.multi_asset(
        name=f"{identifier(name)}_{INDEX}",
        specs=[spec],
        check_specs=check_specs(defined, name),
        can_subset=True,
        retry_policy=RETRIES,
    )
    def index(context: dg.AssetExecutionContext, prep: ProjectResource) -> Events:
        with working(context, prep) as (project, held):
            if context.selected_asset_keys:
                yield from _publish(context, project, name, held)
            else:
                contents = project.store.contents(project.release(name))
                yield from check_results(context, checks_of(project.store, contents))

    return index


def _publish(context: dg.AssetExecutionContext, project: Project, name: str, held: Held) -> Events:
    plan = make_plan(project, [name])
    for error in plan.errors.values():
        raise error
    selection = plan.datasets[name]
    if damaged := [part for part in plan.parts if part.redo]:
        yield from check_results(context, [shards_present((part.bundle, part.part.key) for part in damaged)])
        raise _forget(project, damaged)
    if IF_READY_TAG in context.run.tags and (waiting := unfinished(selection)):
        context.log.info(f"Nothing is published yet: waiting for {'; '.join(waiting)}.")
        return
    try:
        published = publish(selection, held)
    except BlockedError as error:
        yield from check_results(context, error.checks, blocked=True)
        raise
    release, contents = published.release, published.contents
    for warning in release.warnings if published.is_new else ():
        context.log.warning(printable(warning))
    shares = {bundle: share_of(project, name, each).inputs() for bundle, each in plan.bundles.items()}
    facts = metadata.of_release(project.store, release, contents)
    facts["data card"] = dg.MetadataValue.path(str(publish_report(project.store, release)))
    facts |= {"published": published.is_new, "inputs": inputs_version(shares)}
    yield dg.MaterializeResult(data_version=dg.DataVersion(release.contents.hash), metadata=facts)
    yield from check_results(context, checks_of(project.store, contents))


def _forget(project: Project, damaged: list[PartPlan]) -> PrepError:
    """Listings show these parts as built. Without their records they are stale, and the sensor builds them again."""
    for part in damaged:
        if part.stored:
            (project.store.root / part.stored).delete()
    first = damaged[0]
    return PrepError(
        f"{len(damaged):,} parts must be built again, such as {first.bundle} part {first.part.key}: {first.redo}. "
        "The sensor does that, and so does `prep-assets backfill BUNDLE --missing`."
    )


def export_asset(name: str) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        asset_key(name, EXPORT),
        deps=[asset_key(name, INDEX)],
        description="The newest release, as the files that existing trainers read.",
        group_name=identifier(name),
        code_version=str(VERSION),
        metadata={"dataset": name},
    )

    @dg.multi_asset(name=f"{identifier(name)}_{EXPORT}", specs=[spec], retry_policy=RETRIES)
    def export(context: dg.AssetExecutionContext, prep: ProjectResource) -> dg.MaterializeResult[None]:
        with working(context, prep) as (project, _):
            if not (path := project.dataset(name).export):
                raise PrepError(f"{name!r} no longer has an `export`. Reload the definitions.")
            release, target = project.release(name), project.locate(path)
            written = export_release(project.store, name, target)
        facts: metadata.Metadata = {"release": release.number, "path": str(target), "written": written}
        return dg.MaterializeResult(data_version=dg.DataVersion(release.contents.hash), metadata=facts)

    return export
