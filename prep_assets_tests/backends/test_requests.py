"""What a build and `pull` ask of S3, and when. `docs/reference/performance.md` gives these counts."""

import random
import threading
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from prep_assets.backends import Locator
from prep_assets.errors import ChangedError
from prep_assets.kinds.tokens.kind import Tokens
from prep_assets.store import Store
from prep_assets_tests.support import tts
from prep_assets_tests.support.encoding import talks
from prep_assets_tests.support.site import Site, track


@pytest.fixture
def site(bucket, tmp_path):
    return Site(tmp_path / "site", Locator()("s3://tests"))


def reads(bucket, ending=""):
    return Counter(each.key for each in bucket.requests if each.action == "GET" and each.key.endswith(ending))


def meeting(bucket, count, action, mark):
    """Hold back the first such requests until `count` are under way. The result is true once they have been."""
    met, barrier = [], threading.Barrier(count, timeout=20)

    def hold(request):
        if not met and request.action == action and mark in request.key:
            with suppress(threading.BrokenBarrierError):
                met.append(barrier.wait())

    bucket.fault = hold
    return met


def test_a_part_costs_few_requests(bucket, tmp_path):
    counts = []
    for parts in (2, 3):
        site = Site(tmp_path / str(parts), Locator()(f"s3://tests/{parts}")).tokens(parts)
        del site.settings["datasets"]["music"]["export"]
        for part in range(parts):
            site.land(part, {f"long{part}": track(f"long{part}"), f"brief{part}": track(f"brief{part}", 5)})
        bucket.requests.clear()
        site.build()
        for ending in (".npz", ".parquet", "songs.jsonl"):
            assert set(reads(bucket, ending).values()) == {1}
        counts.append(Counter(each.action for each in bucket.requests if each.action != "LIST"))
    assert counts[1] - counts[0] == {"GET": 8, "HEAD": 1, "PUT": 5}


def test_a_large_array_is_asked_after_only_if_its_part_was_built_before(site, bucket):
    site.tokens(parts=0).land(0, {"long": track("long", 200_000)})
    del site.settings["datasets"]["music"]["export"]
    asked = []
    for _ in range(2):
        bucket.requests.clear()
        site.run("build", "--force", "-j", 1)
        asked.append([each.action for each in bucket.requests if each.key.endswith(".npy")])
    assert asked == [["PUT"], ["HEAD", "GET"]]


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("action", "ending", "count"), [("GET", ".npz", 8), ("PUT", ".npy", 4)])
def test_a_worker_has_the_transfers_of_several_parts_under_way(site, bucket, jobs, action, ending, count):
    site.tokens(parts=4)
    met = meeting(bucket, count, action, ending)
    site.run("build", "-j", jobs)
    assert met


def test_a_worker_fetches_no_further_ahead_than_its_memory_allows(site, bucket, monkeypatch):
    site.tokens(parts=6)
    size = sum(len(data) for key, data in bucket.objects.items() if "part_0" in key)
    monkeypatch.setattr("prep_assets.engine.prefetch.WORKER_BYTES", size)
    site.run("build", "-j", 1)
    held = 0
    for action, key, *_ in bucket.requests:
        held += (action == "GET" and "/coarse/part_" in key) - (action == "PUT" and "/parts/" in key)
        assert held <= 2


def test_a_part_larger_than_a_workers_memory_is_fetched_ahead_only_in_part(site, bucket, monkeypatch):
    site.tokens(parts=1)
    monkeypatch.setattr("prep_assets.engine.prefetch.WORKER_BYTES", 1)
    find_uids, early = Tokens.find_uids, []
    monkeypatch.setattr(Tokens, "find_uids", lambda *given: early.extend(reads(bucket, ".npz")) or find_uids(*given))
    site.run("build", "-j", 1)
    assert (early, len(reads(bucket, ".npz"))) == ([], 2)


def test_a_part_of_a_kind_that_fetches_nothing_ahead_has_a_whole_worker(site, bucket, monkeypatch):
    monkeypatch.setattr(Tokens, "read_whole", lambda kind, part: ())
    site.tokens(parts=2)
    bucket.requests.clear()
    site.run("build", "-j", 1)
    records = [each for each in bucket.requests if "/parts/0." in each.key or "/manifest/" in each.key]
    assert [each.action for each in records[-3:]] == ["GET", "PUT", "GET"]


def test_a_long_recording_is_not_held_between_hashing_and_hearing(site, bucket, monkeypatch):
    monkeypatch.setattr("prep_assets.annotate.step.HELD_BYTES", 1000)
    talks(site, "a").run("build", "-j", 1)
    assert list(reads(bucket, ".wav").values()) == [2]


def test_short_recordings_are_fetched_once_and_stored_together(site, bucket):
    talks(site, "abcd")
    met = meeting(bucket, 8, "PUT", ".bin")
    site.run("build", "-j", 1)
    assert met
    assert list(reads(bucket, ".wav").values()) == [1] * 4


def test_the_files_of_a_speech_part_are_fetched_together(site, bucket):
    tts.corpus(site, "abcd", buckets=1, speaker_vectors="speakers", speaker_size=3)
    for stem in "abcd":
        site.put(f"g/speakers/{stem}.npy", tts.npy(np.ones(3, np.float32)))
    met = meeting(bucket, 4, "GET", "/speakers/")
    site.run("build", "-j", 1)
    assert met
    assert [count for key, count in reads(bucket).items() if "/speakers/" in key] == [1] * 4


