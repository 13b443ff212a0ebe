"""What detectors yield."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Guess(NamedTuple):
    """A setting that the data does not prove."""

    setting: str
    """The option that it concerns, with dots between levels."""
    text: str
    needs_action: bool = False
    """Whether the user must set the option for a build to be right."""
    leaks: bool = False
    """Whether the bundle mixes held-out data with the rest, so that it is put in no dataset."""


def leak(setting: str, cause: str, remedy: str) -> Guess:
    text = f"{cause}, so this bundle is in no dataset. {remedy}, and then add it to one."
    return Guess(setting, text, needs_action=True, leaks=True)


def marked_records(setting: str, manifest: str) -> Guess:
    return leak(setting, f"{manifest} marks some records as held out", "Give each split a file of its own")


@dataclass
class Bundle:
    folder: str
    """Where it lies in the tree."""
    name: str
    """Made unique later."""
    options: dict[str, Any]
    used: Collection[str]
    """The files of the tree that it reads."""
    guesses: list[Guess] = field(default_factory=list)
    held_out_by: str | None = None
    """The name of the folder or file that marks it as no training data."""
    splits: tuple[str, ...] = ()
    """Which of its own splits have rows, if not all do."""
    layout: object = None
    """The splits of a corpus share a dataset if this is equal. None gives the bundle a dataset of its own."""
    lacks_text: bool = False
    """Whether it has recordings, and no words for them."""


class Skipped(NamedTuple):
    """A file or folder that was recognised, and is not used."""

    name: str
    reason: str
    is_fault: bool = False
    """Whether `reason` is a reader's error, which is printed as a warning."""
