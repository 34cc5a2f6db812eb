import json
import math
import shlex
import shutil
import subprocess
import sys

import pytest
from compared_runs import EVEN, as_first_released, finished_run, played, store_evaluation, store_world_model
from rollouts import rollout
from written_runs import page_data

from delta_world.cli.main import build_parser, main
from delta_world.core.errors import UserError
from delta_world.core.formats import read_record, write_record
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation.compare import compare
from delta_world.evaluation.compare.words import verdicts
from delta_world.report import write_report
from delta_world.tasks import VERSION


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """ECHO's whole lead is in family E, and the KL penalty changes nothing."""
    out = tmp_path_factory.mktemp("study")
    store_world_model(finished_run(out / "start", rates=dict.fromkeys(EVEN, 0.1), steps=0), 2.0)
    for seed, rate in enumerate([0.45, 0.5, 0.55]):
        for arm, (of_e, loss) in {"grpo": (0.1, 1.9), "echo-0.02": (0.9, 1.1), "grpo-kl": (0.1, 1.9)}.items():
            run = finished_run(out / f"{arm}-seed-{seed}", arm, seed, {"A": rate, "C": 0.5, "E": of_e})
            store_world_model(run, loss + seed / 100)
    return out


def names(comparison):
    return {arm.name: arm.seeds for arm in comparison.arms}


def refusal(*paths, **options):
    with pytest.raises(UserError) as caught:
        compare(paths, **options)
    return str(caught.value)


def test_a_study_is_its_arms_over_seeds_with_s0_first(study):
    comparison = compare([study])
    assert names(comparison) == {"S0": [1], "grpo": [0, 1, 2], "echo-0.02": [0, 1, 2], "grpo-kl": [0, 1, 2]}
    assert list(names(comparison))[:2] == ["S0", "grpo"] and comparison.notes == []
    assert [score["pass_at_1"] for score in comparison.scores] == pytest.approx([0.1, 1.1 / 3, 1.9 / 3, 1.1 / 3])
    assert comparison.scores[2]["world_model"]["predictable"]["value"] == pytest.approx(1.11)
    pairs = [(difference["arm"], difference["baseline"]) for difference in comparison.differences]
    assert pairs == [("echo-0.02", "grpo"), ("grpo-kl", "grpo"), ("grpo", "S0")]


def test_a_lead_that_rests_on_one_family_is_said_to(study):
    comparison = compare([study])
    echo, control, _ = comparison.differences
    assert echo["difference"] == pytest.approx(0.8 / 3) and echo["families"]["E"]["difference"] == pytest.approx(0.8)
    assert {family: own["within_noise"] for family, own in echo["without"].items()} == {"A": 0, "C": 0, "E": 1}
    assert echo["paired_by_seed"] and echo["training_noise_measured"] and control["within_noise"]
    ahead, level, _ = verdicts(comparison)
    assert "echo-0.02 is ahead of grpo" in ahead and "Without data quality (E), the difference is within noise" in ahead
    assert "world-model score of echo-0.02 is better" in ahead
    assert "between grpo-kl and grpo is within noise" in level


def test_the_baseline_is_named_by_its_arm_or_by_a_run(study):
    for baseline in ("echo-0.02", str(study / "echo-0.02-seed-1")):
        assert "grpo is behind echo-0.02" in " ".join(verdicts(compare([study], baseline=baseline)))
    assert {difference["baseline"] for difference in compare([study], baseline="S0").differences} == {"S0"}
    assert "'grpo-kl'" in refusal(study, baseline="ppo")


def test_one_seed_is_said_to_measure_no_training_noise(study):
    comparison = compare([study / "grpo-seed-0", study / "echo-0.02-seed-0"])
    assert not comparison.differences[0]["training_noise_measured"]
    assert verdicts(comparison)[0].endswith("Training noise is not measured.")
    assert "With one seed of grpo and echo-0.02" in comparison.notes[0]


def test_arms_with_other_seeds_are_paired_by_instance_alone(study):
    comparison = compare([*study.glob("grpo-seed-[01]"), *study.glob("echo-*")])
    assert not comparison.differences[0]["paired_by_seed"]
    assert "paired by instance alone" in " ".join(comparison.notes)


def test_a_run_may_be_held_against_its_own_s0(study):
    comparison = compare([study / "grpo-seed-1", study / "grpo-seed-1" / "start"])
    assert comparison.differences[0]["difference"] == pytest.approx(1.1 / 3 - 0.1)
    assert list(names(comparison)) == ["S0", "grpo"]


