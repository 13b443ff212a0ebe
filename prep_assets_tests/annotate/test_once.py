"""A recording is encoded once."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from prep_assets.annotate import builtin, sound
from prep_assets.audio.source import UnreadableError
from prep_assets.backends import LocalLocation
from prep_assets.codecs.spec import Codec
from prep_assets.kinds import kind_named
from prep_assets.store.encodings import Encoding
from prep_assets_tests.support.encoding import results, talks, wav
from prep_assets_tests.support.maintenance import flip, once_before, truncate
from prep_assets_tests.support.recordings import tar
from prep_assets_tests.support.site import Site

LOGGING = "prep_assets_tests.support.encoding:LoggingCodec"


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Lists the process of each call of `LoggingCodec.encode`."""
    file = tmp_path / "codec.log"
    file.touch()
    monkeypatch.setenv("CODEC_LOG", str(file))
    return lambda: list(map(int, file.read_text().split()))


def work(site, *arguments):
    report = site.build(*arguments)
    return report["built"], report["encoded"]


def tokens(site):
    rows = site.open()
    return {rows.meta(row)["id"]: rows[row]["tokens"].tolist() for row in range(len(rows))}


def test_only_new_audio_is_encoded(any_site, log):
    site = talks(any_site, model=LOGGING)
    assert work(site) == (1, 3)
    first = tokens(site)
    site.put("talks/a.txt", b"A transcript.")
    assert work(site) == (1, 0)
    site.put("talks/renamed.wav", wav("b"))
    (site.root / "talks/b.wav").delete()
    site.put("talks/c.wav", wav("c"))  # A touch.
    assert work(site) == (1, 0)
    assert tokens(site) == {"a": first["a"], "renamed": first["b"], "c": first["c"]}
    site.settings["bundles"]["talks"] |= {"layout": {"row_frames": 64}}
    assert work(site) == (1, 0)
    site.put("talks/d.wav", wav("d"))
    assert work(site) == (1, 1)
    site.put("talks/a.wav", wav("another"))
    assert "Files encoded: 1." in site.run("build", "-j", 1).out
    assert len(log()) == 5


def test_what_an_earlier_decoder_took_for_cut_off_is_tried_once_more(site, monkeypatch):
    def listen(audio, name, listeners, **options):
        heard.append(Path(name).stem)
        if heard[-1] in refused:
            raise UnreadableError("it is cut off", "cut_off")
        return real_listen(audio, name, listeners, **options)

    real_listen, heard, refused = sound.listen, [], {"b", "c"}
    monkeypatch.setattr(sound, "listen", listen)
    talks(site).settings["datasets"]["music"]["max_invalid_fraction"] = 0.9
    with monkeypatch.context() as earlier:
        earlier.setattr(kind_named("audio"), "code_version", "2")
        earlier.setattr("prep_assets.annotate.tasks.decoding_drop", lambda error: Encoding(drop=(error.reason, "")))
        assert work(site) == (1, 1)
    heard, refused = [], {"c"}
    assert work(site) == (1, 1)
    assert (sorted(heard), set(tokens(site))) == (["b", "c"], {"a", "b"})
    site.put("talks/a.txt", b"A transcript.")
    assert work(site) == (1, 0)
    assert len(heard) == 2


def test_another_codec_encodes_again_and_the_first_is_remembered(site):
    codec = talks(site, "ab").settings["bundles"]["talks"]["codec"]
    assert work(site) == (1, 2)
    codec["codebooks"] = 2
    assert work(site) == (1, 2)
    del codec["codebooks"]
    assert work(site, "--force") == (1, 0)


def test_workers_share_one_part_and_encode_copies_once(site, tmp_path, log):
    alone = talks(Site(tmp_path / "alone"), "abcdef")
    talks(site, "abcdef", LOGGING)
    for each in (site, alone):
        each.put("talks/a2.wav", wav("a"))
        each.put("talks/z.wav", wav("a"))
    shown = site.run("build", "--json", "-j", 2)
    assert shown.json["encoded"] == len(log()) == 6 == alone.build()["encoded"]
    assert len(set(log()) - {os.getpid()}) == 2
    assert "Encoding files: 6 (100%)" in shown.err
    assert tokens(site) == tokens(alone)


def test_unchanged_files_are_not_read_and_no_model_is_loaded(site, monkeypatch):
    talks(site).build()
    site.put("talks/a.txt", b"A transcript.")
    opened, original = [], LocalLocation.open
    monkeypatch.setattr(LocalLocation, "open", lambda self, *args: opened.append(self.name) or original(self, *args))
    monkeypatch.delattr(builtin, "load_codec")
    assert work(site) == (1, 0)
    assert "a.txt" in opened
    assert not [name for name in opened if name.endswith(".wav")]


