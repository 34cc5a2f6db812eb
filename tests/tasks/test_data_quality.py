import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from task_cases import Case, check_solver, family_reward, submit, wrong_verdicts

from delta_world.tasks import SPLITS, get_task, task_ids

QUERIES = {
    "count": ("SELECT count(measure) FROM r WHERE label = :value", ("count(measure)", "count(*)")),
    "total": ("SELECT sum(measure) FROM r WHERE label IS NOT :value", ("IS NOT", "<>")),
    "top": (
        "SELECT label FROM r WHERE label IS NOT NULL GROUP BY label ORDER BY sum(measure) DESC LIMIT 1",
        ("label IS NOT NULL", "true"),
    ),
}
"""Each kind's question, and the edit that mishandles its NULLs."""


def answer(task, *, label="lower(trim(a))", measure="x", once="GROUP BY id", null_trap=False):
    """Work out an answer in SQLite, which shares no code with the generator."""
    query, edit = QUERIES[task.kind]
    value = re.search(r"'([a-z]+)'", task.prompt)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (id, a, b, x, y)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", task.fixture.tables[0].rows)
        database.execute(f"CREATE VIEW r AS SELECT {label} AS label, {measure} AS measure FROM t {once}")
        cursor = database.execute(query.replace(*edit) if null_trap else query, {"value": value and value[1]})
        return str(cursor.fetchone()[0])


@pytest.mark.parametrize("split", SPLITS)
def test_the_stated_reading_passes_and_each_trap_fails(split):
    traps = [{"once": ""}, {"label": "a"}, {"null_trap": True}, {"label": "b"}, {"measure": "y"}]
    answers = Counter()
    for task in map(get_task, task_ids(split, "E")):
        assert family_reward(task, None, answer(task)) == 1
        assert [family_reward(task, None, answer(task, **trap)) for trap in traps] == [0] * len(traps)
        answers[answer(task)] += 1
    assert max(answers.values()) <= 4, "no constant guess passes more than one task in ten"


@pytest.mark.parametrize("split", SPLITS)
def test_tables_are_as_dirty_as_their_split(split):
    sizes, nulls, dirt = ((400, 800), 0.2, (0.3, 0.45)) if split == "test-ood-hard" else ((80, 240), 0.1, (0.09, 0.21))
    for task in map(get_task, task_ids(split, "E")):
        rows = task.fixture.tables[0].rows
        records = {(key, label and label.strip().lower(), *rest) for key, label, *rest in rows}
        labels = [row[1] for row in rows if row[1] is not None]
        assert sizes[0] <= len(rows) <= sizes[1]
        assert len(records) == len({row[0] for row in rows}) < len(rows)
        assert dirt[0] <= sum(label != label.strip().lower() for label in labels) / len(labels) <= dirt[1]
        for column in (1, 3):
            assert sum(record[column] is None for record in records) / len(records) == pytest.approx(nulls, abs=0.01)


@pytest.mark.parametrize(
    ("task_id", "forms", "reward"),
    [
        ("dev/E/1", ["{}", " {}\n", "{}.0", "{}.0000005", "'{}'"], 1),
        ("dev/E/1", ["", "nan", "inf", "1e999", "None", "{}.00001", "-{}", "{}0", "about {}", "{0} or {0}"], 0),
        ("dev/E/2", ["{}", " {} ", "'{}'", '"{}"', "`{}`"], 1),
        ("dev/E/2", ["", "''", "nan", "NULL", "{}s", "{}, oslo, lima"], 0),
    ],
)
def test_forms_of_an_answer(task_id, forms, reward):
    task = get_task(task_id)
    for form in forms:
        for text in (answer(task), answer(task).upper()):
            assert family_reward(task, None, form.format(text)) == reward, form


async def test_the_solver_passes(environment):
    await check_solver(environment, "E")


async def test_verdicts(environment):
    task = get_task("dev/E/0")
    cases = [
        Case("nothing", task.id, [], "No answer"),
        Case("a note", task.id, [submit("done")], "not 'done'"),
        Case("copies counted", task.id, [submit(answer(task, once=""))], "The answer is"),
        Case("a number, not text", task.id, [submit(int(answer(task)))]),
    ]
    assert await wrong_verdicts(environment, cases) == {}
