"""Which bundles of tokens may share a dataset, and the layout that they have together."""

from itertools import accumulate
from typing import Any

from prep_assets.kinds.reading import LayoutConflictError, expect_equal

_NAME_THE_CODEC = (
    "If one codec made both, name it in each `tokens` bundle, as `codec: {model: ...}`. "
    "If not, give each a dataset of its own."
)


def join_layouts(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Return the layout of two bundles together. One may know more of their codec than the other does."""
    ours, theirs = first.get("codec"), second.get("codec")
    if not (ours or theirs):
        expect_equal(first, second)
        return first
    if not (ours and theirs):
        models = [each["model"] if each else "none" for each in (ours, theirs)]
        raise LayoutConflictError("codec", models[0], models[1], _NAME_THE_CODEC)
    if ours.get("channels") != theirs.get("channels"):
        raise LayoutConflictError("`codec.channels`", ours.get("channels", 1), theirs.get("channels", 1))
    if not _is_one_codec(ours, theirs):
        raise LayoutConflictError("codec", _named(ours, theirs), _named(theirs, ours))
    lesser, fuller = sorted((first, second), key=lambda layout: ("delays" in layout, len(layout["streams"])))
    codec = ours | theirs
    if "revision" in ours and "revision" in theirs:
        codec["revision"] = max(ours["revision"], theirs["revision"], key=len)
    settled: dict[str, Any] = {"codec": codec}
    if "streams" not in codec and _divides_further(fuller["streams"], lesser["streams"]):
        settled["streams"] = fuller["streams"]
    joined = lesser | fuller | settled
    expect_equal(joined | first | settled, joined | second | settled)
    return joined


def _is_one_codec(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Say whether all that both identities state agrees. A revision may be abbreviated, to seven characters."""
    shorter, longer = sorted((each.get("revision", "") for each in (ours, theirs)), key=len)
    is_one_revision = shorter in ("", longer) or (len(shorter) >= 7 and longer.startswith(shorter))
    shared = (ours.keys() & theirs.keys() | {"streams"}) - {"revision"}
    return is_one_revision and all(ours.get(key) == theirs.get(key) for key in shared)


def _divides_further(finer: list[dict[str, Any]], coarser: list[dict[str, Any]]) -> bool:
    """Say whether streams of one rate differ only in name, or in that `coarser` keeps some of `finer` in one array."""
    many, few = (set(accumulate(stream["codebooks"] for stream in each)) for each in (finer, coarser))
    return few <= many and not any("array" in stream for stream in (*finer, *coarser))


def _named(codec: dict[str, Any], other: dict[str, Any]) -> str:
    """Name a codec, with whatever tells it from another of the same model."""
    stated = [key for key in codec if key in other or key == "streams"] if other["model"] == codec["model"] else []
    return " with ".join([codec["model"], *(f"{key} {codec[key]}" for key in stated if other.get(key) != codec[key])])
