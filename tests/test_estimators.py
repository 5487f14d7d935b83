import numpy as np
import pytest
from planted import blobs, linear, mixed
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fitdoctor
from fitdoctor import FitDoctorClassifier, FitDoctorRegressor


@parametrize_with_checks([FitDoctorRegressor(effort="quick"), FitDoctorClassifier(effort="quick")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "table"),
    [(FitDoctorRegressor, linear(150, 4, 3, 0.2)), (FitDoctorClassifier, blobs(150, 3))],
)
def test_pipelines_and_cross_validation(estimator, table):
    pipeline = make_pipeline(StandardScaler(), estimator(effort="quick"))
    assert cross_val_score(pipeline, table.drop(columns="y"), table.y, cv=3).min() > 0.95


def test_the_estimator_is_fit_by_another_door():
    table = mixed().sample(frac=1, random_state=0)
    estimator = FitDoctorRegressor(effort="quick", random_state=4)
    estimator.fit(table.drop(columns="price"), table.price)
    report = fitdoctor.fit(table, "price", effort="quick", seed=4)
    np.testing.assert_array_equal(
        estimator.predict(table.iloc[:, ::-1]), report.model.predict(table)
    )
    assert estimator.report_.verdict == report.verdict


def test_labels_come_back_exactly_as_given(tmp_path):
    table = blobs(90, 3)
    x, y = table.drop(columns="y"), table.y.map({"c0": "a", "c1": "A", "c2": "NA"})
    estimator = FitDoctorClassifier(effort="quick").fit(x, y)
    assert estimator.predict(x).tolist() == y.tolist()
    estimator.report_.save(tmp_path)
    assert fitdoctor.load(tmp_path).model.predict(x).tolist() == y.tolist()
