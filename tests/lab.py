"""Small real runs, for the `lab` fixture. They share an SFT checkpoint that can solve its tasks but mostly guesses."""

import asyncio
from contextlib import closing
from dataclasses import replace

from engine_models import open_local
from filelock import FileLock
from safetensors.torch import load_file

from delta_world.core.environment import TOOLS, Call, ToolResult
from delta_world.core.formats import read_rollouts
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings, load_settings
from delta_world.core.settings.training import WarmStartSettings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import demonstrate
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.service import client
from delta_world.training.sft.supervised import SftDataset, train_supervised
from delta_world.training.tiny import write_tiny_model
from delta_world.workflows.train import train

TASKS = ["train/E/0", "train/E/1"]

RECIPE = {
    "engine": {"device": "cpu", "threads": 1},
    "doctor": {"skip": ["rehearsal"]},
    "sinks": {"prometheus_port": None},
    "agent": {"temperature": 1.0, "max_turns": 5, "max_new_tokens": 48, "context_tokens": 768, "retries": 1},
    # Enough steps to be interrupted in, and too gentle to change what the model does.
    "warm_start": {
        "per_family": len(TASKS),
        "epochs": 20,
        "batch_size": 2,
        "learning_rate": 1e-7,
        "checkpoint_every": 4,
    },
    "train": {"families": ["E"], "tasks": TASKS, "prompts": 2, "rollouts": 8, "learning_rate": 1e-4},
    "eval": {"per_family": 1, "samples": 16},
}


async def write_undecided_model(path, url):
    """Teach a model each task's solution, and just as often each of two guesses that skip the work.

    The dev task is among them, so that an evaluation has something to show.
    """
    async with client.connect(WorkspaceSettings(url=url)) as environment:
        solved = [await demonstrate(environment, task) for task in [*TASKS, "dev/E/0"]]
    guesses = [(Call("submit", {"answer": answer}), ToolResult("", done=True)) for answer in ("0", "1")]
    guessed = [replace(shown, calls=[shown.calls[0], guess]) for shown in solved for guess in guesses]
    episodes = [shown.messages for shown in solved + guessed]
    write_tiny_model(path / "untrained", episodes, seed=0)
    with closing(open_local(path / "untrained", threads=1)) as engine:
        chat = ChatFormat(engine.trainer.tokenizer, TOOLS)
        lessons = SftDataset([transcribe(chat, messages) for messages in episodes], seed=0)
        plan = WarmStartSettings(epochs=60, batch_size=len(episodes), learning_rate=2e-3, cooldown_steps=30)
        await train_supervised(engine, lessons, plan, path / "checkpoints", Progress())
        engine.trainer.export(path / "undecided")
    return path / "undecided"


def shared_model(path, url):
    """The undecided model, which only the first of the parallel workers trains."""
    with FileLock(path.with_suffix(".lock")):
        if not (path / "undecided").exists():
            asyncio.run(write_undecided_model(path, url))
    return path / "undecided"


class Lab:
    """Starts runs of the recipe from one SFT checkpoint, on the service at `url`."""

    def __init__(self, path, url, model):
        self.url = url
        self.config = path / "recipe.json"
        self.config.write_text(Settings(**RECIPE, model={"name": str(model)}).model_dump_json())
        self.s0 = RunFolder(path / "s0")
        self.train(self.s0.path, "train.steps=0", "train.start=")

    def overrides(self, *overrides):
        return [f"workspace.url={self.url}", f"train.start={self.s0.path}", *overrides]

    def settings(self, *overrides):
        return load_settings(config=self.config, overrides=self.overrides(*overrides))

    def arguments(self, out, *overrides):
        """What follows `delta-world` for the same run as `train` makes."""
        return ["train", f"--config={self.config}", f"--out={out}", *(f"--set={o}" for o in self.overrides(*overrides))]

    def train(self, out, *overrides):
        asyncio.run(train(self.settings(*overrides), out, Progress()))
        return RunFolder(out)


def column(run, name):
    return [line[name] for line in run.read_metrics()]


def rollouts(run, step):
    return [rollout for _, rollout in read_rollouts(run.rollouts(step))]


def distance(left, right):
    left, right = (load_file(model / "model.safetensors") for model in (left, right))
    return max((left[name].float() - right[name].float()).abs().max().item() for name in left)
