"""Trains a tiny text-conditioned transformer on packed blocks of the demo's `music` release, on two CPU ranks.

    python examples/train_packed.py demo/store
    python examples/train_packed.py demo/store --out resumed --resume run/step=10.ckpt

Each rank logs a checksum of every batch, which shows that the resumed run sees the batches that the first one did.
"""

import argparse
import json
import zlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from prep_assets import open_dataset
from prep_assets.loading.lightning import DataModule

TEXT_PAD, WIDTH = 256, 16


def make_prompt(meta: dict[str, Any]) -> list[int]:
    """Give the tags and the lyrics as bytes. A track without lyrics still has a prompt."""
    return list(f"[{', '.join(meta.get('tags') or [])}] {meta.get('text') or ''}".encode()[:64])


class Transformer(nn.Module):
    """One causal layer that predicts every codebook of the next frame. A row attends to itself alone."""

    def __init__(self, pad_tokens: list[int], block_size: int) -> None:
        super().__init__()
        self.text, self.position = nn.Embedding(TEXT_PAD + 1, WIDTH), nn.Embedding(block_size, WIDTH)
        self.codebooks = nn.ModuleList(nn.Embedding(pad + 2, WIDTH) for pad in pad_tokens)  # With pad and infer.
        self.qkv, self.norm = nn.Linear(WIDTH, 3 * WIDTH), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.heads = nn.ModuleList(nn.Linear(WIDTH, pad + 1) for pad in pad_tokens)  # A pad token ends a row.

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """Return the mean loss over the rows' own tokens and their end frames."""
        tokens, loss_mask = batch["tokens"].flatten(0, 1), batch["loss_mask"].flatten(0, 1)
        hidden = self.text(batch["text"].flatten()) + self.position(batch["position_ids"].flatten())
        hidden = hidden + sum(embed(tokens[:, number]) for number, embed in enumerate(self.codebooks))
        hidden = hidden + attend(self.qkv(self.norm(hidden)), batch["cu_seqlens"])
        hidden = hidden + self.mlp(hidden)
        # A row's infer frame comes before its tokens, so shifting by one never pairs two rows.
        losses = [
            nn.functional.cross_entropy(head(hidden[:-1][is_own]), targets[is_own], reduction="none")
            for head, targets, is_own in zip(self.heads, tokens[1:].T, loss_mask[1:].T, strict=True)
        ]
        return torch.cat(losses).mean()


def attend(qkv: torch.Tensor, cu_seqlens: torch.Tensor) -> torch.Tensor:
    """Attend within each row. On a GPU, `flash_attn_varlen_func` does this in one call, given `max_seqlen` too."""
    rows = (qkv[None, None, start:stop].chunk(3, -1) for start, stop in pairwise(cu_seqlens.tolist()))
    return torch.cat([nn.functional.scaled_dot_product_attention(*row, is_causal=True)[0, 0] for row in rows])


class Training(lightning.LightningModule):
    def __init__(self, model: Transformer, out: Path) -> None:
        super().__init__()
        self.model, self.out = model, out

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = self.model(batch)
        line = {"step": self.global_step, "batch": zlib.crc32(batch["tokens"].numpy()), "loss": loss.item()}
        with (self.out / f"rank{self.global_rank}.jsonl").open("a") as log:
            print(json.dumps(line), file=log)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store")
    parser.add_argument("--out", type=Path, default=Path("run"), help="the folder for logs and checkpoints")
    parser.add_argument("--resume", metavar="CHECKPOINT")
    parser.add_argument("--block-size", type=int, default=8704)
    parser.add_argument("--steps", type=int, default=20)
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_steps=given.steps,
        logger=False,
        callbacks=[ModelCheckpoint(given.out, "{step}", every_n_train_steps=10, save_top_k=-1)],
    )
    data = DataModule(
        given.store,
        "music",
        block_size=given.block_size,
        global_batch_size=2,
        val_splits=[],
        num_workers=1,
        read_options={"delays": True, "end_frame": True, "prompt": make_prompt, "text_pad": TEXT_PAD},
    )
    model = Transformer(open_dataset(given.store, "music").layout["pad_tokens"], given.block_size)
    trainer.fit(Training(model, given.out), data, ckpt_path=given.resume)


if __name__ == "__main__":
    main()
