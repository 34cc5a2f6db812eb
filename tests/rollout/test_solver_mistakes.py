"""A solver whose call fails: it goes on if it expected that, and everything that uses its episodes takes them."""

import pytest
from rollouts import rollout
from sqlite_environment import SqliteEnvironment
from transformers import AutoTokenizer

from delta_world.core.environment import TOOLS, Call
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import write_log
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.settings import load_settings
from delta_world.evaluation.audit import _prove
from delta_world.evaluation.audit.evidence import Attempt
from delta_world.rollout.episode_files import episode_record
from delta_world.rollout.solver_policy import demonstrate, verified
from delta_world.rollout.transcript import ChatFormat
from delta_world.tasks import get_task
from delta_world.tasks.script import run_sql
from delta_world.training.guide import Guide
from delta_world.training.sft.dataset import choose_episodes, transcribe_those_that_fit
from delta_world.workflows.pilot.few_shot import few_shot_prompt

TASK, MISTAKE = "train/E/0", "DELETE FROM nowhere"
SETTINGS = load_settings("pretrained", overrides=["guide.patience=1"])


@pytest.fixture
async def recovered(monkeypatch):
    def solver(task):
        assert (yield Call("run_sql", {"query": MISTAKE})).startswith("Error")
        yield from get_task(task).solve()

    monkeypatch.setattr("delta_world.tasks.solver_of", solver)
    return await verified(SqliteEnvironment(), TASK, retries=0)


async def test_a_failure_that_the_solver_did_not_expect_ends_its_episode(monkeypatch):
    monkeypatch.setattr("delta_world.tasks.solver_of", lambda task: run_sql(MISTAKE))
    shown = await demonstrate(SqliteEnvironment(), TASK)
    assert (shown.verdict.reward, [result.error for _, result in shown.calls]) == (0, [True])
    with pytest.raises(InfrastructureError, match=f"could not do {TASK}: Error: no such table"):
        await verified(SqliteEnvironment(), TASK, retries=0)


async def test_sft_and_a_few_shot_prompt_take_the_whole_episode(recovered, lab, tmp_path):
    write_log(file := tmp_path / "a.jsonl", [episode_record(TASK, "solver", recovered.messages)])
    chat = ChatFormat(AutoTokenizer.from_pretrained(lab.s0.start), TOOLS)
    [lesson] = transcribe_those_that_fit(chat, choose_episodes([file], 1, SETTINGS), SETTINGS.agent, Progress())
    seen = [token for token, role in zip(lesson.tokens, lesson.roles, strict=True) if role == Role.OBSERVATION]
    assert chat.decode(seen).startswith("Error: no such table")
    assert "Result:\nError: no such table" in few_shot_prompt(lab.s0.start, [recovered.messages], 16)[0]


async def test_the_guide_shows_it(recovered, lab):
    tokenizer = AutoTokenizer.from_pretrained(lab.s0.start)
    guide = Guide(SETTINGS, [], tokenizer, SqliteEnvironment(), Progress())
    examples, metrics = await guide.examples([[rollout(0.0, task=TASK, kind="count")]], 1)
    assert metrics["count"]["tasks"] == [TASK] and MISTAKE in tokenizer.decode(examples[0].tokens)


async def test_the_audit_does_not_take_the_mistake_for_a_step_of_the_solution(recovered):
    proof = await _prove(Attempt(TASK, "E", "count", False, "", recovered.messages, "", 1), SqliteEnvironment())
    assert proof.outcome == "solvable" and proof.steps and MISTAKE not in [step.sql for step in proof.steps]
