"""Finds the same sound twice, from the first codebook of its tokens. Knows nothing of stores or datasets.

`part_keys` makes the keys that a caller keeps with each part. `find_matches` joins them, and `find_copies` looks for
given recordings. Only parts of one codec and frame rate may be given to one call.
"""

from prep_assets.similar.keys import KEY_DTYPE, VERSION, Keys, Tokens, part_keys
from prep_assets.similar.search import Copy, Corpus, Match, RecordingId, find_copies, find_matches

__all__ = [
    "KEY_DTYPE",
    "VERSION",
    "Copy",
    "Corpus",
    "Keys",
    "Match",
    "RecordingId",
    "Tokens",
    "find_copies",
    "find_matches",
    "part_keys",
]
