import json
import random

import pytest
from scripted import sql, submit

from delta_world.core.environment import Call
from delta_world.rollout.parsing import Malformed, format_call, parse_turn

SELECT = Call("run_sql", {"query": "SELECT 1"})


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>\n<function=run_sql>\n<parameter=query>\nSELECT 1\n</parameter>\n</function>\n</tool_call>",
        "<tool_call><function=run_sql><parameter=query>SELECT 1</parameter></function></tool_call>",
        "<tool_call>\n<function=run_sql>\n<parameter=query>\nSELECT 1\n</function>\n",
        "<function=run_sql>\n<parameter=query>\nSELECT 1\n</parameter>\n</function>\n</tool_call>",
        '<tool_call>\n{"name": "run_sql", "arguments": {"query": "SELECT 1"}}\n</tool_call>',
        '<tool_call>{"arguments": "{\\"query\\": \\"SELECT 1\\"}", "name": "run_sql"}</tool_call>',
        '{"name": "run_sql", "parameters": {"query": "SELECT 1"}}',
        '<|python_tag|>{"type": "function", "name": "run_sql", "parameters": {"query": "SELECT 1"}}',
        '<function=run_sql>{"query": "SELECT 1"}</function>',
        '[TOOL_CALLS] [{"name": "run_sql", "arguments": {"query": "SELECT 1"}, "id": "a1b2c3d4e"}]',
        '[TOOL_CALLS]run_sql[CALL_ID]a1b2c3d4e[ARGS]{"query": "SELECT 1"}',
        "<tool_call>run_sql\n<arg_key>query</arg_key>\n<arg_value>SELECT 1</arg_value>\n</tool_call>",
        '<|channel|>commentary to=functions.run_sql <|constrain|>json<|message|>{"query": "SELECT 1"}',
    ],
)
def test_each_style_gives_the_same_call(text):
    turn = parse_turn(text)
    assert (turn.content, turn.attempts) == ("", [SELECT])


