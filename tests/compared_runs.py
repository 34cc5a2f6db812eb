"""Finished runs whose evaluations pass as told, stored as the training loop and `eval` store them."""

import shutil
from uuid import uuid4

from rollouts import rollout

from delta_world.core.formats import append_to_log, read_record, write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.evaluator import Evaluator
from delta_world.evaluation.stored import WORLD_MODEL, model_stamp
from delta_world.evaluation.target import find_target
from delta_world.monitoring.history import History
from delta_world.monitoring.metrics import add_step, measure
from delta_world.tasks import kind_of, task_ids

EVEN = {"A": 0.5, "C": 0.5, "E": 0.5}


def played(rates, split="dev", per_family=20, samples=2):
    """A family's first instances pass, as many as its rate says."""
    return [
        [rollout(float(number < rate * per_family), task=task, kind=kind_of(task)) for _ in range(samples)]
        for family, rate in rates.items()
        for number, task in enumerate(task_ids(split, [family], per_family))
    ]


def finished_run(path, arm="grpo", seed=1, rates=EVEN, *overrides, steps=2, start="one", groups=None, guide=()):
    """`guide` has the guide's metrics for each of the first steps."""
    chosen = [f"arm={arm}", f"seed={seed}", f"train.steps={steps}", f"train.families={','.join(rates)}", *overrides]
    folder, history = RunFolder(path), History(settings := load_settings(overrides=chosen))
    write_record(folder.settings, settings.model_dump(mode="json"))
    for model, weights in {folder.start: start, folder.model: uuid4().hex if steps else start}.items():
        model.mkdir()
        (model / "config.json").write_text("{}")
        (model / "model.safetensors").write_text(weights)
    final = groups or played(rates)
    for step in range(1, steps + 1):
        line = {"step": step, **measure(final), "spent_s": 4.0, "spent_gpu_s": 4.0, "spent_dollars": 0.5, "gpus": 1}
        line |= {"step_s": uuid4().int % 10**9 / 10**8}
        line |= {"guide": guide[step - 1]} if step <= len(guide) else {}
        append_to_log(folder.metrics, add_step(history, line))
    if steps:
        shutil.copytree(folder.model, folder.checkpoint_model(steps))
    for step, own in {0: played(dict.fromkeys(rates, 0.1)), steps: final}.items():
        store(folder.evaluation(step), own, model_stamp(folder, step), settings)
    write_record(folder.summary, {"steps": steps})
    return path


def store_evaluation(path, groups):
    folder, settings, target = _target(path)
    store(folder.result(groups[0][0].task.split("/")[0], target.step), groups, target.stamp, settings)


def store(path, groups, model, settings):
    """The evaluator's record of rollouts that are given, with those beside it."""
    families = {group[0].family for group in groups}
    size = {"per_family": len(groups) // len(families), "samples": len(groups[0])}
    sized = settings.model_copy(update={"eval": settings.eval.model_copy(update=size)})
    evaluator = Evaluator(groups[0][0].task.split("/")[0], sized, Progress(), families)
    evaluator.played = {(episode.task, n): episode for group in groups for n, episode in enumerate(group)}
    write_rollouts(rollouts := path.with_suffix(".jsonl.gz"), groups)
    write_record(path, evaluator.record(model, rollouts.name))


def as_first_released(path):
    """Cut a run's evaluations down to what the first release stored."""
    counts = ("pass_at_1", "instances", "episodes", "endings", "environment_errors", "retries")
    for file in path.glob("evals/*.json"):
        record = read_record(file)
        families = {family: {key: own[key] for key in counts} for family, own in record["families"].items()}
        write_record(file, {key: record[key] for key in ("step", "split", *counts)} | {"families": families})
    for file in path.glob("evals/*/*.json"):
        record = read_record(file)
        record.get("conditions", {}).pop("tasks_version", None)
        write_record(file, record)
    return path


def store_world_model(path, nats_a_token, *, digest="usual", tokens=10):
    """Twelve episodes of 40 bytes, whose losses spread evenly around the given one."""
    folder, _, target = _target(path)
    sums = [{"nats": (nats_a_token + (n - 5.5) / 20) * tokens, "tokens": tokens, "bytes": 40} for n in range(12)]
    episodes = [{"family": "A", "kind": "delete", "all": own, "predictable": own} for own in sums]
    whole = {
        f"{unit}{end}": nats_a_token for unit in ("nats_per_token", "bits_per_byte") for end in ("", "_low", "_high")
    }
    score = {"digest": digest, "context_tokens": 768, "windowed": 0, "all": whole, "predictable": whole}
    write_record(folder.result(WORLD_MODEL, target.step), {**target.stamp, **score, "by_episode": episodes})


def _target(path):
    folder = RunFolder(path)
    settings = load_settings(base=read_record(folder.settings))
    return folder, settings, find_target(path, settings)
