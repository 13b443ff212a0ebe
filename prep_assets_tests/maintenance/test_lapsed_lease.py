"""A command that stalls until its lease lapses deletes nothing more, since a build may be reusing those files."""

import os
import time
from pathlib import Path

import pytest

from prep_assets_tests.support.maintenance import flip
from prep_assets_tests.support.site import track

DAY_S = 86_400


def run_stalled(site, *arguments, after):
    """Run a command that stalls for a day after so many removals. Returns its result and all that it removed.

    A removal is a release's tombstone, a file of the store, or a folder of an export.
    """
    removed, leased = [], []
    now, link, unlink = time.time, os.link, os.unlink

    def watched_link(source, target, **options):
        link(source, target, **options)
        if Path(target).parent.name == "leases":
            leased.append(target)
        elif Path(target).name.endswith(".tombstone.json"):
            removed.append(Path(target))

    def watched_unlink(target, **options):
        unlink(target, **options)
        path = Path(target)
        if path.parent.name != "leases" and not path.name.startswith(".prep-assets-"):
            removal = path.parent if ".out.versions" in path.parts else path
            if removal not in removed:
                removed.append(removal)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "link", watched_link)
        patch.setattr(os, "unlink", watched_unlink)
        patch.setattr(time, "time", lambda: now() + (DAY_S if leased and len(removed) >= after else 0))
        return site.run(*arguments, code=None), removed


@pytest.mark.parametrize(
    "command", [("gc", "--keep", 1), ("takedown", "songs-0-0", "--purge", "-j", 1)], ids=["gc", "purge"]
)
def test_removal_stops_wherever_the_lease_lapses_and_can_be_resumed(site, command):
    site.tokens(parts=1, tracks=2).build()
    site.run("takedown", "songs-0-0", "-j", 1)
    result, removed = run_stalled(site, *command, "--yes", after=0)
    assert removed == []

    while result.code:
        assert "lapsed" in result.out + result.err
        result, latest = run_stalled(site, *command, "--yes", after=1)
        assert len(latest) == 1
        removed += latest
    assert {"releases", "parts", "shards", ".out.versions"} <= {path.parent.name for path in removed}
    site.run("verify", "--deep")
    assert site.uids() == ["songs-0-1"]


@pytest.mark.parametrize("damaged", ["parts/*.json", "shards/*.npy"])
def test_a_repair_whose_lease_has_lapsed_deletes_no_part_record(site, damaged):
    site.tokens(parts=1).build()
    (record,) = site.folder.glob("store/bundles/songs/parts/*.json")
    file = min(site.folder.glob(f"store/bundles/songs/{damaged}"))
    flip(site.root / str(file.relative_to(site.folder)))
    site.land(0, {"other": track("other")})  # So that the damaged file cannot be made again.
    repair = ("verify", "--deep", "--repair")

    result, removed = run_stalled(site, *repair, after=0)
    assert (result.code, removed) == (1, [])
    assert "lapsed" in result.err

    site.run(*repair, code=None)
    assert not record.exists()


def test_a_repair_whose_lease_has_lapsed_gives_up_no_release(site):
    site.tokens(parts=1).build()
    site.land(1, {"new": track("new")})
    site.build()
    flip(site.store / "datasets/music/releases/000001.json")
    result, removed = run_stalled(site, "verify", "--repair", after=0)
    assert (result.code, removed, "lapsed" in result.err) == (1, [], True)
