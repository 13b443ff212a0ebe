"""Whatever the words and times are, a reader gives back what was written, or refuses it."""

import html
import io
from contextlib import suppress
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.records import lists
from prep_assets.records.accounting import UnreadError
from prep_assets.records.timed_text import lrc_cues, subtitle_cues

WORDS = st.text("abcdefghijklmnopqrstuvwxyzßя'", min_size=2, max_size=8)
SENTENCES = st.lists(WORDS, min_size=3, max_size=8).map(lambda words: " ".join(words) + ".")
QUICK = settings(max_examples=60, derandomize=True, deadline=None)


@QUICK
@given(
    st.lists(st.tuples(WORDS.map(str.title), SENTENCES), min_size=1, max_size=6), st.permutations(["speaker", "text"])
)
def test_a_speaker_is_never_taken_for_the_text(rows, order):
    wanted = [{"id": f"c{number}", "speaker": who, "text": text} for number, (who, text) in enumerate(rows)]
    lines = ["|".join(row[key] for key in ("id", *order)) for row in wanted]
    with suppress(UnreadError):
        format = lists.list_format(lines, "list", "|", bool)
        found = lists.list_records(io.BytesIO("\n".join(lines).encode()), "list", format, print)
        assert [record for _, record in found] == wanted


@QUICK
@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=8, unique=True).map(sorted), st.data())
def test_every_timed_format_gives_the_same_cues(hundredths, data):
    times = [each / 100 for each in hundredths]
    cues = [{"start_s": start, "end_s": end, "text": data.draw(SENTENCES)} for start, end in pairwise(times)]

    def clock(seconds):
        return f"{int(seconds // 3600):02}:{int(seconds // 60 % 60):02}:{seconds % 60:06.3f}"

    blocks = [(f"{clock(cue['start_s'])} --> {clock(cue['end_s'])}", cue["text"]) for cue in cues]
    srt = "".join(f"{number}\n{span.replace('.', ',')}\n{text}\n\n" for number, (span, text) in enumerate(blocks, 1))
    vtt = "WEBVTT\n\n" + "".join(f"{span}\n{html.escape(text)}\n\n" for span, text in blocks)
    sung = [*((cue["start_s"], cue["text"]) for cue in cues), (times[-1], "")]
    lrc = "\n".join(f"[{int(start // 60):02}:{start % 60:05.2f}]{text}" for start, text in sung)
    assert subtitle_cues(srt, "a.srt") == subtitle_cues(vtt, "a.vtt") == lrc_cues(lrc, "a.lrc") == cues
