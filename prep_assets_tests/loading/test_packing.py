import json
import runpy
import subprocess
import sys
import threading
from collections import Counter
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets import PrepError
from prep_assets.backends import Locator
from prep_assets.loading import BatchSampler, BlockSampler, Index, delay
from prep_assets.loading.lightning import DataModule
from prep_assets.loading.sampling import block_plan
from prep_assets.loading.torch import Loader
from prep_assets_tests.support.maintenance import furnish
from prep_assets_tests.support.site import Site, track

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_packed.py"
DELAYS, PAD, TEXT_PAD = [0, 2, 30, 5], np.array([4000, 2048, 2048, 2048]), 60001
KEYS = {"text", "text_mask", "tokens", "loss_mask", "segment_ids", "position_ids", "cu_seqlens", "max_seqlen"}


def prompt(meta):
    return list(f"{meta['id'][-1] * int(meta['id'][-2:])}{meta.get('text', '')}".encode())


@pytest.fixture(scope="module")
def rows(mixed):
    return mixed.open(delays=DELAYS, prompt=prompt)


@pytest.fixture
def small_windows(monkeypatch):
    """Makes ten windows of the 61 rows, which is enough for an epoch's steps to be estimated."""
    monkeypatch.setattr(block_plan, "WINDOW_ROWS", 6)


def epoch_of(rows, ranks=1, state=None, reweight=False, **options):
    """Each step's blocks, over all ranks, up to the end of the epoch."""
    samplers = [BlockSampler(rows, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)), reweight=reweight)
    return [list(chain.from_iterable(shares)) for shares in zip(*samplers, strict=True)]


def rows_in(steps):
    return [row for blocks in steps for block in blocks for row in block]


def laid_out(text, context, frames, delays):
    """One row's text, tokens and loss mask, put together from the public `delay`."""
    delayed, mask = delay(frames, delays, PAD)
    tokens = np.concatenate([np.tile(PAD, (len(text), 1)), context, [PAD + 1], delayed])
    before = np.zeros((len(tokens) - len(mask), len(PAD)), bool)
    return [*text, *[TEXT_PAD] * (len(tokens) - len(text))], tokens, np.concatenate([before, mask])


def check_batch(batch, blocks, size, expected):
    assert batch.keys() == KEYS
    bounds = [0]
    for number, block in enumerate(blocks):
        parts = [expected(row) for row in block]
        lengths = [len(text) for text, _, _ in parts]
        spare = size - sum(lengths)
        parts.append(([TEXT_PAD] * spare, np.tile(PAD, (spare, 1)), np.zeros((spare, len(PAD)))))
        for key, pieces in zip(("text", "tokens", "loss_mask"), zip(*parts, strict=True), strict=True):
            assert np.array_equal(batch[key][number], np.concatenate(pieces)), key
        assert batch["segment_ids"][number].tolist() == [*np.repeat(range(1, len(block) + 1), lengths), *[0] * spare]
        assert batch["position_ids"][number].tolist() == [*chain.from_iterable(map(range, lengths)), *[0] * spare]
        bounds += (bounds[-1] + np.cumsum([*lengths, spare] if spare else lengths)).tolist()
    assert np.array_equal(batch["text_mask"], batch["text"] != TEXT_PAD)
    assert batch["cu_seqlens"].tolist() == bounds and batch["max_seqlen"] == max(np.diff(bounds))
    assert batch["cu_seqlens"].dtype == batch["max_seqlen"].dtype == np.int32


@settings(max_examples=15)
@given(st.lists(st.integers(0, 40), min_size=4, max_size=4) | st.just(False), st.integers(380, 1200), st.integers(0, 9))
def test_every_row_unpacks_exactly(mixed, delays, size, seed):
    rows = mixed.open(delays=delays, prompt=prompt).filter(duration=(None, 11))

    def expected(row):
        return laid_out(prompt(rows.meta(row)), np.empty((0, 4)), rows[row]["tokens"], delays or [0] * 4)

    steps = list(BlockSampler(rows, size, 3, seed=seed, drop_last=False))
    assert sorted(rows_in(steps)) == list(range(len(rows)))
    for blocks in steps:
        check_batch(rows.pack(blocks, size), blocks, size, expected)


