"""INSERT: its count of rows, and `WITH SCHEMA EVOLUTION`."""

from contextlib import nullcontext
from functools import partial

import pyarrow as pa

from delta_world.workspace.commands.context import AUTO_MERGE, Command, Context, Text, commit_metrics


def insert(text: Text) -> Command | None:
    if (verb := text.verb("INSERT")) is None:
        return None
    evolves = text.at(verb + 1, "WITH", "SCHEMA", "EVOLUTION")
    return Command(text.edited(text.edit(verb + 1, verb + 4)) if evolves else text.sql, partial(_insert, evolves))


def _insert(evolves: bool, context: Context) -> pa.Table:
    with context.setting(AUTO_MERGE, "true") if evolves else nullcontext(), context.new_files() as made:
        result = context.run()
    commits = commit_metrics(made, "WRITE")
    if not commits and any(path.suffix == ".parquet" for path in made):
        return result  # The table is not a Delta table.
    inserted = sum(commit.get("numOutputRows", 0) - commit.get("numCopiedRows", 0) for commit in commits)
    return pa.table({"num_affected_rows": [inserted], "num_inserted_rows": [inserted]})
