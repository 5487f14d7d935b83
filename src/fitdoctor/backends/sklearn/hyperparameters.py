"""The capacity and regularisation parameters of common estimators, and values to try for them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import Any

from fitdoctor.backends.sklearn.introspection import is_a, last_step, parts
from fitdoctor.backends.space import rounded
from fitdoctor.core.settings import Change

# Of the present value and the number of rows: values that fit less, and values that fit more.
# Each list has its likeliest value first.
Candidates = Callable[[Any, int], list[list[Any]]]


@dataclass(frozen=True)
class Hyperparameter:
    remedy: str
    candidates: Candidates
    default: Any = None  # what a booster takes when it is not set
    value: Any = None  # in the user's model
    companions: Change = field(default_factory=dict)  # without which it would not work


def tidy(value: Any) -> Any:
    """As a person would type it: no NumPy scalar, and 0.3 for 0.30000000000000004."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return float(f"{value:.12g}") if isinstance(value, float) else value


def _scaled(when_off: float, *factors: float) -> Candidates:
    def candidates(value: Any, rows: int) -> list[list[Any]]:
        if not isinstance(value, int | float) or not 0 < value < inf:
            return [[rounded(when_off * factor) for factor in factors]]
        return [[rounded(value * f**sign) for f in factors] for sign in (1, -1)]

    return candidates


