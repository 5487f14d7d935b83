"""`treat` trains the baseline as the user does: their schedule, sampler, loss and metric."""

from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import f1_score
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from fitdoctor import InputError
from fitdoctor.backends.torch import arguments
from fitdoctor.backends.torch.trainer import ModuleTrainer
from fitdoctor.torch import treat

LOSS = nn.CrossEntropyLoss()
ADAM = partial(torch.optim.Adam, lr=0.01)
quickly = partial(treat, effort="quick", threads=1)


def rows(count, seed=0):
    x = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
    return x, (x[:, 0] + 0.7 * x[:, 1] * x[:, 2] + 0.3 * x[:, 5].sin() > 1).long()


def mlp(width=16):
    return nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, 2))


def own_loop(model, loader, epochs, optimizer, schedule, interval, valid):
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            LOSS(model(x), y).backward()
            optimizer.step()
            if interval == "step":
                schedule.step()
        with torch.no_grad():
            loss = LOSS(model(valid[0]), valid[1]).item()
        if interval == "epoch":
            schedule.step(*[loss] * isinstance(schedule, lr_scheduler.ReduceLROnPlateau))
    return loss


def one_cycle(optimizer, length):
    return lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=length)


def test_the_baseline_lies_among_the_users_runs_with_one_cycle_and_a_weighted_sampler():
    (x, y), valid = rows(400), rows(400, 1)
    sampler = WeightedRandomSampler(1 / y.bincount()[y] ** 2, 300)
    loader, theirs = DataLoader(TensorDataset(x, y), 25, sampler=sampler), []
    for seed in range(5):
        torch.manual_seed(seed)
        optimizer = ADAM((model := mlp()).parameters())
        theirs.append(
            own_loop(model, loader, 4, optimizer, one_cycle(optimizer, 48), "step", valid)
        )
    own = {"make_model": mlp, "dataset": loader, "loss": LOSS, "make_optimizer": ADAM}
    report = quickly(**own, valid=valid, epochs=4, make_scheduler=one_cycle)
    assert min(theirs) < report.score.start < max(theirs)
    assert report.evidence.settings["batch_size"] == 25
    without = quickly(mlp, (x, y), LOSS, valid, ADAM, 4, 25).score.start
    assert without < min(theirs)


SCHEDULES = {
    "one cycle": (one_cycle, "step", "one model at a time"),
    "steps": (lambda optimizer, _: lr_scheduler.StepLR(optimizer, 2, 0.3), "epoch", "fused"),
    "cosine": (lr_scheduler.CosineAnnealingLR, "step", "fused"),
    "plateau": (
        lambda optimizer, _: lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.2),
        "epoch",
        "one model at a time",
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_from_the_same_weights_and_batches_the_baseline_is_the_users_run(name):
    def make():
        torch.manual_seed(3)
        return mlp()

    (make_scheduler, interval, engine), valid = SCHEDULES[name], rows(100, 1)
    loader, optimizer = (
        DataLoader(TensorDataset(*rows(100)), 30),
        ADAM((model := make()).parameters()),
    )
    schedule = make_scheduler(optimizer, 6 if interval == "epoch" else 24)
    wanted = own_loop(model, loader, 6, optimizer, schedule, interval, valid)
    own = {"make_model": make, "dataset": loader, "loss": LOSS, "make_optimizer": ADAM}
    own["make_scheduler"] = make_scheduler
    report = quickly(**own, valid=valid, epochs=6, scheduler_interval=interval)
    assert report.score.start == pytest.approx(wanted, rel=1e-4)
    assert engine in report.evidence.engine
    exec(report.evidence.snippet, own)
    assert LOSS(own["model"](valid[0]), valid[1]).item() < 1.3 * report.score.high


def with_hidden(make_schedule, returned=False):
    def make(parameters):
        schedule = make_schedule(optimizer := ADAM(parameters))
        return (optimizer, schedule) if returned else optimizer

    return {"make_optimizer": make}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (with_hidden(partial(lr_scheduler.StepLR, step_size=3)), "make_scheduler="),
        (with_hidden(partial(lr_scheduler.StepLR, step_size=3), True), "make_scheduler="),
        (with_hidden(lr_scheduler.ReduceLROnPlateau), "make_scheduler="),
        ({"make_scheduler": lambda optimizer, _: one_cycle(optimizer, 30)}, "second argument"),
        ({"make_scheduler": SCHEDULES["plateau"][0]}, "needs valid="),
        ({"make_scheduler": one_cycle, "scheduler_interval": "batch"}, '"step" or "epoch"'),
        ({"loss": None}, "must return its own loss"),
        ({"metric": lambda output, y: 100 * (output.argmax(1) == y).float().mean()}, "best is 1"),
        ({"metric": lambda output, y: 0.5}, "the same for"),
    ],
)
def test_what_cannot_be_followed_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        quickly(**{"make_model": mlp, "dataset": rows(60), "loss": LOSS} | options)


