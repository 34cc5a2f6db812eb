"""`audit`, `compare` and `report` on runs with a file that is missing, empty or odd."""

import gzip
import json
import shutil

import pytest
from compared_runs import as_first_released, finished_run, played, store_evaluation, store_world_model

from delta_world.cli.main import main
from delta_world.core.run_folder import RunFolder

SOLVED = {"A": 1.0}
EPISODES, RECORD, RESULT = "evals/step-000002.jsonl.gz", "evals/step-000002.json", "evals/test-id/step-000002.json"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    study = tmp_path_factory.mktemp("study")
    for arm in ("grpo", "grpo-kl"):
        run = finished_run(study / arm, arm, rates=SOLVED)
        store_evaluation(run, played(SOLVED, "test-id"))
        store_world_model(run, 1.0)
    return study


@pytest.fixture
def run(whole, tmp_path, monkeypatch):
    """One of two in the working directory. Its last step solves every instance, so the audit needs no solver."""
    monkeypatch.chdir(shutil.copytree(whole, tmp_path / "study"))
    return RunFolder(tmp_path / "study" / "grpo")


@pytest.fixture
def refusal(capsys):
    def refuse(*arguments):
        assert main(list(arguments)) == 2
        out, err = capsys.readouterr()
        assert not out
        return err

    return refuse


def edit(path, change):
    """`change` takes and gives the list of the file's records."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        records = [json.load(file)] if path.suffix == ".json" else list(map(json.loads, file))
    text = "".join(json.dumps(record) + "\n" for record in change(records)).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def first(**fields):
    return lambda records: [records[0] | fields, *records[1:]]


ODD_EPISODES = {
    "empty": (lambda records: [], "it is empty"),
    "cut at a line": (lambda records: records[:-3], "holds 37 episodes, and 40 were played"),
    "no rollout": (lambda records: [*records, {"format": 1, "group": 0}], "Line 41 of"),
    "no object": (lambda records: [7, *records], "Line 1 of"),
    "reward": (first(reward="1"), "`reward` is not a number"),
    "ending": (first(ending="over"), "`ending` is none of"),
    "task": (first(task="x"), "`task` is not an id"),
    "roles": (first(roles=[0, 1, 9]), "a role that does not exist"),
    "lengths": (first(tokens=[1]), "differ in length"),
    "message": (first(messages=[{"role": "tool"}]), "no `messages[0].content`"),
}


@pytest.mark.parametrize(("change", "cause"), ODD_EPISODES.values(), ids=ODD_EPISODES)
def test_odd_episodes_are_refused_by_audit_and_compare(run, refusal, change, cause):
    """`compare` reads them only for a record of the first release."""
    edit(as_first_released(run.path) / EPISODES, change)
    for command in ("audit", "compare"):
        message = refusal(command, ".")
        assert f"grpo/{EPISODES}" in message
        assert cause in message


@pytest.mark.parametrize("damage", ["empty", "no rollout"])
def test_they_cost_a_report_only_themselves(run, damage):
    edit(run.path / EPISODES, ODD_EPISODES[damage][0])
    assert main(["report", "grpo"]) == 0
    assert f"damaged and left out: {EPISODES}" in run.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("deleted", [EPISODES, "evals/step-000000.jsonl.gz", "evals/step-000002.*", "evals/step-*"])
def test_an_audit_is_refused_when_an_evaluation_is_missing(run, refusal, deleted):
    for path in list(run.path.glob(deleted)):
        path.unlink()
    assert "jsonl.gz is missing" in refusal("audit", ".")
    assert "`delta-world eval grpo --step " in refusal("audit", "grpo")


def test_an_audit_takes_episodes_that_lack_their_record_or_were_played_again(run, capsys):
    run.evaluation(0).unlink()
    run.evaluation_rollouts(2).unlink()
    store_evaluation(run.path, played(SOLVED))
    assert main(["audit", "grpo", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["models"], summary["episodes"], summary["ceiling"]) == (2, 80, 1)


def test_an_audit_is_refused_when_what_was_stored_is_short_or_gone(run, refusal):
    edit(run.path / EPISODES, lambda records: records[:-1])
    assert "lacks episodes of dev/A/19" in refusal("audit", ".")
    edit(run.path / "evals/test-id/step-000002.jsonl.gz", lambda records: records[:-1])
    assert "lacks episodes of test-id/A/19" in refusal("audit", ".", "--split=test-id")
    (run.path / RESULT).unlink()
    assert "`delta-world eval grpo --split test-id`" in refusal("audit", ".", "--split=test-id")


@pytest.mark.parametrize(
    ("name", "change", "commands", "cause"),
    [
        (RECORD, lambda _: [{"format": 1}], ["compare", "report"], "no `step`"),
        (RECORD, first(families=None), ["compare", "report"], "`families` is not an object"),
        ("metrics.jsonl", lambda lines: [*lines, {"format": 1}], ["audit", "compare", "report"], "Line 3 of"),
        ("metrics.jsonl", first(groups=[1]), ["audit", "compare", "report"], "`groups[0]` is not an object"),
        ("metrics.jsonl", lambda _: [], ["audit"], "each of steps 1 to 2"),
        ("settings.json", first(train=None), ["compare", "report"], "`train` is not an object"),
        ("summary.json", first(steps="2"), ["audit", "compare"], "`steps` is not a count"),
        (
            RECORD,
            lambda r: [r[0] | {"by_instance": r[0]["by_instance"][1:]}],
            ["audit", "compare"],
            "hold 20 instances",
        ),
        (RESULT, first(by_instance=[]), ["audit --split=test-id", "compare --split=test-id"], "`by_instance` is []"),
        ("evals/world-model/step-000002.json", first(by_episode=[{}]), ["compare"], "no `by_episode[0].family`"),
    ],
)
def test_an_odd_record_is_refused_by_its_file(run, refusal, name, change, commands, cause):
    edit(run.path / name, change)
    for command in commands:
        message = refusal(*command.split(), "grpo")
        assert f"grpo/{name}" in message
        assert cause in message


def test_a_report_does_not_take_a_later_evaluation_for_that_of_s0(run):
    run.evaluation(0).unlink()
    assert main(["report", "grpo"]) == 0
    assert "<td>all</td><td>–</td>" in run.report.read_text(encoding="utf-8")
