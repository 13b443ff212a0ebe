"""Tiny models of `transformers`, a trainer that records its rows, and a way to run a function on two processes."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from prep_assets import open_dataset
from prep_assets.loading.huggingface import Trainer
from prep_assets_tests.support.site import byte_ids, track

OFFSET = 256
_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}


def tiny(family, vocab_size, **options):
    torch.manual_seed(0)
    sizes = _SIZES | {"num_hidden_layers": 2, "initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2}
    sizes |= {"full_attn_idxs": [1]} if family == "lfm2" else {}  # Its other layer is a convolution.
    config = transformers.AutoConfig.for_model(family, vocab_size=vocab_size, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, **options)


def utterances(site, count, part=0):
    """Add rows of 25 to 39 frames with text, in two codebooks of 8 tokens, and build."""
    streams = [{"name": name, "codebooks": 1, "size": 8} for name in ("semantic", "coarse")]
    site.tokens(parts=0, layout={"streams": streams, "row_frames": 64, "rate_hz": 25})
    frames = {f"u{part}-{n:02d}": 25 + n * 7 % 15 for n in range(count)}
    site.land(part, {uid: [array[:, :1] % 8 for array in track(uid, length)] for uid, length in frames.items()})
    site.describe({uid: {"text": f"say {uid}"} for uid in frames})
    site.build()
    return site


def flat(store, **options):
    return open_dataset(str(store), "music", tokenizer=byte_ids, audio_offset=OFFSET, provenance=True, **options)


class Recording(Trainer):
    """`steps` has the uids that this process trained on at each step, and `shapes` those of its batches."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.steps, self.shapes = {}, set()

    def training_step(self, model, inputs, *arguments):
        self.steps.setdefault(self.state.global_step, []).extend(inputs["uids"])
        self.shapes.add(tuple(inputs["input_ids"].shape))
        return super().training_step(model, inputs, *arguments)


def arguments(folder, **options):
    usual = {"use_cpu": True, "disable_tqdm": True, "save_steps": 1, "num_train_epochs": 2, "logging_strategy": "no"}
    learning = {"per_device_train_batch_size": 2, "optim": "sgd", "learning_rate": 0.5}
    return transformers.TrainingArguments(str(folder), **usual | learning | options)


def trained(rows, folder, resume=None, *, block_size=200, family="llama", **options):
    model, given = tiny(family, rows.vocab_size), arguments(folder, **options)
    trainer = Recording(model, given, train_dataset=rows, eval_dataset=rows, block_size=block_size)
    trainer.train(resume_from_checkpoint=str(resume) if isinstance(resume, Path) else resume)
    return trainer


def weights(trainer):
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()


def on_two_processes(function, folder, *values):
    """Return what `function(*values)` gives on each rank of a real job. It must be defined in `support`."""
    folder.mkdir()
    (folder / "call").write_bytes(pickle.dumps((function, values)))
    job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]])
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9", "PYTHONPATH": path}
    command, shared = [sys.executable, "-m", __name__], os.environ | job
    ranks = [subprocess.Popen(command, cwd=folder, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [pickle.loads((folder / f"result{rank}").read_bytes()) for rank in range(2)]


if __name__ == "__main__":
    number = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{Path.cwd()}/meeting", rank=number, world_size=2)
    called, given = pickle.loads(Path("call").read_bytes())
    Path(f"result{number}").write_bytes(pickle.dumps(called(*given)))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
