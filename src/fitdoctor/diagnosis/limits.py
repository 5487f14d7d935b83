"""What still limits the treated model: too little data, too little capacity, or noise."""

from dataclasses import replace

from fitdoctor.core.difference import Difference
from fitdoctor.core.evidence import Finding, Forecast, Point
from fitdoctor.diagnosis import thresholds as limit
from fitdoctor.diagnosis.forecast import forecast
from fitdoctor.diagnosis.verdict import is_gain


def trees_do_better(trees: Difference) -> Finding | None:
    """`trees` is their error minus the treated model's."""
    if not is_gain(trees) or trees.gain < limit.WORTHWHILE_GAIN / 2:
        return None
    return Finding(
        "trees-do-better",
        f"Gradient-boosted trees do better on this table, with {trees.gain:.0%} less error. The "
        "treated model lacks the capacity for this pattern, which often has sharp steps.",
        {"gain": trees.gain},
        "Try scikit-learn's HistGradientBoosting models, or --effort thorough.",
    )


def doubled(curve: list[Point]) -> Forecast | None:
    """The forecast for twice the rows. More rows close a gap; they cannot beat training error."""
    errors = [point.validation or 0.0 for point in curve]
    expected = forecast([point.size for point in curve], errors)
    if expected is None:
        return None
    floor = min(curve[-1].train or 0.0, errors[-1])
    low = max(expected.low, floor * (1 - limit.WORTHWHILE_GAIN))  # The floor is an estimate too.
    return replace(
        expected, error=max(expected.error, floor), low=low, high=max(expected.high, floor)
    )


def data_or_noise(
    curve: list[Point], forecast: Forecast, doubling: Difference, noise_ruled_out: bool
) -> Finding | None:
    """`doubling` is the error with all rows minus that with a half of them."""
    now = curve[-1].validation
    if not now:
        return None
    expected, at_most = 1 - forecast.error / now, 1 - forecast.low / now
    evidence = {"last_doubling_gain": doubling.gain, "expected_gain": expected}
    if expected >= limit.WORTHWHILE_GAIN or (expected > 0.025 and is_gain(doubling)):
        return Finding(
            "needs-more-data",
            f"Too few rows limit the treated model. Twice as many should lower its error by about "
            f"{expected:.0%} ({forecast.level:.0%} interval: {1 - forecast.high / now:.0%} to "
            f"{at_most:.0%}).",
            evidence,
            "Collect more rows.",
        )
    if (
        noise_ruled_out
        or doubling.low(limit.ONE_SIDED_TAIL) < -limit.WORTHWHILE_GAIN * doubling.base
    ):
        return None
    return Finding(
        "noise-limited",
        f"Noise limits the treated model: the last doubling of rows changed its error by "
        f"{-doubling.gain:+.1%}, and nothing that was tried does better.",
        evidence,
        "New columns or a cleaner target would help more than rows or tuning.",
    )


def drift(shuffled: Difference) -> Finding | None:
    """`shuffled` is the start's error when it may train on the future, minus its real error."""
    if not is_gain(shuffled) or shuffled.gain < limit.DRIFT:
        return None
    return Finding(
        "drift",
        f"The data drifts over time: the start's error is {shuffled.gain:.0%} lower on shuffled "
        "folds, which let it train on the future. That part is not overfitting.",
        {"gain": shuffled.gain},
        "Refit often, and do not trust scores from shuffled folds.",
    )
