"""No exporter can stop a run or hold it up."""

import asyncio
from functools import partial
from threading import Event

import pytest
from exporters import Lines

from delta_world.core.errors import InfrastructureError
from delta_world.monitoring.exporters import Exporters
from delta_world.monitoring.usage import RunState


class Notebook:
    """An exporter that notes each call, after `before` has had its way."""

    def __init__(self, before=lambda: None):
        self.before, self.calls = before, []

    def __getattr__(self, method):
        def note(*arguments):
            self.before()
            self.calls.append((method, *arguments[:1]))

        return note


def as_one(lines, close_s=600, **exporters):
    return Exporters({name: partial(exporters.get, name) for name in exporters}, lines, close_s)


def test_an_exporter_that_raises_warns_once_and_the_others_get_everything():
    def fail():
        raise OSError("The disk is full.\nMore detail.")

    lines, sound = Lines(), Notebook()
    with as_one(lines, broken=Notebook(fail), sound=sound) as exporters:
        exporters.step(1, [])
        exporters.evaluation(2)
        exporters.finding(3)
    exporters.close()
    assert lines.shown == ["warning: the broken exporter failed: The disk is full. The run goes on."]
    assert sound.calls == [("step", 1), ("evaluation", 2), ("finding", 3), ("close",)]


def test_an_exporter_that_hangs_holds_neither_the_run_nor_all_its_rollouts():
    lines, freed, closed = Lines(), Event(), Event()
    stuck = Notebook(freed.wait)
    stuck.close = closed.set
    with as_one(lines, close_s=0, stuck=stuck) as exporters:
        for step in range(500):
            exporters.step(step, [])
        exporters.finding("the last word")
    assert ["too far behind" in lines.shown[0], "did not finish" in lines.shown[1], len(lines.shown)] == [True, True, 2]
    freed.set()
    closed.wait()
    assert len(stuck.calls) <= 102 and stuck.calls[-1] == ("finding", "the last word")


@pytest.mark.parametrize(
    ("error", "state"), [(InfrastructureError, RunState.FAILED), (asyncio.CancelledError, RunState.INTERRUPTED)]
)
def test_a_run_that_ends_before_its_first_state_still_has_a_last_one(error, state):
    exporter, told = Notebook(), Event()
    exporter.close = told.set
    with pytest.raises(error), as_one(Lines(), exporter=exporter):
        raise error
    told.wait()
    assert exporter.calls == [("state", state)]
