"""What the models did on instances that they failed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from delta_world.core.formats import Record
from delta_world.environment import CATALOG
from delta_world.evaluation.audit.attempts import Attempt, Step

T = TypeVar("T")

_SHOWN = 3
_VARIES = re.compile(
    rf"(?<![a-z])({'|'.join(word for pool in CATALOG.NAME_POOLS.values() for word in pool)})(?![a-z])|[\d.]+"
)
_ERROR_CLASS = re.compile(r"\[([A-Z_.]+)\]|^\w+(?=:)")


def common_routes(attempts: Sequence[Attempt], *, changes_only: bool) -> list[Record]:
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


def common_errors(attempts: Sequence[Attempt]) -> list[Record]:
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
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.values(), key=len, reverse=True)[:_SHOWN]
