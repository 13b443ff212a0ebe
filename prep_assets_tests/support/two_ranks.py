"""What each of two processes does under `Trainer`, plain Accelerate and Lightning."""

import lightning
import torch
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

from prep_assets import PrepError
from prep_assets.loading import BatchSampler, BlockSampler
from prep_assets.loading.lightning import DataModule
from prep_assets.loading.torch import Loader, TorchDataset
from prep_assets_tests.support.site import byte_ids, run
from prep_assets_tests.support.training import OFFSET, flat, tiny, trained, weights


def under_trainer(store, runs):
    """`runs` gives each name the arguments of `trained`. Rank 1 opens whichever release `releases` gives it."""
    results = {}
    for name, options in runs.items():
        release = options.pop("releases", [1, 1])[torch.distributed.get_rank()]
        trainer = trained(flat(store, release=release), **options)
        trainer.args.include_for_metrics = ["inputs"]
        trainer.compute_metrics = lambda found: {"ends": (found.inputs == found.label_ids.max()).sum()}
        results[name] = trainer.steps, weights(trainer), trainer.evaluate(), trainer.predict(trainer.eval_dataset)
    return results


def across_a_takedown(store, uid):
    """It lands after rank 0 has opened the release, and before rank 1 does."""
    if is_first := torch.distributed.get_rank() == 0:
        rows = flat(store, release=1)
        run("takedown", uid, "-j", 1, "-c", store.parent)
    torch.distributed.barrier()
    return trained(rows if is_first else flat(store, release=1), "run", num_train_epochs=1).steps


def without_a_shared_disk(store):
    folder = f"node{torch.distributed.get_rank()}"
    trained(flat(store), folder, max_steps=1)
    return _outcome(lambda: trained(flat(store), folder, True))


def _outcome(attempt):
    try:
        return attempt()
    except PrepError as error:
        return str(error)


def under_accelerate(store):
    accelerator, rows = Accelerator(cpu=True), flat(store)
    own = {"rank": accelerator.process_index, "world_size": accelerator.num_processes, "drop_last": False}

    def epochs(loader):
        model = tiny("llama", rows.vocab_size)
        model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader)
        seen = [[], []]
        for uids in seen:
            for batch in loader:
                accelerator.backward(model(**batch).loss)
                optimizer.step()
                uids += batch["uids"]
        return seen

    loaders = {
        "blocks": Loader(BlockSampler(rows, 200, 4, **own)),
        "rows": Loader(BatchSampler(rows, 4, **own)),
        "all on each": Loader(BatchSampler(rows, 4, world_size=1, drop_last=False)),
        "in order on each": Loader(BatchSampler(rows, 4, shuffle=False, drop_last=False)),
        "no rank": Loader(BatchSampler(rows, 4)),
        "divided twice": DataLoader(TorchDataset(rows), batch_sampler=BatchSampler(rows, 4, **own), collate_fn=list),
    }
    found = {name: _outcome(lambda loader=loader: epochs(loader)) for name, loader in loaders.items()}
    dispatcher = prepare_data_loader(loaders["divided twice"], "cpu", put_on_device=True, dispatch_batches=True)
    return found | {"dispatched": accelerator.is_main_process and _outcome(lambda: list(dispatcher))}


class _Speaker(lightning.LightningModule):
    def __init__(self, vocab_size):
        super().__init__()
        self.model, self.seen = tiny("llama", vocab_size), [[], []]

    def training_step(self, batch):
        self.seen[self.current_epoch] += batch["uids"]
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def under_lightning(store):
    rows, rank = flat(store), torch.distributed.get_rank()

    def epochs(data):
        model, quiet = _Speaker(rows.vocab_size), {"logger": False, "enable_checkpointing": False}
        job = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "plugins": LightningEnvironment()}
        lightning.Trainer(max_epochs=2, enable_progress_bar=False, **job, **quiet).fit(model, data)
        return model.seen

    options = {"global_batch_size": 4, "drop_last": False}
    options["read_options"] = {"tokenizer": byte_ids, "audio_offset": OFFSET, "provenance": True}
    ranked = BatchSampler(rows, 4, rank=rank, world_size=2)
    given = {
        "blocks": DataModule(str(store), "music", block_size=200, **options),
        "rows": DataModule(str(store), "music", **options),
        "no rank": Loader(BatchSampler(rows, 4)),
        "divided twice": DataLoader(TorchDataset(rows), sampler=ranked, batch_size=None),
    }
    return {name: _outcome(lambda data=data: epochs(data)) for name, data in given.items()}
