"""Quotas, thread limits, and machines without room or without a place to write."""

import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted import linear
from sklearn.base import BaseEstimator, RegressorMixin
from threadpoolctl import ThreadpoolController

import fitdoctor
from fitdoctor import cli
from fitdoctor.backends.mlp.trainer import NetworkTrainer
from fitdoctor.core import machine
from fitdoctor.execution import runner
from fitdoctor.execution.executors import Processes
from fitdoctor.solvers import masks
from fitdoctor.solvers.linear import tracer
from fitdoctor.tables import convert, delimited, limits

MB = 1_000_000
QUOTAS = {
    "0::/job/step\n": {
        "job/cpu.max": "250000 100000",
        "job/step/cpu.max": "max 100000",
        "job/memory.max": 90 * MB,
        "job/memory.current": 70 * MB,
        "job/memory.stat": f"anon 5\ninactive_file {10 * MB}",
        "job/step/memory.max": "max",
    },
    "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n": {
        "cpu/cpu.cfs_quota_us": 250_000,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": 90 * MB,
        "memory/memory.usage_in_bytes": 70 * MB,
        "memory/memory.stat": f"total_inactive_file {10 * MB}",
    },
}


@pytest.fixture
def large_host(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_granted_cores", machine._granted_cores.__wrapped__)
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("membership", QUOTAS, ids=["cgroup 2", "cgroup 1"])
def test_quotas_are_respected(membership, large_host, tmp_path, monkeypatch):
    assert machine.cores() == 64
    for name, content in (QUOTAS[membership] | {"membership": membership.strip()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (machine.cores(), machine.free_memory()) == (3, 30 * MB)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert machine.cores() == 2


def test_one_thread_holds_for_reading_and_for_openmp(large_host, tmp_path, monkeypatch):
    openmp, seen, readers = ThreadpoolController().select(user_api="openmp"), set(), set()

    class Booster(RegressorMixin, BaseEstimator):
        def fit(self, x, y):
            seen.update(library["num_threads"] for library in openmp.info())
            self.mean_ = np.mean(y)
            return self

        def predict(self, x):
            seen.update(library["num_threads"] for library in openmp.info())
            return np.full(len(x), self.mean_)

    def numbers(*arguments, parse=convert.plain_numbers):
        readers.add(threading.current_thread())
        return parse(*arguments)

    monkeypatch.setattr(convert, "plain_numbers", numbers)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", 1)
    linear(300, 3, 1, 0.5).to_csv(path := tmp_path / "rows.csv", index=False)
    with openmp.limit(limits=4):
        fitdoctor.fit(path, "y", start=Booster(), threads=1, effort="quick")
        assert {library["num_threads"] for library in openmp.info()} == {4}
    assert (seen, readers) == ({1}, {threading.current_thread()})


def command(*arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fitdoctor", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code, capsys.readouterr().err.splitlines()[-1]


def test_running_out_midway_names_the_cause_and_the_run_resumes(tmp_path, monkeypatch, capsys):
    linear(100, 3, 1, 0.5).to_csv(path := tmp_path / "rows.csv", index=False)
    fit = ("fit", path, "--target", "y", "--effort", "quick", "--threads", 1, "--out", tmp_path)
    run, jobs = NetworkTrainer.run_together, []

    def greedy(trainer, bundle):
        jobs.extend(bundle)
        return run(trainer, bundle) if len(jobs) < 20 else np.empty(2**59, np.uint8)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(NetworkTrainer, "run_together", greedy)
        status, said = command(*fit, monkeypatch=patch, capsys=capsys)
    assert status == 2
    assert "Out of memory (Unable to allocate" in said and "resumes from the 19 finished" in said
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        status, said = command(*fit, monkeypatch=patch, capsys=capsys)
    assert status == 2
    assert said.startswith(f"Error: Cannot write {tmp_path}: No space left") and "resumes" in said
    monkeypatch.delattr(NetworkTrainer, "run")  # no job is trained again
    assert command(*fit, monkeypatch=monkeypatch, capsys=capsys)[0] == 0


def test_a_table_beyond_the_quota_is_refused_from_its_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda swap: 5 * MB)
    (path := tmp_path / "rows.csv").write_text("a,y\n" + "1,2\n" * 600_000)
    pd.DataFrame({"a": np.zeros(1_100_000, np.int8), "y": 0}).to_parquet(tmp_path / "rows.parquet")
    for source in (path, tmp_path / "rows.parquet"):
        with pytest.raises(MemoryError, match=r"rows of 2 columns need at least 1\d MB.*5 MB are"):
            fitdoctor.fit(source, "y")


def test_a_killed_process_costs_no_job():
    ours, processes = os.getpid(), Processes(SimpleNamespace(job_bytes=lambda: 0), 2)

    def job(_):
        return "done" if os.getpid() == ours else os.kill(os.getpid(), signal.SIGKILL)

    try:
        here, there = processes._free.get(), processes._free.get(timeout=60)
        for each in (there, here):
            processes._free.put(each)
        assert [processes.call(job, 60) for _ in range(3)] == ["done"] * 3
    finally:
        processes.close()


def test_no_wait_for_a_job_is_beyond_ctrl_c(monkeypatch):
    """Windows delivers it only between waits, so each needs a timeout."""
    wait, timeouts = threading.Condition.wait, []

    def recorded(condition, timeout=None):
        timeouts.append(timeout)
        return wait(condition, timeout)

    future = runner.Future()
    threading.Timer(0.05, future.set_result, ["done"]).start()
    monkeypatch.setattr(threading.Condition, "wait", recorded)
    assert runner._result(future) == "done"
    assert timeouts and None not in timeouts


UNWRITABLE = """
import errno, os, tempfile
def refuse(*_, **__):
    raise OSError(errno.{code}, "refused")
{function} = refuse
import fitdoctor.execution.progress
from fitdoctor.solvers.masks import dropout_mask
print(round(dropout_mask(10_000, 0.25, 1.0, 7).mean(), 2))
"""


@pytest.mark.parametrize(
    ("function", "code", "said"),
    [("tempfile.TemporaryFile", "EROFS", "NUMBA_CACHE_DIR"), ("os.replace", "ENOSPC", "Compiling")],
    ids=["read-only", "full"],
)
def test_compiled_code_needs_no_cache(function, code, said, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", UNWRITABLE.format(function=function, code=code)],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert said in result.stderr and "Traceback" not in result.stderr
    assert float(result.stdout) == pytest.approx(0.75, abs=0.02)
    assert not list(tmp_path.rglob("*.nb?"))


AHEAD = """
from fitdoctor.solvers import masks
from fitdoctor.solvers.ahead import await_compiler, compile_ahead
compile_ahead(masks._fill, {program!r})
await_compiler(masks._fill)
print(masks.dropout_mask(4, 0, 1, 7).sum(), len(masks._fill.stats.cache_hits))
"""
CALL = "from fitdoctor.solvers import masks; masks.dropout_mask(1, 0, 1, 1)"


@pytest.mark.skipif(machine.cores() == 1, reason="needs a second core")
@pytest.mark.parametrize(("program", "loaded"), [(CALL, 1), ("1 / 0", 0)], ids=["sound", "failing"])
def test_a_second_process_compiles_ahead_or_else_this_one_does(program, loaded, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", AHEAD.format(program=program)],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout.split() == ["4.0", str(loaded)] and "Traceback" not in result.stderr


def test_a_newer_numba_compiles_helpers_in_the_usual_way(tmp_path):
    newer = "from fitdoctor.solvers import compiling; compiling._NEWEST_TESTED_NUMBA = (0, 0)"
    program = f"{newer}; {CALL}; print(masks.dropout_mask(64, 0.5, 1, 3).tolist())"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.strip() == str(masks.dropout_mask(64, 0.5, 1, 3).tolist())


def test_the_linear_solver_is_compiled_ahead_for_the_types_that_a_study_uses(monkeypatch):
    monkeypatch.setattr(tracer, "compile_ahead", lambda _, program: exec(program, {}))
    tracer.compile_solver_ahead()
    fitdoctor.fit(linear(100, 4, 2, 1.0), "y", effort="quick")
    assert len(tracer.advance.signatures) == 1
