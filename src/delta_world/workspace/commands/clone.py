"""DEEP CLONE, which a plain CLONE also means, and a clone's counts of files."""

from contextlib import nullcontext
from functools import partial

import pyarrow as pa

from delta_world.workspace.commands.context import Command, Context, Text, commit_metrics
from delta_world.workspace.connection import SparkError
from delta_world.workspace.dialect.patches import DEEP_CLONE
from delta_world.workspace.gateway import Effect

_METRICS = {
    "source_table_size": "sourceTableSize",
    "source_num_of_files": "sourceNumOfFiles",
    "num_removed_files": "numRemovedFiles",
    "num_copied_files": "numCopiedFiles",
    "removed_files_size": "removedFilesSize",
    "copied_files_size": "copiedFilesSize",
}


def clone(text: Text) -> Command | None:
    name, index = text.created()
    if name and text.at(index, "SHALLOW", "CLONE"):
        return Command(text.sql, partial(_clone, False))
    if name and text.at(word := text.after(index, "DEEP"), "CLONE"):
        # Its files are its own, so a fork keeps it.
        return Command(text.edited(text.edit(index, word + 1, "SHALLOW CLONE")), partial(_clone, True), Effect.TABLES)
    return None


def _clone(deep: bool, context: Context) -> pa.Table:
    try:
        with context.setting(DEEP_CLONE, "true") if deep else nullcontext(), context.new_files() as made:
            result = context.run()
    except SparkError:
        # Delta would refuse to create the table again in a folder that is not empty.
        for path in made[::-1] * (not commit_metrics(made, "CLONE")):
            path.rmdir() if path.is_dir() else path.unlink()
        raise
    if commits := commit_metrics(made, "CLONE"):
        return pa.table({column: [commits[0][metric]] for column, metric in _METRICS.items()})
    return result