@pytest.mark.parametrize("window", [6, 20, 1024])
@settings(max_examples=5)
@given(
    size=st.integers(360, 1500),
    count=st.integers(3, 6),
    seed=st.integers(0, 99),
    order=st.sampled_from([{}, {"shuffle": False}, {"shard_window": 2}, {"weights": {"songs": 1, "covers": 2}}]),
    drop_last=st.booleans(),
)
def test_it_restores_at_every_step_and_world_size_and_counts_every_row(
    rows, window, size, count, seed, order, drop_last
):
    options = {"block_size": size, "global_batch_size": count, "seed": seed, "drop_last": drop_last, **order}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block_plan, "WINDOW_ROWS", window)
        sampler = BlockSampler(rows, **options)
        for epoch in range(2):
            states, steps = [sampler.state_dict()], []
            for blocks in sampler:
                steps.append(blocks), states.append(sampler.state_dict())
            for step, state in enumerate(states[:-1]):
                assert epoch_of(rows, 1 + step % 3, state, **options) == steps[step:]
            assert BlockSampler(rows, **options).indices(sampler.step - 1) == steps[-1]
            assert len(steps) == len(sampler) and all(len(blocks) >= count and all(blocks) for blocks in steps)
            seen, report = rows_in(steps), sampler.report(epoch)
            assert set(map(len, steps)) == {count} if drop_last else not report.left_out
            assert len({(row, row.epoch) for row in seen}) == len(seen) == report.rows == len(rows) - report.left_out
            padding = np.concatenate([rows.pack(blocks, size)["segment_ids"] == 0 for blocks in steps]).mean()
            assert report.padding == pytest.approx(padding)


