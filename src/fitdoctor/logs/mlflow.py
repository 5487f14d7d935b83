"""MLflow's two local stores: a file for each metric, or one SQLite database."""

import math
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fitdoctor.core.errors import InputError
from fitdoctor.logs.log import Log, from_readings

FORMAT = "MLflow"

# Time, value, step; early versions have no step, and late ones may add a data set.
_LINE = re.compile(
    rb"^(\d{1,18}) ([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))(?: (-?\d{1,18}))?(?: \S.*)?\r?$",
    re.M | re.I,
)
_QUERY = """
    SELECT run_uuid, name, key, timestamp, step, value, is_nan FROM metrics JOIN runs
    USING (run_uuid) WHERE lifecycle_stage = 'active' ORDER BY timestamp, step
"""


def is_metric(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_LINE.match(file.readline(1000)))


def is_discarded(folder: Path) -> bool:
    """A deleted run stays in place, and a logged model repeats the metrics of its run."""
    meta = folder / "meta.yaml"
    is_model = folder.parent.name == "models" and (folder / "metrics").is_dir()
    return is_model or (meta.is_file() and b"lifecycle_stage: deleted" in meta.read_bytes())


def log_in(folder: Path, files: list[Path]) -> Log:
    """`folder` is a run's `metrics`. A name with slashes is stored in folders of its own."""
    readings = {}
    for file in files:
        text = file.read_bytes()
        lines = _LINE.findall(text)
        if len(lines) > 1 and not text.endswith(b"\n"):
            before, last = (step for _, _, step in lines[-2:])
            if before and (not last or int(last) <= int(before)):
                lines.pop()  # cut off before its step ends
        rows = [(float(time), float(step or 0), float(value)) for time, value, step in lines]
        readings[file.relative_to(folder).as_posix()] = rows
    tag = folder.parent / "tags" / "mlflow.runName"
    name = tag.read_text("utf-8", "replace").strip() if tag.is_file() else ""
    return replace(from_readings(folder.parent, FORMAT, readings), label=name)


def logs_in_database(path: Path) -> Iterator[Log]:
    runs: dict[str, dict[str, list[tuple[float, float, float]]]] = {}
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            for run, name, key, time, step, value, is_nan in database.execute(_QUERY):
                # It stores infinity as the largest float.
                value = math.nan if is_nan else value * (math.inf if abs(value) > 1e308 else 1)
                label = f"{name} ({run[:8]})" if name else run
                runs.setdefault(label, {}).setdefault(key, []).append((time, step, value))
    except sqlite3.Error as error:
        raise InputError(f"{path} is a database, but not one of MLflow's ({error}).") from None
    for label, series in runs.items():
        yield replace(from_readings(path, FORMAT, series), label=label)
