"""`delta-world eval` of an API model: the real SDKs, local mocks of the APIs, and the real workspace."""

import json

import pytest
from api_mocks import TROUBLE, ApiMock, solver_of

from delta_world.cli.main import main
from delta_world.evaluation.stored import read_evaluation

TASKS = ["dev/E/0", "dev/E/1"]

pytestmark = pytest.mark.parametrize("provider", ["anthropic", "openai"])


@pytest.fixture
def command(service_url, tmp_path, monkeypatch, capsys):
    """Runs it in an empty folder, and gives its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)

    def command(mock, *arguments, key=True):
        monkeypatch.setenv(mock.dialect.variable, mock.key if key else "")
        size = ["--family=E", "--per-family=2", "--samples=2", f"--workspace={service_url}"]
        status = main(["eval", mock.name, *size, *(f"--set={override}" for override in mock.overrides), *arguments])
        return status, *capsys.readouterr()

    return command


def test_trouble_changes_no_figure_and_nothing_is_paid_twice(provider, command, tmp_path):
    with ApiMock(provider, solver_of(TASKS, fails=["dev/E/1"]), TROUBLE) as mock:
        status, out, _ = command(mock, "--json")
        assert (status, mock.faults, mock.invalid) == (0, [], [])
        [line] = map(json.loads, out.splitlines())
        assert 0 < line["low"] < line["pass_at_1"] == 0.5 < line["high"] < 1
        assert {kind: own["pass_at_1"] for kind, own in line["kinds"].items()} == {"count": 1, "total": 0}
        assert (line["episodes"], line["environment_errors"], line["world_model"]) == (4, 0, None)

        asked = len(mock.requests)
        status, out, _ = command(mock)
        assert (status, len(mock.requests)) == (0, asked)
        assert "No world-model score: an API gives no log-probabilities" in out
    instances = read_evaluation(tmp_path / f"{provider}-mock").instances
    assert [(instance.passed, instance.kept) for instance in instances] == [(2, 2), (0, 2)]


def test_an_exhausted_quota_keeps_what_was_paid_for(provider, command):
    with ApiMock(provider, solver_of(TASKS), [*[None] * 4, "quota"]) as mock:
        status, out, err = command(mock, "--json", "--set=api.concurrency=1")
        assert (status, out, mock.replies) == (2, "", 4)
        assert err.count("delta-world: ") == 1
        status, out, _ = command(mock, "--json")
        assert (status, json.loads(out)["pass_at_1"]) == (0, 1)
        assert mock.replies == 4 * 3  # The solver takes three turns.


def test_an_episode_that_a_small_context_cut_short_is_played_again_after_the_halt(provider, command):
    with ApiMock(provider, solver_of(TASKS), [None, "context", "context"]) as mock:
        assert command(mock, "--json", "--set=api.concurrency=1")[0] == 2
        status, out, _ = command(mock, "--json")
    assert (status, json.loads(out)["pass_at_1"]) == (0, 1)


def test_a_missing_key_is_named(provider, command):
    with ApiMock(provider, solver_of(TASKS)) as mock:
        status, _, err = command(mock, key=False)
    assert (status, mock.replies) == (2, 0)
    assert mock.dialect.variable in err