class WithLoss(nn.Module):
    def __init__(self, penalty=0.0):
        super().__init__()
        self.body, self.penalty = mlp(), penalty

    def forward(self, x, labels=None):
        logits = self.body(x)
        if labels is None:
            return logits
        return logits, F.cross_entropy(logits, labels) + self.penalty * logits.square().mean()


@pytest.mark.parametrize(("penalty", "metric"), [(0.0, "log_loss"), (0.02, "loss")])
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_models_own_loss_is_the_score(penalty, metric, as_dict):
    train, valid = rows(120), rows(40, 1)
    sets = [
        dict(zip(("x", "label"), each, strict=True)) if as_dict else each for each in (train, valid)
    ]
    own = {"make_model": partial(WithLoss, penalty), "dataset": sets[0], "make_optimizer": ADAM}
    report = quickly(**own, valid=sets[1], epochs=8)
    assert report.score.metric == metric
    assert report.model(*valid)[1].item() == pytest.approx(report.score.returned, rel=1e-4)
    assert (report.score.treated_accuracy is None) == bool(penalty)
    exec(report.evidence.snippet, own)
    assert own["model"](*valid)[1] < 0.6


def f1(output, y):
    return f1_score(y, output.argmax(1))


def wrong(output, y):
    return (output.argmax(1) != y).float()


@pytest.mark.parametrize(("metric", "name"), [(f1, "1-f1"), (wrong, "wrong")])
def test_a_metric_may_be_a_function_of_either_direction(metric, name, tmp_path):
    valid = rows(200, 1)
    report = quickly(mlp, rows(200), LOSS, valid, ADAM, 4, metric=metric, out=tmp_path)
    value = float(np.mean(np.asarray(metric(report.model(valid[0]).detach(), valid[1]))))
    assert report.score.metric == name
    assert report.score.returned == pytest.approx(1 - value if metric is f1 else value)
    assert 0.05 < report.score.high / report.score.treated - 1 < 1.5


def test_a_metric_of_many_outputs_is_scored_beside_an_unknown_loss():
    def hits(output, y):
        return ((output > 0) == y.bool()).float().mean()

    train, valid = ((x, (x[:, :2] > 0).float()) for x in (rows(150)[0], rows(50, 1)[0]))
    report = quickly(mlp, train, nn.BCEWithLogitsLoss(), valid, ADAM, 6, metric=hits)
    assert report.score.metric == "1-hits"
    assert report.score.returned == pytest.approx(1 - hits(report.model(valid[0]), valid[1]).item())


def test_accuracy_and_the_gain_from_more_epochs_are_given_apart():
    valid, adam = rows(300, 1), partial(ADAM, lr=0.02)
    report = quickly(mlp, rows(300), LOSS, valid, adam, epochs=6)
    score, longer = report.score, quickly(mlp, rows(300), LOSS, valid, adam, epochs=12).score
    assert report.evidence.changes["epochs"] == 12
    assert (score.longer, score.start > score.longer) == (pytest.approx(longer.start), True)
    right = (report.model(valid[0]).argmax(1) == valid[1]).float().mean().item()
    assert score.treated_accuracy == pytest.approx(right, abs=0.02)
    assert "trained as long" in repr(report) and "Accuracy" in repr(report)


def test_regularisers_are_measured_on_the_repaired_model():
    x, y = rows(200)
    own = {"make_model": mlp, "dataset": (300 * x + 2000, y), "loss": LOSS, "make_optimizer": ADAM}
    report = quickly(**own, epochs=10)
    effects = {effect.name: effect for effect in report.remedies}
    assert effects["standardise-inputs"].outcome == "helped"
    assert "on the repaired model" in effects["weight-decay"].note
    exec(report.evidence.snippet, own)
    x, y = rows(500, 1)
    assert max(LOSS(m(300 * x + 2000), y) for m in (report.model, own["model"])) < 0.35


@pytest.fixture
def trained_rows(monkeypatch):
    """Makes any model a costly one, and counts the rows that its jobs train on."""
    counts, run = [], ModuleTrainer.run_together

    def counting(trainer, jobs):
        counts.extend(len(job.split.train) * job.settings.epochs for job in jobs)
        return run(trainer, jobs)

    monkeypatch.setattr(arguments, "COSTLY_SECONDS", 0)
    monkeypatch.setattr(ModuleTrainer, "run_together", counting)
    return counts


