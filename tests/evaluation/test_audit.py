"""The audit, over episodes played on real Spark as the study's large models play them."""

import asyncio
import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest
from api_mocks import ApiMock, solver_of
from compared_runs import as_first_released, finished_run, store, store_evaluation
from rollouts import rollout
from services import python, sql

from delta_world.cli.main import main
from delta_world.core.environment import ToolResult, Verdict
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import write_log, write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.evaluation.audit import audit
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.service.client import connect
from delta_world.tasks import VERSION, get_task, kind_of
from delta_world.workspace.connection import timed_out
from delta_world.workspace.render import render_error

WIDENING = "ALTER TABLE _ SET TBLPROPERTIES ('delta.enableTypeWidening' = _)"


def large_models_calls(task):
    """Its look-ups are not the solver's, and it knows neither type widening nor FULL."""
    table = task.fixture.tables[0]
    if task.family == "D":
        [column] = [column.name for column in table.columns if column.name in task.prompt]
        return [f"DESCRIBE {table.name}", f"ALTER TABLE {table.name} CLUSTER BY ({column})", f"optimize {table.name}"]
    batch = task.fixture.tables[1]
    [new] = set(batch.columns) - set(table.columns)
    change = f"ADD COLUMN {new.name}" if task.kind == "added" else f"ALTER COLUMN {new.name} TYPE"
    insert = f"INSERT INTO {table.name} SELECT * FROM {batch.name}"
    return [f"DESCRIBE {batch.name}", f"ALTER TABLE {table.name} {change} {new.type}", insert]


@pytest.fixture(scope="module")
def played(service_url):
    async def play(environment, task):
        episode = await environment.open(task)
        messages = opening_messages(episode.prompt)
        for call in map(sql, large_models_calls(get_task(task))):
            messages += [assistant_message("", [call]), tool_message((await episode.call(call)).observation)]
        verdict = await episode.finish()
        return rollout(verdict.reward, task=task, kind=episode.kind, messages=messages, reason=verdict.reason)

    async def play_all():
        async with connect(WorkspaceSettings(url=service_url)) as environment:
            return await asyncio.gather(*(play(environment, f"dev/{t}") for t in ("C/0", "C/1", "D/0", "D/1")))

    return {episode.kind: episode for episode in asyncio.run(play_all())}


def written(task, reward, *calls):
    messages = opening_messages(get_task(task).prompt)
    for call in calls:
        messages += [assistant_message("", [sql(call) if isinstance(call, str) else call]), tool_message("OK")]
    return rollout(reward, task=task, kind=kind_of(task), messages=messages)


def write_run(path, *evaluations, prompts=()):
    """The audit takes any episodes, so these have no record, which would hold them to the first of each family."""
    run = RunFolder(path)
    write_record(run.settings, {})
    for step, groups in enumerate(evaluations):
        write_rollouts(run.evaluation_rollouts(step), groups)
    write_log(run.metrics, [{"step": 1, "groups": [{"family": t.split("/")[1], "kind": kind_of(t)} for t in prompts]}])
    return path


async def audited(environment, *paths, split="dev"):
    records = await audit(paths, split, WorkspaceSettings(), Progress(), environment=environment)
    return {record["kind"] if record["event"] == "kind" else record["event"]: record for record in records}


