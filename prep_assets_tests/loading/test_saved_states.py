"""A state that a released version saved resumes with the same rows in the same steps. Never rewrite a case."""

import json
from itertools import chain, islice

import pytest

from prep_assets import loading
from prep_assets_tests.support.site import GOLDEN, byte_ids

CASES = json.loads((GOLDEN / "sampler_orders.json").read_text())
"""Commit 364d90b wrote the first four, and 4c91850 the others, from the rows of these fixtures."""


def sampler_of(case, site):
    rows = site.open(tokenizer=byte_ids, **case.get("read", {})).filter(**case.get("filter", {}))
    return getattr(loading, case.get("sampler", "BatchSampler"))(rows, **case["options"])


def plain(indices):
    return list(map(plain, indices)) if isinstance(indices, list) else [int(indices), indices.epoch]


def next_steps(sampler, count):
    return plain(list(islice(chain.from_iterable([sampler] * count), count)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_orders_and_states_keep_their_meaning(request, case):
    sampler = sampler_of(case, request.getfixturevalue(case.get("site", "mixed")))
    # Only the hash of a release depends on the store's format.
    state = case["state"] | {"contents": sampler.state_dict()["contents"]}
    sampler.load_state_dict(state, reweight=case.get("reweight", False))
    assert case.get("reweight") or sampler.state_dict() == state
    assert next_steps(sampler, len(case["steps"])) == case["steps"]
