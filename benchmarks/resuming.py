"""Kills `fitdoctor fit` at random moments, and compares what it ends with to an unbroken run."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from large import numbers

import fitdoctor

KILLS, THREADS = 20, 2
# The command, with a mark on stderr as each job of the study begins.
MARKED = """
import os
from fitdoctor import cli
from fitdoctor.backends.mlp.trainer import NetworkTrainer
train = NetworkTrainer.run_together
NetworkTrainer.run_together = lambda on, jobs: os.write(2, b"\\0" * len(jobs)) and train(on, jobs)
cli.main()
"""


def run(table, out, kill_after=None):
    """The jobs begun, the seconds since the first, and whether it was killed."""
    arguments = ["fit", table, "--target", "y", "--out", out, "--threads", str(THREADS)]
    command = [sys.executable, "-c", MARKED, *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while (first := process.stderr.read(1)) not in (b"\0", b""):
        pass
    began = time.monotonic()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(kill_after)
    process.kill()
    jobs = (first + process.stderr.read()).count(b"\0")
    return jobs, time.monotonic() - began, process.wait() != 0


def main():
    with tempfile.TemporaryDirectory() as name:
        table, unbroken, broken = (Path(name, each) for each in ("rows.csv", "unbroken", "broken"))
        numbers(20_000, 1).to_csv(table, index=False)
        needed, seconds, _ = run(table, unbroken)
        gaps = np.diff(np.sort(np.random.default_rng(0).uniform(0, seconds, KILLS)), prepend=0)
        runs = [run(table, broken, gap) for gap in gaps] + [run(table, broken)]
        ours, theirs = (
            fitdoctor.load(f).model.predict(numbers(999, 2)) for f in (broken, unbroken)
        )
    kills, begun = sum(killed for *_, killed in runs), sum(jobs for jobs, *_ in runs)
    print(f"{kills} kills; the same predictions: {np.array_equal(ours, theirs)}")
    print(
        f"{begun - needed} of {needed} jobs begun again; at most {kills * THREADS} were in flight"
    )


if __name__ == "__main__":
    main()
