"""Reads JSON records as a stream, so that memory does not follow the size of the file."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import msgspec

from prep_assets.errors import CorruptError, printable
from prep_assets.inputs.text import MAX_LINE_BYTES, WIDE_ENCODINGS, compression_of, line_batches, utf8_blocks

MAX_NESTING = 100

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
# Python writes NaN, Infinity and half an emoji into JSON, which strict parsers refuse.
_python_json = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_with_constants = json.JSONDecoder(parse_constant=str, strict=False)
START_KEY = re.compile(r"offset|(start|begin)([ _-]?time)?([ _-]?s(ec)?)?", re.IGNORECASE)
NOT_A_TIME = "NaN"
"""What a record has under a `START_KEY` for NaN or infinity. Elsewhere those mean no value, which here would mean 0."""
_SPACE = re.compile(r"[ \t\r\n]*")
_NOT_LINES = re.compile(rb"\s*(\[\s*(\{|\]\s*$)|\{[ \t]*[\r\n])")  # An array, or objects spread over several lines.

Complain = Callable[[str], None]
Found = tuple[str, dict[str, Any]]


class Notice(str):
    """A complaint about a record that was kept. Any other is about one that was skipped."""


def loads(data: bytes | str) -> Any:
    """Parse JSON, with NaN and infinity as None. Raises `ValueError`."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return _python_json.decode(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels") from None


def dumps(value: Any) -> bytes:
    """Encode as valid JSON, with NaN and infinity as null."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(loads(json.dumps(value, default=str)), separators=(",", ":")).encode()


def as_uid(value: Any) -> str | None:
    """Convert an id to the string that it is matched by, or None if it cannot be one."""
    if isinstance(value, str):
        return value if value and (value.isascii() or printable(value) == value) else None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # An integer column, once it held a null.
    return str(value) if type(value) is int else None


def objects(file: BinaryIO, name: str, complain: Complain) -> Iterator[Found]:
    """Yield the position and value of each object in a JSON Lines file or a JSON array.

    A bad line or item goes to `complain` and costs only itself. An array that is not JSON raises `CorruptError`.
    """
    blocks = utf8_blocks(file, name)
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if _NOT_LINES.match(first):
        return _array_items(_ValueStream(blocks, name), name, complain)
    return _json_lines(blocks, name, complain)


def is_plain_lines(file: BinaryIO, name: str) -> bool:
    """Tell whether `objects` reads a file as JSON Lines just as it is stored: in UTF-8, and not compressed."""
    head = file.read(4)
    file.seek(0)
    if compression_of(name) or json.detect_encoding(head) in WIDE_ENCODINGS:
        return False
    first = next(utf8_blocks(file, name))
    file.seek(0)
    return not _NOT_LINES.match(first)


def line_object(line: bytes, where: str, complain: Complain) -> dict[str, Any] | None:
    """Parse one line of JSON Lines. It is None if the line is blank, or bad, which goes to `complain`."""
    try:
        value = loads(line)
        if len(line) > 2 * MAX_NESTING and line.count(b"[") + line.count(b"{") > MAX_NESTING:
            check_nesting(value)
    except UnicodeDecodeError:
        complain(f"{where} is not UTF-8")
    except ValueError as error:
        if line.removeprefix(codecs.BOM_UTF8).strip():
            complain(f"{where} is not valid JSON ({getattr(error, 'msg', error)})")
    else:
        if isinstance(value, dict):
            return _with_bad_starts(value, line.decode("utf-8-sig")) if b"NaN" in line or b"Inf" in line else value
        complain(f"{where} is not a JSON object")
    return None


def _with_bad_starts(record: dict[str, Any], text: str) -> dict[str, Any]:
    empty = [key for key, value in record.items() if value is None and START_KEY.fullmatch(key)]
    written = _with_constants.decode(text) if empty else {}
    return record | {key: NOT_A_TIME for key in empty if written[key] is not None}


def members(file: BinaryIO, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each key and value of a file that is one JSON object, in order."""
    stream = _ValueStream(utf8_blocks(file, name), name)
    if not stream.peek():
        raise CorruptError(f"{name} is empty. Write it again; if it is meant to hold nothing, write {{}}.")
    for _ in stream.items("{", "}"):
        key = stream.value()
        if not isinstance(key, str):
            raise stream.error("expected a key in double quotes")
        stream.expect(":")
        yield key, stream.value()
    stream.expect("")