def test_only_settings_that_matter_set_runs_apart(tmp_path):
    finished_run(tmp_path / "a", "grpo", 1, EVEN, "guide.enabled=true")
    finished_run(tmp_path / "b", "grpo", 1)
    finished_run(tmp_path / "c", "grpo", 2, EVEN, "guide.weight=3", "engine.threads=2", "warm_start.epochs=1")
    older = RunFolder(finished_run(tmp_path / "d", "grpo", 3))
    write_record(older.settings, {key: value for key, value in read_record(older.settings).items() if key != "guide"})
    comparison = compare([tmp_path])
    assert names(comparison) == {"grpo (guide.enabled=false)": [1, 2, 3], "grpo (guide.enabled=true)": [1]}
    assert comparison.differences[0]["baseline"] == "grpo (guide.enabled=false)"


def test_one_seed_twice_is_never_two_seeds(tmp_path):
    first, repeat = finished_run(tmp_path / "first"), finished_run(tmp_path / "repeat")
    assert list(names(compare([first, repeat]))) == [f"grpo (folder={first})", f"grpo (folder={repeat})"]
    assert [name[:9] for name in names(compare([first, finished_run(tmp_path / "b", start="two")]))] == [
        "grpo (S0="
    ] * 2
    assert "given twice" in refusal(first, tmp_path / "repeat" / ".." / "first")
    assert "given twice" in refusal(tmp_path, first)
    assert "is a copy of" in refusal(first, shutil.copytree(first, tmp_path / "copy"))


def test_other_s0s_steps_and_settings_are_noted(tmp_path):
    finished_run(tmp_path / "a")
    finished_run(tmp_path / "b", "echo-0.02", 1, EVEN, "train.clip=0.1", steps=3, start="two")
    notes = " ".join(compare([tmp_path]).notes)
    assert "2 different SFT checkpoints" in notes and "steps: 2 for grpo and 3 for echo-0.02" in notes
    assert "train.clip: 0.2 for grpo and 0.1 for echo-0.02" in notes and "no world-model score" in notes


def test_a_run_that_has_only_s0_evaluated_is_not_taken_for_its_arm(tmp_path):
    finished_run(tmp_path / "a")
    begun = RunFolder(finished_run(tmp_path / "b", seed=2))
    begun.summary.unlink()
    begun.evaluation(2).unlink()
    comparison = compare([tmp_path])
    assert (
        names(comparison) == {"grpo": [1]} and f"{begun.path} has been evaluated only before RL" in comparison.notes[0]
    )
    assert "Let it finish" in refusal(begun.path)


@pytest.mark.parametrize(
    ("overrides", "groups", "seen", "fix"),
    [
        ([], {"per_family": 10}, "per_family=10", "--per-family 20"),
        ([], {"samples": 3}, "samples=3", "--samples 2"),
        (["agent.temperature=1"], {}, "agent.temperature=1.0", "--set agent.temperature=0.6"),
        (["agent.max_turns=3"], {}, "agent.max_turns=3", "--set agent.max_turns=7"),
        (
            ["train.families=A"],
            {"rates": {"A": 0.5}},
            'families=["time travel (A)"]',
            "--family A --family C --family E",
        ),
    ],
)
def test_runs_that_were_not_evaluated_alike_are_refused_with_the_fix(study, tmp_path, overrides, groups, seen, fix):
    odd = finished_run(tmp_path / "odd one", "grpo", 7, EVEN, *overrides, groups=played(**{"rates": EVEN, **groups}))
    reason, command = refusal(odd, *study.glob("grpo-seed-*")).splitlines()
    assert f"{odd} has {seen}" in reason and fix in command
    assert build_parser().parse_args(shlex.split(command)[1:]).target == str(odd)


def test_another_split_needs_eval_and_then_is_compared(tmp_path):
    first, second = finished_run(tmp_path / "a"), finished_run(tmp_path / "b", "echo-0.02")
    assert refusal(tmp_path, split="test-id").count("delta-world eval") == 2
    store_evaluation(first, played(EVEN, "test-id", 4))
    assert refusal(tmp_path, split="test-id").endswith(f"eval {second} --split test-id --per-family 4 --samples 2")
    store_evaluation(second, played(dict.fromkeys(EVEN, 1), "test-id", 4))
    assert compare([tmp_path], "test-id").differences[0]["difference"] == 0.5


@pytest.mark.parametrize("by_eval", [False, True], ids=["the loop's", "eval's"])
def test_versions_of_the_tasks_are_never_mixed(tmp_path, by_eval):
    runs = [finished_run(tmp_path / str(seed), seed=seed) for seed in (1, 2, 3)]
    for run in runs if by_eval else []:
        store_evaluation(run, played(EVEN))
    earlier = [as_first_released(run) for run in runs[:2]]
    reason, *commands = refusal(*runs).splitlines()
    assert f"{runs[0]} was evaluated on version 1 of the tasks and verifiers" in reason
    assert [shlex.split(command)[2] for command in commands] == list(map(str, earlier)), "though they are the most"

    comparison = compare(earlier)
    assert (comparison.conditions["tasks_version"], comparison.scores[0]["pass_at_1"]) == (1, 0.5)
    for run in earlier:
        store_evaluation(run, played(EVEN))
    assert compare(runs).conditions["tasks_version"] == VERSION


