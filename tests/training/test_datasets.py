"""What `sft` makes of episodes as other tools store them."""

import gzip
import json
from copy import deepcopy

import pytest
from rollouts import rollout

from delta_world.cli.main import main
from delta_world.core.environment import SQL_TOOLS, TOOLS, Call
from delta_world.core.errors import UserError
from delta_world.core.formats import write_log, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.settings import load_settings
from delta_world.rollout.episode_files import episode_record, read_dataset, read_episodes
from delta_world.rollout.messages import SYSTEM_PROMPT, assistant_message, opening_messages, tool_message
from delta_world.rollout.transcript import ChatFormat
from delta_world.training.sft.dataset import choose_episodes, transcribe_those_that_fit
from delta_world.training.tiny import build_tokenizer

CALLS = [Call("run_sql", {"query": "SELECT 'é'"}), Call("submit", {"answer": "7"})]
OURS = [
    *opening_messages("Count."),
    assistant_message("", CALLS[:1]),
    tool_message("7"),
    assistant_message("", CALLS[1:]),
]
ASKED = {"role": "user", "content": "Count."}
STAMP = {"format": 1, "task": "train/E/0"}


def function(call):
    return {"name": call.tool, "arguments": json.dumps(call.arguments)}


def openai(*calls):
    listed = [{"id": f"c{n}", "type": "function", "function": function(call)} for n, call in enumerate(calls)]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def older(call):
    return {"role": "assistant", "content": None, "function_call": function(call)}


def anthropic(call):
    use = {"type": "tool_use", "id": "t", "name": call.tool, "input": call.arguments}
    return {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]}


def parts(text):
    return [{"type": "text", "text": text}]


RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": parts("7")}]}
FORMS = {
    "bare": {"messages": OURS},
    "another tool's fields": {"format": "chatml", "task": "Count rows", "reward": 1, "messages": OURS},
    "function_call": {**STAMP, "messages": [*OURS[:2], older(CALLS[0]), tool_message("7"), older(CALLS[1])]},
    "function role": {"messages": [ASKED, older(CALLS[0]), {"role": "function", "content": "7"}, older(CALLS[1])]},
    "a result for submit": {"messages": [ASKED, openai(CALLS[0]), OURS[3], openai(CALLS[1]), tool_message("Done.")]},
    "parts": {"messages": [{"role": "Developer", "content": parts(SYSTEM_PROMPT)}, *OURS[1:]]},
    "anthropic": {"system": SYSTEM_PROMPT, "messages": [ASKED, anthropic(CALLS[0]), RESULT, anthropic(CALLS[1])]},
    "prompt and completion": {"prompt": OURS[:2], "completion": OURS[2:]},
    "as text": {"messages": json.dumps(OURS)},
}


@pytest.fixture
def file(tmp_path):
    def write(*lines):
        path = tmp_path / "episodes.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    return write


def learned(path):
    return [episode["messages"] for episode in choose_episodes([path], None, load_settings())]


@pytest.mark.parametrize("line", FORMS.values(), ids=FORMS)
def test_each_form_is_the_same_episode(file, line):
    assert learned(file(line)) == [OURS]


@pytest.mark.parametrize(("name", "save"), [("file", bytes), ("file.gz", gzip.compress)])
def test_how_the_file_was_saved_makes_no_difference(tmp_path, name, save):
    line = json.dumps({"messages": OURS}, ensure_ascii=False)
    (tmp_path / name).write_bytes(save(f"\r\n{line}\r\n".encode("utf-8-sig")))
    assert learned(tmp_path / name) == [OURS]


def test_results_go_with_their_calls(file):
    results = [{"role": "tool", "tool_call_id": f"c{n}", "content": str(n)} for n in (1, 0)]
    [messages] = learned(file({"messages": [ASKED, openai(CALLS[0], CALLS[0]), *results, openai(CALLS[1])]}))
    assert messages[3:5] == [tool_message("0"), tool_message("1")]


@pytest.mark.parametrize("reward", [0, 0.5, -1, "0", False, None])
def test_an_episode_that_did_not_pass_is_not_learned(file, reward):
    failed = {**STAMP, "reward": reward, "messages": [*OURS[:2], OURS[-1]]}
    assert learned(file(failed, {**STAMP, "reward": 1.0, "messages": OURS})) == [OURS]
    with pytest.raises(UserError, match="1 of 1 episodes are left out: 1 with a reward under 1"):
        learned(file(failed))


