"""Reads subtitles and timed lyrics as `text_segments`: one for each cue. No I/O."""

import html
import io
import re
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from prep_assets.errors import CorruptError, needs_extra

Cue = dict[str, Any]
"""`start_s`, `end_s`, `text` and perhaps `speaker`. The last line of lyrics ends at None: with its recording."""

_TIMING = re.compile(r"^[ \t]*\d[\d:.,]*[ \t]*-+[ \t]*>.*", re.MULTILINE)
_CLOCK = r"\d+:\d\d:\d\d[,.]\d{3}"
_WELL_TIMED = {
    "srt": re.compile(rf"\s*{_CLOCK} --> {_CLOCK}(\s.*)?"),
    "webvtt": re.compile(r"(\d+:)?\d\d:\d\d\.\d{3}[ \t]+-->[ \t]+(\d+:)?\d\d:\d\d\.\d{3}(\s.*)?"),
}
_MARKUP = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rt)(?:[ .][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE)
_VOICE = re.compile(r"<v(?:\.\S+)? +([^>]+)>")
_WORD_TIME = re.compile(r"<[\d:.]+><c>")
_LRC_TIME = re.compile(r"\[(\d{1,4}):(\d\d?)(?:[.:,](\d{1,3}))?\]")
_LRC_LINE = re.compile(rf"\s*(?P<times>(?:{_LRC_TIME.pattern}\s*)+)(?P<text>.*)")
_LRC_TAG = re.compile(r"\s*\[([a-z#]+):(.*)\]\s*", re.IGNORECASE)


def subtitle_cues(text: str, name: str) -> list[Cue]:
    """Read SRT or WebVTT, whose lines end in LF. FFmpeg passes over a cue that it cannot read, so that is refused."""
    with needs_extra("audio"):
        import av

    if "\0" in text:
        raise CorruptError(f"{name}, line {text.count(chr(10), 0, text.index(chr(0))) + 1} has a NUL. Remove it.")
    format = "webvtt" if text.lstrip().startswith("WEBVTT") else "srt"
    timings = list(_TIMING.finditer(text))
    for timing in timings:
        if not _WELL_TIMED[format].fullmatch(timing[0]):
            example = "00:00:01,500 --> 00:00:03,000".replace(",", "," if format == "srt" else ".")
            line = text.count("\n", 0, timing.start()) + 1
            raise CorruptError(f"{name}, line {line} has times that cannot be read. Write them as {example}.")
    if not timings:
        if format == "srt" and text.strip():
            raise CorruptError(f"{name} has no cue. Fix or remove it.")
        return []
    with av.open(io.BytesIO(text.lstrip().encode()), "r", format=format) as subtitles:
        packets = [
            (float(each.pts * each.time_base), float((each.duration or 0) * each.time_base), bytes(each).decode())
            for each in subtitles.demux()
            if each.pts is not None and each.time_base
        ]
    if format == "webvtt" and len(packets) < len(timings):
        line = text.count("\n", 0, timings[len(packets)].start()) + 1
        raise CorruptError(f"{name}, line {line} cannot be read. Leave an empty line before each cue, and none in it.")
    return _cues(packets, is_rolling=bool(_WORD_TIME.search(text)))


def _cues(packets: list[tuple[float, float, str]], *, is_rolling: bool) -> list[Cue]:
    """In YouTube's rolling captions each cue starts by showing the last one's line again, which is not said again."""
    cues, shown = [], ""
    for start, seconds, written in packets:
        lines = [line for line in map(_plain, written.splitlines()) if line]
        said = lines[1:] if is_rolling and lines[:1] == [shown] else lines
        shown = lines[-1] if lines else ""
        voices = set(_VOICE.findall(written))
        speaker = {"speaker": html.unescape(voices.pop()).strip()} if len(voices) == 1 else {}
        if said:
            cues.append({"start_s": start, "end_s": round(start + seconds, 3), "text": " ".join(said), **speaker})
    return cues


def is_lrc(text: str) -> bool:
    """Tell whether most lines of some lyrics start with a time, such as `[01:02.50]`."""
    lines = [line for line in text.splitlines() if line.strip() and not _LRC_TAG.fullmatch(line)]
    return 2 * sum(bool(_LRC_LINE.match(line)) for line in lines) > len(lines)


def lrc_cues(text: str, name: str) -> list[Cue]:
    """Read LRC. A line lasts until the next time. FFmpeg is no use here: it takes `offset` for microseconds."""
    timed, earlier_s = list[tuple[float, str]](), 0.0
    for number, line in enumerate(text.splitlines(), 1):
        sung, tag = _LRC_LINE.match(line), _LRC_TAG.fullmatch(line)
        if sung:
            for minutes, seconds, fraction in _LRC_TIME.findall(sung["times"]):
                timed.append((int(minutes) * 60 + float(f"{seconds}.{fraction}0"), _plain(sung["text"])))
        elif tag and tag[1].lower() == "offset" and re.fullmatch(r"\s*[-+]?\d{1,9}\s*", tag[2]):
            earlier_s = int(tag[2]) / 1000
        elif timed and line.strip() and not re.fullmatch(r"\s*\[[^\d].*\]\s*", line):  # As `[Chorus]` is.
            raise CorruptError(f"{name}, line {number} has no time. Start it with one, such as [01:02.50].")
    starts = [
        (round(max(start - earlier_s, 0), 3), "\n".join(filter(None, map(itemgetter(1), lines))))
        for start, lines in groupby(sorted(timed, key=itemgetter(0)), itemgetter(0))
    ]
    spans = pairwise([*starts, (None, "")])
    return [{"start_s": start, "end_s": end, "text": words} for (start, words), (end, _) in spans if words]


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", line)).split())
