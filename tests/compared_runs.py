"""Finished runs whose evaluations pass as told, stored as the training loop and `eval` store them."""

from uuid import uuid4

from rollouts import rollout

from delta_world.core.formats import append_to_log, read_record, write_record, write_rollouts
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.figures import figures
from delta_world.evaluation.stored import WORLD_MODEL, conditions
from delta_world.evaluation.summary import summarize
from delta_world.evaluation.target import find_target
from delta_world.monitoring.figures import add_step, measure
from delta_world.monitoring.history import History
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
    """`guide` has the guide's figures for each of the first steps."""
    chosen = [f"arm={arm}", f"seed={seed}", f"train.steps={steps}", f"train.families={','.join(rates)}", *overrides]
    folder, history = RunFolder(path), History(settings := load_settings(overrides=chosen))
    write_record(folder.settings, settings.model_dump(mode="json"))
    for model, weights in {folder.start: start, folder.model: uuid4().hex if steps else start}.items():
        model.mkdir()
        (model / "config.json").write_text("{}")
        (model / "model.safetensors").write_text(weights)
    final = groups or played(rates)
    for step, own in {0: played(dict.fromkeys(rates, 0.1)), steps: final}.items():
        write_rollouts(folder.evaluation_rollouts(step), own)
        write_record(folder.evaluation(step), {"step": step, **summarize(own)})
    for step in range(1, steps + 1):
        line = {"step": step, **measure(final), "spent_s": 4.0, "spent_gpu_s": 4.0, "spent_dollars": 0.5, "gpus": 1}
        line |= {"step_s": uuid4().int % 10**9 / 10**8}
        line |= {"guide": guide[step - 1]} if step <= len(guide) else {}
        append_to_log(folder.metrics, add_step(history, line))
    write_record(folder.summary, {"steps": steps})
    return path


def store_evaluation(path, groups):
    folder, settings, target = _target(path)
    tasks = [group[0].task for group in groups]
    result = folder.result(split := tasks[0].split("/")[0], target.step)
    write_rollouts(result.with_name("played.jsonl.gz"), groups)
    alike = conditions(split, tasks, len(groups[0]), settings.agent.model_dump())
    write_record(result, {**target.stamp, "conditions": alike, "rollouts": "played.jsonl.gz", **figures(groups)})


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
