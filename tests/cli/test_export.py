import json

import numpy as np
import pytest
import torch
import transformers
from engine_models import TEMPLATE, everything, mixed_batch, open_local, write_model

from delta_world.cli.main import main
from delta_world.core.formats import write_record
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import load_settings

TOKENS = np.arange(3, 40)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Step 1 was evaluated, and step 2 has only its state. `scores` are the trainer's at each step."""
    run = RunFolder(tmp_path_factory.mktemp("run"))
    settings = load_settings(overrides=["engine.device=cpu", "sampler.url=http://127.0.0.1:1"])
    write_record(run.settings, settings.model_dump(mode="json"))
    engine = open_local(write_model(run.start))
    run.scores = engine.trainer.score([everything(TOKENS)], 1.0)
    for write in (
        lambda: engine.trainer.export(run.checkpoint_model(1)),
        lambda: engine.trainer.save(run.checkpoint_state(2)),
    ):
        engine.trainer.update(mixed_batch(engine.trainer), 1e-2)
        run.scores += engine.trainer.score([everything(TOKENS)], 1.0)
        write()
    mark_checkpoint(run.checkpoint_state(2), 2)
    return run


@pytest.mark.parametrize(("flags", "step"), [([], 2), (["--step=1"], 1), (["--step=0"], 0)])
def test_transformers_loads_an_export_with_the_trainer_s_log_probabilities(run, flags, step, tmp_path, capsys):
    assert main(["export", str(run.path), f"--out={tmp_path}", "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out) == {"step": step, "model": str(tmp_path)}
    tokens = torch.from_numpy(TOKENS)
    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(tokens[None]).logits[0, :-1].detach()
    gaps = [abs(logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0].numpy() - s[1:]).max() for s in run.scores]
    assert [gap < 1e-4 for gap in gaps] == [other == step for other in range(3)]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template == TEMPLATE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "{run}", "--out={new}", "--step=7"], "no checkpoint of step 7. It has: 0, 1, 2."),
        (["export", "{run}", "--out={run}"], "is in the way"),
        (["export", "{new}", "--out={new}"], "is not a run folder"),
        (["export", "{run}", "--out={new}", "--set=engine.device=tpu"], "engine.device"),
        (["join", "trainer:port"], "HOST or HOST:PORT"),
        (["join", "ray://trainer"], "HOST or HOST:PORT"),
        (["join", "trainer", "--gpus=0"], "at least 1"),
    ],
)
def test_refusals_leave_nothing_behind(run, arguments, message, tmp_path, capsys):
    assert main([argument.format(run=run.path, new=tmp_path / "new") for argument in arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
