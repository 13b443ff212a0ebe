"""The asset checks on an index. The engine runs the checks and stops a release; these show what it found."""

from collections.abc import Iterable, Iterator

import dagster as dg

from prep_assets.defs.names import INDEX, asset_key
from prep_assets.errors import some
from prep_assets.format import Check, Contents
from prep_assets.inputs.json import printable
from prep_assets.project import Project
from prep_assets.ranges import describe
from prep_assets.store import Store

_DESCRIPTIONS = {
    "counts_reconcile": "Every uid and segment that came in was kept, or dropped with a reason.",
    "no_empty_split": "Every split has rows.",
    "invalid_fraction": "No bundle has more invalid uids than `max_invalid_fraction`.",
    "shards_present": "Every shard of the release is in the store, at its full size.",
    "failed_parts": "No part failed. More than `max_failed_parts` stop the release.",
    "leakage": "No training row shares a uid, content or family with a held-out split.",
}
_TOLERATED = ("leakage", "failed_parts")


def check_names(project: Project, dataset: str) -> list[str]:
    own = (name for bundle in project.bundles_of(dataset) for name in project.bundles[bundle].check_names)
    return list(dict.fromkeys([*_DESCRIPTIONS, *own]))


def check_specs(project: Project, dataset: str) -> list[dg.AssetCheckSpec]:
    key = asset_key(dataset, INDEX)
    return [
        dg.AssetCheckSpec(name, asset=key, description=_DESCRIPTIONS.get(name))
        for name in check_names(project, dataset)
    ]


def checks_of(store: Store, contents: Contents) -> list[Check]:
    """Those that a release recorded, and those that it need not: they follow from it, or may change afterwards."""
    present = store.files_in({file.path.rpartition("/")[0] for shard in contents.shards for file in shard.files})
    lost = [(shard.bundle, shard.part) for shard in contents.shards if not present.issuperset(shard.files)]
    failed = [f"{name} part {describe(bundle.failed)}" for name, bundle in contents.bundles.items() if bundle.failed]
    told = f"left out: {'; '.join(failed)}" if failed else "no part failed"
    return [*contents.checks, shards_present(lost), Check("failed_parts", not failed, told)]


def shards_present(lost: Iterable[tuple[str, str]]) -> Check:
    parts = [f"{bundle} part {part}" for bundle, part in lost]
    return Check("shards_present", not parts, f"missing or cut short: {some(parts)}" if parts else "all are there")


def check_results(
    context: dg.AssetExecutionContext, checks: list[Check], *, blocked: bool = False
) -> Iterator[dg.AssetCheckResult]:
    """One result for each selected check that ran. A kind runs its own once for each bundle."""
    for key in sorted(context.selected_asset_check_keys):
        if found := [check for check in checks if check.name == key.name]:
            tolerated = key.name in _TOLERATED and not blocked
            yield dg.AssetCheckResult(
                check_name=key.name,
                asset_key=key.asset_key,
                passed=all(check.passed for check in found),
                severity=dg.AssetCheckSeverity.WARN if tolerated else dg.AssetCheckSeverity.ERROR,
                metadata={"detail": printable("\n".join(check.detail for check in found))},
            )
