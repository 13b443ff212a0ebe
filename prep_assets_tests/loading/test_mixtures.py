import json
from collections import Counter
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets.loading import BatchSampler
from prep_assets_tests.support.site import Site, track

SIZES = [{"global_batch_size": 20}, {"max_frames": 1200}, {"max_seconds": 48, "mix_batches": True}]


@pytest.fixture(scope="module")
def rows(mixed):
    return mixed.open()


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """300 `songs` of about 10 s and 700 `clips` of about 2 s, and each row's bundle."""
    site, rng = Site(tmp_path_factory.mktemp("uneven")), np.random.default_rng(0)
    for bundle, count, low, high in (("songs", 300, 200, 300), ("clips", 700, 25, 75)):
        site.tokens(parts=0, bundle=bundle, keep_fields=["year", "studio"])
        uids = [f"{bundle}-{n}" for n in range(count)]
        site.land(0, {uid: track(uid, int(rng.integers(low, high))) for uid in uids}, bundle)
        site.describe({uid: {"year": 1990 + n % 2, "studio": "abc"[n % 3]} for n, uid in enumerate(uids)}, bundle)
    site.build()
    return site.open(), site.open().to_pandas()


def shares(sampler, frame, field="bundle", of="duration_s"):
    drawn = frame.iloc[list(chain(*sampler))].assign(rows=1)
    return (drawn.groupby(field)[of].sum() / drawn[of].sum()).to_dict()


def steps(samplers, count):
    """The next steps of all ranks, as (row, pass), through as many epochs as they take."""
    endless = [chain.from_iterable(iter(lambda sampler=sampler: sampler, None)) for sampler in samplers]
    taken = islice(zip(*endless, strict=True), count)
    return [[(int(index), index.epoch) for index in chain(*step)] for step in taken]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("songs", [0.5, 0.2, 0.9])
def test_weights_by_hours_land_within_two_points(uneven, size, songs):
    rows, frame = uneven
    options = {"mix_by": "bundle", "weights": {"songs": songs, "clips": 1 - songs}, **size}
    assert shares(BatchSampler(rows, weight_by="hours", **options), frame)["songs"] == pytest.approx(songs, abs=0.02)
    assert shares(BatchSampler(rows, **options), frame, of="rows")["songs"] == pytest.approx(songs, abs=0.02)


@pytest.mark.parametrize(("weight_by", "of"), [("rows", "rows"), ("hours", "duration_s")])
@pytest.mark.parametrize("temperature", [1, 2, 100])
def test_temperature_derives_weights_from_sizes(uneven, temperature, weight_by, of):
    rows, frame = uneven
    weights = frame.assign(rows=1).groupby("bundle")[of].sum() ** (1 / temperature)
    sampler = BatchSampler(rows, 20, mix_by="bundle", temperature=temperature, weight_by=weight_by)
    assert shares(sampler, frame, of=of) == pytest.approx((weights / weights.sum()).to_dict(), abs=0.01)


@pytest.mark.parametrize(
    ("field", "weights"), [("studio", {"a": 0.7, "b": 0.3, "c": 0}), ("year", {1990: 0.25, 1991: 0.75})]
)
def test_any_field_of_the_metadata_can_name_the_sources(uneven, field, weights):
    rows, frame = uneven
    sampler = BatchSampler(rows, 20, mix_by=field, weights=weights)
    assert shares(sampler, frame, field, "rows") == pytest.approx(
        {name: each for name, each in weights.items() if each}
    )
    assert sampler.report().repeats.keys() == set(map(str, weights))


