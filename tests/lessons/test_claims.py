"""What each lesson says, checked on the numbers that it computes."""

from dataclasses import replace

import numpy as np
import pytest

from fitdoctor.lessons import dropout, gradients, polynomial, remedies, sparsity, weight_decay
from fitdoctor.lessons.experiments import under_penalty_alone


def test_a_cubic_fits_a_line_underfits_and_a_cubic_on_four_rows_overfits():
    cubic, line, starved = (
        polynomial.typical_fit(degree, rows, 1.0, 0)
        for degree, rows in ((3, 100), (1, 100), (3, 4))
    )
    assert cubic.curve.coef == pytest.approx([5, 1.2, -3.4, 5.6], abs=0.4)
    assert (cubic.train, cubic.fresh) == pytest.approx((1, 1), rel=0.1)
    assert line.train > 3
    assert line.fresh == pytest.approx(line.train, rel=0.15)
    assert starved.train < 1e-3
    assert starved.fresh > 2


@pytest.mark.parametrize("degree", [1, 3, 10])
def test_the_polynomials_are_least_squares_fits(degree):
    fit = polynomial.typical_fit(degree, 20, 1.0, 0)
    reference = np.polyval(np.polyfit(fit.x, fit.y, degree), fit.x)
    assert fit.curve(fit.x) == pytest.approx(reference, abs=1e-3)


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_training_error_falls_with_degree_and_fresh_error_is_lowest_near_the_truth(noise):
    points = polynomial.by_degree(noise, 0)
    assert (np.diff([point.train for point in points]) < 0).all()
    assert min(points, key=lambda point: point.validation).size == 3
    assert points[-1].validation > 2 * noise


def test_more_rows_close_the_gap_at_the_noise():
    points = polynomial.by_rows(1.0, 0)
    assert (np.diff([point.validation - point.train for point in points]) < 0).all()
    assert (points[-1].train, points[-1].validation) == pytest.approx((1, 1), rel=0.05)


def test_a_penalty_trades_training_error_for_error_on_new_rows():
    plain = weight_decay.trained(weight_decay.PLAIN_SGD, 20, 0)
    penalised = weight_decay.trained(replace(weight_decay.PLAIN_SGD, l2=3), 20, 0)
    assert plain.train[-1] < 1e-4 < penalised.train[-1]
    assert penalised.fresh[-1] < plain.fresh[-1] / 50
    assert penalised.fresh[-1] == pytest.approx(penalised.guess, rel=0.1)
    # 20 rows leave the start's 180 other directions untouched.
    assert plain.lengths[-1] == pytest.approx(plain.lengths[0] * (180 / 200) ** 0.5, rel=0.05)


@pytest.mark.parametrize("penalty", [0.001, 3, 100])
def test_penalty_and_decay_take_the_same_steps_under_sgd_but_not_under_adam(penalty):
    sgd = weight_decay.two_forms(weight_decay.PLAIN_SGD, penalty, 20, 0)
    adam = replace(weight_decay.PLAIN_SGD, optimizer="adamw", momentum=0.9)
    adam = weight_decay.two_forms(adam, penalty, 20, 0)
    assert weight_decay.largest_difference(*sgd) < 2e-4
    assert weight_decay.largest_difference(*adam) > 10 * weight_decay.largest_difference(*sgd)


@pytest.mark.parametrize("form", ["l2", "weight_decay"])
def test_the_weight_decays_and_the_bias_is_spared(form):
    weight, bias = under_penalty_alone(replace(weight_decay.PLAIN_SGD, **{form: 3}))
    assert weight == pytest.approx((1 - 0.003 * 3) ** np.arange(201), rel=1e-4)
    assert (bias == 1).all()


@pytest.mark.parametrize("penalty", [0.05, 0.8, 2])
def test_l1_pulls_by_an_amount_and_l2_by_a_share(penalty):
    weights = sparsity.pulled(penalty)
    steps, pull = np.arange(len(weights["L1"])), sparsity.RATE * penalty
    assert weights["L1"] == pytest.approx(np.maximum(1 - pull * steps, 0), abs=1e-4)
    assert weights["L1"][-1] == 0
    assert weights["L2"] == pytest.approx((1 - pull) ** steps, rel=1e-3)


