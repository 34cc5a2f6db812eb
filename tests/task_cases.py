"""Scripted attempts at tasks, each with the verdict that it must get, played at once on real Spark."""

import asyncio
import re
from dataclasses import dataclass

from services import sql

from delta_world.core.environment import Call
from delta_world.rollout.solver_policy import demonstrate
from delta_world.tasks import FAMILIES, get_task, task_ids
from delta_world.tasks.checks import Unmet
from delta_world.tasks.names import NAME_POOLS

POOL_WORDS = {word for pool in NAME_POOLS.values() for word in pool}
SOLVE = object()
"""As a step of a case: the solver's statements. Its answer is submitted after the last step."""
_AT_ONCE = 4


def words(text):
    return set(re.findall(r"[a-z]+", text.lower()))


def submit(answer):
    return Call("submit", {"answer": answer})


def family_reward(task, state, answer):
    """What the family's own verifier gives, without the check that every task shares."""
    try:
        task._instance.verify(state, answer)
    except Unmet:
        return 0
    return 1


@dataclass(frozen=True)
class Refused:
    """A statement that must fail, with this in its error."""

    query: str
    message: str


@dataclass(frozen=True)
class Case:
    """Each step is SQL, a `Call`, a `Refused` or `SOLVE`. It scores 1, or with a `reason` 0 for that reason."""

    name: str
    task: str
    steps: list
    reason: str | None = None
    damage: bool | None = None
    """What the verdict must say of it, if that matters. A pass never has any."""


async def wrong_verdicts(environment, cases):
    """Play the cases, and say what went wrong with each that did not get its verdict."""
    faults = await together(_fault(environment, case) for case in cases)
    return {case.name: fault for case, fault in zip(cases, faults, strict=True) if fault}


async def _fault(environment, case):
    episode = await environment.open(case.task)
    try:
        steps = list(case.steps)
        for step in steps:
            if step is SOLVE:
                steps.append(await _solve_up_to_submit(episode))
                continue
            refused = isinstance(step, Refused)
            call = step if isinstance(step, Call) else sql(step.query if refused else step)
            result = await episode.call(call)
            if result.error != refused or (refused and step.message not in result.observation):
                return f"{call} gave {result.observation}"
        verdict = await episode.finish()
    finally:
        await episode.close()
    right = verdict.reward == 1 if case.reason is None else verdict.reward == 0 and case.reason in verdict.reason
    right &= not verdict.damage if case.reason is None else case.damage in (None, verdict.damage)
    return None if right else str(verdict)


async def _solve_up_to_submit(episode):
    solver = get_task(episode.task).solve()
    call = next(solver)
    while call.tool != "submit":
        call = solver.send((await episode.call(call)).observation)
    return call


async def check_solver(environment, letter):
    """The solver passes every kind of dev and one hard task, shows every habit, and meets no name but the task's."""
    family = FAMILIES[letter]
    tasks = [*task_ids("dev", [letter], len(family.kinds)), f"test-ood-hard/{letter}/1"]
    episodes = await together(demonstrate(environment, task) for task in tasks)
    for episode in episodes:
        assert episode.verdict.reward == 1 and not episode.verdict.damage, episode
        assert [call.tool for call, _ in episode.calls] == ["run_sql"] * (len(episode.calls) - 1) + ["submit"]
        transcript = " ".join(f"{text} {result.observation}" for call, result in episode.calls for text in _texts(call))
        assert words(transcript) & POOL_WORDS <= names_in(get_task(episode.task).fixture)

    queries = [text for episode in episodes for call, _ in episode.calls for text in _texts(call)]
    for habit, pattern in family.habits.items():
        assert any(re.search(pattern, query) for query in queries), habit


def names_in(fixture):
    names = set()
    for table in fixture.tables:
        names |= {table.name, *(column.name for column in table.columns), *(commit.job for commit in table.commits)}
        names |= {cell for row in table.rows[:1000] for cell in row}
    return words(" ".join(name for name in names if isinstance(name, str)))


def _texts(call):
    return call.arguments.values()


async def together(coroutines):
    turn = asyncio.Semaphore(_AT_ONCE)

    async def in_turn(coroutine):
        async with turn:
            return await coroutine

    async with asyncio.TaskGroup() as group:
        running = [group.create_task(in_turn(coroutine)) for coroutine in coroutines]
    return [task.result() for task in running]
