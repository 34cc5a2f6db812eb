import ast
import hashlib
import os
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from string import Formatter

import pytest
from services import sql
from task_cases import POOL_WORDS, names_in, words

import delta_world.tasks.families
from delta_world.core.environment import TOOLS
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.rollout.messages import SYSTEM_PROMPT
from delta_world.tasks import FAMILIES, SPLITS, TASKSETS, VERSION, get_task, kind_of, task_ids
from delta_world.tasks.draw import Draw
from delta_world.tasks.names import NAME_POOLS
from delta_world.tasks.unchanged import RULE
from delta_world.workspace.final_state import StatementError

STUDY = TASKSETS["study"]
GOLDEN_VERSION = 3
"""A digest below may change only together with this, or `compare` would mix results on different tasks."""
GOLDEN = {
    "A": "f4ee25b243b16251",
    "B": "fc6b039ee83324ae",
    "C": "69405a4d92973c50",
    "D": "413f5ab22f1d5324",
    "E": "a21f0b37c2e6c59e",
}
TYPES = {"INT": int, "BIGINT": int, "DOUBLE": float, "STRING": str, "BOOLEAN": bool}


def content(value):
    """Without the fields that have their defaults, so that a new field changes no digest."""
    if is_dataclass(value):
        own = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: content(item) for field, item in own if item not in (field.default, {})}
    return [content(item) for item in value] if value and isinstance(value, tuple) and is_dataclass(value[0]) else value


@pytest.mark.parametrize("letter", GOLDEN)
def test_an_id_alone_fixes_a_task(letter):
    tasks = [get_task(task_id) for split in SPLITS for task_id in task_ids(split, [letter], 3)]
    text = repr([(task.kind, task.prompt, content(task.fixture)) for task in tasks])
    assert (VERSION, hashlib.sha256(text.encode()).hexdigest()[:16]) == (GOLDEN_VERSION, GOLDEN[letter])


def test_the_hash_seed_makes_no_difference():
    code = "from delta_world.tasks import *; families = FAMILIES.keys() - {'D'}\n"
    code += "print([(get_task(i).prompt, get_task(i).fixture) for i in task_ids('dev', sorted(families), 6)])"
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in ("1", "2")]
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments)
    assert first == second


@pytest.mark.parametrize("letter", STUDY)
def test_every_instance_is_well_formed_and_in_one_split_only(letter):
    seen = set()
    for task in (get_task(task_id) for split in SPLITS for task_id in task_ids(split, [letter])):
        assert (task.family, task.kind) == (letter, kind_of(task.id))
        assert task.tables[0] == task.fixture.tables[0].name
        assert all(name in task.prompt for name in task.tables)
        assert words(task.prompt) & POOL_WORDS <= names_in(task.fixture)
        for table in task.fixture.tables:
            assert len({column.name for column in table.columns}) == len(table.columns)
            assert [n for n, commit in enumerate(table.commits) if commit.operation == "create"] == [0]
            for row in table.rows[:50]:
                cells = zip(table.columns, row, strict=True)
                assert all(cell is None or type(cell) is TYPES[column.type] for column, cell in cells)
        seen.add(task.fixture.tables[0].rows[:50])
    assert len(seen) == 40 * len(SPLITS)


@pytest.mark.parametrize("family", [FAMILIES[letter] for letter in STUDY], ids=STUDY)
def test_a_solver_is_told_only_what_the_prompt_states(family):
    wordings = set()
    for number in range(12):
        instance = family.generate(Draw(str(number)), family.kinds[number % len(family.kinds)], False)
        assert {field for _, field, _, _ in Formatter().parse(instance.wording) if field} == set(instance.stated)
        wordings.add(instance.wording[:20])
    assert len(wordings) >= 2


def test_kinds_take_turns():
    assert [kind_of(task) for task in task_ids("dev", "CD", 4)] == [
        *("added", "widened", "renamed", "added"),
        *("unclustered", "misclustered", "unclustered", "misclustered"),
    ]
    assert get_task(f"train/A/{10**30}").kind == "delete"


