"""Models' own formats for calls, results and reasoning, in small templates written to have the same traits."""

import copy
import re

import pytest
from scripted import SMOLLM, EchoEnvironment, sql, submit
from transformers import AutoTokenizer

from delta_world.core.engine import Sample
from delta_world.core.environment import TOOLS, Call
from delta_world.core.errors import UserError
from delta_world.core.rollout import Ending
from delta_world.core.settings.agent import AgentSettings
from delta_world.preflight.doctor.template import check_template
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.rollout.sampler_policy import Agent
from delta_world.rollout.transcript import ChatFormat, transcribe

LISTING = "{% if tools %}{{ tools | tojson }}{% endif %}"

# No token ends a turn but the next one's header.
GLM = (
    "{% for m in messages %}{{ '<|observation|>' if m.role == 'tool' else '<|' + m.role + '|>' }}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function.name }}{% for k, v in c.function.arguments.items() %}"
    "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>{% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# One call a turn, which has an end token of its own. A result is a JSON string under its tool's name.
HARMONY = (
    "{% for m in messages %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}<|start|>assistant"
    " to=functions.{{ f.name }}<|channel|>commentary<|message|>{{ f.arguments | tojson }}<|call|>"
    "{% elif m.role == 'tool' %}<|start|>functions."
    "{{ (messages[:loop.index0] | selectattr('tool_calls') | list)[-1].tool_calls[0].function.name }}"
    "<|message|>{{ m.content | tojson }}<|end|>"
    "{% elif m.role == 'assistant' %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}<|return|>"
    "{% else %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
LLAMA = (
    "{% for m in messages %}<|head|>{{ 'ipython' if m.role == 'tool' else m.role }}: "
    "{% if m.tool_calls %}{% if m.tool_calls[1:] %}{{ raise_exception('one call at a time') }}{% endif %}"
    "{% set f = m.tool_calls[0].function %}{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"
    "{% else %}{{ m.content }}{% endif %}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|head|>assistant: {% endif %}{# <|python_tag|> <|eom_id|> #}"
)
# Insists on ids, and has no header for the assistant.
MISTRAL = (
    "{% for m in messages %}{% if m.role == 'tool' %}"
    "{% if m.tool_call_id | length != 9 %}{{ raise_exception('an id has nine characters') }}{% endif %}"
    "[TOOL_RESULTS]{{ m.content }}[/TOOL_RESULTS]"
    "{% elif m.role == 'assistant' %}{{ m.content }}{% if m.tool_calls %}[TOOL_CALLS]"
    "{{ m.tool_calls | map(attribute='function') | list | tojson }}{% endif %}{{ eos_token }}"
    "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}CALLS<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant: PREFILL{% endif %}"
)
HERMES = "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"


def chatml(prefill="", calls=HERMES):
    return (LISTING if calls else "") + CHATML.replace("PREFILL", prefill).replace("CALLS", calls)


SWITCHED = chatml("<think>{% if not enable_thinking %}</think>{% endif %}")

NATIVE = {
    "glm": (
        GLM,
        "<tool_call>run_python<arg_key>code</arg_key><arg_value>a</arg_value></tool_call><|observation|>",
        'b "c"<|assistant|>',
        "Done.<|user|>",
    ),
    "gpt-oss": (
        HARMONY,
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.run_python<|message|>{"code": "a"}<|call|>',
        r'<|start|>functions.run_python<|message|>"b \"c\""<|end|><|start|>assistant',
        "<|channel|>final<|message|>Done.<|return|>",
    ),
    "llama": (
        LLAMA,
        '<|python_tag|>{"name": "run_python", "parameters": {"code": "a"}}<|eom_id|>',
        '<|head|>ipython: b "c"<|eot_id|><|head|>assistant: ',
        "Done.<|eot_id|>",
    ),
    "mistral": (
        MISTRAL,
        '[TOOL_CALLS][{"name": "run_python", "arguments": {"code": "a"}}]<|im_end|>',
        '[TOOL_RESULTS]b "c"[/TOOL_RESULTS]',
        "Done.<|im_end|>",
    ),
}
"""A template, a turn with a call, what must follow that turn, and a last turn."""


@pytest.fixture(scope="module")
def with_template():
    shared = AutoTokenizer.from_pretrained(SMOLLM)
    markup = re.findall(r"<\|\w+\|>|\[/?[A-Z_]+\]", HARMONY + LLAMA + MISTRAL + GLM)
    shared.add_tokens([*markup, "<|system|>", "<|user|>", "</arg_value>", "</tool_call>"])

    def with_template(template):
        tokenizer = copy.copy(shared)
        tokenizer.chat_template = template
        return tokenizer

    return with_template


class Speaker:
    """A sampler that writes each text up to the first token at which it was asked to stop."""

    def __init__(self, tokenizer, texts):
        self.turns = (tokenizer.encode(text, add_special_tokens=False) for text in texts)

    async def sample(self, request):
        tokens = next(self.turns)
        stops = [index + 1 for index, token in enumerate(tokens) if token in request.stop_tokens]
        tokens = tokens[: min(stops, default=None)]
        return Sample(tokens, [-0.5] * len(tokens), stopped=bool(stops))


async def play(tokenizer, *texts, **settings):
    """The rollout, and the arguments of the calls that were run."""
    environment = EchoEnvironment({"a": 'b "c"'})
    agent = Agent(Speaker(tokenizer, texts), tokenizer, environment, AgentSettings(**settings))
    (rollout,) = await agent.run([("dev/A/0", 0)])
    return rollout, [text for call in environment.episodes[0].calls for text in call.arguments.values()]


@pytest.mark.parametrize("model", NATIVE)
async def test_a_models_own_call_is_run_and_answered_in_its_own_format(with_template, model):
    template, call, reply, last = NATIVE[model]
    tokenizer = with_template(LISTING + template)
    rollout, ran = await play(tokenizer, call, last)
    assert (rollout.ending, ran) == (Ending.NO_CALL, ["a"])
    prompt = tokenizer.apply_chat_template(
        opening_messages("Fix the table."), tools=TOOLS, add_generation_prompt=True, tokenize=False
    )
    assert tokenizer.decode(rollout.tokens) == prompt + call + reply + last


@pytest.mark.parametrize("model", NATIVE)
def test_a_teachers_episode_is_written_as_the_models_own_template_writes_it(with_template, model):
    tokenizer = with_template(LISTING + NATIVE[model][0])
    calls = [Call("run_python", {"code": 'print("a")\n'}), Call("run_sql", {"query": "b"})]
    messages = [
        *opening_messages("Fix the table."),
        *(assistant_message("", calls), tool_message('"a"\n'), tool_message("b")),
        assistant_message("Done.", []),
    ]
    chat = ChatFormat(tokenizer, TOOLS)
    taught = transcribe(chat, messages)
    assert "<function=" not in chat.decode(taught.tokens)
    assert len(taught.messages) == len(messages) + (model in ("gpt-oss", "llama"))
    assert check_template(tokenizer, chat, taught).status == "ok"


@pytest.mark.parametrize(
    "template",
    [
        chatml(
            calls="{% for c in m.tool_calls or [] %}[{{ c.function.name }}({{ c.function.arguments }})]{% endfor %}"
        ),
        LISTING + chatml(calls=""),
        "{% for m in messages %}{{ m.content }} / {% endfor %}",
        "{% if messages %}",
    ],
    ids=["unknown calls", "tools and no calls", "no end of turn", "broken"],
)
def test_a_format_that_cannot_be_followed_is_refused_by_name(with_template, template):
    with pytest.raises(UserError, match=f"chat format of {SMOLLM} is not supported"):
        ChatFormat(with_template(template), TOOLS)


@pytest.mark.parametrize("calls", [HERMES, ""], ids=["with tools", "without"])
async def test_no_call_is_made_in_reasoning_that_the_prompt_opened(with_template, calls):
    tokenizer, drop = with_template(chatml("<think>\n", calls)), sql("DROP TABLE t")
    rollout, ran = await play(tokenizer, f"{drop}? No.</think>{sql('SELECT 1')}<|im_end|>", f"Or {drop}<|im_end|>")
    assert (rollout.ending, ran) == (Ending.NO_CALL, ["SELECT 1"])

    taught = assistant_message("", [Call("submit", {"answer": "</think>"})])
    chat = ChatFormat(tokenizer, TOOLS)
    assert (await play(tokenizer, chat.decode(chat.action(taught))))[1] == ["</think>"]


async def test_a_prompt_may_open_the_reasoning_in_the_first_turn_alone(with_template):
    tokenizer = with_template(chatml("{% if messages[-1].role == 'user' %}<think>{% endif %}"))
    assert (await play(tokenizer, f"{sql('DROP TABLE t')}<|im_end|>"))[1] == []
    assert (await play(tokenizer, f"</think>{sql('a')}<|im_end|>", f"{submit()}<|im_end|>"))[1] == ["a", "done"]


async def test_thinking_can_be_turned_on(with_template):
    tokenizer, turn = with_template(SWITCHED), f"{submit()}<|im_end|>"
    rollout, _ = await play(tokenizer, turn)
    assert tokenizer.decode(rollout.tokens).endswith(f"assistant: <think></think>{turn}")
    rollout, ran = await play(tokenizer, f"{sql('DROP TABLE t')}</think>{turn}", thinking=True)
    assert "assistant: <think><tool_call>" in tokenizer.decode(rollout.tokens) and ran == ["done"]
    with pytest.raises(UserError, match="has no thinking mode"):
        await play(with_template(chatml()), turn, thinking=True)
