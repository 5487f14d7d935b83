"""How well suspect labels are ranked after 20% are flipped, beside cleanlab (which it needs).

cleanlab gets five-fold probabilities from a logistic regression, an MLP and boosted trees, and the
best of its scores over them counts. Rows that fitdoctor does not list tie for last place.

python benchmarks/suspects.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import fitdoctor

TABLES = {"spambase": "type", "satellite": "classes", "letter": "lettr", "adult": "income"}
MODELS = [
    LogisticRegression(),
    MLPClassifier(early_stopping=True, random_state=0),
    HistGradientBoostingClassifier(early_stopping=True, random_state=0),
]


def row(path, target):
    table = pd.read_csv(path).drop_duplicates().sample(frac=1, random_state=0)[:4000]
    y, classes = pd.factorize(table.pop(target))
    rng = np.random.default_rng(0)
    flipped = rng.random(len(y)) < 0.2
    y = (y + flipped * rng.integers(1, len(classes), len(y))) % len(classes)

    report = fitdoctor.fit(table.assign(label=y), "label", task="classification")
    ours = np.zeros(len(y))
    for suspect in report.evidence.suspects:
        ours[suspect.row] = suspect.score
    x = scale(pd.get_dummies(table).astype(float))
    beliefs = [cross_val_predict(model, x, y, method="predict_proba") for model in MODELS]
    theirs = max(
        average_precision_score(flipped, -get_label_quality_scores(y, belief, method=method))
        for belief in beliefs
        for method in ("self_confidence", "normalized_margin")
    )
    named = "noisy-labels" in {finding.code for finding in report.findings}
    return (
        f"| {path.stem} | {average_precision_score(flipped, ours):.3f} | {theirs:.3f} | {named} |"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Table | fitdoctor | cleanlab | `noisy-labels` raised |\n|---|---|---|---|")
    for name, target in TABLES.items():
        print(row(Path(sys.argv[1]) / f"{name}.csv", target), flush=True)
