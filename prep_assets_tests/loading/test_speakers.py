"""`context="speaker"` and `filter(speaker=...)`."""

import pickle

import numpy as np
import pytest

from prep_assets.loading import BatchSampler, BlockSampler, Index
from prep_assets.loading.lightning import DataModule
from prep_assets_tests.support.site import Site, jsonl, npz, track

RATE = 25
UTTERANCES = [
    # In `ep1`, anna's long utterance holds two short ones, and overlaps one that the next only touches.
    ("songs", "ep1", 0, 8, "anna"),
    ("songs", "ep1", 1, 3, "anna"),
    ("songs", "ep1", 4, 6, "anna"),
    ("songs", "ep1", 7, 10, "anna"),
    ("songs", "ep1", 10, 12, "anna"),
    ("songs", "ep1", 12, 14, "ben"),
    ("songs", "ep2", 1, 3, "anna"),
    ("songs", "ep2", 4, 6, 19),
    ("songs", "ep2", 5, 7, 19),
    ("songs", "ep2", 8, 10, None),
    ("songs", "ep2", 10, 12, None),
    ("songs", "ep2", 12, 14, 22),
    # The same recording, cut otherwise by another bundle.
    ("recut", "ep1", 9, 11, "anna"),
    ("recut", "ep1", 13, 15, "ben"),
    ("recut", "ep1", 16, 18, 26),
    # A stretch that was cut before it was encoded: seconds 2.5 to 4.5 of `ep2`.
    ("recut", "ep2#t=2.5,4.5", 0, 2, "anna"),
]


def land(site, utterances, **options):
    for bundle in dict.fromkeys(each[0] for each in utterances):
        own = [each[1:] for each in utterances if each[0] == bundle]
        site.tokens(parts=0, bundle=bundle, **options)
        site.land(0, {uid: track(uid, 20 * RATE) for uid, *_ in own}, bundle)
        lines = [{"id": uid, "offset": start, "duration": end - start, "speaker": who} for uid, start, end, who in own]
        site.put(f"manifests/{bundle}.jsonl", jsonl(lines))
    return site


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    site = land(Site(tmp_path_factory.mktemp("talks")), UTTERANCES, keep_fields=["speaker"])
    site.settings["datasets"]["tasks"] = {"splits": {"tr": ["songs", {"bundle": "songs", "task": "clone"}]}}
    site.build()
    return site


def name(rows, row):
    return "{id} {start_s:g}-{end_s:g}".format(**rows.meta(row))


def prompts(rows, whole=None):
    """For each row, the rows that serve as its context in some epoch. No context is shorter than its row here."""
    whole = whole or rows
    names = {whole[row]["tokens"].tobytes(): name(whole, row) for row in range(len(whole))}
    found = {}
    for row in range(len(rows)):
        batch = rows.batch([Index(row, epoch) for epoch in range(100)])
        drawn = (context[mask] for context, mask in zip(batch["context"], batch["context_mask"], strict=True))
        found[name(rows, row)] = {names[context.tobytes()] for context in drawn if len(context)}
    return found


def test_a_voice_prompt_is_any_utterance_of_the_speaker_that_does_not_overlap_the_row(talks):
    rows = talks.open(context="speaker")
    in_ep1 = {"ep1 0-8", "ep1 1-3", "ep1 4-6", "ep1 7-10", "ep1 9-11", "ep1 10-12"}
    in_ep2 = {"ep2 1-3", "ep2#t=2.5,4.5 0-2"}
    assert {row: drawn for row, drawn in prompts(rows).items() if drawn} == {
        "ep1 0-8": in_ep2 | {"ep1 9-11", "ep1 10-12"},
        "ep1 1-3": in_ep2 | in_ep1 - {"ep1 0-8", "ep1 1-3"},
        "ep1 4-6": in_ep2 | in_ep1 - {"ep1 0-8", "ep1 4-6"},
        "ep1 7-10": in_ep2 | {"ep1 1-3", "ep1 4-6", "ep1 10-12"},
        "ep1 9-11": in_ep2 | {"ep1 0-8", "ep1 1-3", "ep1 4-6"},
        "ep1 10-12": in_ep2 | in_ep1 - {"ep1 9-11", "ep1 10-12"},
        "ep2 1-3": in_ep1,
        "ep2#t=2.5,4.5 0-2": in_ep1,
    }
    assert rows.without_context == BatchSampler(rows, 4).report().without_context == 8


def test_a_row_that_serves_two_tasks_is_not_its_own_prompt(talks):
    rows = talks.open("tasks", context={"clone": "speaker"})
    assert not any(prompts(rows.filter(task="default"), rows).values())
    cloned = prompts(pickle.loads(pickle.dumps(rows.filter(task="clone"))), rows)
    assert cloned["ep1 0-8"] == {"ep1 10-12", "ep2 1-3"}
    assert cloned["ep1 12-14"] == set()


