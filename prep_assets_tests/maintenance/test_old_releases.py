"""What commands give of a release from before a takedown, and which exports a purge removes."""

import wave

import pytest

from prep_assets.backends.local import TEMPORARY_PREFIX
from prep_assets_tests.support.maintenance import SECRET, files_of, furnish
from prep_assets_tests.support.site import track


def test_no_command_hands_out_what_was_taken_down(site, tmp_path_factory):
    subject = furnish(site, "audio", tmp_path_factory.getbasetemp())
    site.build()
    old, sound, card = ("--release", 1), site.folder / "heard.wav", site.folder / "card.html"

    def shown():
        site.run("report", "music", *old, "--out", card)
        return card.read_text(), site.run("explain", "music", subject.uid, *old, "--json").out

    assert all(SECRET in each for each in shown())
    site.run("takedown", subject.name, "-j", 1)
    assert not any(SECRET in each for each in shown())
    assert "taken down since this release" in site.run("explain", "music", subject.uid, *old).out

    listen = ("listen", "music", subject.uid, *old, "--out", sound)
    assert "--allow-taken-down" in site.run(*listen, code=1).err
    assert not sound.exists()
    site.run(*listen, "--allow-taken-down")
    with wave.open(str(sound)) as file:
        assert file.getnframes()

    export = ("export", "music", site.folder / "copy", "--plain", *old)
    assert f"taken down: {subject.uid}" in site.run(*export, code=1).err
    assert not (site.folder / "copy").exists()
    site.run(*export, "--allow-taken-down")
    assert any(SECRET.encode() in data for data in files_of(site.root / "copy").values())


FORMATS = {"classic": ["--plain"], "parquet": ["--format", "parquet"], "webdataset": ["--format", "webdataset"]}


def export_each(site, name):
    for format, flags in FORMATS.items():
        site.run("export", "music", site.folder / f"{name}-{format}", *flags)


def purge(site, *what):
    """Collect the old releases, purge, and return the receipt and the exports that are left."""
    site.run("gc", "--keep", 1, "--yes")
    receipt = site.run("takedown", *what, "--purge", "--yes", "--json", "-j", 1).json
    return receipt, {folder.parent.name for folder in site.folder.glob("*-*/layout.json")}


@pytest.mark.parametrize("has_list", [True, False])
@pytest.mark.parametrize("what", [["gone"], ["gone#t=1,2"], ["--where", "lang=fi"]])
def test_a_purge_removes_only_the_exports_that_hold_it_although_their_releases_are_gone(site, what, has_list):
    site.tokens(parts=1).build()
    export_each(site, "before")
    site.land(1, {"gone": track("gone")})
    site.describe({"gone": {"lang": "fi"}})
    site.build()
    export_each(site, "holding")
    site.land(2, {"later": track("later")})
    site.build()
    for file in () if has_list else site.folder.glob("*/.prep-assets-recordings"):  # As an earlier version exported.
        file.unlink()
    receipt, left = purge(site, *what)
    assert left == {f"before-{format}" for format in FORMATS}
    unchecked = {name for name in left if any(name in line for line in receipt["cannot_reach"])}
    assert unchecked == (left if not has_list else {"before-classic"} if "--where" in what else set())


def test_a_purge_removes_only_what_a_killed_export_left_beside_a_whole_one(site):
    site.tokens(parts=1).build()
    export_each(site, "before")
    site.land(1, {"gone": track("gone")})
    site.build()
    leftover = site.folder / f"before-parquet/{TEMPORARY_PREFIX}0"
    leftover.write_text("gone")
    (site.folder / "before-classic/layout.json").write_text("damaged")
    assert len(purge(site, "gone")[1]) == len(FORMATS)
    assert not leftover.exists()


def test_a_purge_finds_a_recording_in_an_export_under_an_older_name(site):
    site.tokens(parts=1).land(1, {"first": track("first")})
    site.build()
    export_each(site, "holding")
    site.land(1, {"second": track("first")})
    site.build("--allow-removed")
    assert purge(site, "second")[1] == set()


def test_a_purge_spares_an_export_from_which_the_uid_was_filtered(site):
    site.tokens(parts=1).describe({"songs-0-0": {"lang": "fi"}, "songs-0-1": {"lang": "en"}})
    site.settings["datasets"]["music"]["where"] = {"lang": "en"}
    site.build()
    export_each(site, "clean")
    site.run("takedown", "songs-0-0", "--purge", "--yes", "-j", 1)
    assert len(list(site.folder.glob("clean-*/layout.json"))) == len(FORMATS)


@pytest.mark.parametrize("kind", ["tts", "speakers", "stems", "text"])
def test_classic_files_of_any_kind_are_checked_without_their_release(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    site.run("export", "music", site.folder / "holding-classic", "--plain")
    site.run("takedown", subject.name, "-j", 1)
    site.run("export", "music", site.folder / "clean-classic", "--plain")
    site.run("rollback", "music", 2)
    receipt, left = purge(site, subject.name)
    assert left == {"clean-classic"}
    assert not any("could not be checked" in line for line in receipt["cannot_reach"])
