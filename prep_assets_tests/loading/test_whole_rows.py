"""Rows end so that a model learns to stop, speech is never cut, and `drop_last=False` leaves no row out."""

import json
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets import PrepError
from prep_assets.loading import BatchSampler, BlockSampler, delay
from prep_assets.loading.sampling import block_plan
from prep_assets_tests.support.recordings import talks
from prep_assets_tests.support.site import Site, byte_ids, track

PAD = [4000, 2048, 2048, 2048]
SECONDS = {"a": 1, "b": 1, "c": 1, "long": 4, "wordy": 1}


def recordings(site, **options):
    files = {f"{uid}.wav": seconds for uid, seconds in SECONDS.items()}
    files |= {f"{uid}.txt": "word " * 15 + "." if uid == "wordy" else f"say {uid}" for uid in SECONDS}
    talks(site, files, **options).build()
    return site


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return recordings(Site(tmp_path_factory.mktemp("speech")))


def rows_in(steps):
    return [row for blocks in steps for block in blocks for row in block]


@pytest.mark.parametrize("delays", [False, [0, 2, 30, 5]])
@pytest.mark.parametrize("pad_to", ["row", "longest"])
def test_an_end_frame_follows_each_row_under_the_loss_mask(mixed, delays, pad_to):
    rows = mixed.open(end_frame=True, delays=delays, pad_to=pad_to)
    batch, packed, start = rows.batch([0, 1, 2]), rows.pack([[0, 1, 2]], 1200), 0
    for row in range(3):
        frames = rows[row]["tokens"]
        tokens, mask = delay(np.vstack([frames, PAD]), delays or [0] * 4, PAD)
        own = slice(start + 1, start + 1 + len(tokens))
        assert np.array_equal(packed["tokens"][0, own], tokens) and np.array_equal(packed["loss_mask"][0, own], mask)
        assert np.array_equal(batch["delayed" if delays else "tokens"][row, : len(tokens)], tokens)
        assert np.array_equal(batch["loss_mask"][row, : len(tokens)], mask)
        assert batch["lengths"][row] == batch["mask"][row].sum() == len(frames)
        start = own.stop
    assert batch["loss_mask"].sum() == packed["loss_mask"].sum() == 4 * (batch["lengths"] + 1).sum()
    assert (packed["segment_ids"] > 0).sum() == start


def test_a_row_of_the_greatest_length_has_its_end_frame_too(site):
    site.tokens(parts=0).land(0, {"full": track("full", 900)})
    site.build()
    rows = site.open(end_frame=True)
    batch, frames = rows.batch([0]), rows.layout["row_frames"]
    assert batch["lengths"][0] == frames and batch["tokens"][0, frames].tolist() == PAD and batch["loss_mask"].all()


@pytest.mark.parametrize(
    ("options", "size", "needed"), [({}, 100, 109), ({"end_frame": True}, 100, 110), ({"audio_offset": 256}, 250, 810)]
)
def test_speech_that_does_not_fit_a_block_is_left_out_and_counted_or_refused(speech, options, size, needed):
    rows, uids = speech.open(tokenizer=byte_ids, **options), speech.uids()
    with pytest.warns(UserWarning, match=f"2 of 5 rows do not fit.*`block_size={needed}`") as told:
        sampler = BlockSampler(rows, size, 1, drop_last=False)
        epochs = [list(sampler) for _ in range(2)]
    for steps in epochs:
        assert sorted(uids[row] for row in rows_in(steps)) == ["a", "b", "c"] and all(all(step) for step in steps)
    report = sampler.report()
    assert (report.rows, report.left_out, report.too_long, report.truncated, len(told)) == (3, 2, 2, 0, 1)
    with pytest.raises(PrepError, match=f"'long' at 0 to 4 s does not fit.*`block_size={needed}` holds it"):
        rows.pack([[uids.index("long")]], size)
    with pytest.raises(PrepError, match="'wordy' at 0 to 1 s does not fit"):
        rows.pack([[uids.index("wordy")]], size)
    assert BlockSampler(rows, needed, 1, drop_last=False).report().rows == 5
    with pytest.raises(PrepError, match=f"Too few rows are left.*`block_size={needed}`"):
        next(iter(BlockSampler(rows, size, 4, world_size=4, drop_last=False)))


def test_a_large_split_of_which_no_row_fits_is_refused(many):
    with pytest.raises(PrepError, match="Too few rows are left to sample"):
        next(iter(BlockSampler(many.open(audio_offset=0), 50, 2)))


@pytest.mark.filterwarnings("ignore:.*do not fit")
def test_rows_that_are_left_out_keep_the_order_of_the_others_and_with_an_end_mark_take_no_room(speech, site):
    songs, spoken = (each.open(tokenizer=byte_ids) for each in (recordings(site, task="music"), speech))
    as_cut, whole = (BlockSampler(rows, 100, 2, drop_last=False) for rows in (songs, spoken))
    fit = {speech.uids().index(uid) for uid in "abc"}
    assert site.uids() == speech.uids() and len(whole) == len(as_cut) == 2
    assert rows_in(whole) == [row for row in rows_in(as_cut) if row in fit]
    assert len(BlockSampler(speech.open(tokenizer=byte_ids, end_frame=True), 100, 1, drop_last=False)) == 1


