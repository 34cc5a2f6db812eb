"""Measure what `inspect` and the report cost at full size, on made-up rollouts. It needs 1 GB of temporary space.

Times are CPU seconds, so that other work on the machine matters little.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from dumps import nemo_line
from written_runs import KINDS, WrittenRun, episode

from delta_world.core.formats import append_to_log
from delta_world.core.rollout import Rollout
from delta_world.report import write_report

# The peak is read in the child, from its own status: `getrusage` would count the memory of this process too.
_INSPECT = """
import sys, time
from delta_world.cli.main import main
main(["inspect", sys.argv[1], "--json"])
print(time.process_time(), next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def measure_inspect(scratch: Path) -> None:
    draw, dump = random.Random(0), scratch / "train_data_step1.jsonl"
    lines = []
    for index in range(16):
        gaps = {position: draw.gauss(0, 0.02) for position in range(8192)} | ({1024: 40} if index == 0 else {})
        lines.append(json.dumps(nemo_line(gaps, layout="P" * 1024 + ("A" * 256 + "O" * 768) * 7, padding=0)) + "\n")
    with dump.open("w") as file:
        while file.tell() < 1e9:
            file.writelines(lines)
    output = subprocess.run([sys.executable, "-c", _INSPECT, dump], check=True, capture_output=True, text=True).stdout
    result, (seconds, peak_kb) = json.loads(output.splitlines()[0]), output.splitlines()[1].split()
    print(
        f"inspect: {dump.stat().st_size / 1e9:.2f} GB, {result['rollouts']} rollouts, {result['corrupted']} corrupted:"
        f" {float(seconds):.0f} s, peak {int(peak_kb) * 1024 / 1e6:.0f} MB"
    )


def made_up(draw: random.Random, tokens: int) -> Rollout:
    """A quarter of its tokens are sampled. Its text and its log-probabilities are random, and compress badly."""
    result, answer = (draw.randbytes(tokens * eighths // 8).hex() for eighths in (3, 1))
    made = episode(float(draw.random() < 0.5), draw.choice(list(KINDS)), result=result, answer=answer)
    made.sampler_logprobs = [sampled and -draw.expovariate(3) for sampled in made.sampler_logprobs]
    made.trainer_logprobs = [logprob - abs(draw.gauss(0, 0.02)) for logprob in made.sampler_logprobs]
    return made


def measure_report(scratch: Path, steps: int, size: int, tokens: int) -> None:
    draw, run = random.Random(0), WrittenRun(scratch / "run", f"train.steps={steps}", "eval.every=30")
    run.step([[made_up(draw, tokens) for _ in range(size // 8)] for _ in range(8)])
    [first], seconds = run.folder.read_metrics(), []
    for added in (range(2, steps), [steps]):
        for step in added:
            shutil.copy(run.folder.rollouts(1), run.folder.rollouts(step))
            append_to_log(run.folder.metrics, {**first, "step": step})
        started = time.process_time()
        write_report(run.folder)
        seconds.append(time.process_time() - started)
    print(
        f"report: {steps} steps of {size} rollouts of {tokens} tokens: {seconds[0]:.0f} s from nothing,"
        f" {seconds[1]:.2f} s for the last step's refresh, {run.folder.report.stat().st_size / 1e6:.1f} MB"
    )


MEASUREMENTS = {
    "inspect": measure_inspect,
    "short-rollouts": lambda scratch: measure_report(scratch, 60, 256, 128),
    "long-rollouts": lambda scratch: measure_report(scratch, 90, 64, 8192),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASUREMENTS)
    only = parser.parse_args().only
    for name in [only] if only else MEASUREMENTS:
        with tempfile.TemporaryDirectory() as scratch:
            MEASUREMENTS[name](Path(scratch))
