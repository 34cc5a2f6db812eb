"""What `bench` adds to the solver's episodes of `operations` must work on any fixture, and leave the verdict alone."""

import os

import pytest

from delta_world.service.bench import play_all
from delta_world.service.workloads import groups
from delta_world.tasks import TASKSETS

OPERATIONS = TASKSETS["operations"] if os.environ.get("DELTA_WORLD_TEST_LONG") else ["undo_write"]


@pytest.mark.parametrize("family", OPERATIONS)
async def test_a_rollout_with_a_query_and_a_write_of_its_own_passes(environment, family):
    [played] = await play_all(environment, [groups("dev", 1, families=[family])[2]])
    assert played.reward == 1 and "Error" not in "".join(played.observations[:2])
