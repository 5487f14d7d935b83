"""More cores train likely jobs ahead of need. That must change nothing but the time."""

import threading
import time
from contextlib import suppress
from operator import methodcaller

import numpy as np
import pytest
import torch
from planted import mixed
from torch import nn

import fitdoctor
from fitdoctor import Recipe
from fitdoctor.backends.mlp.trainer import NetworkTrainer
from fitdoctor.core.folds import Split
from fitdoctor.core.job import Job, Trial
from fitdoctor.core.metrics import find_metric
from fitdoctor.core.pausing import OutOfTime, until
from fitdoctor.execution import runner
from fitdoctor.execution.executors import Executor, Processes
from fitdoctor.execution.options import Options
from fitdoctor.tables.prepare import prepare
from fitdoctor.torch import treat

ENDLESS = 10**7  # epochs


@pytest.fixture
def speculated(monkeypatch):
    jobs, start = [], runner.Runner._start_speculative
    monkeypatch.setattr(
        runner.Runner, "_start_speculative", lambda on, job: jobs.append(job) or start(on, job)
    )
    return jobs


@pytest.fixture
def trainer():
    return NetworkTrainer(prepare(mixed(), "price").dataset, find_metric(None, 0))


def job(epochs):
    return Job(Recipe(hidden=(8,), epochs=epochs), Split(np.arange(100), np.arange(100, 150)), 0)


@pytest.mark.parametrize("rows", [300, 1500])
def test_a_table_gives_one_report_on_any_number_of_cores(rows, speculated):
    table = mixed(rows)
    two = fitdoctor.fit(table, "price", threads=2).to_dict()
    assert not speculated
    assert fitdoctor.fit(table, "price", threads=16).to_dict() == two
    assert speculated and not two["partial"]


@pytest.mark.parametrize("middle", [nn.Identity, nn.BatchNorm1d], ids=["fused", "stacked"])
def test_a_module_gets_the_same_weights_on_any_number_of_cores(middle, monkeypatch):
    monkeypatch.setattr(runner, "Processes", Executor)  # Sixteen would take long to start.
    x = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
    one, many = (
        treat(
            lambda: nn.Sequential(nn.Linear(5, 16), middle(16), nn.ReLU(), nn.Linear(16, 1)),
            (x, x[:, :1] ** 2),
            nn.MSELoss(),
            epochs=3,
            threads=threads,
        )
        for threads in (1, 16)
    )
    assert one.weights == many.weights and one.score == many.score


def test_a_speculative_job_is_trained_once_and_a_needless_one_is_cancelled(trainer, monkeypatch):
    trained, run = [], trainer.run
    monkeypatch.setattr(trainer, "run", lambda each: trained.append(each) or run(each))
    with runner.running(trainer, Options(threads=4)) as jobs:
        jobs.speculate([job(ENDLESS), job(300)])
        jobs.start([job(300)])
        jobs.speculate([job(5)])
        needed, later = jobs.run([job(300), job(5)])
        while jobs._workers._unfinished:  # The endless one would keep this waiting.
            time.sleep(0.01)
        assert not jobs.budget.cut_short
    assert trained.count(job(300)) == trained.count(job(5)) == 1
    assert needed.train_error < later.train_error


def test_a_cancelled_job_can_still_be_asked_for(trainer, monkeypatch):
    began, run = threading.Event(), trainer.run

    def stalling_at_first(each):
        is_first = not began.is_set()
        began.set()
        return run(job(ENDLESS) if is_first else each)

    monkeypatch.setattr(trainer, "run", stalling_at_first)
    with runner.running(trainer, Options(threads=4)) as jobs:
        jobs.speculate([job(5)])
        began.wait()
        jobs.speculate([])
        [trial] = jobs.run([job(5)])
    np.testing.assert_array_equal(trial.predictions, run(job(5)).predictions)


def test_a_budget_is_not_spent_on_speculation(speculated):
    fitdoctor.fit(mixed(), "price", threads=16, budget=60, effort="quick")
    assert not speculated


def test_another_process_drops_a_cancelled_job_and_takes_the_next(trainer):
    processes = Processes(trainer, 2)
    try:
        assert processes._free.get() is None  # This process stays out of it.
        quick = methodcaller("run", job(5))
        first, end = processes.call(quick, 60), time.monotonic() + 0.2
        with until(lambda: time.monotonic() > end), pytest.raises(OutOfTime):
            processes.call(methodcaller("run", job(ENDLESS)), 600)
        np.testing.assert_array_equal(processes.call(quick, 60).predictions, first.predictions)
    finally:
        processes.close()


def test_a_cancelled_job_that_returns_its_progress_is_no_lack_of_time(trainer, monkeypatch):
    began, run = threading.Event(), trainer.run

    def as_far_as_it_gets(each):  # as a user's baseline is trained
        began.set()
        with suppress(OutOfTime):
            run(each)
        return Trial(None, np.zeros((50, 1)), 0.0, cut_short=True)

    monkeypatch.setattr(trainer, "run", as_far_as_it_gets)
    with runner.running(trainer, Options(threads=4)) as jobs:
        jobs.speculate([job(ENDLESS)])
        began.wait()
        jobs.speculate([])
        while jobs._workers._unfinished:
            time.sleep(0.01)
        assert not jobs.budget.cut_short and not jobs.unfinished


def test_probabilities_of_many_classes_do_not_depend_on_the_batch():
    table = mixed().assign(price=lambda rows: np.arange(len(rows)) % 12)
    model = fitdoctor.fit(table, "price", task="classification", effort="quick").model
    together = model.predict_proba(table[:20])
    assert together.flags.c_contiguous
    alone = [model.predict_proba(table[row : row + 1])[0] for row in range(20)]
    np.testing.assert_array_equal(together, alone)
