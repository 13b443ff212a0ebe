"""The files that make a project's folder a Dagster deployment."""

from pathlib import Path


def write_dagster_files(config: Path) -> list[Path]:
    """Write `workspace.yaml` and `dagster.yaml` beside `config`, unless they exist. Returns those written."""
    return []
