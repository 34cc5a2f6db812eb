"""`pilot` on a real tiny model and real Spark."""

import json

import pytest
from lab import TASKS, distance
from scripted import SMOLLM
from transformers import AutoConfig, AutoTokenizer

from delta_world.cli.main import main
from delta_world.core.environment import Call
from delta_world.core.errors import GuardStop, UserError
from delta_world.core.formats import read_record, read_rollout_groups
from delta_world.engines.local.sampler import LocalSampler
from delta_world.evaluation.stored import read_evaluation
from delta_world.monitoring.findings import read_findings
from delta_world.rollout.episode_files import read_episodes
from delta_world.rollout.messages import SYSTEM_PROMPT, assistant_message, calls_of, opening_messages, tool_message
from delta_world.rollout.parsing import format_call
from delta_world.workflows.pilot.few_shot import few_shot_prompt

BRIEF = ["--samples=4", "--set=warm_start.epochs=1"]


@pytest.fixture
def pilot(lab, tmp_path, capsys):
    def pilot(*arguments, code=0):
        capsys.readouterr()
        common = [f"--config={lab.config}", f"--workspace={lab.url}", f"--out={tmp_path / 'pilot'}", "--json"]
        ended = main(["pilot", *common, *map(str, arguments)])
        out, err = capsys.readouterr()
        assert ended == code, err
        return err if code else [json.loads(line) for line in out.splitlines()]

    return pilot


def tokens(groups):
    return [rollout.tokens for group in groups for rollout in group]


def test_with_no_model_it_makes_and_plays_the_s0_of_train_token_for_token(lab, pilot, tmp_path):
    family, verdict = pilot()
    assert (family["family"], verdict["row"], verdict["group_size"]) == ("E", "warm-start-2", 8)
    assert verdict["pass_at_1"] == read_record(lab.s0.evaluation(0))["pass_at_1"]
    assert not verdict["sure"]
    assert 0 < family["empty_claim_share"] <= 1 - family["pass_at_1"]
    home = tmp_path / "pilot" / "warm-start-2"
    assert distance(home / "start", lab.s0.start) == 0
    assert tokens(read_evaluation(home).groups()) == tokens(read_rollout_groups(lab.s0.evaluation_rollouts(0)))


