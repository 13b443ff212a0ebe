"""Nothing that was taken down is shown or played, in any view of any release, by a server that was already running."""

import pytest

from prep_assets.kinds import NAMES
from prep_assets.kinds.text.lines import uid_for
from prep_assets.store import paths
from prep_assets_tests.support.browse import episodes
from prep_assets_tests.support.maintenance import furnish, holding
from prep_assets_tests.support.recordings import clip, talks
from prep_assets_tests.support.similar import reupload, song, songs
from prep_assets_tests.support.site import jsonl

LONG = {"layout": {"row_frames": 60}, "parts": 1}


def all_that_is_shown(client, release, uid, bundle="talks", keys=6):
    """Every answer about a release as one text, and the keys whose sound is given."""
    asked = {"release": release, "bundle": bundle, "uid": uid, "field": "text", "since": 1}
    named = [f"{letter}{number}" for letter in "rd" for number in range(keys)]
    answers = [
        client.raw(question, **asked) for question in ("rows", "drops", "groups", "recording", "copies", "changes")
    ]
    answers += [client.raw("row", row=key, **asked) for key in named]
    assert {status for status, _ in answers} <= {200, 400, 404}
    heard = {key for key in named if client.raw("sound", row=key, **asked)[0] == 200}
    return b"".join(body for _, body in answers).decode(), heard


@pytest.mark.parametrize("named", [["ep1"], ["ep1#t=0.4,8"], ["--where", "speaker=anna"]], ids=lambda each: each[-1])
def test_a_kept_row_and_a_filtered_one_go_at_once(site, client, named):
    episodes(site, where={"text": {"none": ["The kestrel is over the MEADOW."]}})
    keys = {client.item("ep1#t=0.4,2.4")["key"], client.item("ep1#t=6,8", "drops")["key"]}
    shown, heard = all_that_is_shown(client, 1, "ep1")
    assert "welcome" in shown and "kestrel is" in client.item("ep1#t=6,8", "drops")["detail"] and keys <= heard

    site.run("takedown", *named, "-j", 1)
    for release in (1, 2):
        shown, _ = all_that_is_shown(client, release, "ep1")
        assert "welcome" not in shown and "is over" not in shown and "The meadow is wet." in shown
        assert client.names("drops", release=release, q="is over") == []
        assert not any(drop["is_stored"] for drop in client.ask("drops", release=release)["items"])
    for command in (["explain", "music", "ep1"], ["drops", "--dataset", "music"]):
        assert "filtered" in (printed := site.run(*command, "--release", 1, "--json").out) and "is over" not in printed
    assert site.run("explain", "music", "ep1#t=6,8", "--release", 1, "--json").json["sources"] == []
    assert keys.isdisjoint(all_that_is_shown(client, 1, "ep1")[1])
    assert client.ask("overview", release=1)["taken_down"] == 4 - client.ask("rows", release=2)["rows"]
    assert {drop["uid"] for drop in client.ask("drops", release=1, reason="taken_down")["items"]} == {"ep1"}
    assert "taken down" in {row["status"] for row in client.ask("changes", since=1, bundle="talks", uid="ep1")["rows"]}


