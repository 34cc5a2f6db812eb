"""A first step whose reward is not S0's, by more than sampling noise explains once in 500."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern
from delta_world.monitoring.first_step import expect
from delta_world.monitoring.history import History

LEVEL = "stop"


def on_step(history: History) -> Iterator[Concern]:
    last = history.last
    # After a stop, the next step takes step 1's place: its policy is still all but S0, and its prompts are new.
    stopped = {found.step for found in history.findings if (found.rule, found.level) == ("first_step", "stop")}
    # Tasks picked by hand are no sample of what the evaluation measured.
    if history.settings.train.tasks or not stopped.issuperset(range(1, last["step"])):
        return
    expected = expect(history.start_tallies, last["groups"])
    if expected is None or expected.low <= last["reward"] <= expected.high:
        return
    surprising = float(last["reward"] > expected.high)
    yield Concern(
        f"The reward of step {last['step']} is {last['reward']:.3f}. S0 scored {history.start['pass_at_1']:.3f} on dev,"
        f" so these kinds of task should give {expected.low:.3f} to {expected.high:.3f}, 499 times in 500.",
        "Check that the sampler holds S0, with the temperature and the chat template of the evaluation.",
        shown_by=lambda rollout: rollout.kept and rollout.reward == surprising,
    )
