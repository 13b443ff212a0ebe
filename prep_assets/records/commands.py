"""Finds the file that a command of Kaldi's or Lhotse's would read, and the channel that it picks. Nothing is run."""

import posixpath
import re
import shlex
from typing import NamedTuple

from prep_assets.audio.names import is_audio

_CONVERTERS = frozenset({"sph2pipe", "sox", "ffmpeg", "flac", "cat", "lame", "mpg123", "opusdec", "oggdec", "wav-copy"})
_MOVES_TIME = re.compile(
    r"speed|tempo|pitch|stretch|trim|pad|delay|reverse|repeat|silence|vad|-ss|-to|--skip.*|--until.*"
    r"|.*(atempo|asetrate|atrim|adelay).*|[\d.]*:[\d.]*\d|\d[\d.]*:"
)
"""The last two are the times that follow sph2pipe's `-t` or `-s`."""
_CHANNELS = {
    "sph2pipe": (re.compile(r"(?:^| )-c ?(\d+)\b"), 1),
    "sox": (re.compile(r" remix (\d+)(?: |$)"), 1),
    "ffmpeg": (re.compile(r"(?:-map_channel 0\.0\.|pan=(?:mono|1c)\|c0=c)(\d+)(?: |$)"), 0),
}
"""How each program picks a channel, and the number that it gives the first."""


class Source(NamedTuple):
    file: str
    channel: int | None = None
    """Counts from 0."""


def source_of(command: str) -> Source:
    """Return the file that a command reads. Raises `ValueError` if the command's sound is not simply that file's."""
    files, channel = list[str](), None
    for program, *arguments in _pipeline(command):
        name = posixpath.basename(program)
        if name not in _CONVERTERS:
            raise ValueError(f"it needs {name!r:.60} to be run")
        moving = [word for word in arguments if not is_audio(word) and _MOVES_TIME.fullmatch(word)]
        if name == "ffmpeg":
            moving = [word for word in moving if ":" not in word or "=" in word]
            moving += ["-t"] if "-t" in arguments else []
        if moving:
            raise ValueError(f"its {moving[0]!r:.60} changes the sound")
        files += filter(is_audio, arguments)
        pattern, first = _CHANNELS.get(name, (None, 0))
        picked = pattern.search(" ".join(arguments)) if pattern else None
        if picked and channel is None and int(picked[1]) >= first:
            channel = int(picked[1]) - first
    if len(files) != 1:
        raise ValueError(f"it names {len(files)} audio files")
    return Source(files[0], channel)


def _pipeline(command: str) -> list[list[str]]:
    words = shlex.shlex(command, posix=True, punctuation_chars="|;&")
    words.whitespace_split, words.commenters = True, ""
    stages: list[list[str]] = [[]]
    for word in words:
        if word.strip("|;&"):
            stages[-1].append(word)
        else:
            stages.append([])
    return list(filter(None, stages))
