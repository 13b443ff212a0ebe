"""`gc`, `verify` and `takedown --purge` on the files that the encoding stage keeps."""

import time
from itertools import count

import pytest

from prep_assets.codecs.demo import DemoCodec
from prep_assets_tests.support.encoding import results, talks, wav
from prep_assets_tests.support.maintenance import flip, once_before, truncate


def tokens(site):
    return results(site, "codec")


def contents(site):
    return {file.name: file.read() for file in results(site)}


def interrupt_at_the_second_file(site):
    def interrupt():
        raise KeyboardInterrupt

    calls = count()
    with once_before(DemoCodec, "encode", interrupt, when=lambda *_: next(calls)):
        assert site.run("build", "-j", 1, code=None).code


def test_gc_removes_what_no_part_needs_once_all_are_built(any_site):
    site = talks(any_site)
    site.build()
    (site.root / "talks/a.wav").delete()
    (site.root / "talks/b.wav").delete()
    site.put("talks/renamed.wav", wav("b"))
    site.settings["bundles"]["talks"]["parts"] = 5
    assert "all encoded files of 'talks' are kept" in site.run("gc", "--yes").err
    assert site.build("--allow-removed")["encoded"] == 0
    site.run("gc")
    assert len(tokens(site)) == 3
    site.run("gc", "--yes")
    assert len(tokens(site)) == 2
    site.run("verify", "--deep")
    assert site.build("--force")["encoded"] == 0


def test_gc_removes_another_codecs_files_and_keeps_all_while_the_source_is_away(site):
    talks(site, "ab").build()
    bundle = site.settings["bundles"]["talks"]
    bundle["codec"]["codebooks"] = 2
    site.build()
    del bundle["codec"]["codebooks"]
    assert site.build()["built"] == 0
    bundle["path"] = "unmounted"
    site.run("gc", "--yes")
    assert len(tokens(site)) == 4
    bundle["path"] = "talks"
    site.run("gc", "--yes")
    assert len(tokens(site)) == 2
    assert site.build("--force")["encoded"] == 0


def test_verify_finds_and_repairs_encoded_files(any_site):
    site = talks(any_site, "abcd")
    site.build()
    before, (first, second, third, _) = contents(site), results(site)[:4]
    flip(first)
    truncate(second)
    third.delete()
    assert len(site.run("verify", "--json", code=1).json["problems"]) == 2
    assert len(site.run("verify", "music", "--deep", "--json", code=1).json["problems"]) == 3
    report = site.run("verify", "--deep", "--repair", "--json", "-j", 1).json
    assert (len(report["repaired"]), report["rebuilt"]) == (3, [])
    assert contents(site) == before


def test_a_damaged_ledger_costs_no_encoding(site):
    talks(site).build()
    (entry,) = (folder := site.store / "bundles/talks/ledgers").files()
    before = (folder / entry.name).read()
    flip(folder / entry.name)
    site.run("verify", code=1)
    site.run("gc", "--yes")
    assert len(tokens(site)) == 3
    site.run("verify", "--repair", "-j", 1)
    assert (folder / entry.name).read() == before


def test_a_purge_removes_the_tokens_which_are_not_made_again(any_site):
    site = talks(any_site, "bc")
    site.build()
    others = contents(site)
    site.put("talks/a.wav", wav("an earlier take"))
    site.build()
    site.put("talks/a.wav", wav("a"))
    site.build()
    site.run("takedown", "a", "--purge", "--yes", "-j", 1)
    assert contents(site) == others
    site.run("verify", "--deep")
    assert site.build("--force")["encoded"] == 0
    assert contents(site) == others


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_purge_reaches_what_an_interrupted_build_encoded(site, monkeypatch, is_listed):
    talks(site, "c").build()
    others = contents(site)
    with monkeypatch.context() as patch:
        if is_listed:  # The ledger is saved as time passes.
            patch.setattr(time, "monotonic", count(time.monotonic(), 60).__next__)
        interrupt_at_the_second_file(talks(site, "ab"))
    assert len(tokens(site)) == 2
    site.run("takedown", "a", "--future", "--purge", "--yes", "-j", 1)
    assert contents(site) == others
    site.run("verify")
    assert site.build()["encoded"] == 1


def test_a_purge_follows_a_renamed_file_to_what_another_codec_made_of_it(site):
    talks(site, "ab").build()
    (site.root / "talks/a.wav").delete()
    site.put("talks/renamed.wav", wav("a"))
    site.settings["bundles"]["talks"]["codec"]["codebooks"] = 2
    site.build()
    site.run("takedown", "renamed", "--purge", "--yes", "-j", 1)
    assert len(tokens(site)) == 2
    assert len({name.partition(".")[0] for name in contents(site)}) == 1


def test_nothing_is_stored_once_the_lease_is_lost(site):
    def lose_lease():
        for entry in (site.store / "leases").files():
            (site.store / "leases" / entry.name).delete()

    with once_before(DemoCodec, "encode", lose_lease):
        assert "lost its lease" in talks(site).run("build", "-j", 1, code=1).err
    assert not results(site)


def test_a_purge_leaves_a_spared_twin_whole_and_it_is_encoded_again_when_needed(site):
    talks(site, "ab").put("twins/twin.wav", wav("a"))
    site.settings["bundles"]["twins"] = site.settings["bundles"]["talks"] | {"path": "twins"}
    site.settings["datasets"]["music"] = {"bundles": ["*"]}
    site.build()
    site.run("takedown", "a", "--bundle", "talks", "--purge", "--yes", "-j", 1)
    site.run("verify", "--deep")
    assert (sorted(site.uids()), len(tokens(site))) == (["b", "twin"], 1)
    site.put("twins/twin.txt", b"Words.")
    assert site.build()["encoded"] == 1
    site.run("verify", "--deep")