def test_a_run_is_judged_by_its_s0_under_its_own_settings_in_a_folder_of_its_own(lab, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(LocalSampler, "sample")  # The run has played these episodes.
    for _ in range(2):
        assert main(["pilot", str(lab.s0.path), "--set=guard.min_start_pass_at_1=0"]) == 0
    printed = capsys.readouterr().out
    assert "data quality (E)" in printed
    assert "mixed, of 8" in printed and "Verdict on model: ready." in printed and f"--start {lab.s0.start}" in printed
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_a_comparison_resumes_and_keeps_each_s0_for_train(lab, pilot, tmp_path, monkeypatch):
    out, command, sample, asked = tmp_path / "pilot", [lab.s0.start, *BRIEF, "--few-shot"], LocalSampler.sample, []
    command.append("--warm-starts=2,1")

    async def sample_until_the_first_s0(engine, request):
        if (out / "warm-start-1" / "start").exists():
            raise UserError("Cut short.")
        return await sample(engine, request)

    with monkeypatch.context() as patch:
        patch.setattr(LocalSampler, "sample", sample_until_the_first_s0)
        assert "Cut short." in pilot(*command, code=2)
    monkeypatch.setattr(LocalSampler, "sample", lambda *given: asked.append(given) or sample(*given))
    lines = pilot(*command)
    rows = {row["row"]: row for row in lines[-1]["rows"]}
    assert list(rows) == [line["row"] for line in lines if line["event"] == "verdict"]
    assert list(rows) == ["model", "few-shot", "warm-start-1", "warm-start-2"]
    turns = [m for n in (1, 2) for r in read_evaluation(out / f"warm-start-{n}").groups()[0] for m in r.messages]
    assert len(asked) == sum(message["role"] == "assistant" for message in turns)

    first, second = read_episodes(out / "episodes.jsonl")
    assert [first["task"], second["task"]] == TASKS
    prompted, plain = (read_evaluation(out / row) for row in ("few-shot", "model"))
    [[shown, *_]], [[usual, *_]] = prompted.groups(), plain.groups()
    assert format_call(calls_of(first["messages"][2])[0]) in shown.messages[0]["content"]
    assert second["messages"][1]["content"] not in shown.messages[0]["content"]
    assert usual.messages[0]["content"] == SYSTEM_PROMPT
    room = [e.conditions["agent.context_tokens"] - r.roles.count(0) for e, r in [(prompted, shown), (plain, usual)]]
    assert room[0] == room[1]

    asked.clear()
    assert pilot(*command, "--workspace=not a service") == lines and asked == []
    assert "warm_start.epochs (1 -> 2)" in pilot(*command, "--set=warm_start.epochs=2", code=2)
    run = lab.train(tmp_path / "run", f"train.start={rows['warm-start-1']['start']}", "train.steps=0", "eval.enabled=0")
    assert (
        distance(run.start, out / "warm-start-1" / "start") == 0 < distance(run.start, out / "warm-start-2" / "start")
    )


def test_an_episode_file_takes_the_teachers_place_and_must_be_long_enough(lab, pilot, tmp_path):
    given = ["--episodes", lab.s0.warm_start / "episodes.jsonl"]
    assert "are 2 episodes of data quality (E)" in pilot("--warm-starts", *given, code=2)
    assert not (tmp_path / "pilot").exists()
    lines = pilot(*BRIEF, "--set=warm_start.per_family=1", "--few-shot", *given)
    assert [row["row"] for row in lines[-1]["rows"]] == ["warm-start-1", "few-shot"]
    assert not (tmp_path / "pilot" / "episodes.jsonl").exists()


def test_train_stops_on_a_model_with_no_signal_and_goes_on_when_told_to(lab, tmp_path):
    """One instance is sure of nothing under the usual limit, so the limit is raised."""
    plan = ["train.steps=1", "agent.max_turns=1", "eval.samples=2", "guard.min_start_pass_at_1=0.9"]
    for _ in range(2):
        with pytest.raises(GuardStop, match=r"SFT checkpoint gives no signal.*cut off 100%"):
            lab.train(tmp_path, *plan)
        assert not (tmp_path / "rollouts").exists()
    run = lab.train(tmp_path, *plan, "guard.rules.no_signal=warn")
    assert [found.level for found in read_findings(run) if found.rule == "no_signal"] == ["stop", "stop", "warn"]
    assert len(run.read_metrics()) == 1 and "no_signal" in run.report.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "There is no folder absent"),
        (["."], "holds no model"),
        (["anthropic:claude"], "cannot be trained"),
        (["--warm-starts=10,0"], "pilot.warm_starts"),
        (["--per-family=0"], "eval.per_family"),
        (["--episodes=absent.jsonl"], "absent.jsonl"),
        (["--out=."], "holds no pilot"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").touch()
    assert main(["pilot", *arguments]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), message in err) == ("", 1, True), err
    assert [entry.name for entry in tmp_path.iterdir()] == ["notes.txt"]


CALL = Call("run_sql", {"query": "SELECT 1"})
EPISODE = [*opening_messages("Count."), assistant_message("", [CALL]), tool_message("1"), assistant_message("One.", [])]

JSON_CALLS = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


def test_demonstrations_are_in_the_models_own_call_format(tmp_path):
    AutoConfig.from_pretrained(SMOLLM).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(SMOLLM, chat_template=JSON_CALLS).save_pretrained(tmp_path)
    prompt, _ = few_shot_prompt(tmp_path, [EPISODE], 1000)
    assert '<tool_call>{"name": "run_sql", "arguments": {"query": "SELECT 1"}}</tool_call>' in prompt


def test_demonstrations_that_the_model_cannot_read_are_refused_before_any_evaluation(lab, pilot, tmp_path):
    assert "reads only 4096" in pilot(lab.s0.start, "--few-shot", "--set=agent.context_tokens=4096", code=2)
    assert not list(tmp_path.glob("pilot/*/evals"))
    _, context = few_shot_prompt(lab.s0.start, [EPISODE], 100)
    with pytest.raises(UserError, match=rf"reads only 4096\. Lower agent\.context_tokens to {4096 - (context - 100)},"):
        few_shot_prompt(lab.s0.start, [EPISODE], 4096)
