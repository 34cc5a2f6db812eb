"""What the audit finds of one kind of task: the solver's steps that the models leave out, and what they do instead."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Literal, TypeVar

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.audit.evidence import Attempt, Step, distinct
from delta_world.evaluation.audit.shapes import Shape
from delta_world.monitoring.history import grouped

T = TypeVar("T")

_LEARNED_BY_ONE = 0.5
_RARE = 0.05
"""The share of a kind's episodes up to which a step is almost never taken, or the kind almost never passed."""
_SHOWN = 3
_VARIES = re.compile(
    rf"(?<![a-z])({'|'.join(word for pool in CATALOG.NAME_POOLS.values() for word in pool)})(?![a-z])|[\d.]+"
)
_ERROR_CLASS = re.compile(r"\[([A-Z_.]+)\]|^\w+(?=:)")


@dataclass(frozen=True)
class Proof:
    outcome: Literal["solvable", "broken", "unproved"]
    """`unproved` says nothing of the task: the solver could not be played on it."""
    reason: str
    steps: list[Step] = field(default_factory=list)


@dataclass
class Kind:
    family: str
    name: str
    by_model: list[list[Attempt]] = field(default_factory=list)

    @cached_property
    def attempts(self) -> list[Attempt]:
        return [attempt for model in self.by_model for attempt in model]

    @cached_property
    def passes(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.passed]

    @cached_property
    def instances(self) -> dict[str, Attempt]:
        """Each task, with one of the attempts at it."""
        return {attempt.task: attempt for attempt in self.attempts}

    @cached_property
    def unsolved(self) -> list[str]:
        solved = {attempt.task for attempt in self.passes}
        return [task for task in self.instances if task not in solved]

    @property
    def learned(self) -> bool:
        """A lucky pass is not learning, and many weak models do not outvote one that learned."""
        best = max(sum(attempt.passed for attempt in model) / len(model) for model in self.by_model)
        return len(self.passes) > _RARE * len(self.attempts) or best >= _LEARNED_BY_ONE

    @property
    def is_audited(self) -> bool:
        return bool(self.unsolved) or not self.learned

    @property
    def to_prove(self) -> list[str]:
        """The unsolved instances, or else one that shows the solver's steps."""
        return self.unsolved or list(self.instances)[:1]


def kinds_in(evaluations: Sequence[Sequence[Attempt]]) -> list[Kind]:
    kinds: dict[tuple[str, str], Kind] = {}
    for evaluation in evaluations:
        for key, attempts in grouped(evaluation, lambda attempt: (attempt.family, attempt.kind)).items():
            kinds.setdefault(key, Kind(*key)).by_model.append(attempts)
    return [kinds[key] for key in sorted(kinds)]


def learned_neighbours(kind: Kind, kinds: Sequence[Kind]) -> list[Kind]:
    """The other kinds of its family that models pass. Only a kind that was never learned is set against them."""
    return [other for other in kinds if other.family == kind.family and other.learned and not kind.learned]


def examine(kind: Kind, kinds: Sequence[Kind], proofs: Mapping[str, Proof]) -> Record | None:
    """What went wrong with a kind. `None` if the solver passed none of its instances, so no model is to blame."""
    solvable = [task for task in kind.to_prove if proofs[task].outcome == "solvable"]
    if not solvable:
        return None
    solver = distinct(step for task in solvable for step in proofs[task].steps)
    missing = [] if kind.learned else _missing_steps(solver, kind.attempts, learned_neighbours(kind, kinds), proofs)
    unsolved = [task for task in kind.unsolved if task in solvable]
    looked_at = set(unsolved or kind.instances)
    failed = [attempt for attempt in kind.attempts if attempt.task in looked_at and not attempt.passed]
    return {
        "family": kind.family,
        "kind": kind.name,
        "finding": "missing_step" if missing else "some_unsolved" if kind.learned else "never_learned",
        "instances": len(kind.instances),
        "solved": len(kind.instances) - len(kind.unsolved),
        "unsolved": unsolved,
        "episodes": len(kind.attempts),
        "passed": len(kind.passes),
        "missing_step": missing[0]["shape"] if missing else None,
        "missing_steps": missing,
        "solver": [
            {
                "shape": s.shape.text,
                "change": bool(s.shape.action),
                "taken": sum(a.takes(s.shape) for a in kind.attempts),
            }
            for s in solver
        ],
        "neighbours": {
            other.name: {"episodes": len(other.attempts), "passed": len(other.passes)}
            for other in kinds
            if other.family == kind.family and other is not kind
        },
        "failed": len(failed),
        "routes": _common_routes(failed, changes_only=any(step.shape.action for step in solver)),
        "errors": _common_errors(failed),
    }


