"""Loading a user's task set, and saying what is wrong with it."""

import shutil
import subprocess
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from services import COMMAND

from delta_world.core.environment import Verdict
from delta_world.core.errors import UserError
from delta_world.tasks import parameters
from delta_world.tasks.draw import Draw
from delta_world.tasks.own import load_taskset
from delta_world.tasks.task import Task
from delta_world.workspace import user_tables
from delta_world.workspace.csv_table import read_csv
from delta_world.workspace.fixture import UserTable

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
HALF_RIGHT = """
from delta_world.core.environment import Verdict
from delta_world.tasks.task import Family, Instance
from delta_world.workspace.fixture import Fixture

def generate(draw, kind, hard):
    return Instance("Say 4.", {}, Fixture(()), lambda state, answer: Verdict(float(answer) / 4, "That much."))

FAMILY = Family("quarters", ("only",), {}, generate)
"""


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt: Go.\nsolutions: DELETE FROM t", r"line 2: there is no key `solutions`"),
        ("solution: DELETE FROM t", "`prompt` is missing"),
        ("prompt: Go.", "does not say what passes"),
        ("prompt: Go.\nsolution:\n  - SELECT 1\n  - SELECT 'a: b", "line 4: `solution` needs text"),
        ("prompt: Go.\nanswer: 1\ntables:\n  a: t.csv\n  b: gone.csv", r"line 5: \S+gone.csv does not exist"),
        ("prompt: Go.\nanswer: 1\ntables:\n  a.b.c: t.csv", "line 4: 'a.b.c' is not a table's name"),
        ("prompt: Go.\nanswer: 1\ntables:\n  a: t.csv\n  default.A: t.csv", "line 5: .* is given twice"),
        ("prompt: Go.\nanswer: 1\ntables:\n  a: .", "not a Delta table"),
        ("prompt: [Go.\nanswer: 1", "is not valid YAML.*line 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "t.csv").write_text("a\n1\n")
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        load_taskset(str(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b;c\n1,2;3", "separator is unclear"),
        (b"a\n\xe9\n", "not UTF-8"),
        (b"Sales report\na,b\n1,2", "remove any title"),
        (b"Sales report,\na,b\n1,2", "remove any title"),
        (b"a,A\n1,2", "two columns are named 'a'"),
    ],
)
def test_a_csv_file_that_is_unclear_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"t\.csv cannot be loaded: .*{message}"):
        user_tables.copy_table(UserTable("workspace.s.t", tmp_path / "t.csv", ""), tmp_path / "copy")


def test_a_csv_value_that_could_be_misread_stays_text(tmp_path):
    (tmp_path / "t.csv").write_text("sep=;\nsum; day; rate; word\n1.234; 01/02/2024; 1,5; a\n12; 02/02/2024; NaN; b\n")
    table = read_csv(tmp_path / "t.csv")
    assert table.to_pylist()[0] == {"sum": "1.234", "day": "01/02/2024", "rate": 1.5, "word": "a"}


def test_a_table_that_is_too_large_is_refused_with_the_way_to_sample_it(tmp_path):
    with (tmp_path / "t.parquet").open("wb") as file:
        file.truncate(user_tables.MOST_BYTES + 1)
    with pytest.raises(UserError, match=r"may have 2 GiB.*TABLESAMPLE"):
        user_tables.signature_of(tmp_path / "t.parquet")


def test_an_edit_changes_only_the_digests_of_the_tasks_that_it_touches(tmp_path):
    def digests():
        return {family.letter: family.digest for family in load_taskset(str(folder)).values()}

    folder = shutil.copytree(EXAMPLE, tmp_path / "shop")
    for edited, family in {"data/customers.csv": "forget", "revenue.yaml": "revenue"}.items():
        before = digests()
        with (folder / edited).open("a") as file:
            file.write("\n")
        assert [name for name, digest in digests().items() if digest != before[name]] == [family]


def test_a_copy_of_a_task_set_is_the_same_version(tmp_path):
    def digest(folder):
        return next(iter(load_taskset(str(folder)).values())).digest

    write_deltalake(tmp_path / "a" / "t", pa.table({"n": [1]}))
    (tmp_path / "a" / "mine.yaml").write_text("prompt: Go.\nanswer: 1\ntables: {t: t}")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    assert digest(copy) == digest(tmp_path / "a")
    write_deltalake(copy / "t", pa.table({"n": [2]}), mode="overwrite")
    assert digest(copy) != digest(tmp_path / "a")


def test_tasks_share_cached_results_only_if_their_parameters_are_the_same():
    [family] = (own for own in load_taskset(str(EXAMPLE)).values() if own.letter == "forget")
    family.parameters.known = [{"id": (n, n)} for n in "123"]
    ids = {f"train/forget/{n}": n for n in range(6)}
    tasks = [Task(own, "task", family, family.generate(Draw(own, n), "task", False)) for own, n in ids.items()]
    prompts, keys = [task.prompt for task in tasks], [task.cache_key for task in tasks]
    assert len(set(prompts)) == len(set(keys)) == len(set(zip(prompts, keys, strict=True))) == 2


def test_a_parameter_stays_a_value():
    row = {"who": "o'x\\' OR true --", "n": -1, "day": date(2024, 1, 2)}
    values = {name: parameters._forms(value) for name, value in row.items()}
    filled = parameters.in_sql("""{who} '{who}' '%{n}%' 1-{n} {day} '{"n": {other}}'""", values)
    assert filled == r"""'o\'x\\\' OR true --' 'o\'x\\\' OR true --' '%-1%' 1-(-1) DATE '2024-01-02' '{"n": {other}}'"""


@pytest.mark.parametrize("installed", [False, True])
def test_a_python_family_needs_no_solver_and_may_give_partial_credit(tmp_path, monkeypatch, installed):
    (tmp_path / "quarter_tasks.py").write_text(HALF_RIGHT)
    if installed:
        (about := tmp_path / "quarter_tasks-1.dist-info").mkdir()
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: quarter-tasks\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[delta_world.tasksets]\nmine = quarter_tasks\n")
        monkeypatch.syspath_prepend(tmp_path)
    [family] = load_taskset("mine" if installed else str(tmp_path)).values()
    task = Task("dev/quarters/0", "only", family, family.generate(Draw(""), "only", False))
    assert task.verify(None, "1") == Verdict(0.25, "That much.", damage=False)
    with pytest.raises(UserError, match="from 0 to 1"):
        task.verify(None, "5")
    with pytest.raises(UserError, match="has no solver"):
        task.solve()


def test_a_family_may_not_take_a_built_in_ones_name(tmp_path):
    (tmp_path / "undo_write.yaml").write_text("prompt: Go.\nanswer: 1")
    assert "undo_write.yaml is the family undo_write, and so is another" in run("tasks", "--taskset", tmp_path).stderr
