"""Dagster as the commands use it: runs in this process, or handed to the deployment that shares its home."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import dagster as dg

from prep_assets.backends import LocalLocation
from prep_assets.config.project import Project
from prep_assets.config.ranges import describe
from prep_assets.defs import backfill, internals
from prep_assets.defs.backfill import BackfillConfig
from prep_assets.defs.dev_lock import DevLock
from prep_assets.defs.factory import make_scope
from prep_assets.defs.runner import Runner
from prep_assets.defs.runs import BACKFILL_TAG, errors_of, unfinished_runs
from prep_assets.defs.scope import keep_bundle_list
from prep_assets.errors import ConfigError, PrepError
from prep_assets.inputs.yaml import read_yaml, with_entries
from prep_assets.scaffold.project_files import WORKSPACE, instance_settings

HOME_VARIABLE = "DAGSTER_HOME"


class Home:
    """Where Dagster keeps a project's history: $DAGSTER_HOME if that is set, and otherwise `.dagster` in its folder."""

    def __init__(self, config: Path) -> None:
        self._settings, self._folder = config.with_name("dagster.yaml"), config.with_name(".dagster")
        self.path = Path(os.environ.get(HOME_VARIABLE) or self._folder).expanduser().absolute()
        self.is_shared = self.path != self._folder
        self.workspace = self._folder / "workspace.yaml"
        self.dev_lock = DevLock(self._folder / "dev.lock")

    def prepare(self) -> None:
        """Copy the project's settings into the home, since Dagster reads them nowhere else."""
        if self.is_shared and not self.path.is_dir():
            raise ConfigError(f"${HOME_VARIABLE} is {self.path}, which is not a folder. Create it, or unset that.")
        settings = str(self.path / "dagster.yaml")
        if not self.is_shared and not fnmatchcase(settings, settings):
            raise ConfigError(
                f"Dagster takes the brackets in {self.path.parent} for a pattern, and would miss its settings there. "
                "Rename the folder, or use `prep-assets build`."
            )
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


_LAUNCH_LIMIT_S = 300


class Session:
    def __init__(self, project: Project, home: Home, runner: Runner) -> None:
        self._project, self._home, self._runner = project, home, runner
        self._instance, self._scope, self.report = runner.instance, runner.scope, runner.report
        self.publish = runner.publish

    def has_deployment(self) -> bool:
        return self._home.dev_lock.is_held() or (self._home.is_shared and internals.daemon_is_running(self._instance))

    def build(self, config: BackfillConfig, workers: int) -> None:
        """Run a backfill in this process."""
        planned = backfill.plan_backfill(self._instance, self._scope, self._project, config)
        self._note_absent(config.bundle, planned.absent)
        self._runner.build(config.bundle, planned.spans, force=config.force, workers=workers)

    def hand_over(self, config: BackfillConfig) -> None:
        """Have the deployment run a backfill, and wait for it."""
        job = self._scope.definitions.resolve_job_def(self._scope.name(backfill.JOB))
        asking = self._runner.execute(job, asdict(config), {}, None)
        if not (chosen := backfill.chosen_by(self._instance, asking.run_id)):
            raise errors_of(self._instance, asking)[0]
        self._note_absent(config.bundle, json.loads(chosen["absent"]))
        if chosen["built by"] == backfill.IN_STEP:
            self._runner.read_parts(config.bundle, asking, explained=bool(json.loads(chosen["absent"])))
        tags = {BACKFILL_TAG: asking.run_id}
        self.report.deployment = True
        self._wait_for(asking.run_id, tags)
        for run in self._instance.get_runs(dg.RunsFilter(tags=tags), ascending=True):
            self._runner.read_parts(config.bundle, run)

    def _wait_for(self, run_id: str, tags: dict[str, str]) -> None:
        deadline, last_count = time.monotonic() + _LAUNCH_LIMIT_S, None
        while True:
            is_pending = run_id in backfill.pending(self._instance, self._scope)
            count = len(unfinished_runs(self._instance, tags))
            if not (is_pending or count):
                return
            if not self.has_deployment() or (not count and time.monotonic() > deadline):
                internals.tag_run(self._instance, run_id, {backfill.PENDING_TAG: ""})
                raise PrepError("The deployment, or its `launch_backfills` sensor, has stopped. Run this again.")
            if last_count is None:
                self._runner.show_progress("Handed to the running deployment, which carries on if this is stopped.")
            elif count != last_count:
                self._runner.show_progress(f"Runs left: {count:,}")
            last_count = count
            time.sleep(1)

    def _note_absent(self, bundle: str, absent: list[str]) -> None:
        if absent:
            self.report.parts |= {(bundle, part): "failed" for part in absent}
            self.report.causes[bundle, describe(absent)] = backfill.ABSENT


@contextmanager
def open_session(project: Project, show_progress: Callable[[str], None]) -> Iterator[Session]:
    """Make the project's home and list of bundles ready."""
    home = Home(project.path)
    home.prepare()
    keep_bundle_list(project)
    try:
        instance = dg.DagsterInstance.from_config(str(home.path))
    except dg.DagsterInvalidConfigError as error:
        raise ConfigError(*f"{error} Fix dagster.yaml.".split("\n")) from error
    scope = make_scope(project.path, is_guest=False)
    internals.place_runs(instance)
    with instance:
        yield Session(project, home, Runner(instance, scope, show_progress))