def test_world_model_scores_need_one_set_and_one_unit(tmp_path):
    first, second = finished_run(tmp_path / "a"), finished_run(tmp_path / "b", "echo-0.02")
    store_world_model(first, 2.0)
    assert compare([tmp_path]).differences[0]["world_model"] is None
    store_world_model(second, 0.5, digest="other")
    assert "different sets of episodes" in refusal(tmp_path)
    store_world_model(second, 0.5, tokens=20)
    scores = compare([tmp_path]).differences[0]["world_model"]
    assert (scores["unit"], scores["all"]["difference"]) == ("bits_per_byte", pytest.approx(-10 / 40 / math.log(2)))


def test_an_instance_that_one_run_lost_counts_for_no_arm(tmp_path):
    groups = played(EVEN)
    groups[0] = [rollout(None, task="dev/A/0", kind=groups[0][0].kind)] * 2
    finished_run(tmp_path / "a", groups=groups)
    finished_run(tmp_path / "b", "echo-0.02")
    comparison = compare([tmp_path])
    assert [score["pass_at_1"] for score in comparison.scores] == pytest.approx([29 / 59] * 2)
    assert "dev/A/0" in " ".join(comparison.notes)


def test_what_is_not_a_run_is_refused(study, tmp_path):
    assert "There is no folder" in refusal(tmp_path / "missing")
    assert "holds no runs" in refusal(tmp_path)
    assert "is a file" in refusal(study / "start" / "settings.json")
    assert "test-ood-hard" in refusal(study, split="hard")


def test_the_command_prints_only_json_and_needs_no_torch_or_spark(study):
    blocked = "sys.modules.update(torch=None, transformers=None, pyspark=None)"
    code = f"import sys; {blocked}; from delta_world.cli.main import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", code, "compare", study, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["event"] for line in lines] == ["arm"] * 4 + ["difference"] * 3 + ["report"]
    assert lines[-1]["report"] == str(study / "compare-dev.html")


def test_the_page_has_each_arms_mean_and_the_range_of_its_seeds(study, tmp_path, capsys):
    assert main(["compare", str(study), "--out", str(tmp_path)]) == 0
    assert "without data quality (E)" in capsys.readouterr().out
    data = page_data(tmp_path / "compare-dev.html")
    [line] = [line for line in data["panels"][0]["charts"][1]["plots"][0]["lines"] if line["name"] == "grpo"]
    assert (line["points"], line["band"]) == ([[0, 0.1], [2, 0.5]], [[0, 0.1, 0.1], [2, 0.45, 0.55]])


def test_the_command_leaves_other_files_alone(study, capsys):
    settings = study / "start" / "settings.json"
    assert main(["compare", str(study), "--out", str(settings)]) == 2
    assert "left alone" in capsys.readouterr().err and read_record(settings)["arm"] == "grpo"


def test_a_released_run_that_lost_the_rollouts_of_its_evaluation_needs_eval(tmp_path):
    RunFolder(as_first_released(finished_run(tmp_path))).evaluation_rollouts(2).unlink()
    assert refusal(tmp_path).endswith("--split dev")


def test_a_runs_own_report_shows_what_eval_stored_while_it_is_of_that_model(tmp_path):
    folder = RunFolder(finished_run(tmp_path / "run"))
    store_evaluation(folder.path, played(dict.fromkeys(EVEN, 0.75), "test-id", 4))
    store_world_model(folder.path, 1.234)
    write_report(folder)
    assert all(words in folder.report.read_text() for words in ("<h3>test-id,", "<td>0.750 [", "<td>1.234 ["))
    (folder.model / "model.safetensors").write_text("another")
    write_report(folder)
    assert 'id="evaluations"' not in folder.report.read_text()
    folder.result("test-id", 2).write_text("{")
    write_report(folder)
    assert 'id="evaluations"' not in folder.report.read_text()


def test_a_guided_runs_report_shows_a_kind_fall_to_nothing(tmp_path):
    guide = [{}, {"widened": {"strength": 0.5, "demonstrations": 4, "tasks": []}}, {}]
    folder = RunFolder(finished_run(tmp_path / "run", steps=3, guide=guide))
    write_report(folder)
    [line] = page_data(folder.report)["panels"][8]["charts"][0]["plots"][0]["lines"]
    assert (line["name"], line["points"]) == ("schema evolution (C): widened", [[1, 0], [2, 0.5], [3, 0]])
