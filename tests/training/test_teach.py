"""`teach` with the real SDKs against mocks of their APIs, and the files that it writes."""

import json
import os
import re
import subprocess
import sys

import pytest
from api_mocks import KEY, TROUBLE, ApiMock, shorten_retry_pauses, solver_of

from delta_world.cli.main import main
from delta_world.core.environment import Call
from delta_world.core.formats import write_log
from delta_world.core.json_lines import holding_log
from delta_world.environment import CATALOG
from delta_world.rollout.episode_files import episode_record, read_episodes
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message

TASKS = [f"train/E/{number}" for number in range(4)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "episodes.jsonl"


@pytest.fixture
def teach(sqlite_url, out, capsys, monkeypatch):
    """Gives the exit code, the JSON lines and the last line of standard error."""
    shorten_retry_pauses(monkeypatch)

    def run(*arguments, mock=None):
        if mock:
            arguments = [f"--teacher={mock.name}", *(f"--set={o}" for o in mock.overrides), *arguments]
            for variable, key in mock.environment.items():
                monkeypatch.setenv(variable, key)
        common = [f"--out={out}", f"--workspace={sqlite_url}", "--family=E", "--per-family=2", "--json"]
        code = main(["teach", *common, *arguments])
        printed = capsys.readouterr()
        assert KEY not in printed.out + printed.err
        return code, [json.loads(line) for line in printed.out.splitlines()], printed.err.strip().rpartition("\n")[2]

    return run


def messages_by_task(path):
    return {episode["task"]: episode["messages"] for episode in read_episodes(path)}


def episode(task, call):
    said = [assistant_message("", [call]), tool_message("1"), assistant_message("", [Call("submit", {"answer": "1"})])]
    return episode_record(task, "solver", opening_messages("Count.") + said)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_through_all_trouble_an_api_teacher_gives_the_episodes_that_its_model_played(teach, out, provider):
    assert teach(f"--out={out}.solver")[0] == 0
    with ApiMock(provider, solver_of(TASKS), TROUBLE) as mock:
        code, lines, _ = teach("--set=api.max_dollars=1", mock=mock)
        asked = len(mock.requests)
        assert teach(mock=mock)[:2] == (0, lines[-1:])
    assert (code, mock.faults, mock.invalid, len(mock.requests)) == (0, [], [], asked)
    assert (lines[-1]["by_family"], lines[-1]["dollars"]) == ({"E": 2}, pytest.approx(mock.dollars))
    assert messages_by_task(out) == messages_by_task(out.with_name("episodes.jsonl.solver"))
    assert not any(KEY in path.read_text() for path in out.parent.iterdir())


def test_a_failed_task_gives_way_to_the_next_and_is_paid_for_once(teach, out):
    with ApiMock("openai", solver_of(TASKS, fails=TASKS[:1])) as mock:
        _, lines, _ = teach("--per-family=1", mock=mock)
        assert [(line["task"], line["kept"]) for line in lines[:-1]] == [(TASKS[0], False), (TASKS[1], True)]
        mock.faults = [None, "quota"]
        code, _, message = teach(mock=mock)
        assert (code, list(messages_by_task(out))) == (2, TASKS[1:2])
        assert "quota for openai:mock is exhausted" in message
        assert teach(mock=mock)[0] == 0
    turns = [message for messages in messages_by_task(out).values() for message in messages[2::2]]
    assert (list(messages_by_task(out)), mock.replies) == (TASKS[1:3], 1 + len(turns))


@pytest.mark.parametrize(("fails", "counts"), [(TASKS, "0 of 3 after 2 failures"), (TASKS[1:], "1 of 3 after 2 fail")])
def test_a_hopeless_teacher_is_given_up(teach, fails, counts):
    bounds = ["--per-family=3", "--set=teach.patience=2", "--set=teach.tries=1"]
    with ApiMock("openai", solver_of(TASKS, fails)) as mock:
        code, _, message = teach(*bounds, mock=mock)
        replies = mock.replies
        assert teach(*bounds, mock=mock)[0] == code == 2
    assert f"solves too few tasks: {CATALOG.family_label('E')} has {counts}" in message
    assert mock.replies == replies


def test_a_file_in_use_or_of_another_teacher_is_refused(teach, out):
    assert "no teacher 'claude'" in teach("--teacher=claude")[2]
    assert not out.exists()
    teach()
    with holding_log(out):
        assert "in use by another command" in teach()[2]
    assert "holds episodes of solver, not of openai:m" in teach("--teacher=openai:m")[2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda line: line[:40] + "\n", "Line 1 of .* is not valid JSON"),
        (lambda line: "some notes", "Line 1 of .* is not valid JSON"),
        (lambda line: line.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda line: line.replace('"messages"', '"turns"'), "Line 1 of .* no list of `messages`"),
        (lambda line: line.replace('"role": "tool"', '"role": "user"'), "Line 1 of .* 1 tool call.* 0 result"),
        (lambda line: line.replace('"role": "system"', '"role": "user"'), "Line 1 of .* its roles"),
        (lambda line: line.replace("Count.", "\\ud800"), "Line 1 of .* lone surrogate"),
        (lambda line: line.replace('{"query": "q"}', "7"), "Line 1 of .* cannot be run"),
        (lambda line: line.replace("train/", "dev/"), "dev/E/0, which is held out"),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(teach, out, damage, message):
    write_log(out, [episode(TASKS[0], Call("run_sql", {"query": "q"}))])
    out.write_text(damaged := damage(out.read_text()))
    code, _, said = teach()
    assert re.search(message, said)
    assert (code, out.read_text()) == (2, damaged)


def test_a_line_with_no_teacher_and_other_spellings_of_arguments_open(out):
    record = episode(TASKS[0], Call("run_sql", {"query": "q"}))
    bare = {name: record[name] for name in ("task", "kind", "messages", "tools")}
    write_log(out, [bare])
    line = out.read_text()
    spellings = ['{"query": "q", "code": null}', json.dumps('{"query": "q"}')]
    out.write_text(line + "".join(line.replace('{"query": "q"}', other) for other in spellings).rstrip())
    assert read_episodes(out) == [record] * 3


def test_datasets_loads_a_file_with_every_call_as_it_was(out, tmp_path):
    """The Python call comes after the first chunk, from which Arrow takes its types."""
    calls = [Call("run_sql", {"query": "SELECT 1"})] * 8 + [Call("run_python", {"code": "2026-01-01"})]
    write_log(out, [episode(f"train/E/{number}", call) for number, call in enumerate(calls)])
    code = (
        "import datasets, json, sys;"
        "print(json.dumps(list(datasets.load_dataset('json', data_files=sys.argv[1], chunksize=4096)['train'])))"
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "USE_TORCH": "0"}
    loaded = subprocess.run([sys.executable, "-c", code, out], env=os.environ | offline, capture_output=True, text=True)
    assert loaded.returncode == 0, loaded.stderr
    assert json.loads(loaded.stdout) == [json.loads(line) for line in out.read_text().splitlines()]
