"""`fitdoctor predict` and `fitdoctor evaluate`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fitdoctor.cli.shared import (
    Dates,
    Decimal,
    Encoding,
    Folder,
    Json,
    Sheet,
    Single,
    Table,
    Threshold,
    column,
    note,
    saved_model,
)
from fitdoctor.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from fitdoctor.core.evidence import Dropped, Shift


def predict(
    folder: Folder,
    table: Table,
    keep: Annotated[list[str] | None, column("Copy it to the output. May be repeated.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file, in place of stdout.")
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add the columns low and high, for a level such as 0.9."),
    ] = None,
    threshold: Threshold = None,
    single: Single = False,
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Predict with a saved model. Writes CSV: the prediction, then class probabilities."""
    model = saved_model(folder, single, threshold)
    from fitdoctor.report.spreadsheet import to_csv
    from fitdoctor.report.wording import dropped_subject
    from fitdoctor.store.folder import replace_file
    from fitdoctor.tables.parallel import in_order

    if out:
        _check_output(out, table, folder)
    reading = {"dates": dates, "decimal": decimal, "sheet": sheet, "encoding": encoding}
    shifts: list[Shift] = []
    blocks = model.predict_blocks(table, keep or (), interval, shifts.extend, **reading)
    rows = 0
    skipped: tuple[Dropped, ...] = ()

    def frames() -> Iterator[tuple["pd.DataFrame", bool]]:
        nonlocal rows, skipped
        for number, block in enumerate(blocks):
            frame, skipped = block
            rows += len(frame)
            yield frame, number == 0

    parts = in_order(lambda piece: to_csv(*piece).encode(), frames())
    if out:
        replace_file(out, parts)
    else:
        sys.stdout.buffer.writelines(parts)
    for part in skipped:
        note(f"Skipped {dropped_subject(part)}: {part.reason}")
    _note_shifts(shifts)
    if out:
        note(f"Wrote {rows:,} predictions to {out}")


def _note_shifts(shifts: "list[Shift]") -> None:
    from fitdoctor.tables.shifts import told

    for sentence in told(shifts):
        note(f"Warning: {sentence}")


def _check_output(out: Path, table: str, folder: Path) -> None:
    from fitdoctor.store.folder import result_files
    from fitdoctor.tables.files import local_path

    protected = filter(Path.exists, [local_path(table), *result_files(folder)])
    if out.exists() and any(map(out.samefile, protected)):
        raise InputError(
            f"--out {out} would overwrite the input or the result. Choose another file."
        )
    if out.suffix.lower() in (".xlsx", ".parquet", ".gz"):
        raise InputError(
            f"Predictions are plain CSV, which would not open as {out.suffix}. "
            "Give --out a name that ends in .csv."
        )


def evaluate(
    folder: Folder,
    table: Table,
    threshold: Threshold = None,
    single: Single = False,
    json: Json = False,
    dates: Dates = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Measure a saved model's error on new rows that have the target."""
    import msgspec

    from fitdoctor.core.evidence import Shift

    result: dict[str, Any] = saved_model(folder, single, threshold).evaluate(
        table, dates=dates, decimal=decimal, sheet=sheet, encoding=encoding
    )
    if json:
        print(msgspec.json.encode(result).decode())
        return
    metric, error, rows, skipped, constant, shifts = (
        result.pop(key) for key in ("metric", "error", "rows", "rows_skipped", "constant", "shifts")
    )
    left_out = f" ({skipped:,} more had no target or no weight)" if skipped else ""
    print(f"{metric} {error:.6g} on {rows:,} rows{left_out}")
    print("also: " + ", ".join(f"{k} {v:.4g}" for k, v in result.items() if k != metric))
    if constant is not None:
        is_worse = error > constant and rows >= 20
        verdict = ", so do not use the model on such rows" if is_worse else ""
        print(f"a constant guess gives {constant:.6g}{verdict}", flush=True)
    _note_shifts([Shift(**shift) for shift in shifts])
