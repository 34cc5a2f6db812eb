"""What a sink needs to know of a run before it is told anything."""

import hashlib
import os

from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.monitoring.signal import Source


def run_name(settings: Settings, folder: RunFolder) -> str:
    """The same for every resumption, and different for `monday/grpo` and `tuesday/grpo`."""
    path = folder.path.resolve()
    name = settings.sinks.run_name or f"{path.name}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:4]}"
    return name.encode(errors="replace").decode()


def past(folder: RunFolder) -> list[tuple[Source, Record]]:
    """The steps and evaluations that a resumed run will not do again, in the order in which they were done."""
    done = folder.last_checkpoint()
    records: list[tuple[Source, Record]] = [("step", record) for record in folder.read_metrics()]
    records += [("evaluation", record) for record in folder.read_evaluations()]
    return sorted((entry for entry in records if entry[1]["step"] <= done), key=lambda entry: entry[1]["step"])
