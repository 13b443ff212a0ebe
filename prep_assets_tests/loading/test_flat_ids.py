import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.modeling_flash_attention_utils import _is_packed_sequence, prepare_fa_kwargs_from_position_ids

from prep_assets import PrepError
from prep_assets.loading import BatchSampler, BlockSampler, Index
from prep_assets.loading.torch import Loader, as_tensors
from prep_assets_tests.support.site import byte_ids
from prep_assets_tests.support.training import tiny

OFFSETS = np.array([300, 4300, 6348, 8396])
START, END, PAD = 10444, 10445, 10446


@pytest.fixture(scope="module")
def rows(mixed):
    return mixed.open(tokenizer=byte_ids, audio_offset=300)


def audio_ids(tokens):
    return [int(offset + token) for frame in tokens for offset, token in zip(OFFSETS, frame, strict=True)]


def expected(item):
    """A row's ids and labels, from its parts."""
    before = [*item["text"].tolist(), *audio_ids(item.get("context", [])), START]
    own = [*audio_ids(item["tokens"]), END]
    return before + own, [-100] * len(before) + own


def test_a_row_is_its_prompt_its_context_a_start_its_frames_and_an_end(many):
    rows = many.open(tokenizer=byte_ids, audio_offset=300, context="artist", context_frames=7)
    assert (rows.start_id, rows.end_id, rows.pad_id, rows.vocab_size) == (START, END, PAD, PAD + 1)
    picks = [Index(row, 3) for row in (5, 900, 31)]
    batch, packed = rows.batch(picks), pickle.loads(pickle.dumps(rows)).pack([picks[:2], picks[2:]], 2500)
    assert batch.keys() == {"input_ids", "labels", "attention_mask"}
    assert packed.keys() == {"input_ids", "labels", "position_ids", "use_cache"}
    starts = [0, len(rows[picks[0]]["labels"]), 2500]
    for number, (pick, start) in enumerate(zip(picks, starts, strict=True)):
        item = rows[pick]
        ids, labels = expected(item)
        spare, span = batch["labels"].shape[1] - len(ids), slice(start, start + len(ids))
        assert len(item["context"]) == 7 and (item["input_ids"].tolist(), item["labels"].tolist()) == (ids, labels)
        assert batch["input_ids"][number].tolist() == ids + [PAD] * spare
        assert batch["labels"][number].tolist() == labels + [-100] * spare
        assert batch["attention_mask"][number].tolist() == [1] * len(ids) + [0] * spare
        assert (packed["input_ids"][0, span].tolist(), packed["labels"][0, span].tolist()) == (ids, labels)
        assert rows.start_ids(rows.meta(pick), item["context"]) == ids[: ids.index(START) + 1]
        assert np.array_equal(rows.unflatten(batch["input_ids"][number]), item["tokens"])
    is_padding = packed["input_ids"] == PAD
    assert packed["labels"].shape == (1, 5000) and (packed["labels"][is_padding] == -100).all()
    assert is_padding.sum() == 5000 - batch["attention_mask"].sum() and batch["attention_mask"][:, -1].any()


@pytest.mark.parametrize(
    ("family", "attention"), [("llama", None), ("llama", "eager"), ("qwen3", None), ("gpt2", None)]
)
def test_a_stock_model_gives_packed_and_padded_rows_the_loss_of_those_rows_alone(rows, family, attention):
    short = rows.filter(duration=(None, 4))
    model = tiny(family, rows.vocab_size, attn_implementation=attention).eval()
    sampler = BlockSampler(short, 1100, 2)
    members, packed = [row for block in sampler.indices(0) for row in block], next(iter(Loader(sampler)))
    with torch.no_grad():
        alone = [[torch.tensor([each]) for each in expected(short[row])] for row in members]
        counts = [(labels != -100).sum() for _, labels in alone]
        mean = np.average([model(ids, labels=labels).loss for ids, labels in alone], weights=counts)
        padded = {key: torch.tensor(value) for key, value in short.batch(members).items()}
        assert model.config.use_cache and len(members) > 4
        assert [model(**packed).loss, model(**padded).loss] == pytest.approx([mean, mean], rel=1e-6)
        assert model(**packed | {"use_cache": True}).loss != pytest.approx(mean, rel=1e-5)


def test_flash_attention_finds_the_rows_and_few_sequences_of_padding(rows):
    positions, lengths = torch.tensor(rows.pack([[0, 1], [2]], 9000)["position_ids"]), rows.batch([0, 1, 2])
    first, second, third = lengths["attention_mask"].sum(1).tolist()
    bounds = prepare_fa_kwargs_from_position_ids(positions)[0][0].tolist()
    assert _is_packed_sequence(positions, len(positions)) and len(bounds) < 300
    assert bounds[:3] == [0, first, first + second] and bounds[bounds.index(9000) + 1] == 9000 + third
    assert positions.max() == max(first, second, third) - 1


FRAMES = st.lists(st.tuples(*[st.integers(0, 2047)] * 4), max_size=6).map(lambda frames: np.reshape(frames, (-1, 4)))


