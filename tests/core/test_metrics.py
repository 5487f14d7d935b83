import numpy as np
import pytest
from planted import dataset
from sklearn import metrics

from fitdoctor import InputError
from fitdoctor.core.metrics import find_metric, softmax

REFERENCES = {
    "rmse": metrics.root_mean_squared_error,
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": lambda y, p, **w: 1 - metrics.r2_score(y, p, **w),
    "log_loss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "accuracy": lambda y, p, **w: 1 - metrics.accuracy_score(y, p.argmax(1), **w),
    "balanced_accuracy": lambda y, p, **w: 1 - metrics.balanced_accuracy_score(y, p.argmax(1), **w),
    "auc": lambda y, p, **w: (
        1 - metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr", **w)
    ),
}
NAMES = list(REFERENCES)
CASES = [(name, 0) for name in NAMES[:4]] + [(name, k) for name in NAMES[4:] for k in (2, 4)]


def predicted(classes, seed, rows=300):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows) if classes else rng.normal(size=rows)
    noise = rng.normal(size=(rows, classes or 1))
    predictions = softmax((np.eye(classes)[y] + noise).round()) if classes else y[:, None] + noise
    return dataset(noise, y, classes, weights=rng.uniform(1, 3, rows)), np.arange(rows), predictions


@pytest.mark.parametrize(("name", "classes"), CASES)
def test_weighted_errors_match_scikit_learn(name, classes):
    data, rows, predictions = predicted(classes, 0)
    expected = REFERENCES[name](data.y, predictions, sample_weight=data.weights)
    assert find_metric(name, classes).error(data, rows, predictions) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "classes"), CASES)
def test_influence_gives_the_spread_between_samples(name, classes):
    measured = [
        find_metric(name, classes).measure(*predicted(classes, seed)) for seed in range(200)
    ]
    claimed = np.mean([np.linalg.norm(each.influence) for each in measured])
    assert claimed == pytest.approx(np.std([each.value for each in measured]), rel=0.2)


@pytest.mark.parametrize(("name", "classes"), [("my_score", 0), ("auc", 0), ("rmse", 2)])
def test_the_direction_of_an_unknown_metric_is_not_guessed(name, classes):
    with pytest.raises(InputError, match="Use one of"):
        find_metric(name, classes)


def test_metric_names_are_read_as_people_type_them():
    assert find_metric(" ROC-AUC", 2).name == find_metric("1-auc", 2).name == "1-auc"
