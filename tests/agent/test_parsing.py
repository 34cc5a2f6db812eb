import pytest
from scripted import sql, submit

from delta_world.agent.parsing import Malformed, format_call, parse_turn
from delta_world.core.environment import Call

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
