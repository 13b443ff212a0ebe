"""A rollback holds until a person ends it: meanwhile, builds publish nothing of that dataset.

The newest release's `rollback_to` is the hold, so it begins in the step that publishes the rollback. An empty file
beside the release repeats it in its name, in case the release's record is damaged. Another empty file ends it.
"""

import shlex
from typing import NamedTuple

from prep_assets.errors import PrepError
from prep_assets.store import Store, paths
from prep_assets.store.format import Release


class Hold(NamedTuple):
    dataset: str
    release: int
    """The newest release, which is held in place."""
    to: int
    """The release that the rollback went back to."""

    @property
    def reason(self) -> str:
        """Say for people why nothing is published, and how to change that."""
        command = f"prep-assets rollback {shlex.quote(self.dataset)} --end"
        return f"nothing is published while the rollback to {self.to} holds. To end it, run `{command}`."


class HeldError(PrepError):
    """A rollback holds, and so a build may not publish."""


def hold_on(store: Store, dataset: str) -> Hold | None:
    """Return the rollback that holds a dataset, if one does."""
    numbers = store.release_numbers(dataset)
    if not numbers:
        return None
    release = store.load_or_none(paths.dataset(dataset).release(numbers[-1]), Release)
    return hold_of(store, dataset, numbers[-1], release)


def hold_of(store: Store, dataset: str, newest: int, release: Release | None) -> Hold | None:
    """Return the rollback that holds the newest release. Its record is None if that is damaged."""
    folder = paths.dataset(dataset)
    if release:
        to = release.rollback_to
    else:
        markers = (path for path in store.paths_in(folder.releases) if paths.role_of(path) == "hold")
        to = dict(map(paths.parse_hold, markers)).get(newest)
    if to is None or (store.root / folder.end_of_hold(newest)).stat():
        return None
    return Hold(dataset, newest, to)


def mark_hold(store: Store, hold: Hold) -> None:
    marker = store.root / paths.dataset(hold.dataset).hold(hold.release, hold.to)
    if not marker.stat():
        marker.write(b"")


def end_hold(store: Store, dataset: str) -> Hold | None:
    """Let builds publish again. Returns the hold that was ended, if there was one."""
    ended, folder = None, paths.dataset(dataset)
    while hold := hold_on(store, dataset):  # Again, if a takedown has meanwhile passed it on to another release.
        (store.root / folder.up_to_date).delete()  # Formats 1 and 2 noted the inputs that a rollback set aside.
        (store.root / folder.end_of_hold(hold.release)).write(b"")
        ended = hold
    return ended
