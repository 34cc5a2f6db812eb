"""Simulated evaluations with a known truth, to count how often the intervals cover it.

An episode passes when a standard normal draw, shared in part with the instance's other episodes, is below a threshold.
The kind sets the threshold, and a run's seed moves it by family. All cells of one size reuse the same draws.

`python tests/coverage_study.py [CELLS.csv]` prints the table of docs/compare.md, and writes every cell to the file.
"""

import csv
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from delta_world.evaluation.intervals import (
    arm_interval,
    difference_interval,
    rate_interval,
    ratio_interval,
    ratio_terms,
)
from delta_world.tasks import FAMILIES

SAMPLES = 4
TRIALS = 3000
_ALL = [len(FAMILIES[family].kinds) for family in "ABCDE"]
"""The study's families. One that is added later must not change the draws."""

SIZES = {
    "kind of 7": (7, [1]),
    "kind of 13": (13, [1]),
    "kind of 20": (20, [1]),
    "family of 20": (20, [3]),
    "family of 40": (40, [3]),
    "all 40": (8, _ALL),
    "all 100": (20, _ALL),
    "all 200": (40, _ALL),
}
"""Instances a family, and the number of kinds in each family."""
DIFFICULTY = {"alike": 0.0, "varied": 0.5, "polar": 0.85, "all or nothing": 1.0}
"""The share of an episode's draw that is its instance's."""
RATES = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.98, 1.0)
ARM_RATES = (0.02, 0.1, 0.3, 0.5, 0.9)
PAIRS = ((0.02, 0.02), (0.0, 0.1), (0.1, 0.1), (0.1, 0.3), (0.5, 0.5), (0.25, 0.75), (0.8, 0.9))
SEED_SPREADS = (0.0, 0.15, 0.5, 1.0)
"""The standard deviation of a family's threshold over seeds. That of a rate of 0.5 is 0, 0.06, 0.18, 0.29."""
AGREEMENT = 0.9
"""The correlation between an instance's difficulty for one arm and for the other."""


class Cell(NamedTuple):
    figure: str
    size: str
    difficulty: str
    setting: str
    rates: tuple[float, ...]
    coverage: float

    @property
    def is_central(self):
        return all(0.1 <= rate <= 0.9 for rate in self.rates)


