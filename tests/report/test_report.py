import json
import math
import random
import subprocess
import sys

import pytest
from compared_runs import finished_run, played, store_evaluation
from rollouts import rollout
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from written_runs import KINDS, TOKENIZER, WrittenRun, episode, healthy_groups, held_rollouts, page_data, usage

from delta_world.cli.main import main
from delta_world.core.formats import write_record, write_rollouts
from delta_world.core.resume import locked
from delta_world.core.run_folder import RunFolder
from delta_world.monitoring.findings import Finding, append_finding
from delta_world.report import rollouts, runs, write_report
from delta_world.report.rollouts import TokenText

STEP_1 = "rollouts/step-000001.jsonl.gz"


@pytest.fixture
def run(tmp_path):
    return WrittenRun(tmp_path / "run", "train.steps=4")


def page(folder):
    write_report(folder)
    return folder.report.read_text(encoding="utf-8")


def charts(folder):
    write_report(folder)
    return {chart["title"]: chart for panel in page_data(folder.report)["panels"] for chart in panel["charts"]}


def noisy(draw, kind, reward=0.0, **fields):
    """A rollout that takes about 2 kB however it is compressed."""
    return episode(reward, kind, result=draw.randbytes(1500).hex(), answer=draw.randbytes(200).hex(), **fields)


def test_every_chart_has_lines_and_they_are_the_metrics(run):
    run.step(healthy_groups())
    run.step([[episode(0.0, gaps=[55]), episode(1.0), episode(0.0), episode(0.0), episode(0.0)]])
    drawn = charts(run.folder)
    assert [chart for chart in drawn.values() if not chart["plots"] and "ranges" not in chart] == []
    assert drawn["Reward"]["plots"][0]["lines"][0]["points"] == [[1, 0.5], [2, 0.25]]
    [[_, healthy], [_, worst]] = drawn["Worst sequence's probability ratio"]["plots"][0]["lines"][0]["points"]
    assert (healthy, worst) == (1, pytest.approx(math.exp(55) / 13, rel=1e-5))


def test_it_is_written_on_the_base_install(run):
    absent = "import sys; sys.modules.update(torch=None, transformers=None, tokenizers=None)"
    code = f"{absent}; from delta_world.cli.main import main; sys.exit(main())"
    assert subprocess.run([sys.executable, "-c", code, "report", run.folder.path]).returncode == 0
    text = run.folder.report.read_text(encoding="utf-8")
    assert "holds all 12 rollouts" in text
    assert "shown as squares" in text


def test_a_refresh_reads_only_what_is_new(run, monkeypatch):
    run.step(healthy_groups())
    write_report(run.folder)
    read, real = [], rollouts.read_rollout_groups
    monkeypatch.setattr(rollouts, "read_rollout_groups", lambda path: read.append(path) or real(path))
    run.step(healthy_groups())
    assert "holds all 36 rollouts" in page(run.folder)
    assert read == [run.folder.rollouts(2)]
    write_rollouts(run.folder.rollouts(1), [[episode(1.0)]])  # As a resumed run does.
    assert "holds all 25 rollouts" in page(run.folder)


def test_a_sample_is_bounded_and_keeps_what_matters(run, monkeypatch):
    monkeypatch.setattr(runs, "_SAMPLE_BYTES", 120_000)  # 20 kB for each of 4 steps and 2 evaluations.
    draw = random.Random(0)
    rare = [noisy(draw, "merge", 1.0), noisy(draw, "added"), noisy(draw, "added", gaps=[30])]
    run.step([[noisy(draw, "delete") for _ in range(100)], rare])
    append_finding(run.folder, Finding("habit_drift", "warn", 1, "Seen.", "Try.", file=STEP_1, lines=(50, 51)))
    text, held = page(run.folder), held_rollouts(run.folder.report, STEP_1)
    assert {50, 51, 101, 102, 103} <= held.keys()
    assert not any(row.get("clipped") for row in held.values())
    assert f"holds a sample: {len(held) + 12} of 115 rollouts" in text
    assert len(page_data(run.folder.report)["files"][1]["transcripts"]) * 3 / 4 < 23_000


