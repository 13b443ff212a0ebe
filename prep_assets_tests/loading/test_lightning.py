import pickle
from collections import Counter
from functools import partial
from itertools import chain
from types import SimpleNamespace

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from prep_assets import PrepError
from prep_assets.loading import BatchSampler
from prep_assets.loading.lightning import DataModule
from prep_assets.loading.torch import Loader
from prep_assets_tests.support.site import byte_ids, track

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Recorder(lightning.LightningModule):
    def __init__(self, counts_steps):
        super().__init__()
        self.weight, self.counts_steps, self.seen = torch.nn.Parameter(torch.ones(1)), counts_steps, []

    def training_step(self, batch):
        self.seen.append(batch["rows"].tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        if self.counts_steps:  # As a learning rate schedule does. Lightning then makes its loader before restoring.
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)


class RestoringLate(lightning.pytorch.strategies.SingleDeviceStrategy):
    """Restores a checkpoint after it has made the optimizers, as FSDP, DeepSpeed and tensor parallelism do."""

    restore_checkpoint_after_setup = True


def fit(site, name, resume=None, *, counts_steps=False, reload=0, late=False, **options):
    """Train for 3 epochs with a checkpoint at each step and each epoch's end, and return the batches."""
    model, folder = Recorder(counts_steps), site.folder / name
    lightning.Trainer(
        accelerator="cpu",
        strategy=RestoringLate() if late else "auto",
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        reload_dataloaders_every_n_epochs=reload,
        callbacks=[
            ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(folder, "{epoch}", save_on_train_epoch_end=True, save_top_k=-1),
        ],
    ).fit(
        model,
        DataModule(str(site.store), "music", read_options={"provenance": True}, **options),
        ckpt_path=resume and site.folder / f"{resume}.ckpt",
    )
    return model.seen


@pytest.fixture
def two_bundles(site):
    """12 `covers` and then 12 `songs`."""
    site.tokens(6, 2, bundle="covers").tokens(6, 2).build()
    return site


def test_a_run_resumes_on_its_own_release_after_a_newer_one(two_bundles):
    site, run = two_bundles, partial(fit, two_bundles, global_batch_size=4)
    whole = run("whole")
    site.land(6, {"new": track("new")})
    site.build()
    assert site.open().release == 2
    assert run("a", "whole/step=8") == run("b", "whole/step=8", counts_steps=True) == whole[8:]
    assert run("c", "whole/epoch=0") == run("d", "whole/step=6") == whole[6:]
    with pytest.raises(ValueError, match=r"release 1 of 'music'.*release 2 of 'music'"):
        run("e", "whole/step=8", release=2)


