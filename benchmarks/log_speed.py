"""`fitdoctor diagnose` against importing pandas, and on long logs in each kind of file.

python benchmarks/log_speed.py
"""

import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 5


def run(*arguments):
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def readings(rows):
    for step in range(1, rows + 1):
        loss = 0.1 + step**-0.5 + step * 7919 % 100 / 1e4
        yield {"step": step, "loss": loss} | ({"val_loss": loss + 0.05} if step % 10 == 0 else {})


def as_csv(rows):
    yield b"step,loss,val_loss\n"
    for row in readings(rows):
        yield f"{row['step']},{row['loss']},{row.get('val_loss', '')}\n".encode()


def as_json_lines(rows):
    return (json.dumps(row).encode() + b"\n" for row in readings(rows))


def as_text(rows):
    for row in readings(rows):
        yield ", ".join(f"{name}: {value}" for name, value in row.items()).encode() + b"\n"


def as_events(rows):
    """Without checksums, which take minutes to compute here and which fitdoctor does not read."""
    from tensorboard.compat.proto.event_pb2 import Event

    for row in readings(rows):
        step = row.pop("step")
        for tag, value in row.items():
            summary = {"value": [{"tag": tag, "simple_value": value}]}
            record = Event(wall_time=step, step=step, summary=summary).SerializeToString()
            yield struct.pack("<QI", len(record), 0) + record + bytes(4)


def written(path, lines):
    with path.open("wb") as file:
        file.writelines(lines)
    return path


if __name__ == "__main__":
    diagnose = "-m", "fitdoctor", "diagnose"
    with tempfile.TemporaryDirectory() as name:
        log = written(Path(name, "log.csv"), as_csv(1000))
        pairs = [(run("-c", "import pandas")[0], run(*diagnose, log)[0]) for _ in range(REPEATS)]
        pandas, ours = map(min, zip(*pairs, strict=True))
        print(f"1,000 rows of CSV: {ours:.2f} s. Importing pandas: {pandas:.2f} s.\n")
        print("| File | 100,000 rows | 1,000,000 rows |\n|---|---|---|")
        kinds = {"csv": as_csv, "jsonl": as_json_lines, "txt": as_text, "tfevents": as_events}
        for kind, lines in kinds.items():
            logs = (written(Path(name, f"log.{kind}"), lines(rows)) for rows in (10**5, 10**6))
            cells = ["{:.1f} s, {:.0f} MB".format(*run(*diagnose, log)) for log in logs]
            print(f"| {kind} | {' | '.join(cells)} |", flush=True)
