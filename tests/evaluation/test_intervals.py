import os
from itertools import product
from math import comb

import numpy as np
import pytest
from coverage_study import Draws

from delta_world.evaluation.intervals import (
    arm_interval,
    difference_interval,
    pass_at_k,
    rate_interval,
    ratio_interval,
)

# The slack at each of the two limits is two standard errors of a coverage counted in 2000 trials, or three in 500.
TRIALS, LEAST, MOST = (2000, 0.919, 0.986) if os.environ.get("DELTA_WORLD_TEST_LONG") else (500, 0.896, 0.999)


@pytest.mark.parametrize(("rate", "k"), list(product([0.0, 0.3, 1.0], [1, 2, 4])))
def test_pass_at_k_is_unbiased(rate, k):
    chances = {passed: comb(4, passed) * rate**passed * (1 - rate) ** (4 - passed) for passed in range(5)}
    assert sum(chance * pass_at_k(n, 4, k) for n, chance in chances.items()) == pytest.approx(1 - (1 - rate) ** k)


def test_pass_at_k_needs_k_samples():
    with pytest.raises(ValueError, match="pass@4"):
        pass_at_k(1, 3, 4)


@pytest.mark.parametrize("size", [1, 2, 13, 200])
def test_an_interval_at_an_end_allows_for_instances_that_were_not_drawn(size):
    none, every = rate_interval([0] * size), rate_interval([1] * size)
    assert (none.value, none.low, every.value, every.high) == (0, 0, 1, 1)
    assert (1 - none.high) ** size < 0.075
    assert every.low == pytest.approx(1 - none.high)


def test_the_gap_between_kinds_is_not_noise_and_still_leaves_a_width():
    rates, kinds = [0] * 20 + [1] * 20, ["hard"] * 20 + ["easy"] * 20
    assert 0.55 < rate_interval(rates, kinds).high < 0.6 < rate_interval(rates).high


def test_a_few_instances_that_agree_are_not_taken_for_certainty():
    interval = rate_interval([0.25, 0.25, 0.25], ["a", "b", "c"])
    assert interval.low < 0.1 and interval.high > 0.55


@pytest.mark.parametrize(("size", "least"), [(13, 0.93), (14, 0.93), (20, 0.93), (40, 0.927)])
def test_all_or_nothing_instances_are_covered_at_every_rate(size, least):
    passed, rates = np.arange(size + 1), np.linspace(0, 1, 1001)[:, None]
    _, low, high = rate_interval(np.arange(size) < passed[:, None])
    chances = [float(comb(size, n)) for n in passed] * rates**passed * (1 - rates) ** (size - passed)
    assert (chances * ((low <= rates) & (rates <= high))).sum(1).min() >= least


def test_a_ratio_weighs_each_token_and_not_each_episode():
    interval = ratio_interval([10, 30, 400, 20], [10, 10, 100, 10])
    assert interval.low < interval.value == pytest.approx(460 / 130) and interval.high > interval.value
    assert ratio_interval([3], [2]).value == 1.5


def test_arms_that_agree_on_every_instance_may_still_differ_on_others():
    runs = np.tile([0.0, 1.0], (3, 10))
    value, low, high = difference_interval(runs, runs, same_seeds=True)
    assert value == 0 and low == -high and 0.1 < high < 0.2


def test_pairing_takes_out_what_the_arms_share():
    random = np.random.default_rng(0)
    baseline = random.uniform(0.2, 0.5, 100) + np.array([[0.0], [0.15], [0.3]])
    arm = baseline + 0.1 + random.normal(0, 0.02, baseline.shape)
    assert difference_interval(arm, baseline, same_seeds=True).low > 0.07
    assert difference_interval(arm, baseline, same_seeds=False).low < 0
    assert arm_interval(arm).low < arm_interval(baseline).value


def test_swapping_the_arms_mirrors_the_interval():
    arm, baseline = np.random.default_rng(0).binomial(4, [[[0.2], [0.3], [0.6]], [[0.1]] * 3], (2, 3, 40)) / 4
    for same_seeds in (True, False):
        value, low, high = difference_interval(arm, baseline, same_seeds=same_seeds)
        assert difference_interval(baseline, arm, same_seeds=same_seeds) == pytest.approx((-value, -high, -low))


def test_a_gain_that_every_seed_shows_is_clear_even_near_a_rate_of_one():
    runs, start = np.arange(18) < np.array([[14], [16], [18]]), np.arange(18) < np.array([[2]])
    assert 0.35 < arm_interval(runs).low < 0.6
    assert 0.4 < arm_interval(~runs).high < 0.65
    assert 0.2 < difference_interval(runs, start, same_seeds=False).low < 0.5
    assert -0.5 < difference_interval(~runs, ~start, same_seeds=False).high < -0.2


def outside(cells, most=MOST):
    cells = list(cells)
    assert cells
    return [cell for cell in cells if cell.coverage < LEAST or (cell.is_central and cell.coverage > most)]


def test_the_intervals_of_eval_cover_the_truth():
    assert outside(Draws("all 200", TRIALS, seeds=1).of_eval()) == []


def test_a_family_is_covered_too_often_only_when_its_kinds_are_all_at_the_ends():
    cells = outside(Draws("family of 40", TRIALS, seeds=1).of_eval())
    assert all(cell.setting == "split" and cell.rates[0] > 0.63 and cell.coverage > 0.98 for cell in cells)


@pytest.mark.parametrize("size", ["kind of 13", "family of 20"])
def test_the_intervals_of_few_instances_cover_at_least_as_often(size):
    assert outside(Draws(size, TRIALS, seeds=1).of_eval(), most=1) == []


def test_the_intervals_of_compare_cover_the_truth():
    assert outside(Draws("all 200", TRIALS).of_compare(["alike", "all or nothing"], [0, 0.15, 0.5])) == []


def test_the_intervals_of_a_family_and_of_unpaired_arms_cover_at_least_as_often():
    draws = Draws("family of 40", TRIALS)
    assert outside([*draws.of_compare(["varied"], [0, 0.15, 0.5]), *draws.of_unpaired()], most=1) == []


def test_the_intervals_of_the_world_model_score_cover_the_truth():
    assert outside(Draws("all 40", TRIALS).of_world_model()) == []