@pytest.mark.parametrize(
    ("kind", "options", "is_cut"),
    [
        ("audio", {}, False),
        ("audio", {"task": "music"}, True),
        ("audio", {"task": "default"}, True),
        ("tokens", {}, True),
        ("tokens", {"task": "tts"}, False),
        ("tokens", {"fields": {"speaker": "ann"}}, False),
    ],
)
def test_only_a_songs_text_is_cut(site, kind, options, is_cut):
    if kind == "audio":
        recordings(site, **options)
    else:
        site.tokens(parts=0, **options).land(0, {"wordy": track("wordy", 25)})
        site.describe({"wordy": {"text": "word " * 15 + "."}})
        site.build()
    rows = site.open(tokenizer=byte_ids, text_length=20).filter(uid="wordy")
    reads = [lambda: len(rows[0]["text"]), lambda: rows.batch([0])["text_mask"].sum()]
    for read, remedy in zip([*reads, lambda: rows.pack([[0]], 46)["text_mask"].sum()], [76, 76, 102], strict=True):
        if is_cut:
            assert read() == 20
        else:
            with pytest.raises(PrepError, match=f"={remedy}` holds it"):
                read()
    with pytest.raises(PrepError, match="`text_length=76`"):
        site.open(tokenizer=byte_ids, text_length=75, end_frame=True).filter(uid="wordy").batch([0])
    assert (
        site.open(tokenizer=byte_ids, text_length=76, end_frame=True).filter(uid="wordy").batch([0])["text_mask"].all()
    )


def test_songs_that_lose_frames_are_warned_of_beside_longer_speech(site):
    frames = {"a talk": 200, "jingle": 30, "song": 100}
    site.tokens(parts=0, keep_fields=["speaker"]).land(0, {uid: track(uid, count) for uid, count in frames.items()})
    site.describe({"a talk": {"speaker": "ann"}})
    site.build()
    with pytest.warns(UserWarning, match=r"^1 rows do not fit .* will lose their last frames"):
        BlockSampler(site.open(), 50, 1)


def test_a_voice_prompt_gives_way_by_whole_frames_before_the_transcript_does(site):
    recordings(site, fields={"speaker": "ann"})
    rows = site.open(tokenizer=byte_ids, audio_offset=256, context="speaker", context_frames=20).filter(uid="a")
    item, sampler = rows[0], BlockSampler(rows, 250, 1)
    ids = rows.pack([[0]], 250)["input_ids"][0].tolist()
    assert ids[:46] == rows.start_ids(rows.meta(0), item["context"][:5]) and ids[-3:] == [rows.pad_id] * 3
    assert np.array_equal(rows.unflatten(ids), item["tokens"])
    assert (sampler.report().truncated, sampler.report().padding) == (1, pytest.approx(3 / 250))


@given(
    st.integers(8, 30).map(lambda size: {"global_batch_size": size})
    | st.integers(50, 900).map(lambda n: {"max_frames": n}),
    st.integers(1, 8),
    st.integers(0, 9),
)
@pytest.mark.filterwarnings("ignore:.*longer than the budget")
def test_without_drop_last_no_batch_sampler_leaves_a_row_out(mixed, size, ranks, seed):
    rows = mixed.open()
    samplers = [BatchSampler(rows, **size, seed=seed, rank=n, world_size=ranks, drop_last=False) for n in range(ranks)]
    for epoch in range(2):
        batches = list(chain(*zip(*samplers, strict=True)))
        assert sorted(chain(*batches)) == list(range(len(rows))) and all(batches)
        assert len(batches) == ranks * len(samplers[0]) and not samplers[0].report(epoch).left_out


@pytest.mark.parametrize("end_frame", [False, True])
def test_without_drop_last_an_epoch_that_packs_less_well_leaves_no_row_out(many, end_frame):
    rows = many.open(context="artist", context_frames=200, end_frame=end_frame)[:2100]
    sampler, sizes = BlockSampler(rows, 600, 2, drop_last=False), set()
    for epoch in range(8):
        steps = list(sampler)
        assert sorted(rows_in(steps)) == list(range(2100)) and len(steps) == len(sampler)
        assert (sampler.report(epoch).rows, sampler.report(epoch).left_out) == (2100, 0)
        sizes |= set(map(len, steps))
    assert sizes == ({2} if end_frame else {2, 3})


@settings(max_examples=10)
@given(st.integers(0, 99))
def test_new_weights_repeat_no_row_of_a_step_that_had_a_block_more(mixed, seed):
    def sampler_of(songs):
        return BlockSampler(mixed.open(), 400, 1, seed=seed, drop_last=False, weights={"songs": songs, "covers": 3})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block_plan, "WINDOW_ROWS", 30)
        sampler, later = sampler_of(1), sampler_of(2)
        seen = rows_in(islice(chain(sampler, sampler, sampler), 3 * len(sampler) - 1))
        later.load_state_dict(json.loads(json.dumps(sampler.state_dict())), reweight=True)
        seen += rows_in(chain(later, later))
    assert max(Counter((row, row.epoch) for row in seen).values()) == 1
