"""Errors meant for users. Each message names the file or record, the cause and the remedy."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_assets.store.format import Check

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class PrepError(Exception):
    """The base class of the errors that prep-assets raises on purpose.

    The message names the file or record, the cause and the remedy. Commands print it without a traceback.

    Args:
        *args: The lines of the message. Control characters in a line are printed as escapes, so a file name cannot
            start a new one.

    Attributes:
        exit_code: What a command exits with: 2 if the call or the configuration is wrong, and otherwise 1.

    Example:
        from prep_assets import PrepError, open_dataset

        try:
            open_dataset("store", "music", split="training")
        except PrepError as error:
            print(error)  # says that there is no such split, and which there are
    """

    exit_code = 1

    def __str__(self) -> str:
        return "\n".join(one_line(str(line)) for line in self.args)


class ConfigError(PrepError):
    """The call or the configuration is wrong."""

    exit_code = 2


class MissingError(PrepError):
    """A file that is needed does not exist."""


class CorruptError(PrepError):
    """A file exists, and is not what it should be. Reading it again would not help."""


class StorageError(PrepError):
    """The disk or bucket refused: no space, no permission, no credentials. The data is not at fault."""


class DeniedError(StorageError):
    """The bucket's policy forbids this. To one who may not list the bucket, an absent object looks the same."""


class DiskFullError(StorageError):
    """The disk, or the user's share of it, has no room."""


class ArchivedError(StorageError):
    """An object must be restored before it can be read. That changes neither its version nor its time."""


class TransientError(StorageError):
    """A time-out, a dropped connection or a busy server. The only error that is retried."""


class ChangedError(TransientError):
    """An input was replaced after it was listed. It can be retried only from a new listing."""


class ErasedError(ChangedError):
    """A part needed cached results that a takedown had erased. They are removed, so that its next build makes them."""


class UnexpectedError(PrepError):
    """A bug, in our code or the user's, or a lack of memory. The data is not at fault."""


class BlockedError(PrepError):
    """A dataset's parts do not make a release that may be published."""

    def __init__(self, message: str, checks: "Iterable[Check]" = (), leaks: Iterable[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.checks, self.leaks = list(checks), list(leaks)

    def __str__(self) -> str:
        return str(self.args[0])  # The gates have laid out its lines.


def as_prep_error(error: Exception) -> PrepError:
    """Return a caught error in a form that users can read, and that a worker can send."""
    if isinstance(error, PrepError):
        return error
    if isinstance(error, MemoryError):
        return UnexpectedError("It ran out of memory. Use fewer workers or runs at once, and build again.")
    where = traceback.extract_tb(error.__traceback__)[-1]
    return UnexpectedError(f"Unexpected {error!r} at {where.filename}:{where.lineno}. Please report this.")


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to `name`, or all of them if none is near."""
    choices = list(valid)
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def abbreviate(names: Iterable[str], limit: int = 8) -> str:
    """Join the first few `names`, and say how many follow."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return one_line(", ".join(listed[:limit])) + more


def one_line(text: str) -> str:
    """Return `text` with all that could start a line, move the cursor or reorder the line written as an escape."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def printable(text: str) -> str:
    """Return `text` with any lone surrogate, which UTF-8 cannot hold, written as an escape."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a one-line install hint."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is not installed. Add the {extra!r} extra: pip install '.[{extra}]' in a checkout."
        ) from error
