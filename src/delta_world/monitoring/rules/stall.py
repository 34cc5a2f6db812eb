"""A run that holds its machines and finishes nothing."""

from collections.abc import Iterator

from delta_world.monitoring.concern import Concern, Moment
from delta_world.monitoring.history import History

LEVEL = "stop"
REPEAT_AFTER = 1


def on_clock(history: History, moment: Moment) -> Iterator[Concern]:
    figures, limit = moment.figures, history.settings.guard.stall_s
    if figures["idle_s"] <= limit:
        return
    if figures["generating"] or figures["waiting"]:
        where = f"Episodes waiting on the sampler: {figures['generating']}; on tools: {figures['waiting']}."
        suspect = "the sampler's log" if figures["generating"] else "the episode services' logs"
    else:
        where, suspect = "No training or evaluation episode is open.", "the engine's log and the machine's memory"
    yield Concern(
        f"The run has stalled: it has finished nothing for {figures['idle_s']:.0f} s"
        f" (state: {moment.state.replace('_', ' ')}). {where}",
        f"Look at {suspect}. If this work is only slow, raise guard.stall_s from {limit:g}.",
    )
