"""The printed edits, pasted into a script, train the model that the study trained."""

import re
import sys
from textwrap import indent

import numpy as np
import pytest

from fitdoctor.core.folds import Split
from fitdoctor.core.job import Job
from fitdoctor.execution.options import Options
from fitdoctor.running import run
from fitdoctor.torch.rebuilding import treatment
from fitdoctor.torch.rebuilding.edits import users_name

DATA = """
callbacks = []
# TOP
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
x = torch.randn(160, 6)
y = (x[:, :3] + 0.5 * x[:, 3:].abs()).argmax(1)
loader, valid = (DataLoader(TensorDataset(x[s], y[s]), 20) for s in (slice(100), slice(100, 160)))
"""
LOOP = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = {layers}([nn.Linear(6, 6)])
        # WRAP
    def forward(self, x):
        return x + self.layers[0](x).tanh()
model = nn.Sequential(Block(), Block(), nn.Linear(6, 3))
opt = torch.optim.SGD({weights}.parameters(), 0.03)
# SETUP
schedule = torch.optim.lr_scheduler.StepLR(opt, 2, 0.5)
for epoch in range(6):
    for inputs, targets in loader:
        F.cross_entropy(model(inputs), targets).backward()
        # BEFORE
        opt.step()
        # AFTER
        model.zero_grad()
    schedule.step()
    with torch.no_grad():
        [F.cross_entropy(model(inputs), targets) for inputs, targets in valid]
"""
LIGHTNING = """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    def training_step(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1])
    validation_step = training_step
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
module = Module()
# CALLBACK
lightning.Trainer(
    max_epochs=6, accelerator="cpu", logger=False, enable_checkpointing=False, callbacks=callbacks,
    enable_progress_bar=False, enable_model_summary=False, num_sanity_val_steps=0,
).fit(module, loader, valid)
model = module.net
"""
TRAINER = """
import transformers
class Net(nn.Linear):
    def forward(self, inputs, labels):
        logits = super().forward(inputs)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}
rows = [{"inputs": row, "labels": label} for row, label in zip(x, y)]
options = transformers.TrainingArguments(
    "unused", learning_rate=0.05, num_train_epochs=6, per_device_train_batch_size=20,
    eval_strategy="epoch", save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True)
model = Net(6, 3)
# CALLBACK
transformers.Trainer(model, options, None, rows[:100], rows[100:], callbacks=callbacks).train()
"""


@pytest.fixture
def studied(tmp_path, monkeypatch):
    """Gives the blocks of edits for some changes, and the weights that a study trains with them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    backends = []

    def keep(backend, *_):
        backends.append(backend)
        raise KeyboardInterrupt

    def studied(text, **changes):
        (tmp_path / "train.py").write_text(text)
        run("train.py", [], False, print, Options("quick"))
        [backend] = backends
        trainer, rows = backend.trainer, np.arange(160)
        settings = trainer.baseline.changed(changes)
        [trial] = trainer.run_together([Job(settings, Split(rows[:100], rows[100:]), 0)])
        weights = {users_name(name, 1): value for name, value in trial.model.state.items()}
        return re.split(r"\n\n(?=# )", backend.code(settings, 1, [])), weights

    monkeypatch.setattr(treatment, "study_module", keep)
    return studied


def assert_trains_alike(text, blocks, marks, weights, tolerance=1e-4):
    """Each block is pasted at the mark for the words that it holds, or else at the top."""
    for block in blocks:
        flowing = block.replace("\n# ", " ")
        mark = next((mark for words, mark in marks.items() if words in flowing), "TOP")
        text = re.sub(rf"( *)# {mark}", lambda at, b=block: f"{indent(b, at[1])}\n{at[0]}", text)
    script = {}
    exec(text.replace("callbacks=callbacks", "callbacks=[Remedies()]"), script)
    own = script["model"].state_dict()
    assert own.keys() == weights.keys()
    assert max((own[name] - weights[name]).abs().max() for name in own) < tolerance


IN_A_LOOP = {
    "plain list": "WRAP",
    "after this line": "SETUP",
    "before each update": "BEFORE",
    "after each update": "AFTER",
}


def test_lists_in_several_modules_and_penalties_under_a_scaled_schedule(studied):
    text = DATA + LOOP.format(layers="list", weights="model")
    changes = {"all_weights": True, "learning_rate": 0.3, "weight_decay": 0.2, "l1": 0.01}
    blocks, weights = studied(text, **changes)
    assert_trains_alike(text, blocks, IN_A_LOOP, weights)


def test_weights_that_the_optimiser_does_not_hold_are_not_decayed(studied):
    text = DATA + LOOP.format(layers="nn.ModuleList", weights="model[2]")
    blocks, weights = studied(text, weight_decay=1.0)
    assert_trains_alike(text, blocks, IN_A_LOOP, weights)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["lightning", "transformers"])
def test_a_trainer_gets_a_callback(studied, library):
    pytest.importorskip(library)
    text, decay = (LIGHTNING, {"weight_decay": 0.3}) if library == "lightning" else (TRAINER, {})
    blocks, weights = studied(DATA + text, l1=0.03, average=0.5, **decay)
    assert_trains_alike(DATA + text, blocks, {"class Remedies": "CALLBACK"}, weights, 0.02)
