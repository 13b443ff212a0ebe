import json
import pickle
from collections import Counter
from itertools import chain, groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.loading import BatchSampler
from prep_assets_tests.support.site import Site, track
from prep_assets_tests.support.tts import ACOUSTIC, SEMANTIC, corpus, put_manifest

WORLD_SIZES = (1, 2, 3, 8)
ORDERS = st.fixed_dictionaries(
    {"seed": st.integers(0, 99), "shuffle": st.booleans(), "shard_window": st.sampled_from([None, 1, 4])}
)
FIXED = st.fixed_dictionaries({"global_batch_size": st.integers(8, 30), "drop_last": st.booleans()})
BUCKETED = st.one_of(
    st.fixed_dictionaries({"max_seconds": st.floats(12, 90)}),
    st.fixed_dictionaries({"max_frames": st.integers(300, 900)}),
)
WEIGHTS = st.sampled_from([None, {"songs": 1, "covers": 2}])


@pytest.fixture(scope="module")
def rows(mixed):
    return mixed.open()


def ranks(rows, world_size, **options):
    return [BatchSampler(rows, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def told(batch):
    return [(int(index), index.epoch) for index in batch]


@pytest.mark.parametrize("world_size", WORLD_SIZES)
@settings(max_examples=12)
@given(ORDERS, st.one_of(FIXED, BUCKETED), WEIGHTS, st.integers(0, 7))
def test_a_state_from_any_step_resumes_there(rows, world_size, order, size, weights, rank):
    options = {**order, **size, "weights": weights, "rank": rank % world_size, "world_size": world_size}
    sampler = BatchSampler(rows, **options)
    states, batches = [sampler.state_dict()], []
    for batch in chain(*(sampler for _ in range(3))):
        batches.append(told(batch))
        states.append(sampler.state_dict())
    assert len(batches) == 3 * len(sampler)
    for step, state in enumerate(states[: 2 * len(sampler) + 1]):
        resumed = BatchSampler(rows, **options)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        rest = [told(batch) for _ in range(3 - step // len(sampler)) for batch in resumed]
        assert rest == batches[step:]


@given(ORDERS, st.integers(8, 30), WEIGHTS, st.sampled_from(WORLD_SIZES), st.integers(0, 20))
def test_fixed_batches_resume_at_another_world_size(rows, order, size, weights, world_size, step):
    options = {**order, "global_batch_size": size, "weights": weights}
    alone = BatchSampler(rows, **options)
    alone.seek(step)
    samplers = ranks(rows, world_size, **options)
    for sampler in samplers:
        sampler.load_state_dict(alone.state_dict())
    assert [told(chain(*batches)) for batches in zip(*samplers, strict=True)] == list(map(told, alone))


@given(ORDERS, st.one_of(FIXED, BUCKETED), st.sampled_from(WORLD_SIZES))
def test_ranks_take_equal_steps_and_every_row_comes_once_or_is_counted(rows, order, size, world_size):
    samplers, frames = ranks(rows, world_size, **order, **size), rows.batch(range(len(rows)))["lengths"]
    for epoch in range(2):
        batches = [batch for step in zip(*samplers, strict=True) for batch in step]
        drawn, report = list(chain(*batches)), samplers[0].report(epoch)
        assert all(batches) and len(batches) == world_size * len(samplers[0])
        assert len(set(drawn)) == len(drawn) == report.rows == len(rows) - report.left_out
        assert {index.epoch for index in drawn} == {epoch}
        if budget := size.get("max_frames", size.get("max_seconds", 0) * 25):
            assert max(frames[batch].max() * len(batch) for batch in batches) <= budget + 1e-6
            assert report.left_out < world_size


def test_order_follows_the_seed_and_the_epoch_and_nothing_else(rows):
    sampler = BatchSampler(rows, 8)
    first, second = list(sampler), list(sampler)
    assert first == list(BatchSampler(rows, 8)) != second != list(BatchSampler(rows, 8, seed=1))
    sampler.set_epoch(1)
    assert list(sampler) == second
    assert pickle.loads(pickle.dumps(second[0][0])).epoch == 1


def test_a_far_step_is_reached_without_those_before_it(rows):
    sampler = BatchSampler(rows, 8)
    sampler.load_state_dict({**sampler.state_dict(), "epoch": 10**12, "step": 5})
    assert [batch[0].epoch for batch in sampler] == [10**12] * 2


def test_a_mixture_keeps_its_shares_and_reports_its_repeats(rows):
    sampler = BatchSampler(rows, 61, weights={"songs": 1, "covers": 3})
    drawn = Counter(chain(*chain(*(sampler for _ in range(10)))))
    covers, songs = [drawn[row] for row in range(20)], [drawn[row] for row in range(20, 61)]
    assert (sum(covers), sum(songs)) == (460, 150)
    assert max(covers) - min(covers) <= 1 >= max(songs) - min(songs)
    assert sampler.report().repeats == {"covers": 46 / 20, "songs": 15 / 41}


def test_a_shard_window_visits_each_shard_once(rows):
    places = rows.to_pandas(meta=False)[["bundle", "part"]].agg("/".join, axis=1).tolist()
    sampler, orders = BatchSampler(rows, 61, shard_window=1), set()
    for (batch,) in (sampler for _ in range(5)):
        orders.add(visited := tuple(shard for shard, _ in groupby(places[row] for row in batch)))
        assert len(visited) == 6
    assert len(orders) > 1


def test_a_state_of_other_data_or_settings_is_refused_by_name(site):
    site.tokens().build()
    state = BatchSampler(site.open(), 4).state_dict()
    site.land(3, {"new": track("new")})
    site.build()
    for sampler, cause in (
        (BatchSampler(site.open(), 4), "release 1 of 'music'.*release 2 of 'music'"),
        (BatchSampler(site.open(release=1), 4, seed=1), "seed=0, not 1"),
        (BatchSampler(site.open(release=1).filter(duration=(2, None)), 4), "another filter"),
    ):
        with pytest.raises(ValueError, match=cause):
            sampler.load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "give one of"),
        ({"global_batch_size": 8, "rank": 2, "world_size": 2}, "`rank` is from 0 to 1"),
        ({"global_batch_size": 62}, "too small for one step"),
        ({"max_seconds": 20, "world_size": 62}, "fewer ranks"),
        ({"global_batch_size": 8, "weights": {"song": 1}}, "Did you mean 'songs'"),
    ],
)
def test_what_cannot_be_sampled_is_a_value_error(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        BatchSampler(rows, **options)


def test_a_row_over_the_budget_goes_alone_with_a_warning(rows):
    with pytest.warns(UserWarning, match="longer than the budget"):
        batches = list(BatchSampler(rows, max_frames=200))
    assert sorted(chain(*batches)) == list(range(61))
    assert {len(batch) for batch in batches if rows.batch(batch)["lengths"].max() > 200} == {1}


@pytest.fixture(scope="module")
def log_normal(tmp_path_factory):
    """20,000 rows whose median length is 4.9 s, at a sigma of 0.6."""
    seconds = np.random.default_rng(0).lognormal(np.log(4.9), 0.6, 20_000)
    site = corpus(Site(tmp_path_factory.mktemp("lengths")), "a")
    for folder in (SEMANTIC, ACOUSTIC):
        for number in range(len(seconds)):
            (site.folder / f"g/{folder}/{number}.npy").hardlink_to(site.folder / f"g/{folder}/a.npy")
    put_manifest(site, {f"{number}.wav": {"duration": each} for number, each in enumerate(seconds)})
    site.build()
    return site.open(), seconds


@pytest.mark.parametrize("world_size", [1, 3, 8])
def test_bucketing_pads_at_most_a_twentieth_and_drops_nothing(log_normal, world_size):
    rows, seconds = log_normal
    samplers, epochs = ranks(rows, world_size, max_seconds=200), []
    for epoch in range(2):
        own = [list(sampler) for sampler in samplers]
        epochs.append({frozenset(batch) for batch in chain(*own)})
        padded = [seconds[batch].max() * len(batch) for batch in chain(*own)]
        assert sorted(chain(*chain(*own))) == list(range(20_000)) and max(padded) <= 200
        assert 1 - seconds.sum() / sum(padded) == pytest.approx(samplers[0].report(epoch).padding, abs=1e-9)
        assert samplers[0].report(epoch).padding <= 0.05
        counts = [sum(map(len, batches)) for batches in own]
        assert max(counts) < 1.3 * min(counts)
    assert len(epochs[0] & epochs[1]) < len(epochs[0]) / 10
