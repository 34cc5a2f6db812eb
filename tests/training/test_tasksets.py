"""Which task sets each command takes, what follows from them, and what was stored before there were any."""

import json
from pathlib import Path

import pytest
from compared_runs import finished_run, played, store_evaluation, store_world_model

from delta_world.cli.main import build_parser, main
from delta_world.cli.model_settings import model_settings_from
from delta_world.cli.options import settings_from
from delta_world.cluster.volume import take_turn
from delta_world.core.errors import UserError
from delta_world.core.formats import write_log, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import claim, rewind
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.environment import families_of
from delta_world.evaluation.compare import compare
from delta_world.evaluation.world_model import BUILT_IN, episodes_for
from delta_world.preflight.diagnose.folder import DiagnosisFolder
from delta_world.rollout.episode_files import episode_record
from delta_world.rollout.messages import assistant_message, opening_messages
from delta_world.tasks import FAMILIES, TASKSETS, kind_name, kind_of, kinds_named
from delta_world.training.checks import check_settings
from delta_world.training.sft.dataset import choose_episodes
from delta_world.training.sft.teach import solver_tasks
from delta_world.workflows.pilot.folder import claim_pilot, recipe_of

STUDY, OPERATIONS = (list(TASKSETS[name]) for name in ("study", "operations"))
NEW = OPERATIONS[0]
H200_OF_THE_STUDY = load_settings("h200", overrides=["tasksets=study", "train.task_sampling=uniform"])


def resolved(line):
    arguments = build_parser().parse_args(line.split())
    if line.startswith("eval"):
        return model_settings_from(arguments, arguments.target, [])
    return settings_from(arguments, resumes=getattr(arguments, "out", None))


def released_run(path):
    """As the `h200` preset stored it before there were task sets."""
    write_record(
        path / "settings.json",
        H200_OF_THE_STUDY.model_dump(mode="json", exclude={"tasksets": True, "train": {"task_sampling"}}),
    )
    return RunFolder(path)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["train", "teach", "sft", "study", "doctor", "diagnose", "solve"])
@pytest.mark.parametrize(
    ("options", "families"),
    [
        ("", STUDY),
        ("--preset h200", STUDY + OPERATIONS),
        ("--preset pretrained --taskset study", STUDY),
        ("--taskset operations", OPERATIONS),
        ("--taskset operations --taskset study --taskset study", STUDY + OPERATIONS),
        (f"--set train.families={NEW},B", ["B", NEW]),
    ],
)
def test_a_commands_families(command, options, families):
    assert families_of(resolved(f"{command} {options} {'' if command == 'solve' else '--out new'}")) == families


def test_sizes_follow_the_task_sets_unless_they_are_set():
    def sizes(*overrides):
        settings = load_settings("h200", overrides=overrides)
        return settings.agent.max_turns, settings.eval.per_family

    assert sizes() == (24, 12)
    assert sizes("tasksets=study") == (16, 40)
    assert sizes("agent.max_turns=16", "eval.per_family=40") == (16, 40)
    assert sizes(f"train.families={NEW}") == (24, 40)


@pytest.mark.parametrize("options", ["--preset h200", "--preset h200 --config old/settings.json"])
def test_the_same_command_resumes_a_released_run_of_a_gpu_preset_again_and_again(options):
    folder = released_run(Path("old"))
    for _ in range(2):
        settings = resolved(f"train {options} --out old")
        assert settings == H200_OF_THE_STUDY
        with claim(folder.path, settings):
            assert rewind(folder, settings) == {}
    assert resolved("train --preset h200 --config old/settings.json --out new") == H200_OF_THE_STUDY


def test_a_released_run_is_not_resumed_on_other_tasks():
    settings = resolved("train --preset h200 --taskset operations --out old")
    with pytest.raises(UserError, match=r'tasksets \(\["study"\] -> \["operations"\]\)'):
        claim(released_run(Path("old")).path, settings).__enter__()


def test_a_released_study_pilot_and_diagnosis_keep_to_the_study():
    released_run(Path("study/start"))
    recipe = {key: value for key, value in recipe_of(H200_OF_THE_STUDY).items() if key != "tasksets"}
    write_record(Path("pilot/pilot.json"), {"recipe": recipe})
    write_record(Path("diagnose/diagnosis.json"), {"settings": recipe, "rows": {}})
    for command in ("study", "pilot", "diagnose"):
        assert resolved(f"{command} --preset h200 --out {command}").tasksets == ("study",)
    assert resolved("study --preset h200 --out study") == H200_OF_THE_STUDY
    for checkpoint in ("pilot/warm-start-25/start", "diagnose/s0/start"):
        Path(checkpoint).mkdir(parents=True)
    with pytest.raises(UserError, match="tasksets"):
        claim_pilot(Path("pilot"), recipe_of(load_settings("h200"))).__enter__()
    with pytest.raises(UserError, match="tasksets"):
        DiagnosisFolder(Path("diagnose")).begin(load_settings("h200"), [])


