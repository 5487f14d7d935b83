import numpy as np
import pandas as pd
import pytest
from planted import blobs, linear, mixed, parabola
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fitdoctor
from fitdoctor import InputError
from fitdoctor.remedies.knobs import known_knobs


def fit(table, start, target="y", **options):
    return fitdoctor.fit(table, target, start=start, threads=1, **options)


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(table.drop(columns="y")) - table.y) ** 2))


def test_an_unpruned_tree_overfits_and_comes_back_better():
    table, fresh, tree = (
        linear(400, 6, 2, 1.5),
        linear(4000, 6, 2, 1.5, seed=1),
        DecisionTreeRegressor(),
    )
    report = fit(table, tree)
    assert report.verdict == "overfit"
    assert not hasattr(tree, "tree_") and tree.get_params() == DecisionTreeRegressor().get_params()
    before = rmse(clone(tree).fit(table.drop(columns="y"), table.y), fresh)
    assert report.score.low < rmse(report.model, fresh) < min(report.score.high, 0.85 * before)


def test_a_classifier_keeps_its_labels():
    table = blobs(2300, distance=1.5)
    table["y"] = np.where(table.y == table.y[0], "cat", "dog")
    report = fit(table[:300], DecisionTreeClassifier())
    x, y = table.drop(columns="y"), table.y
    assert report.verdict == "overfit"
    assert report.model.score(x[300:], y[300:]) > DecisionTreeClassifier(random_state=0).fit(
        x[:300], y[:300]
    ).score(x[300:], y[300:])


def test_a_stump_on_concrete_underfits(shared_data):
    folder = shared_data / "tables"
    entry = pd.read_csv(folder / "index.csv").set_index("name").loc["concrete"]
    [path] = folder.glob("concrete.*")
    report = fit(path, DecisionTreeRegressor(max_depth=1), entry.target)
    assert report.verdict == "underfit"
    assert report.score.treated < 0.6 * report.score.start


def test_a_line_through_a_parabola_gets_a_higher_degree():
    report = fit(parabola(300), make_pipeline(PolynomialFeatures(1), Ridge()))
    assert report.verdict == "underfit"
    assert report.model[0].degree == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_well_tuned_ridge_is_left_alone(seed):
    table = linear(500, 8, 8, 1, seed=seed)
    report = fit(table, Ridge(alpha=1.0))
    assert (report.verdict, report.evidence.changes) == ("good", {})
    assert report.model.get_params() == Ridge(alpha=1.0).get_params()
    np.testing.assert_allclose(
        report.model.coef_, Ridge().fit(table.drop(columns="y"), table.y).coef_
    )


def test_selection_is_learned_without_the_scored_rows():
    assert fit(linear(80, 300, 1, 1e6), LinearRegression(), effort="normal").verdict == "no-signal"


def test_a_bare_estimator_gets_an_encoder_and_the_snippet_rebuilds_it():
    table = mixed()
    x, y = table.drop(columns="price"), table.price
    report = fit(table, Lasso(alpha=1000), "price")
    assert report.verdict == "underfit"
    own = {"estimator": Lasso(alpha=1000), "X": x, "y": y}
    exec(report.evidence.snippet, own)
    if not {"clean", "jitter"} & report.evidence.changes.keys():
        np.testing.assert_allclose(own["model"].predict(x), report.model.predict(x), rtol=1e-6)


def test_a_pipeline_gets_its_columns_by_name_from_a_file(tmp_path):
    table = linear(200, 30, 2, 0.5).assign(kind=list("abcd") * 50)
    table.to_csv(tmp_path / "rows.csv", sep=";", index=False)
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder=StandardScaler())
    start = make_pipeline(columns, KNeighborsRegressor(1))
    report = fit(
        tmp_path / "rows.csv", start, test=table.assign(y=table.y + 100), out=tmp_path / "out"
    )
    assert report.evidence.changes["keep_columns"] < 10
    assert report.score.treated == pytest.approx(100, rel=0.01)
    own = {"estimator": start, "X": table.drop(columns="y"), "y": table.y}
    exec(report.evidence.snippet, own)
    assert [name for name, _ in own["model"].steps] == [name for name, _ in report.model.steps]
    assert fitdoctor.load(tmp_path / "out").to_dict() == report.to_dict()


class Shrunk(RegressorMixin, BaseEstimator):
    def __init__(self, share=0.1):
        self.share = share

    def fit(self, X, y):
        if self.share > 1:
            raise ValueError("a share is at most 1")
        self.line_ = LinearRegression().fit(X, y)
        return self

    def predict(self, X):
        return self.share * self.line_.predict(X)


def test_the_user_names_the_parameters_of_other_estimators():
    report = fit(linear(200, 3, 3, 0.2), Shrunk(), tune={"share": np.array([0.5, 1, 2])})
    assert (report.verdict, report.model.share) == ("underfit", 1)


def test_a_classifier_without_probabilities_is_scored_by_accuracy():
    assert fit(blobs(100), SVC(), effort="quick").score.metric == "1-accuracy"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=np.inf),
        SVC(),
        MLPRegressor(hidden_layer_sizes=(4,), max_iter=2),
        GradientBoostingRegressor(n_estimators=3),
        HistGradientBoostingClassifier(max_iter=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_value_for_a_known_parameter_is_valid(estimator):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    knobs = dict(known_knobs(estimator))
    assert knobs
    for name, knob in knobs.items():
        for value in [v for race in knob.ladder(estimator.get_params()[name], 48) for v in race]:
            assert len(clone(estimator).set_params(**{name: value}).fit(x, y).predict(x)) == 60


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (Ridge, {}, "classifier or a regressor"),
        (StandardScaler(), {}, "classifier or a regressor"),
        (Ridge(alpha=-1), {}, "cannot be fitted"),
        (Ridge(), {"tune": {"alfa": [1]}}, "no parameter 'alfa'"),
        (Ridge(), {"task": "classification"}, "does not suit"),
        (KNeighborsRegressor(), {"weight": "w"}, "no sample weights"),
        (None, {"tune": {"alpha": [1]}}, "tune="),
    ],
)
def test_bad_starts_are_refused(start, options, message):
    with pytest.raises(InputError, match=message):
        fit(linear(40, 2, 2, 1).assign(w=1.0), start, **options)
