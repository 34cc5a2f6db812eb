"""The tasks: what an agent is asked, the tables it starts with, how it is judged, and a scripted solution."""

from delta_world.tasks.catalog import FAMILIES, SPLITS, VERSION, get_task, kind_of, task_ids
from delta_world.tasks.task import Family, Task

__all__ = ["FAMILIES", "SPLITS", "VERSION", "Family", "Task", "get_task", "kind_of", "task_ids"]
