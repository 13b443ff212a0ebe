"""`prep-assets rows`, and the text that `explain` shows."""

import json

import pytest

from prep_assets.kinds import NAMES
from prep_assets_tests.support.browse import TURNS, episodes
from prep_assets_tests.support.maintenance import furnish, rows_of


def rows(site, *arguments):
    return [json.loads(line) for line in site.run("rows", "music", "--json", *arguments).out.splitlines()]


def texts(site, *arguments):
    return [row["text"] for row in rows(site, *arguments)]


def test_a_line_has_a_row_s_name_speaker_and_text(site):
    episodes(site, [("ep1", 0.4, "anna", "One\ttwo\x1b[2J", 4), *TURNS[1:]])
    assert site.run("rows", "music", "--limit", 2).out.splitlines() == [
        "split\tuid\tsegment\tseconds\tspeaker\ttext",
        "tr\tep1#t=0.4,2.4\t0\t2\tanna\tOne\\ttwo\\x1b[2J",
        "tr\tep1#t=3.2,5.2\t1\t2\tben\tIs it raining?",
    ]


def test_rows_are_chosen_by_split_value_and_text(site):
    ben = {"tr": {"none": "ben"}, "val": "ben"}
    episodes(site, bundles=None, splits={name: {"bundle": "talks", "where": {"speaker": ben[name]}} for name in ben})
    by_split = {name: site.open(split=name) for name in ("tr", "val")}
    for name, dataset in by_split.items():
        assert rows(site, "--split", name) == [dataset.meta(row) for row in range(len(dataset))] != []
    assert sorted(texts(site, "--where", "speaker=anna", "--where", "speaker=cleo")) == [TURNS[0][3], TURNS[4][3]]
    assert texts(site, "--where", "language=English", "--where", "mos=3.5") == ["Is it raining?"]
    assert texts(site, "--grep", "CAFÉ") == ["Noon at the Café."]
    assert texts(site, "--grep", "is", "--where", "speaker=ben") == ["Is it raining?"]
    assert site.run("rows", "music", "--where", "speaker=anna").err == ""


def test_a_mistake_is_named(site):
    episodes(site)
    assert "Did you mean 'tr'?" in site.run("rows", "music", "--split", "trr", code=2).err
    assert "Did you mean 'speaker'?" in site.run("rows", "music", "--where", "speakr=anna", code=2).err
    assert "takes FIELD=VALUE" in site.run("rows", "music", "--where", "mos>3", code=2).err
    assert "write --split" in site.run("rows", "music", "--where", "split=tr", code=2).err
    nobody = site.run("rows", "music", "--where", "speaker=ana")
    assert nobody.out == "No rows.\n" and "Did you mean 'anna'?" in nobody.err


@pytest.mark.parametrize("kind", NAMES)
def test_every_kind_lists_its_rows_and_their_text_until_they_are_taken_down(any_site, kind, tmp_path_factory):
    site, subject = any_site, furnish(any_site, kind, tmp_path_factory.getbasetemp())
    site.build()
    stored = rows_of(site)
    assert [row["id"] for row in rows(site)] == [meta["id"] for _, _, meta, _ in stored]
    if subject.text:
        assert subject.text in texts(site, "--grep", subject.text.upper())[0]
        assert subject.text in site.explain(subject.name)["rows"][0]["text"]
        assert "the kestrel" in site.run("explain", "music", subject.name).out
    else:
        assert "no text to search" in site.run("rows", "music", "--grep", subject.uid).err
    site.run("takedown", subject.name, "-j", 1)
    assert len(rows(site, "--release", 1)) == sum(uid != subject.uid for _, uid, _, _ in stored)
    assert "the kestrel" not in site.run("rows", "music", "--release", 1).out
