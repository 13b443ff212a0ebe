"""What only a network can do to a transfer."""

import random
import threading

import numpy as np
import pytest

from prep_assets.backends import Locator
from prep_assets.backends.retries import ThreadPool
from prep_assets.errors import ChangedError, StorageError, TransientError
from prep_assets_tests.support.proxy import proxied
from prep_assets_tests.support.site import SMALL_LAYOUT, Site

pytestmark = pytest.mark.servers

DATA = random.Random(0).randbytes(8 << 20)


@pytest.fixture
def proxy(s3_url, s3_endpoint, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.retries.FIRST_DELAY_S", 0.001)
    with proxied(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.fixture
def file(proxy, s3_url):
    return Locator()(s3_url) / "file"


def test_a_body_cut_off_midway_is_resumed(proxy, file):
    file.write(DATA)
    proxy.faults += [("GET", lambda: None)] * 2
    assert file.read() == DATA
    assert not proxy.faults
    assert proxy.bytes_sent < 1.3 * len(DATA)


def test_a_cut_off_body_is_not_finished_from_a_newer_object(proxy, file):
    file.write(DATA)
    proxy.faults.append(("GET", lambda: file.write(DATA[::-1])))
    with pytest.raises(ChangedError):
        file.read()


def test_a_busy_server_is_retried_but_not_for_ever(proxy, file):
    proxy.faults += [("PUT", "busy")] * 4
    file.write(b"data")
    proxy.faults += [("GET", "busy")] * 6
    with pytest.raises(TransientError, match="503"):
        file.read()
    assert file.read() == b"data"


def test_a_create_whose_reply_is_lost_is_known_to_have_won(proxy, file):
    proxy.faults.append(("PUT", "lose reply"))
    assert file.create(b"ours")
    assert not proxy.faults
    assert not file.create(b"theirs")


MIB = 1 << 20


@pytest.fixture
def small_parts(monkeypatch):
    for name in ("UPLOAD_PART_BYTES", "UNSIZED_PART_BYTES", "COPY_PART_BYTES", "MAX_COPY_BYTES", "IN_MEMORY_BYTES"):
        monkeypatch.setattr(f"prep_assets.backends.s3_upload.{name}", 5 * MIB)
    monkeypatch.setattr("prep_assets.backends.s3_upload.MAX_PARTS", 3)


def part_sizes(proxy):
    return [[parts[number] for number in sorted(parts)] for parts in proxy.parts.values()]


def test_parts_have_one_size_whatever_the_writes(proxy, file, small_parts):
    chunks = [DATA[:7], np.frombuffer(DATA, "<u2").reshape(-1, 4).data, b"", DATA[: 3 * MIB + 1]]
    with file.writer() as sink:
        for chunk in chunks:
            sink.write(chunk)
    assert part_sizes(proxy) == [[5 * MIB, 5 * MIB, MIB + 8]]
    assert file.read() == b"".join(chunks)


def test_a_large_object_and_its_copy_get_larger_parts_of_one_size(proxy, file, small_parts):
    with file.parent.stage() as staged:
        staged.write(DATA * 2)
        staged.commit(file.name, b"header")
    copy = file.parent / "copy"
    copy.copy_from(file, file.stat().version)
    third = 16 * MIB // 3 + 1
    assert part_sizes(proxy) == [[third, third, 16 * MIB - 2 * third]] * 2
    assert copy.read() == b"header" + (DATA * 2)[6:]


def test_an_export_that_padding_makes_large_fits_the_parts(proxy, s3_url, tmp_path, small_parts):
    site = Site(tmp_path, Locator()(s3_url)).tokens(parts=1, layout=SMALL_LAYOUT | {"row_frames": 600_000})
    site.build()
    assert len(site.exported()["data_tr.bin"]) > 3 * 5 * MIB


def test_a_stream_that_outgrows_the_parts_is_refused(file, small_parts):
    with pytest.raises(StorageError, match="outgrown the 3 parts"), file.writer() as sink:
        sink.write(DATA * 2)
    assert file.stat() is None


def test_an_upload_that_is_abandoned_is_aborted_though_the_server_is_busy(proxy, file, small_parts):
    has_begun, is_abandoned = threading.Event(), threading.Event()

    def upload():
        with file.writer() as sink:
            sink.write(DATA)
            has_begun.set()
            is_abandoned.wait()
            raise StorageError("given up")

    proxy.faults.append(("DELETE", "busy"))
    pool = ThreadPool(1)
    pool.submit(upload)
    pool.submit(print).add_done_callback(lambda _: is_abandoned.set())
    has_begun.wait()
    pool.abandon()
    assert [method for method, _ in proxy.requests].count("DELETE") == 2


def test_a_refusal_is_not_retried(proxy, file, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(StorageError, match="credentials"):
        file.read()
    assert len(proxy.requests) == 1


def test_a_build_fetches_each_archive_once(proxy, s3_url, tmp_path):
    site = Site(tmp_path, Locator()(s3_url)).tokens()
    site.build()
    fetched = [path for method, path in proxy.requests if method == "GET" and path.endswith(".npz")]
    assert len(fetched) == len(set(fetched)) == 6
