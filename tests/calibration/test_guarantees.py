"""The statistics, on simulated logits whose truth is known."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from nimble_core import InputError
from nimble_core.calibration import calibrate_logits
from nimble_core.calibration.scaling import Scaling, with_room_for_none


def simulate(count, seed, choices=4, sharpness=3.0):
    """Return honest logits, and labels drawn from their probabilities."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(count, choices)) * sharpness
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def log_loss(scores, labels):
    return -np.log(scores[np.arange(len(labels)), labels]).mean()


@pytest.mark.parametrize("copies", [1, 4])
def test_the_error_budget_and_the_coverage_hold_over_many_samples(copies):
    """With copies, each group is one draw four times over, which would break a test that counted rows."""
    truth, _ = simulate(40_000, seed=0)
    chances, overconfident = softmax(truth, 1), 2.5 * truth
    exceeded, accepted, coverages = 0, [], []
    for seed in range(1, 201):
        logits, labels = (part.repeat(copies, 0) for part in simulate(600, seed))
        groups = np.arange(600).repeat(copies)
        fit = calibrate_logits(2.5 * logits, labels, groups=groups, seed=seed, max_error=0.1, coverage=0.9)
        scores = fit.scores(overconfident)
        taken = fit.accepts(scores.max(1))
        errors = 1 - chances[np.arange(len(truth)), scores.argmax(1)]
        exceeded += taken.any() and errors[taken].mean() > 0.1
        accepted.append(taken.mean())
        coverages.append((chances * (scores >= fit.set_from)).sum(1).mean())
    assert exceeded <= binom.ppf(0.99, 200, 0.05)
    assert np.mean(accepted) > 0.4  # accepting nothing would be safe too; the most that can be is about 0.65
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.01)


def test_a_model_that_is_wrong_at_random_is_not_trusted_for_being_sure():
    rng = np.random.default_rng(0)
    passed = 0
    for seed in range(200):
        logits, _ = simulate(400, seed, choices=2)
        labels = logits.argmax(1) ^ (rng.random(400) < 0.11)
        passed += calibrate_logits(logits, labels, max_error=0.1).acceptance.threshold is not None
    assert passed <= binom.ppf(0.99, 200, 0.05)


def test_too_few_rows_accept_nothing_and_the_number_named_is_enough():
    def perfect(count):
        labels = np.arange(count) % 2
        return calibrate_logits(np.eye(2)[labels] * 12, labels, max_error=0.02)

    few = perfect(100)
    assert few.acceptance.threshold is None and not few.accepts(1.0)
    assert 149 / 0.7 <= few.acceptance.rows_needed < 300
    assert perfect(few.acceptance.rows_needed).accepts(1.0)
    guessing = calibrate_logits(simulate(2000, 0)[0], simulate(2000, 1)[1], max_error=0.05).acceptance
    assert (guessing.threshold, guessing.rows_needed) == (None, None)


def test_a_temperature_mends_tripled_logits_and_an_offset_mends_a_bias():
    (logits, labels), (new, right) = simulate(3000, 0, choices=2, sharpness=1.5), simulate(20_000, 1, 2, 1.5)
    best = log_loss(softmax(new, 1), right)
    tripled, biased = calibrate_logits(3 * logits, labels), calibrate_logits(logits + np.array([0, 2]), labels)
    assert tripled.temperature == pytest.approx(3, rel=0.15) and tripled.offsets is None
    assert biased.offsets[0] - biased.offsets[1] == pytest.approx(2, abs=0.3)
    for fit, seen in ((tripled, 3 * new), (biased, new + np.array([0, 2]))):
        assert log_loss(fit.scores(seen), right) < best + 0.01 < log_loss(softmax(seen, 1), right)


def test_honest_logits_are_mostly_left_alone():
    fits = [calibrate_logits(*simulate(300, seed)) for seed in range(20)]
    assert sum((fit.temperature, fit.offsets) == (1, None) for fit in fits) >= 12


def test_a_few_rows_that_are_all_right_do_not_make_a_model_surer():
    logits, _ = simulate(80, 0)
    fit = calibrate_logits(logits, logits.argmax(1))
    assert (fit.temperature, fit.offsets) == (1, None)


def test_the_chosen_share_of_errors_is_flagged():
    new, right = simulate(20_000, 0)
    shares = []
    for seed in range(1, 41):
        fit = calibrate_logits(*simulate(1000, seed), flag_errors=0.8)
        scores = fit.scores(new)
        shares.append((scores.max(1) <= fit.flag_up_to)[scores.argmax(1) != right].mean())
    assert np.mean(shares) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize(
    ("logits", "labels", "goals", "message"),
    [
        ([[0, 1]], [1], {"max_error": 5}, "max_error is a share"),
        ([[0, 1]], [1], {"error_cost": 5}, "both error_cost and review_cost"),
        ([[0, 1]], [2], {}, "from 0 to 1"),
        ([[0, float("nan")]], [1], {}, "finite"),
    ],
)
def test_bad_input(logits, labels, goals, message):
    with pytest.raises(InputError, match=message):
        calibrate_logits(logits, labels, **goals)


def test_none_is_given_the_odds_of_three_in_a_hundred():
    shares, fitted = np.eye(3)[[0] * 900 + [1] * 89 + [2] * 9], Scaling(1.0, (0.5, 0.0, -1.0))
    assert with_room_for_none(fitted, shares, 2).offsets == pytest.approx((0.5, 0, -1 + np.log(99 * 3 / 97)))
    assert with_room_for_none(fitted, shares, 0) == fitted
