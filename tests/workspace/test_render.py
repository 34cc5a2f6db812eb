import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from delta_world.workspace.clock import Clock
from delta_world.workspace.render import MAX_TOKENS, count_tokens, render_error, render_table, render_text

UUID = "4e801796-44d7-4fd3-be74-548143f5445d"


def table(rows, columns=("a",), ordered=False, describes=False):
    return render_table(columns, rows, ordered=ordered, describes=describes, clock=Clock().since(time.time()))


def test_rows_are_sorted_by_value_unless_the_query_sorts():
    rows = [(10, "x"), (None, "z"), (9, "y")]
    assert table(rows, ("n", "s")) == "n | s\nNULL | z\n9 | y\n10 | x"
    assert table(rows, ("n", "s"), ordered=True) == "n | s\n10 | x\nNULL | z\n9 | y"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (0.1 + 0.2, "0.3"),
        (float("nan"), "nan"),
        (Decimal("0E-8"), "0.00000000"),
        ([1, None], "[1, NULL]"),
        ({"k": [1.0]}, "{k: [1.0]}"),
        (b"\x01", "0x01"),
        (datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC), "2001-02-03 04:05:06"),
    ],
)
def test_cells(value, text):
    assert table([(value,)]) == f"a\n{text}"


def test_empty_results():
    assert table([]) == "a\n(no rows)"
    assert table([], columns=()) == "OK"
    assert render_text("\n") == "OK"


def test_a_newline_stays_in_its_row_unless_the_text_is_the_whole_result():
    assert table([("x\ny",), ("z",)]) == "a\nx\\ny\nz"
    assert table([("y\nx",)]) == "a\ny\nx"


def test_the_servers_details_are_masked():
    row = (datetime.now(UTC), UUID, "file:/my home/delta-world-scratch-x1/3/t", {"scanTimeMs": "17"}, "(id#35L = 1)")
    assert table([row], describes=True) == "a\n<TS> | <ID> | <PATH> | {scanTimeMs: <MS>} | (id = 1)"


def test_the_agents_data_is_not():
    row = (UUID, "/data/x", "spark_catalog", "order#12")
    assert table([row]) == "a\n" + " | ".join(row)


def test_only_a_time_at_which_the_sandbox_worked_is_masked():
    work = datetime(2025, 3, 4, 5, 6, 7, 250_000, tzinfo=UTC)
    clock = Clock(spans=((work.timestamp() - 3, work.timestamp()),))
    shown = ("2025-03-04 05:06:07.25", "2025-03-04T05:06:04Z", "Tue Mar 04 05:06:05 UTC 2025")
    assert [render_text(text, clock) for text in shown] == ["<TS>"] * 3
    data = f"{work + timedelta(minutes=1)} {datetime.now(UTC)} 2025-13-04 05:06:07 2025-03-04 07:06:07"
    assert render_text(data, clock) == data
    assert render_text("2025-03-04 07:06:07", clock.in_zone(7200)) == "<TS>"
    typed = clock.since(time.time(), "INSERT INTO t VALUES ('2025-03-04T05:06:07')")
    assert render_text("2025-03-04 05:06:07, 2025-03-04 05:06:07.1", typed) == "2025-03-04 05:06:07, <TS>"


@pytest.mark.parametrize("count", [400, 100_000])
def test_a_long_result_keeps_its_head_and_tail_and_counts_the_rest(count):
    text = table([(n,) for n in range(count)])
    lines = text.splitlines()[1:]
    [marker] = [line for line in lines if "omitted" in line]
    assert (lines[0], lines[-1]) == ("0", str(count - 1))
    assert marker == f"... {count - len(lines) + 1} rows omitted ..."
    assert 0.9 * MAX_TOKENS < count_tokens(text) <= MAX_TOKENS


@pytest.mark.parametrize("filler", ["x", "1", " ", "é"])
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_huge_cells_are_cut(filler, rows):
    assert count_tokens(table([(filler * 50_000 + ".",)] * rows)) <= MAX_TOKENS


def test_an_error_loses_its_plan_and_its_stack():
    assert (
        render_error("\n[X] No such table; line 1 pos 14;\n'Project [*]\n+- 'T")
        == "Error: [X] No such table; line 1 pos 14"
    )
    assert render_error("[Y] Bad.\n\tat org.apache.Thing.run(Thing.scala:1)") == "Error: [Y] Bad."


def test_the_address_of_a_java_object_in_a_plan_is_masked():
    plan = "ReplaceTable org.apache.spark.DeltaCatalog@426817a0, org.apache.spark.Strategy$$Lambda$41/0x00007f@6a4d7e5b"
    assert render_text(plan) == "ReplaceTable org.apache.spark.DeltaCatalog@<ID>, org.apache.spark.Strategy@<ID>"
