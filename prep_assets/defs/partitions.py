"""Keeps a bundle's partitions in step with its parts, and covers a choice of parts with a few ranges.

The sensor tells whether Dagster shows what the store holds by versions that come from listings alone.

Dagster orders dynamic partitions as they were added, and reads a run's range in that order. Ranges are therefore
always cut from the order that Dagster has, and are right whatever it is; sorting only makes them fewer.
"""

import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import dagster as dg

from prep_assets.backends.retries import BRIEFLY
from prep_assets.config.project import Project
from prep_assets.defs import internals
from prep_assets.defs.scope import Scope, part_of, partition_of
from prep_assets.engine.plan import BundlePlan, PartPlan, plan_bundle
from prep_assets.engine.selection import Selection
from prep_assets.errors import PrepError
from prep_assets.store.format import PartRecord
from prep_assets.store.hashing import fingerprint

PARTS_PER_RUN = 100
_SPARE_RUNS = 4
_TIDY_S, _FIRST_LISTING_S = 3.0, 10.0
DATA_VERSION_TAG = "dagster/data_version"


def manifest_version(plan: BundlePlan) -> str:
    """Fingerprint what all parts share. If this covered the records, one edit would mark every part stale."""
    return fingerprint(plan.kind.recipe())


def data_version(part: PartPlan, record: PartRecord, stage: str, through: str) -> str:
    """Give the version of one stage of a part, in a report that goes as far as the stage `through`.

    A shard's is that of its content, so that touching a source makes nothing stale. No listing tells the content, so
    `segments` has the version by which the sensor knows which build of the shard is shown.
    """
    if stage == "shard" and record.shard:
        return fingerprint([file.hash for file in record.shard.files])
    return _listed_version(part, stage) if through == "shard" else part.key


def _listed_version(part: PartPlan, stage: str) -> str:
    return fingerprint(part.version) if stage == "segments" else part.key


def source_version(plan: BundlePlan) -> str:
    """Fingerprint what the manifest asset has to show."""
    return fingerprint([plan.manifest and plan.manifest.key, list(plan.parts), manifest_version(plan)])


def selection_from(project: Project, dataset: str, plan: BundlePlan) -> Selection:
    """Select what a dataset takes from one bundle. The sensor has time for only so many bundles in a tick."""
    name = plan.kind.name
    return Selection(replace(project, bundles={name: plan.kind}), dataset, {name: plan})


def inputs_version(by_bundle: Mapping[str, str]) -> str:
    """Fingerprint what the index depends on, from the `inputs` of each `selection_from`."""
    return fingerprint(by_bundle)


@dataclass
class PartitionStatus:
    """How Dagster shows a bundle's parts."""

    red: set[str]
    green: set[str]
    """Materialized in every stage, at the version that the store has."""

    @classmethod
    def of(cls, instance: dg.DagsterInstance, scope: Scope, plan: BundlePlan) -> "PartitionStatus":
        name, partitions = plan.kind.name, [partition_of(key) for key in plan.parts]
        definition = dg.DynamicPartitionsDefinition(name=scope.partitions(name))
        statuses = instance.get_status_by_partition(scope.key(name, "shard"), partitions, definition) or {}
        red = {part_of(key) for key, status in statuses.items() if status and status.name == "FAILED"}
        green = {key for key, part in plan.parts.items() if part.state == "built"} - red
        for stage in scope.stages(name):
            versions = internals.latest_tag_by_partition(instance, scope.key(name, stage), DATA_VERSION_TAG)
            shown = {key: versions[partition_of(key)] for key in green if partition_of(key) in versions}
            green = {key for key in shown if stage == "shard" or shown[key] == _listed_version(plan.parts[key], stage)}
        return cls(red, green)


def register(instance: dg.DagsterInstance, name: str, parts: Sequence[str], *, tidy: bool = False) -> list[str]:
    """Give each of `parts`, which are in order, a partition. Returns every part that has one, in Dagster's order.

    `tidy` also removes the partitions of vanished parts and sorts the rest, as far as a few seconds allow. That changes
    what a range means, so it is only for a bundle with no run under way. A partition's history outlives both.
    """
    wanted = [partition_of(part) for part in parts]
    known = instance.get_dynamic_partitions(name)
    if known == wanted:
        return list(parts)
    if tidy:
        remaining, present, deadline = iter(known), set(known), time.monotonic() + _TIDY_S
        # `in` consumes the iterator, so this counts the first wanted keys that Dagster already has in order.
        placed = next((number for number, key in enumerate(wanted) if key not in remaining), len(wanted))
        for key in (*present.difference(wanted), *wanted[placed:]):
            if key in present:
                if time.monotonic() > deadline:
                    break
                instance.delete_dynamic_partition(name, key)
    instance.add_dynamic_partitions(name, wanted)
    return [part_of(key) for key in instance.get_dynamic_partitions(name)]


def register_first_parts(instance: dg.DagsterInstance, scope: Scope, bundles: Collection[str]) -> None:
    """Give a project that has no partitions yet its first, without which "Materialize all" cannot be launched.

    This runs while definitions load, so it stops no load: a listing that takes long goes on in the background.
    """

    def list_bundles() -> None:
        with suppress(Exception):  # The database or the settings are away, and the sensor will say so.
            if any(instance.get_dynamic_partitions(scope.partitions(name)) for name in bundles):
                return
            project = scope.load(BRIEFLY)
            for name in bundles:
                with suppress(PrepError):
                    plan = plan_bundle(project, name, write=False, reindex=False)
                    register(instance, scope.partitions(name), list(plan.parts))

    thread = threading.Thread(target=list_bundles, daemon=True)
    thread.start()
    thread.join(_FIRST_LISTING_S)


def spans(order: Sequence[str], wanted: Collection[str], harmless: Collection[str] = ()) -> list[list[str]]:
    """Cut spans of `order`, each for one run, that cover `wanted`.

    A run takes seconds to start and a built part milliseconds to report. So where the wanted parts are scattered, the
    spans also take in those between them that are `harmless`.
    """
    exact = _spans(order, set(wanted), set())
    if len(exact) <= len(wanted) // PARTS_PER_RUN + _SPARE_RUNS:
        return exact
    return _spans(order, set(wanted), set(harmless))


def _spans(order: Sequence[str], wanted: set[str], bridges: set[str]) -> list[list[str]]:
    found: list[list[str]] = []
    start = None
    for position, part in enumerate(order):
        if part in wanted:
            if start is None or position - start >= PARTS_PER_RUN:
                start = position
                found.append([])
            found[-1] += order[start + len(found[-1]) : position + 1]
        elif part not in bridges:
            start = None
    return found
