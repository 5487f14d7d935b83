"""Three views of why an L1 penalty puts weights at exactly zero and an L2 penalty does not."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fitdoctor import Recipe, regularization_path
from fitdoctor.core.arrays import Floats
from fitdoctor.core.phrases import number
from fitdoctor.lessons.experiments import plot, under_penalty_alone
from fitdoctor.lessons.lesson import Lesson, Section
from fitdoctor.report.charts import Chart, Mark, Rule, Series, linear_axis

NORMS = {"L1": 1, "L2": 2}
STYLES = {"L1": "validation", "L2": "hue-1"}
RATE = 0.04

# The loss of the two-weight problem is (w - FREE)ᵀ CURVATURE (w - FREE) / 2.
FREE = np.array([2.0, 0.5])
CURVATURE = np.array([[1, 0.4], [0.4, 1]])
BORDER_POINTS = 40_000


def pulled(penalty: float) -> dict[str, Floats]:
    """A weight of 1 under each penalty alone."""
    steps = 2 * math.ceil(1 / (RATE * penalty))
    sgd = Recipe(hidden=(), optimizer="sgd", momentum=0, learning_rate=RATE, epochs=steps)
    recipes = {"L1": replace(sgd, l1=penalty), "L2": replace(sgd, l2=penalty)}
    return {name: under_penalty_alone(recipe)[0] for name, recipe in recipes.items()}


def solved(free: Floats, curvature: Floats, norm: int, penalty: float) -> Floats:
    """The path solver's weights, on rows built so that their loss is the given bowl."""
    root = np.linalg.cholesky(curvature).T * math.sqrt(len(free))
    x = np.vstack([root, -root])
    path = regularization_path(
        x, x @ free, l1_ratio=2 - norm, alphas=[penalty], folds=0, task="regression", tol=1e-9
    )
    return path.coefs[0]


def one_weight(slope: float, norm: int, penalty: float) -> float:
    """The best weight for the loss (w - slope)² / 2, whose slope at zero has that size."""
    return float(solved(np.array([slope]), np.ones((1, 1)), norm, penalty)[0])


@dataclass(frozen=True)
class Meeting:
    penalised: Floats
    budget: float
    constrained: Floats


def meeting(norm: int, penalty: float) -> Meeting:
    """The penalised solution, and the best point within its norm, found by trying the border."""
    penalised = solved(FREE, CURVATURE, norm, penalty)
    budget = float(np.linalg.norm(penalised, norm))
    border = budget * _border(norm, BORDER_POINTS)
    return Meeting(penalised, budget, border[_loss(border).argmin()])


def lesson(penalty: float) -> Lesson:
    return Lesson(
        "Both penalties charge a model for its weights: L1 charges λ|w| and L2 charges λw²/2. "
        "L2 makes weights small. L1 makes the weak ones exactly zero, and so drops their inputs. "
        "Here is why, three ways.",
        [_pull(penalty), _kink(penalty), _shapes(penalty)],
        "Use L1 when you suspect that many inputs are useless, and L2 when many each help a "
        "little. Adding |w| to a loss in PyTorch gives tiny weights but no zeros, since each step "
        "overshoots. Zeros need a step that stops at zero, which `Recipe(l1=...)` and "
        "`fitdoctor.regularization_path` take.",
    )


def _pull(penalty: float) -> Section:
    weights = pulled(penalty)
    arrival, last = int(np.flatnonzero(weights["L1"] == 0)[0]), len(weights["L1"]) - 1
    series = [Series(n, STYLES[n], range(last + 1), w.tolist()) for n, w in weights.items()]
    left = number(weights["L2"][-1])
    caption = f"L1 reaches zero at step {arrival}. L2 is still at {left} at step {last}."
    return Section(
        "A constant pull and a fading one",
        f"One weight starts at 1, and only the penalty acts on it, with λ = {penalty:g}. L1's "
        "slope is λ however small the weight is. L2's is λw, which fades as the weight does.",
        [
            ("Penalty", "Step 0", "Step 1", f"Step {arrival}", f"Step {last}"),
            *((name, *w[[0, 1, arrival, last]].tolist()) for name, w in weights.items()),
        ],
        f"L1 takes off the same amount at every step, so it arrives, after {arrival} steps, and "
        "stays. L2 takes off the same share, so something is always left.",
        [plot("A weight under each penalty", caption, ("step", "weight"), series)],
    )


