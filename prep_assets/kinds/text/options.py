"""The options of a `text` bundle, which are also the flags of `merge-mono`."""

from pathlib import PurePosixPath
from typing import NamedTuple

from pydantic import Field, field_validator

from prep_assets.kinds.base import Options
from prep_assets.kinds.text.source import foreign_format


class TextOptions(Options):
    """Files of sentences in one language, one on each line. They are merged into one corpus, without duplicates.

    Each file is a part. The project's `seed` shuffles the corpus, and a seed of 0 stands for 347489345. Changing the
    parallel corpus, the cap or the seed builds no part. The bundles of one dataset must agree on `sample_size` and
    `export_name`.
    """

    path: str
    """A glob that is not recursive, such as `mono/*.zst`; a file; or a folder of files. They are plain text, or
    compressed as `.zst`, `.gz`, `.xz` or `.bz2`.
    """
    parallel_corpus: str | None = Field(None, min_length=1)
    """A file with this language's side of a parallel corpus. Lines that it has are left out."""
    max_sentences: int | None = None
    """The most lines to keep, as a uniform sample that the project's `seed` decides. Zero or less means no cap.

    Default: no cap.
    """
    sample_size: int = Field(10_000, ge=0)
    """The lines in the preview, which is exported beside the corpus."""
    skip_invalid: bool = False
    """Leave out lines that are not UTF-8, however many they are. Otherwise a file fails if that is all of its lines, or
    several and over 5% of them, since it is probably in another encoding.
    """
    export_name: str = "mono.zst"
    """The file name of the exported corpus, such as `mono.en.zst`. Its ending chooses the compression, and the preview
    and the statistics are named after it.
    """

    @field_validator("export_name")
    @classmethod
    def _is_a_file_name(cls, name: str) -> str:
        if "/" in name or not name.strip(". ") or name == "layout.json":
            raise ValueError("give a file name with no folder, such as mono.ca.zst")
        return check_output_name(name)


def check_output_name(name: str) -> str:
    if ending := foreign_format(name):
        raise ValueError(
            f"the corpus is lines of text, and no {ending} file: end its name with .txt, .zst, .gz, .xz or .bz2"
        )
    return name


class OutputNames(NamedTuple):
    corpus: str
    preview: str
    statistics: str

    @classmethod
    def of(cls, corpus: str) -> "OutputNames":
        stem = PurePosixPath(corpus).stem
        return cls(corpus, f"{stem}.sample.txt", f"{stem}.stats.json")
