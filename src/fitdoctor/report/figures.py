"""A study's pictures: which numbers each one draws, and the sentence that goes with it."""

from collections.abc import Sequence
from dataclasses import replace

from fitdoctor.core.evidence import Effect, Forecast, LassoPath, Point
from fitdoctor.report import wording
from fitdoctor.report.charts import (
    Axis,
    Chart,
    Mark,
    Rule,
    Series,
    known,
    linear_axis,
    size_axis,
    snug_axis,
)
from fitdoctor.report.curves import error_axis
from fitdoctor.report.wording import counted, number

HUES = 8  # colours that the style sheet can tell apart


def capacity_chart(points: Sequence[Point], metric: str) -> Chart | None:
    scored = _scored(points)
    if not scored:
        return None
    size = min(scored, key=scored.__getitem__)
    caption = (
        f"Of {counted(len(points), 'size')} tried, the lowest validation error, "
        f"{number(scored[size])}, came with {counted(size, 'parameter')}."
    )
    mark = Mark("lowest", size, scored[size])
    return size_chart("Error against model size", caption, "parameters", metric, points, mark)


def data_chart(points: Sequence[Point], forecast: Forecast | None, metric: str) -> Chart | None:
    scored = _scored(points)
    if not scored:
        return None
    sizes = sorted({min(scored), max(scored)})
    ends = [f"{number(scored[size])} with {counted(size, 'row')}" for size in sizes]
    caption = f"Validation error was {' and '.join(ends)}."
    mark = None
    if forecast:
        mark = Mark("forecast", forecast.rows, forecast.error, (forecast.low, forecast.high))
        caption += (
            f" With {counted(forecast.rows, 'row')} it may be about {number(forecast.error)} "
            f"({forecast.level:.0%} interval {number(forecast.low)} to {number(forecast.high)}); "
            "that is a forecast, not a measurement."
        )
    return size_chart("Error against rows", caption, "training rows", metric, points, mark)


def size_chart(
    title: str, caption: str, unit: str, metric: str, points: Sequence[Point], mark: Mark | None
) -> Chart:
    points = sorted(points, key=lambda point: point.size)
    sizes = [point.size for point in points]
    train, validation = [point.train for point in points], [point.validation for point in points]
    x = size_axis([*sizes, int(mark.x)] if mark else sizes)
    y = error_axis(train, [*validation, *(mark.reach if mark and mark.reach else ())])
    series = [
        Series("training", "train", sizes, train),
        Series("validation", "validation", sizes, validation),
    ]
    return Chart(title, caption, unit, wording.metric(metric), x, y, series, mark)


def lasso_chart(path: LassoPath | None) -> Chart | None:
    if path is None or not path.weights:
        return None
    best = min(range(len(path.penalties)), key=lambda n: abs(path.penalties[n] - path.best))
    kept = sorted(
        (name for name, weights in path.weights.items() if weights[best]),
        key=lambda name: -abs(path.weights[name][best]),
    )
    caption = (
        f"Validation loss was lowest at a penalty of {number(path.best)}, which leaves "
        f"{counted(path.used[best], 'input')} with a weight; the weakest penalty leaves "
        f"{path.used[-1]:,}."
    )
    if kept:
        caption += f" Of those drawn, {wording.shortened(kept[0])} has the largest weight there."
    series = [
        Series(wording.shortened(name), f"hue-{n}", path.penalties, weights)
        if n < HUES
        else Series("", "faint", path.penalties, weights)
        for n, (name, weights) in enumerate(path.weights.items())
    ]
    rising = snug_axis(path.penalties, log=True)
    x = replace(rising, low=rising.high, high=rising.low)
    y = linear_axis([0, *(weight for weights in path.weights.values() for weight in weights)])
    title, rule = "Weights as the L1 penalty weakens", Rule("best penalty", path.best)
    return Chart(title, caption, "penalty, strong to weak", "weight", x, y, series, rule=rule)


def effect_axis(effects: Sequence[Effect], baseline_error: float | None) -> Axis:
    """Changes in error, up to a doubling: one very harmful remedy must not flatten the others."""
    changes = known([end for effect in effects for end in (effect.low, effect.change, effect.high)])
    if not baseline_error:
        return linear_axis([0, *changes])
    shares = linear_axis([0, *(min(change / baseline_error, 1) for change in changes)])
    ticks = [share * baseline_error for share in shares.ticks]
    return Axis(ticks[0], ticks[-1], ticks)


def _scored(points: Sequence[Point]) -> dict[int, float]:
    return {point.size: point.validation for point in points if point.validation is not None}
