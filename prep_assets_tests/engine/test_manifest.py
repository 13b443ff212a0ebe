"""The manifest index: what is parsed after each kind of change, and that the result is always a clean pass's."""

import gzip
import json
import os
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.backends import Locator
from prep_assets.config.project import Project
from prep_assets.engine.manifest import index_manifest, load_records, parsing
from prep_assets.engine.part import Task
from prep_assets.errors import CorruptError
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets.records import read
from prep_assets.records.manifest import ManifestStream
from prep_assets.records.schema import Schema
from prep_assets.store import Store
from prep_assets.store.exclusions import Exclusions
from prep_assets_tests.support.site import Site, jsonl, track
from prep_assets_tests.support.tts import corpus

MANIFEST, OVERLAY = "manifests/songs.jsonl", "overlay.json"


class Bundle:
    """A token bundle with one stream. Indexing reads only its listings, so its archives are empty."""

    def __init__(self, site, manifest=MANIFEST):
        self.site, self.store, self.excluded, self.manifest = site, Store(site.store), set(), manifest
        site.settings["bundles"]["songs"] = {
            "kind": "tokens",
            "path": site.path("songs"),
            "manifest": site.path(manifest),
            "overlays": [site.path(OVERLAY)],
            "layout": {
                "rate_hz": 25,
                "row_frames": 300,
                "streams": [{"name": "a", "folder": "a", "codebooks": 1, "size": 9}],
            },
        }
        site.save()
        self.kind, self._clock = Project.load(site.config).bundle("songs"), 0
        self.put(OVERLAY, b"{}")

    def put(self, name, data):
        """Write a file, with a time of its own however coarse the file system's clock is."""
        if self.site.root.remote:
            self.site.put(name, data)
            return
        file, self._clock = self.site.folder / name, self._clock + 1
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        os.utime(file, (self._clock, self._clock))

    def land(self, part, uids):
        self.put(f"songs/a/part_{part}.npz", b"")
        self.put(f"songs/a/metas/part_{part}.jsonl", jsonl({"id": uid} for uid in uids))

    def append(self, data):
        self.put(self.manifest, (self.site.root / self.manifest).read() + data)

    def index(self, **options):
        return index_manifest(self.store, self.kind, self.kind.survey(), Exclusions(self.excluded), **options)

    def clean(self, kind=None, **options):
        nowhere, kind = Store(Locator()(self.site.folder / "nowhere")), kind or self.kind
        return index_manifest(nowhere, kind, kind.survey(), Exclusions(self.excluded), write=False, **options)

    def fields(self, part):
        return {
            (each.source, each.uid): each.fields for each in load_records(self.store, "songs", self.index().parts[part])
        }


class OnlyRecords(Tokens):
    """As the `audio` kind is: all that it offers is one stream of records."""

    def manifests(self, survey):
        files = super().manifests(survey)
        version = repr([file.version for file in files])
        return [ManifestStream(version, lambda warn: (record for file in files for record in file.records(warn)))]


def only_records(kind):
    return OnlyRecords(kind.name, kind.options, kind.seed, kind.locate)


def outcome(index):
    return index.parts, index.records, index.unmatched, index.warnings, index.lines


def filled(bundle):
    """Parts 0 and 1 have landed. The manifest also has the records of c0 and c1, and the overlay one of a0."""
    bundle.land(0, ["a0", "a1"])
    bundle.land(1, ["b0", "b1"])
    records = jsonl(
        {"id": uid, "artist": f"by-{uid}", "secret": "unkept"} for uid in ["a0", "a1", "b0", "b1", "c0", "c1"]
    )
    bundle.put(bundle.manifest, gzip.compress(records) if bundle.manifest.endswith(".gz") else records)
    bundle.put(OVERLAY, b'{"a0": {"lang": "de"}}')
    bundle.index()
    return bundle


@pytest.fixture
def bundle(site):
    return filled(Bundle(site))


@pytest.fixture
def parsed(monkeypatch):
    """Call it for what was parsed since the last call: single lines, and the names of files that were read whole."""
    seen = []

    def spy(module, name, describe):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: seen.append(describe(*given)) or real(*given))

    spy(parsing, "line_object", lambda line, *_: line.decode(errors="replace").strip())
    spy(read.RecordReader, "read", lambda reader, *_: reader.label)

    def since():
        found = [json.loads(each).get("id", each) if each.endswith("}") else each for each in seen if each]
        seen.clear()
        return found

    return since


