"""A worker computes one item while its others wait."""

import os
import threading
import time
from functools import partial

import pytest

from prep_assets.backends.overlap import MOST_AT_ONCE, aside
from prep_assets.backends.processes import unordered_map
from prep_assets_tests.support.servers import wait_for

each_count = pytest.mark.parametrize("workers", [1, 2])


def results(function, items, workers, share):
    return dict(unordered_map(function, items, workers, lambda item: "killed", lambda item: share))


def meets_the_others(file):
    file.touch()
    yield from aside(partial(wait_for, lambda: len(list(file.parent.iterdir())) == 4, "the others", 20))
    return threading.current_thread() is threading.main_thread()


@each_count
def test_items_wait_together_and_compute_in_the_main_thread(tmp_path, workers):
    files = [tmp_path / name for name in "abcd"]
    assert results(meets_the_others, files, workers, workers / 4) == dict.fromkeys(files, True)


_begun = set()


def counts_its_company(item):
    _begun.add(item)
    yield from aside(partial(time.sleep, 0.05))
    count = len(_begun)
    _begun.remove(item)
    return count


@each_count
@pytest.mark.parametrize(("share", "most"), [(1, 1), (0.4, 3), (0, MOST_AT_ONCE)])
def test_a_worker_holds_no_more_than_the_shares_allow(workers, share, most):
    found = results(counts_its_company, range(3 * most * workers), workers, share)
    assert len(found) == 3 * most * workers
    assert max(found.values()) <= most


def divides(number):
    try:
        return (yield from aside(lambda: 6 // number))
    except ZeroDivisionError:
        return "caught"


@each_count
@pytest.mark.parametrize("share", [1, 0.25])
def test_the_error_of_a_wait_is_raised_where_it_was_asked_for(workers, share):
    assert results(divides, range(4), workers, share) == {0: "caught", 1: 6, 2: 3, 3: 2}


def dies_if_three(number):
    yield from aside(partial(time.sleep, 0.1 if number == 3 else 0.3))
    return os._exit(9) if number == 3 else number


def test_a_death_costs_none_of_the_items_that_its_worker_also_held():
    assert results(dies_if_three, range(6), 2, 0.25) == {number: number for number in range(6)} | {3: "killed"}


def test_work_that_is_abandoned_is_cleaned_up_only_after_its_wait():
    events, is_waiting = [], threading.Event()

    def wait():
        is_waiting.set()
        time.sleep(0.2)
        events.append("waited")

    def work(item):
        if item == "interrupted":
            is_waiting.wait()
            raise KeyboardInterrupt
        try:
            yield from aside(wait)
        finally:
            events.append("cleaned up")

    with pytest.raises(KeyboardInterrupt):
        results(work, ["waiting", "interrupted"], 1, 0.5)
    assert events == ["waited", "cleaned up"]
