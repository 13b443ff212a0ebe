"""Finds the roots of a VoxCeleb-style corpus, and its trial list."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from prep_assets.audio.names import is_audio, is_hidden
from prep_assets.errors import CorruptError
from prep_assets.kinds.speakers.trials import read_trials
from prep_assets.storage import Entry, Location

_PLAIN_NAMES = ("wav", "wavs", "aac", "audio", "dev", "test")
_NUMBERED = re.compile(r"[^/]*\d/[^/]+/[^/]*\d\.\w+")
"""Much else lies three levels deep. In a corpus, speakers and utterances are numbered."""
_MAX_LIST_BYTES = 64 << 20


def recognise(folder: Location, spell: Callable[[Location], str]) -> dict[str, dict[str, Any]]:
    entries = [entry for entry in folder.files(recursive=True) if not is_hidden(entry.name)]
    speakers, numbered = defaultdict[str, set[str]](set), set[str]()
    for entry in entries:
        if is_audio(entry.name) and len(steps := entry.name.split("/")) >= 3:
            root = "/".join(steps[:-3])
            speakers[root].add(steps[-3])
            if _NUMBERED.fullmatch("/".join(steps[-3:])):
                numbered.add(root)
    if not speakers:
        return {}

    lists = dict(_trial_lists(folder, entries))
    tried = {speaker for each in lists.values() for speaker in each}
    roots = [
        r for r, own in speakers.items() if own & tried or (len(own) > 1 and (r in numbered or _is_wav(folder, r)))
    ]
    if not roots:
        return {}
    # The list of fewest speakers is the usual one: VoxCeleb's longer lists hold out the whole of VoxCeleb1.
    trials = min(lists, key=lambda place: (len(lists[place]), place.name != "veri_test2.txt"), default=None)
    roots.sort(key=lambda root: not (trials and speakers[root] & lists[trials]))
    first, *others = (folder / root if root else folder for root in roots)
    options: dict[str, Any] = {"kind": "speakers", "path": spell(first)}
    if others:
        options["extra_paths"] = list(map(spell, others))
    if trials:
        options["trials"] = spell(trials)
    while first.name.lower() in _PLAIN_NAMES and first.parent.name:
        first = first.parent
    return {first.name: options}


def _is_wav(folder: Location, root: str) -> bool:
    return (posixpath.basename(root) or folder.name).lower() in ("wav", "aac")


def _trial_lists(folder: Location, entries: list[Entry]) -> Iterator[tuple[Location, set[str]]]:
    """Each with its speakers. Given the audio root itself, the list lies beside it."""
    beside = (folder.parent, folder.parent / "meta") if _is_wav(folder, "") else ()
    candidates = [(folder, entry) for entry in entries] + [(place, e) for place in beside for e in place.files()]
    for place, entry in candidates:
        name = posixpath.basename(entry.name)
        if entry.size < _MAX_LIST_BYTES and re.search(r"(veri|trial|test|pair).*\.(txt|lst)$|^trials$", name, re.I):
            with suppress(CorruptError):
                yield place / entry.name, set(read_trials((place / entry.name).read(), name).speakers)