def test_a_flood_of_corrupted_rollouts_is_clipped_to_where_each_turned(run, monkeypatch):
    monkeypatch.setattr(runs, "_SAMPLE_BYTES", 12_000)
    draw = random.Random(0)
    run.step([[noisy(draw, kind, gaps=[0] * 200 + [30]) for _ in range(10)] for kind in KINDS])
    write_report(run.folder)
    held = held_rollouts(run.folder.report, STEP_1)
    assert len(held) == 30
    assert "clipped" not in held[1]
    result, turn = held[30]["blocks"]
    assert (held[30]["clipped"], len(result["text"]), turn["turn"], len(turn["tokens"])) == (True, 300, 2, 120)
    assert turn["gaps"][60] == -30_000


def test_a_long_run_samples_only_some_steps(tmp_path):
    run = WrittenRun(tmp_path, "train.steps=400")
    for gaps in ([], [30], []):
        run.step([*healthy_groups(), [episode(0.0, gaps=gaps)]])
    write_report(run.folder)
    assert [file["held"] for file in page_data(run.folder.report)["files"]] == [12, 13, 1, 13]


def test_metrics_that_are_missing_or_not_finite_do_not_break_it(run):
    assert "0 of 4" in page(run.folder)
    run.step([[rollout(None, "", trainer_logprobs=[])]])
    run.step([[episode(0.0, gaps=[math.nan, math.inf, 1e308])]])
    assert charts(run.folder)["Corrupted rollouts"]["plots"][0]["lines"][0]["points"] == [[1, 0], [2, 1]]
    assert held_rollouts(run.folder.report, STEP_1)[1]["outcome"] == "environment error"


def test_a_damaged_file_costs_only_its_rollouts(run):
    run.step(healthy_groups())
    run.folder.rollouts(1).write_bytes(run.folder.rollouts(1).read_bytes()[:-20])
    (run.folder.start / "tokenizer.json").write_text("{")
    text = page(run.folder)
    assert f"damaged and left out: {STEP_1}" in text
    assert "shown as squares" in text


def test_a_run_that_stored_no_state_is_judged_by_its_lock_its_stops_and_its_summary(run):
    write_record(run.folder.usage, {"spent_s": 1.0})
    run.step(healthy_groups())
    with locked(run.folder.path):
        assert "running, after step 1" in page(run.folder)
    assert "ended early, after step 1" in page(run.folder)
    run.step([[episode(0.0, gaps=[30]), episode(1.0)]])
    assert "stopped by the guard at step 2" in page(run.folder)
    run.step(healthy_groups())
    assert "stop, since resumed" in page(run.folder)
    write_record(run.folder.summary, {"steps": 3})
    assert ">finished<" in page(run.folder)


def test_a_stop_is_past_as_soon_as_the_run_is_resumed(run):
    run.step([[episode(0.0, gaps=[30]), episode(1.0)]])
    usage(run.folder, "training")
    with locked(run.folder.path):
        assert "stop, since resumed" in page(run.folder)


@pytest.mark.parametrize(
    ("rule", "holds"), [("no_signal", True), ("first_step", True), ("a_removed_rule", True), ("stall", False)]
)
def test_a_warning_is_cleared_only_by_what_later_steps_can_show(run, rule, holds):
    append_finding(run.folder, Finding(rule, "warn", 0, "Seen.", "Try."))
    run.step(healthy_groups())
    write_report(run.folder)
    assert [finding["holds"] for finding in page_data(run.folder.report)["findings"]] == [holds]