def test_only_appended_lines_and_those_of_a_new_part_are_parsed(any_site, parsed):
    bundle = filled(Bundle(any_site))
    parsed()
    bundle.append(jsonl([{"id": "d0"}, {"id": "a1", "artist": "later"}]))
    (warning,) = bundle.index().warnings
    assert warning.startswith("'a1' is in manifest more than once")
    assert parsed() == ["d0", "a1"]
    assert bundle.fields("0")["manifest", "a1"] == {"artist": "later"}

    bundle.land(2, ["c1", "d0"])
    assert bundle.index().unmatched == {"manifest": 1}
    assert parsed() == ["c1", "d0"]

    bundle.land(1, ["b0", "c0", "e0"])
    bundle.append(jsonl([{"id": "e0"}]))
    assert [uid for _, uid in bundle.fields("1")] == ["b0", "c0", "e0"]
    assert parsed() == ["b0", "c0", "e0"]
    assert bundle.index() == bundle.clean()


def test_a_changed_overlay_is_all_that_is_parsed(bundle, parsed):
    bundle.put(OVERLAY, b'{"b0": {"lang": "fr"}}')
    assert ("overlay 1", "a0") not in bundle.fields("0")
    assert bundle.fields("1")["overlay 1", "b0"] == {"lang": "fr"}
    assert set(parsed()) == {OVERLAY}


def test_a_half_written_line_is_parsed_again_once_it_is_whole(bundle, parsed):
    bundle.append(b'{"id": "a0", "art')
    assert bundle.index().warnings[0].startswith(f"{MANIFEST}, line 7 is not valid JSON")
    parsed()
    bundle.append(b'ist": "whole"}')
    assert bundle.fields("0")["manifest", "a0"] == {"artist": "whole"}
    bundle.append(b"\r\n7\n")
    assert bundle.index().warnings[0].startswith(f"{MANIFEST}, line 8 is not a JSON object, so it was skipped")
    assert parsed() == ["a0", "7"]


@pytest.mark.parametrize(
    "first, second", [(b'{"id": "a0"}', b'{"id": "a0"}{"id": "a1"}\n'), (b'{"id": "a0"}\r7', b'{"id": "a0"}\r\n7')]
)
def test_what_follows_the_hashed_bytes_may_change_their_last_line(bundle, first, second):
    before = (bundle.site.root / MANIFEST).read()
    bundle.put(MANIFEST, before + first)
    bundle.index()
    bundle.put(MANIFEST, before + second)
    assert bundle.index() == bundle.clean()


@pytest.mark.parametrize("manifest, outside", [(MANIFEST, False), ("songs.jsonl.gz", False), (MANIFEST, True)])
def test_a_takedown_parses_nothing_and_reads_only_its_parts_file(site, parsed, monkeypatch, manifest, outside):
    bundle = Bundle(site, manifest)
    if outside:
        bundle.kind = only_records(bundle.kind)
    before, fetched, get = filled(bundle).index(), [], Store.get
    parsed()
    monkeypatch.setattr(Store, "get", lambda store, file: fetched.append(file) or get(store, file))
    bundle.excluded |= {"a0", "c0"}
    after = bundle.index()
    assert parsed() == []
    assert [file for file in fetched if file.path.endswith(".jsonl")] == [before.parts["0"].file]
    assert after == bundle.clean()

    bundle.land(2, ["c0"])
    stored = b"".join(map(bundle.store.get, bundle.index().files))
    assert b"by-a1" in stored
    assert not any(text in stored for text in (b"by-a0", b"by-c0", b"by-c1", b"unkept"))


@pytest.mark.parametrize("lost", [False, True])
def test_a_lost_or_damaged_file_of_the_index_is_made_again(bundle, lost):
    for number in range(len(bundle.index().files)):
        file = bundle.site.folder / "store" / bundle.index().files[number].path
        file.unlink() if lost else file.write_bytes(file.read_bytes()[::-1])
        # Damage shows only in a file that is read. A loss shows in the listing.
        bundle.append(jsonl({"id": uid} for uid in (["c0"] if lost else ["a0", "b0"])))
        assert bundle.index() == bundle.clean()
        assert all(map(bundle.store.is_intact, bundle.index().files))


def test_offsets_are_not_trusted_in_a_file_that_changed_unseen(bundle):
    file = bundle.site.folder / MANIFEST
    times = file.stat()
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[::-1]))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    bundle.land(2, ["c0"])
    assert bundle.fields("2") == {("manifest", "c0"): {"artist": "by-c0"}}


def test_other_options_reuse_no_record(bundle):
    bundle.site.settings["bundles"]["songs"]["keep_fields"] = ["secret"]
    bundle.site.save()
    bundle.kind = Project.load(bundle.site.config).bundle("songs")
    assert bundle.fields("1")["manifest", "b0"]["secret"] == "unkept"


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers inherit the spy")
def test_workers_parse_a_large_manifest_and_give_the_same_index(bundle, parsed, monkeypatch):
    bundle.clean(workers=2)
    assert "c1" in parsed()  # It is small, so this process did it.

    monkeypatch.setattr("prep_assets.inputs.text._BLOCK_BYTES", 64)
    monkeypatch.setattr(parsing, "_PARALLEL_BYTES", 0)
    bundle.append(b"bad\n" + jsonl({"id": "a0", "artist": str(n)} for n in range(30)))
    alone = bundle.clean(workers=1)
    assert "c1" in parsed()
    assert bundle.clean(workers=3) == alone
    assert "c1" not in parsed()

    def refuse(schema, fields):
        raise CorruptError("from a worker")

    monkeypatch.setattr(Schema, "kept", refuse)
    with pytest.raises(CorruptError, match="from a worker"):
        bundle.clean(workers=2)


