"""No name can start a line of a report."""

import pickle

from prep_assets import PrepError
from prep_assets_tests.support.site import track

FORGING = "\nFORGED\r\x1b[2KFORGED\u2028FORGED\x85FORGED:\n  FORGED"


def expect_escaped(result):
    text = result.out + result.err
    assert r"\nFORGED" in text
    assert "\x1b" not in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith("FORGED")]


def test_a_uid_forges_no_line_of_any_report(site):
    kept, bad = f"kept{FORGING}", f"bad{FORGING}"
    site.tokens(parts=1).build()
    site.land(1, {kept: track("kept", 300), bad: (track("bad")[0] - 5000, track("bad")[1])})
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 0
    blocked = site.run("build", "-j", 1, code=1)
    expect_escaped(blocked)
    assert "For example:\n  bad" in blocked.err
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 1
    site.build()
    for arguments in (("diff", 1, 2), ("explain", "music", kept), ("explain", "music", bad), ("drops", "songs")):
        expect_escaped(site.run(*arguments))
    expect_escaped(site.run("takedown", kept, f"absent{FORGING}", "-j", 1, code=1))


def test_an_error_has_only_the_lines_that_it_was_given():
    error = PrepError("a\nb.npz is damaged.", "So is c.npz.")
    assert str(pickle.loads(pickle.dumps(error))) == "a\\nb.npz is damaged.\nSo is c.npz."
