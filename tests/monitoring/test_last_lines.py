"""What a run prints of its evaluations, and when it has finished."""

import shlex

import pytest
from rollouts import rollout

from delta_world.core.formats import write_rollouts
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.training import lines

BEFORE, AFTER = {"A": 0.2, "B": 0.6, "E": 0.5}, {"A": 0.9, "B": 0.0, "E": 0.55}
RESULT = {
    "arm": "grpo",
    "steps": 3,
    "start_pass_at_1": 1.3 / 3,
    "start_by_family": BEFORE,
    "final_pass_at_1": 1.45 / 3,
    "final_by_family": AFTER,
}


@pytest.fixture
def run(tmp_path):
    folder = RunFolder(tmp_path / "my run")
    folder.model.mkdir(parents=True)
    for step, rates in {0: BEFORE, 3: AFTER}.items():
        groups = [[rollout(float(n < 20 * rates[f]), task=f"dev/{f}/{n}")] * 4 for f in rates for n in range(20)]
        write_rollouts(folder.evaluation_rollouts(step), groups)
    return folder


def test_the_last_lines_name_what_got_better_and_worse_and_the_next_command(run):
    text = lines.summary(RESULT, run)
    print(text)
    heading, *rows, _, _, following = (" ".join(line.split()) for line in text.splitlines())
    assert heading == "Finished 3 steps of grpo: pass@1 on dev went from 0.433 to 0.483."
    assert [row.partition(" (95% interval ")[0] for row in rows] == [
        "time travel (A) 0.200 -> 0.900 better +0.700",
        "merge job (B) 0.600 -> 0.000 WORSE -0.600",
        "data quality (E) 0.500 -> 0.550 within noise +0.050",
        "all 0.433 -> 0.483 within noise +0.050",
    ]
    assert shlex.split(following.partition(": ")[2]) == ["delta-world", "eval", str(run.path), "--split", "test-id"]


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:99])])
def test_without_the_rollouts_nothing_is_called_better_or_worse(run, spoil):
    spoil(run.evaluation_rollouts(0))
    text = lines.summary(RESULT, run)
    assert text.count("noise unknown") == 4 and "0.600 -> 0.000" in text


def test_the_next_command_fits_what_the_run_made(run):
    assert lines.summary({**RESULT, "steps": 0}, run).endswith(f"--out '{run.path}' --steps 10")
    unscored = {**RESULT, "start_pass_at_1": None, "final_pass_at_1": None}
    assert lines.summary(unscored, run).endswith(f"delta-world eval '{run.path}'")
    run.model.rmdir()
    assert lines.summary(RESULT, run).endswith("train.save=true")


def test_the_recipe_and_an_evaluation_name_each_family():
    assert "time travel (A), merge job (B)" in lines.recipe(Settings(), gpus=0)
    metrics = {"step": 3, "split": "dev", "episodes": 8, "environment_errors": 0, "eval_s": 1, "pass_at_1": 0.25}
    families = {"A": {"pass_at_1": 0.5}, "B": {"pass_at_1": None}}
    assert lines.evaluation({**metrics, "families": families}).splitlines()[1:] == [
        "  time travel (A)  0.500",
        "  merge job (B)    -",
        "  all              0.250",
    ]
