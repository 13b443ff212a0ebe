"""The `stems` kind."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from prep_assets.errors import abbreviate
from prep_assets.inputs.csv import write_table
from prep_assets.kinds.base import Arrangement, ExportFolder, Job, OwnSplit, Part, Picture, RowAccess, Rows, Survey
from prep_assets.kinds.stems import packed
from prep_assets.kinds.stems.chunks import Chunking
from prep_assets.kinds.stems.options import StemsOptions, StemsSettings
from prep_assets.kinds.stems.reader import StemsReader, draw
from prep_assets.kinds.stems.songs import Song
from prep_assets.kinds.stems.source import AudioRoot, StemsSource, StemsSurvey, is_absolute
from prep_assets.kinds.uidwise import Drop, Item, Piece, Segment, UidwiseKind
from prep_assets.store.format import Contents

if TYPE_CHECKING:
    import pyarrow as pa

    from prep_assets.kinds.stems.tracks import Tracks

_NOT_FOR_SPLEETER = (
    f"lists songs that have no mix file, or whose tracks share a {packed.SUFFIX}. Spleeter needs a file for each "
    "track, so train on these with `open_dataset`."
)


class Stems(UidwiseKind[StemsOptions, "Tracks"]):
    options_type = StemsOptions
    reader = StemsReader
    code_version = "3"
    arrays_stored = ("spectrograms", "decibels")
    extra_columns = {"stems_split": "string"}

    _surveyed: StemsSettings | None = None

    @property
    def settings(self) -> StemsSettings:
        """The settings of the last survey, so that a part is built with those that its key covers."""
        return self._surveyed or self.survey().settings

    def survey(self) -> StemsSurvey:
        survey = StemsSource(self.name, self.options, self.locate).survey()
        self._surveyed = survey.settings
        return survey

    def recipe(self) -> dict[str, Any]:
        return self.layout()  # How a song is cut is in its part's `info`, since it differs by split.

    def layout(self) -> dict[str, Any]:
        shared = {"sample_rate", "frame_length", "frame_step", "T", "F", "n_channels", "convert_to_uint"}
        return {"tracks": list(self.settings.tracks), **self.settings.model_dump(include=shared)}

    def loader(self) -> dict[str, Any]:
        size = self.settings.batch_size
        return {"global_batch_size": size, "val_batch_size": size, "drop_last": False}

    def estimate_bytes(self, part: Part) -> int:
        """Estimate a part's size. A song whose duration no manifest gives is taken to fill all of its chunks."""
        settings, frames = self.settings, 0
        for song in dict.fromkeys(part.info["songs"]):
            if part.inputs.keys() >= set(song.files):
                chunking = Chunking(settings, song.split)
                available = round(song.duration * settings.sample_rate) if song.duration else sys.maxsize
                chunks = chunking.cut(song.duration or 1e6, available)
                frames += sum(chunking.frames(each.stop - each.start) for each in chunks if isinstance(each, Segment))
        return frames * len(settings.tracks) * settings.F * settings.n_channels * (1 if settings.convert_to_uint else 4)

    def find_uids(self, job: Job) -> Iterator[Item[Tracks] | Drop]:
        seen = set()
        for song in job.part.info["songs"]:
            if song.fault:
                yield Drop("bad_value", song.fault, song.uid)
            elif song.split in seen:
                yield Drop("duplicate", f"the {song.split} manifest lists it again; the first line was used", song.uid)
            else:
                seen.add(song.split)
                with ExitStack() as stack:
                    yield self._open(song, job, stack)

    def _open(self, song: Song, job: Job, stack: ExitStack) -> Item[Tracks] | Drop:
        from prep_assets.audio.decode import AudioStream, UnreadableError, open_audio
        from prep_assets.kinds.stems.tracks import Tracks, open_tracks

        if missing := [path for path in song.files if path not in job.part.inputs]:
            return Drop("missing_file", f"there is no {abbreviate(missing)}", song.uid)
        root = AudioRoot(self.root, self.locate)

        def open_stream(path: str, stream: int) -> AudioStream:
            return stack.enter_context(open_audio(root.locate(path), job.part.inputs[path].version, stream=stream))

        try:
            tracks = Tracks(song, open_tracks(song, self.settings.tracks, open_stream), self.settings)
        except UnreadableError as error:
            return Drop("unreadable", str(error), song.uid)
        content = tracks.excerpt() if job.through == "shard" else None
        return Item(song.uid, tracks, tracks.metadata(), content, tracks.notes())

    def cut(self, item: Item[Tracks]) -> Iterable[Segment | Drop]:
        song = item.data.song
        about = {"duration": item.data.duration, "paths": dict(zip(self.settings.tracks, song.paths, strict=True))}
        for chunk in item.data.cut():
            if isinstance(chunk, Segment):
                chunk.meta, chunk.columns = {"id": song.uid, **chunk.meta, **about}, {"stems_split": song.split}
            yield chunk

    def arrays(self, item: Item[Tracks], segments: list[Segment]) -> Iterable[Piece | Drop]:
        return map(item.data.piece, segments)

    def arrange(self, rows: pa.Table, survey: Survey) -> Arrangement:
        """Order rows as Spleeter does: every song's last chunk in manifest order, then every first, and so on."""
        import pyarrow as pa
        import pyarrow.compute as pc

        from prep_assets.store.tables import to_numpy

        assert isinstance(survey, StemsSurvey)
        seed = self.seed if survey.settings.random_seed is None else survey.settings.random_seed
        splits = {}
        for split, uids in survey.order.items():
            own = rows.filter(pc.equal(rows["stems_split"], split))
            places = pc.index_in(own["uid"], pa.array(uids, pa.string()))
            own = own.append_column("song_number", places).append_column("random_seed", pa.repeat(seed, len(own)))
            rounds = (to_numpy(own["segment"]) + 1) % Chunking(survey.settings, split).count
            splits[split] = own.take(np.lexsort((to_numpy(places), rounds)))
        return Arrangement(splits, extras={"root": self.options.path})

    @classmethod
    def own_split(cls, name: str, options: Mapping[str, Any], seed: int) -> OwnSplit:
        return OwnSplit(options.get("validation_csv") if name == "validation" else None)

    @classmethod
    def export(cls, contents: Contents, splits: Mapping[str, Rows], folder: ExportFolder) -> None:
        """Write a manifest for each split, of the songs that have a row in it."""
        columns = [f"{track}_path" for track in contents.layout["tracks"]]
        # One audio root cannot serve several bundles, so their paths start with their own.
        is_shared = len(contents.bundles) > 1
        roots = {name: each.extras.get("root", "") if is_shared else "" for name, each in contents.bundles.items()}
        for name, rows in splits.items():
            bundles = [contents.shards[shard].bundle for shard in rows.column("shard").to_pylist()]
            songs = zip(map(list(roots).index, bundles), rows.column("song_number").to_pylist(), strict=True)
            lines = []
            for _, row in sorted({song: row for row, song in enumerate(songs)}.items()):
                meta, root = rows.meta(row), roots[bundles[row]]
                paths = meta["paths"].values()
                cells = (path if is_absolute(path) or not path else posixpath.join(root, path) for path in paths)
                lines.append([*cells, meta["duration"]])
            with folder.create(f"{name}.csv", rows=len(lines)) as file:
                write_table(file, [*columns, "duration"], lines, paths=columns)
            if any(not line[0] or any(map(packed.is_packed, line[:-1])) for line in lines):
                folder.warn(f"{name}.csv", _NOT_FOR_SPLEETER)

    @classmethod
    def preview(cls, layout: dict[str, Any], rows: RowAccess, row: int) -> Picture:
        return draw(list(StemsReader(layout, random_crop=False).item(rows, row, 0).values()), layout)
