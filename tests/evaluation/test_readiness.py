"""The verdict on a model, and what a run does with it. No model is needed."""

from itertools import product
from math import comb
from pathlib import Path
from shutil import unpack_archive
from statistics import fmean
from time import monotonic

import numpy as np
import pytest
from rollouts import rollout

from delta_world.core.errors import GuardStop
from delta_world.core.formats import write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.resume import rewind
from delta_world.core.rollout import Ending
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.readiness import judge, mixed_chances
from delta_world.evaluation.summary import summarize
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.findings import read_findings
from delta_world.monitoring.history import tally
from delta_world.monitoring.usage import Usage
from delta_world.tasks import kind_of
from delta_world.training.monitor import Monitor

STUDY = {0.05: "no signal", 0.24: "ready", 0.77: "little room left"}


def spread(rate, instances):
    """Successes of four samples, dealt to the instances in turn."""
    return [len(range(index, round(4 * rate * instances), instances)) for index in range(instances)]


def gathered(rate, instances):
    return [4 * (index < round(rate * instances)) for index in range(instances)]


def evaluation(counts, samples=4):
    """Families take turns."""
    tasks = [f"dev/{'ABCDE'[index % 5]}/{index // 5}" for index in range(len(counts))]
    return [
        [rollout(float(sample < passed), task=task, kind=kind_of(task)) for sample in range(samples)]
        for task, passed in zip(tasks, counts, strict=True)
    ]


def judged(counts, *overrides, samples=4):
    return judge([tally(group) for group in evaluation(counts, samples)], load_settings(overrides=overrides))


async def begin(path, groups, *overrides):
    """What a run does before step 1. It evaluates S0 unless it has. Gives the findings so far."""
    settings = load_settings(overrides=["sinks.prometheus_port=", *overrides])
    folder, progress = RunFolder(path), Progress()
    rewind(folder, settings)
    with open_exporters(settings, folder, progress) as sink:
        monitor = Monitor(settings, folder, progress, sink, Usage(folder, 0, 0, monotonic()))
        async with monitor.watching():
            if not folder.evaluation(0).exists():
                figures = {"step": 0, "split": "dev", **summarize(groups), "eval_s": 1}
                write_rollouts(folder.evaluation_rollouts(0), groups)
                write_record(folder.evaluation(0), figures)
                monitor.act_on(monitor.evaluation(figures, groups))
    return [(finding.rule, finding.level) for finding in read_findings(folder)]


@pytest.mark.parametrize(("rate", "instances", "shape"), list(product(STUDY, (200, 100), (spread, gathered))))
def test_the_studys_three_cases(rate, instances, shape):
    for size in (8, 16):
        readiness = judged(shape(rate, instances), f"train.rollouts={size}")
        assert (readiness.verdict, readiness.sure) == (STUDY[rate], True)
        assert readiness.overall.low < readiness.overall.pass_at_1 == pytest.approx(rate)
        assert f"{rate:.3f}" in readiness.reason


@pytest.mark.parametrize("shape", [spread, gathered])
async def test_a_run_stops_on_no_signal_goes_on_when_ready_and_warns_on_little_room(tmp_path, shape, capsys):
    with pytest.raises(GuardStop, match=r"\(no_signal\).*0\.050.*anyway, set guard\.rules\.no_signal=warn"):
        await begin(tmp_path / "weak", evaluation(shape(0.05, 100)))
    assert await begin(tmp_path / "ready", evaluation(shape(0.24, 100))) == []
    assert await begin(tmp_path / "strong", evaluation(shape(0.77, 100))) == [("little_room", "warn")]
    assert "The verdict on the SFT checkpoint: ready. Pass@1 on dev is 0.240" in capsys.readouterr().out


async def test_the_same_command_stops_again_until_it_is_told_to_go_on(tmp_path):
    groups = evaluation(spread(0.05, 100))
    assert await begin(tmp_path, groups, "train.steps=0") == [("no_signal", "warn")]
    for _ in range(2):
        with pytest.raises(GuardStop, match=r"stops here again\.$"):
            await begin(tmp_path, groups)
    with pytest.raises(GuardStop, match=r"Run helm upgrade\.$"):
        await begin(tmp_path, groups, "guard.resume_hint=Run helm upgrade.")
    found = await begin(tmp_path, groups, "guard.rules.no_signal=warn")
    assert [level for _, level in found] == ["warn", "stop", "stop", "stop"]


