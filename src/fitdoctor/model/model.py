"""The treated model as users hold it: tables in, predictions out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fitdoctor.core.arrays import Floats
from fitdoctor.core.errors import InputError
from fitdoctor.core.metrics import METRICS
from fitdoctor.model.ensemble import Ensemble
from fitdoctor.tables.prepare import labelled_rows
from fitdoctor.tables.read import read_table
from fitdoctor.tables.schema import Schema
from fitdoctor.tables.target import Target

_CHUNK_ROWS = 16_384


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Preprocessing and weights together. `rows` is a path or a dataframe."""

    schema: Schema
    target: Target
    blend: Ensemble
    best_single: Ensemble
    metric: str
    weight: str | None = None  # the column that weighted the rows

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the probabilities. Empty for regression."""
        return np.array(self.target.classes)

    @property
    def single(self) -> "Model":
        """One plain network: the best single recipe, trained once."""
        return replace(self, blend=self.best_single)

    def predict(self, rows: object) -> np.ndarray:
        """A value, or the likeliest class, for each row."""
        return self._decide(self._predictions(self.schema.matrix(rows)))

    def predict_proba(self, rows: object) -> Floats:
        """(rows, classes) probabilities."""
        if not self.target.classes:
            raise InputError("A regression model has no class probabilities. Use predict.")
        return self._predictions(self.schema.matrix(rows))

    def predict_frame(self, rows: object) -> pd.DataFrame:
        """A column "prediction", then "probability_<class>" for each class."""
        predictions = self._predictions(self.schema.matrix(rows))
        names = [f"probability_{label}" for label in self.target.classes]
        frame = pd.DataFrame(predictions[:, : len(names)], columns=names)
        frame.insert(0, "prediction", self._decide(predictions))
        return frame

    def evaluate(self, rows: object) -> dict[str, object]:
        """Errors on the rows that have a target: "error" in the model's metric, then all others."""
        table = read_table(rows)
        data = labelled_rows(table, self.schema, self.target, self.weight)
        everything, predictions = np.arange(len(data)), self._predictions(data.x)
        errors = {
            metric.name: metric.error(data, everything, predictions)
            for metric in METRICS.values()
            if metric.for_classes == bool(data.classes)
        }
        counts = {"rows": len(data), "rows_skipped": len(table) - len(data)}
        return {"metric": self.metric, "error": errors[self.metric]} | counts | errors

    def _predictions(self, x: Floats) -> Floats:
        predictions = np.empty((len(x), len(self.target.classes) or 1))
        for start in range(0, len(x), _CHUNK_ROWS):
            rows = np.arange(start, min(start + _CHUNK_ROWS, len(x)))
            predictions[rows] = self.blend.predict(x, rows)
        return predictions

    def _decide(self, predictions: Floats) -> np.ndarray:
        if self.target.classes:
            return self.classes[predictions.argmax(axis=1)]
        return predictions[:, 0]

    def __repr__(self) -> str:
        recipes = len(self.blend.members)
        return f"<fitdoctor.Model for {self.target.name!r} ({self.target.task}), recipes={recipes}>"
