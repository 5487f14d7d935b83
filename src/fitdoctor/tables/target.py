"""The column to predict: which task it poses, and its values as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fitdoctor.core.arrays import Flags, Floats
from fitdoctor.core.dataset import Task
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import PLAIN, Cells, Parsed, Spelling
from fitdoctor.tables.distinct import NO_VALUE
from fitdoctor.tables.infer import is_identifier, nearly_distinct
from fitdoctor.tables.labels import class_keys
from fitdoctor.tables.limits import MAX_CLASSES
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.read import Table, read_table
from fitdoctor.tables.table import listing

Label = str | int | float | bool

TASKS = ("regression", "classification", "binary", "multiclass")


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: tuple[Label, ...] = ()  # sorted; empty for regression
    spelling: Spelling = PLAIN

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The column, if its spelling in a file can tell one class from another."""
        return (self.name,) if self.classes and isinstance(self.classes[0], str) else ()

    def encode(self, table: object) -> Floats:
        """Each row's value or class index, as float64; NaN where missing."""
        table = read_table(table)
        cells = Cells(table, table.column(self.name))
        if self.task == "regression":
            return cells.read("number", self.spelling)
        if type(self.classes[0]) in (int, float) and _exact(np.array(self.classes, dtype=float)):
            values = cells.read("number", self.spelling)
            present = ~np.isnan(values)
            places = pd.Index(self.classes, dtype=float).get_indexer(pd.Index(values))
            codes: Floats = np.where(places < 0, np.nan, places)
        else:
            present = cells.rows_with(~matches(cells.texts, NO_VALUE))
            codes = cells.label_codes(class_keys(self.classes), self.spelling.versions)
        if (unseen := present & np.isnan(codes)).any():
            raise cells.error(
                unseen,
                f"is not a class that the model was fitted on ({listing(self.classes)}). "
                "Correct or remove such rows, or fit again with them.",
            )
        return codes


def _exact(numbers: Floats) -> bool:
    """Whether floats can tell these numbers from the whole numbers beside them."""
    return bool(np.abs(numbers).max() < 2**53)


class TargetColumn:
    """A target before its task is settled, which needs to know the rows that will be used."""

    def __init__(self, table: Table, name: str, task: str | None) -> None:
        if task is not None and task not in TASKS:
            raise InputError(f"Unknown task {task!r}. Choose one of {listing(TASKS)}.")
        self.name, self.task = name, task
        self.cells = Cells(table, name)
        self.parsed = self.cells.infer(force=task == "regression")
        is_quantity = self.parsed and self.parsed.spelling.is_converted
        if is_quantity and task != "regression" and (task or len(self.cells.texts) < 10):
            self.parsed = None  # classes such as "500 g" and "1 kg" keep their names
        if task == "regression" and self.parsed is None:
            self.parsed = Parsed("number", self.cells.read("number", PLAIN))
        if self.parsed is None:
            return
        if task in (None, "regression"):
            if self.parsed.kind == "date":
                raise InputError(
                    f"The target {name!r} holds dates. Predict a number instead, such as the "
                    "days from a start date."
                )
        elif self.parsed.kind == "date" or self.parsed.spelling.strays:
            self.parsed = None  # asked for classes, a word among numbers is one more class

    @property
    def present(self) -> Flags:
        if self.parsed is not None:
            return ~np.isnan(self.parsed.values)
        return self.cells.rows_with(self._is_label())

    def settle(self, rows: Flags) -> Target:
        if self.parsed is None:
            return self._classifier(self._labels(rows), rows, self.cells.label_spelling)
        values = self.parsed.values[rows]
        distinct, counts = np.unique(values, return_counts=True)
        if self.task is None and is_identifier(self.name, values):
            raise self._identifier_error()
        whole = bool((distinct == np.floor(distinct)).all())
        coded = (
            whole
            and -1 <= distinct[0] <= distinct[-1] <= 10
            and len(distinct) > 0.8 * (distinct[-1] - distinct[0] + 1)
            and np.median(counts) >= 5
        )
        if self.task == "regression" or not (self.task or coded or len(distinct) == 2):
            if len(distinct) == 1:
                raise InputError(
                    f"The target {self.name!r} is constant: every row has {distinct[0]:g}. "
                    "Choose a column that varies."
                )
            if not 1e-100 < np.abs(distinct).max() < 1e100:
                raise InputError(
                    f"The target {self.name!r} reaches {np.abs(distinct).max():g}; its largest "
                    "value must lie between 1e-100 and 1e100. Change its units."
                )
            return Target(self.name, "regression", spelling=self.parsed.spelling)
        spelling = self.parsed.spelling
        # In a file everything is text, but in a dataframe "1" is the label that the user chose.
        quoted = not self.cells.table.is_text and self.cells.holds_text
        if (quoted and not spelling.strays) or not _exact(distinct):
            return self._classifier(self._labels(rows), rows, PLAIN)
        return self._classifier(distinct.astype(int if whole else float).tolist(), rows, spelling)

    def _is_label(self) -> Flags:
        texts = self.cells.texts
        labelled = np.array([key != "" for key in self.cells.keys], dtype=bool)
        not_available = matches(texts, "^NA$")
        # NA is R's missing value, except among other codes such as EU and APAC.
        if (matches(texts, "^[A-Z]{2,4}$") & ~matches(texts, "^(NA|YES|NO|TRUE)$")).any():
            return labelled
        return labelled & ~not_available

    def _labels(self, rows: Flags) -> list[Label]:
        """One label for each class: the commonest of its spellings."""
        counts = np.bincount(self.cells.codes[rows])
        originals = self.cells.distinct.tolist()
        labels: dict[str, Label] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            label = originals[code]
            label = label.item() if isinstance(label, np.generic) else label
            plain = label if isinstance(label, int | float) else str(label).strip()
            labels.setdefault(self.cells.keys[code], plain)
        return list(labels.values())

    def _classifier(self, labels: list[Label], rows: Flags, spelling: Spelling) -> Target:
        name, count = self.name, len(labels)
        if count == 1:
            raise InputError(
                f"The target {name!r} has only one class, {labels[0]!r}. "
                "Add rows of another class, or choose a column that varies."
            )
        if type(labels[0]) is not int and nearly_distinct(count, int(rows.sum())):
            raise self._identifier_error()
        if count > MAX_CLASSES:
            raise InputError(
                f"The target {name!r} has {count:,} classes and the limit is {MAX_CLASSES:,}. "
                "Merge rare classes, or use --task regression if it is a quantity."
            )
        if self.task == "binary" and count > 2:
            raise InputError(
                f"The task is binary but the target {name!r} has {count} classes "
                f"({listing(labels)}). Use --task multiclass."
            )
        task: Task = "binary" if count == 2 else "multiclass"
        return Target(name, task, tuple(sorted(labels)), spelling)

    def _identifier_error(self) -> InputError:
        return InputError(
            f"The target {self.name!r} looks like an id: nearly every row has its own value. "
            "Choose another column, or use --task regression if it is a quantity."
        )