def test_rows_without_the_field_are_a_source_of_their_own(rows):
    sampler = BatchSampler(rows, 61, mix_by="language", weights={"en-US": 0, "ja": 1, None: 0}, drop_last=False)
    assert sorted(chain(*sampler)) == list(range(1, 20, 2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mix_by": "bundel", "temperature": 1}, "Did you mean 'bundle'"),
        ({"mix_by": "tags", "temperature": 1}, "several values of 'tags'"),
        ({"mix_by": "bundle"}, "need `weights` or `temperature`"),
        ({"weight_by": "hours"}, "need `weights` or `temperature`"),
        ({"weight_by": "minutes", "temperature": 1}, "weight_by"),
        ({"weights": {"songs": 1, "covers": 1}, "temperature": 2}, "not both"),
    ],
)
def test_a_mixture_that_means_nothing_is_refused(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        BatchSampler(rows, 8, **options)


@pytest.mark.parametrize("world_size", [1, 3])
def test_batches_mix_sources_within_the_budget_and_with_the_same_rows(uneven, world_size):
    rows, frame = uneven
    options = {"max_frames": 1200, "mix_by": "year", "weights": {1990: 1, 1991: 2}, "world_size": world_size}
    apart, together = (
        [batch for rank in range(world_size) for batch in BatchSampler(rows, rank=rank, mix_batches=mix, **options)]
        for mix in (False, True)
    )
    assert len(apart) == len(together) and Counter(chain(*apart)) == Counter(chain(*together))
    assert {frame.year[batch].nunique() for batch in apart} == {1}
    assert np.mean([frame.year[batch].nunique() == 2 for batch in together]) > 0.6
    assert max(rows.batch(batch)["mask"].size for batch in together) <= 1200


WEIGHTINGS = st.sampled_from(
    [
        {"weights": {"songs": 1, "covers": 3}},
        {"weights": {"songs": 4, "covers": 1}, "weight_by": "hours"},
        {"weights": {"songs": 1, "covers": 0}},
        {"weights": {"songs": 0, "covers": 1}},
        {"temperature": 2},
    ]
)


@settings(max_examples=15)
@given(
    st.sampled_from([{"global_batch_size": 6, "drop_last": False}, *SIZES[1:]]),
    st.sampled_from([None, 2]),
    st.lists(st.tuples(WEIGHTINGS, st.integers(0, 25)), min_size=2, max_size=4),
    st.data(),
)
def test_reweighting_neither_repeats_nor_skips_a_row_and_resumes_exactly(rows, size, window, phases, data):
    ranks = 1 if "global_batch_size" in size else data.draw(st.integers(1, 3))

    def resumed(state, weighting, **how):
        options = {**size, **weighting, "shard_window": window, "world_size": ranks}
        samplers = [BatchSampler(rows, rank=rank, **options) for rank in range(ranks)]
        for sampler in samplers if state else []:
            sampler.load_state_dict(json.loads(json.dumps(state)), **how)
        return samplers

    state, served = None, []
    for weighting, count in [*phases, ({"weights": {"songs": 2, "covers": 1}}, 25)]:
        samplers, middle = resumed(state, weighting, reweight=True), data.draw(st.integers(0, count))
        served += steps(samplers, middle)
        again = resumed(samplers[0].state_dict(), weighting)
        served += (rest := steps(samplers, count - middle))
        assert steps(again, count - middle) == rest
        state = samplers[0].state_dict()
        assert again[0].state_dict() == state
    drawn = Counter(chain(*served))
    assert set(drawn.values()) == {1}
    for source in (range(20), range(20, 61)):
        passes = [number for row, number in chain(*served) if row in source]
        assert "mix_batches" in size or passes == sorted(passes)
        # Mixed batches take an epoch's rows in any order, and the run stops within one.
        whole = range(max(passes) - (2 if "mix_batches" in size else 0))
        assert all((row, number) in drawn for row in source for number in whole)


def test_new_weights_take_effect_at_once_and_at_any_world_size(uneven):
    rows, frame = uneven
    first = BatchSampler(rows, 20, mix_by="bundle", temperature=1)
    first.seek(60)
    options = {"mix_by": "bundle", "weights": {"songs": 3, "clips": 1}}
    alone, *pair = (BatchSampler(rows, 20, rank=r, world_size=w, **options) for r, w in ((0, 1), (0, 2), (1, 2)))
    for sampler in (alone, *pair):
        sampler.load_state_dict(first.state_dict(), reweight=True)
    assert (alone.epoch, alone.step) == (1, 60)
    assert shares([alone.indices(60)], frame, of="rows")["songs"] == 0.75
    assert steps([alone], 70) == steps(pair, 70)
    with pytest.raises(ValueError, match="weights changed at step 60"):
        alone.indices(59)


@pytest.mark.parametrize(
    ("saved", "reweight", "cause"),
    [
        ({"weights": {"songs": 1, "covers": 1}}, False, "weights=.*`reweight=True`"),
        ({}, True, "in both runs"),
        ({"temperature": 1, "mix_by": "bundle"}, True, "mix_by='bundle', not 'dataset'"),
        ({"temperature": 1, "seed": 1}, True, "seed=1, not 0"),
    ],
)
def test_reweighting_accepts_other_weights_and_nothing_else(rows, saved, reweight, cause):
    with pytest.raises(ValueError, match=cause):
        BatchSampler(rows, 8, temperature=2).load_state_dict(
            BatchSampler(rows, 8, **saved).state_dict(), reweight=reweight
        )


@pytest.mark.parametrize("size", [{"global_batch_size": 20}, {"max_frames": 600}, {"max_seconds": 24}])
@pytest.mark.parametrize("options", [{}, {"pad_to": "longest"}])
def test_batches_keep_to_their_budget_and_the_report_gives_their_padding(mixed, size, options):
    rows = mixed.open(**options)
    sampler = BatchSampler(rows, **size)
    masks = [rows.batch(batch)["mask"] for batch in sampler]
    assert sampler.report().padding == pytest.approx(1 - sum(map(np.sum, masks)) / sum(map(np.size, masks)))
    assert "global_batch_size" in size or max(map(np.size, masks)) <= 600
    assert rows.batch([0])["mask"].all() == bool(options)


def test_padding_to_the_row_is_refused_under_a_budget(mixed):
    with pytest.raises(ValueError, match=r'`pad_to="row"`.*300 frames.*`max_frames`'):
        BatchSampler(mixed.open(pad_to="row"), max_frames=600)


def test_padding_to_the_row_is_taken_under_a_budget_if_every_row_is_that_long(site):
    site.tokens(parts=0).land(0, {uid: track(uid, 300) for uid in "abcd"})
    site.build()
    rows = site.open(pad_to="row")
    assert [rows.batch(batch)["mask"].shape for batch in BatchSampler(rows, max_frames=600)] == [(2, 300)] * 2


def test_a_batch_says_where_it_came_from_only_if_asked(mixed, rows):
    batch = mixed.open(provenance=True).filter(language="ja").batch([2, -1])
    assert batch.keys() - rows.batch([0]).keys() == {"rows", "uids", "datasets"}
    assert (batch["rows"].tolist(), batch["uids"]) == ([2, 9], ["covers-0-05", "covers-1-07"])
    assert batch["datasets"] == ["covers"] * 2
    assert mixed.open(provenance=True).pack([[3, 1], [40]], 900)["datasets"] == ["covers", "covers", "songs"]
