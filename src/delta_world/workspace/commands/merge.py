"""MERGE with `UPDATE SET * EXCEPT (columns)` or `INSERT * EXCEPT (columns)`."""

from functools import partial

import pyarrow as pa

from delta_world.core.sql_lexer import closing
from delta_world.workspace.commands.context import AUTO_MERGE, Command, Context, Text
from delta_world.workspace.dialect.edits import quoted
from delta_world.workspace.final_state import StatementError


def star_except(text: Text) -> Command | None:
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
    evolves = into > verb + 1 or context.conf.getConfString(AUTO_MERGE).lower() == "true"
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
