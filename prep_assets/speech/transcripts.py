"""The rules that judge what Whisper heard, and that compare two transcripts. No I/O."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from prep_assets.errors import needs_extra
from prep_assets.speech.whisper import Heard

_NO_SPEECH_ABOVE, _UNSURE_BELOW = 0.6, -1.0
"""As in Whisper's own code, a window is noise if its no-speech probability is high and its log probability low."""
_LOOP = re.compile(r"(.{1,200}?)\1{3,}")
_SHORTEST_LOOP, _MOST_LETTERS_A_SECOND = 60, 35
"""People say a thing four times over too, but seldom for so many letters. Nor does anybody speak so fast."""
_UNSPACED = ("ja", "km", "lo", "my", "th", "yue", "zh")


def judged(windows: Sequence[tuple[Heard, float]]) -> tuple[dict[str, Any], tuple[str, str] | None]:
    """Return the fields of a row, from what was heard in each of its windows and their seconds, and any drop."""
    spoken = [(heard, seconds) for heard, seconds in windows if not _is_made_up(heard)]
    nothing = {"asr_text": "", "asr_confidence": 0.0}
    if not spoken:
        return nothing, ("no_speech", "the transcriber heard no words in it, or made them up over noise")
    if any(_is_loop(heard.text, seconds) for heard, seconds in spoken):
        return nothing, ("looping_text", "the transcriber repeated itself, or wrote more than anybody can say")
    language = max(spoken, key=lambda window: window[1])[0].language
    mean = sum(heard.log_probability for heard, _ in spoken) / sum(heard.tokens for heard, _ in spoken)
    text = ("" if language in _UNSPACED else " ").join(heard.text for heard, _ in spoken)
    return {"asr_text": text, "lang": language, "asr_confidence": round(math.exp(mean), 3)}, None


def _is_made_up(heard: Heard) -> bool:
    is_noise = heard.no_speech > _NO_SPEECH_ABOVE and heard.log_probability / heard.tokens < _UNSURE_BELOW
    return is_noise or not _spoken(heard.text)


def _is_loop(text: str, seconds: float) -> bool:
    letters = _spoken(text).replace(" ", "")
    is_repeated = any(len(found[0]) >= _SHORTEST_LOOP for found in _LOOP.finditer(letters))
    return is_repeated or len(letters) > _MOST_LETTERS_A_SECOND * max(seconds, 1)


def char_error_rate(text: str, heard: str) -> float:
    """Count the edits from a text to what was heard, for each of its characters. Case and punctuation do not count."""
    with needs_extra("speech"):
        from rapidfuzz.distance import Levenshtein

    wanted = _spoken(text)
    return round(Levenshtein.distance(wanted, _spoken(heard)) / max(len(wanted), 1), 3)


def _spoken(text: str) -> str:
    """Keep the letters, their marks and the digits, in lower case, with one space between words."""
    folded = re.sub("['’]", "", unicodedata.normalize("NFKC", text).casefold())
    return " ".join("".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in folded).split())