@pytest.mark.filterwarnings("ignore:No row of the task 'default'")
@pytest.mark.parametrize("other", ["artist", "parent"])
def test_another_tasks_relation_changes_no_draw(talks, other):
    alone = talks.open("tasks", context={"clone": "speaker"})
    beside = talks.open("tasks", context={"clone": "speaker", "default": other})
    picks = [Index(row, epoch) for row in range(len(alone)) for epoch in range(5)]
    np.testing.assert_equal(beside.batch(picks), alone.batch(picks))


def test_items_blocks_and_the_data_module_hold_the_same_prompts(talks):
    options = {"context": "speaker", "context_frames": 30}
    rows = talks.open(**options)
    data = DataModule(str(talks.store), "music", block_size=600, global_batch_size=1, read_options=options)
    data.setup("fit")
    lengths = set()
    for [block], packed in zip(BlockSampler(rows, 600, 1), data.train_dataloader(), strict=True):
        for number, pick in enumerate(block, 1):
            own, item = packed["tokens"][packed["segment_ids"] == number].numpy(), rows[pick]
            infer = np.array([rows.layout["pad_tokens"]]) + 1
            np.testing.assert_equal(own, np.vstack([item["context"], infer, item["tokens"]]))
            lengths.add(len(item["context"]))
    assert lengths == {0, 30}


def test_a_filter_takes_speakers_as_names_though_they_are_numbers(talks):
    def speakers(wanted):
        return [str(each) for each in talks.open().filter(speaker=wanted).to_arrow()["speaker"].to_pylist()]

    assert speakers("ben") == ["ben", "ben"]
    assert speakers("19") == speakers(19) == ["19", "19"]
    assert sorted(speakers((19, 26))) == ["19", "19", "26"]


def test_speakers_may_come_from_a_score_table(site):
    site.tokens(parts=0, scores=["voices.csv"]).land(0, {uid: track(uid) for uid in "abc"})
    site.put("voices.csv", b"id,speaker\na,anna\nb,anna\nc,ben\n")
    site.build()
    rows = site.open(context="speaker")
    assert prompts(rows) == {"a 0-4": {"b 0-4"}, "b 0-4": {"a 0-4"}, "c 0-4": set()}
    assert len(rows.filter(speaker="anna")) == 2


def test_a_bundle_that_did_not_keep_its_speakers_is_told_how_to(site):
    land(site, UTTERANCES[:3]).build()
    with pytest.warns(UserWarning, match="No row gets a context.*`speaker`.*`keep_fields`"):
        site.open(context="speaker")


def test_a_copy_of_a_recording_is_that_recording_under_any_name_and_in_any_encoding(site):
    own = [("songs", uid, 0, 2, "anna") for uid in ("ep", "copy", "third")] + [("songs", "copy", 5, 7, "anna")]
    land(site, [*own, ("recoded", "third", 1, 3, "anna")], keep_fields=["speaker"])
    for bundle, seeds in {"songs": dict.fromkeys(["ep", "copy", "third"], "ep"), "recoded": {"third": "new"}}.items():
        for stream, folder in enumerate(("semantic", "coarse")):
            arrays = {uid: track(seed, 20 * RATE)[stream] for uid, seed in seeds.items()}
            site.put(f"bundles/{bundle}/{folder}/part_0.npz", npz(arrays))
    site.build()
    drawn = prompts(site.open(context="speaker"))
    assert [drawn[row] for row in ("ep 0-2", "copy 0-2", "third 0-2", "third 1-3")] == [{"copy 5-7"}] * 4


def test_a_score_tables_speaker_wins_where_it_has_one(site):
    land(site, [("songs", uid, 0, 2, "anna") for uid in "abc"], keep_fields=["speaker"], scores=["voices.csv"])
    site.put("voices.csv", b"id,speaker\na,ben\nb,\n")
    site.settings["datasets"]["bens"] = {"bundles": "*", "where": {"speaker": "ben"}}
    site.build()
    rows = site.open()
    assert [rows.meta(row)["speaker"] for row in range(3)] == ["ben", "anna", "anna"]
    assert [len(rows.filter(speaker=who)) for who in ("ben", "anna")] == [1, 2]
    assert site.uids("bens") == ["a"]


@pytest.mark.parametrize("key", ["speaker_id", "spk", "spk_id", "client_id"])
def test_a_filter_takes_any_spelling_of_speaker(talks, key):
    assert len(talks.open().filter(**{key: "ben"})) == 2