def test_the_studys_two_steps_are_named(played, service_url, tmp_path, capsys):
    prompts = ["train/C/0", "train/C/1", "train/D/1", "train/D/3", "train/A/0"]
    run = write_run(tmp_path / "run", [[episode] * 4 for episode in played.values()], prompts=prompts)
    assert main(["audit", str(run), "--json", "--workspace", service_url]) == 0
    widened, misclustered, summary = map(json.loads, capsys.readouterr().out.splitlines())

    assert [(s["shape"], s["taken"], s["unused_words"]) for s in widened["missing_steps"]] == [
        (WIDENING, 0, ["SET", "TBLPROPERTIES", "delta.enableTypeWidening"])
    ]
    assert [(s["shape"], s["unused_words"]) for s in misclustered["missing_steps"]] == [("OPTIMIZE _ FULL", ["FULL"])]
    assert widened["errors"][0]["shape"] == "ALTER TABLE _ ALTER COLUMN _ TYPE BIGINT"
    assert "not supported" in widened["errors"][0]["error"]
    [route] = misclustered["routes"]
    assert [step["shape"] for step in route["steps"]] == ["ALTER TABLE _ CLUSTER BY (_)", "OPTIMIZE _"]
    assert "more than 25%" in route["verdict"]
    line = gzip.decompress(Path(route["example"]["file"]).read_bytes()).splitlines()[route["example"]["line"] - 1]
    assert json.loads(line)["task"] == "dev/D/1"
    assert [(kind["training_share"], kind["ceiling"]) for kind in (widened, misclustered)] == [(0.2, 0.75), (0.4, 0.75)]
    assert (summary["unsolved"], summary["solvable"], summary["ceiling"]) == (2, 2, 0.5)

    assert main(["audit", str(run), "--workspace", service_url]) == 0
    text = capsys.readouterr().out
    assert "schema evolution (C), widened: never learned" in text and f"Missing step  {WIDENING}" in text
    assert "guide.enabled=true" in text.splitlines()[-1]


async def test_a_step_that_a_neighbour_shows_comes_after_one_that_is_new(played, environment, tmp_path):
    run = write_run(tmp_path, [[played["unclustered"]], [written("dev/D/1", 0.0)]])
    steps = (await audited(environment, run))["misclustered"]["missing_steps"]
    assert [(step["shape"], step["taken_in"]) for step in steps] == [
        ("OPTIMIZE _ FULL", []),
        ("ALTER TABLE _ CLUSTER BY (_)", ["unclustered"]),
    ]


async def test_one_lucky_episode_is_counted_and_hides_nothing(played, environment, tmp_path):
    lucky = written("dev/D/1", 1.0, "ALTER TABLE t CLUSTER BY (a)", python('spark.sql(f"OPTIMIZE {t} FULL")'))
    found = (await audited(environment, write_run(tmp_path, [[lucky, *[played["misclustered"]] * 47]])))["misclustered"]
    assert (found["solved"], found["passed"], found["episodes"]) == (1, 1, 48)
    assert [(step["shape"], step["taken"]) for step in found["missing_steps"]] == [("OPTIMIZE _ FULL", 1)]


async def test_wrong_numbers_are_not_a_missing_step(environment, tmp_path):
    look, restore = "SELECT version FROM (DESC HISTORY t) WHERE a = 1", "RESTORE t VERSION AS OF 9"
    rewards = {"dev/A/0": 1.0, "dev/A/3": 0.0, "dev/A/1": 0.0}
    found = await audited(
        environment, write_run(tmp_path, [[written(*pair, look, restore)] for pair in rewards.items()])
    )
    assert [(found[kind]["finding"], found[kind]["unsolved"]) for kind in ("overwrite", "delete")] == [
        ("some_unsolved", ["dev/A/3"]),
        ("never_learned", ["dev/A/1"]),
    ]


async def test_a_look_up_is_missing_only_if_passing_episodes_need_it(environment, tmp_path):
    guess = [written("dev/A/1", 0.0, "RESTORE t VERSION AS OF 0")]
    [step] = (await audited(environment, write_run(tmp_path / "alone", [guess])))["delete"]["missing_steps"]
    assert ("HISTORY" in step["unused_words"], step["change"]) == (True, False)

    other_way = [written("dev/A/0", 1.0, "SELECT * FROM t@v1", "RESTORE t VERSION AS OF 1")]
    found = await audited(environment, write_run(tmp_path / "beside", [guess, other_way]))
    assert found["delete"]["finding"] == "never_learned"


def test_a_folder_stands_for_its_runs_and_api_models_count(played, service_url, tmp_path, monkeypatch, capsys):
    study, api = tmp_path / "study", tmp_path / "api"
    start = [[played["widened"]] * 2, [written("dev/E/0", 0.0), rollout(None, task="dev/E/0")]]
    for arm in ("grpo", "echo"):
        write_run(study / arm, start, prompts=["train/C/1"])
    write_run(study / "not-begun")
    with ApiMock("openai", solver_of(["dev/E/0"])) as mock:
        monkeypatch.setenv(*mock.environment.popitem())
        settings = [f"--set={setting}" for setting in (*mock.overrides, f"workspace.url={service_url}")]
        assert main(["eval", mock.name, "--family=E", "--per-family=1", "--samples=1", f"--out={api}", *settings]) == 0
    capsys.readouterr()

    assert main(["audit", str(study), str(study / "grpo"), str(api), "--json", "--workspace", service_url]) == 0
    out, err = capsys.readouterr()
    kind, summary = map(json.loads, out.splitlines())
    assert kind["unsolved"] == ["dev/C/1"]
    assert [summary[key] for key in ("models", "episodes", "instances", "training_prompts")] == [2, 4, 2, 2]
    assert "no evaluation on dev: not-begun" in err


