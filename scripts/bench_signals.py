"""Time the metrics, the guard, the exporters and the report on steps of 64 rollouts of 8,192 tokens.

Exits with 1 if the metrics, the guard and the exporters take 2% or more of the study's step of 160 s. The report's
renewal is given apart. The time is the CPU's, over all threads, so other work on the machine changes it little.
"""

import argparse
import json
import socket
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from time import monotonic, process_time, sleep

import numpy as np
import psutil

from delta_world.core.environment import Call
from delta_world.core.formats import write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.resume import claim, rewind
from delta_world.core.rollout import Ending, Role, Rollout
from delta_world.core.settings import load_settings
from delta_world.evaluation.summary import summarize
from delta_world.monitoring.divergence import mark_corrupted
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.metrics import measure
from delta_world.monitoring.usage import RunState, Usage
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message
from delta_world.tasks import kind_of, task_ids
from delta_world.training import schedule
from delta_world.training.monitor import Monitor

STUDY_STEP_S = 160
UNITS = {"s": 1, "share": STUDY_STEP_S}
EXPORTERS_CATCH_UP_S = 5
"""Exporters work on threads of their own, whose time counts too."""
TURN = [Role.ACTION] * 248 + [Role.FRAMING] * 8 + [Role.OBSERVATION] * 224
ROLES = [Role.PROMPT] * 512 + TURN * 16


def made_up(task: str, random: np.random.Generator, turns: int = 16) -> Rollout:
    roles = ROLES[: 512 + turns * len(TURN)]
    sampled, observed = (np.array(roles) == role for role in (Role.ACTION, Role.OBSERVATION))
    logprobs = -random.exponential(0.3, len(roles))
    messages = opening_messages("A task. " * 200)
    for _ in range(turns):
        words = " ".join(f"c{number}" for number in random.integers(1000, size=200))
        messages += [assistant_message("", [Call("run_sql", {"query": f"SELECT {words}"})]), tool_message(words)]
    return Rollout(
        task=task,
        family=task.split("/")[1],
        kind=kind_of(task),
        messages=messages,
        tokens=random.integers(131072, size=len(roles)).tolist(),
        roles=roles,
        sampler_logprobs=(logprobs * sampled).tolist(),
        trainer_logprobs=((logprobs + random.normal(0, 0.02, len(roles))) * (sampled | observed)).tolist(),
        ending=Ending.SUBMITTED,
        reward=float(random.random() < 0.3),
        reason="Made up.",
    )


def cpu_s() -> float:
    """Of this process and its children, W&B's among them."""
    return process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def bench(out: Path, steps: int) -> dict[str, float]:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    overrides = [f"train.steps={steps}", "train.prompts=8", "train.rollouts=8"]
    overrides += ["sinks.wandb=offline", f"sinks.prometheus_port={port}"]
    settings, random, progress = load_settings(overrides=overrides), np.random.default_rng(0), Progress()
    parts: dict[str, list[float]] = {"signals_and_sinks": [], "report": []}
    with claim(out, settings) as folder, open_exporters(settings, folder, progress) as exporter:
        rewind(folder, settings)
        start = [[made_up(task, random, turns=1) for _ in range(4)] for task in task_ids("dev")]
        write_rollouts(folder.evaluation_rollouts(0), start)
        write_record(folder.evaluation(0), {"step": 0, "split": "dev", **summarize(start), "eval_s": 600})
        monitor = Monitor(settings, folder, progress, exporter, Usage(folder, 1, 5.75, monotonic()))
        exporter.state(RunState.STARTING)
        monitor.enter(RunState.TRAINING)
        for step in range(1, steps + 1):
            groups = [
                [made_up(task, random) for _ in range(settings.train.rollouts)]
                for task in schedule.prompts(settings, step)
            ]
            write_rollouts(folder.rollouts(step), groups)
            before = cpu_s()
            mark_corrupted(groups)
            timed = {"step": step, "rollout_s": 100.0, "predict_loss": 0.0, "step_s": float(STUDY_STEP_S)}
            timed |= {"rollout_wait_s": 100.0, "staleness": 0}
            _, findings = monitor.step({**measure(groups), **timed}, groups)
            for _ in range(STUDY_STEP_S):
                exporter.live({"generating": 40, "waiting": 24, "idle_s": 0.0})
            sleep(EXPORTERS_CATCH_UP_S)
            sent = cpu_s()
            monitor.act_on(findings)
            parts["signals_and_sinks"].append(sent - before)
            parts["report"].append(cpu_s() - sent)
        exporter.state(RunState.FINISHED)
    # The first step also pays for imports and for the first evaluation.
    means = {name: fmean(seconds[1:]) for name, seconds in parts.items()}
    return {f"{name}_{unit}": s / whole for name, s in means.items() for unit, whole in UNITS.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    with tempfile.TemporaryDirectory() as scratch:
        result = bench(Path(scratch) / "run", max(2, parser.parse_args().steps))
    print(json.dumps(result))
    sys.exit(result["signals_and_sinks_share"] >= 0.02)
