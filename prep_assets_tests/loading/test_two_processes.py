"""Jobs of two real processes, under each of three libraries."""

import numpy as np
import pytest
import torch

from prep_assets_tests.support import two_ranks
from prep_assets_tests.support.training import flat, on_two_processes, trained, utterances, weights

pytestmark = [pytest.mark.servers, pytest.mark.timeout(600), pytest.mark.filterwarnings("ignore:The run goes on")]


def together(first, second):
    assert first.keys() == second.keys()
    return {step: sorted(first[step] + second[step]) for step in first}


def after(start, steps):
    return {step: sorted(uids) for step, uids in steps.items() if step >= start}


@pytest.mark.parametrize("block_size", [200, None])
def test_a_trainer_sees_the_same_steps_and_learns_the_same_on_one_process_or_two(site, tmp_path, block_size):
    uids = utterances(site, 21).uids()  # Without blocks, the last step has one row for two processes.
    utterances(site, 3, part=1)
    alone = trained(flat(site.store, release=1), tmp_path / "one", block_size=block_size, per_device_train_batch_size=4)
    epoch, loss = len(alone.steps) // 2, alone.evaluate()["eval_loss"]
    runs = {
        "whole": {"releases": [1, 2]},
        "within": {"resume": tmp_path / f"one/checkpoint-{epoch + 1}", "releases": [2, 2]},
        "at the end": {"resume": tmp_path / f"one/checkpoint-{epoch}", "per_device_train_batch_size": 4},
        "accumulating": {"resume": tmp_path / "whole/checkpoint-1", "per_device_train_batch_size": 1},
    }
    runs = {name: options | {"folder": tmp_path / name, "block_size": block_size} for name, options in runs.items()}
    first, second = on_two_processes(two_ranks.under_trainer, tmp_path / "job", site.store.path, runs)

    for number in range(2):
        assert sorted(uid for step in range(epoch) for uid in alone.steps[number * epoch + step]) == uids
    labels = np.concatenate([row["labels"] for row in flat(site.store, release=1)])
    for name, start in zip(runs, (0, epoch + 1, epoch, 1), strict=True):
        assert together(first[name][0], second[name][0]) == after(start, alone.steps), name
        torch.testing.assert_close(first[name][1], weights(alone), atol=1e-4, rtol=0)
        assert first[name][2]["eval_loss"] == pytest.approx(loss, abs=1e-4)
        predicted = first[name][3].label_ids
        assert first[name][2]["eval_ends"] == len(uids)
        assert block_size or (len(predicted) == len(uids) and (predicted[predicted >= 0] == labels[labels >= 0]).all())
    for start in (epoch - 1, epoch):
        checkpoint = tmp_path / f"whole/checkpoint-{start}"
        back = trained(flat(site.store), tmp_path / "back", checkpoint, block_size=block_size)
        assert after(0, back.steps) == after(start, alone.steps)
        torch.testing.assert_close(weights(back), weights(alone), atol=1e-4, rtol=0)


def test_a_trainers_process_that_opened_before_a_takedown_opens_again(site, tmp_path):
    gone, *left = utterances(site, 9).uids()
    steps = together(*on_two_processes(two_ranks.across_a_takedown, tmp_path / "job", site.folder / "store", gone))
    assert sorted(uid for uids in steps.values() for uid in uids) == left


def test_processes_that_find_different_checkpoints_all_refuse(site, tmp_path):
    for said in on_two_processes(two_ranks.without_a_shared_disk, tmp_path / "job", utterances(site, 9).store.path):
        assert "different checkpoints: checkpoint-1, none" in said


@pytest.mark.parametrize("library", ["Accelerate", "Lightning"])
def test_every_row_comes_once_an_epoch_or_the_loader_is_refused(site, tmp_path, library):
    uids = utterances(site, 21).uids()
    job = getattr(two_ranks, f"under_{library.lower()}")
    first, second = on_two_processes(job, tmp_path / "job", site.store.path)
    for name in ("blocks", "rows"):
        assert [sorted(ours + theirs) for ours, theirs in zip(first[name], second[name], strict=True)] == [uids] * 2
        assert first[name][0] != first[name][1]
    for rank in (first, second):
        assert f"{library} would divide this BatchSampler's batches" in rank["divided twice"]
        assert "each of the 2 processes would get every row" in rank["no rank"]
        if library == "Accelerate":
            assert "Accelerate would divide" in first["dispatched"]
            assert sorted(rank["all on each"][0]) == rank["in order on each"][0] == uids
