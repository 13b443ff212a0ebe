"""Trains a tiny next-token model on the demo's `music` release, on two CPU ranks with loader workers.

    python examples/train.py demo/store
    python examples/train.py demo/store --out resumed --resume run/step=20.ckpt

Each rank logs a checksum of every batch, which shows that the resumed run sees the batches that the first one did.
"""

import argparse
import json
import zlib
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from prep_assets.loading.lightning import DataModule

VOCABULARY = 4001  # The semantic stream's tokens, and its pad token, which ends a row.
CONTEXT = 256


class NextToken(lightning.LightningModule):
    def __init__(self, out: Path) -> None:
        super().__init__()
        self.out = out
        self.layers = nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY))

    def loss(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        semantic, is_learned = batch["tokens"][:, :CONTEXT, 0], batch["loss_mask"][:, 1:CONTEXT, 0]
        return nn.functional.cross_entropy(self.layers(semantic[:, :-1][is_learned]), semantic[:, 1:][is_learned])

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss, checksum = self.loss(batch), zlib.crc32(batch["tokens"].numpy())
        line = {"step": self.global_step, "epoch": self.current_epoch, "batch": checksum, "loss": loss.item()}
        with (self.out / f"rank{self.global_rank}.jsonl").open("a") as log:
            print(json.dumps(line), file=log)
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        self.log("val_loss", self.loss(batch), prog_bar=True, batch_size=len(batch["tokens"]), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, default=Path("run"), help="the folder for logs and checkpoints")
    parser.add_argument("--resume", metavar="CHECKPOINT")
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        logger=False,
        callbacks=[ModelCheckpoint(given.out, "{step}", every_n_train_steps=10, save_top_k=-1)],
    )
    data = DataModule(
        given.store, "music", global_batch_size=16, seed=0, num_workers=1, read_options={"end_frame": True}
    )
    trainer.fit(NextToken(given.out), data, ckpt_path=given.resume)


if __name__ == "__main__":
    main()