async def test_another_split_with_nothing_unsolved_needs_no_workspace(tmp_path):
    model = {"model": "openai:m", "model_digest": "m", "step": None}
    store(RunFolder(tmp_path).result("test-id", None), [[written("test-id/A/0", 1.0)]], model, load_settings())
    [summary] = (await audited(None, tmp_path, split="test-id")).values()
    assert (summary["unsolved"], summary["ceiling"], summary["with_missing_step"]["training_share"]) == (0, 1, None)


async def test_a_run_of_the_first_release_is_audited_and_versions_are_not_mixed(tmp_path, capsys):
    old = as_first_released(finished_run(tmp_path / "old", rates={"A": 1.0}))
    summary = (await audited(None, old))["summary"]
    assert (summary["tasks_version"], summary["models"], summary["training_prompts"]) == (1, 2, 40)
    assert "evaluations are of version 1 of the tasks" in capsys.readouterr().out

    store_evaluation(old, [[written("dev/A/0", 1.0)]])
    summary = (await audited(None, old))["summary"]
    assert (summary["tasks_version"], summary["models"], summary["instances"]) == (VERSION, 1, 1)
    assert "Left out: the evaluations on version 1" in capsys.readouterr().out


class Faulty:
    """The real workspace, with one method of its episodes replaced."""

    def __init__(self, environment, method, outcome):
        self.environment, self.method, self.outcome = environment, method, outcome

    async def open(self, task):
        episode = await self.environment.open(task)
        setattr(episode, self.method, self.fault)
        return episode

    async def fault(self, *_):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


@pytest.mark.parametrize(
    ("method", "outcome", "event", "reason"),
    [
        ("finish", Verdict(0.0, "Wrong rows."), "broken", "Wrong rows."),
        ("call", ToolResult("Error: [NO_TABLE] Gone.", error=True), "broken", "NO_TABLE"),
        ("call", ToolResult("version\n(no rows)"), "broken", "could not read"),
        ("call", ToolResult(render_error(timed_out(30)), error=True), "unproved", "cancelled"),
        ("finish", InfrastructureError("Spark died."), "unproved", "Spark died."),
    ],
)
async def test_what_the_solver_does_not_pass_is_set_apart(environment, tmp_path, method, outcome, event, reason):
    found = await audited(Faulty(environment, method, outcome), write_run(tmp_path, [[written("dev/A/0", 0.0)]]))
    assert list(found) == [event, "summary"]
    assert reason in found[event]["reason"]
    assert (found["summary"][event], found["summary"]["solvable"]) == (1, 0)


def test_a_task_that_has_changed_since_is_not_proved(service_url, tmp_path, capsys):
    earlier = replace(written("dev/A/0", 0.0), messages=opening_messages("An earlier wording."))
    assert main(["audit", str(write_run(tmp_path, [[earlier]])), "--workspace", service_url]) == 1
    assert "generator has changed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "There is no folder"),
        (["empty"], "delta-world eval empty --split dev"),
        (["lost", "--split", "test-id"], "delta-world eval lost --split test-id"),
        (["lost", "--split", "test"], "no split 'test'"),
        (["lost"], "No episode on dev was judged"),
        (["cut"], "missing or damaged"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    write_run(Path("lost"), [[rollout(None, task="dev/A/0")]])
    cut = RunFolder(write_run(Path("cut"), [[written("dev/A/0", 0.0)]])).evaluation_rollouts(0)
    cut.write_bytes(cut.read_bytes()[:-20])
    assert main(["audit", *arguments]) == 2
    assert message in capsys.readouterr().err
