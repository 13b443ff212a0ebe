"""Trains a tiny Llama to speak, on a release of recordings with transcripts, and has it say a sentence.

    python examples/train_speech.py store talks "Welcome to the program." --steps 300

Run it again with more steps, or after it was stopped, and it goes on from its last checkpoint. So does `torchrun`.
"""

import argparse

import soundfile
import torch
from transformers import ByT5Tokenizer, LlamaConfig, LlamaForCausalLM, TrainingArguments, set_seed

from prep_assets import open_dataset
from prep_assets.loading.huggingface import Trainer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("store", "dataset", "sentence"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--block-size", type=int, default=2048, help="ids in a block; longer rows are left out")
    parser.add_argument("--out", default="run", help="the folder for checkpoints and speech.wav")
    given = parser.parse_args()

    tokenizer = ByT5Tokenizer()  # Bytes, so there is nothing to download.
    ds = open_dataset(given.store, given.dataset, tokenizer=tokenizer, audio_offset=len(tokenizer))
    set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=ds.vocab_size, pad_token_id=ds.pad_id, **sizes))

    settings = {"per_device_train_batch_size": 1, "learning_rate": 3e-3, "logging_steps": 20, "save_steps": 100}
    args = TrainingArguments(given.out, max_steps=given.steps, use_cpu=not torch.cuda.is_available(), **settings)
    trainer = Trainer(model, args, train_dataset=ds, block_size=given.block_size)
    trainer.train(resume_from_checkpoint=True)

    if trainer.is_world_process_zero():
        start = torch.tensor([ds.start_ids({"text": given.sentence})], device=model.device)
        valid = {"eos_token_id": ds.end_id, "prefix_allowed_tokens_fn": lambda _, ids: ds.next_ids(ids)}
        ids = model.eval().generate(start, max_length=given.block_size, use_cache=True, **valid)[0]
        samples, rate = ds.decode(ds.unflatten(ids))
        soundfile.write(f"{given.out}/speech.wav", samples, rate)
        print(f"Wrote {len(samples) / rate:.2f} s to {given.out}/speech.wav")
