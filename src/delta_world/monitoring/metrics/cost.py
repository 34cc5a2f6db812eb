"""Time and money: spent over all resumptions, and projected to the run's end."""

from statistics import fmean

from delta_world.core.formats import Record
from delta_world.monitoring.history import History
from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("spent_s", "spent_seconds", "Time that the run has taken, over all resumptions."),
    Signal("spent_gpu_s", "spent_gpu_seconds", "Time that the run has taken, times the GPUs held."),
    Signal("spent_dollars", "spent_dollars", "Money spent, over all resumptions."),
    Signal("gpus", "gpus", "The GPUs that the run holds."),
    Signal("projected_s", "projected_seconds", "Time that the whole run will take at its latest pace."),
    Signal("projected_dollars", "projected_dollars", "Money that the whole run will cost at its latest pace."),
]


def review(history: History) -> Record:
    settings, last = history.settings, history.last
    done, steps, every = last["step"], settings.train.steps, settings.eval.every
    evaluations = len({*range(done + -done % every, steps + 1, every), steps})
    pace = fmean(step["step_s"] for step in history.steps[-settings.guard.window :])
    left_s = (steps - done) * pace + evaluations * history.start.get("eval_s", 0)
    return {
        "projected_s": last["spent_s"] + left_s,
        "projected_dollars": last["spent_dollars"] + left_s / 3600 * last["gpus"] * settings.cost.gpu_hour_price,
    }