@pytest.mark.parametrize("kind", NAMES)
def test_a_uid_of_any_kind_goes_from_an_older_release(site, client, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()
    (row, *_) = client.ask("rows", where={"uid": subject.uid})["items"]
    site.run("takedown", subject.name, "-j", 1)
    assert client.names(release=1, where={"uid": subject.uid}) == []
    assert "no such row" in client.error("row", 404, release=1, row=row["key"])
    items = client.ask("recording", release=1, bundle=row["bundle"], uid=subject.uid)["items"]
    assert {(item["text"], item["is_stored"]) for item in items} == {(None, False)}


def test_a_removed_release_is_refused_though_it_was_open(site, show):
    episodes(site, where={})
    show.ask("rows", release=1), show.ask("diff", since=1)
    site.run("gc", "--keep", 1, "--yes")
    assert "was removed" in show.error("rows", 404, release=1)
    assert "was removed" in show.error("diff", 404, since=1)


def test_a_copy_that_was_taken_down_is_neither_listed_nor_searched_for(site, client):
    songs(site, {"tune": song("tune")}, {"upload": reupload(song("tune"), 50)}).build()
    site.run("takedown", "upload", "-j", 1)
    for uid in ("tune", "upload"):
        assert client.names("copies", release=1, bundle="songs", uid=uid) == []


@pytest.mark.parametrize(
    ("named", "why"),
    [
        (["long"], "taken down"),
        (["long#t=1,2"], "taken down"),
        (["--where", "speaker=zed", "--future"], "by value or by likeness"),
        (["a", "--similar"], "by value or by likeness"),
    ],
    ids=["name", "stretch", "value", "likeness"],
)
def test_cached_tokens_are_played_only_if_no_takedown_can_have_them(site, client, named, why):
    talks(site, {"long.wav": 4, "long.txt": "Too long.", "a.wav": 2, "b.wav": 2}, **LONG).build()
    key = client.item("long", "drops", stage="uids")["key"]
    site.run("takedown", "b", "-j", 1)
    assert client.ask("sound", row=key, release=1).any()
    site.run("takedown", *named, "-j", 1, code=None)
    assert why in client.error("sound", 404, row=key, release=1)


@pytest.mark.parametrize("named", ["source=b.en", "licence=revoked"])
def test_a_dropped_row_that_no_build_screened_is_withheld(site, client, named):
    """A kind leaves rows out, as this cap does, before curation looks for the values that were taken down."""
    site.put("lines/a.en", b"Open one.\nOpen two.\n")
    site.settings["bundles"]["lines"] = {"kind": "text", "path": "lines/*.en", "scores": ["scores.csv"]}
    site.put("scores.csv", f"id,licence\n{uid_for('Open one.')},free\n{uid_for('Secret.')},revoked\n".encode())
    site.settings["datasets"]["music"] = {"bundles": ["lines"]}
    site.build()
    site.run("takedown", "--where", named, "--future")
    site.put("lines/b.en", b"Secret.\nSecret.\n")
    site.build()
    assert client.ask("drops", reason="duplicate")["rows"] == 1
    assert "Secret" not in all_that_is_shown(client, 2, "", "lines")[0]


@pytest.mark.parametrize("entry", [{}, {"where": {"speaker": "anna"}}], ids=["by curation", "by an entry"])
def test_a_row_that_only_its_score_takes_down_is_withheld(site, client, entry):
    talks(site, {"a.wav": 2}, manifest="m.jsonl", scores=["scores.csv"], task="speech")
    site.settings["datasets"]["music"] = {"splits": {"tr": [{"bundle": "talks", **entry}]}}
    lines = [{"audio_filepath": "a.wav", "speaker": "anna", "text": "Open."}]
    site.put("scores.csv", b"id,licence\na,free\nb,revoked\n")
    site.put("m.jsonl", jsonl(lines))
    site.build()
    site.run("takedown", "--where", "licence=revoked", "--future")
    talks(site, {"b.wav": 2}, manifest="m.jsonl", scores=["scores.csv"], task="speech")
    site.put("m.jsonl", jsonl([*lines, {"audio_filepath": "b.wav", "speaker": "ben", "text": "Secret."}]))
    release = site.build()["datasets"]["music"]["release"]
    shown, heard = all_that_is_shown(client, release, "b")
    assert client.names("drops") == ["b"] and heard == {"r0"}
    assert "Secret" not in shown and "ben" not in shown


@pytest.mark.parametrize(("column", "named"), [("licence", "licence"), ("speaker", "spk")])
def test_a_filtered_row_is_withheld_until_curation_has_seen_a_takedown_of_a_score(site, client, column, named):
    files = {"a.wav": 2, "b.wav": 2, "b.txt": "Secret.", "c.wav": 2, "d.wav": 2, "d.txt": "Open."}
    talks(site, files, scores=["scores.csv"], task="speech", parts=1)
    site.settings["datasets"]["music"]["where"] = {"mos": {"min": 3}}
    site.put("scores.csv", f"id,{column},mos\na,x,4\nb,x,1\nc,y,4\nd,y,1\n".encode())
    site.build()
    site.run("takedown", "--where", "text=Nothing.", "--future")
    assert "Secret" in all_that_is_shown(client, 1, "b")[0]
    (site.store / paths.dataset("music").index_cache).delete()  # As a purge does. Only it has the scores of drops.
    site.run("takedown", "--where", f"{named}=x", "-j", 1, code=1)
    for release in (1, 2):
        shown, heard = all_that_is_shown(client, release, "b")
        assert "Secret" not in shown and len(heard) == 1
        assert client.names("drops", release=release, q="mos is") == []
        assert "mos is" not in site.run("drops", "--dataset", "music", "--release", release).out
    site.build("--force")
    shown, heard = all_that_is_shown(client, 3, "b")
    assert "Secret" not in shown and "Open." in shown and len(heard) == 2
    site.run("takedown", "--where", f"{named}=x", "--purge", "--yes", "-j", 1)
    assert holding(site, [b"Secret."]) == []


def test_a_takedown_in_one_bundle_leaves_another_s_drops_alone(site, show):
    site.put("other/ep1.wav", clip("another", 3))
    site.settings["bundles"]["other"] = {
        "kind": "audio",
        "path": "other",
        "codec": site.settings["bundles"]["talks"]["codec"],
    }
    site.settings["datasets"]["other"] = {"bundles": ["other"]}
    site.build()
    site.run("takedown", "ep1", "--bundle", "other", "-j", 1)
    (drop,) = show.ask("drops")["items"]
    assert drop["detail"] == site.explain("ep1")["drops"][0]["detail"] == "mos is 1.5; wanted at least 2"
    assert show.ask("sound", row=drop["key"]).any()
