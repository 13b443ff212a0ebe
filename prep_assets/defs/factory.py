"""Makes a project's definitions.

For each bundle:   manifest -> uids -> segments -> shard    (the last three partitioned by part)
For each dataset:  info_index -> export
"""

from pathlib import Path

import dagster as dg
from dagster_aws.s3 import S3Resource

from prep_assets.defs.backfill import backfill, launch_backfills
from prep_assets.defs.bundles import manifest_asset, stage_assets
from prep_assets.defs.datasets import export_asset, index_asset
from prep_assets.defs.resources import ProjectResource
from prep_assets.defs.sensors import reconcile_sensor


def build_defs(config: str | Path, s3: S3Resource | None = None) -> dg.Definitions:
    """The definitions for a `prep.yaml`. By default, `s3` follows the AWS_* variables and profiles."""
    # The storage layer retries, and unlike boto3 it also resumes a body that was cut off.
    resource = ProjectResource(path=str(Path(config).absolute()), s3=s3 or S3Resource(max_attempts=0))
    project = resource.load()
    assets = [make(kind) for kind in project.bundles.values() for make in (manifest_asset, stage_assets)]
    assets += [index_asset(project, name) for name in project.config.datasets]
    assets += [export_asset(name) for name, dataset in project.config.datasets.items() if dataset.export]
    return dg.Definitions(
        assets=assets,
        jobs=[backfill],
        sensors=[reconcile_sensor(project), launch_backfills],
        resources={"prep": resource},
        executor=dg.in_process_executor,  # Runs work side by side; a process for each step would only add start-up.
    )
