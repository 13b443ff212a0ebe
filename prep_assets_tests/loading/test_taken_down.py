"""A release from before a takedown: what its readers serve, and how a job that is pinned to it goes on."""

import json
import pickle
import warnings
from collections import Counter
from functools import partial
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep_assets import PrepError
from prep_assets.loading import BatchSampler, BlockSampler, Index
from prep_assets.loading.dataset import with_view
from prep_assets_tests.loading.test_saved_states import CASES, next_steps, sampler_of
from prep_assets_tests.support.maintenance import furnish
from prep_assets_tests.support.site import Site, track

pytestmark = pytest.mark.filterwarnings("ignore:.*were taken down, and are left out")

GONE = ["t1", "t4", "t8"]


def ids(dataset):
    return [dataset.meta(row)["id"] for row in range(len(dataset))]


def nine_tracks(folder):
    """Tracks of unlike lengths. `t0` to `t3` are by one artist, `t4` and `t5` by another, and the rest by a third."""
    site = Site(folder).tokens(parts=0)
    site.land(0, {f"t{n}": track(f"t{n}", 200 - 20 * n) for n in range(5)})
    site.land(1, {f"t{n}": track(f"t{n}", 200 - 20 * n) for n in range(5, 9)})
    site.describe({f"t{n}": {"artist": "aaaabbccc"[n], "text": f"words of t{n}"} for n in range(9)})
    site.build()
    return site


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    site = nine_tracks(tmp_path_factory.mktemp("old"))
    site.run("takedown", *GONE, "-j", 1)
    return site


@pytest.mark.parametrize("is_large", [False, True])
def test_an_old_release_has_the_other_rows_and_says_so_once(old, is_large, lower_limits, tmp_path):
    if is_large:
        lower_limits()
    with pytest.warns(UserWarning, match="3 of its 9 rows were taken down.*allow_taken_down") as told:
        ds = old.open(release=1, provenance=True, cache_dir=tmp_path)
        served = [ds.batch(rows)["uids"] for rows in BatchSampler(pickle.loads(pickle.dumps(ds)), 1, shuffle=False)]
    left = ["t0", "t2", "t3", "t5", "t6", "t7"]
    assert (len(told), ds.taken_down) == (1, 3)
    assert ids(ds) == list(chain(*served)) == ds.pack([range(6)], 2000)["uids"] == left
    assert ds.to_arrow()["id"].to_pylist() == list(ds.to_pandas(meta=False)["uid"]) == left
    assert [len(row["tokens"]) for row in ds] == [200 - 20 * int(uid[1]) for uid in left]
    assert (ids(ds.filter(artist="b")), ids(ds[:5]), ids(ds[5:]), ids(ds[::-4])) == (["t5"], left[:3], left[3:], ["t0"])
    assert ids(pickle.loads(pickle.dumps(ds[2:].filter(artist=["a", "b"])))) == ["t2", "t3", "t5"]
    with pytest.warns(UserWarning, match="No row has the text") as told:
        ds.filter(text="words of t1!")
    assert "words of t1'" not in str(told[0].message)


def test_allow_taken_down_gives_the_release_as_stored(old):
    with warnings.catch_warnings(action="error"):
        ds = old.open(release=1, allow_taken_down=True)
        assert ids(ds) == ids(pickle.loads(pickle.dumps(ds))) == [f"t{n}" for n in range(9)]


@pytest.mark.parametrize("kind", ["audio", "tts", "stems", "speakers", "text"])
def test_every_kind_leaves_the_rows_out(site, kind, tmp_path_factory):
    subject = furnish(site, kind, tmp_path_factory.getbasetemp())
    site.build()

    def uids(**options):
        splits = (site.open(split=name, release=1, **options) for name in site.open(release=1).splits)
        return [uid for ds in splits for uid in ds.to_arrow(meta=False)["uid"].to_pylist()]

    before = uids()
    site.run("takedown", subject.name, "-j", 1)
    assert uids() == [uid for uid in before if uid != subject.uid] != before
    assert uids(allow_taken_down=True) == before


def test_no_context_is_of_a_row_that_was_taken_down_and_the_others_stay(old):
    ds, stored = (old.open(release=1, context="artist", allow_taken_down=allow) for allow in (False, True))
    tracks = {f"t{n}": np.hstack(track(f"t{n}", 200 - 20 * n)).astype("<u2").tobytes() for n in range(9)}

    def source(context):
        return next(uid for uid, data in tracks.items() if context.tobytes() in data) if len(context) else None

    drawn = set()
    for row, uid in enumerate(ids(ds)):
        for epoch in range(20):
            now, then = ds[Index(row, epoch)]["context"], stored[Index(int(uid[1]), epoch)]["context"]
            assert len(now) <= len(then) if source(then) in GONE else np.array_equal(now, then)
            drawn.add((uid, source(now)))
    pairs = {(one, other) for group in (["t0", "t2", "t3"], ["t6", "t7"]) for one in group for other in group}
    assert drawn == {("t5", None)} | {(one, other) for one, other in pairs if one != other}
    assert (ds.without_context, stored.without_context) == (1, 0)


def test_a_pickle_from_before_a_takedown_keeps_its_numbers_and_refuses_the_row(tmp_path):
    site = nine_tracks(tmp_path)
    saved = pickle.dumps(site.open())
    site.run("takedown", "t1", "-j", 1)
    ds = pickle.loads(saved)
    assert ds.meta(2)["id"] == "t2"
    with pytest.raises(PrepError, match="taken down after the dataset was pickled"):
        ds.batch([0, 1])


