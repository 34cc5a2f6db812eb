"""An episode as the audit sees it: its statements, the errors that they met, and its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from delta_world.core.rollout import Message
from delta_world.core.tools import ARGUMENT_OF, call_fault
from delta_world.evaluation.audit.python_calls import sql_in
from delta_world.evaluation.audit.shapes import Shape, shapes_of
from delta_world.rollout.outputs import calls_with_outputs, error_in


@dataclass(frozen=True)
class Step:
    shape: Shape
    sql: str
    error: str | None
    """The first line of its call's error. Every statement of a call that failed has it."""


@dataclass(frozen=True)
class Attempt:
    """One judged episode of a model's."""

    task: str
    family: str
    kind: str
    passed: bool
    reason: str
    messages: Sequence[Message]
    file: str
    line: int

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.messages)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(word for step in self.steps for word in step.shape.words)

    def takes(self, shape: Shape) -> bool:
        """Whether it tried this step, accepted or not. A look-up may be spread over several statements."""
        if shape.action:
            return any(shape.action <= step.shape.action for step in self.steps)
        return shape.words <= self.words


def steps_of(messages: Sequence[Message]) -> list[Step]:
    return [Step(shape, sql, error) for sql, error in _queries(messages) for shape in shapes_of(sql)]


def distinct(steps: Iterable[Step]) -> list[Step]:
    """The first of each step, in order."""
    first: dict[frozenset[str], Step] = {}
    for step in steps:
        first.setdefault(step.shape.identity, step)
    return list(first.values())


def _queries(messages: Sequence[Message]) -> Iterator[tuple[str, str | None]]:
    for call, output in calls_with_outputs(messages):
        if call_fault(call):
            continue
        text = call.arguments[ARGUMENT_OF[call.tool]]
        for sql in sql_in(text) if call.tool == "run_python" else [text]:
            yield sql, error_in(output)
