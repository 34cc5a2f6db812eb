"""What a family of the task set `operations` is made of: one request, over several hidden causes."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from delta_world.core.environment import Script
from delta_world.tasks.checks import Unmet, new_commits, require, require_content
from delta_world.tasks.draw import Draw
from delta_world.tasks.engineer import Engineer
from delta_world.tasks.lakehouse import Draft, Lakehouse, Values
from delta_world.tasks.lakehouse.domains import of_split
from delta_world.tasks.task import Family, Instance, Stated
from delta_world.tasks.unchanged import RULE_WITH_COMMENTS, MayChange
from delta_world.workspace.final_state import FinalState, TableFacts

COMBINED = "combined"
"""The kind, of level 3, in which several causes are there at once."""

Causes = Collection[str]


@dataclass(frozen=True)
class Problem:
    """What planting a fault gives. The fields are those of an `Instance`."""

    stated: Stated
    may_change: Mapping[str, MayChange]
    verify: Callable[[FinalState, str | None], str]
    goal: Sequence[tuple[Draft, Iterable[Values]]] = ()


@dataclass(frozen=True)
class Operation:
    name: str
    title: str
    causes: Mapping[str, int]
    """Each is a kind, with its level: 1 if the fault is in one table, or 2 if its cause is upstream."""
    combinations: Sequence[Causes]
    unseen_combinations: Sequence[Causes]
    """Only `test-ood-hard` has these."""
    requests: Sequence[str]
    """Ways to give the goal or the symptom. Every third is held out, as is every third of `rules`."""
    rules: Sequence[str]
    """Ways to say all that the verifier checks. A prompt is a request and then the rules."""
    habits: Mapping[str, str]
    plant: Callable[[Lakehouse, Causes], Problem]
    solve: Callable[[Engineer], Script]

    def family(self) -> Family:
        levels = {**self.causes, COMBINED: 3}
        return Family(
            self.name,
            tuple(levels),
            self.habits,
            self.generate,
            lambda stated: self.solve(Engineer(stated)),
            self.title,
            levels,
            names=lambda draw, hard: Lakehouse(draw, hard).domain.names,
        )

    def planted(self, draw: Draw, kind: str, hard: bool) -> tuple[Lakehouse, Problem]:
        combinations = self.unseen_combinations if hard else self.combinations
        lake = Lakehouse(draw, hard)
        return lake, self.plant(lake, draw.in_turn(combinations) if kind == COMBINED else (kind,))

    def generate(self, draw: Draw, kind: str, hard: bool) -> Instance:
        lake, problem = self.planted(draw, kind, hard)
        wording = "\n\n".join(draw.choice(of_split(own, hard)) for own in (self.requests, self.rules))
        may_change = {name: replace(may, replaced=True) for name, may in problem.may_change.items()}
        goal = {table.name: table.tuples(rows) for table, rows in problem.goal}
        return Instance(wording, problem.stated, lake.fixture(), problem.verify, may_change, RULE_WITH_COMMENTS, goal)


def facts_of(state: FinalState, table: Draft) -> TableFacts:
    if (facts := state.facts(table.name)) is None:
        raise Unmet(f"{table} is no longer a Delta table with its whole history.")
    return facts


def require_rows(state: FinalState, table: Draft, rows: Iterable[Values], when: str = "At the end") -> None:
    """Require exactly the draft's columns and these rows, both in any order."""
    require_content(state, table.name, facts_of(state, table), list(table.columns.values()), table.tuples(rows), when)


def require_not_rewritten(state: FinalState, table: Draft) -> None:
    """The rule of every task lets OPTIMIZE pass, and a write of the same rows."""
    commits = new_commits(facts_of(state, table), table.table())
    rewrote = any(commit.changes_data or commit.operation == "OPTIMIZE" for commit in commits)
    require(not rewrote, f"{table} was rewritten without need.")


def require_named(answer: str | None, right: Collection[object], among: Iterable[object]) -> None:
    """Require that the answer holds each of `right` as a whole word, and nothing else of `among`.

    A table counts by the last part of its name.
    """

    def word(thing: object) -> str:
        return str(thing).lower().rpartition(".")[2]

    said, wanted = set(re.findall(r"\w+(?:-\w+)*", (answer or "").lower())), set(map(word, right))
    require(wanted <= said, f"The answer does not name {', '.join(sorted(wanted - said))}.")
    wrong = said & set(map(word, among)) - wanted
    require(not wrong, f"The answer also names {', '.join(sorted(wrong))}.")