def test_blocks_are_full_and_a_restart_makes_few_prompts(many):
    made = []
    rows = many.open(prompt=lambda meta: made.append(1) or list(meta["text"].encode()))
    sampler = BlockSampler(rows, 512, 8)
    report = sampler.report(1)
    assert report.padding < 0.02 and report.left_out < len(rows) / 100
    assert len(made) == len(rows) > 11_000
    with_few = {f"t{n}": 30 if n == 0 else 1 for n in range(40)}
    assert BlockSampler(many.open(), 512, 8, mix_by="uid", weights=with_few).report().padding < 0.02
    sampler.seek(len(sampler) * 7 // 4)
    resumed, state = BlockSampler(rows, 512, 8), sampler.state_dict()
    made.clear()
    resumed.load_state_dict(state)
    assert next(iter(resumed)) == sampler.indices(sampler.step)
    assert len(made) < len(rows) / 10 and len(json.dumps(state)) < 1000


def test_an_overlong_row_loses_its_prompt_then_its_context_then_its_frames_and_is_counted(site):
    site.tokens(parts=0).land(0, {"parent": track("parent", 60), "cover": track("cover", 100)})
    site.describe({"cover": {"parent_id": "parent"}})
    site.build()
    rows = site.open(delays=DELAYS, prompt=lambda meta: range(20), context="parent", context_frames=40)
    cover = site.uids().index("cover")
    for size, text, context, frames in [(191, 20, 40, 100), (190, 19, 40, 100), (150, 0, 19, 100), (120, 0, 0, 89)]:
        item = rows[Index(cover, 3)]
        expected = laid_out(range(text), item["context"][:context], item["tokens"][:frames], DELAYS)
        check_batch(rows.pack([[Index(cover, 3)]], size), [[cover]], size, {cover: expected}.get)
    assert [BlockSampler(rows, size, 1).report().truncated for size in (191, 190, 131)] == [0, 1, 1]
    assert [len(BlockSampler(rows, size, 1)) for size in (301, 302)] == [2, 1]
    with pytest.warns(UserWarning, match="1 rows .* lose their last frames. `block_size=131`"):
        BlockSampler(rows, 130, 1)


@pytest.mark.usefixtures("small_windows")
def test_new_weights_keep_each_sources_place(rows):
    options = {"block_size": 700, "global_batch_size": 2, "drop_last": False}
    songs = {row for row in range(len(rows)) if rows.meta(row)["id"].startswith("songs")}
    for taken in range(1, 5):
        sampler = BlockSampler(rows, **options, weights={"songs": 2, "covers": 1})
        seen = rows_in(islice(sampler, taken))
        later = BlockSampler(rows, **options, weights={"songs": 1, "covers": 0})
        later.load_state_dict(sampler.state_dict(), reweight=True)
        after, state = rows_in(islice(later, 1)), later.state_dict()
        rest = list(later)
        assert epoch_of(rows, 2, state, **options, weights={"songs": 1, "covers": 0}) == rest
        after += rows_in(rest) + rows_in(later)
        assert set(after) <= songs
        assert Counter(row for row in seen + after if row in songs and row.epoch == 0) == Counter(songs)


@pytest.mark.parametrize("window", [6, 25, 1024])
@pytest.mark.parametrize("shuffle", [True, False])
def test_no_row_repeats_before_its_source_is_used_up_whatever_the_weights(rows, monkeypatch, window, shuffle):
    monkeypatch.setattr(block_plan, "WINDOW_ROWS", window)
    few, state, served = rows[15:], None, []  # 5 covers, and then 41 songs.
    for songs, covers, count in [(1, 1, 2), (1, 3, 3), (5, 1, 1), (1, 1, 30)]:
        sampler = BlockSampler(few, 900, 2, shuffle=shuffle, weights={"songs": songs, "covers": covers})
        if state:
            sampler.load_state_dict(state, reweight=True)
        served += rows_in(islice(chain.from_iterable([sampler] * count), count))
        state = sampler.state_dict()
    assert len({(row, row.epoch) for row in served}) == len(served)
    for source in (range(5), range(5, 46)):
        passes = [row.epoch for row in served if row in source]
        assert passes == sorted(passes) and passes[-1] > 0


def test_each_epoch_leaves_out_other_rows(rows):
    sampler = BlockSampler(rows, 700, 7)
    left_out = [frozenset(range(len(rows))) - set(rows_in(sampler)) for _ in range(4)]
    assert [*map(len, left_out)] == [sampler.report(epoch).left_out for epoch in range(4)]
    assert all(left_out) and len(set(left_out)) == 4 and not frozenset.intersection(*left_out)


def test_delays_may_be_an_array(mixed, rows):
    batch = mixed.open(delays=np.array(DELAYS), prompt=prompt).pack([[0, 1]], 900)
    np.testing.assert_equal(batch, rows.pack([[0, 1]], 900))


def test_a_state_of_other_lengths_is_refused(mixed, rows):
    sampler = BlockSampler(rows, 700, 2)
    next(iter(sampler))
    state = sampler.state_dict()
    for other, message in [
        (BlockSampler(mixed.open(delays=DELAYS, prompt=lambda meta: [0, *prompt(meta)]), 700, 2), "another `prompt`"),
        (BlockSampler(mixed.open(prompt=prompt), 700, 2), "`delays`"),
        (BlockSampler(rows, 701, 2), "block_size=700, not 701"),
        (BatchSampler(rows, 2), "block_size=700"),
    ]:
        with pytest.raises(PrepError, match=message):
            other.load_state_dict(state)
        assert other.step == 0
    with pytest.raises(PrepError, match="block_size=None, not 700"):
        sampler.load_state_dict(BatchSampler(rows, 2).state_dict())


def test_too_few_rows_for_a_last_step_leave_blocks_empty_only_without_drop_last(rows):
    few = rows.filter(tags=["t0", "t1", "t2"])
    with pytest.raises(PrepError, match="too small for one step of 4 blocks"):
        BlockSampler(few, 2000, 4)
    assert [*map(len, *epoch_of(few, 3, block_size=2000, global_batch_size=6, drop_last=False))] == [1, 0] * 3
    assert not few.pack([[]], 50)["segment_ids"].any()


def test_a_prompt_serves_batches_too_and_a_tokenizer_is_its_short_form(mixed, rows):
    assert rows[0]["text"].tolist() == prompt(rows.meta(0))
    assert rows.batch([5, 0])["text_mask"].sum(1).tolist() == [len(prompt(rows.meta(row))) for row in (5, 0)]
    short = mixed.open(tokenizer=lambda text: list(text.encode()))
    long = mixed.open(prompt=lambda meta: {"input_ids": list(meta["text"].encode())} if "text" in meta else None)
    blocks = [[row] for row in range(len(rows))]
    text = short.pack(blocks, 400)["text"]
    assert np.array_equal(text, long.pack(blocks, 400)["text"]) and (text[:, 0] == ord("v")).sum() == 20


def test_mistakes_are_named(mixed, rows, site, tmp_path_factory):
    furnish(site, "text", tmp_path_factory.getbasetemp())
    site.build()
    for attempt, message in [
        (lambda: rows.pack([range(9)], 400), "9 rows of block 0 take"),
        (lambda: rows.pack([1, 2], 400), "each a list of rows"),
        (lambda: rows.pack([], 400), "one or more blocks"),
        (lambda: rows.pack([[0]], 31), "must be over 31"),
        (lambda: BlockSampler(rows, 31, 2), "must be over 31"),
        (lambda: BlockSampler(rows, 400, 2, world_size=3), "leaves some of 3 ranks no block"),
        (lambda: mixed.open(prompt=prompt, tokenizer=list), "not both"),
        (lambda: mixed.open(prompt=lambda meta: "12").pack([[0]], 400), "must give token ids"),
        (lambda: BlockSampler(site.open(), 400, 1), "Only rows of tokens"),
    ]:
        with pytest.raises(PrepError, match=message):
            attempt()


def test_a_loader_packs_in_its_workers_and_resumes(rows):
    loader = Loader(BlockSampler(rows, 700, 2), num_workers=1)
    batches = iter(loader)
    next(batches), next(batches)
    sampler = BlockSampler(rows, 700, 2)
    sampler.load_state_dict(loader.state_dict())
    assert sampler.step == 2
    for batch, blocks in zip(batches, sampler, strict=True):
        assert all(np.array_equal(batch[key], value) for key, value in rows.pack(blocks, 700).items())
        assert (batch["tokens"].dtype, batch["cu_seqlens"].dtype) == (torch.int64, torch.int32)


def test_the_data_module_packs_for_training_and_validation(mixed, rows):
    options = {"val_splits": [rows.split], "read_options": {"delays": DELAYS, "prompt": prompt}}
    data = DataModule(str(mixed.store), "music", block_size=700, global_batch_size=2, **options)
    data.setup("fit")
    expected = rows.pack(BlockSampler(rows, 700, 2).indices(0), 700)
    assert np.array_equal(next(iter(data.train_dataloader()))["tokens"], expected["tokens"])
    (validation,) = data.val_dataloader()
    for _ in range(2):
        batches = list(validation)
        assert {batch["text"].shape for batch in batches} == {(2, 700)}
        assert sum(batch["segment_ids"].amax(1).sum() for batch in batches) == len(rows)
    options |= {"read_options": {"provenance": True}, "divide_validation": True}
    data = DataModule(str(mixed.store), "music", block_size=700, global_batch_size=6, **options)
    data.setup("fit")
    shares = []
    for rank in range(3):
        data.trainer = SimpleNamespace(distributed_sampler_kwargs={"rank": rank, "num_replicas": 3})
        shares += map(list, data.val_dataloader())
    assert len(set(map(len, shares))) == 1
    assert sorted(row for share in shares for batch in share for row in batch["rows"].tolist()) == [*range(len(rows))]


@pytest.mark.servers
def test_blocks_from_s3_are_those_from_disk_and_are_fetched_ahead(tmp_path, s3_url):
    sites = [Site(tmp_path / "disk").tokens(), Site(tmp_path / "s3", Locator()(s3_url)).tokens()]
    for site in sites:
        site.build()
    here, there = (site.open(prompt=lambda meta: [1, 2], cache_dir=tmp_path / "cache") for site in sites)
    steps = iter(BlockSampler(there, 700, 2, shard_window=2))
    first = next(steps)
    for thread in threading.enumerate():
        if thread.name == "prep-assets-prefetch":
            thread.join()
    cached = {file.read_bytes() for file in (tmp_path / "cache").glob("*.cached")}
    shards = sites[1].store / "bundles/songs/shards"
    assert {(shards / entry.name).read() for entry in shards.files()} <= cached
    for blocks, expected in zip([first, *steps], BlockSampler(here, 700, 2, shard_window=2), strict=True):
        assert np.array_equal(there.pack(blocks, 700)["tokens"], here.pack(expected, 700)["tokens"])


def test_a_packed_batchs_loss_is_that_of_its_rows_alone(mixed):
    example = runpy.run_path(str(EXAMPLE))
    rows = mixed.open(delays=DELAYS, prompt=example["make_prompt"], text_pad=example["TEXT_PAD"])
    torch.manual_seed(0)
    model, sampler = example["Transformer"](PAD.tolist(), 600).double(), BlockSampler(rows, 600, 2)
    members, packed = rows_in([sampler.indices(0)]), next(iter(Loader(sampler)))
    total = count = 0
    for row in members:
        item = rows[row]
        text, tokens, mask = laid_out(item["text"], np.empty((0, 4), int), item["tokens"], DELAYS)
        alone = {"text": np.minimum(text, example["TEXT_PAD"]), "tokens": tokens, "loss_mask": mask}
        alone = {key: torch.tensor(value)[None] for key, value in (alone | {"position_ids": range(len(text))}).items()}
        total += model(alone | {"cu_seqlens": torch.tensor([0, len(text)])}).item() * mask.sum()
        count += mask.sum()
    assert len(members) > 3 and model(packed).item() == pytest.approx(total / count, rel=1e-12)
    leaking = packed | {"cu_seqlens": torch.tensor([0, 600, 1200])}
    assert model(leaking).item() != pytest.approx(total / count, rel=1e-7)


@pytest.mark.servers
def test_the_example_learns_on_two_ranks_and_resumes_with_the_same_blocks(site):
    site.tokens(parts=0)
    levels = {f"t{n}": np.full((30 + 3 * n, 4), n % 3, "int16") for n in range(60)}
    site.land(0, {uid: (tokens[:, :1], tokens[:, 1:]) for uid, tokens in levels.items()})
    site.describe({uid: {"tags": [f"level {tokens[0, 0]}"]} for uid, tokens in levels.items()})
    site.build()

    def train(name, *options):
        command = [sys.executable, EXAMPLE, site.store.path, "--block-size", "400", "--out", name, *options]
        subprocess.run(command, cwd=site.folder, check=True)
        logs = (site.folder / name / f"rank{rank}.jsonl" for rank in range(2))
        return [list(map(json.loads, log.read_text().splitlines())) for log in logs]

    whole, resumed = train("whole"), train("resumed", "--resume", "whole/step=10.ckpt")
    for ours, theirs in zip(whole, resumed, strict=True):
        assert len(ours) == 20 and ours[-1]["loss"] < 0.5 * ours[0]["loss"]
        assert [step["batch"] for step in theirs] == [step["batch"] for step in ours[10:]]
        assert [step["loss"] for step in theirs] == pytest.approx([step["loss"] for step in ours[10:]], rel=1e-3)
    assert all(first["batch"] != second["batch"] for first, second in zip(*whole, strict=True))
