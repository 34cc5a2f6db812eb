from types import SimpleNamespace

from delta_world.agent.outcomes import judged
from delta_world.analysis.evaluation import summarize
from delta_world.core.environment import Verdict
from delta_world.core.formats import read_rollout_groups, write_rollouts
from delta_world.core.rollout import Ending
from delta_world.core.tools import SQL_TOOLS, TOOLS


def test_a_run_records_the_episodes_that_had_no_run_python(tmp_path):
    def rollout(tools):
        episode = SimpleNamespace(family="E", kind="top", tools=tools, replays=0, cache_hits=0, cache_lookups=0)
        return judged("dev/E/0", episode, [], Ending.SUBMITTED, Verdict(1.0, "Right."), 0)

    write_rollouts(tmp_path / "step.jsonl.gz", [[rollout(SQL_TOOLS), rollout(TOOLS), rollout(SQL_TOOLS)]])
    assert summarize(list(read_rollout_groups(tmp_path / "step.jsonl.gz")))["episodes_without_run_python"] == 2