def _missing_steps(
    solver: Sequence[Step], attempts: Sequence[Attempt], neighbours: Sequence[Kind], proofs: Mapping[str, Proof]
) -> list[Record]:
    """The steps that these attempts at a kind almost never take, the likeliest cause of their failure first.

    A change to the tables comes before any look-up, since there are many ways to look and few to change. Among
    changes, one that no learned kind shows comes first, and then the earliest.
    """
    needed = [step for step in solver if not _has_another_way(step.shape, neighbours, proofs)]
    found = _missing_changes(needed, attempts, neighbours) or _missing_words(needed, attempts)
    return sorted(found, key=lambda step: bool(step["taken_in"]))


def _has_another_way(shape: Shape, neighbours: Iterable[Kind], proofs: Mapping[str, Proof]) -> bool:
    """Whether models mostly pass without this step where the solver takes it too."""
    alike = [
        kind
        for kind in neighbours
        if any(step.shape.identity == shape.identity for task in kind.to_prove for step in proofs[task].steps)
    ]
    passes = [attempt for kind in alike for attempt in kind.passes]
    return 2 * sum(attempt.takes(shape) for attempt in passes) < len(passes)


def _missing_changes(solver: Sequence[Step], attempts: Sequence[Attempt], neighbours: Sequence[Kind]) -> list[Record]:
    found = []
    for step in solver:
        taken = sum(attempt.takes(step.shape) for attempt in attempts)
        if step.shape.action and taken <= _RARE * len(attempts):
            known = [
                kind.name
                for kind in neighbours
                if sum(attempt.takes(step.shape) for attempt in kind.passes) > _RARE * len(kind.passes)
            ]
            played = [*attempts, *(attempt for kind in neighbours for attempt in kind.passes)]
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
    return frozenset(word for word in words if sum(word in a.words for a in attempts) <= _RARE * len(attempts))


def _record(step: Step, taken: int, unused: frozenset[str], known: list[str]) -> Record:
    return {
        "shape": step.shape.text,
        "statement": step.sql,
        "change": bool(step.shape.action and not unused - step.shape.action),
        "taken": taken,
        "unused_words": step.shape.spelling(unused),
        "taken_in": known,
    }


def _common_routes(attempts: Sequence[Attempt], *, changes_only: bool) -> list[Record]:
    """The commonest sequences of steps, each with an episode that got its commonest verdict."""

    def route(attempt: Attempt) -> list[Step]:
        steps = (step for step in attempt.steps if step.shape.action or not changes_only)
        return [next(repeats) for _, repeats in groupby(steps, key=_identity)]

    routes = []
    for alike in _commonest(attempts, lambda attempt: tuple(map(_identity, route(attempt)))):
        example = _commonest(alike, lambda attempt: _VARIES.sub("", attempt.reason))[0][0]
        routes.append(
            {
                "episodes": len(alike),
                "steps": [{"shape": step.shape.text, "error": _error_class(step)} for step in route(example)],
                "verdict": example.reason,
                "example": {"task": example.task, "file": example.file, "line": example.line},
            }
        )
    return routes


def _common_errors(attempts: Sequence[Attempt]) -> list[Record]:
    """The statements that were most often rejected, each with one of its messages. An episode counts once."""
    rejected = (step for a in attempts for step in {_identity(s): s for s in a.steps if s.error}.values())
    return [
        {
            "episodes": len(alike),
            "shape": Counter(s.shape.text for s in alike).most_common(1)[0][0],
            "error": alike[0].error,
        }
        for alike in _commonest(rejected, _identity)
    ]


def _identity(step: Step) -> Hashable:
    return step.shape.identity, _error_class(step)


def _error_class(step: Step) -> str | None:
    if step.error is None:
        return None
    classes = [match[1] or match[0] for match in _ERROR_CLASS.finditer(step.error)]
    return classes[:2][-1] if classes else "error"


def _commonest(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    return sorted(grouped(items, key).values(), key=len, reverse=True)[:_SHOWN]
