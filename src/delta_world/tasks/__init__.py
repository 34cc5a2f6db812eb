"""The tasks: what an agent is asked, the tables it starts with, how it is judged, and a scripted solution.

This package is a `core.environment.Catalog`.
"""

from delta_world.tasks.catalog import (
    FAMILIES,
    SPLITS,
    TASKSETS,
    VERSION,
    families_of,
    family_label,
    get_task,
    kind_name,
    kind_of,
    kinds_named,
    names_of,
    prompt_of,
    solver_of,
    task_ids,
)
from delta_world.tasks.names import NAME_POOLS
from delta_world.tasks.task import Family, Task

__all__ = [
    "FAMILIES",
    "NAME_POOLS",
    "SPLITS",
    "TASKSETS",
    "VERSION",
    "Family",
    "Task",
    "families_of",
    "family_label",
    "get_task",
    "kind_name",
    "kind_of",
    "kinds_named",
    "names_of",
    "prompt_of",
    "solver_of",
    "task_ids",
]
