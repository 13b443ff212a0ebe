"""Tells prose from names and labels, and whether two texts have the same words. No I/O."""

import re

_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\d_]+(?:['’][^\W\d_]+)*")
_SENTENCE_END = re.compile(r"\w[.!?…。！？]+[\"'”’)]*$")
_LETTERS_IN_WORD = 2
"""In a script that has no spaces."""
_LOOKED_AT = 200


def words_in(text: str) -> list[str]:
    """Split a text into words, in lower case. In a script that has no spaces, each letter is one."""
    return _WORD.findall(text.casefold())


def is_prose(text: str, least_words: int) -> bool:
    """Tell whether a text has more words than a name or a label has."""
    head = text[:_LOOKED_AT]
    if "://" in head:
        return False
    if len(head.split()) >= least_words:
        return len(words_in(head)) >= least_words
    return not head.isascii() and len(words_in(head)) >= least_words * _LETTERS_IN_WORD


def is_sentence(text: str) -> bool:
    return _SENTENCE_END.search(text[-_LOOKED_AT:]) is not None


def share_found(text: str, other: str) -> float:
    """Return the share of a text's words that another has too. It is 1 if it has none."""
    words, found = words_in(text), set(words_in(other))
    return sum(word in found for word in words) / len(words) if words else 1
