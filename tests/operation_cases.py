"""Scripted attempts at the tasks of `operations`, written with the roles of tables and columns."""

from dataclasses import replace

from task_cases import SOLVE, Case, Refused

from delta_world.core.environment import Call
from delta_world.tasks import FAMILIES
from delta_world.tasks.draw import Draw

VACUUM_NOW = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM {} RETAIN 0 HOURS"


def operation_of(family):
    return FAMILIES[family].generate.__self__


class Planted:
    """The task of a kind on `dev`, with the `Lakehouse` and the stated values that it was made from."""

    def __init__(self, family, kind, turn=0):
        kinds = FAMILIES[family].kinds
        self.kind, self.id = kind, f"dev/{family}/{turn * len(kinds) + kinds.index(kind)}"
        self.lake, problem = operation_of(family).planted(Draw(self.id, turn), kind, False)
        self.stated = problem.stated

    def passes(self, name, *steps):
        return self.fails(name, *steps, reason=None)

    def fails(self, name, *steps, reason, damage=None):
        """In a step, `{facts}` and `{facts[key]}` are a table and its column, and `{job}` is a stated value."""
        return Case(f"{self.kind}: {name}", self.id, list(map(self._filled, steps)), reason, damage)

    def _filled(self, step):
        if step is SOLVE or isinstance(step, Call):
            return step
        if isinstance(step, Refused):
            return replace(step, query=self._filled(step.query))
        views = {handle: view.name for handle, view in self.lake.views.items()}
        return step.format_map({**self.stated, **self.lake.tables, **views})
