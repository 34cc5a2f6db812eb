"""How many groups of a given size would be mixed, from an evaluation with another number of samples an instance."""

from collections.abc import Sequence
from math import comb, prod
from statistics import fmean

from delta_world.monitoring.tally import Tally


def mixed_chances(tallies: Sequence[Tally], size: int) -> list[float]:
    """For each instance with two samples or more, the chance that a group of `size` has passes and failures.

    With that many samples it is counted. With fewer, the missing ones follow a beta-binomial that has these instances'
    mean and their correlation between two samples of one instance. So the instances should be of one family.
    """
    counts = [(group["passed"], group["kept"]) for group in tallies if group["kept"] > 1]
    if not counts:
        return []
    mean = fmean(passed / kept for passed, kept in counts)
    if mean in (0, 1):
        return [0.0] * len(counts)
    disagreement = fmean(_counted(passed, kept, 2) for passed, kept in counts)
    correlation = max(0.0, 1 - disagreement / (2 * mean * (1 - mean)))

    def chance(passed: int, kept: int) -> float:
        if kept >= size:
            return _counted(passed, kept, size)
        if 0 < passed < kept:
            return 1.0
        other = (1 - mean if passed else mean) * (1 - correlation)
        return 1 - prod(1 - other / (1 - correlation + alike * correlation) for alike in range(kept, size))

    return [chance(passed, kept) for passed, kept in counts]


def _counted(passed: int, kept: int, size: int) -> float:
    """The mixed share of all the groups that can be drawn from an instance's samples."""
    return 1 - (comb(passed, size) + comb(kept - passed, size)) / comb(kept, size)