def test_an_outage_fails_a_part_after_the_retries_of_its_first_files(site, bucket, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.retries.FIRST_DELAY_S", 0.02)
    monkeypatch.setattr("prep_assets.engine.prefetch.SMALL_REQUESTS_AT_ONCE", 2)
    stems = [f"clip{number}" for number in range(20)]
    tts.corpus(site, stems, buckets=1, speaker_vectors="speakers", speaker_size=3)
    for stem in stems:
        site.put(f"g/speakers/{stem}.npy", tts.npy(np.ones(3, np.float32)))
    bucket.fault = lambda request: (
        (503, "SlowDown") if request.action == "GET" and "/speakers/" in request.key else None
    )
    assert "503" in site.run("build", "-j", 1, code=1).err
    assert sum("/speakers/" in key for key in reads(bucket)) < len(stems)


def test_ctrl_c_ends_the_retries_of_transfers_that_are_under_way(site, bucket, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.retries.FIRST_DELAY_S", 10)
    site.tokens(parts=2)
    is_refused = threading.Event()

    def interrupted(*_):
        is_refused.wait()
        raise KeyboardInterrupt

    def refuse(request):
        if request.key.endswith("coarse/part_1.npz"):
            is_refused.set()
            return 503, "SlowDown"
        return None

    bucket.fault = refuse
    monkeypatch.setattr(Tokens, "find_uids", interrupted)
    site.run("build", "-j", 1, code=130)
    assert list(reads(bucket, "coarse/part_1.npz").values()) == [1]


def test_an_error_ends_the_retries_of_the_requests_that_were_made_beside_it(site, bucket, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.retries.FIRST_DELAY_S", 10)
    site.tokens(parts=1)

    def refuse(request):
        if request.key.endswith("/parts/"):
            return 503, "SlowDown"
        return (403, "AccessDenied") if request.action == "GET" and "manifests/" in request.key else None

    bucket.fault = refuse
    assert "403" in site.run("build", "-j", 1, code=1).err
    assert sum(request.key.endswith("/parts/") for request in bucket.requests) == 1


def test_a_fault_in_what_a_kind_would_fetch_ahead_fails_that_part_alone(site, monkeypatch):
    monkeypatch.setattr(Tokens, "read_whole", lambda kind, part: [] if part.key != "1" else int("one"))
    report = site.tokens().build(code=1)
    assert (report["built"], report["failed"]) == (2, 1)


def test_an_index_that_cannot_keep_its_rows_reads_them_again_and_is_the_same(site, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("prep_assets.release.groups.GROUP_ROWS", 1)
    local = Site(tmp_path / "local")
    for each in (local, site):
        each.tokens(parts=5, tracks=60).describe({f"songs-{part}-0": {"lang": "de"} for part in range(5)})
        each.settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "songs", "where": {"lang": "de"}}]}}
    local.run("build", "-j", 2)
    monkeypatch.setattr("prep_assets.release.index._KEPT_BYTES", 10_000)  # Less than the rows that are refused.
    site.build()
    assert set(reads(bucket, ".rows.parquet").values()) == {2}
    assert site.release_bytes() == local.release_bytes()


DATA = random.Random(0).randbytes(1000)


@pytest.fixture
def large(bucket, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.s3.RANGE_BYTES", 300)
    file = Locator()("s3://tests/large")
    file.write(DATA)
    return file


def prefetched(file, entry):
    with file.prefetch(entry):
        return file.read(entry.version)


def streamed(file, entry):
    return b"".join(file.stream(entry.size))


@pytest.mark.parametrize("read", [prefetched, streamed])
def test_a_large_object_comes_over_several_connections(bucket, large, read):
    met = meeting(bucket, 4, "GET", "large")
    assert read(large, large.stat()) == DATA
    assert met
    assert reads(bucket) == {"large": 4}


@pytest.mark.parametrize("read", [prefetched, streamed])
def test_ranges_are_never_of_two_versions(bucket, large, read):
    entry = large.stat()

    def replace(request):
        if reads(bucket)["large"] > 1:
            bucket.objects["large"] = DATA[::-1]

    bucket.fault = replace
    with pytest.raises(ChangedError):
        read(large, entry)


@pytest.mark.parametrize("damaged", [DATA[:-1], DATA[:10], DATA + b"more", b""])
def test_a_large_file_of_another_size_is_found_damaged(bucket, large, damaged):
    store = Store(large.parent)
    file = store.put("folder", ".bin", DATA)
    assert store.is_intact(file)
    bucket.objects[file.path] = damaged
    assert not store.is_intact(file)


def test_what_was_fetched_ahead_is_forgotten_after_its_block(large):
    entry = large.stat()
    with large.prefetch(entry):
        large.write(b"other")
    with pytest.raises(ChangedError):
        large.read(entry.version)


def test_pull_asks_once_for_each_file(site, bucket, tmp_path):
    site.tokens().build()
    bucket.requests.clear()
    site.run("pull", "music", tmp_path / "copy")
    asked = Counter(each.key for each in bucket.requests if "/bundles/" in each.key and each.action != "LIST")
    assert set(asked.values()) == {1}