@given(
    FRAMES,
    FRAMES,
    st.integers(0, 3),
    st.sampled_from([[], [END], [END, PAD, 5]]),
    st.sampled_from([list, torch.tensor]),
)
def test_unflatten_gives_the_last_audio_less_an_unfinished_frame(rows, earlier, last, unfinished, tail, given_as):
    ids = [7, START, *audio_ids(earlier), END, 8, *audio_ids(earlier), START, *audio_ids(last)]
    ids += [*OFFSETS[:unfinished].tolist(), *tail]
    for skip in (False, True):
        assert np.array_equal(rows.unflatten(given_as(ids), skip_invalid=skip), last)
    assert np.array_equal(rows.unflatten(audio_ids(last)), last)


@pytest.mark.parametrize(
    ("stray", "what"),
    [(65, "text"), (300, "of codebook 0"), (PAD, "the pad id"), (-100, "outside"), (PAD + 1, "outside")],
)
def test_an_id_that_is_out_of_place_is_named_or_its_frame_is_skipped(rows, stray, what):
    frames = rows[0]["tokens"][:3]
    ids = [1, 2, START, *audio_ids(frames), END]
    ids[9] = stray
    with pytest.raises(
        PrepError, match=f"position 9, {stray}, is {what}.*Frame 1 needs one of codebook 2.*6348 to 8395"
    ):
        rows.unflatten(ids)
    assert np.array_equal(rows.unflatten(ids, skip_invalid=True), frames[[0, 2]])


def test_a_stray_start_id_loses_no_audio_when_invalid_ids_are_skipped(rows):
    frames = rows[0]["tokens"][:3]
    ids = [START, *audio_ids(frames), END, 7, START, *audio_ids(frames[:2]), START, 5, *audio_ids(frames[2:])]
    assert np.array_equal(rows.unflatten(ids, skip_invalid=True), frames)


def test_blocks_without_rows_have_a_loss_of_zero(rows):
    batch = as_tensors(rows.pack([[]], 50))
    assert tiny("llama", rows.vocab_size)(**batch).loss == 0


def test_a_model_that_knows_nothing_generates_valid_audio_among_next_ids(rows):
    start = rows.start_ids({"text": "hi"})
    assert start == [104, 105, START] and rows.start_ids({}) == rows.next_ids([104]) == [START]
    assert rows.next_ids(start) == [*range(300, 4300)] and rows.next_ids([*start, 4299]) == [*range(4300, 6348)]
    assert rows.next_ids([*start, *OFFSETS]) == [*range(300, 4300), END] and rows.next_ids([END]) == [END]
    model, options = tiny("llama", rows.vocab_size), {"eos_token_id": END, "max_new_tokens": 22}
    with pytest.raises(PrepError, match="`skip_invalid=True`"):
        rows.unflatten(model.generate(torch.tensor([start]), **options))
    ids = model.generate(torch.tensor([start]), prefix_allowed_tokens_fn=lambda _, ids: rows.next_ids(ids), **options)
    assert rows.unflatten(ids).shape == (5, 4)


def test_block_size_counts_ids_and_a_batch_is_padded_to_its_longest(rows):
    sampler = BlockSampler(rows, 1500, 2, drop_last=False)
    is_padding = np.concatenate([rows.pack(blocks, 1500)["input_ids"] == PAD for blocks in sampler])
    assert sampler.report().padding == pytest.approx(is_padding.mean()) and is_padding.mean() < 0.15
    assert BatchSampler(rows, 1).report().padding == 0


def test_mistakes_are_named(mixed, rows):
    few_text_ids = mixed.open(tokenizer=byte_ids, audio_offset=118)
    for attempt, message in [
        (lambda: few_text_ids.batch(range(len(rows))), "'covers-0-00' has the id 118.*which is 118"),
        (lambda: few_text_ids.start_ids({"text": "very"}), "'very' has the id 121"),
        (lambda: mixed.open(prompt=lambda meta: [3, -1], audio_offset=9).pack([[0]], 2000), "has the id -1"),
        *((lambda bad=bad: mixed.open(audio_offset=bad), "number of text ids") for bad in (-1, True, 2.5, "3")),
        (lambda: mixed.open(audio_offset=0, delays=True), "leave it out with `audio_offset`"),
        (lambda: mixed.open().vocab_size, "not read as flat ids"),
        (lambda: rows.start_ids("Hello"), "takes a row's metadata"),
        (lambda: rows.start_ids({"txt": "Hello"}), "takes a row's metadata"),
        (lambda: rows.start_ids({}, [[0, 0, 2048, 0]]), "Frame 0 has 2048 in codebook 2"),
        (lambda: rows.unflatten([[START], [START]]), "one sequence of ids at a time"),
        (lambda: rows.unflatten([0.5]), "whole numbers"),
    ]:
        with pytest.raises(PrepError, match=message):
            attempt()


def test_a_prompt_that_raises_stop_iteration_does_not_shorten_the_batch(site):
    site.tokens(parts=1).build()
    rows = site.open(audio_offset=300, prompt=lambda meta: [next(iter([] if meta["id"].endswith("2") else [1]))])
    with pytest.raises(StopIteration):
        rows.batch(range(len(rows)))