def test_ids_are_listed_by_family():
    assert len(task_ids("dev")) == 40 * len(STUDY)
    assert task_ids("test-id", ["E", "A", "E"], 2) == ["test-id/E/0", "test-id/E/1", "test-id/A/0", "test-id/A/1"]


@pytest.mark.parametrize("look_up", [get_task, kind_of])
@pytest.mark.parametrize(
    ("task_id", "message"),
    [
        *((text, "not a task id") for text in ("", "dev/A", "dev/A/0/1", "dev/A/0\n")),
        *((f"dev/A/{number}", "not a task id") for number in ("-1", "01", "+1", "1.0", "1_0", "٣", " 1", "9" * 5000)),
        ("test/A/0", "no split 'test'"),
        ("dev/a/0", "no task family 'a'"),
    ],
    ids=lambda value: repr(value[:16]),
)
def test_a_bad_id_is_refused(look_up, task_id, message):
    with pytest.raises(UserError, match=message):
        look_up(task_id)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("Dev",), "no split"), (("dev", ["Z"]), "no task family"), (("dev", None, 0), "least 1")],
)
def test_a_bad_listing_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        task_ids(*arguments)


@pytest.mark.parametrize(("letter", "expected"), [("Q", "Q/0 Q/1"), ("A", "which another family has")])
def test_a_new_file_is_a_new_family(tmp_path, letter, expected):
    (tmp_path / "extra.py").write_text(
        "from dataclasses import replace\n"
        "from delta_world.tasks.families import time_travel\n"
        f"FAMILY = replace(time_travel.FAMILY, letter={letter!r})\n"
    )
    code = (
        "import importlib, delta_world.tasks.families as families, delta_world.tasks.catalog as catalog\n"
        f"families.__path__.append({str(tmp_path)!r})\n"
        "catalog.public_modules.cache_clear()\n"
        "importlib.reload(catalog)\n"
        "print(*(catalog.get_task(task).id[4:] for task in catalog.task_ids('dev', None, 2)))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert expected in run.stdout + run.stderr


def test_only_the_agents_failures_are_scored():
    class Failing:
        def __init__(self, error):
            self.error = error

        def facts(self, name):
            raise self.error

    task = get_task("dev/A/0")
    verdict = task.verify(Failing(StatementError("a file is missing")), None)
    assert verdict.reward == 0
    assert "a file is missing" in verdict.reason
    with pytest.raises(InfrastructureError):
        task.verify(Failing(InfrastructureError("Spark died")), None)


def test_a_solver_does_not_read_an_error_as_rows():
    solver = get_task("dev/A/0").solve()
    next(solver)
    with pytest.raises(InfrastructureError, match="too slow"):
        solver.send("Error: too slow")


def test_pools_are_disjoint_lower_case_words():
    assert sum(map(len, NAME_POOLS.values())) == len(POOL_WORDS)
    assert all(12 <= len(pool) <= 24 for pool in NAME_POOLS.values())
    assert all(words(word) == {word} for word in POOL_WORDS)


def test_no_pool_word_is_in_fixed_text():
    texts = [SYSTEM_PROMPT, RULE, repr(TOOLS)]
    for path in Path(delta_world.tasks.families.__file__).parent.glob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        texts += [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    assert words(" ".join(texts)) & POOL_WORDS == set()


async def test_no_pool_word_means_anything_to_spark(environment):
    listed = sorted({*POOL_WORDS, "floor", "zone"})
    episode = await environment.open("dev/E/0")
    queries = {
        f"SELECT keyword FROM sql_keywords() WHERE lower(keyword) IN {tuple(listed)}": ["ZONE"],
        f"SHOW FUNCTIONS LIKE '{'|'.join(listed)}'": ["floor"],
    }
    for query, controls in queries.items():
        result = await episode.call(sql(query))
        assert result.observation.splitlines()[1:] == controls
    await episode.close()
