"""Converts a Whisper of `transformers` for CTranslate2, with weights of 8 bits. Usage: SOURCE DESTINATION

It is a program of its own, since converting takes several times the memory that transcribing does.
"""

import sys
from pathlib import Path

from ctranslate2.converters import TransformersConverter
from transformers import AutoTokenizer


def convert(source: Path, destination: Path) -> None:
    TransformersConverter(str(source)).convert(str(destination), quantization="int8", force=True)
    AutoTokenizer.from_pretrained(source).backend_tokenizer.save(str(destination / "tokenizer.json"))


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
