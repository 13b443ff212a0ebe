"""The Dagster home that `demo`, `dev` and `backfill` share."""

import fcntl
import os
from pathlib import Path
from typing import IO

from prep_assets.backends import LocalLocation
from prep_assets.errors import ConfigError
from prep_assets.inputs.yaml import read_yaml, with_entries
from prep_assets.scaffold.dagster_files import WORKSPACE, instance_settings

HOME_VARIABLE = "DAGSTER_HOME"


class Home:
    """Where Dagster keeps a project's history: $DAGSTER_HOME if that is set, and otherwise `.dagster` in its folder."""

    def __init__(self, config: Path) -> None:
        self._settings, self._folder = config.with_name("dagster.yaml"), config.with_name(".dagster")
        self.path = Path(os.environ.get(HOME_VARIABLE) or self._folder).expanduser().absolute()
        self.is_shared = self.path != self._folder
        self.workspace = self._folder / "workspace.yaml"

    def prepare(self) -> None:
        """Copy the project's settings into the home, since Dagster reads them nowhere else."""
        if self.is_shared and not self.path.is_dir():
            raise ConfigError(f"${HOME_VARIABLE} is {self.path}, which is not a folder. Create it, or unset that.")
        folder = LocalLocation(str(self._folder))
        (folder / ".gitignore").write(b"*\n")
        (folder / self.workspace.name).write(WORKSPACE.encode())
        if not self.is_shared:
            heading = f"# Made from ../{self._settings.name} by each command. Edit that one.\n"
            (folder / "dagster.yaml").write((heading + self._own_settings()).encode())

    def _own_settings(self) -> str:
        """Return the project's `dagster.yaml`, with our event log and compute logs unless it chooses its own."""
        text = self._settings.read_bytes() if self._settings.is_file() else instance_settings().encode()
        given, _ = read_yaml(text, str(self._settings))
        added = {}
        if not any(key.endswith("storage") for key in given.keys() - {"local_artifact_storage"}):
            added["event_log_storage"] = self._component("PooledEventLog", "events")
        if "compute_logs" not in given:
            added["compute_logs"] = self._component("QuietComputeLogs", "storage")
        return with_entries(text, str(self._settings), added)

    def _component(self, name: str, folder: str) -> dict[str, object]:
        return {"module": "prep_assets.defs.internals", "class": name, "config": {"base_dir": str(self.path / folder)}}

    def is_claimed(self) -> bool:
        if lock := self.claim(fcntl.LOCK_SH):
            lock.close()
        return lock is None

    def claim(self, mode: int = fcntl.LOCK_EX) -> IO[str] | None:
        """Take the lock that `dev` holds for as long as the file is open. Returns None if it is taken."""
        lock = (self._folder / "dev.lock").open("w")
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock
