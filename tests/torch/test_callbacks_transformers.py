import math

import pytest
import torch
from networks import TOKENS, Y

from fitdoctor import diagnose_logs
from fitdoctor.torch import TrainingWarning, checkup

transformers = pytest.importorskip("transformers")
from fitdoctor.torch.transformers import WatchCallback  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore", "error::fitdoctor.torch.TrainingWarning")
ROWS = [{"input_ids": tokens, "labels": label} for tokens, label in zip(TOKENS, Y, strict=True)]


def bert():
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=17,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        num_labels=10,
    )
    return transformers.BertForSequenceClassification(config)


class Meddling(transformers.Trainer):
    factor, clears = 1, False

    def compute_loss(self, model, inputs, *args, **kwargs):
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        return self.factor * loss if model.training and self.state.global_step == 8 else loss

    def training_step(self, model, *args, **kwargs):
        loss = super().training_step(model, *args, **kwargs)
        if self.clears:
            model.zero_grad()
        return loss


@pytest.fixture
def reported(tmp_path):
    def run(batch=32, factor=1, clears=False, resume=None, validation=ROWS[:8], **options):
        defaults = {"max_steps": 16, "save_strategy": "no", "learning_rate": 1e-2}
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=32 // batch,
            eval_strategy="epoch",
            logging_steps=2,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
            **defaults | options,
        )
        callback = WatchCallback()
        trainer = Meddling(
            bert(), arguments, train_dataset=ROWS, eval_dataset=validation, callbacks=[callback]
        )
        trainer.factor, trainer.clears = factor, clears
        trainer.train(resume)
        trainer.evaluate()
        return callback.report()

    return run


def test_accumulation_changes_no_verdict(reported):
    mislabelled = [row | {"labels": (row["labels"] + 1) % 10} for row in ROWS[:8]]
    for batch in 32, 8:
        with pytest.warns(TrainingWarning, match="overfit"):
            report = reported(batch, validation=mislabelled, max_steps=30)
        assert (report.verdict, report.history.steps) == ("overfit", list(range(2, 31, 2)))
        assert report.evidence.flow.steps == [1, 4, 16]


@pytest.mark.parametrize("batch", [32, 8])
@pytest.mark.parametrize("factor, code", [(1000, "exploding-gradients"), (math.nan, "diverged")])
def test_trouble_is_seen_through_clipping_and_the_nan_filter(reported, batch, factor, code):
    with pytest.warns(TrainingWarning, match=f"step 9: {code}"):
        report = reported(batch, factor, max_steps=12)
    assert report.findings[0].code == code
    assert code != "diverged" or report.verdict == "unstable"


def test_unreadable_gradients_are_not_measured(reported):
    evidence = reported(clears=True, max_steps=4).evidence
    assert evidence.flow is None and "not measured" in evidence.run.notes[-1]


def test_a_resumed_run_with_two_validation_sets(reported):
    sets = {"a": ROWS[:8], "b": ROWS[8:16]}
    reported(validation=sets, max_steps=4, save_strategy="epoch")
    evidence = reported(validation=sets, max_steps=8, resume=True).evidence
    assert (evidence.history.steps, evidence.flow.steps) == ([2, 4, 6, 8], [5])
    assert evidence.run.series["validation"] == "eval_a_loss"


def test_the_callback_and_the_log_take_the_same_validation_set(reported, tmp_path):
    sets = {"train": ROWS[:8], "test": ROWS[8:16], "dev": ROWS[16:24]}
    watched = reported(validation=sets, max_steps=4, save_strategy="epoch")
    (logged,) = diagnose_logs(tmp_path)
    for report in watched, logged:
        assert report.evidence.run.series == {"train": "loss", "validation": "eval_dev_loss"}
    assert watched.history.validation == pytest.approx(logged.history.validation)


@pytest.mark.parametrize("trains_embeddings", [True, False])
def test_faint_queries_and_keys_are_not_vanishing_gradients(trains_embeddings):
    model, batch = bert(), {"input_ids": TOKENS, "labels": Y}
    model.bert.embeddings.requires_grad_(trains_embeddings)
    report = checkup(model, batch, torch.nn.CrossEntropyLoss())
    assert not report.findings and all(layer.gradient for layer in report.evidence.layers[4:])