@pytest.mark.parametrize("penalty", [0.05, 0.8, 2])
def test_zero_is_the_minimum_exactly_while_the_slope_is_at_most_the_penalty(penalty):
    for slope in penalty * np.array([0.1, 0.999, 1.001, 3]):
        assert sparsity.one_weight(slope, 1, penalty) == pytest.approx(
            max(slope - penalty, 0), abs=0, rel=1e-4
        )
        assert sparsity.one_weight(slope, 2, penalty) == pytest.approx(slope / (1 + penalty))


@pytest.mark.parametrize("penalty", [0.05, 0.8, 2])
def test_a_budget_and_a_penalty_have_one_solution_and_only_the_diamond_gives_a_zero(penalty):
    diamond, circle = sparsity.meeting(1, penalty), sparsity.meeting(2, penalty)
    for met in diamond, circle:
        assert met.constrained == pytest.approx(met.penalised, abs=5e-4)
    assert (diamond.penalised[1] == 0) == (penalty > 0.7)
    assert diamond.penalised[0] > 0
    assert (circle.penalised > 0.1).all()


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_masks_drop_their_share_and_dropped_units_get_no_gradient(rate):
    steps = dropout.observed(rate, 0)
    assert steps.kept.mean() == pytest.approx(1 - rate, abs=0.01)
    assert (steps.kept[1:] != steps.kept[:-1]).any(axis=1).mean() > 0.8
    assert (steps.incoming[~steps.kept] == 0).all()
    assert (steps.incoming[steps.kept] != 0).all()
    assert steps.outputs[steps.kept] == pytest.approx(1 / (1 - rate), rel=1e-3)


@pytest.mark.parametrize("rate", [0.2, 0.8])
def test_either_scaling_makes_training_and_testing_agree(rate):
    unscaled, classic, inverted = dropout.scalings(dropout.observed(rate, 0), rate).values()
    assert unscaled == pytest.approx((1 - rate, 1), rel=0.03)
    assert classic[0] == pytest.approx(classic[1], rel=0.03)
    assert inverted == pytest.approx((1, 1), rel=0.03)


def test_dropout_raises_training_error_and_lowers_validation_error():
    results = dropout.by_rate(0.5, 0)
    assert results["train_loss"].is_monotonic_increasing
    assert results["cv_loss"][0.5] < min(0.7 * results["cv_loss"][0.0], np.log(2))


def test_thirty_small_or_large_weights_leave_nothing_or_far_too_much():
    assert gradients.chain(0.2, 30)[0] == pytest.approx(1.07e-21, rel=0.01, abs=0)
    assert gradients.chain(5, 30)[0] == pytest.approx(9.31e20, rel=0.01)


def test_a_deep_network_learns_only_once_its_first_weights_are_repaired():
    results = gradients.deep_networks(30, 0)
    small, repaired, large = (norms[0] / norms[-1] for norms in results["first"])
    assert small < 1e-10
    assert 0.1 < repaired < 10
    assert large > 1e4
    assert results["cv_loss"]["repaired"] < 0.25
    assert results["cv_loss"].drop("repaired").min() > 0.8


def test_cross_validation_finds_the_columns_that_training_error_does_not():
    choices = remedies.by_columns(400, 0.15, 0)
    assert choices["cv_loss"].idxmin() in (4, 6)
    assert choices["train_loss"].idxmin() >= 20


def test_each_remedy_helps_and_together_they_come_near_the_noise():
    results = remedies.by_remedy(400, 0.15, 0, columns=4)
    plain, treated = results.loc["no remedy"], results.drop("no remedy")
    assert plain["history"].best_step < 20
    assert plain["history"].last_value > 1.5 * plain["history"].best_value
    assert (treated["cv_loss"].drop("cleaning") < 0.7 * plain["cv_loss"]).all()
    assert treated["mistakes"]["cleaning"] < plain["mistakes"]
    assert 0.13 < treated["mistakes"]["all together"] < 0.8 * plain["mistakes"]