@pytest.mark.parametrize(
    ("setting", "levels"),
    [
        ("guide.enabled=true", ["warn"]),
        ("guard.stops=false", ["warn"]),
        ("guard.rules.no_signal=off", []),
        ("guard.min_start_pass_at_1=0.04", []),
    ],
)
async def test_what_lets_a_weak_start_through(tmp_path, setting, levels):
    assert [level for _, level in await begin(tmp_path, evaluation(spread(0.05, 100)), setting)] == levels


async def test_a_run_past_step_0_is_not_stopped(tmp_path):
    unpack_archive(Path(__file__).parents[1] / "training" / "stored" / "0d2ab0f.tar.xz", tmp_path)
    run = RunFolder(tmp_path / "run")
    run.findings.unlink()
    write_rollouts(run.evaluation_rollouts(0), evaluation([0] * 100))
    assert await begin(run.path, None) == []


@pytest.mark.parametrize(("instances", "samples"), [(1, 64), (5, 4), (10, 4)])
async def test_a_tiny_evaluation_only_warns(tmp_path, instances, samples):
    assert await begin(tmp_path, evaluation([0] * instances, samples)) == [("no_signal", "warn")]
    assert "too small to be sure" in read_findings(RunFolder(tmp_path))[0].seen


@pytest.mark.parametrize("instances", [5, 10, 15, 20, 30, 50])
def test_noise_seldom_stops_the_studys_s0(instances):
    """The worst case: each instance always passes or always fails, so the number that pass is binomial."""
    outcomes = [judged([4] * passed + [0] * (instances - passed)) for passed in range(instances // 5)]
    stops = [passed for passed, found in enumerate(outcomes) if found.verdict == "no signal" and found.sure]
    assert sum(comb(instances, n) * 0.24**n * 0.76 ** (instances - n) for n in stops) < 0.02


def test_a_family_with_no_signal_is_named_when_the_whole_is_ready():
    readiness = judged([2, 1, 2, 0, 1] * 20)
    assert (readiness.verdict, readiness.no_signal_families) == ("ready", ["D"])
    assert "no signal in clustering (D) at 0.000" in readiness.reason and "guide.enabled=true" in readiness.advice
    assert readiness.families["D"].mixed_share == 0 < readiness.families["D"].high


def test_a_ready_model_whose_groups_never_mix_is_told_so():
    assert "agent.temperature" in judged(gathered(0.24, 100)).advice
    assert judged(spread(0.24, 100)).advice == "Train it."


def test_limits_that_cut_most_episodes_off_are_named_as_a_cause_of_no_signal():
    groups = [[rollout(0.0, task=f"dev/A/{index}", ending=Ending.LENGTH)] * 4 for index in range(40)]
    readiness = judge([tally(group) for group in groups], load_settings())
    assert "cut off 100% of episodes" in readiness.reason and "--preset pretrained" in readiness.advice


def test_one_sample_an_instance_says_nothing_of_groups():
    readiness = judged([1, 0, 0, 0] * 25, samples=1)
    assert (readiness.verdict, readiness.overall.mixed_share) == ("ready", None)


def test_episodes_that_we_lost_count_nowhere():
    groups = evaluation([2] * 5)
    groups[0] = [rollout(None, task="dev/A/0")] * 4
    readiness = judge([tally(group) for group in groups], load_settings())
    assert (readiness.overall.instances, readiness.overall.pass_at_1, list(readiness.families)) == (4, 0.5, [*"BCDE"])


@pytest.mark.parametrize("samples", [4, 8, 32])
@pytest.mark.parametrize(("mean", "strength"), [(0.05, 1000), (0.05, 1), (0.24, 2), (0.5, 0.2), (0.77, 5)])
def test_the_mixed_share_is_that_of_groups_of_the_training_size(mean, strength, samples):
    random = np.random.default_rng(0)
    rates = random.beta(mean * strength, (1 - mean) * strength, 4000)
    tallies = [{"passed": int(passed), "kept": samples} for passed in random.binomial(samples, rates)]
    assert fmean(mixed_chances(tallies, 16)) == pytest.approx(np.mean(1 - rates**16 - (1 - rates) ** 16), abs=0.03)
