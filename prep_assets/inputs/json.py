"""JSON and Parquet records, read as a stream so that memory does not follow the size of the file."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import msgspec

from prep_assets.errors import CorruptError
from prep_assets.inputs.text import MAX_LINE_BYTES, line_batches, utf8_blocks

MAX_NESTING = 100

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
# Python writes NaN, Infinity and half an emoji into JSON, which strict parsers refuse.
_lenient = json.JSONDecoder(parse_constant=lambda _: None, strict=False)
_SPACE = re.compile(r"[ \t\r\n]*")

Complain = Callable[[str], None]
Found = tuple[str, dict[str, Any]]


def loads(data: bytes | str) -> Any:
    """Parse JSON, with NaN and infinity as None. Raises `ValueError`."""
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return _lenient.decode(data if isinstance(data, str) else data.decode())
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_NESTING} levels") from None


def dumps(value: Any) -> bytes:
    """Valid JSON, with NaN and infinity as null."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(loads(json.dumps(value, default=str)), separators=(",", ":")).encode()


def as_uid(value: Any) -> str | None:
    """An id as the string that it is matched by, or None if it cannot be one."""
    if isinstance(value, str):
        return value if value and (value.isascii() or printable(value) == value) else None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # An integer column, once it held a null.
    return str(value) if type(value) is int else None


def printable(text: str) -> str:
    """`text` with any lone surrogate, which UTF-8 cannot hold, written as an escape."""
    return text.encode("utf-8", "backslashreplace").decode()


def objects(file: BinaryIO, name: str, complain: Complain) -> Iterator[Found]:
    """Each object of a JSON Lines file, a JSON array or a Parquet file, after words that say where it is.

    A bad line or item goes to `complain` and costs only itself. An array that is not JSON raises `CorruptError`.
    """
    is_parquet = file.read(4) == b"PAR1"
    file.seek(0)
    if is_parquet:
        return _parquet_rows(file, name)
    blocks = utf8_blocks(file, name)
    first = next(blocks)
    blocks = chain([first], blocks)
    if re.match(rb"\s*(\[\s*(\{|\]\s*$)|\{[ \t]*[\r\n])", first):  # An array, or objects spread over several lines.
        return _only_objects(_scanned(_Scanner(blocks, name), name), complain)
    return chain.from_iterable(_batch(number, lines, name, complain) for number, lines in line_batches(blocks, name))


def members(file: BinaryIO, name: str) -> Iterator[tuple[str, Any]]:
    """Each key and value of a file that is one JSON object, in order."""
    scanner = _Scanner(utf8_blocks(file, name), name)
    if not scanner.peek():
        raise CorruptError(f"{name} is empty. Write it again; if it is meant to hold nothing, write {{}}.")
    for _ in scanner.inside("{", "}"):
        key = scanner.value()
        if not isinstance(key, str):
            raise scanner.error("expected a key in double quotes")
        scanner.expect(":")
        yield key, scanner.value()
    scanner.expect("")


def _only_objects(values: Iterator[tuple[str, Any]], complain: Complain) -> Iterator[Found]:
    for where, value in values:
        if isinstance(value, dict):
            yield where, value
        else:
            complain(f"{where} is not a JSON object")


def _scanned(scanner: "_Scanner", name: str) -> Iterator[tuple[str, Any]]:
    places = scanner.inside("[", "]") if scanner.peek() == "[" else iter(scanner.peek, "")
    for number, _ in enumerate(places, 1):
        yield f"{name}, record {number}", scanner.value()
    scanner.expect("")


def _batch(first: int, lines: list[bytes], name: str, complain: Complain) -> Iterator[Found]:
    """Sound lines, as nearly all are, go through no Python code but this."""
    places = [f"{name}, line {number}" for number in range(first, first + len(lines))]
    try:
        found = list(map(_decode_object, lines))
        for line, value in zip(lines, found, strict=True):
            if len(line) > 2 * MAX_NESTING:
                _check_line(line, value)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return _only_objects(_one_by_one(zip(places, lines, strict=True), complain), complain)
    return zip(places, found, strict=True)


def _one_by_one(lines: Iterator[tuple[str, bytes]], complain: Complain) -> Iterator[tuple[str, Any]]:
    for where, line in lines:
        line = line.removeprefix(codecs.BOM_UTF8)  # Joined files have a mark where each began.
        try:
            _check_line(line, value := _line_value(line))
        except UnicodeDecodeError:
            complain(f"{where} is not UTF-8")
        except ValueError as error:
            if line.strip() and not line.lstrip().startswith((b"#", b"//", b"```")):
                complain(f"{where} is not valid JSON ({getattr(error, 'msg', error)})")
        else:
            yield where, value


def _check_line(line: bytes, value: Any) -> None:
    if line.count(b"[") + line.count(b"{") > MAX_NESTING:
        _check_nesting(value)


def _line_value(line: bytes) -> Any:
    try:
        return loads(line)
    except json.JSONDecodeError:  # A comma may be left before or after the closing brace when a line is edited.
        return loads(re.sub(rb",?\s{0,80}\}\s{0,80},?\s{0,80}$", b"}", line))


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := list(chain.from_iterable(nested))):
            return
    raise ValueError(f"it nests deeper than {MAX_NESTING} levels")


def _parquet_rows(file: BinaryIO, name: str) -> Iterator[tuple[str, Any]]:
    """Parquet cannot tell a null from an absent key. Absent is what a table made from JSON usually means."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        rows = chain.from_iterable(batch.to_pylist() for batch in pq.ParquetFile(file).iter_batches(1024))
        for number, row in enumerate(rows, 1):
            yield f"{name}, row {number}", loads(dumps({key: value for key, value in row.items() if value is not None}))
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise CorruptError(f"{name} is not a readable Parquet file ({error}). Write it again.") from error


class _Scanner:
    """Steps through the top level of one large JSON value, holding only the member at hand."""

    def __init__(self, blocks: Iterator[bytes], name: str) -> None:
        self._texts, self._name = codecs.iterdecode(blocks, "utf-8"), name
        self._text, self._position, self._lines_before = "", 0, 0

    def inside(self, opening: str, closing: str) -> Iterator[None]:
        self.expect(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self.expect(",")
        self.expect(closing)

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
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
                value, end = _lenient.raw_decode(self._text, self._position)
                if end - self._position > 2 * MAX_NESTING:
                    _check_nesting(value)
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_continue and self._read_more()):
                    self._position = error.pos
                    raise self.error(error.msg) from error
            except (RecursionError, ValueError) as error:
                raise self.error(f"a value nests deeper than {MAX_NESTING} levels, or is a vast number") from error
            else:
                if len(self._text) - end >= 16 or not self._read_more():  # A number may go on in the next block.
                    self._position = end
                    return value

    def _read_more(self) -> bool:
        """Doubles what is held of the current value, so that parsing it again and again stays linear."""
        held = len(self._text) - self._position
        if held > MAX_LINE_BYTES:
            raise self.error(f"a record is over the limit of {MAX_LINE_BYTES >> 20} MiB")
        more = ""
        try:
            for text in self._texts:
                more += text
                if len(more) > held:
                    break
        except UnicodeDecodeError as error:
            raise CorruptError(f"{self._name} is not UTF-8. Save the file as UTF-8.") from error
        if more:
            self._lines_before += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def error(self, cause: str) -> CorruptError:
        line = self._lines_before + self._text.count("\n", 0, self._position) + 1
        return CorruptError(f"{self._name}, line {line} is not valid JSON: {cause}. Correct the file.")
