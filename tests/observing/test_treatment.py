"""`fitdoctor run --treat` rebuilds a script's training, mends it, and says what to change."""

import json
import re
import sys

import pytest
import safetensors.torch
from typer.testing import CliRunner

import fitdoctor
from fitdoctor.cli import app

DATA = """
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
x = torch.randn(500, 6)
y = (x[:, :3] + 0.5 * x[:, 3:].abs()).argmax(1)
x, y, x_val, y_val = x[:300], y[:300], x[300:], y[300:]
"""
LOOP = """
{data}
loader = DataLoader(TensorDataset(x, y), 32, shuffle={shuffle})
net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
opt = {optimizer}
schedule = torch.optim.lr_scheduler.StepLR(opt, 4, 0.3)
for epoch in range(10):
    for number, (inputs, targets) in enumerate(loader):
        loss = {loss}
        loss.backward()
        {clip}
        if {steps}:
            opt.step()
            {clear}
        {each_batch}
    {each_epoch}
    with torch.no_grad():
        print("val loss", F.cross_entropy(net(x_val), y_val).item())
"""
HEALTHY = {
    "data": "",
    "shuffle": True,
    "optimizer": "torch.optim.SGD(net.parameters(), 0.1, 0.9)",
    "loss": "F.cross_entropy(net(inputs), targets)",
    "clip": "",
    "steps": True,
    "clear": "opt.zero_grad()",
    "each_batch": "",
    "each_epoch": "schedule.step()",
}
BARE = """
w, b = torch.zeros(6, 3, requires_grad=True), torch.zeros(3, requires_grad=True)
def loss(inputs, targets):
    return -(inputs @ w + b).log_softmax(1)[torch.arange(len(targets)), targets].mean()
for epoch in range(8):
    for rows in torch.randperm(300).split(50):
        loss(x[rows], y[rows]).backward()
        for weight in w, b:
            weight.data -= 0.3 * weight.grad
            weight.grad.zero_()
    with torch.no_grad():
        print("val loss", loss(x_val, y_val).item())
"""
TRAINER = """
import transformers
def texts(x, y):
    return [{"input_ids": [3 + label, *range(7, 9 + n % 4)], "labels": label ^ (n % 9 == 0)}
            for n, label in enumerate((y > 0).long().tolist())]
def collate(rows):
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], True)
    labels = torch.tensor([row["labels"] for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels}
config = transformers.BertConfig(vocab_size=16, hidden_size=16, num_hidden_layers=1,
                                 num_attention_heads=1, intermediate_size=16)
options = transformers.TrainingArguments(
    "unused", learning_rate=1e-6, num_train_epochs=4, per_device_train_batch_size=16,
    per_device_eval_batch_size=50, eval_strategy="epoch", save_strategy="no", report_to=[],
    use_cpu=True)
model = transformers.BertForSequenceClassification(config)
transformers.Trainer(model, options, collate, texts(x, y)[:160], texts(x_val, y_val)[:50]).train()
"""


@pytest.fixture
def treat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("fitdoctor.execution.runner.cores", lambda: 1)

    def treat(text=None, **parts):
        text = DATA + (text or LOOP.format(**HEALTHY | parts))
        (tmp_path / "train.py").write_text(text)
        options = ["--out", "out", "--treat", "--effort", "quick"]
        result = CliRunner().invoke(app, ["run", *options, "train.py"])
        assert (result.exit_code, (tmp_path / "train.py").read_text()) == (0, text)
        return json.loads((tmp_path / "out" / "report.json").read_text()) | {"text": text}

    return treat


@pytest.mark.parametrize(
    "parts",
    [
        {"clip": "nn.utils.clip_grad_norm_(net.parameters(), 0.2)"},
        {"loss": "F.cross_entropy(net(inputs), targets) / 2", "steps": "number % 2"},
        {"loss": f"{HEALTHY['loss']} + 0.01 * net[0].weight.abs().sum()"},
        {"optimizer": "torch.optim.RMSprop(net[2].parameters(), 0.03)"},
        {"loss": "F.cross_entropy(net(inputs), targets, label_smoothing=0.3)"},
    ],
    ids=["clipped", "accumulated", "penalised", "head only", "smoothed"],
)
def test_the_rebuilt_training_ends_where_the_script_did(treat, parts):
    report = treat(**parts)
    assert report["score"]["start"] == pytest.approx(report["history"]["last_value"], rel=0.02)
    assert report["score"]["treated"] <= report["score"]["start"]


def test_bare_tensors_with_an_update_by_hand(treat):
    report = treat(BARE)
    assert report["score"]["start"] == pytest.approx(report["history"]["last_value"], rel=0.03)