def _depth(value: int | None, rows: int) -> list[list[Any]]:
    if value is None or value <= 0:
        return [[5, 3, 8, 12]]
    return [[value // 2, value - 1] * (value > 1), [2 * value + 2, value + 1, 4 * value + 6]]


def _symmetric_depth(value: int, rows: int) -> list[list[Any]]:
    """Such a tree has all of its 2**depth leaves, however few the rows."""
    return [_depth(value, rows)[0], [value + 2] * (value <= 8)]


def _leaf_rows(value: float, rows: int) -> list[list[Any]]:
    count = value if isinstance(value, int) else round(value * rows)
    larger = [min(max(count, 1) * factor, max(1, rows // 4)) for factor in (8, 2, 30)]
    return [larger, [max(1, count // 4), count - 1] * (count > 1)]


def _count(most: int) -> Candidates:
    def candidates(value: int | None, rows: int) -> list[list[Any]]:
        return [[max(2, value // 4)], [min(3 * value, most)] * (value < most)] if value else []

    return candidates


def _rate(value: float, rows: int) -> list[list[Any]]:
    return [[rounded(value / 3)], [min(rounded(3 * value), 1.0)]] if value else []


def _share(value: float, rows: int) -> list[list[Any]]:
    return [[rounded(0.7 * value), rounded(0.4 * value)], [1.0] * (value < 1)]


def _neighbours(value: int, rows: int) -> list[list[Any]]:
    return [[min(value * factor, max(1, rows // 5)) for factor in (4, 2, 12)], [ceil(value / 2)]]


def _widths(value: Any, rows: int) -> list[list[Any]]:
    widths = tuple(map(int, value if hasattr(value, "__iter__") else [value]))
    wider = tuple(max(min(2 * width, 512), width, 64) for width in widths)
    return [[tuple(max(1, width // 4) for width in widths)], [wider, wider[:1] * 2]]


def _gamma(value: Any, rows: int) -> list[list[Any]]:
    return [[0.03, 0.003], [0.3]] if isinstance(value, str) else _scaled(0.1, 4, 30)(value, rows)


def _degree(value: Any, rows: int) -> list[list[Any]]:
    if not isinstance(value, int):
        return []
    return [[value // 2, value - 1] * (value > 1), [value + 1] * (value < 4)]


_STRONGER = 10, 3, 100, 3000
_ROUNDS, _LEAVES, _LEAF_PENALTY = _count(1000), _count(255), _scaled(1, 10, 100)
_INVERSE_PENALTY = ("weight-decay", _scaled(10, 0.1, 0.3, 0.01, 0.001))
_TREES: dict[str, tuple[Any, ...]] = {
    "max_depth": ("capacity", _depth),
    "min_samples_leaf": ("capacity", _leaf_rows),
    "max_leaf_nodes": ("capacity", _LEAVES),
}
# The first family that matches counts. Of a parameter's aliases, the first that is set counts.
_KNOWN: dict[tuple[str, ...], dict[str, tuple[Any, ...]]] = {
    ("Lasso", "ElasticNet", "QuantileRegressor"): {"alpha": ("l1", _scaled(0.01, *_STRONGER))},
    ("Ridge", "Huber"): {"alpha": ("weight-decay", _scaled(1, *_STRONGER))},
    ("KernelRidge", "_GeneralizedLinear"): {"alpha": ("weight-decay", _scaled(0.01, *_STRONGER))},
    ("BaseSGD",): {"alpha": ("weight-decay", _scaled(0.001, *_STRONGER))},
    ("LogisticRegression", "LinearSV"): {"C": _INVERSE_PENALTY},
    ("SV", "NuSV"): {"C": _INVERSE_PENALTY, "gamma": ("capacity", _gamma)},
    ("MLP",): {
        "hidden_layer_sizes": ("capacity", _widths),
        "alpha": ("weight-decay", _scaled(0.001, 1000, 30, 30_000)),
        "early_stopping": ("early-stopping", lambda value, rows: [[not value]]),
    },
    ("HistGradientBoosting", "GradientBoosting", "AdaBoost"): _TREES
    | {
        "max_iter n_estimators": ("capacity", _ROUNDS),
        "learning_rate": ("capacity", _rate),
        "l2_regularization": ("weight-decay", _LEAF_PENALTY),
        "early_stopping": ("early-stopping", lambda value, rows: [[True]]),
        "subsample": ("subsampling", _share),
    },
    ("XGB",): {
        "n_estimators": ("capacity", _ROUNDS, 100),
        "eta learning_rate": ("capacity", _rate, 0.3),
        "max_depth": ("capacity", _depth, 6),
        "lambda reg_lambda": ("weight-decay", _LEAF_PENALTY, 1.0),
        "alpha reg_alpha": ("l1", _scaled(0.1, 10, 100), 0.0),
        "subsample": ("subsampling", _share, 1.0),
        "colsample_bytree": ("subsampling", _share, 1.0),
    },
    ("LGBM",): {
        "num_iterations n_iter nrounds max_iter num_tree num_round num_trees num_rounds "
        "num_iteration num_boost_round n_estimators": ("capacity", _ROUNDS),
        "learning_rate": ("capacity", _rate),
        "max_depth": ("capacity", _depth),
        "num_leaves": ("capacity", _LEAVES),
        "min_data_in_leaf min_data min_samples_leaf min_child_samples": ("capacity", _leaf_rows),
        "lambda_l2 lambda reg_lambda": ("weight-decay", _LEAF_PENALTY),
        "lambda_l1 reg_alpha": ("l1", _scaled(0.1, 10, 100)),
        "bagging_fraction bagging sub_row subsample": ("subsampling", _share),
        "feature_fraction sub_feature colsample_bytree": ("subsampling", _share),
    },
    ("CatBoost",): {
        "n_estimators num_boost_round num_trees iterations": ("capacity", _ROUNDS, 1000),
        "eta learning_rate": ("capacity", _rate, 0.03),
        "max_depth depth": ("capacity", _symmetric_depth, 6),
        "reg_lambda l2_leaf_reg": ("weight-decay", _LEAF_PENALTY, 3.0),
        "subsample": ("subsampling", _share, 0.8),
        "colsample_bylevel rsm": ("subsampling", _share, 1.0),
    },
    ("DecisionTree", "BaseForest"): _TREES,
    ("KNeighbors",): {"n_neighbors": ("capacity", _neighbours)},
    ("PolynomialFeatures",): {"degree": ("capacity", _degree)},
}


def known_hyperparameters(
    estimator: Any, named: Collection[str] = (), fitted: Any = None
) -> Iterator[tuple[str, Hyperparameter]]:
    """By their names for `set_params`. `named` are in use; `fitted` is a fit of the estimator."""
    for prefix, part in parts(estimator).items():
        own = part.get_params(deep=False)
        family = next((table for kinds, table in _KNOWN.items() if is_a(part, *kinds)), {})
        for aliases, fields in family.items():
            names = aliases.split()
            in_use = (name for name in names if own.get(name) is not None or prefix + name in named)
            name, known = next(in_use, names[-1]), Hyperparameter(*fields)
            if name in own or known.default is not None:
                known = _adjusted(replace(known, value=tidy(own.get(name))), name, part, fitted)
                companions = {prefix + k: v for k, v in known.companions.items()}
                yield prefix + name, replace(known, companions=companions)


def _adjusted(known: Hyperparameter, name: str, part: Any, fitted: Any) -> Hyperparameter:
    """For what the estimator's other settings make of this one."""
    own = part.get_params(deep=False)
    if own.get("penalty", "") is None:
        return replace(known, value=inf if name == "C" else 0.0, companions={"penalty": "l2"})
    if own.get("penalty") == "l1" or (name == "C" and own.get("l1_ratio") == 1):
        return replace(known, remedy="l1")
    is_bagging = name in ("subsample", "bagging_fraction", "bagging", "sub_row")
    frequency = "bagging_freq" if "bagging_freq" in own else "subsample_freq"
    if is_bagging and own.get(frequency) == 0:
        return replace(known, value=1.0, companions={frequency: 1})
    if is_a(part, "CatBoost"):
        if is_bagging and "bootstrap_type" not in own:  # That for many classes takes no share.
            return replace(known, companions={"bootstrap_type": "MVS"})
        # It chooses a rate from the data, but only as long as the penalty is not set.
        rate = rounded(getattr(last_step(fitted)[1], "learning_rate_", 0.03))
        if name == "learning_rate":
            return replace(known, default=rate)
        if known.remedy == "weight-decay" and not own.keys() & {"eta", "learning_rate"}:
            return replace(known, companions={"learning_rate": rate})
    return known
