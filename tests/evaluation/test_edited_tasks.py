"""A user's own families: an edit voids the results of that family alone, and a reward may be fractional."""

import shlex
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from api_mocks import ApiMock

from delta_world import Progress, UserError, evaluate, load_settings
from delta_world.core.environment import TOOLS, Call, ToolResult
from delta_world.evaluation.compare import compare
from delta_world.evaluation.text import describe_passes
from delta_world.monitoring.history import same_tasks
from delta_world.report.evaluations import write_evaluations_report
from delta_world.tasks import FAMILIES, TASKSETS, families_of, get_task
from delta_world.training.sft.dataset import choose_episodes
from delta_world.training.sft.teach import gather_episodes

FAMILY = """
from delta_world.core.environment import Call, Verdict
from delta_world.tasks.task import Family, Instance
from delta_world.workspace.fixture import Fixture

def generate(draw, kind, hard):
    judge = lambda state, answer: Verdict(min(float(answer) / {number}, 1), "That much.")
    return Instance("Look the number up.", {{}}, Fixture(()), judge)

def solve(stated):
    number = yield Call("run_sql", {{"query": "SELECT number"}})
    yield Call("submit", {{"answer": number}})

FAMILY = Family("{name}", ("only",), {{}}, generate, solve)
"""


class Numbers:
    """A task set in a folder, and an environment in which any query gives its family's number."""

    def __init__(self, folder):
        self.folder, self.numbers, self.opened = folder, {}, []
        folder.mkdir()

    def write(self, **numbers):
        """As if a new command were started after the edit."""
        self.forget()
        self.numbers |= numbers
        self.opened.clear()
        for name, number in numbers.items():
            (self.folder / f"{name}.py").write_text(FAMILY.format(name=name, number=number))
        families_of([str(self.folder)])

    def forget(self):
        for name in TASKSETS.pop(str(self.folder), ()):
            del FAMILIES[name]
        get_task.cache_clear()

    def settings(self, *overrides):
        base = {"tasksets": [str(self.folder)], "eval": {"per_family": 2, "samples": 2}}
        return load_settings(overrides=overrides, base=base)

    async def open(self, task_id):
        task, answers = get_task(task_id), []
        self.opened.append(task.family)

        async def call(call):
            answers.extend(call.arguments.values())
            return ToolResult(str(self.numbers[task.family]), done=call.tool == "submit")

        async def finish():
            return task.verify(None, answers[-1])

        async def close():
            pass

        about = {"task": task_id, "family": task.family, "kind": task.kind, "prompt": task.prompt, "tools": TOOLS}
        return SimpleNamespace(**about, replays=0, cache_hits=0, cache_lookups=0, call=call, finish=finish, close=close)


@pytest.fixture
def numbers(tmp_path):
    numbers = Numbers(tmp_path / "my tasks")
    numbers.write(first=4, second=4)
    yield numbers
    numbers.forget()


@pytest.fixture
def play(numbers, tmp_path, monkeypatch):
    """Evaluates a model that submits what it looked up, but never more than 8."""

    def model(prompt, outputs):
        look = Call("run_sql", {"query": "SELECT number"})
        return [Call("submit", {"answer": str(min(int(outputs[0]), 8))}) if outputs else look]

    async def play(out):
        settings = numbers.settings(*mock.overrides)
        return await evaluate(mock.name, "dev", settings, Progress(), out=tmp_path / out, environment=numbers)

    with ApiMock("openai", model) as mock:
        monkeypatch.setenv(mock.dialect.variable, mock.key)
        yield play


async def test_only_the_edited_family_is_played_again_and_its_paid_replies_are_not_recalled(numbers, play):
    before = await play("model")
    numbers.write(second=6)
    after = await play("model")
    assert (numbers.opened, before["pass_at_1"], after["pass_at_1"]) == (["second"] * 4, 1, 1)
    assert [same_tasks(before, after, family) for family in ("first", "second", None)] == [True, False, False]
    numbers.write()
    await play("model")
    assert numbers.opened == []


async def test_evaluations_from_before_and_after_an_edit_are_not_compared(numbers, play, tmp_path):
    await play("before")
    numbers.write(second=6)
    await play("after")
    numbers.forget()
    folders = [tmp_path / "before", tmp_path / "after"]
    with pytest.raises(UserError, match="The family second, or its tables, was edited") as refusal:
        compare(folders)
    assert f"--taskset={numbers.folder}" in shlex.split(str(refusal.value).splitlines()[1])
    write_evaluations_report(folders, None, page := tmp_path / "page.html")
    assert "before and after cannot be compared on second" in page.read_text()

    await play("before")
    assert compare(folders).differences[0]["difference"] == 0


async def test_partial_credit_is_no_pass(numbers, play, tmp_path):
    numbers.write(second=10)
    result = await play("model")
    second = result["families"]["second"]
    assert (second["pass_at_1"], second["low"], second["mean_reward"]) == (0, 0, 0.8)
    assert result["low"] < result["pass_at_1"] == 0.5 < result["high"] and result["mean_reward"] == 0.9
    assert second["failures"][0]["episodes"] == 4 and "mean reward" in describe_passes(result)
    assert compare([tmp_path / "model"]).scores[0]["pass_at_1"] == 0.5
    write_evaluations_report([tmp_path / "model"], None, page := tmp_path / "page.html")
    assert "<th>mean reward</th>" in page.read_text()


async def test_the_teacher_plays_an_edited_family_again_and_its_old_episodes_are_not_learned(numbers, tmp_path):
    def answers(episodes):
        return {
            (own["family"], own["messages"][-1]["tool_calls"][0]["function"]["arguments"]["answer"]) for own in episodes
        }

    settings, file = numbers.settings("warm_start.per_family=2"), tmp_path / "episodes.jsonl"
    await gather_episodes(settings, nullcontext(numbers), file, Progress())
    numbers.write(second=6)
    episodes = await gather_episodes(settings, nullcontext(numbers), file, Progress())
    assert (numbers.opened, len(episodes), len(file.read_text().splitlines())) == (["second"] * 2, 4, 6)
    assert answers(episodes) == answers(choose_episodes([file], None, settings)) == {("first", "4"), ("second", "6")}