@pytest.mark.parametrize(("effort", "most"), [("quick", 6), ("normal", 20)])
@pytest.mark.parametrize("case", ["few rows", "many rows", "valid", "unstable"])
def test_a_costly_model_gets_a_bounded_number_of_trainings(effort, most, case, trained_rows):
    count, valid = 150 if case == "few rows" else 1100, rows(99, 1) if case == "valid" else None
    optimiser = partial(torch.optim.SGD, lr=300) if case == "unstable" else ADAM
    options = {"effort": effort, "threads": 1}
    report = treat(partial(mlp, 64), rows(count), LOSS, valid, optimiser, 14, **options)
    assert 0.6 * most < sum(trained_rows) / (14 * count) <= most
    assert report.score.treated < 0.6 * report.score.constant


def pretrained(calls):
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(6, 160), nn.Tanh(), nn.Linear(160, 160), nn.Tanh())
    for weight in body.parameters():
        weight.data *= 1.3
    state = body.state_dict()

    def make(frozen=True, dropout=0.0):
        body = nn.Sequential(nn.Linear(6, 160), nn.Tanh(), nn.Linear(160, 160), nn.Tanh())
        body.load_state_dict(state)
        body[0].register_forward_hook(lambda _, x, y: calls.append(len(y)))
        body.append(nn.Dropout(dropout))
        return nn.Sequential(body.requires_grad_(not frozen), nn.Linear(160, 2))

    return make


def test_a_frozen_body_runs_once_for_each_row_and_is_not_saved():
    calls, valid = [], rows(100, 1)
    make = pretrained(calls)
    report = quickly(make, rows(200), LOSS, valid, ADAM, epochs=40)
    assert sum(calls) < 200 * 20  # half of one training
    assert safetensors.torch.load(report.weights).keys() == {"1.weight", "1.bias"}
    model = make().eval()
    model.load_state_dict(safetensors.torch.load(report.weights), strict=False)
    assert LOSS(model(valid[0]), valid[1]).item() == pytest.approx(report.score.returned, rel=1e-4)
    calls.clear()
    quickly(partial(make, dropout=0.1), rows(200), LOSS, valid, ADAM, epochs=10)
    assert sum(calls) > 200 * 40  # Its features differ from pass to pass.


def test_fine_tuning_gets_remedies_of_its_own():
    own = {"make_model": partial(pretrained([]), False), "dataset": rows(60), "loss": LOSS}
    report = treat(**own, valid=rows(100, 1), epochs=6, threads=1)
    measured = {effect.name for effect in report.remedies if effect.change is not None}
    assert {"freezing", "decay-to-pretrained", "lower-rate", "fewer-epochs"} <= measured
    exec(report.evidence.snippet, own)
    assert LOSS(own["model"](rows(60)[0]), rows(60)[1]) < 0.6


def frozen_at_random():
    return nn.Sequential(nn.Linear(6, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, 2))


def head_only(model):
    return ADAM(model.get_submodule("2").parameters())


@pytest.mark.parametrize(
    ("remedy", "options"),
    [
        ("unfreezing", {"make_model": frozen_at_random}),
        ("unfreezing", {"make_model": frozen_at_random, "make_optimizer": head_only}),
        ("schedule", {"make_scheduler": lambda optimizer, _: lr_scheduler.StepLR(optimizer, 3)}),
    ],
)
def test_a_slip_in_the_arguments_is_repaired(remedy, options):
    own = {"make_model": mlp, "dataset": rows(300), "loss": LOSS, "make_optimizer": ADAM} | options
    report = quickly(**own, valid=rows(300, 1), epochs=12, batch_size=20)
    assert {effect.name: effect.change for effect in report.remedies}[remedy] < 0
    cause = "frozen-random" if remedy == "unfreezing" else "rate-collapsed"
    assert (report.verdict, report.findings[0].code) == ("broken", cause)
    exec(report.evidence.snippet, own)
    assert LOSS(own["model"](rows(300, 1)[0]), rows(300, 1)[1]) < 0.9 * report.score.start


def test_random_features_and_a_short_schedule_that_do_no_harm_are_no_finding():
    def wide():
        return nn.Sequential(nn.Linear(6, 100).requires_grad_(False), nn.ReLU(), nn.Linear(100, 2))

    def decayed(optimizer, steps):
        return lr_scheduler.StepLR(optimizer, steps // 2 - 1, 1e-4)

    options = {"epochs": 20, "batch_size": 20, "make_scheduler": decayed}
    options["make_optimizer"] = partial(torch.optim.Adam, lr=0.03)
    report = quickly(wide, rows(300), LOSS, rows(300, 1), **options)
    outcomes = {check.code: check.outcome for check in report.evidence.checks}
    assert outcomes["frozen-random"] == outcomes["rate-collapsed"] == "passed"


def test_overlapping_windows_of_noise_show_no_drift():
    windows = torch.randn(620, generator=torch.Generator().manual_seed(0)).unfold(0, 21, 1)
    data = windows[:, :20], windows[:, 20:]
    report = quickly(lambda: nn.Linear(20, 1), data, nn.MSELoss(), epochs=5, time=range(600))
    assert (report.verdict, report.findings) == ("no-signal", [])
