import shutil
from itertools import chain
from pathlib import Path

import pytest
import torch
import transformers

from prep_assets import PrepError
from prep_assets.loading import BlockSampler
from prep_assets.loading.huggingface import Trainer
from prep_assets.loading.torch import Loader
from prep_assets_tests.support.site import Site, byte_ids
from prep_assets_tests.support.training import Recording, arguments, flat, tiny, trained, utterances, weights


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    return utterances(Site(tmp_path_factory.mktemp("talks")), 13)


@pytest.fixture(scope="module")
def rows(talks):
    return flat(talks.store)


def after(start, steps):
    return {step: uids for step, uids in steps.items() if step >= start}


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gpt2"},  # It has dropout.
        {"block_size": None, "gradient_accumulation_steps": 3},
        {"per_device_train_batch_size": 4, "dataloader_num_workers": 1, "dataloader_persistent_workers": True},
    ],
)
def test_it_sees_every_row_once_an_epoch_and_resumes_at_every_step(talks, rows, tmp_path, options):
    whole = trained(rows, tmp_path / "whole", **options)
    epoch = len(whole.steps) // 2
    first, second = (list(chain(*(whole.steps[start + step] for step in range(epoch)))) for start in (0, epoch))
    assert sorted(first) == sorted(second) == talks.uids() and first != second
    for step in range(1, 2 * epoch + 1):
        resumed = trained(rows, tmp_path / "resumed", tmp_path / f"whole/checkpoint-{step}", **options)
        assert resumed.steps == after(step, whole.steps)
        assert torch.equal(weights(resumed), weights(whole))


def test_resuming_starts_anew_without_a_checkpoint_passes_over_a_broken_one_and_adds_nothing_at_the_end(rows, tmp_path):
    whole = trained(rows, tmp_path, True, max_steps=2)
    assert list(whole.steps) == [0, 1] and whole.state.epoch < 1
    for damage in (Path.unlink, lambda file: file.write_text('{"epo')):
        damage(tmp_path / "checkpoint-2/trainer_state.json")
        assert trained(rows, tmp_path, True, max_steps=2).steps == after(1, whole.steps)
    assert trained(rows, tmp_path, True, max_steps=2).steps == {}


def test_a_resumed_run_keeps_its_steps_under_another_batch_size_and_the_memory_that_it_asks_for(rows, tmp_path):
    whole = trained(rows, tmp_path / "whole", per_device_train_batch_size=3)
    with pytest.warns(UserWarning, match="total batch size of 3, not 2, by `gradient_accumulation_steps=2`"):
        resumed = trained(rows, tmp_path / "resumed", tmp_path / "whole/checkpoint-1")
    assert resumed.steps == after(1, whole.steps) and resumed.args.gradient_accumulation_steps == 1
    assert (whole.shapes, resumed.shapes) == ({(3, 200)}, {(1, 200), (2, 200)})
    torch.testing.assert_close(weights(resumed), weights(whole))


def test_a_run_resumes_on_its_own_release_unless_it_is_told_not_to(site, tmp_path):
    def view():
        return flat(site.store).filter(duration=(1.1, None))

    utterances(site, 9)
    whole = trained(view(), tmp_path / "whole")
    utterances(site, 4, part=1)
    with pytest.warns(UserWarning, match="goes on with release 1 of 'music'"):
        resumed = trained(view(), tmp_path / "resumed", tmp_path / "whole/checkpoint-1")
    assert resumed.steps == after(1, whole.steps) and resumed.eval_dataset.release == 1
    newer = trained(view(), tmp_path / "newer", tmp_path / "whole/checkpoint-1", ignore_data_skip=True)
    assert any(uid.startswith("u1") for uid in chain(*newer.steps.values())) and newer.args.ignore_data_skip
    assert trained(view(), tmp_path / "again", tmp_path / "newer/checkpoint-2").steps == after(2, newer.steps)


