"""The fast path must give the key that the rule gives, for every character and any bytes."""

import io
import sys
import unicodedata

from hypothesis import example, given
from hypothesis import strategies as st

from prep_assets.kinds.text.lines import Lines, read_hashed, special_lines
from prep_assets.store.hashing import hash64


def fast(lines):
    """Each line's key, or None if it is not UTF-8."""
    read = read_hashed(io.BytesIO(b"\n".join([b"first", *lines, b""])), "file", skip_invalid=True)
    pairs = [pair for _, keys, valid in read for pair in zip(keys.tolist(), valid, strict=True)]
    return [key if is_valid else None for key, is_valid in pairs[1:]]


def slow(line):
    try:
        return hash64(unicodedata.normalize("NFC", line.decode().strip()))
    except UnicodeDecodeError:
        return None


def test_every_character_alone_decomposed_and_out_of_order():
    characters = [chr(code) for code in range(0x30000) if code not in (10, 13)]
    lines = [*characters, *(f"a{each}\u0334" for each in characters if unicodedata.combining(each))]
    for each in map(chr, range(sys.maxunicode + 1)):
        if len(parts := unicodedata.normalize("NFD", each)) > 1:
            lines += [parts, unicodedata.normalize("NFC", parts[:-1]) + parts[-1]]
    encoded = [line.encode("utf-8", "surrogatepass") for line in lines]
    assert fast(encoded) == list(map(slow, encoded))


def test_every_character_with_a_combining_class_is_special():
    marks = [each for each in map(chr, range(sys.maxunicode + 1)) if unicodedata.combining(each)]
    assert special_lines(Lines.split("".join(f"{each}\n" for each in marks).encode())).all()


edges = st.sampled_from(bytes.fromhex("20 61 1c 7f 80 85 8f 90 9f a0 bf c0 c1 c2 cc d0 d1 df e0 e2 ed ef f0 f4 f5 ff"))


@given(st.lists(st.lists(edges, max_size=5).map(bytes), min_size=50, max_size=100))
@example([b"\xe2", b"", b"\x80", b"\xf0", b"a\x80", b"\xe2", b"\x80a", b"\xe0\x80\x80", b"\xc0\x80", b"\xed\xa0\x80"])
def test_any_bytes(lines):
    assert fast(lines) == list(map(slow, lines))


def test_everyday_text_is_not_decoded():
    text = "Plain.\n  Padded \n«Съешь ещё» — булок\nl’été à Köln\n日本語の文。\n한국어\n"
    assert not special_lines(Lines.split(text.encode())).any()
