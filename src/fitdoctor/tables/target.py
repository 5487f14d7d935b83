"""The column to predict: which task it poses, and its values as numbers."""

from dataclasses import dataclass

import numpy as np

from fitdoctor.core.arrays import Flags, Floats
from fitdoctor.core.dataset import Task
from fitdoctor.core.errors import InputError
from fitdoctor.tables.cells import NO_VALUE, Cells, Reading, Spelling, label_key
from fitdoctor.tables.infer import is_identifier, nearly_distinct
from fitdoctor.tables.numerals import matches
from fitdoctor.tables.read import Table, read_table
from fitdoctor.tables.table import listing

Label = str | int | float | bool

TASKS = ("regression", "classification", "binary", "multiclass")
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    classes: tuple[Label, ...] = ()  # sorted; empty for regression
    spelling: Spelling = Spelling()

    def encode(self, table: object) -> Floats:
        """Each row's value or class index, as float64; NaN where missing."""
        table = read_table(table)
        cells = Cells(table, table.column(self.name))
        if self.task == "regression":
            return cells.read("number", self.spelling)
        codes = cells.label_codes([label_key(str(label)) for label in self.classes])
        absent = matches(cells.texts, NO_VALUE) | cells.among(self.spelling.strays)
        if (unseen := np.isnan(codes) & ~absent).any() and type(self.classes[0]) is float:
            # Such as 0,5 for the class 0.5.
            index = {label: code for code, label in enumerate(self.classes)}
            first_rows = np.unique(cells.codes, return_index=True)[1][-len(codes) :]
            numbers = cells.read("number", self.spelling)[first_rows]
            codes = np.array([index.get(number, np.nan) for number in numbers], dtype=np.float64)
            unseen = np.isnan(codes) & ~absent
        if unseen.any():
            raise cells.error(
                unseen,
                f"is not a class that the model was fitted on ({listing(self.classes)}). "
                "Correct or remove such rows, or fit again with them.",
            )
        return cells.per_row(codes)


class TargetColumn:
    """A target before its task is settled, which needs to know the rows that will be used."""

    def __init__(self, table: Table, name: str, task: str | None) -> None:
        if task is not None and task not in TASKS:
            raise InputError(f"Unknown task {task!r}. Choose one of {listing(TASKS)}.")
        self.name, self.task = name, task
        self.cells = Cells(table, name)
        self.reading = self.cells.infer(force=task == "regression")
        if task == "regression" and self.reading is None:
            self.reading = Reading("number", self.cells.read("number", Spelling()))
        if self.reading is not None and self.reading.kind == "date":
            if task in (None, "regression"):
                raise InputError(
                    f"The target {name!r} holds dates. Predict a number instead, such as the "
                    "days from a start date."
                )
            self.reading = None
        if task not in (None, "regression") and self.reading and self.reading.spelling.strays:
            self.reading = None  # asked for classes, a word among numbers is one more class

    @property
    def present(self) -> Flags:
        if self.reading is not None:
            return ~np.isnan(self.reading.values)
        return np.append(self._is_label(), False)[self.cells.codes]

    def settle(self, rows: Flags) -> Target:
        if self.reading is None:
            return self._classifier(self._labels(rows), rows, Spelling())
        values = self.reading.values[rows]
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
            return Target(self.name, "regression", spelling=self.reading.spelling)
        if whole and not self.reading.spelling.unit:
            in_memory = self.cells.table.written is None
            exact = self.cells.series.dtype.kind == "i" or (
                in_memory and self.cells.series.dtype == "str" and not self.reading.spelling.strays
            )
            labels = self._labels(rows) if exact else [int(value) for value in distinct]
        else:
            labels = distinct.tolist()
        return self._classifier(labels, rows, self.reading.spelling)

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
        if self.cells.series.dtype == object:
            first_rows = np.unique(self.cells.codes, return_index=True)[1][-len(originals) :]
            originals = self.cells.series.iloc[first_rows].tolist()
        labels: dict[str, Label] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            label = originals[code]
            label = label.item() if isinstance(label, np.generic) else label
            plain = label if isinstance(label, int | float) else str(label).strip()
            labels.setdefault(self.cells.keys[code], plain)
        if len({isinstance(label, str) for label in labels.values()}) > 1:
            return [str(label) for label in labels.values()]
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