@pytest.mark.parametrize("size", [{"global_batch_size": 4}, {"global_batch_size": 2, "block_size": 400}])
def test_a_loader_made_before_the_checkpoint_is_restored_gives_way_to_one_of_its_release(two_bundles, size):
    site, run = two_bundles, partial(fit, two_bundles, **size)
    whole = run("whole")
    site.land(6, {uid: track(uid) for uid in "abcdefgh"})
    site.build()
    assert run("a", "whole/epoch=0", counts_steps=True, late=True) == whole[len(whole) // 3 :]
    assert run("b", "whole/step=2", counts_steps=True, late=True) == whole[2:]


@pytest.mark.parametrize(
    ("size", "checkpoint", "options"),
    [
        ({"global_batch_size": 4}, "step=2", {}),
        ({"global_batch_size": 4}, "epoch=0", {"reload": 1}),
        ({"max_frames": 900}, "step=2", {"counts_steps": True}),
        (
            {"global_batch_size": 5, "block_size": 400, "drop_last": False},
            "step=2",
            {"counts_steps": True, "late": True},
        ),
    ],
)
def test_a_run_resumes_under_new_weights_with_no_row_repeated_early(two_bundles, size, checkpoint, options):
    run = partial(fit, two_bundles, mix_by="bundle", **size, **options)
    before = run("first", weights={"songs": 1, "covers": 3})[: 2 if checkpoint == "step=2" else 6]
    new = {"weights": {"songs": 3, "covers": 1}}
    after = run("second", f"first/{checkpoint}", reweight=True, **new)
    for source in (range(12), range(12, 24)):
        drawn = [row for row in chain(*before, *after) if row in source]
        assert len(drawn) > 12 and all(
            set(Counter(drawn[n : n + 12]).values()) == {1} for n in range(0, len(drawn), 12)
        )
    assert sum(row >= 12 for row in chain(*after)) / sum(map(len, after)) == pytest.approx(0.75, abs=0.07)
    assert run("third", f"second/step={len(before) + 1}", **new) == after[1:]
    last_epoch = run("fourth", "second/epoch=1", **new)
    assert last_epoch and last_epoch == after[-len(last_epoch) :]


def test_new_weights_without_reweight_are_never_taken_silently(two_bundles):
    run = partial(fit, two_bundles, mix_by="bundle", global_batch_size=12)
    run("first", temperature=1)
    with pytest.raises(ValueError, match="`reweight=True`"):
        run("a", "first/step=1", temperature=2)
    with pytest.warns(UserWarning, match="rows may repeat early"):
        assert len(run("b", "first/epoch=1", temperature=2)) == 2


def placed(site, rank, ranks, **options):
    """A data module on one process of a run in which every data-parallel rank has two."""
    data = DataModule(str(site.store), "music", release=1, read_options={"provenance": True}, **options)
    data.setup("fit")
    data.trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", logger=False)
    mesh = SimpleNamespace(size=lambda: ranks, get_local_rank=lambda: rank)
    data.trainer._accelerator_connector.strategy = strategy = lightning.pytorch.strategies.ModelParallelStrategy()
    strategy._device_mesh = {"data_parallel": mesh}
    return data


def test_ranks_are_those_of_data_parallelism(mixed):
    loader = placed(mixed, 1, 2, global_batch_size=8).train_dataloader()
    assert [batch["rows"].tolist() for batch in loader] == list(BatchSampler(mixed.open(), 8, rank=1, world_size=2))


@pytest.mark.parametrize(("ranks", "size"), [(2, 30), (3, 4), (4, 1), (4, 100)])
def test_divided_validation_has_each_row_once_and_equal_steps(mixed, ranks, size):
    def batches(rank, **options):
        (loader,) = placed(mixed, rank, ranks, val_splits=["tr"], val_batch_size=size, **options).val_dataloader()
        first, second = ([batch["rows"].tolist() for batch in loader] for _ in range(2))
        assert first == second and len(first) == len(loader)
        return first

    own = [batches(rank, divide_validation=True) for rank in range(ranks)]
    assert [row for step in zip(*own, strict=True) for row in chain(*step)] == list(range(61))
    assert {len(batch) for batch in chain(*own)} <= set(range(1, max(size, 2) + 1))
    assert list(chain(*batches(1))) == list(range(61))


def test_validation_with_fewer_rows_than_ranks_is_refused(mixed):
    with pytest.raises(ValueError, match="cannot be divided among 62 ranks"):
        placed(mixed, 0, 62, val_splits=["tr"], divide_validation=True).val_dataloader()


def test_a_lambda_that_cannot_reach_a_worker_is_named(mixed):
    rows = mixed.open(tokenizer=lambda text: list(text.encode()))
    with pytest.raises(PrepError, match=r"`tokenizer` cannot be pickled.*top level of a module"):
        next(iter(Loader(BatchSampler(rows, 8), num_workers=1, multiprocessing_context="forkserver")))


def test_a_data_module_pickles_after_it_has_served(mixed):
    data = DataModule(str(mixed.store), "music", global_batch_size=8)
    data.setup("fit")
    assert len(data.train_dataloader()) == len(pickle.loads(pickle.dumps(data)).train_dataloader())


@pytest.mark.servers
def test_workers_that_start_by_forkserver_give_the_same_batches(mixed):
    rows = mixed.open(tokenizer=byte_ids, provenance=True)
    here, there = (
        Loader(BatchSampler(rows, max_frames=900), **options)
        for options in ({}, {"num_workers": 1, "multiprocessing_context": "forkserver"})
    )
    for ours, theirs in zip(here, there, strict=True):
        assert all(torch.equal(ours[key], theirs[key]) for key in ("tokens", "text", "rows"))


class Validating(Recorder):
    def training_step(self, batch):
        self.seen.append(batch["uids"])
        return self.weight.sum()

    def validation_step(self, batch):
        self.seen.append("validation")


@pytest.mark.filterwarnings("ignore:.*were taken down")
def test_a_pinned_run_resumes_without_what_was_taken_down_and_still_validates(site):
    site.tokens(2, 3).build()

    def run(name, resume=None, **options):
        model = Validating(False)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saving = ModelCheckpoint(site.folder / name, "{step}", every_n_train_steps=1, save_top_k=-1)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, num_sanity_val_steps=0, callbacks=saving, **quiet)
        options |= {"global_batch_size": 1, "val_splits": ["tr"], "read_options": {"provenance": True}}
        data = DataModule(str(site.store), "music", **options)
        trainer.fit(model, data, ckpt_path=resume and site.folder / f"{resume}.ckpt")
        return model.seen

    whole = run("whole")
    site.run("takedown", *whole[3], "-j", 1)
    resumed = run("resumed", "whole/step=2")
    assert resumed == [each for each in whole[2:] if each != whole[3]]
    assert run("again", "resumed/step=4") == resumed[2:]
    assert run("stored", "whole/step=2", allow_taken_down=True) == whole[2:]


@pytest.mark.filterwarnings("ignore:.*were taken down")
def test_a_rank_that_opened_before_a_takedown_opens_again(site):
    site.tokens(2, 3).build()

    def rank_0_says(rows):
        site.run("takedown", "songs-0-0", "-j", 1)
        return 5

    data = DataModule(str(site.store), "music", release=1, global_batch_size=2)
    data.trainer = lightning.Trainer(accelerator="cpu", logger=False)
    data.trainer.strategy.broadcast = rank_0_says
    data.setup("fit")
    assert len(data.train_data) == 5
    data.trainer.strategy.broadcast = lambda rows: 4
    with pytest.raises(PrepError, match="ranks disagree"):
        data.setup("fit")
