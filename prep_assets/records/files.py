"""Tells what a file of a corpus is, by its name and the names beside it. No I/O."""

import posixpath
import re
from collections.abc import Container
from re import IGNORECASE

from prep_assets.audio.names import extension
from prep_assets.inputs.text import plain_name
from prep_assets.records.splits import is_other, split_named

_TAR = re.compile(r"\.(tar(\.(gz|zst|xz|bz2))?|tgz)$", IGNORECASE)
_PARQUET = re.compile(r"\.(parquet|pq)$", IGNORECASE)
_HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}(-\w+)?\.parquet$")
_METADATA = re.compile(r"metadata\.(csv|tsv|jsonl|parquet)", IGNORECASE)
_MANIFEST = re.compile(
    r"(.*[-_.])?(manifest([-_.].*)?\.jsonl?|(cuts|supervisions)([-_.].*)?\.jsonl?|recordings([-_.].*)?\.jsonl)|data\.jsonl"
    r"|wav\.scp|((in)?validated|train|dev|test|other)\.tsv|.*\.trans\.txt",
    IGNORECASE,
)
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|authors|sources)(?![a-z])", IGNORECASE)
_CHECKSUMS = re.compile(r"(md5|sha\d+|check)sums?", IGNORECASE)
_OPAQUE = frozenset(
    {".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".svg", ".pdf", ".mid", ".midi", ".zip", ".7z", ".rar"}
    | {".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".ark", ".lca", ".h5", ".db", ".asd", ".pyc"}
    | {".py", ".sh", ".pl", ".ipynb", ".log", ".lock", ".ini"}
    | {".md5", ".sha256", ".sfv", ".m3u", ".m3u8", ".pls", ".cue", ".nfo"}
)
_TELLING = re.compile(
    r"transcri|metadata|lyrics|captions|prompts|sentences|subtitles|split|partition|^(text|script)\b|\.(xlsx?|ods)$",
    IGNORECASE,
)
_OF_WORDS = re.compile(
    r"trans(?!lat)|text|script|prompt|sentence|label|metadata|list|utt|lyrics|caption|index|^(all|data|corpus)\b",
    IGNORECASE,
)
_OF_OTHER_WORDS = re.compile(
    r"translat|(?<![a-z])(bad|reject|exclu|remov|delet|drop|skip|black|block|error|fail|hyp|pred)", IGNORECASE
)

_COMPANIONS = [
    (re.compile(rf"(?P<folder>.*/|)(?:{name})"), rf"\g<folder>{beside}")
    for name, beside in [
        (r"(utt|spk|reco)2\w+|(?!wav\.)\w+\.scp|text|segments|stm|glm|frame_shift", "wav.scp"),  # Kaldi.
        (r"split\d+\w*/\d+/[^/]+", "wav.scp"),
        (r"(clip_durations|reported|(un)?validated_sentences)\.tsv|times\.txt", "validated.tsv"),  # Common Voice.
        (r"(clip_durations|reported|(un)?validated_sentences)\.tsv|times\.txt", "train.tsv"),
        (r"segments\.txt|limited_supervision/.*handles\.txt", "transcripts.txt"),  # MLS.
        (r"(?P<stem>[^/]+)\.(phn|wrd)", r"\g<stem>.txt"),  # TIMIT.
        (r"[^/]+", "spkrinfo.txt"),
        (r"(?P<stem>[^/]+)\.cleaned", r"\g<stem>"),  # VITS keeps its phonemes so.
        (r"metadata\.yaml|sharded_manifests/[^/]+", "tarred_audio_manifest.json"),  # NeMo.
        (r"features\.(?P<number>\d+)\.tar", r"cuts.\g<number>.jsonl.gz"),  # Lhotse's Shar.
        # Those of yt-dlp and LibriTTS tell their layout themselves.
        (r"(?P<stem>[^/]+\.(info\.json|description|book\.tsv)|eval_sentences10\.tsv)", r"\g<stem>"),
    ]
]
"""Files that a known layout ships and that are no tables by themselves, each with a file that tells the layout."""


def is_tar(name: str) -> bool:
    return _TAR.search(name) is not None


def is_parquet(name: str) -> bool:
    return _PARQUET.search(name) is not None


def is_hub_shard(name: str) -> bool:
    """Tell whether a file is named as Hugging Face names the Parquet files of a split."""
    return _HUB_SHARD.search(name) is not None


def archive_folder(name: str) -> str:
    """Return the folder that the recordings in a tar or a Parquet file count as being in."""
    return (_TAR if is_tar(name) else _PARQUET).sub("", name)


def is_metadata(name: str) -> bool:
    """Tell whether a file is named as the table of an audiofolder or of LJSpeech is."""
    return _METADATA.fullmatch(_plain(name)) is not None


def is_manifest(name: str) -> bool:
    """Tell whether a file has a name that a corpus or a toolkit gives its list of recordings."""
    return is_metadata(name) or _MANIFEST.fullmatch(_plain(name)) is not None


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.match(_plain(name)) or _CHECKSUMS.match(_plain(name)))


def is_opaque(name: str) -> bool:
    """Tell whether a file holds no words about recordings, whatever its name: a picture, an array, code or a log."""
    return extension(name) in _OPAQUE or is_tar(name) or _plain(name).lower() == "log.txt"


def is_companion(name: str, lowercase_names: Container[str]) -> bool:
    """Tell whether a file belongs to a known layout, as `spk2utt` does beside `wav.scp`, and so needs no reader."""
    found = ((pattern.fullmatch(name.lower()), beside) for pattern, beside in _COMPANIONS)
    return any(match and match.expand(beside) in lowercase_names for match, beside in found)


def is_telling(name: str) -> bool:
    """Tell whether a file's name alone says that it is about the recordings."""
    return _TELLING.search(_plain(name)) is not None


def is_named_for_split(name: str) -> bool:
    return split_named(posixpath.basename(name)) is not None or is_other(posixpath.basename(name))


def is_named_for_words(name: str) -> bool:
    """Tell whether a file of `name text` lines is named as a list of transcripts is, and not as notes might be."""
    return _OF_WORDS.search(_plain(name)) is not None


def is_named_for_other_words(name: str) -> bool:
    """Tell whether a table is named as one of rejects, of translations or of a model's guesses."""
    return _OF_OTHER_WORDS.search(_plain(name)) is not None


def _plain(name: str) -> str:
    return plain_name(posixpath.basename(name))
