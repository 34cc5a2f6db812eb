"""Run folders made from rollouts written by hand. Their metrics and findings come from the real code."""

import base64
import gzip
import json
import re

from rollouts import rollout
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from delta_world.core.formats import append_to_log, write_record, write_rollouts
from delta_world.core.rollout import Role
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.summary import summarize
from delta_world.monitoring.divergence import mark_corrupted
from delta_world.monitoring.findings import append_finding
from delta_world.monitoring.guard import Guard
from delta_world.monitoring.history import History
from delta_world.monitoring.metrics import add_step, measure
from delta_world.rollout.messages import assistant_message, opening_messages, tool_message

KINDS = {"delete": "A", "merge": "A", "added": "C"}

# A token a byte.
TOKENIZER = Tokenizer(models.BPE({byte: i for i, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
TOKENIZER.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
TOKENIZER.decoder = decoders.ByteLevel()

_CLOCKS = {
    **dict.fromkeys(["rollout_s", "score_s", "update_s", "sync_s", "mean_generating", "mean_waiting"], 1.0),
    **{"step_s": 4.0, "spent_s": 4.0, "spent_gpu_s": 4.0, "spent_dollars": 0.5, "gpus": 1, "grad_norm": 0.5},
    "activity": {"t": [0.0, 0.5, 1.0], "generating": [4, 1, 0], "waiting": [0, 3, 0]},
}


def episode(reward, kind="delete", *, task="Fix it.", result="1 row", answer="Done.", gaps=(), **fields):
    """Two turns around a tool result. `gaps` are those of the first tokens of the second turn."""
    texts = {"P": task, "A": "SELECT 1", "O": result}
    ids = [(role, TOKENIZER.encode(text).ids) for role, text in [*texts.items(), ("A", answer)]]
    turns = [assistant_message(texts["A"], []), tool_message(result), assistant_message(answer, [])]
    made = rollout(
        reward,
        "".join(role * len(tokens) for role, tokens in ids),
        f"train/{KINDS[kind]}/0",
        kind=kind,
        messages=[*opening_messages(task), *turns],
        tokens=[token for _, tokens in ids for token in tokens],
        **{"cache_hits": 1, "cache_lookups": 2, **fields},
    )
    made.sampler_logprobs = [-0.5 * (role is Role.ACTION) for role in made.roles]
    made.trainer_logprobs = [-0.5] * len(made.roles)
    for index, gap in enumerate(gaps, len(made.roles) - len(ids[-1][1])):
        made.trainer_logprobs[index] -= gap
    return made


def healthy_groups():
    """Twelve rollouts: of each kind, two that pass and then two that fail."""
    return [[episode(reward, kind) for reward in (1.0, 1.0, 0.0, 0.0)] for kind in KINDS]


def usage(folder, state, **spent):
    write_record(folder.usage, {"spent_s": 60.0, **spent, "state": state, "saved_at": "2030-01-02T03:04:05+00:00"})


class WrittenRun:
    """It starts with a tokenizer and the SFT checkpoint's evaluation."""

    def __init__(self, path, *overrides):
        self.folder, self._history = RunFolder(path), History(load_settings(overrides=overrides))
        write_record(self.folder.settings, self._history.settings.model_dump(mode="json"))
        self.folder.start.mkdir()
        TOKENIZER.save(str(self.folder.start / "tokenizer.json"))
        groups = healthy_groups()
        for group in groups:
            for unscored in group:
                unscored.trainer_logprobs = []
        figures = {"step": 0, **summarize(groups)}
        write_rollouts(self.folder.evaluation_rollouts(0), groups)
        write_record(self.folder.evaluation(0), figures)
        self._history.take_start(figures, groups)

    def step(self, groups):
        step = len(self._history.steps) + 1
        mark_corrupted(groups)
        write_rollouts(self.folder.rollouts(step), groups)
        append_to_log(self.folder.metrics, add_step(self._history, {"step": step, **measure(groups), **_CLOCKS}))
        for finding in Guard(self._history).after_step(groups):
            append_finding(self.folder, finding)


def page_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def held_rollouts(path, name):
    """What a page holds of one file of rollouts, by line: each one's row of the list, with its transcript."""
    [file] = [file for file in page_data(path)["files"] if file["name"] == name]
    rows, transcripts = (
        map(json.loads, gzip.decompress(base64.b64decode(file[part])).splitlines()) for part in ("rows", "transcripts")
    )
    return {row["line"]: row | transcript for row, transcript in zip(rows, transcripts, strict=True)}
