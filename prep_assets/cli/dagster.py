"""`backfill` and `dev`: running a project through Dagster."""

import os
import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from prep_assets.cli.app import (
    BUILD_MODULES,
    AllowRemovedOption,
    ConfigOption,
    JsonOption,
    WorkersOption,
    command,
    load_project,
    ready_workers,
)
from prep_assets.cli.help import Topic
from prep_assets.cli.output import emit, say, show_progress, warn, warn_with_list
from prep_assets.errors import ConfigError, PrepError

if TYPE_CHECKING:
    from socket import socket

    from prep_assets.config.project import Project
    from prep_assets.defs.runner import Report

_BROWSE_PORT_OFFSET = 100


@command(
    Topic.BUILD,
    "prep-assets backfill songs 100-250",
    "prep-assets backfill songs --failed",
    "prep-assets backfill songs 1-3 --force",
)
def backfill(
    bundle: Annotated[str, typer.Argument(metavar="BUNDLE", help="The bundle's name.")],
    parts: Annotated[
        str | None,
        typer.Argument(
            metavar="[RANGE]",
            help="Its parts, such as 7, 100-250, 10- or 0,5-9; or by name, id002,id010..id019. By default all. A "
            "part that a closed range or a list names, and the bundle lacks, counts as failed.",
        ),
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only the parts that failed.")] = False,
    missing: Annotated[
        bool,
        typer.Option("--missing", help="Only the parts that are not built, or that Dagster does not show as built."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Build the chosen parts again, even if they are up to date.")
    ] = False,
    allow_removed: AllowRemovedOption = False,
    jobs: WorkersOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build a range of one bundle's parts through Dagster.

    If a deployment such as `prep-assets dev` is running, the runs are handed to it, and this waits for them. The
    deployment then publishes, so --allow-removed is refused.

    Otherwise the runs execute in this command, which then publishes and exports the datasets that use the bundle. Parts
    that are up to date are only reported.
    """
    if parts is not None and not parts.strip():
        raise ConfigError("The range is empty. Write 7, 3-7 or 10-, or leave it out to mean every part.")
    ready_workers(jobs, *BUILD_MODULES)
    project = load_project(config)
    project.bundle(bundle)

    from prep_assets.backends.cores import default_workers
    from prep_assets.defs.backfill import BackfillConfig
    from prep_assets.defs.session import open_session

    earlier = {name: project.store.release_numbers(name) for name in project.config.datasets}
    wanted = BackfillConfig(bundle=bundle, parts=parts or "", failed=failed, missing=missing, force=force)
    with open_session(project, show_progress) as session:
        if session.has_deployment():
            if allow_removed:
                raise ConfigError("The running deployment publishes. Set `allow_removed` in the index's Launchpad.")
            session.hand_over(wanted)
        else:
            session.build(wanted, jobs or default_workers())
            for dataset in project.config.datasets:
                if bundle in project.bundles_of(dataset):
                    session.publish(dataset, allow_removed=allow_removed, workers=jobs or default_workers())
    report_runs(project, session.report, earlier, as_json)


def report_runs(project: "Project", report: "Report", earlier: dict[str, list[int]], as_json: bool) -> None:
    """Print what the runs did, and exit with 1 if any failed. `earlier` has each dataset's releases before them."""
    from prep_assets.cli import summary

    store = project.store
    releases = {name: store.release(name, number) for name, number in report.releases.items()}
    contents = {name: store.contents(release) for name, release in releases.items()}
    failures = [{"bundle": bundle, "part": part, "error": cause} for (bundle, part), cause in report.causes.items()]
    errors = [str(error) for error in report.errors]
    if as_json:
        datasets = {
            name: {"release": number, "exported": name in report.exported, **summary.describe_contents(contents[name])}
            for name, number in report.releases.items()
        }
        runs = {"runs": report.runs, "deployment": report.deployment, "waiting": report.waiting, "held": report.held}
        emit({**report.counts, "datasets": datasets, **runs, "failures": failures, "errors": errors})
    else:
        new = {name: contents[name] for name, each in releases.items() if each.number not in earlier.get(name, ())}
        for name, release in releases.items():
            export = project.dataset(name).export if name in report.exported and name in new else None
            summary.print_release(release, contents[name], is_new=name in new, is_held=False, export=export)
        for name, reason in report.held.items():
            say(f"{name}: {reason}")
        for name in report.waiting:
            say(f"{name} is not published yet: `prep-assets plan {shlex.quote(name)}` shows the parts that it lacks.")
        summary.print_parts(report.counts, has_results=bool(releases))
        summary.point_to_drops(new.values())
        for name, release in releases.items():
            summary.warn_of_notes(contents[name])
            for warning in release.warnings if name in new else ():
                warn_with_list(warning)
    warn(*report.warnings)
    summary.print_failures(failures, report.errors)
    if failures or errors:
        raise typer.Exit(max((error.exit_code for error in report.errors), default=1))


@command(Topic.BUILD, "prep-assets dev", "prep-assets dev --port 4000 -c demo")
def dev(
    port: Annotated[
        int, typer.Option("--port", "-p", min=1, max=65535, metavar="PORT", help="The port of Dagster's UI.")
    ] = 3000,
    browse_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            metavar="PORT",
            help=f"The port for `browse`. By default {_BROWSE_PORT_OFFSET} above --port, or the next free one.",
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Start Dagster's UI, and build new data as it lands.

    This runs Dagster's web server and daemon on 127.0.0.1, with the sensors on, and serves the page of `browse` beside
    them. Ctrl-C stops them all with their runs, and the next start carries on.

    Dagster's history is kept in .dagster beside prep.yaml, or in $DAGSTER_HOME if that is set. Deleting it rebuilds
    nothing.
    """
    from prep_assets.browse.server import HOST, listen_at, serve
    from prep_assets.cli.supervisor import Supervisor, guarded
    from prep_assets.config.project import CONFIG_VARIABLE, Project
    from prep_assets.defs.factory import BROWSE_VARIABLE
    from prep_assets.defs.runs import fail_interrupted_runs
    from prep_assets.defs.session import HOME_VARIABLE, Home, open_session

    project = load_project(config)
    with open_session(project, show_progress):
        pass  # That has created the databases, which Dagster's processes would race to do.
    home = Home(project.path)
    options = ("--workspace", str(home.workspace), "--host", HOST, "--port", str(port), "--log-level", "warning")
    command = [sys.executable, "-P", "-W", "ignore", "-m", "dagster", "dev", *options]

    with (
        home.dev_lock.hold(port, show_progress, partial(fail_interrupted_runs, home.path)) as (lock, scratch),
        Supervisor() as supervisor,
        serve(partial(Project.load, project.path), _browse_listener(port, browse_port)) as browse_url,
    ):
        listen_at(port).close()
        show_progress(f"Starting Dagster at http://{HOST}:{port}. Browse releases at {browse_url}. Ctrl-C stops both.")
        environment = os.environ | {
            HOME_VARIABLE: str(home.path),
            CONFIG_VARIABLE: str(project.path),
            BROWSE_VARIABLE: browse_url,
            "TMPDIR": scratch,
        }
        # In the project's folder Dagster would warn that it ignores dagster.yaml, of which its home has a copy.
        status = supervisor.run(guarded(command, lock), cwd=home.path, env=environment, pass_fds=[lock])
    if status is not None:
        raise PrepError(f"Dagster stopped by itself, with status {status}. Its messages above say why.")


def _browse_listener(dagster_port: int, chosen: int | None) -> "socket":
    """Take the same port at each start, so that links last. If another program has it, `dev` still starts."""
    from prep_assets.browse.server import listen_at

    usual = dagster_port + _BROWSE_PORT_OFFSET
    usual = usual if usual <= 65535 else dagster_port - _BROWSE_PORT_OFFSET
    return listen_at(chosen or usual, or_next=chosen is None, option="--browse-port")
