"""Lists the rows of a release that have some values or some text, as they are found."""

import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prep_assets.config.conditions import ALIASES, Condition
from prep_assets.errors import ConfigError, printable, suggest
from prep_assets.kinds import kind_named
from prep_assets.loading.cache import DEFAULT_SIZE, ReaderCache
from prep_assets.loading.stored import StoredSplit
from prep_assets.loading.view import View
from prep_assets.store import Store
from prep_assets.store.format import Contents, Release
from prep_assets.store.takedown_format import Where
from prep_assets.store.taken_down import taken_down_rows


class ListedRow(NamedTuple):
    split: str
    shard: int
    uid: str
    segment: int
    seconds: float | None
    text: str | None
    meta: dict[str, Any]


def searchable(text: str) -> str:
    """Spell text as searches compare it: in one letter case, and with its accents composed."""
    return text.lower() if text.isascii() else printable(unicodedata.normalize("NFC", text.casefold()))


def list_rows(
    store: Store,
    release: Release,
    contents: Contents,
    split: str | None,
    where: Where,
    words: str | None,
    warn: Callable[[str], None],
) -> Iterator[ListedRow]:
    """Yield the rows of one split or of all, less those that were taken down. `where` is read as a dataset's is."""
    if split is not None and split not in contents.splits:
        raise ConfigError(f"{release.dataset!r} has no split {split!r}. {suggest(split, contents.splits)}")
    reader = kind_named(contents.kind).reader(contents.layout)
    taken_down = taken_down_rows(store, release, contents)
    conditions = [(ALIASES.get(name, name), Condition(any=tuple(values))) for name, values in where.items()]
    cache = ReaderCache(None, DEFAULT_SIZE) if store.root.remote else None
    wanted = words and searchable(words)
    complaints: list[str | ConfigError] = []
    is_any_selected = has_text = False
    for name in contents.splits if split is None else [split]:
        stored = StoredSplit(store.for_release(release), contents, name, cache=cache, taken_down=taken_down)
        try:
            view, doubts = View(stored).without(stored.taken_down).where(conditions)
        except ConfigError as error:  # Another split may have the field.
            hint = ["For a split of the release, write --split."] if "split" in where else []
            complaints.append(ConfigError(*error.args, *hint))
            continue
        complaints += doubts
        is_any_selected |= bool(view.count)
        for row in range(view.count) if view.selected is None else map(int, view.selected):
            meta = stored.meta(row)
            text = reader.text(stored, row, meta)
            has_text |= text is not None
            if not wanted or wanted in searchable(text or ""):
                shard, uid, segment, seconds = (
                    stored.cell(each, row) for each in ("shard", "uid", "segment", "duration_s")
                )
                yield ListedRow(name, shard, uid, segment, seconds, text, meta)
    if complaints and not is_any_selected:
        doubt = next((each for each in complaints if isinstance(each, str)), complaints[0])
        if isinstance(doubt, ConfigError):
            raise doubt
        warn(doubt)
    if wanted and is_any_selected and not has_text:
        warn("These rows have no text to search. To find one by its name, write --where uid=NAME.")
