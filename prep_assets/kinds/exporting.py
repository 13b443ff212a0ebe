"""An optional role of a kind: to write a release as the files that existing trainers read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from prep_assets.backends import Sink
from prep_assets.errors import ConfigError
from prep_assets.kinds.reading import Rows
from prep_assets.store.format import Contents

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray


class SplitScan(Protocol):
    """One split, for passes in row order. Only a few shards are held at a time, however large the split is."""

    def __len__(self) -> int:
        """Return the number of rows."""

    def fingerprint(self) -> str:
        """Hash all that the rows hold: their index, metadata and arrays. No shard is read."""

    def spans_fingerprint(self) -> str:
        """Hash only what the rows hold of the first array. No shard is read."""

    def spans(self) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """Yield a shard's first array, with the starts and stops of the next rows in it."""

    def metas(self) -> Iterator[pa.ChunkedArray]:
        """Yield the `meta` of the next rows, each as the text that `inputs.json.dumps` gives."""


class OutputFolder(Protocol):
    """A folder in which files can be created."""

    def create(self, name: str, **description: Any) -> AbstractContextManager[Sink]:
        """Start a file. Use the result in a `with` block, and call its `write` with bytes.

        Args:
            name: The file's name, without a folder.
            **description: JSON-like facts about the file for `layout.json`, such as its `dtype` and `shape`.
        """


class ExportFolder(OutputFolder, Protocol):
    """The folder that `Exporter.export` writes to, on disk or on S3.

    Attributes:
        workers: How many threads may fill files.

    Example:
        def write():
            with folder.create("train.txt") as file:
                file.write("\\n".join(splits["train"].column("uid").to_pylist()).encode())

        folder.reuse_or_write(["train.txt", 1, folder.scan("train").fingerprint()], write)
    """

    workers: int

    def scan(self, split: str) -> SplitScan:
        """Open a split for passes in row order. The `fingerprint()` of the result changes whenever its rows do.

        Args:
            split: The split's name.
        """

    def warn(self, name: str, message: str) -> None:
        """Attach a warning to a file. The user sees it now, and whenever a later export reuses the file.

        Args:
            name: A file that has been written.
            message: The rest of a sentence that starts with the file's name.
        """

    def reuse_or_write(self, made_from: Any, write: Callable[[], None]) -> None:
        """Call `write`, unless an earlier export still has the files that it created from an equal `made_from`.

        Args:
            made_from: JSON-like data that covers all that decides the files' names, descriptions and bytes, including
                a version of the code that writes them.
            write: Creates the files, with `create`.
        """


class Exporter:
    """The method of a kind that writes a release as the files that an existing trainer reads. It is optional.

    Example:
        @classmethod
        def export(cls, contents, splits, folder):
            for name, rows in splits.items():
                with folder.create(f"{name}.bin", dtype="float32") as file:
                    for row in range(len(rows)):
                        file.write(rows.array(row).data)
    """

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        """Write a release's files. This is a class method because a release may outlive its bundles.

        Args:
            contents: What the release holds, including its `layout` and a summary of each of its `bundles`.
            splits: The rows of each split, by its name.
            folder: Where the files go.
        """
        raise ConfigError(f"The kind {contents.kind!r} has no `export` method. Add one, or use `open_dataset`.")
