"""Tables on the stacked engine, against the CPU kernel."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import mixed

import fitdoctor
from fitdoctor import InputError, Recipe
from fitdoctor.backends.mlp.device import DeviceTrainer
from fitdoctor.backends.mlp.trainer import NetworkTrainer
from fitdoctor.core.folds import Split
from fitdoctor.core.job import Job
from fitdoctor.core.metrics import find_metric
from fitdoctor.tables.prepare import prepare

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
# With one batch in an epoch, the order of the rows cannot matter.
BASE = Recipe(hidden=(16, 9), batch_size=1000, epochs=12, learning_rate=0.01, activation="silu")
EXACT = [
    {},
    {"schedule": "cosine", "beta2": 0.95, "weight_decay": 1.0, "clip": 0.1},
    {"l1": 0.01, "l2": 0.1, "bins": 4, "scaling": "robust"},
    {"input_l1": 1.5, "momentum": 0.5},
    {"optimizer": "sgd", "l1": 0.01, "input_l1": 0.1},
    {"layer_norm": True, "activation": "gelu", "components": 2},
    {"early_stopping": True, "keep_columns": 2},
    {"hidden": (), "optimizer": "path"},
]


@pytest.fixture
def every_network_is_large(monkeypatch):
    monkeypatch.setattr("fitdoctor.backends.mlp.device.LEAST_STEP_WORK", 0)


def engines(task, device):
    table = mixed()
    table["weight"] = np.linspace(0.5, 2, len(table))
    if task == "classes":
        table["price"] = np.digitize(table.price, table.price.quantile([0.3, 0.6]))
    data = prepare(table, "price", weight="weight").dataset
    metric, rows = find_metric(None, data.classes), np.arange(len(data))
    split = Split(rows[rows % 4 > 0], rows[::4])
    return NetworkTrainer(data, metric), DeviceTrainer(data, metric, device), split


def run(engine, jobs):
    bundles = engine.bundles(jobs)
    return {j: t for b in bundles for j, t in zip(b, engine.run_together(b), strict=True)}


@pytest.mark.usefixtures("every_network_is_large")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", ["values", "classes"])
def test_the_stack_follows_the_kernel(task, device):
    kernel, stacked, split = engines(task, device)
    jobs = [Job(replace(BASE, **options), split, 1, record=True) for options in EXACT]
    for job, ours in run(stacked, jobs).items():
        theirs = kernel.run(job)
        np.testing.assert_allclose(
            ours.predictions, theirs.predictions, atol=2e-3 * theirs.predictions.std()
        )
        if theirs.curves:
            np.testing.assert_allclose(ours.curves.train, theirs.curves.train, rtol=1e-3)


@pytest.mark.usefixtures("every_network_is_large")
@pytest.mark.parametrize("device", DEVICES)
def test_random_remedies_are_as_strong_as_the_kernels(device):
    kernel, stacked, split = engines("values", device)
    options = [{}, {"dropout": 0.6}, {"noise": 1.0}, {"swap": 0.15}, {"mixup": 1.0}]
    jobs = [Job(replace(BASE, epochs=150, **each), split, 1) for each in options]
    trials = run(stacked, jobs)
    for job in jobs:
        assert trials[job].train_error == pytest.approx(kernel.run(job).train_error, rel=0.25)
    assert len({trial.train_error for trial in trials.values()}) == len(jobs)


def test_only_large_networks_go_to_the_device():
    kernel, stacked, split = engines("values", "cpu")
    small, large = (Job(replace(BASE, hidden=(w, w), epochs=2), split, 1) for w in (64, 512))
    again = replace(large, seed=2)
    assert not any(map(stacked.trains_alone, (large, again)))
    trials = run(stacked, [small, large, again])
    np.testing.assert_array_equal(trials[small].predictions, kernel.run(small).predictions)
    assert not np.array_equal(trials[large].predictions, kernel.run(large).predictions)


def test_a_device_leaves_a_study_of_small_networks_as_it_is():
    usual, beside = (
        fitdoctor.fit(mixed(), "price", effort="quick", device=name) for name in ("cpu", "cpu:0")
    )
    assert beside.score == usual.score


@pytest.mark.usefixtures("every_network_is_large")
@needs_gpu
def test_fit_on_cuda_gives_a_model_for_the_cpu(tmp_path):
    report = fitdoctor.fit(mixed(), "price", device="cuda", out=tmp_path)
    usual = fitdoctor.fit(mixed(), "price")
    errors = [
        m.evaluate(mixed(seed=1))["error"] for m in (fitdoctor.load(tmp_path).model, usual.model)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)
    assert report.verdict == usual.verdict


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_a_missing_device_is_named(device):
    with pytest.raises(InputError, match=f"cannot use the device '{device}'"):
        fitdoctor.fit(mixed(), "price", device=device)
