"""What `eval` says beside pass@1, and `eval --task`. The API models are mocks, and the service is on SQLite."""

import json

import pytest
from api_mocks import ApiMock, solver_of
from rollouts import rollout

from delta_world import read_evaluation
from delta_world.cli.main import main
from delta_world.core.environment import Call
from delta_world.core.rollout import Ending
from delta_world.evaluation.behavior import failure_of
from delta_world.evaluation.summary import summarize
from delta_world.evaluation.text import behavior_cell, describe_passes
from delta_world.tasks import FAMILIES, prompt_of

TASKS = ["dev/E/0", "dev/E/1"]
ALIKE = [
    [
        "At the end, workspace.raw.orders_2 has the wrong rows: 3 missing, 0 unexpected.",
        "At the end, workspace.core.trips has the wrong rows: 0 missing, 1200 unexpected.",
    ],
    ["workspace.ops.claims was never restored.", "workspace.sales.orders was never restored."],
    ["berth is not a clustering key of workspace.a.b.", "order_day is not a clustering key of workspace.c.d."],
    ["The answer is 12, not 'a'.", 'The answer is -0.5, not "it\'s 3".'],
    ["The answer does not name heron.", "The answer does not name 17, nightly-load."],
    [
        "workspace.a.b has the columns (id INT), not (id INT, x DECIMAL(9,2)).",
        "workspace.a.c has the columns (a STRING, b DATE), not (a STRING).",
    ],
    [
        "These old versions of workspace.a.b still have their files: 0, 1, 2.",
        "These old versions of workspace.a.c still have their files: 4.",
    ],
    [
        "A statement failed: Error: [UNRESOLVED_COLUMN] `x` is unknown.",
        "A statement failed: Error: [UNRESOLVED_COLUMN] Try `y`.",
    ],
    ["A statement failed: Error: [PARSE_SYNTAX_ERROR] Near x."],
    ["These properties of workspace.a.b changed: delta.appendOnly."],
    ["These properties of workspace.a.b changed: delta.feature.v2Checkpoint."],
    ["Check 1 does not hold."],
    ["Check 2 does not hold."],
]