@pytest.mark.servers
def test_members_of_tars_are_known_by_their_content(site, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setattr("prep_assets.annotate.step.HELD_BYTES", 100_000)
    talks(site, "a").put("talks/0.tar", tar(members := {"a.wav": wav("a"), "b.wav": wav("b"), "c.wav": wav("c", 4)}))
    assert work(site, "-j", 2) == (2, 3)
    site.put("talks/0.tar", tar({"b.txt": b"Words.", "d.wav": wav("d", 4), **members}))
    assert work(site) == (1, 1)
    assert not list(scratch.glob(".prep-assets*"))


@pytest.mark.servers
def test_a_killed_build_loses_only_the_file_in_hand(site, log):
    talks(site, "abcde", LOGGING).save()
    command = [sys.executable, "-m", "prep_assets", "build", "-j", "1", "-c", str(site.config)]
    killed = subprocess.run(command, env=os.environ | {"CODEC_KILL": "3"}, capture_output=True, check=False)
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    site.run("gc", "--yes")
    assert work(site) == (1, 2)
    assert len(log()) == 5


@pytest.mark.servers
def test_a_file_that_kills_its_worker_fails_its_part_and_says_so(site, log, monkeypatch):
    monkeypatch.setenv("CODEC_KILL", "0")
    (failure,) = talks(site, "a", LOGGING).build("-j", 2, code=1)["failures"]
    assert "a.wav was killed twice" in failure["error"]


def test_a_part_is_given_up_when_its_results_cannot_be_stored(site, log):
    talks(site, "abcdefgh", LOGGING).put("store/encoded", b"a file where the folder belongs")
    assert site.build(code=1)["failed"] == 1
    assert len(log()) <= 3


def test_damaged_or_misplaced_results_are_made_again(site):
    talks(site, "abcd").build()
    before, (first, second, third, fourth) = tokens(site), results(site, "codec")
    flip(first)
    truncate(second)
    third.write(fourth.read())
    site.put("talks/a.txt", b"A transcript.")
    assert work(site) == (1, 3)
    assert tokens(site) == before


def test_a_file_rewritten_in_secret_after_it_was_hashed_is_not_kept_as_the_old_one(site, tmp_path):
    file = Path(str(talks(site, "a").root / "talks/a.wav"))

    def rewrite():
        status = file.stat()
        file.write_bytes(wav("other"))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    with once_before(sound, "listen", rewrite):
        site.build()
    site.put("talks/b.wav", wav("a"))
    assert work(site) == (1, 1)
    clean = talks(Site(tmp_path / "clean"), ["a", "other"])
    clean.build()
    assert tokens(site) == {"a": tokens(clean)["other"], "b": tokens(clean)["a"]}


def test_for_a_gpu_one_process_encodes_in_batches(site, tmp_path, log, monkeypatch):
    plain = talks(Site(tmp_path / "plain"), "abcde")
    talks(site, "abcde", codec={"model": LOGGING, "device": "cuda"})
    for each in (site, plain):
        each.put("talks/long.wav", wav("long", 601))
        each.put("talks/noise.wav", b"not audio")
        each.settings["datasets"]["music"]["max_invalid_fraction"] = 1
    batches, original = [], Codec.encode_batch
    monkeypatch.setattr(Codec, "encode_batch", lambda self, each: batches.append(each) or original(self, each))
    assert work(site) == work(plain) == (1, 6)
    assert list(map(len, batches)) == [7], "five clips, and the two halves of the long recording"
    assert tokens(site) == tokens(plain)

    before = len(log())
    site.put("talks/f.wav", wav("f"))
    site.put("talks/g.wav", wav("g"))
    assert work(site, "-j", 2) == (1, 2)
    assert len(set(log()[before:]) - {os.getpid()}) == 1


def test_plan_gives_the_hours_that_are_left_to_encode(site):
    def seconds():
        return site.run("plan", "--json").json["hours_to_encode"] * 3600

    talks(site, parts=2).put("talks/0.tar", tar({"x.wav": wav("x", 5)}))
    assert seconds() == pytest.approx(11)
    assert "Hours to encode: about 0.0031." in site.run("plan").out
    assert not site.store.files(recursive=True)
    site.build()
    site.put("talks/copy.wav", wav("a"))
    site.put("talks/new.wav", wav("new", 3))
    assert seconds() == pytest.approx(3)


def test_plan_samples_a_large_bundle(site, monkeypatch):
    monkeypatch.setattr("prep_assets.engine.estimate._PARTS", 2)
    monkeypatch.setattr("prep_assets.engine.estimate._FILES", 4)
    sampled, original = set(), LocalLocation.open
    monkeypatch.setattr(LocalLocation, "open", lambda self, *args: sampled.add(self.name) or original(self, *args))
    talks(site, map(str, range(30)), parts=4)
    assert site.run("plan", "--json").json["hours_to_encode"] * 3600 == pytest.approx(60)
    assert sum(name.endswith(".wav") for name in sampled) == 4
