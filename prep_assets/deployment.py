"""The files that make a project's folder a Dagster deployment, and the home that `demo`, `dev` and `backfill` share."""

import fcntl
import os
from pathlib import Path
from typing import IO

import yaml

from prep_assets.errors import ConfigError
from prep_assets.inputs.yaml import YamlFile
from prep_assets.processes import default_workers
from prep_assets.storage import LocalLocation

HOME_VARIABLE = "DAGSTER_HOME"

WORKSPACE = """\
# The definitions follow $PREP_ASSETS_CONFIG, or else ./prep.yaml, or else ./demo/prep.yaml.
load_from:
  - python_module:
      module_name: prep_assets.defs.location
      location_name: prep_assets
"""

_INSTANCE = """\
concurrency:
  runs:
    max_concurrent_runs: {runs}  # A run keeps one core busy.

# A run whose process died starts again. Storage errors are retried inside a run, and bad data never is.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

# This ends a hung run. The parts that it finished stay built.
run_monitoring:
  enabled: true
  poll_interval_seconds: 15
  max_runtime_seconds: 3600

retention:
  sensor:
    purge_after_days:
      skipped: 2

# Runs report through events, so there is no output to capture.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

telemetry:
  enabled: false
nux:
  enabled: false
"""


def instance_settings(runs: int | None = None) -> str:
    """The text of `dagster.yaml`, by default for this machine."""
    return _INSTANCE.format(runs=runs or default_workers())


def write_dagster_files(config: Path) -> list[Path]:
    """Write `workspace.yaml` and `dagster.yaml` beside `config`, unless they exist. Returns those written."""
    texts = {config.with_name("workspace.yaml"): WORKSPACE, config.with_name("dagster.yaml"): instance_settings()}
    absent = [path for path in texts if not os.path.lexists(path)]
    for path in absent:
        LocalLocation(str(path.absolute())).write(texts[path].encode())
    return absent


class Home:
    """Where Dagster keeps a project's history: $DAGSTER_HOME if that is set, and otherwise `.dagster` in its folder."""

    def __init__(self, config: Path) -> None:
        self._settings, self._folder = config.with_name("dagster.yaml"), config.with_name(".dagster")
        self.path = Path(os.environ.get(HOME_VARIABLE) or self._folder).expanduser().absolute()
        self.is_shared = self.path != self._folder
        self.workspace = self._folder / "workspace.yaml"

    def prepare(self) -> None:
        """Dagster reads no settings but those in its home, so the project's are copied there."""
        if self.is_shared and not self.path.is_dir():
            raise ConfigError(f"${HOME_VARIABLE} is {self.path}, which is not a folder. Create it, or unset that.")
        folder = LocalLocation(str(self._folder))
        (folder / ".gitignore").write(b"*\n")
        (folder / self.workspace.name).write(WORKSPACE.encode())
        if not self.is_shared:
            heading = f"# Made from ../{self._settings.name} by each command. Edit that one.\n"
            (folder / "dagster.yaml").write((heading + yaml.safe_dump(self._own_settings())).encode())

    def _own_settings(self) -> dict[str, object]:
        text = self._settings.read_bytes() if self._settings.is_file() else instance_settings().encode()
        YamlFile.parse(text, str(self._settings))  # For its messages. The values must be as Dagster would read them.
        settings = yaml.safe_load(text) or {}
        if not isinstance(settings, dict):
            raise ConfigError(f"{self._settings} must hold Dagster's settings as `key: value`. Mend it, or remove it.")
        if not any(str(key).endswith("storage") for key in settings.keys() - {"local_artifact_storage"}):
            event_log = {"module": "prep_assets.defs.event_log", "class": "PooledEventLog"}
            settings["event_log_storage"] = {**event_log, "config": {"base_dir": str(self.path / "events")}}
        return settings

    def is_claimed(self) -> bool:
        if lock := self.claim(fcntl.LOCK_SH):
            lock.close()
        return lock is None

    def claim(self, mode: int = fcntl.LOCK_EX) -> IO[str] | None:
        """The lock that `dev` holds for as long as the file is open, or None if it is taken."""
        lock = (self._folder / "dev.lock").open("w")
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock
