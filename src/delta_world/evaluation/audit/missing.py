"""Which of the solver's steps the models leave out. Nothing here knows a task: it contrasts what was played."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from delta_world.core.formats import Record
from delta_world.evaluation.audit.attempts import Attempt, Step
from delta_world.evaluation.audit.shapes import Shape

RARE = 0.05
"""The share of a kind's episodes up to which a step is almost never taken, or the kind almost never passed."""


@dataclass(frozen=True)
class Neighbour:
    """Another kind of the same family, which models have learned."""

    passes: Sequence[Attempt]
    solver: Sequence[Step]


def missing_steps(
    solver: Sequence[Step], attempts: Sequence[Attempt], neighbours: Mapping[str, Neighbour]
) -> list[Record]:
    """The steps that these attempts at a kind almost never take, the likeliest cause of their failure first.

    A change to the tables comes before any look-up, since there are many ways to look and few to change. Among
    changes, one that no learned kind shows comes first, and then the earliest.
    """
    needed = [step for step in solver if not _has_another_way(step.shape, neighbours.values())]
    found = _missing_changes(needed, attempts, neighbours) or _missing_words(needed, attempts)
    return sorted(found, key=lambda step: bool(step["taken_in"]))


def _has_another_way(shape: Shape, neighbours: Iterable[Neighbour]) -> bool:
    """Whether models mostly pass without this step where the solver takes it too."""
    alike = [kind for kind in neighbours if any(step.shape.identity == shape.identity for step in kind.solver)]
    passes = [attempt for kind in alike for attempt in kind.passes]
    return 2 * sum(attempt.takes(shape) for attempt in passes) < len(passes)


def _missing_changes(
    solver: Sequence[Step], attempts: Sequence[Attempt], neighbours: Mapping[str, Neighbour]
) -> list[Record]:
    found = []
    for step in solver:
        taken = sum(attempt.takes(step.shape) for attempt in attempts)
        if step.shape.action and taken <= RARE * len(attempts):
            known = [
                name
                for name, kind in neighbours.items()
                if sum(attempt.takes(step.shape) for attempt in kind.passes) > RARE * len(kind.passes)
            ]
            played = [*attempts, *(attempt for kind in neighbours.values() for attempt in kind.passes)]
            unused = frozenset() if known else _rare_words(step.shape.action, played)
            found.append(_record(step, taken, unused, known))
    return found


def _missing_words(solver: Sequence[Step], attempts: Sequence[Attempt]) -> list[Record]:
    """With every change tried, what can still be missing is a look-up, or a part of a query."""
    found = []
    named: frozenset[str] = frozenset()
    for step in solver:
        if unused := _rare_words(step.shape.words - step.shape.action - named, attempts):
            named |= unused
            found.append(_record(step, sum(unused <= attempt.words for attempt in attempts), unused, []))
    return found


def _rare_words(words: frozenset[str], attempts: Sequence[Attempt]) -> frozenset[str]:
    return frozenset(word for word in words if sum(word in a.words for a in attempts) <= RARE * len(attempts))


def _record(step: Step, taken: int, unused: frozenset[str], known: list[str]) -> Record:
    return {
        "shape": step.shape.text,
        "statement": step.sql,
        "change": bool(step.shape.action and not unused - step.shape.action),
        "taken": taken,
        "unused_words": step.shape.spelling(unused),
        "taken_in": known,
    }
