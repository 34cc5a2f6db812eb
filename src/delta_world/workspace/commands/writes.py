"""What Databricks adds to the statements that write rows: INSERT, MERGE and CLONE."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pyarrow as pa

from delta_world.core.sql_lexer import closing
from delta_world.workspace.commands.context import Command, Context, Text
from delta_world.workspace.connection import SparkError
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.dialect.patches import DEEP_CLONE
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.gateway import Effect

_AUTO_MERGE = "spark.databricks.delta.schema.autoMerge.enabled"
_CLONE_METRICS = {
    "source_table_size": "sourceTableSize",
    "source_num_of_files": "sourceNumOfFiles",
    "num_removed_files": "numRemovedFiles",
    "num_copied_files": "numCopiedFiles",
    "removed_files_size": "removedFilesSize",
    "copied_files_size": "copiedFilesSize",
}


def insert(text: Text) -> Command | None:
    """Its count of rows, and `WITH SCHEMA EVOLUTION`."""
    if (verb := text.verb("INSERT")) is None:
        return None
    evolves = text.at(verb + 1, "WITH", "SCHEMA", "EVOLUTION")
    return Command(text.edited(text.edit(verb + 1, verb + 4)) if evolves else text.sql, partial(_insert, evolves))


def _insert(evolves: bool, context: Context) -> pa.Table:
    with context.setting(_AUTO_MERGE, "true") if evolves else nullcontext(), context.new_files() as made:
        result = context.run()
    commits = _commit_metrics(made, "WRITE")
    if not commits and any(path.suffix == ".parquet" for path in made):
        return result  # The table is not a Delta table.
    inserted = sum(commit.get("numOutputRows", 0) - commit.get("numCopiedRows", 0) for commit in commits)
    return pa.table({"num_affected_rows": [inserted], "num_inserted_rows": [inserted]})


def star_except(text: Text) -> Command | None:
    """MERGE with `UPDATE SET * EXCEPT (columns)` or `INSERT * EXCEPT (columns)`."""
    if (verb := text.verb("MERGE")) is None:
        return None
    stars = [
        index
        for index, token in enumerate(text.tokens)
        if token.depth == 0
        and (text.at(index - 1, "SET", "*", "EXCEPT") or text.at(index - 1, "INSERT", "*", "EXCEPT"))
    ]
    lists = {star: text.names(star + 2) for star in stars}
    if not lists or not all(names for names, _ in lists.values()):
        return None
    plain = text.edited(*(text.edit(star + 1, end) for star, (_, end) in lists.items()))
    return Command(plain, partial(_merge, text, verb, lists))


def _merge(text: Text, verb: int, lists: dict[int, tuple[list[str], int]], context: Context) -> pa.Table:
    into = text.after(verb + 1, "WITH", "SCHEMA", "EVOLUTION")
    using = text.find("USING", start=into) or 0
    on = text.find("ON", start=using) or 0
    evolves = into > verb + 1 or context.conf.getConfString(_AUTO_MERGE).lower() == "true"
    # With schema evolution, `*` stands for the source's columns, and otherwise for the target's.
    relation = text.between(using + 1, on) if evolves else text.between(into + 1, using)
    columns = context.run(f"{text.between(0, verb)} SELECT * FROM {relation} LIMIT 0").column_names
    source, edits = text.tokens[on - 1].text, []
    if text.at(using + 1, "(") and closing(text.tokens, using + 1) == on - 1:
        source = "`merge source`"
        edits.append(text.edit(on - 1, on, f") AS {source}"))
    for star, (excepted, end) in lists.items():
        if unknown := sorted(set(excepted) - {column.lower() for column in columns}):
            raise StatementError(
                f"[DELTA_MERGE_UNRESOLVED_EXPRESSION] Cannot resolve {quoted(unknown[0])} in EXCEPT"
                f" given columns {', '.join(columns)}."
            )
        kept = [quoted(column) for column in columns if column.lower() not in excepted]
        if text.at(star - 1, "SET"):
            listed = ", ".join(f"{column} = {source}.{column}" for column in kept)
        else:
            listed = f"({', '.join(kept)}) VALUES ({', '.join(f'{source}.{column}' for column in kept)})"
        edits.append(text.edit(star, end, f" {listed} "))
    return context.run(text.edited(*edits))


def clone(text: Text) -> Command | None:
    """DEEP CLONE, which a plain CLONE also means, and a clone's counts of files."""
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
        for path in made[::-1] * (not _commit_metrics(made, "CLONE")):
            path.rmdir() if path.is_dir() else path.unlink()
        raise
    if commits := _commit_metrics(made, "CLONE"):
        return pa.table({column: [commits[0][metric]] for column, metric in _CLONE_METRICS.items()})
    return result


def _commit_metrics(files: Sequence[Path], operation: str) -> list[dict[str, int]]:
    """The metrics of each commit of this operation that is among the files."""
    commits = (path for path in files if path.match("_delta_log/*.json") and path.stem.isdigit())
    actions = (json.loads(line) for path in commits for line in path.read_bytes().splitlines())
    infos = (action["commitInfo"] for action in actions if action.get("commitInfo", {}).get("operation") == operation)
    return [{key: int(value) for key, value in info.get("operationMetrics", {}).items()} for info in infos]
