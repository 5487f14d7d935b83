"""Time and memory of reading tables and of predicting, beside pandas and Arrow.

    python benchmarks/reading.py FOLDER [--rows N] [--only TEXT]

Tables are generated in FOLDER (1.2 GB at the default size) and kept for the next run. Each case
runs in a process of its own. Its seconds leave out imports, except for the commands.
"""

import argparse
import gzip
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

# The setup imports what `fit` does, so that the memory is that of a real process.
PROGRAM = """
import time, pandas, pyarrow.csv, fitdoctor, fitdoctor.study.study
from fitdoctor.tables.prepare import prepare
{setup}
began = time.perf_counter()
result = {call}
seconds = time.perf_counter() - began
status = dict(line.split(":") for line in open("/proc/self/status"))
print(seconds, *(int(status[key].split()[0]) * 1024 / 1e6 for key in ("VmHWM", "VmRSS")))
"""
FRAME = """
import numpy
frame = pandas.DataFrame(numpy.random.default_rng(0).normal(size=({rows}, 51)), copy=False)
frame.columns = [*(f"x{{i}}" for i in range(50)), "y"]
"""
MODEL = (
    "model = fitdoctor.load('result').model; row = pandas.read_csv('one.csv'); model.predict(row)"
)


def generate(rows: int) -> None:
    random = np.random.default_rng(0)

    def numbers(rows: int, columns: int) -> pa.Table:
        x = random.normal(size=(columns, rows)).round(6)
        y = 2 * x[0] + np.sin(x[1]) + random.normal(size=rows) / 10
        return pa.table([*x, y], [*(f"x{i}" for i in range(columns)), "y"])

    long = numbers(rows, 50)
    short = long[: rows // 10]
    labels = np.char.add("c", random.integers(0, 100_000, 400_000).astype(str))
    classes = np.char.add("k", random.integers(0, 1000, 400_000).astype(str))
    tables = {
        "long": long,
        "short": short,
        "one": long[:1],
        "wide": numbers(200, 20_000),
        "levels": numbers(400_000, 3).append_column("c", pa.array(labels)),
        "classes": numbers(400_000, 3).set_column(3, "y", pa.array(classes)),
    }
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, f"{name}.csv")
    pyarrow.parquet.write_table(long, "long.parquet")
    with Path("long.csv").open("rb") as plain, gzip.open("long.csv.gz", "wb", 1) as zipped:
        shutil.copyfileobj(plain, zipped)

    import fitdoctor

    fitdoctor.fit(long[:2000], "y", effort="quick", out="result")


def in_process(call: str, setup: str = "") -> str:
    program = PROGRAM.format(setup=setup, call=call)
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    seconds, peak, after = map(float, printed.split())
    return f"{seconds:8.3f} s {peak:6.0f} MB at the peak {after:6.0f} MB after"


def command(table: str) -> str:
    """The peak is the child's own: a process that was forked would count this one's pages."""
    program = (
        "import atexit, sys; from fitdoctor.cli import main; "
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    line = [sys.executable, "-c", program, "predict", "result", table, "--out", "predictions.csv"]
    began = time.perf_counter()
    status = subprocess.check_output(line, text=True, stderr=subprocess.DEVNULL)
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return f"{time.perf_counter() - began:8.3f} s {peak:6.0f} MB at the peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="Run the cases whose name contains this.")
    arguments = parser.parse_args()
    folder = arguments.folder / str(arguments.rows)
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if not Path("result").exists():
        generate(arguments.rows)

    cases = [("prepare(frame, 'y')", FRAME.format(rows=arguments.rows))]
    for name in ("short.csv", "long.csv", "long.csv.gz", "long.parquet"):
        cases.append((f"prepare('{name}', 'y')", ""))
    cases += [(f"prepare('{name}.csv', 'y')", "") for name in ("wide", "levels", "classes")]
    for peer in ("pandas.read_csv", "pyarrow.csv.read_csv"):
        cases += [(f"{peer}('{name}')", "") for name in ("long.csv", "long.csv.gz", "wide.csv")]
    cases += [
        ("[model.predict(row) for _ in range(1000)]", MODEL),
        ("model.predict(frame)", FRAME.format(rows=arguments.rows) + MODEL),
    ]
    for call, setup in cases:
        if arguments.only in call:
            print(f"{call:42}{in_process(call, setup)}", flush=True)
    for table in ("one.csv", "short.csv", "long.csv"):
        if arguments.only in (name := f"fitdoctor predict {table}"):
            print(f"{name:42}{command(table)}", flush=True)


if __name__ == "__main__":
    main()