@pytest.mark.filterwarnings("ignore:.*were taken down")
@pytest.mark.parametrize("block_size", [200, None])
def test_a_takedown_that_empties_a_step_moves_no_other_row(site, tmp_path, block_size):
    options = {"block_size": block_size, "per_device_train_batch_size": 1, "logging_nan_inf_filter": False}
    whole = trained(flat(utterances(site, 7).store), tmp_path / "whole", **options)
    gone = whole.steps[len(whole.steps) // 2 - 1]
    site.run("takedown", *gone, "-j", 1)
    left = {step: [uid for uid in uids if uid not in gone] for step, uids in whole.steps.items()}
    resumed = trained(flat(site.store, release=1), tmp_path / "resumed", tmp_path / "whole/checkpoint-1", **options)
    assert resumed.steps == after(1, left)
    assert weights(resumed).isfinite().all() and 0 < resumed.state.log_history[-1]["train_loss"] < 10
    resumed.args.per_device_eval_batch_size, resumed.block_size = 1, None
    assert 0 < resumed.evaluate()["eval_loss"] < 10


@pytest.mark.parametrize(
    ("block_size", "options"), [(200, {}), (None, {}), (500, {"average_tokens_across_devices": False})]
)
def test_the_evaluation_loss_is_the_mean_over_all_labels_however_rows_are_batched(rows, tmp_path, block_size, options):
    model, held_out = tiny("llama", rows.vocab_size), {"all": rows, "few": rows[:3]}
    given = arguments(tmp_path, per_device_eval_batch_size=3, **options)
    found = Trainer(model, given, eval_dataset=held_out, block_size=block_size).evaluate()
    for name, part in held_out.items():
        batch = {key: torch.tensor(part.batch(range(len(part)))[key]) for key in ("input_ids", "labels")}
        assert found[f"eval_{name}_loss"] == pytest.approx(model(**batch).loss.item(), rel=1e-5)


def test_the_order_follows_the_arguments_and_sampling(talks, rows, tmp_path):
    def order(sampling=None, **options):
        given = arguments(tmp_path, num_train_epochs=1, save_strategy="no", **options)
        trainer = Recording(tiny("llama", rows.vocab_size), given, train_dataset=rows, sampling=sampling)
        trainer.train()
        return list(chain(*trainer.steps.values()))

    assert order(seed=1) == order(data_seed=1) != order()
    assert order(train_sampling_strategy="sequential", dataloader_drop_last=True) == talks.uids()[:12]
    only = {uid: int(uid < "u0-03") for uid in talks.uids()}
    assert sorted(order({"mix_by": "uid", "weights": only})) == talks.uids()[:3]


def test_blocks_stay_one_sequence_for_flash_attention_alone(rows, tmp_path):
    model = tiny("llama", rows.vocab_size)
    trainer = Trainer(model, arguments(tmp_path), train_dataset=rows, block_size=200)
    assert next(iter(trainer.get_train_dataloader()))["input_ids"].shape == (2, 200)
    model.config._attn_implementation = "flash_attention_2"
    assert next(iter(trainer.get_train_dataloader()))["input_ids"].shape == (1, 400)


@pytest.mark.parametrize("family", ["bloom", "lfm2"])
def test_a_model_that_would_mix_packed_rows_is_refused_and_trains_on_padded_ones(rows, tmp_path, family):
    with pytest.raises(PrepError, match=r"a packed row would see the rows before it. Leave out `block_size`"):
        trained(rows, tmp_path, family=family)
    assert len(trained(rows, tmp_path, family=family, block_size=None, max_steps=1).steps) == 1


def test_the_check_for_leaks_holds_in_inference_mode_and_stops_no_model_that_it_cannot_run(rows, tmp_path):
    def evaluated(model):
        with torch.inference_mode():
            return Trainer(model, arguments(tmp_path), eval_dataset=rows, block_size=200).evaluate()["eval_loss"]

    with pytest.raises(PrepError, match="would see the rows before it"):
        evaluated(tiny("bloom", rows.vocab_size))
    model = tiny("llama", rows.vocab_size)
    expected = evaluated(model)
    model.model.norm.register_forward_hook(lambda _layer, _inputs, output: output.detach())
    with pytest.warns(UserWarning, match="could not be checked"):
        assert evaluated(model) == pytest.approx(expected)


def test_a_model_of_ones_own_that_takes_no_other_keywords_gets_batches_without_rows(talks, tmp_path):
    class Own(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner, self.config = inner, inner.config

        def forward(self, input_ids, labels, position_ids, use_cache):
            return self.inner(input_ids, labels=labels, position_ids=position_ids, use_cache=use_cache)

    rows = talks.open(tokenizer=byte_ids, audio_offset=256)[:3]
    given = arguments(tmp_path, gradient_accumulation_steps=4, save_strategy="no")
    trainer = Trainer(Own(tiny("llama", rows.vocab_size)), given, train_dataset=rows, block_size=200)
    assert trainer.train().global_step == 2 and weights(trainer).isfinite().all()


def test_evaluation_gathers_an_output_that_is_one_number(rows, tmp_path):
    metrics = {
        "preprocess_logits_for_metrics": lambda logits, labels: (labels == rows.end_id).sum(),
        "compute_metrics": lambda found: {"ends": found.predictions.sum()},
    }
    trainer = Trainer(tiny("llama", rows.vocab_size), arguments(tmp_path), eval_dataset=rows, **metrics)
    assert trainer.evaluate()["eval_ends"] == len(rows)


def test_a_run_that_ended_an_epoch_early_is_not_resumed_at_the_wrong_place(rows, tmp_path):
    class Impatient(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 1

    Trainer(tiny("llama", rows.vocab_size), arguments(tmp_path), train_dataset=rows, callbacks=[Impatient]).train()
    with pytest.raises(PrepError, match="ended an epoch early"):
        trained(rows, tmp_path, tmp_path / "checkpoint-2", block_size=None)


def test_mistakes_are_named(talks, rows, tmp_path):
    model, given = tiny("llama", rows.vocab_size), arguments(tmp_path)
    trained(rows, tmp_path, max_steps=1)
    shifted = talks.open(tokenizer=byte_ids, audio_offset=200)
    theirs = shutil.copytree(tmp_path / "checkpoint-1", tmp_path / "theirs", ignore=lambda *_: ["sampler_state.json"])
    for attempt, message in [
        (lambda: Trainer(tiny("llama", 256), given, train_dataset=rows), "has 256 ids.* needs 275.*resize_token"),
        (lambda: Trainer(model, given, train_dataset=talks.open()), "`audio_offset=len"),
        (lambda: Trainer(model, given, eval_dataset=[1]), "what `open_dataset` returns, not list"),
        (lambda: Trainer(model, given).train(), "As `train_dataset`, give"),
        (lambda: Trainer(model, given, sampling={"wieghts": {}}), "Did you mean 'weights'"),
        (lambda: Trainer(model, arguments(tmp_path, train_sampling_strategy="group_by_length")), "has no strategy"),
        (lambda: trained(rows, tmp_path, tmp_path / "absent"), "There is no checkpoint at"),
        (lambda: Trainer(model, given, train_dataset=shifted, block_size=200).train(True), "audio_offset=256, not 200"),
        (lambda: Trainer(model, given, list, rows), "no `data_collator` would be called"),
        (lambda: Trainer(model, given, data_collator=list), "no `data_collator` would be called"),
        (lambda: trained(rows, tmp_path, True, block_size=300), "block_size=200, not 300.*`ignore_data_skip=True`"),
        (lambda: trained(rows, tmp_path, theirs), "does not say which rows.*`ignore_data_skip=True`"),
    ]:
        with pytest.raises(PrepError, match=message):
            attempt()


def test_a_loader_in_their_trainer_resumes_after_an_epoch_and_is_otherwise_refused_by_name(rows, tmp_path):
    class Theirs(transformers.Trainer):
        def get_train_dataloader(self):
            return Loader(BlockSampler(rows, 200, 2, drop_last=False))

        def training_step(self, model, inputs, *others):
            seen.append(inputs["uids"])
            return super().training_step(model, inputs, *others)

    def train(step=None, trainer=Theirs, **options):
        checkpoint = step and str(tmp_path / f"checkpoint-{step}")
        trainer(tiny("llama", rows.vocab_size), arguments(tmp_path), **options).train(checkpoint)

    seen = []
    train()
    epoch = len(seen) // 2
    train(epoch)
    assert seen[2 * epoch :] == seen[epoch : 2 * epoch] != seen[:epoch]
    with pytest.raises(PrepError, match=r"Use `prep_assets.loading.huggingface.Trainer`"):
        train(1)
    with pytest.raises(PrepError, match="is no `train_dataset`"):
        train(trainer=transformers.Trainer, train_dataset=Loader(BlockSampler(rows, 200, 2)))
