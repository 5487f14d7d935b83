"""`fitdoctor predict` and `fitdoctor evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fitdoctor.cli.shared import Folder, Json, Single, Table, column, note, saved_model
from fitdoctor.core.errors import InputError


def predict(
    folder: Folder,
    table: Table,
    keep: Annotated[list[str] | None, column("Copy it to the output. May be repeated.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to stdout.")] = None,
    single: Single = False,
) -> None:
    """Predict with a saved model. Writes CSV: the prediction, then class probabilities."""
    from fitdoctor.report.spreadsheet import to_csv
    from fitdoctor.report.wording import dropped_subject
    from fitdoctor.store.folder import replace_file, result_files
    from fitdoctor.tables.read import read_table

    model, rows = saved_model(folder, single), read_table(table)
    if out and out.exists() and any(map(out.samefile, [Path(table), *result_files(folder)])):
        raise InputError(
            f"--out {out} would overwrite the input or the result. Choose another file."
        )
    kept = [rows.verbatim(name) for name in keep or ()]
    frame = model.predict_frame(rows)
    for skipped in rows.skipped:
        note(f"Skipped {dropped_subject(skipped)}: {skipped.reason}")
    for place, copied in enumerate(kept):
        name = f"{copied.name}_input" if copied.name in frame else copied.name
        frame.insert(place, name, copied, allow_duplicates=True)
    if out:
        replace_file(out, to_csv(frame).encode())
        note(f"Wrote {len(frame):,} predictions to {out}")
    else:
        sys.stdout.buffer.write(to_csv(frame).encode())


def evaluate(folder: Folder, table: Table, single: Single = False, json: Json = False) -> None:
    """Measure a saved model's error on new rows that have the target."""
    import msgspec

    result = saved_model(folder, single).evaluate(table)
    if json:
        print(msgspec.json.encode(result).decode())
        return
    metric, error, rows, skipped = (
        result.pop(key) for key in ("metric", "error", "rows", "rows_skipped")
    )
    left_out = f" ({skipped:,} more had no target or no weight)" if skipped else ""
    print(f"{metric} {error:.6g} on {rows:,} rows{left_out}")
    print("also: " + ", ".join(f"{k} {v:.4g}" for k, v in result.items() if k != metric))
