"""Dagster definitions: the only package that imports Dagster. Start reading at `factory`.

The store is the truth and Dagster shows it: nothing here needs Dagster's history to decide what to build.
"""

from prep_assets.defs.factory import PrepAssetsComponent, build_defs

__all__ = ["PrepAssetsComponent", "build_defs"]
