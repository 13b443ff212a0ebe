"""Inputs that Lhotse and Hugging Face's `datasets` have written themselves."""

import io
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from prep_assets import open_dataset
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.corpora import SAID, build, built, column, init, stop, write
from prep_assets_tests.support.recordings import RATE, clip, drop, samples, talks, texts, tokens_of

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def call(here):
    """A call's recording and supervisions. Anna is on the left and Ben on the right."""
    import lhotse

    write({"audio/call.wav": sound(np.hstack([samples("anna", 4), samples("ben", 4)]), RATE)})
    Path("data/manifests").mkdir()
    turns = [
        lhotse.SupervisionSegment(f"s{side}", "r1", start, 2, side, SAID[side], "English", who)
        for side, (who, start) in enumerate([("anna", 0.4), ("ben", 1.2)])
    ]
    return lhotse.Recording.from_file(here / "data/audio/call.wav", "r1"), lhotse.SupervisionSet.from_segments(turns)


def assert_each_has_their_own_voice(rows, split="tr"):
    assert sorted(column(rows, "speaker", "text", "n_tokens", "in")) == [
        ("anna", SAID[0], 50, split),
        ("ben", SAID[1], 50, split),
    ]
    (name,) = (path.name for path in Path("store/datasets").iterdir())
    dataset = open_dataset("store", name)
    for row in range(2):
        who = dataset.meta(row)["speaker"]
        first = {"anna": 10, "ben": 30}[who]
        assert np.array_equal(dataset[row]["tokens"], tokens_of(who, 4)[first : first + 50])


@pytest.mark.parametrize("source", ["file", "resampled", "commands", "files"])
def test_lhotses_recordings_and_supervisions(call, source):
    from lhotse import AudioSource, RecordingSet

    recording, supervisions = call
    if source == "resampled":
        recording = recording.resample(8000)
    elif source == "commands":
        path = recording.sources[0].source
        recording.sources = [AudioSource("command", [n], f"sph2pipe -f wav -c {n + 1} {path}") for n in range(2)]
    elif source == "files":
        write({f"audio/{who}.wav": clip(who, 4) for who in ("anna", "ben")})
        recording.sources = [AudioSource("file", [n], f"/far/audio/{who}.wav") for n, who in enumerate(["anna", "ben"])]
    RecordingSet.from_recordings([recording]).to_file("data/manifests/calls_recordings_dev.jsonl.gz")
    supervisions.to_file("data/manifests/calls_supervisions_dev.jsonl.gz")
    assert_each_has_their_own_voice(built({}), "dev")


def cuts_of(recording, supervisions):
    from lhotse import CutSet, RecordingSet

    return CutSet.from_manifests(RecordingSet.from_recordings([recording]), supervisions)


def test_lhotses_cuts_beside_the_manifests_that_they_were_made_from_and_apart_from_the_sound(call):
    from lhotse import RecordingSet

    RecordingSet.from_recordings([call[0]]).to_file("data/manifests/recordings.jsonl.gz")
    call[1].to_file("data/manifests/supervisions.jsonl.gz")
    cuts_of(*call).trim_to_supervisions(keep_overlapping=False).to_file("data/manifests/cuts.jsonl.gz")
    assert_each_has_their_own_voice(built({}))
    Path("store").rename(".store")
    assert_each_has_their_own_voice(built({}, path="data/manifests"))


def test_lhotses_shar(call):
    Path("shar").mkdir()
    cuts_of(*call).trim_to_supervisions(keep_overlapping=False).to_shar("shar", {"recording": "flac"}, shard_size=1)
    assert_each_has_their_own_voice(built({}, path="shar"))


def test_the_kaldi_folder_that_lhotse_exports(call):
    from lhotse import RecordingSet
    from lhotse.kaldi import export_to_kaldi

    export_to_kaldi(RecordingSet.from_recordings([call[0]]), call[1], "data/kaldi")
    assert_each_has_their_own_voice(built({}))


def test_hugging_faces_parquet():
    import datasets

    Path("data/data").mkdir(parents=True)
    for split, paths in {"train": ["x/a.wav", "y/a.wav", None], "validation": ["b.flac"]}.items():
        audio = [{"bytes": clip(f"{split}{n}"), "path": path} for n, path in enumerate(paths)]
        columns = {"audio": audio, "sentence": SAID[: len(paths)], "speaker_id": range(len(paths))}
        table = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))
        table.to_parquet(f"data/data/{split}-00000-of-00001.parquet")
    rows = built({"README.md": "---\nconfigs: []\n---"})
    by_speaker = sorted(rows, key=lambda row: (row["in"], row["speaker"]))
    assert column(by_speaker, "in", "text") == [*(("tr", text) for text in SAID[:3]), ("val", SAID[0])]
    names = [row["id"].partition("of-00001/")[2] for row in by_speaker]
    assert re.fullmatch("a a_[0-9a-f]{16} [0-9a-f]{16} b", " ".join(names))
    assert np.array_equal(open_dataset("store", "data", "val")[0]["tokens"], tokens_of("validation0"))


def parquet(rows, **options):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, **options)
    return file.getvalue()


def test_a_parquet_files_columns_are_accounted_for():
    audio = {"bytes": clip("a"), "path": "a.wav"}
    init({"x.parquet": parquet([{"audio": audio, "noisy": audio, "said": "Hi", "split": "test"}])})
    assert 'ignore: ["noisy"]' in stop()
    init(ignore=["noisy"])
    assert 'manifest: {columns: {text: "said"}}' in stop()
    init(ignore=["noisy"], manifest={"columns": {"text": "said"}})
    assert column(build(), "text", "in") == [("Hi", "test")]


def test_parquet_on_any_storage_with_a_row_that_has_no_sound(any_site):
    rows = [
        {"audio": {"bytes": data, "path": f"{name}.wav"}, "text": name}
        for name, data in (("a", clip("a")), ("b", None))
    ]
    talks(any_site, {"x.parquet": parquet(rows)}).build()
    assert (texts(any_site), drop(any_site, "x/b")[:5]) == ([("x/a", "a")], "empty")


def test_a_parquet_files_sound_is_not_held(site):
    size, rng = 1 << 20, np.random.default_rng(0)
    rows = [{"audio": {"bytes": b"RIFF" + rng.bytes(size)}, "text": "x"} for _ in range(80)]
    talks(site, {"x.parquet": parquet(rows, row_group_size=4), "y.parquet": parquet([{"audio": clip("a")}])})
    del rows
    site.build()
    tracemalloc.start()
    try:
        site.build("--force")
        assert tracemalloc.get_traced_memory()[1] < 50 * size
    finally:
        tracemalloc.stop()


def test_a_takedown_of_a_parquet_row_by_its_id_or_its_uid_passes_to_no_other_row(site):
    rows = [{"audio": {"bytes": clip(name), "path": None}, "text": name} for name in "abc"]
    rows.append({"audio": {"bytes": clip("d"), "path": "d.wav"}, "text": "d", "id": "fourth"})
    talks(site, {"x.parquet": parquet([{"id": None} | row for row in rows])}).build()
    site.run("takedown", site.uids()[0], "fourth", "--yes")
    talks(site, {"x.parquet": parquet(rows[1:])}).build()
    assert sorted(text for _, text in texts(site)) == ["b", "c"]
