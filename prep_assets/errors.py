"""Errors meant for users. Each message names the file or record, the cause and the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prep_assets.format import Check


class PrepError(Exception):
    """Data or work failed. Commands print the message without a traceback, and exit with `exit_code`."""

    exit_code = 1


class ConfigError(PrepError):
    """The call or the configuration is wrong."""

    exit_code = 2


class MissingError(PrepError):
    """A file that is needed does not exist."""


class CorruptError(PrepError):
    """A file exists, and is not what it should be. Reading it again would not help."""


class StorageError(PrepError):
    """The disk or bucket refused: no space, no permission, no credentials. The data is not at fault."""


class TransientError(StorageError):
    """A time-out, a dropped connection or a busy server. The only error that is retried."""


class ChangedError(TransientError):
    """An input was replaced after it was listed. It can be retried only from a new listing."""


class BlockedError(PrepError):
    """A dataset's parts do not make a release that may be published."""

    def __init__(self, message: str, checks: "Iterable[Check]" = ()) -> None:
        super().__init__(message)
        self.checks = list(checks)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or all of them if none is near."""
    choices = list(valid)
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def some(names: Iterable[str], limit: int = 8) -> str:
    """The first few `names`, and how many follow."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a one-line install hint."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{error.name} is not installed. Add the {extra!r} extra: pip install '.[{extra}]' in a checkout."
        ) from error
