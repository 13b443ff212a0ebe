"""A bundle's manifests and overlays one by one, so that only those that changed are read again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from prep_assets.backends import Entry, Location
from prep_assets.inputs.json import Complain
from prep_assets.records.read import RecordReader
from prep_assets.records.record import Record


@dataclass
class ManifestStream:
    """Records that can only be read together, such as those of files that refer to each other."""

    version: str
    """Changes when the records may have."""
    records: Callable[[Complain], Iterable[Record]]
    """Reads every record. A manifest's bad line is passed to its argument, and so is any `Notice`."""


@dataclass
class ManifestFile:
    """One file. If it is plain JSON Lines, its lines are parsed apart, and only when they are needed.

    Its records go to the parts that list their uids. A kind that finds their parts itself overrides `place`.
    """

    reader: RecordReader
    location: Location
    entry: Entry

    @property
    def version(self) -> str:
        return self.entry.version

    def place(self, record: Record) -> Record:
        """Look up a record's name, and set its `uid` and its `part`."""
        return record

    def records(self, complain: Complain) -> Iterator[Record]:
        with self.location.open_listed(self.entry) as file:
            yield from self.records_in(file, complain)

    def records_in(self, file: BinaryIO, complain: Complain) -> Iterator[Record]:
        file.seek(0)
        return map(self.place, self.reader.read_usable(file, complain))

    def is_plain_lines(self, file: BinaryIO) -> bool:
        return self.reader.is_plain_lines(file)

    def of_line(self, where: str, line: dict[str, Any], complain: Complain) -> Iterable[Record]:
        return map(self.place, self.reader.of_line(where, line, complain))


Manifest = ManifestFile | ManifestStream
"""No two of a bundle's give the same `Record.source`."""
