"""What `Location` promises, on disk and on a real S3 server alike."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from prep_assets.backends import Locator, concurrently
from prep_assets.errors import ChangedError, ConfigError, MissingError

pytestmark = pytest.mark.disk

LARGE = random.Random(0).randbytes((13 << 20) + 17)


@pytest.mark.parametrize("name", ["plain", "a b/ü+%20&#?.txt", "[1]*"])
def test_what_is_written_is_read_listed_and_deleted(root, name):
    file = root / name
    file.write(b"first")
    before = file.stat()
    file.write(b"second")
    assert file.read() == b"second"
    assert [(entry.name, entry.size) for entry in root.files(recursive=True)] == [(name, 6)]
    assert root.files(recursive=True)[0].version == file.stat().version != before.version
    file.delete()
    file.delete()
    assert file.stat() is None


def test_missing_files_and_folders(root):
    assert root.files() == root.folders() == []
    for read in ((root / "absent").read, lambda: list((root / "absent").chunks())):
        with pytest.raises(MissingError, match="absent does not exist"):
            read()
    (root / "folder/file").write(b"")
    assert (root / "folder").stat() is None
    assert (root / "folder/file").read() == b""


def test_listing_more_than_a_thousand_keys(root):
    names = [f"many/{number:04}" for number in range(1030)]
    concurrently(lambda name: (root / name).write(b""), [*names, "many-not/x", "top"])
    assert [f"many/{entry.name}" for entry in (root / "many").files()] == names
    assert [entry.name for entry in root.files()] == ["top"]
    assert root.folders() == ["many", "many-not"]
    assert [entry.name for entry in (root / "many").files(starting="102")] == [f"102{digit}" for digit in range(10)]


def test_glob(root):
    for name in ("v1/a/x.zst", "v2/b/y.zst", "v2/b/.hidden.zst", "v2/c/z.gz"):
        (root / name).write(b"1")
    assert root.glob("v*/*", folders=True) == ["v1/a", "v2/b", "v2/c"]
    assert root.glob("v2/*/*.zst") == ["v2/b/y.zst"]


def test_of_many_creators_exactly_one_wins(root):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: (root / "release").create(b"%d" % number), range(8)))
    assert won.count(True) == 1
    assert (root / "release").read() == b"%d" % won.index(True)


@pytest.mark.parametrize("how", ["open", "fetch"])
def test_files_seek(root, how):
    (root / "large").write(LARGE)
    with getattr(root / "large", how)((root / "large").stat().version) as file:
        file.seek(-10, os.SEEK_END)
        assert file.read(100) == LARGE[-10:]
        file.seek(5_000_000)
        assert file.read(3_000_000) == LARGE[5_000_000:8_000_000]


def test_a_stale_version_is_never_read(root):
    (root / "file").write(b"old")
    version = (root / "file").stat().version
    (root / "file").write(b"newer")
    with pytest.raises(ChangedError, match="file changed"):
        (root / "file").read(version)


def test_an_object_replaced_during_a_read_is_never_mixed(root):
    file = root / "file"
    file.write(LARGE)

    def read_while_replacing():
        with file.open(file.stat().version) as opened:
            opened.read(10)
            if root.remote:
                file.write(LARGE[::-1])
            else:
                with open(str(file), "r+b") as in_place:
                    in_place.write(LARGE[::-1] + b"!")
            opened.read()

    with pytest.raises(ChangedError):
        read_while_replacing()


def test_staged_files_appear_whole_or_not_at_all(root, monkeypatch):
    for name in ("UPLOAD_PART_BYTES", "UNSIZED_PART_BYTES", "IN_MEMORY_BYTES"):
        monkeypatch.setattr(f"prep_assets.backends.s3_upload.{name}", 5 << 20)
    (root / "file").write(b"old")
    with pytest.raises(KeyboardInterrupt), (root / "file").writer() as sink:
        sink.write(LARGE)
        raise KeyboardInterrupt
    with root.stage() as staged:
        for start in range(0, len(LARGE), 999_999):
            staged.write(LARGE[start : start + 999_999])
        assert [entry.size for entry in root.files()] == [3]
        staged.commit("file", b"head")
    assert (root / "file").read() == b"head" + LARGE[4:]
    assert [entry.name for entry in root.files()] == ["file"]


def test_file_systems_without_unnamed_files_or_direct_writes(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    monkeypatch.delattr(os, "O_DIRECT", raising=False)
    file = Locator()(tmp_path / "file")
    assert file.create(b"first")
    assert not file.create(b"second")
    file.write(LARGE)
    assert file.read() == LARGE
    assert os.listdir(tmp_path) == ["file"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/file").touch()
    (tmp_path / "top").mkdir()
    (tmp_path / "top/link").symlink_to(tmp_path / "real")
    (tmp_path / "real/back").symlink_to(tmp_path / "top")
    assert [entry.name for entry in Locator()(tmp_path / "top").files(recursive=True)] == ["link/file"]


def test_other_schemes_are_refused():
    with pytest.raises(ConfigError, match="s3://bucket/prefix"):
        Locator()("gs://bucket/prefix")


@pytest.mark.parametrize("data", [b"", b"small", LARGE], ids=["empty", "small", "in parts"])
def test_a_copy_is_of_the_version_asked_for_and_outlives_its_source(root, data, monkeypatch):
    monkeypatch.setattr("prep_assets.backends.s3_upload.MAX_COPY_BYTES", 6 << 20)
    monkeypatch.setattr("prep_assets.backends.s3_upload.COPY_PART_BYTES", 5 << 20)
    source, copy = root / "a/ü +%20", root / "b/copy"
    source.write(data)
    version = source.stat().version
    for _ in range(2):
        copy.copy_from(source, version)
    if root.remote and data is LARGE:
        assert copy.stat().version.endswith('-3"')

    source.write(b"replaced")
    with pytest.raises(ChangedError):
        copy.copy_from(source, version)
    source.delete()
    with pytest.raises(MissingError):
        copy.copy_from(source, version)
    assert ([entry.name for entry in copy.parent.files()], copy.read()) == (["copy"], data)
