"""The settings that determine the SFT checkpoint, and the folders that the first release made by them."""

from pathlib import Path

import pytest

from delta_world.cluster.volume import take_turn
from delta_world.core.errors import UserError
from delta_world.core.formats import write_record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.core.sft_recipe import sft_recipe
from delta_world.workflows.pilot.folder import claim_pilot, default_folder, recipe_of

API, FILES = "warm_start.teacher=openai:m", "warm_start.episodes=a.jsonl"

RELEASED = {
    "seed": 42,
    "model.name": "tiny",
    "optimizer.max_grad_norm": 1.0,
    "optimizer.beta1": 0.5,
    "optimizer.beta2": 0.95,
    "optimizer.eps": 1e-08,
    "optimizer.weight_decay": 0.0,
    "warm_start.teacher": "solver",
    "warm_start.episodes": [],
    "warm_start.left_out_kinds": ["widened", "misclustered"],
    "warm_start.pretraining_steps": 100,
    "warm_start.epochs": 40,
    "warm_start.batch_size": 8,
    "warm_start.learning_rate": 0.0007,
    "warm_start.beta1": 0.9,
    "warm_start.beta2": 0.999,
    "warm_start.warmup_steps": 20,
    "warm_start.cooldown_steps": 0,
    "warm_start.target_probability": 0.15,
    "warm_start.checkpoint_every": 5,
    "train.families": [],
}
"""The recipe in a `pilot.json` of the first release, at its default settings."""


def settings(*overrides):
    return load_settings(overrides=overrides)


@pytest.mark.parametrize(
    ("source", "change", "decides"),
    [
        ([], "optimizer.weight_decay=0.1", True),
        ([], "warm_start.beta1=0.8", True),
        ([], "optimizer.beta1=0.8", False),
        ([], "warm_start.concurrency=1", False),
        ([], "agent.context_tokens=999", False),
        ([FILES], "agent.context_tokens=999", True),
        ([API], "agent.context_tokens=999", True),
        ([API], "agent.temperature=1", True),
        ([API, FILES], "agent.temperature=1", False),
        ([API], "train.learning_rate=1", False),
    ],
)
def test_which_settings_decide_the_weights(source, change, decides):
    before, after = (sft_recipe(settings(*source, *more).model_dump(mode="json")) for more in ([], [change]))
    assert (before != after) == decides


@pytest.mark.parametrize(("overrides", "name"), [([], "pilot-e3bbd244"), ([API], "pilot-ead277e7")])
def test_a_pilot_finds_the_folder_that_the_first_release_named(overrides, name):
    given = settings(*overrides)
    assert default_folder("None", recipe_of(given), given) == Path("runs", name)


@pytest.mark.parametrize("teacher", ["solver", "openai:m"])
def test_a_pilot_of_the_first_release_keeps_its_checkpoints(tmp_path, teacher):
    write_record(tmp_path / "pilot.json", {"recipe": RELEASED | {"warm_start.teacher": teacher}})
    (made := tmp_path / "warm-start-25" / "start").mkdir(parents=True)
    with claim_pilot(tmp_path, recipe_of(settings(f"warm_start.teacher={teacher}"))):
        assert made.exists()
    other = recipe_of(settings(f"warm_start.teacher={teacher}", "seed=7"))
    with pytest.raises(UserError, match=r"other settings: seed \(42 -> 7\)"), claim_pilot(tmp_path, other):
        pass


def test_a_run_of_the_first_release_hands_on_its_checkpoint(tmp_path):
    stored = {"seed": RELEASED["seed"], "train": {"start": None}, "warm_start": {"per_family": 25, "concurrency": 8}}
    for name, value in RELEASED.items():
        if "." in name:
            section, key = name.split(".")
            stored.setdefault(section, {})[key] = value
    released = RunFolder(tmp_path / "released")
    write_record(released.settings, stored)
    released.start.mkdir()
    with take_turn(tmp_path / "new", settings("arm=echo-0.02")) as start:
        assert start == released.path