@pytest.mark.parametrize("code", ["  if a < b:\n    print('<b>')\n", "\n\nx", "", '{"name": 1}', "é\t\\n"])
def test_a_value_comes_back_exactly(code):
    call = Call("run_python", {"code": code})
    assert parse_turn(format_call(call)).attempts == [call]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("<tool_call>", "needs <function=NAME>"),
        ("<tool_call>\n<function=run_sql>\n<parameter=query>\nDELETE FROM t", "needs <function=NAME>"),
        ("<tool_call><function=run_sql></function></tool_call>", "takes one argument"),
        ("<function=submit><parameter=answer>1<parameter=answer>2</function>", "twice"),
        (format_call(Call("shell", {"query": "ls"})), "no tool named 'shell'"),
        ('<tool_call>{"name": "run_sql", </tool_call>', "not valid JSON"),
        ('<tool_call>{"name": "submit", "arguments": {"answer": "\\ud800"}}</tool_call>', "not valid JSON"),
        ('<tool_call>{"name": ' + "[" * 100_000, "not valid JSON"),
        ('<tool_call>{"name": ["run_sql"], "arguments": {}}</tool_call>', 'needs a "name"'),
        ('<tool_call>{"name": "run_sql", "arguments": {"query": null}}</tool_call>', "must be a string"),
        ("<function=run_sql>\n<parameter=query>\nDELETE FROM t -- </function>\nWHERE id = 1", "needs <function=NAME>"),
        ('<tool_call>{"name": "run_sql", "arguments": {"query": "DELETE FROM t -- "}} WHERE 1"}}', "not valid JSON"),
        ('<tool_call>{"name": "run_python", "arguments": {"code": "' + sql("DROP TABLE t"), "not valid JSON"),
        ("[TOOL_CALLS] run the query", "not valid JSON"),
        ('<|tool_call_start|>[run_sql(query="SELECT 1")]<|tool_call_end|>', "Write the call in the format"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_call_says_why_and_stays_in_the_content(text, fault):
    turn = parse_turn(text)
    (attempt,) = turn.attempts
    assert isinstance(attempt, Malformed) and fault in attempt.fault
    assert turn.content == text


def test_numbers_that_json_cannot_carry_stay_text():
    assert parse_turn('{"name": "submit", "arguments": {"answer": NaN}}').calls == [Call("submit", {"answer": "NaN"})]


def test_calls_keep_their_order_and_leave_the_words():
    turn = parse_turn(f"First I look.\n{sql('SELECT 1')}\n{submit('7')}")
    assert (turn.content, turn.calls) == ("First I look.", [SELECT, Call("submit", {"answer": "7"})])


@pytest.mark.parametrize("text", ["", "All done.", f"<think>{sql('DROP TABLE t')}</think>No."])
def test_words_and_thoughts_are_not_calls(text):
    assert parse_turn(text).attempts == []


DROP = sql("DROP TABLE t")


@pytest.mark.parametrize(
    "reasoning",
    [
        f"I could {DROP}, but no.</think>",
        f"Well. <think>{DROP}</think>",
        f"<think>a</think><think>{DROP}</think>",
        f"[THINK]{DROP}[/THINK]",
        f"<think>{sql('SELECT </think>')}{DROP}</think>",
        "<think>With <tool_call>, as in <function=run_sql>\n<parameter=query>\nDROP... no.</think>\n",
    ],
)
def test_only_the_call_after_the_reasoning_is_made(reasoning):
    turn = parse_turn(reasoning + sql("SELECT 1"))
    assert (turn.content, turn.attempts) == (reasoning.strip(), [SELECT])


def test_a_call_on_the_analysis_channel_is_reasoning():
    weighed = f'{DROP} or to=functions.run_sql<|channel|>commentary<|message|>{{"query": "DROP TABLE t"}}'
    thought = f"<|channel|>analysis<|message|>{weighed}<|end|><|start|>assistant"
    call = '<|channel|>commentary to=functions.run_sql<|message|>{"query": "SELECT 1"}'
    assert parse_turn(thought + call).attempts == [SELECT]
    assert parse_turn(thought + "<|channel|>final<|message|>No.").attempts == []


WRITERS = {
    "xml": sql,
    "xml on one line": lambda q: (
        f"<tool_call><function=run_sql><parameter=query>{q}</parameter></function></tool_call>"
    ),
    "keyed": lambda q: f"<tool_call>run_sql<arg_key>query</arg_key><arg_value>{q}</arg_value></tool_call>",
    "json": lambda q: f"<tool_call>{json.dumps({'name': 'run_sql', 'arguments': {'query': q}})}</tool_call>",
    "mistral": lambda q: f"[TOOL_CALLS]run_sql[ARGS]{json.dumps({'query': q})}",
}
TAGS = [
    *("</parameter>", "</function>", "</tool_call>", "<tool_call>", "<function=submit>", "<parameter=query>"),
    *("</arg_value>", "<arg_key>", "<think>", "</think>", "[TOOL_CALLS]", '"}}'),
]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_delimiter_inside_an_argument_is_part_of_it(write):
    whole_ends = ["</parameter></function></tool_call>", "\n</parameter>\n</function>\n</tool_call>"]
    for inside in [*TAGS, *whole_ends, "</arg_value></tool_call>", write("DROP TABLE t")]:
        query = f"DELETE FROM t -- {inside}\nWHERE id = 1"
        assert parse_turn(write(query) + write("SELECT 1")).attempts == [Call("run_sql", {"query": query}), SELECT]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_no_run_of_delimiters_gets_part_of_an_argument_run(write):
    draw = random.Random(0)
    for _ in range(3000):
        inside = "".join(draw.choices([*TAGS, "\n", "\n", " x "], k=draw.randint(1, 5)))
        query = f"DELETE FROM t -- {inside}\nWHERE id = 1"
        turn = parse_turn(write(query))
        assert turn.attempts and turn.calls in ([], [Call("run_sql", {"query": query})]), query