def _array_items(stream: "_ValueStream", name: str, complain: Complain) -> Iterator[Found]:
    items = stream.items("[", "]") if stream.peek() == "[" else iter(stream.peek, "")
    for number, _ in enumerate(items, 1):
        if isinstance(value := stream.value(), dict):
            yield f"{name}, record {number}", value
        else:
            complain(f"{name}, record {number} is not a JSON object")
    stream.expect("")


def _json_lines(blocks: Iterator[bytes], name: str, complain: Complain) -> Iterator[Found]:
    for first, lines in line_batches(blocks, name):
        for number, line in enumerate(lines, first):
            where = f"{name}, line {number}"
            if (value := line_object(line, where, complain)) is not None:
                yield where, value


def check_nesting(value: Any) -> None:
    """Raise `ValueError` if lists and objects nest deeper than `MAX_NESTING`."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := list(chain.from_iterable(nested))):
            return
    raise ValueError(f"it nests deeper than {MAX_NESTING} levels")


class _ValueStream:
    """Feeds the items of one large array or object to `json.JSONDecoder.raw_decode`, one at a time.

    ijson cannot do this job: it refuses NaN, which `json.dump` writes, and turns a lone surrogate into `?`.
    """

    def __init__(self, blocks: Iterator[bytes], name: str) -> None:
        self._texts, self._name = codecs.iterdecode(blocks, "utf-8"), name
        self._text, self._position, self._lines_before = "", 0, 0

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each item between two brackets, for the caller to read it."""
        self.expect(opening)
        if self.peek() != closing:
            yield
        while self.peek() == ",":
            self._position += 1
            yield
        if self.peek() != closing:
            raise self.error(f"expected ',' or {closing!r}")
        self._position += 1

    def peek(self) -> str:
        """Return the next character that is not a space, or "" at the end of the file."""
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def expect(self, wanted: str) -> None:
        if self.peek() != wanted:
            raise self.error(f"expected {wanted!r}" if wanted else "expected the end of the file")
        self._position += 1

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _python_json.raw_decode(self._text, self._position)
                if end - self._position > 2 * MAX_NESTING:
                    check_nesting(value)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_continue and self._read_more()):
                    self._position = error.pos
                    raise self.error(error.msg) from error
            except (RecursionError, ValueError) as error:
                raise self.error(f"a value nests deeper than {MAX_NESTING} levels, or is a vast number") from error
            else:
                if len(self._text) - end >= 16 or not self._read_more():  # A number may go on in the next block.
                    start, self._position = self._position, end
                    return _with_bad_starts(value, self._text[start:end]) if isinstance(value, dict) else value

    def _read_more(self) -> bool:
        """Read on, by about as much as is held of the current value, so that parsing it again stays linear."""
        held = len(self._text) - self._position
        if held > MAX_LINE_BYTES:
            raise self.error(f"a record is over the limit of {MAX_LINE_BYTES >> 20} MiB")
        try:
            more = "".join(islice(self._texts, 1 + (held >> 20)))
        except UnicodeDecodeError as error:
            raise CorruptError(f"{self._name} is not UTF-8. Save the file as UTF-8.") from error
        if more:
            self._lines_before += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def error(self, cause: str) -> CorruptError:
        line = self._lines_before + self._text.count("\n", 0, self._position) + 1
        return CorruptError(f"{self._name}, line {line} is not valid JSON: {cause}. Correct the file.")