def _kink(penalty: float) -> Section:
    grid, slopes = np.linspace(-1, 2, 61) * penalty, np.linspace(0, 3, 31) * penalty
    weak, strong = penalty / 2, 2 * penalty
    totals = [
        Series(
            f"slope {slope:g}",
            style,
            grid.tolist(),
            (grid**2 / 2 - slope * grid + penalty * np.abs(grid)).tolist(),
        )
        for slope, style in ((weak, "validation"), (strong, "hue-2"))
    ]
    best = [
        Series(name, STYLES[name], slopes.tolist(), [one_weight(s, norm, penalty) for s in slopes])
        for name, norm in NORMS.items()
    ]
    lowest = {slope: one_weight(slope, 1, penalty) for slope in (weak, strong)}
    return Section(
        "The kink at zero",
        "Now the data pulls too. |w| has a kink at zero: leaving it in either direction costs λ "
        "for each unit moved. That pays only if the loss falls faster, so zero is a minimum "
        "whenever the loss's slope there is at most λ. w² is flat at zero, so any slope moves it.",
        [
            ("Slope at zero", "Best weight with L1", "Best weight with L2"),
            *(
                (slope, *(round(one_weight(slope, norm, penalty), 9) for norm in NORMS.values()))
                for slope in (penalty / 10, weak, penalty, strong)
            ),
        ],
        f"With L1 the weight is zero for every slope up to λ = {penalty:g}. With L2 it is zero "
        "only if the slope is.",
        [
            plot(
                "Loss plus L1 penalty",
                f"With slope {weak:g} the lowest point is the kink, at {number(lowest[weak])}. "
                f"With slope {strong:g} it has moved to {number(lowest[strong])}.",
                ("weight", "total, less its value at zero"),
                totals,
                Mark("the kink", 0, 0),
            ),
            plot(
                "The best weight for each slope",
                f"L1 holds the weight at zero until the slope passes {penalty:g}.",
                ("the loss's slope at zero", "weight"),
                best,
                rule=Rule("λ", penalty),
            ),
        ],
    )


def _shapes(penalty: float) -> Section:
    meetings = {name: meeting(norm, penalty) for name, norm in NORMS.items()}
    rows = [
        (f"{name} {form}", *np.round(weights, 3).tolist())
        for name, met in meetings.items()
        for form, weights in (
            ("penalty", met.penalised),
            (f"budget of {met.budget:.3g}", met.constrained),
        )
    ]
    diamond = (
        "The diamond's corners stick out along the axes, and the ring meets one of them: the "
        "second weight is zero."
        if meetings["L1"].penalised[1] == 0
        else "At this weak penalty the diamond is large, and the ring meets an edge. A stronger "
        "one shrinks it until the ring meets a corner, where the second weight is zero."
    )
    return Section(
        "A diamond and a circle",
        "Take two weights, and give them a budget instead of a penalty. An L1 budget, |w₁| + |w₂|, "
        "allows a diamond; an L2 budget allows a circle. Rings of equal loss grow from the "
        "unpenalised best fit, and the answer is where one first touches the shape. Each budget "
        "here is what the penalised answer spends, and is solved separately, by trying "
        f"{BORDER_POINTS:,} points on its border.",
        [("Problem", "First weight", "Second weight"), *rows],
        f"Each penalty and its budget give the same weights: they are one problem. {diamond} "
        "A circle has no corners, so nothing favours an axis.",
        [_shape_chart(name, met) for name, met in meetings.items()],
    )


def _shape_chart(name: str, met: Meeting) -> Chart:
    # Stretches the unit circle into the ring on which the loss is 1.
    ring = math.sqrt(2) * _border(2, 80) @ np.linalg.inv(np.linalg.cholesky(CURVATURE))
    touching = math.sqrt(_loss(met.penalised))
    shape = met.budget * _border(NORMS[name], 80)
    series = [
        Series("allowed", STYLES[name], shape[:, 0].tolist(), shape[:, 1].tolist(), "area"),
        *(
            Series("", "faint", *(FREE + size * touching * ring).T.tolist())
            for size in (0.5, 1.5, 2)
        ),
        Series("equal loss", "train", *(FREE + touching * ring).T.tolist()),
        Series("no penalty", "train", [FREE[0]], [FREE[1]], "dots"),
    ]
    first, second = met.penalised.tolist()
    caption = f"They touch at ({number(first)}, {number(second)})."
    x, y = linear_axis([-2, 3]), linear_axis([-2, 3])
    title = f"{name}: a {'diamond' if name == 'L1' else 'circle'}"
    mark = Mark("answer", first, second)
    return Chart(title, caption, "first weight", "second weight", x, y, series, mark, square=True)


def _border(norm: int, points: int) -> Floats:
    """A closed loop of the points whose norm is 1."""
    angles = np.linspace(0, 2 * np.pi, points + 1)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return circle / np.linalg.norm(circle, norm, axis=1, keepdims=True)


def _loss(weights: Floats) -> Floats:
    return ((weights - FREE) @ CURVATURE * (weights - FREE)).sum(axis=-1) / 2
