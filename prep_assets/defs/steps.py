"""What every step that writes to the store has in common: a lease, a heartbeat, and which errors are retried."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from prep_assets.defs.resources import ProjectResource
from prep_assets.errors import BlockedError, CorruptError, PrepError, TransientError
from prep_assets.inputs.json import printable
from prep_assets.leases import Held, lease
from prep_assets.project import Project

RETRIES = dg.RetryPolicy(max_retries=3, delay=3, backoff=dg.Backoff.EXPONENTIAL, jitter=dg.Jitter.PLUS_MINUS)

HEARTBEAT_S = 10
HEARTBEAT_TAG = ".dagster/prep_assets.heartbeat"  # The UI hides tags that start like this.
REFUSED_TAG = ".dagster/prep_assets.refused"
"""Why a run failed, if the data is to blame. The sensor then waits for other data."""


@contextmanager
def working(context: dg.AssetExecutionContext, resource: ProjectResource) -> Iterator[tuple[Project, Held]]:
    """The project under a lease. Only a transient error leaves the block as a failure that may be retried."""
    try:
        with _heartbeat(context.instance, context.run.run_id):
            project = resource.load()
            with lease(project.store, "Dagster run") as held:
                yield project, held
    except PrepError as error:
        if isinstance(error, BlockedError | CorruptError):
            context.instance.add_run_tags(context.run.run_id, {REFUSED_TAG: printable(str(error))[:500]})
        raise failure(error) from None
    except Exception as error:
        raise dg.Failure(f"Unexpected {error!r}. Please report this.", allow_retries=False) from error


def failure(error: PrepError) -> dg.Failure:
    facts = {"exit code": error.exit_code}
    return dg.Failure(printable(str(error)), facts, allow_retries=isinstance(error, TransientError))


@contextmanager
def _heartbeat(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Dagster cannot tell a run whose machine has died from a slow one. With this, the sensor can."""
    done = threading.Event()

    def beat() -> None:
        with suppress(Exception):  # The database is busy or away, and the next beat may get through.
            instance.add_run_tags(run_id, {HEARTBEAT_TAG: f"{time.time():.0f}"})

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_S):
            beat()

    beat()
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
