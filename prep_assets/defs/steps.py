"""What each of our steps does around its work: it loads the settings, sends heartbeats, and reports its errors."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dagster as dg

from prep_assets.config.project import Project
from prep_assets.defs import internals
from prep_assets.defs.runs import HEARTBEAT_S, HEARTBEAT_TAG, JUDGED, LASTS, LIMIT_TAGS
from prep_assets.defs.scope import Scope, settings_version
from prep_assets.errors import PrepError, TransientError, printable

Context = dg.AssetExecutionContext | dg.OpExecutionContext

_RETRIES, _FIRST_DELAY_S = 3, 3
_LOOK_EVERY_S = 1
_LONG_LIMIT_S = 48 * 3600


class RunTags:
    """Sets the tags that one step gives its run.

    Dagster adds a tag by reading the whole run and writing it back, so of two writers at once, one loses its tags.
    The step and its heartbeat therefore take turns. A step in another process cannot be made to, so every write
    repeats the tags that were set before, and the next heartbeat restores any that was lost.
    """

    def __init__(self, instance: dg.DagsterInstance, run_id: str) -> None:
        self._instance, self.run_id = instance, run_id
        self._tags: dict[str, str] = {}
        self._lock = threading.Lock()

    def set(self, name: str, value: str) -> None:
        """An empty value clears the tag. That is written only once, since another step may set the tag afterwards."""
        with self._lock:
            self._tags = {key: each for key, each in self._tags.items() if each} | {name: value}
            internals.tag_run(self._instance, self.run_id, self._tags)


@dataclass
class RunningStep:
    context: Context
    scope: Scope
    project: Project
    tags: RunTags
    judged: str
    """A fingerprint of what an error would be about: the settings, or all the inputs once those are known."""
    _next_look: float = 0.0

    def will_retry(self, error: Exception) -> bool:
        return _will_retry(self.context, error)

    def stop_if_canceled(self) -> None:
        """Stop even if no signal comes, as for a run of a command, or one that was only marked as canceled."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LOOK_EVERY_S
        run = self.context.instance.get_run_by_id(self.context.run.run_id)
        if run and run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED):
            raise dg.DagsterExecutionInterruptedError

    def allow_days(self) -> None:
        """Lift the time limit of a run that is all ours, unless it has its own. The monitor reads tags at each look."""
        run = self.context.run
        is_ours = isinstance(self.context, dg.OpExecutionContext) or self.scope.owns(run)
        if is_ours and run.tags.keys().isdisjoint(LIMIT_TAGS):
            self.tags.set(LIMIT_TAGS[0], str(_LONG_LIMIT_S))


@contextmanager
def running_step(context: Context, scope: Scope, lasting: tuple[type[PrepError], ...] = ()) -> Iterator[RunningStep]:
    """Load the project for a step, and retry a transient error. The errors in `lasting` are not worth another run.

    A `RetryPolicy` would also retry an interrupt, so that Terminate would only restart the step.
    """
    step, tags = None, RunTags(context.instance, context.run.run_id)
    try:
        with _heartbeat(tags):
            project = scope.load()
            step = RunningStep(context, scope, project, tags, settings_version(project))
            yield step
    except PrepError as error:
        if _will_retry(context, error):
            delay = _FIRST_DELAY_S * 2**context.retry_number * random.SystemRandom().uniform(0.5, 1.5)
            raise dg.RetryRequested(_RETRIES, delay) from error
        details: dict[str, int | str] = {
            "exit code": error.exit_code,
            JUDGED: step.judged if step else "settings that could not be loaded",
            LASTS: isinstance(error, lasting),
        }
        raise dg.Failure(printable(str(error)), details, allow_retries=False) from None
    except Exception as error:
        raise dg.Failure(f"Unexpected {error!r}. Please report this.", allow_retries=False) from error


def _will_retry(context: Context, error: Exception) -> bool:
    return isinstance(error, TransientError) and context.retry_number < _RETRIES


@contextmanager
def _heartbeat(tags: RunTags) -> Iterator[None]:
    """Tag the run with the time now and then, so that the sensor can tell a dead machine from a slow run."""
    done = threading.Event()

    def beat() -> None:
        with suppress(Exception):  # The database is busy or away, and the next beat may get through.
            tags.set(HEARTBEAT_TAG, "" if done.is_set() else f"{tags.run_id} {time.time():.0f}")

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
        beat()
