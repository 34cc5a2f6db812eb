"""The attempts at one kind of task, and what the audit finds of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from delta_world.core.formats import Record
from delta_world.evaluation.audit.attempts import Attempt, distinct
from delta_world.evaluation.audit.behaviour import common_errors, common_routes
from delta_world.evaluation.audit.missing import RARE, Neighbour, missing_steps
from delta_world.evaluation.audit.proofs import Proof

_LEARNED_BY_ONE = 0.5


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
        return len(self.passes) > RARE * len(self.attempts) or best >= _LEARNED_BY_ONE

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
        own = defaultdict(list)
        for attempt in evaluation:
            own[attempt.family, attempt.kind].append(attempt)
        for key, attempts in own.items():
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
    neighbours = {
        other.name: Neighbour(other.passes, [step for task in other.to_prove for step in proofs[task].steps])
        for other in learned_neighbours(kind, kinds)
    }
    missing = [] if kind.learned else missing_steps(solver, kind.attempts, neighbours)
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
        "routes": common_routes(failed, changes_only=any(step.shape.action for step in solver)),
        "errors": common_errors(failed),
    }
