"""No sink can stop a run or hold it up."""

import asyncio
from threading import Event

import pytest
from exporters import Lines

from delta_world.core.errors import InfrastructureError
from delta_world.monitoring.exporter import RunState
from delta_world.monitoring.exporters import Sinks
from delta_world.monitoring.exporters._courier import Courier


class Notebook:
    """A sink that notes each call, after `before` has had its way."""

    def __init__(self, before=lambda: None):
        self.before, self.calls = before, []

    def __getattr__(self, method):
        def note(*arguments):
            self.before()
            self.calls.append((method, *arguments[:1]))

        return note


def as_one(lines, close_s=600, **sinks):
    couriers = {name: Courier(name, lines) for name in sinks}
    return Sinks([courier for name, courier in couriers.items() if courier.open(sinks.get, name)], close_s)


def test_a_sink_that_raises_warns_once_and_the_others_get_everything():
    def fail():
        raise OSError("The disk is full.\nMore detail.")

    lines, sound = Lines(), Notebook()
    with as_one(lines, broken=Notebook(fail), sound=sound) as sinks:
        sinks.step(1, [])
        sinks.evaluation(2)
        sinks.finding(3)
    sinks.close()
    assert lines.shown == ["warning: the broken sink failed: The disk is full. The run goes on."]
    assert sound.calls == [("step", 1), ("evaluation", 2), ("finding", 3), ("close",)]


def test_a_sink_that_hangs_holds_neither_the_run_nor_all_its_rollouts():
    lines, freed, closed = Lines(), Event(), Event()
    stuck = Notebook(freed.wait)
    stuck.close = closed.set
    with as_one(lines, close_s=0, stuck=stuck) as sinks:
        for step in range(500):
            sinks.step(step, [])
        sinks.finding("the last word")
    assert ["too far behind" in lines.shown[0], "did not finish" in lines.shown[1], len(lines.shown)] == [True, True, 2]
    freed.set()
    closed.wait()
    assert len(stuck.calls) <= 102 and stuck.calls[-1] == ("finding", "the last word")


@pytest.mark.parametrize(
    ("error", "state"), [(InfrastructureError, RunState.FAILED), (asyncio.CancelledError, RunState.INTERRUPTED)]
)
def test_a_run_that_ends_before_its_first_state_still_has_a_last_one(error, state):
    sink, told = Notebook(), Event()
    sink.close = told.set
    with pytest.raises(error), as_one(Lines(), sink=sink):
        raise error
    told.wait()
    assert sink.calls == [("state", state)]