def test_of_a_runs_rollouts_only_those_that_passed_are_learned(tmp_path):
    other = [*OURS[:2], OURS[-1]]
    bad = [
        rollout(0.0),
        rollout(None),
        rollout(1.0, corrupted=True, messages=other),
        rollout(1.0, "PAHA", messages=other),
    ]
    write_rollouts(tmp_path / "step.jsonl.gz", [[*bad, rollout(1.0, messages=OURS)]])
    assert learned(tmp_path / "step.jsonl.gz") == [OURS]


def with_turn(**fields):
    messages = deepcopy(OURS)
    messages[2] = {"role": "assistant", **fields}
    return {**STAMP, "messages": messages}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (with_turn(content="", calls=[function(CALLS[0])]), "has no `content`, `tool_calls` or `function_call`"),
        (with_turn(content="Looking.", calls=[function(CALLS[0])]), "0 tool call.* followed by 1 result"),
        (with_turn(**openai(CALLS[0], CALLS[0])), "2 tool call.* followed by 1 result"),
        (with_turn(**openai(Call("get_weather", {}))), "no tool named 'get_weather'"),
        (with_turn(**openai(CALLS[0]), weight=0), "`weight` 0"),
        (with_turn(content=[{"type": "image_url"}]), "`content` is not text"),
        ({"messages": [ASKED]}, "its roles"),
        ({"conversations": []}, "no list of `messages`"),
        ({"messages": OURS, "reward": "good"}, "`reward` is not a number"),
        ({"messages": OURS, "task_id": "dev/E/0"}, "dev/E/0, which is held out"),
        ([OURS], "not a JSON object"),
    ],
)
def test_a_line_that_would_be_misread_is_refused(file, line, cause):
    with pytest.raises(UserError, match=f"Line 2 of .*{cause}"):
        learned(file({"messages": OURS}, line))


CHAT = [ASKED, assistant_message("Which?", []), {"role": "user", "content": "Orders."}, *OURS[2:]]


def test_a_users_second_message_is_a_prompt_and_no_tools_result(file):
    settings = load_settings()
    episodes = choose_episodes([file({"messages": CHAT})], None, settings)
    chat = ChatFormat(build_tokenizer([episodes[0]["messages"]]), TOOLS)
    first, second = transcribe_those_that_fit(chat, episodes, settings.agent, Progress())

    def text(transcript, role):
        return chat.decode(
            [token for token, own in zip(transcript.tokens, transcript.roles, strict=True) if own == role]
        )

    assert text(first, Role.ACTION) == "Which?<|im_end|>"
    assert text(second, Role.PROMPT).endswith(
        "Which?<|im_end|>\n<|im_start|>user\nOrders.<|im_end|>\n<|im_start|>assistant\n"
    )
    assert (text(second, Role.OBSERVATION), text(second, Role.ACTION).count("<tool_call>")) == ("7", 2)


def test_the_warm_starts_copy_gives_them_back(file, tmp_path):
    episodes = choose_episodes([file({"messages": CHAT}, FORMS["anthropic"])], 25, load_settings())
    write_log(tmp_path / "copy.jsonl", episodes)
    assert read_episodes(tmp_path / "copy.jsonl") == episodes
    assert len(episodes) == 2


def test_sft_makes_a_model_of_another_tools_file(file, tmp_path, capsys):
    path = file(FORMS["function role"], {"messages": CHAT}, {"messages": [ASKED, OURS[-1]], "reward": 0})
    recipe = ["pretraining_steps=0", "epochs=1", "target_probability=null", "left_out_kinds="]
    options = [f"--set=warm_start.{setting}" for setting in recipe]
    assert main(["sft", str(path), f"--out={tmp_path / 's0'}", "--json", "--set=train.families=E", *options]) == 0
    left_out, summary = map(json.loads, capsys.readouterr().out.splitlines())
    assert (left_out["episodes"], left_out["of"], summary["by_family"]) == (1, 3, {"imported": 2})
    assert (tmp_path / "s0" / "model.safetensors").stat().st_mode == path.stat().st_mode


def test_episodes_played_without_python_are_learned_without_it(tmp_path):
    taught, played = tmp_path / "taught.jsonl", tmp_path / "played.jsonl.gz"
    write_log(taught, [episode_record("train/E/0", "solver", OURS, without_run_python=True)])
    write_rollouts(
        played, [[rollout(1.0, task="train/E/0", messages=OURS, without_run_python=own) for own in (True, False)]]
    )
    episodes, _ = read_dataset([taught, played])
    assert [episode["tools"] for episode in episodes] == [SQL_TOOLS, SQL_TOOLS, TOOLS]
