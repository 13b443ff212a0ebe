"""Finds the recording that a file is named after: beside it, or in a parallel folder such as `txt`. No I/O."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from prep_assets.audio.names import extension, uid_of, without_extension
from prep_assets.inputs.languages import language_code
from prep_assets.records.accounting import UnreadError, to_leave_out_all

STRUCTURED = (".json", ".srt", ".vtt", ".lrc", ".tsv", ".csv")
"""The extensions of sidecars that may give times."""
EXTENSIONS = (*STRUCTURED, ".txt", ".lab", ".caption")
FIELDS = {
    **dict.fromkeys(("", "text", "transcript", "transcription"), "text"),
    "normalized": "normalized_text",
    "original": "raw_text",
    "lyrics": "lyrics",
    **dict.fromkeys(("prompt", "caption"), "caption"),
}
"""What a text file gives, by what follows its recording's name: `a.normalized.txt`, `a_lyrics.txt`."""
_TEXT_FOLDER = re.compile(
    r"txt|text|trans(?!lat)|script|^labs?$|label|lyric|^sub(s|titles?)?$|srt|vtt|lrc|caption|prompt|json|stt|asr",
    re.IGNORECASE,
)
_MICROPHONE = re.compile(r"_mic\d$")
_SEPARATOR = re.compile(r"[._ -]")


class Owner(NamedTuple):
    uids: list[str]
    """Several only if they are of one utterance, as VCTK's `_mic1` and `_mic2` are."""
    suffix: str
    """What its name has besides the recording's name and the extension, in lower case."""


class Owners:
    """Finds the recording that a file is named after. A part's uids give the same answer as all the bundle's do.

    In an archive, `x.json` is shared by all that have its WebDataset key, such as `x.left` and `x.right`.
    """

    def __init__(self, uids: Collection[str], *, is_archive: bool = False) -> None:
        self._uids, self._is_archive = uids, is_archive

    def of(self, name: str) -> Owner | None:
        """Return the owner of any file, whether or not it is a sidecar that can be read."""
        stem = without_extension(name)
        if stem in self._uids:
            return Owner([stem], "")
        folder, slash, leaf = stem.rpartition("/")
        ends = [len(leaf), *[found.start() for found in _SEPARATOR.finditer(leaf)][:-4:-1]]
        for end in ends:
            uids = self._find(folder + slash + uid_of(leaf[:end]))
            if uids:
                return Owner(uids, leaf[end + 1 :].lower())
        return None

    def sidecar_of(self, name: str) -> Owner | None:
        owner = self.of(name) if extension(name) in EXTENSIONS else None
        return owner if owner and _is_read(name, owner.suffix) else None

    def _find(self, stem: str) -> list[str]:
        found = [stem] if stem in self._uids else self._shared.get(stem, [])
        steps = stem.split("/")
        for place in reversed(range(len(steps) - 1)):
            if not found and _TEXT_FOLDER.search(steps[place]):
                found = self._parallel.get("/".join(steps[:place] + steps[place + 1 :]), [])
                found = found if len({_MICROPHONE.sub("", uid) for uid in found}) == 1 else []
        return found

    @cached_property
    def _shared(self) -> dict[str, list[str]]:
        shared = defaultdict(list)
        for uid in self._uids:
            folder, slash, leaf = uid.rpartition("/")
            key = folder + slash + _MICROPHONE.sub("", leaf.partition(".")[0] if self._is_archive else leaf)
            if key != uid:
                shared[key].append(uid)
        return shared

    @cached_property
    def _parallel(self) -> dict[str, list[str]]:
        """The uids by their paths: whole, less any one folder, and less all of them."""
        by_path = defaultdict(list)
        for uid in self._uids:
            for *folders, leaf in (each.split("/") for each in {uid, _MICROPHONE.sub("", uid)}):
                shorter = (folders[:place] + folders[place + 1 :] for place in range(len(folders) + 1))
                for path in {leaf, *("/".join([*steps, leaf]) for steps in shorter)}:
                    by_path[path].append(uid)
        return by_path


def is_text_folder(name: str) -> bool:
    return _TEXT_FOLDER.search(name) is not None


def _is_read(name: str, suffix: str) -> bool:
    ending = extension(name)
    if ending in (".srt", ".vtt", ".lrc"):
        return suffix in FIELDS or language_in(suffix) is not None
    return suffix in FIELDS if ending == ".txt" else not suffix


def language_in(suffix: str) -> str | None:
    """Return the language of subtitles, from a name such as `talk.en-US.vtt`."""
    return suffix.removesuffix("-orig") if language_code(suffix.partition("-")[0]) else None


def ending_of(name: str, suffix: str) -> str:
    """Return what follows the recording's name in a file's, as it is written: `_Lyrics.txt`."""
    return posixpath.basename(name)[-len(suffix) - bool(suffix) - len(extension(name)) :]


def unread_sidecars(names: list[str], suffix: str, where: str) -> UnreadError:
    """Say what to do with some files that are named after recordings, and are no sidecars that can be read."""
    ending = ending_of(names[0], suffix)
    folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
    pattern = f"*{ending}" if suffix or extension(names[0]) not in EXTENSIONS else posixpath.join(folder, f"*{ending}")
    more = f", as are {len(names) - 1:,} more" if len(names) > 1 else ""
    return UnreadError(
        f"{posixpath.normpath(posixpath.join(where, names[0]))} is named after a recording{more}, and is not read. A "
        "transcript is read from `name.txt`, beside `name.wav` or in a parallel folder called `txt`, inside the "
        f"bundle's `path`. {to_leave_out_all(pattern)}"
    )