def test_records_that_name_their_part_are_appended_and_taken_down(site, parsed):
    corpus(site).save()
    kind, store = Project.load(site.config).bundle("speech"), Store(site.store)

    def check(excluded, expected):
        parsed()
        index = index_manifest(store, kind, kind.survey(), excluded)
        assert [name for name in parsed() if name.endswith(".wav")] == expected
        assert index == index_manifest(Store(site.root / "nowhere"), kind, kind.survey(), excluded, write=False)

    lines = jsonl({"id": f"{stem}.wav", "text": stem} for stem in "abcd")
    site.put("g/train.json", lines)
    index_manifest(store, kind, kind.survey(), Exclusions())
    site.put("g/train.json", lines + jsonl([{"id": "e.wav"}, {"id": "a.wav"}]))
    check(Exclusions(), ["e.wav", "a.wav"])
    check(Exclusions({"b.wav"}), [])
    site.put("g/train.json", jsonl([{"id": "a.wav"}]))
    check(Exclusions({"b.wav"}), ["a.wav", "a.wav"])


def test_workers_drop_excluded_uids_that_no_task_carries(site, monkeypatch):
    site.tokens(parts=2).build()
    site.run("takedown", "late", "--future", "-j", 1)
    site.land(2, {"late": track("late"), "other": track("other")})
    sent, send = [], Connection.send
    monkeypatch.setattr(Connection, "send", lambda line, item: sent.append(item) or send(line, item))
    site.build("--force", "-j", 2)
    assert [task.excluded for task in sent if isinstance(task, Task)] == [Exclusions()] * 3
    (record,) = (site.folder / "store/bundles/songs/parts").glob("2.*")
    assert msgspec.json.decode(record.read_bytes())["uids"]["dropped"] == {"taken_down": 1}


UIDS = st.sampled_from(["a", "b", "c", "d", "é", "x/c"])
NAMES = UIDS | st.sampled_from(["a.wav", "/y/x/c.wav", "e\u0301", "d#t=1,2"])
RECORDS = st.builds(lambda uid, n: json.dumps({"id": uid, "artist": str(n), "x": n}).encode(), NAMES, st.integers(0, 3))
ENDINGS = st.sampled_from([b"\n", b"\n", b"\n", b"\r\n", b"\r", b""])
LINES = st.tuples(RECORDS | st.sampled_from([b"", b"7", b"{}", b'{"id": ', b'"c"}', b"\xff"]), ENDINGS).map(b"".join)
TEXT = st.lists(LINES, max_size=8).map(b"".join)
STEPS = st.one_of(
    st.tuples(st.just("append"), TEXT),
    st.tuples(st.just("edit"), st.integers(0, 200), st.integers(0, 40), LINES),
    st.tuples(st.just("overlay"), st.dictionaries(NAMES, st.sampled_from([{"lang": "de"}, {"lang": "fr"}]))),
    st.tuples(st.just("land"), st.integers(0, 2), st.lists(UIDS, max_size=3)),
    st.tuples(st.just("remove"), st.integers(1, 2)),
    st.tuples(st.just("exclude"), UIDS),
)


def apply(bundle, head, step):
    match step:
        case "append", data:
            bundle.append(data)
        case "edit", start, length, data:
            body = (bundle.site.root / MANIFEST).read().removeprefix(head)
            bundle.put(MANIFEST, head + body[:start] + data + body[start + length :])
        case "overlay", fields:
            bundle.put(OVERLAY, json.dumps(fields).encode())
        case "land", part, uids:
            bundle.land(part, uids)
        case "remove", part:
            for file in (bundle.site.folder / "songs").rglob(f"part_{part}.*"):
                file.unlink()
        case "exclude", uid:
            bundle.excluded ^= {uid}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.booleans(), TEXT, st.lists(st.lists(STEPS, min_size=1, max_size=3), min_size=2, max_size=6))
def test_any_history_gives_the_index_of_a_clean_pass(marked, text, rounds):
    with tempfile.TemporaryDirectory() as folder:
        bundle, head = Bundle(Site(Path(folder))), b"\xef\xbb\xbf" * marked + b'{"id": "a"}\n'
        bundle.put(MANIFEST, head + text)
        bundle.land(0, ["a", "b"])
        bundle.index()
        for steps in rounds:
            for step in steps:
                apply(bundle, head, step)
            index = bundle.index()
            assert index == bundle.clean()
            assert outcome(index) == outcome(bundle.clean(only_records(bundle.kind)))
            assert all(map(bundle.store.is_intact, index.files))
