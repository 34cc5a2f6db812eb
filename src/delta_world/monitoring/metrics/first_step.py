"""Step 1's reward beside S0's evaluation. Every step repeats them, so that they stay on a dashboard."""

from dataclasses import asdict

from delta_world.core.formats import Record
from delta_world.monitoring.first_step import expect
from delta_world.monitoring.history import History, tallies_of
from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("start.pass_at_1", "start_pass_at_1", "S0's pass@1 on dev."),
    Signal("first_step.reward", "first_step_reward", "The reward of step 1, which samples S0."),
    Signal("first_step.mean", "first_step_expected_reward", "What S0's evaluation predicts for step 1's kinds."),
    Signal("first_step.low", "first_step_low_reward", "The lowest reward of step 1 that sampling noise explains."),
    Signal("first_step.high", "first_step_high_reward", "The highest reward of step 1 that sampling noise explains."),
]


def review(history: History) -> Record:
    expected = expect(history.start_tallies, tallies_of(history.steps[:1]))
    return {"first_step": {"reward": history.steps[0]["reward"], **(asdict(expected) if expected else {})}}