@pytest.fixture
def command(sqlite_url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(mock, *arguments):
        monkeypatch.setenv(mock.dialect.variable, mock.key)
        overrides = [*mock.overrides, "api.concurrency=1", "api.max_turns=5"]
        status = main(["eval", mock.name, f"--workspace={sqlite_url}", *(f"--set={o}" for o in overrides), *arguments])
        return status, *capsys.readouterr()

    return command


def turns(number):
    return [{"role": "assistant", "content": ""}] * number


def test_names_and_numbers_do_not_split_a_reason_and_other_words_do():
    groups = [{failure_of(rollout(0.0, reason=reason)) for reason in alike} for alike in ALIKE]
    assert [group for group in groups if len(group) > 1] == []
    assert len(set().union(*groups)) == len(ALIKE)


def test_a_limit_is_the_reason_unless_there_was_damage():
    cut = {"ending": Ending.TURN_LIMIT, "reason": "Version 3 can no longer be read."}
    assert failure_of(rollout(0.0, **cut)) == "The episode reached the limit on turns."
    assert failure_of(rollout(0.0, **cut, damage=True)) == "Version N can no longer be read."
    assert failure_of(rollout(1.0, **cut)) is failure_of(rollout(None)) is None


def test_only_kept_episodes_count_and_what_they_lack_is_unknown():
    counts = {"calls": 4, "malformed_calls": 1, "tool_errors": 2}
    new = [
        rollout(0.0, "PPAAOOA", "dev/A/0", messages=turns(2), damage=True, ending=Ending.LENGTH, **counts),
        rollout(1.0, "PPA", "dev/A/0", messages=turns(1), damage=False, calls=1, malformed_calls=0, tool_errors=0),
        rollout(0.0, "PAAAA", "dev/A/0", messages=turns(1), damage=True, corrupted=True, **counts),
    ]
    old = [rollout(0.0, "", "dev/E/0", messages=turns(3))] * 3
    families = summarize([new, old])["families"]
    expected = {"turns": 1.5, "input_tokens": (2 + 6 + 2) / 2, "output_tokens": 2, "dollars": None}
    expected |= {"malformed_call_share": 0.2, "tool_error_share": 0.4, "cut_off_turn_share": 1 / 3, "damage_share": 0.5}
    assert {key: families["A"][key] for key in expected} == expected
    known = {key: behavior_cell(families["E"], key) for key in expected}
    assert known == dict.fromkeys(expected, "unknown") | {"turns": "3.0", "cut_off_turn_share": "0.0%"}
    assert behavior_cell({"damage_share": 1e-4}, "damage_share") == "<0.1%"


def test_the_terminal_has_three_lines_a_family_for_all_of_them():
    groups = [[rollout(0.0, task=f"dev/{family}/0", reason="Wrong\nrows. " * 50)] * 4 for family in FAMILIES]
    limits = dict.fromkeys(("agent.max_turns", "agent.max_new_tokens", "agent.temperature"), 1)
    lines = describe_passes(summarize(groups) | {"conditions": {"per_family": 1, "samples": 4, **limits}}).splitlines()
    assert len(lines) < 3 * len(FAMILIES) + 20 and max(map(len, lines)) <= 120


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_an_api_models_calls_and_bill_are_counted(provider, command):
    solver = solver_of(TASKS)

    def model(prompt, outputs):
        """It solves the first task, and repeats a broken query on the second."""
        return (
            solver(prompt, outputs) if prompt == prompt_of(TASKS[0]) else [Call("run_sql", {"query": "SELECT nothing"})]
        )

    size = ["--family=E", "--per-family=2", "--samples=2"]
    with ApiMock(provider, model, ["cut", "malformed"]) as mock:
        status, out, err = command(mock, *size, "--json")
        line, calls = json.loads(out), 0 + 4 + 5 + 5  # Cut off, solved after a malformed call, and twice stuck.
        assert (status, line["pass_at_1"], line["turns"], line["damage_share"]) == (0, 0.25, mock.replies / 4, 0)
        assert (line["malformed_call_share"], line["tool_error_share"]) == (1 / calls, 10 / calls)
        assert (line["cut_off_turn_share"], line["output_tokens"]) == (1 / mock.replies, 50 * mock.replies / 4)
        assert [(own["episodes"], own["task"]) for own in line["failures"]] == [(2, "dev/E/1"), (1, "dev/E/0")]
        assert "2 of 3  The episode reached the limit on turns." in err
        if provider == "anthropic":  # OpenAI has no price for writing to its cache.
            assert 4 * line["dollars"] == pytest.approx(mock.dollars)
        dearer = json.loads(command(mock, *size, "--json", "--set=api.output_price=1005")[1])
        assert dearer["dollars"] - line["dollars"] == pytest.approx(line["output_tokens"] / 1000)


def test_one_task_shows_a_transcript_and_shares_episodes_with_its_splits_evaluation(command, tmp_path):
    with ApiMock("openai", solver_of([*TASKS, "test-id/E/7"], fails=["dev/E/1"])) as mock:
        status, out, _ = command(mock, "--task=dev/E/1", "--samples=1")
        assert (status, mock.replies) == (0, 1)
        assert "Model:\n    submit: no idea" in out and "Sample 1: reward 0, 1 turn(s)" in out
        assert (tmp_path / out.rpartition("Every transcript is in ")[2].strip()).is_file()
        assert main(["report", "openai-mock"]) == 0

        assert "1 of them still to play" in command(mock, "--family=E", "--per-family=2", "--samples=1")[1]
        assert "0 of them still to play" in command(mock, "--task=dev/E/0", "--samples=1")[1]
        assert len(read_evaluation("openai-mock").instances) == 2

        line = json.loads(command(mock, "--task=test-id/E/7", "--samples=2", "--json")[1])
        assert (line["split"], line["instances"], line["episodes"], line["pass_at_1"]) == ("test-id", 1, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task=../../x", "is not a task id"),
        ("--task=", "is not a task id"),
        ("--task=dev/nothing/0", "There is no task family 'nothing'"),
        ("--task=dev/E/0 --family=A", "goes without their options"),
        ("--task=dev/E/0 --split=test-id", "goes without their options"),
    ],
)
def test_a_bad_task_is_refused_and_nothing_is_written(command, tmp_path, arguments, message):
    with ApiMock("openai", solver_of(TASKS)) as mock:
        status, _, err = command(mock, *arguments.split())
    assert (status, list(tmp_path.iterdir())) == (2, []) and message in err