def test_a_released_runs_sft_checkpoint_is_reused_only_for_the_study(tmp_path):
    released_run(tmp_path / "old").start.mkdir()
    with take_turn(tmp_path / "same", H200_OF_THE_STUDY) as start:
        assert start == tmp_path / "old"
    with take_turn(tmp_path / "both", load_settings("h200")) as start:
        assert start is None


def test_eval_takes_a_runs_own_families_and_their_world_model_episodes_unless_told():
    released_run(Path("old"))
    finished_run(Path("three"))
    for line, families, episodes in [
        ("old", STUDY, "study"),
        ("old --preset h200", STUDY, "study"),
        ("three", ["A", "C", "E"], "study"),
        ("three --taskset operations", OPERATIONS, "operations"),
        ("old --taskset study --taskset operations", STUDY + OPERATIONS, "operations"),
    ]:
        settings = resolved(f"eval {line}")
        assert (families_of(settings), episodes_for(settings)) == (families, BUILT_IN[episodes]), line


def test_world_model_scores_of_two_task_sets_are_not_compared_until_they_are_of_one():
    runs = [finished_run(Path("study"), "grpo", 1, {"A": 0.5}), finished_run(Path("both"), "grpo", 2, {"A": 1, NEW: 1})]
    for run in runs:
        store_evaluation(run, played({"A": 0.5}))
        store_world_model(run, 1.0, digest=run.name)
    with pytest.raises(UserError, match="different sets of episodes") as refused:
        compare(runs, "dev", None)
    commands = [line.removeprefix("  delta-world ") for line in str(refused.value).splitlines()[1:]]
    assert [episodes_for(resolved(command)) for command in commands] == [BUILT_IN["study"]] * 2
    assert "--taskset study --family A" in commands[1]


@pytest.mark.parametrize(
    "line",
    [
        "train --taskset operations --out new",
        f"train --set train.families=A,{NEW} --dry-run",
        f"train --set train.tasks=train/{NEW}/0 --out new",
        "train --preset pretrained --start TINY --out new",
        "study --taskset operations --out new",
        "pilot --taskset operations --out new",
        "pilot TINY --taskset operations --out new",
        "sft a.jsonl --taskset operations --out new",
        "doctor --taskset operations",
        "diagnose --taskset operations --out new",
        f"eval TINY --family {NEW} --out new",
    ],
)
def test_the_tiny_model_is_refused_the_operations_at_once(lab, capsys, line):
    assert main(line.replace("TINY", str(lab.s0.path)).split()) == 2
    assert "Use --taskset study, or a pretrained model" in capsys.readouterr().err
    assert not Path("new").exists()


def test_every_kind_has_a_name_that_means_it_alone():
    for letter, family in FAMILIES.items():
        for kind in family.kinds:
            assert kinds_named(kind_name(letter, kind)) == kinds_named(f"{letter}/{kind}") == [(letter, kind)]


def test_a_kind_is_left_out_of_one_family_or_of_all():
    def taught(names):
        check_settings(settings := load_settings("h200", overrides=[f"warm_start.left_out_kinds={names}"]))
        return {(task.split("/")[1], kind_of(task)) for task in solver_tasks(settings)}

    every = taught("")
    assert every - taught(f"{NEW}/combined,C/added,top") == {(NEW, "combined"), ("C", "added"), ("E", "top")}
    assert every - taught("combined") == {(family, kind) for family, kind in every if kind == "combined"}
    with pytest.raises(UserError, match=f"the kinds are {NEW}/"):
        taught(f"{NEW}/widened")


def test_sft_says_so_when_it_leaves_out_another_task_sets_episodes(capsys):
    tasks = ["train/A/0", f"train/{NEW}/0"]
    said = [assistant_message("Done.", [])]
    write_log(
        file := Path("a.jsonl"), [episode_record(task, "solver", opening_messages(task) + said) for task in tasks]
    )
    assert [episode["task"] for episode in choose_episodes([file], None, load_settings("pretrained"))] == tasks
    assert len(choose_episodes([file], None, load_settings(), Progress(as_json=True))) == 1
    assert json.loads(capsys.readouterr().out)["reasons"] == {"of a task set that --taskset does not name": 1}