def test_a_warning_about_a_family_is_cleared_only_by_a_step_that_plays_it(run):
    run.step(healthy_groups())
    append_finding(run.folder, Finding("lost_family", "warn", 1, "Seen.", "Try.", "C", STEP_1, (11,)))
    run.step(healthy_groups()[:2])
    assert "no longer holds" not in page(run.folder)
    run.step(healthy_groups())
    assert "no longer holds" in page(run.folder)


def test_a_gain_is_not_paired_across_versions_of_the_tasks(tmp_path):
    folder = RunFolder(finished_run(tmp_path))
    assert "+0.400" in page(folder)
    start = folder.read_evaluations()[0]
    write_record(folder.evaluation(0), start | {"conditions": start["conditions"] | {"tasks_version": 1}})
    assert "+0.400" not in page(folder)


@pytest.mark.parametrize(("rate", "holds"), [(0.1, True), (0.9, False)])
def test_a_warning_about_an_evaluation_is_held_against_the_latest(tmp_path, rate, holds):
    folder = RunFolder(finished_run(tmp_path, rates={"A": rate}))
    write_rollouts(folder.rollouts(2), played({"A": rate}))
    append_finding(folder, Finding("no_gain", "warn", 1, "Seen.", "Try."))
    write_report(folder)
    assert [finding["holds"] for finding in page_data(folder.report)["findings"]] == [holds]


def test_our_own_reply_is_not_shown_as_a_tools(run):
    replies = [{"role": "tool", "content": text} for text in ("", "Malformed.", "1 row")]
    run.step([[rollout(0.0, "PAFFHFOF", messages=[{"role": "assistant", "content": ""}, *replies])]])
    write_report(run.folder)
    blocks = held_rollouts(run.folder.report, STEP_1)[1]["blocks"]
    assert [block["role"] for block in blocks] == ["assistant", "tool", "harness", "tool"]


def test_a_character_of_several_tokens_goes_to_the_last():
    pieces = TokenText(TOKENIZER).pieces
    assert pieces(TOKENIZER.encode("aп→").ids) == ["a", "", "п", "", "", "→"]
    assert pieces([*TOKENIZER.encode("п").ids[:1]]) == pieces([10**6]) == ["\ufffd"]


def test_a_sentencepiece_token_keeps_its_space():
    tokenizer = Tokenizer(models.WordLevel({"▁a": 0, "▁table": 1, "s": 2}))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    assert TokenText(tokenizer).pieces([1, 2]) == [" table", "s"]


def test_the_command_writes_one_run_to_its_folder_and_several_to_the_current_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for arm in ("grpo", "grpo-kl"):
        WrittenRun(tmp_path / arm / "seed1", f"arm={arm}")
    assert main(["report", "grpo/seed1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"report": "grpo/seed1/report.html"}
    assert main(["report", "grpo/seed1", "grpo-kl/seed1", "grpo/seed1/"]) == 0
    assert page_data(tmp_path / "report.html")["runs"] == ["grpo/seed1", "grpo-kl/seed1"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "does not exist"),
        (["."], "The runs in it are: run"),
        (["run/settings.json"], "it is a file"),
        (["run", "--out", "run/settings.json"], "not an HTML file"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(run, tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    assert main(["report", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_the_command_shows_evaluations_and_leaves_a_runs_own_report_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = finished_run(tmp_path / "run")
    assert main(["report", "run/start", "run/model"]) == 0
    assert page_data(tmp_path / "report.html")["runs"] == [f"{run}, step 0", f"{run}, step 2"]

    assert main(["report", "run", "--split", "test-id"]) == 2
    assert "Make one with `delta-world eval run --split test-id`" in capsys.readouterr().err
    store_evaluation(run, played({"A": 0.75}, "test-id", 4))
    (run / "evals" / "test-id" / "step-000002.jsonl.gz").unlink()
    assert main(["report", "run", "--split", "test-id"]) == 0
    text = (run / "evaluation.html").read_text()
    assert "0.750" in text and "has no transcripts here" in text and not (run / "report.html").exists()