@pytest.mark.servers
def test_a_worker_that_starts_after_a_takedown_serves_what_its_parent_does(tmp_path):
    from prep_assets.loading.torch import Loader

    site = nine_tracks(tmp_path)
    site.run("takedown", "t0", "-j", 1)
    ds = site.open(release=1, provenance=True)
    site.run("takedown", "t1", "-j", 1)
    loader = Loader(BatchSampler(ds, 3, shuffle=False), num_workers=1, multiprocessing_context="forkserver")
    assert [uid for batch in loader for uid in batch["uids"]] == ids(ds)


# Samplers. Which rows are gone is drawn, and put in the view as `open_dataset` would.


def without(dataset, rows):
    return with_view(dataset, dataset.view.without(np.array(sorted(rows), np.int64)))


def flat(indices):
    return list(chain.from_iterable(map(flat, indices))) if isinstance(indices, list) else [indices]


def job(dataset, make, ranks, state=None):
    samplers = [make(dataset, rank=rank, world_size=ranks) for rank in range(ranks)]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
        assert sampler.state_dict() == state
    return samplers


def run(samplers, steps=None):
    """Take steps on every rank. Each gives the position after it, and every rank's (stored row, pass)."""
    view, taken = samplers[0].dataset.view, []
    for shares in islice(zip(*samplers, strict=True), steps):
        assert len({sampler.step for sampler in samplers}) == 1
        rows = [[(int(view.in_split(index)), index.epoch) for index in flat(share)] for share in shares]
        taken.append((samplers[0].step, rows))
    return taken


MIXED = {"mix_by": "bundle", "weights": {"songs": 1, "covers": 2}}
MODES = [
    *((BatchSampler, {"global_batch_size": size}) for size in (3, 8)),
    (BatchSampler, {"global_batch_size": 4, "drop_last": False, "shuffle": False}),
    (BatchSampler, {"global_batch_size": 5, "shard_window": 2, **MIXED}),
    (BatchSampler, {"max_frames": 300}),
    (BatchSampler, {"max_seconds": 40, **MIXED}),
    (BatchSampler, {"max_frames": 700, "mix_batches": True, **MIXED}),
    (BlockSampler, {"block_size": 400, "global_batch_size": 3}),
    (BlockSampler, {"block_size": 800, "global_batch_size": 4, **MIXED}),
]
SOME_ROWS = st.sets(st.integers(0, 60), max_size=25)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(MODES), st.integers(1, 3), SOME_ROWS, SOME_ROWS, st.integers(0, 4), st.integers(0, 4))
def test_a_job_resumes_across_two_takedowns(mixed, mode, ranks, first, second, before, between):
    stored, make = mixed.open(), partial(mode[0], **mode[1])
    planned = run(job(stored, make, ranks))
    samplers = job(stored, make, ranks)
    run(samplers, before)
    for gone, steps in ((first, between), (first | second, None)):
        start = samplers[0].step
        if start == len(planned):
            return
        samplers = job(without(stored, gone), make, ranks, samplers[-1].state_dict())
        assert len(samplers[0]) == len(planned)
        left = [[[each for each in share if each[0] not in gone] for share in shares] for _, shares in planned]
        taken = run(samplers, steps)
        for stop, shares in taken:
            assert all(shares)
            assert Counter(chain(*shares)) == Counter(chain(*chain(*left[start:stop])))
            if stop == start + 1 and all(left[start]):
                assert shares == left[start]
            assert sum(len(list(chain(*step))) >= ranks for step in left[start:stop]) <= 1
            start = stop
        if steps is None:
            assert samplers[0].step == len(planned)
            assert start == len(planned) or (not taken and len(list(chain(*chain(*left[start:])))) < ranks)


@pytest.mark.parametrize(("sampler", "options"), MODES)
def test_ranks_on_either_side_of_a_takedown_stay_in_step(mixed, sampler, options):
    stored, make = mixed.open(), partial(sampler, **options)
    (early, _), (_, late) = job(stored, make, 2), job(without(stored, [7]), make, 2)
    assert len(list(early)) == len(list(late))
    assert early.state_dict() == late.state_dict()
    served = [row for _, shares in run(job(late.dataset, make, 2)) for row in chain(*shares)]
    assert late.report().rows == len(served)


def test_steps_that_are_joined_under_a_budget_keep_like_lengths_together(mixed):
    stored, make = mixed.open(), partial(BatchSampler, max_frames=300)
    lengths = stored.view.frames()
    for _, shares in run(job(stored, make, 3)):
        gone = [row for row, _ in list(chain(*shares))[2:]]
        for _, joined in run(job(without(stored, gone), make, 3)):
            assert max(len(share) * max(lengths[row] for row, _ in share) for share in joined) <= 2 * 300


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_state_of_a_released_version_resumes_without_the_rows(request, case):
    stored = sampler_of(case, request.getfixturevalue(case.get("site", "mixed")))
    planned = np.array(flat(case["steps"])).reshape(-1, 2)
    gone = flat(case["steps"][0])[0]
    dataset = without(stored.dataset, [stored.dataset.view.in_split(gone)])
    sampler = type(stored)(dataset, **case["options"])
    state = case["state"] | {"contents": stored.state_dict()["contents"]}
    sampler.load_state_dict(state, reweight=case.get("reweight", False))
    served = np.array(flat(next_steps(sampler, len(case["steps"])))).reshape(-1, 2)
    served[:, 0] += served[:, 0] >= gone
    assert {*map(tuple, planned[planned[:, 0] != gone])} <= {*map(tuple, served)}
    assert gone not in served[:, 0]


def test_too_few_rows_for_the_ranks_is_refused(old):
    with pytest.raises(ValueError, match="Takedowns have left 1 rows"):
        BatchSampler(old.open(release=1).filter(artist="b"), 2, world_size=2)
