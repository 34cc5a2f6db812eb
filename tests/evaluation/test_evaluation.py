import pytest
from rollouts import rollout

from delta_world.core.errors import InfrastructureError
from delta_world.evaluation.summary import evaluation_episodes, summarize


def group(task, *rewards):
    return [rollout(reward, task=task) for reward in rewards]


def test_each_task_counts_once_and_an_environment_error_is_no_failure():
    groups = [group("dev/A/0", 1, 1, None), group("dev/A/1", *[0] * 7), group("dev/A/2", None, None)]
    figures = summarize([*groups, group("dev/E/0", 1, 1)])
    assert (figures["pass_at_1"], figures["instances"], figures["environment_errors"]) == (pytest.approx(2 / 3), 3, 3)
    assert {family: own["pass_at_1"] for family, own in figures["families"].items()} == {"A": 0.5, "E": 1}


def test_an_evaluation_that_lost_much_of_a_family_gives_no_figure():
    with pytest.raises(InfrastructureError, match=r"1 of 2 episodes of family E.*The server went away"):
        summarize([group("dev/A/0", 1, 1), group("dev/E/0", 1, None)])


def test_a_tasks_seeds_do_not_depend_on_the_other_tasks():
    both = evaluation_episodes(["dev/A/0", "dev/E/0"], 2, seed=1)
    assert evaluation_episodes(["dev/E/0"], 2, seed=1) == both[1:]
    assert len({seed for group in both for _, seed in group}) == 4