class Draws:
    def __init__(self, size, trials, seeds=3):
        per_family, kinds = SIZES[size]
        self.size, self._random = size, np.random.default_rng([per_family, sum(kinds), seeds])
        self._family = np.repeat(np.arange(len(kinds)), per_family)
        self._kind = np.concatenate([sum(kinds[:f]) + np.arange(per_family) % k for f, k in enumerate(kinds)])
        self._strata, count = self._kind.tolist(), len(self._kind)
        self._luck = self._normal(SAMPLES, 2, trials, seeds, count)
        self._instance = AGREEMENT**0.5 * self._normal(trials, 1, count)
        self._instance = self._instance + (1 - AGREEMENT) ** 0.5 * self._normal(2, trials, 1, count)
        # A seed's effect is half shared by the arms, which saw the same prompts, and half shared by the families.
        shapes = product([(), (2,)], [1, len(kinds)])
        self._seed = sum(self._normal(*arms, trials, seeds, families) / 2 for arms, families in shapes)[
            ..., self._family
        ]

    def of_eval(self):
        """Kinds are even, graded from hard to easy, or split: one is never passed, and the rest have the rate."""
        place = self._kind / max(self._kind.max(), 1)
        kept = self._random.random(self._luck[:, 0, :, 0].shape) < 0.7
        kept[0] = True
        for difficulty, rate in product(DIFFICULTY, RATES):
            draws, even = self._episodes(difficulty, np.s_[0, :, 0]), np.full(len(place), ndtri(rate))
            settings = {"even": even, "even, 1 to 4 samples": even}
            if self._kind.any():
                settings |= {"graded": even * 1.3 + 2.6 * (place - 0.5), "split": np.where(place, even, -np.inf)}
            for setting, thresholds in settings.items():
                passed, truth = draws < thresholds.astype("f4"), ndtr(thresholds).mean().round(9)
                rates = (passed & kept).sum(0) / kept.sum(0) if "samples" in setting else passed.mean(0)
                coverage = _coverage(rate_interval(rates, self._strata), truth)
                yield Cell("eval", self.size, difficulty, setting, (round(float(truth), 3),), coverage)

    def of_compare(self, difficulties=DIFFICULTY, spreads=SEED_SPREADS):
        seeds = self._luck.shape[3]
        for difficulty in difficulties:
            draws = self._episodes(difficulty, np.s_[:])
            for spread in spreads:
                moved = draws - np.float32(spread) * self._seed
                about = (self.size, difficulty, f"seed spread {spread:g}")
                for rate in ARM_RATES:
                    interval = arm_interval(_rates(moved[:, 0], rate, spread), self._strata)
                    yield Cell(f"arm, {seeds} seeds", *about, (rate,), _coverage(interval, rate))
                for pair in PAIRS:
                    baseline, arm = (_rates(moved[:, index], rate, spread) for index, rate in enumerate(pair))
                    interval = difference_interval(arm, baseline, self._strata, same_seeds=True)
                    yield Cell(f"difference, {seeds} seeds", *about, pair, _coverage(interval, pair[1] - pair[0]))
                    if not spread and seeds == 3:
                        interval = difference_interval(arm[:, :1], baseline[:, :1], self._strata, same_seeds=True)
                        yield Cell("difference, 1 seed", *about, pair, _coverage(interval, pair[1] - pair[0]))

    def of_unpaired(self):
        """An arm against S0, which is one fixed model, and against an arm with other seeds."""
        for difficulty, spread, pair in product(DIFFICULTY, SEED_SPREADS, [(0.25, 0.25), (0.25, 0.6)]):
            draws, effect = self._episodes(difficulty, np.s_[:]), np.float32(spread) * self._seed
            arm = _rates(draws[:, 1] - effect[1], pair[1], spread)
            others = _rates(draws[:, 0] - np.roll(effect[0], 1, axis=0), pair[0], spread)
            for name, baseline in {"S0": _rates(draws[:, 0, :, :1], pair[0], 0), "other seeds": others}.items():
                coverage = _coverage(difference_interval(arm, baseline, self._strata, same_seeds=False), np.diff(pair))
                yield Cell(f"against {name}", self.size, difficulty, f"seed spread {spread:g}", pair, coverage)

    def of_world_model(self):
        """Episodes have log-normal lengths, and log-normal losses a token around 1 and 0.8, moved by the seed."""
        tokens = np.ceil(60 * np.exp(0.7 * self._normal(*self._instance.shape[1:])))
        for spread in (0.0, 0.03, 0.2):
            logs = 0.5 * self._instance + 0.1 * self._luck[0] + spread * self._seed - (0.26 + spread**2) / 2
            baseline, arm = np.exp(logs[0]) * tokens, 0.8 * np.exp(logs[1]) * tokens
            terms = ratio_terms(arm, tokens), ratio_terms(baseline, tokens)
            intervals = {
                "world model, arm": (arm_interval(terms[0], self._strata, of_rates=False), 0.8),
                "world model, difference": (
                    difference_interval(*terms, self._strata, same_seeds=True, of_rates=False),
                    -0.2,
                ),
            }
            if not spread:
                intervals["world model, eval"] = ratio_interval(arm[:, 0], tokens[:, 0], self._strata), 0.8
            for figure, (interval, truth) in intervals.items():
                yield Cell(figure, self.size, "varied", f"seed spread {spread:g}", (), _coverage(interval, truth))

    def _normal(self, *shape):
        return self._random.standard_normal(shape, dtype="f4")

    def _episodes(self, difficulty, part):
        share = DIFFICULTY[difficulty]
        return share**0.5 * self._instance[part] + (1 - share) ** 0.5 * np.stack([luck[part] for luck in self._luck])


def _rates(draws, rate, spread):
    """Each instance's pass rate, at the threshold that makes the mean over all seeds and instances `rate`."""
    return (draws < np.float32(ndtri(rate) * np.hypot(1, spread))).sum(0, dtype="u1") / SAMPLES


def _coverage(interval, truth):
    return float(np.mean((interval.low <= truth + 1e-9) & (truth - 1e-9 <= interval.high)))


def every_cell():
    for size in SIZES:
        draws = Draws(size, TRIALS)
        if size == "all 40":
            yield from draws.of_world_model()
            continue
        yield from draws.of_eval()
        if not size.startswith("kind"):
            yield from draws.of_compare()
        if size == "all 100":
            yield from draws.of_unpaired()
            for seeds in (2, 5):
                yield from Draws(size, TRIALS, seeds).of_compare(["varied"])


def main(out=None):
    cells = list(every_cell())
    if out:
        with Path(out).open("w", newline="") as file:
            csv.writer(file).writerows([Cell._fields, *cells])
    print("| Figure | Instances | Cells | Lowest | Below 93% | Central cells | Highest | Above 98% |")
    print("|---" * 8 + "|")
    for figure in dict.fromkeys(cell.figure for cell in cells):
        for size in SIZES:
            if own := [cell for cell in cells if (cell.figure, cell.size) == (figure, size)]:
                every, central = (
                    np.array([c.coverage for c in own]),
                    np.array([c.coverage for c in own if c.is_central]),
                )
                low = f"{len(every)} | {every.min():.1%} | {(every < 0.93).sum()}"
                print(
                    f"| {figure} | {size} | {low} | {len(central)} | {central.max():.1%} | {(central > 0.98).sum()} |"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