FAULTS = {
    "clear-gradients": ({"clear": ""}, "opt.step()", "net.zero_grad()"),
    "schedule": ({"each_batch": "schedule.step()", "each_epoch": ""}, None, "schedule"),
    "shuffling": (
        {"data": "x, y = x[y.argsort()], y.sort().values", "shuffle": False},
        "loader = ",
        "shuffle=True",
    ),
    "missing-weights": (
        {"optimizer": "torch.optim.SGD(nn.Linear(1, 1).parameters(), 0.1, 0.9)"},
        "opt = ",
        "net.parameters()",
    ),
    "learning-rate": (
        {"optimizer": "torch.optim.SGD(net.parameters(), 1e-5, 0.9)"},
        "opt = ",
        "scale_rates(opt",
    ),
    "standardise-inputs": (
        {"data": "x, x_val = 100 * x + 900, 100 * x_val + 900"},
        "net(inputs)",
        "inputs = (inputs - mean)",
    ),
}
HEALTHY_LOSS = 0.287  # where the script without a fault ends


def test_the_healthy_script_keeps_its_score_and_its_weights_load(treat, tmp_path):
    report = treat()
    assert report["history"]["last_value"] == pytest.approx(HEALTHY_LOSS, abs=0.03)
    script = {}
    exec(report["text"], script)
    script["net"].load_state_dict(safetensors.torch.load_file(tmp_path / "out/weights.safetensors"))
    assert (
        fitdoctor.load(tmp_path / "out").weights
        == (tmp_path / "out/weights.safetensors").read_bytes()
    )
    loss = script["F"].cross_entropy(script["net"](script["x_val"]), script["y_val"]).item()
    assert loss == pytest.approx(report["score"]["returned"], rel=1e-4)


@pytest.mark.parametrize("remedy", FAULTS)
def test_a_fault_is_mended_and_its_line_is_named(treat, remedy):
    parts, line, code = FAULTS[remedy]
    report = treat(**parts)
    [effect] = [effect for effect in report["remedies"] if effect["name"] == remedy]
    assert effect["low"] < effect["change"] < effect["high"] and effect["change"] < 0
    assert report["score"]["treated"] < 1.3 * HEALTHY_LOSS
    block = next(block for block in report["snippet"].split("\n\n") if code in block)
    number = int(re.match(r"# train\.py:(\d+)", block)[1])
    assert (line or "") in report["text"].splitlines()[number - 1]


def test_a_rate_under_a_schedule_is_changed_by_the_printed_lines(treat, capsys):
    report = treat(optimizer="torch.optim.SGD(net.parameters(), 1e-5, 0.9)")
    *edits, helpers = report["snippet"].split("\n\n#")
    [line] = [edit.splitlines()[-1] for edit in edits if "scale_rates" in edit]
    script = report["text"].replace("schedule =", f"#{helpers}\n{line}\nschedule =")
    exec(script, {})
    assert float(capsys.readouterr().out.split()[-1]) < 1.3 * HEALTHY_LOSS


def test_a_script_that_validates_an_average_is_not_treated_on_its_test_rows(treat):
    average = "average = torch.optim.swa_utils.AveragedModel(net)\nfor epoch"
    text = LOOP.format(**HEALTHY | {"each_batch": "average.update_parameters(net)"})
    text = text.replace("for epoch", average).replace("net(x_val)", "average(x_val)")
    report = treat(f"{text}with torch.no_grad():\n    F.cross_entropy(net(x_val + 1), y_val)")
    assert report["score"] is None and "not treated" in report["run"]["notes"][-1]


def test_the_trainer_gets_its_own_arguments(treat):
    report = treat(TRAINER)
    assert report["score"]["start"] == pytest.approx(report["history"]["last_value"], rel=0.01)
    assert report["score"]["treated"] < 0.7 * report["score"]["start"]
    assert "TrainingArguments" in report["snippet"] and "learning_rate=" in report["snippet"]


@pytest.mark.parametrize(
    ("parts", "reason", "has_call"),
    [
        ({"data": "x_val, y_val = x[:200], y[:200]"}, "Fix test-overlap first", False),
        ({"each_epoch": "net[2].weight.data *= 0.1"}, "does not follow its curves", True),
        ({"clip": "nn.utils.clip_grad_value_(net.parameters(), 0.1)"}, "clips its", True),
    ],
)
def test_what_cannot_be_rebuilt_faithfully_is_not_treated(treat, parts, reason, has_call):
    report = treat(**parts)
    assert report["score"] is None
    assert reason in report["run"]["notes"][-1]
    assert ("report = treat(" in report["snippet"]) == has_call


def test_an_effort_without_treat_is_refused(tmp_path):
    result = CliRunner().invoke(app, ["run", "--effort", "quick", str(tmp_path)])
    assert "Add --treat" in str(result.exception) + result.output
