"""The `text` kind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from prep_assets.errors import MissingError, one_line
from prep_assets.inputs.text import compression_of
from prep_assets.kinds.base import (
    Arrangement,
    ExportFolder,
    Job,
    Kind,
    OutputBatch,
    Part,
    Reader,
    RowAccess,
    Rows,
    Survey,
)
from prep_assets.kinds.text.options import OutputNames, TextOptions
from prep_assets.kinds.text.source import TextFile, base_of, is_same_file, matching, parallel_source, table_warnings
from prep_assets.store.format import Contents

if TYPE_CHECKING:
    import pyarrow as pa

_USUAL_COMPRESSION = 3


class TextReader(Reader):
    """Reads lines as strings, without their line ends."""

    def item(self, rows: Rows, row: int, epoch: int) -> dict[str, Any]:
        return self.record(rows, row)

    def record(self, rows: RowAccess, row: int) -> dict[str, Any]:
        return {"text": self.text(rows, row, {})}

    def text(self, rows: RowAccess, row: int, meta: dict[str, Any]) -> str:
        return rows.array(row)[:-1].tobytes().decode()

    def batch(self, rows: Rows, picks: Sequence[tuple[int, int]]) -> dict[str, Any]:
        return {"text": [self.item(rows, row, epoch)["text"] for row, epoch in picks]}


class Text(Kind[TextOptions]):
    options_type = TextOptions
    reader = TextReader
    uids_are_hashes = True
    code_version = "2"
    arrays_stored = ("text",)
    unit = "lines"

    def survey(self) -> Survey:
        path = self.options.parallel_corpus
        parallel = parallel_source(self.locate, path) if path else None
        survey = Survey([], index_inputs={path: parallel.entry} if path and parallel else {})
        exported = OutputNames.of(self.options.export_name)
        for name, (location, entry) in matching(self.locate, self.options.path).items():
            if parallel and is_same_file(location, parallel.location):
                survey.warnings.append(f"{one_line(name)} is the parallel corpus, so it is not merged.")
            elif name.endswith(exported) and (location.parent / "layout.json").stat():
                survey.warnings.append(f"{one_line(name)} is an earlier export, so it is not merged.")
            else:
                survey.parts.append(Part(name, {name: entry}))
                survey.warnings.extend(table_warnings(one_line(name)))
        if not survey.parts:
            raise MissingError(f"{self.options.path!r} matches only the parallel corpus or exports. Check the pattern.")
        return survey

    def recipe(self) -> dict[str, Any]:
        return {"skip_invalid": self.options.skip_invalid}

    def layout(self) -> dict[str, Any]:
        return {"export_name": self.options.export_name, "sample_size": self.options.sample_size, "seed": self.seed}

    def estimate_bytes(self, part: Part) -> int:
        return super().estimate_bytes(part) * (_USUAL_COMPRESSION if compression_of(part.key) else 1)

    def blocks(self, job: Job) -> Iterator[OutputBatch]:
        from prep_assets.kinds.text.lines import read_hashed
        from prep_assets.kinds.text.part import blocks

        name = job.part.key
        location = base_of(self.locate, self.options.path)[0] / name
        with location.open(job.part.inputs[name].version) as file:
            yield from blocks(self.name, job, read_hashed(file, name, self.options.skip_invalid))

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        from prep_assets.kinds.text.part import arrange

        path = self.options.parallel_corpus
        parallel = TextFile(self.locate(path), survey.index_inputs[path]) if path else None
        return arrange(rows, parallel, self.options, self.seed)

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        from prep_assets.kinds.text.export import export

        export(contents, splits, folder)

    @classmethod
    def preview(cls, layout: dict[str, Any], rows: RowAccess, row: int) -> str:
        return TextReader(layout).text(rows, row, {})

    @classmethod
    def uid_for(cls, text: str) -> str:
        from prep_assets.kinds.text.lines import uid_for

        return uid_for(text)
