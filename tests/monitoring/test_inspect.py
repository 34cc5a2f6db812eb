import bz2
import gzip
import json
import lzma
import math
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pyarrow
import pytest
from dumps import GARBAGE, nemo_line
from rollouts import rollout

from delta_world.cli.main import main
from delta_world.core.formats import write_rollouts
from delta_world.core.run_folder import RunFolder
from delta_world.monitoring.dumps import inspect_dump

STORED = Path(__file__).parents[1] / "recorded_run"


def text_of(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


DUMP = text_of(nemo_line(), nemo_line({10: 55, 11: 35}), nemo_line({4: 0.5}))


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


def not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def dump(tmp_path):
    def write(content, name="train_data_step1.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def inspect(capsys):
    def run(*paths):
        assert main(["inspect", *map(str, paths), "--json"]) == 0
        return [json.loads(line, parse_constant=not_json) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def user_error(capsys):
    def run(*paths):
        assert main(["inspect", *map(str, paths), "--json"]) == 2
        [message] = capsys.readouterr().err.splitlines()
        return message

    return run


def test_the_metrics_follow_nemo_rl(dump, inspect):
    [result] = inspect(dump(DUMP))
    assert (result["rollouts"], result["corrupted"], result["max_logprob_gap"]) == (3, 1, 55)
    assert result["gen_kl_error"] == pytest.approx(sum(math.exp(d) - 1 - d for d in (-55, -35, -0.5)) / 45)
    assert result["max_seq_mult_prob_error"] == pytest.approx((math.exp(55) + math.exp(35) + 13) / 15)


def test_it_shows_where_a_rollout_turned(dump, inspect, capsys):
    [result] = inspect(dump(DUMP))
    assert result["corrupted_rollouts"] == [
        {
            "line": 2,
            "task": None,
            "reward": 0,
            "position": 10,
            "turn": 2,
            "tokens_into_turn": 0,
            "after_tool_result": True,
            "sampler_logprob": -0.75,
            "trainer_logprob": -55.75,
            "bad_tokens": 2,
            "max_logprob_gap": 55,
            "before": "rows=1 ok",
            "text": GARBAGE,
        }
    ]
    assert main(["inspect", str(dump(DUMP))]) == 0
    shown = capsys.readouterr().out
    assert "3 rollouts, 1 corrupted (33.3%), 1 right after a tool result" in shown
    assert "line 2: turned at token 10, 0 tokens into turn 2, right after a tool result" in shown
    assert GARBAGE in shown


@pytest.mark.parametrize(
    ("gaps", "onsets"),
    [
        ({3: 11}, [(1, 0, False)]),
        ({17: -11}, [(2, 7, True)]),
        ({18: 11}, [(2, 8, False)]),
        ({10: 10}, []),
        ({1: 99, 7: 99, 25: 99}, []),
    ],
    ids=["first turn", "trainer above sampler", "deep in a turn", "exactly ten nats", "tokens not sampled"],
)
def test_only_the_start_of_a_later_turn_is_right_after_a_tool_result(dump, inspect, gaps, onsets):
    [result] = inspect(dump(text_of(nemo_line(gaps))))
    assert [(r["turn"], r["tokens_into_turn"], r["after_tool_result"]) for r in result["corrupted_rollouts"]] == onsets
    assert result["corrupted"] == len(onsets)


def test_our_own_dumps_tell_a_tool_from_the_harness(tmp_path, inspect):
    scores = {"trainer_logprobs": [0, 0, 0, -30.0, 0, -40.0]}
    turns = [{"role": role, "content": role[0]} for role in ("user", "assistant", "tool", "assistant")]
    lost = rollout(None, "", trainer_logprobs=[])
    group = [rollout(0, "PAFOFA", messages=turns, **scores), rollout(0, "PAFHFA", **scores), rollout(1), lost]
    write_rollouts(RunFolder(tmp_path).rollouts(1), [group])
    [result] = inspect(tmp_path)
    assert [result[key] for key in ("rollouts", "scored", "corrupted", "corrupted_after_tool_result")] == [4, 3, 2, 1]
    first = result["corrupted_rollouts"][0]
    assert (first["task"], first["position"], first["before"], first["text"]) == ("train/A/0", 5, "t", "a")


def test_a_stored_run_gives_the_gaps_of_its_metrics(inspect):
    results, metrics = inspect(STORED), RunFolder(STORED).read_metrics()
    assert [(r["rollouts"], r["max_logprob_gap"]) for r in results] == [
        (line["episodes"], line["max_logprob_gap"]) for line in metrics
    ]


def test_a_log_folder_is_read_in_order_of_step(dump, inspect, tmp_path):
    paths = [dump(DUMP, f"exp_001/train_data_step{step}.jsonl") for step in (2, 9, 10)]
    dump("{}", "exp_001/val_data_step0.jsonl")
    assert [result["file"] for result in inspect(tmp_path)] == list(map(str, paths))


@pytest.mark.parametrize("gap", [1e3, 1e308, -1e308, math.inf, math.nan])
def test_any_gap_gives_valid_json(dump, inspect, gap):
    [result] = inspect(dump(text_of(nemo_line({10: gap, 11: gap}, rewards=math.nan))))
    assert result["corrupted"] == 1
    assert result["max_seq_mult_prob_error"] > 1e200


def test_a_rollout_that_nemo_rl_masked_still_counts(dump, inspect):
    [result] = inspect(dump(text_of(nemo_line({10: 50}, sample_loss_mask=0.0), nemo_line())))
    assert (result["corrupted"], result["masked"]) == (1, 1)


def test_placeholder_scores_are_not_compared(dump, inspect):
    [result] = inspect(dump(text_of(nemo_line(prev_logprobs=[0.0] * 28, generation_logprobs=[-12.0] * 28))))
    assert (result["rollouts"], result["scored"], result["corrupted"], result["gen_kl_error"]) == (1, 0, 0, None)


COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd}
SAVED = {
    **{suffix: (suffix, compress) for suffix, compress in COMPRESSORS.items()},
    "zstd in two frames": (".zst", lambda content: zstd(content[:900]) + zstd(content[900:])),
    "byte-order marks": ("", lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\n\xef\xbb\xbf")),
    "crlf": ("", lambda content: content.replace(b"\n", b"\r\n")),
    "blank lines at the end": ("", lambda content: content + b"\n \t\r\n"),
    "no last line break": ("", bytes.rstrip),
}


@pytest.mark.parametrize(("suffix", "save"), SAVED.values(), ids=SAVED)
def test_how_a_file_was_saved_makes_no_difference(dump, inspect, suffix, save):
    plain, saved = inspect(dump(DUMP), dump(save(DUMP.encode()), f"saved.jsonl{suffix}"))
    assert saved == {**plain, "file": saved["file"]}


@pytest.mark.parametrize("save", [*COMPRESSORS.values(), lambda content: content.decode().encode("utf-16")])
def test_another_encoding_or_a_missing_suffix_is_named(dump, user_error, save):
    message = user_error(dump(save(DUMP.encode())))
    assert "is not UTF-8 text" in message and "its suffix: .gz, .bz2, .xz, .zst" in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps(nemo_line())[:200], "not valid JSON"),
        ("[1, 2]", "not a JSON object"),
        ('{"loss": 1}', "no `generation_logprobs`"),
        (json.dumps(nemo_line(generation_logprobs=None)), "train_data_step"),
        (json.dumps(nemo_line(token_loss_mask=None)), "from version 0.6"),
        (json.dumps(nemo_line(prev_logprobs=[0.0, -1.0])), "`prev_logprobs` 2"),
        (json.dumps(nemo_line(prev_logprobs=["high"] * 28)), "`prev_logprobs` is not a list of numbers"),
        (json.dumps(nemo_line(input_lengths=99)), "`input_lengths` is 99"),
        ('{"format": 99}', "format 99"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_line_is_named_by_its_number(dump, user_error, line, cause):
    message = user_error(dump(f"{DUMP}\n{line}\n{DUMP}"))
    assert "train_data_step1.jsonl, line 5" in message
    assert cause in message


@pytest.mark.parametrize(("suffix", "compress"), COMPRESSORS.items())
def test_a_file_that_was_cut_off_or_is_not_what_its_suffix_says_is_refused(dump, user_error, suffix, compress):
    for content in (compress(DUMP.encode())[:-5], DUMP):
        assert f"the {suffix} data is damaged or cut off" in user_error(dump(content, f"dump.jsonl{suffix}"))


def test_what_holds_no_rollouts_is_refused(dump, user_error, tmp_path):
    assert "holds no dumps" in user_error(tmp_path)
    assert "No such file" in user_error(tmp_path / "missing.jsonl")
    assert "is empty" in user_error(dump("\n"))


def test_a_bad_file_does_not_hide_the_others(dump, capsys):
    assert main(["inspect", str(dump("{", "a.jsonl")), str(dump(DUMP)), "--json"]) == 2
    out, err = capsys.readouterr()
    assert json.loads(out)["corrupted"] == 1
    assert "a.jsonl, line 1" in err


def test_memory_does_not_grow_with_the_file(dump):
    path = dump(text_of(nemo_line(padding=1000)) * 100)
    tracemalloc.start()
    assert inspect_dump(path)["rollouts"] == 100
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


def test_it_works_on_the_base_install_and_an_ascii_terminal(dump, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    code = "import sys; sys.modules.update(torch=None, transformers=None); from delta_world.cli.main import main"
    shown = subprocess.check_output([sys.executable, "-c", f"{code}; sys.exit(main())", "inspect", dump(DUMP)])
    assert ascii(GARBAGE) in shown.decode()


def our_line(turn, task="train/A/0"):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Count."}]}, {"role": "assistant", **turn}]
    return text_of({"format": 1, **vars(rollout(0, "PA", trainer_logprobs=[0, -50], messages=messages)), "task": task})


@pytest.mark.parametrize(
    ("turn", "text"),
    [
        ({"tool_calls": [{"function": {"name": "run_sql", "arguments": '{"query": "SELECT 1"}'}}]}, "SELECT 1"),
        ({"content": None, "function_call": {"name": "run_sql", "arguments": '{"query": "SELECT 1"}'}}, "SELECT 1"),
        ({"content": [{"type": "tool_use", "name": "run_sql", "input": {"query": "SELECT 1"}}]}, "SELECT 1"),
        ({"content": "", "tool_calls": [{"function": {"name": "run_sql", "arguments": '{"que E'}}]}, '{"que E'),
    ],
)
def test_a_call_is_shown_in_whichever_form_it_was_stored(dump, inspect, turn, text):
    [[bad]] = (result["corrupted_rollouts"] for result in inspect(dump(our_line(turn))))
    assert (bad["before"], bad["text"]) == ("Count.", f"run_sql: {text}")


def test_a_task_cannot_steer_the_terminal_or_forge_a_line(dump, capsys):
    assert main(["inspect", str(dump(our_line({"content": "x"}, "\x1b[2J\n0 corrupted")))]) == 0
    assert r"line 1 (\x1b[2J\n0 corrupted): turned" in capsys.readouterr().out
