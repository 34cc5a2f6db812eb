"""The fields that `audit`, `compare` and `report` need in each stored record. `"key?"` is absent from some runs."""

from delta_world.core.shapes import NotEmpty
from delta_world.evaluation.stored import PARTS

_FIGURE = (float, None)
_LIMITS = ("temperature", "max_turns", "max_new_tokens", "context_tokens")
_RATE = {"pass_at_1": float, "low": float, "high": float}

SETTINGS = {
    "arm": str,
    "seed": int,
    "model": {"name": str},
    "train": {"steps": int, "families?": [str]},
    "eval": {"every": NotEmpty(int)},
    "agent": dict.fromkeys(_LIMITS, _FIGURE),
    "guard?": {"window?": int},
    "guide?": dict,
}
USAGE = {"spent_s?": float, "spent_dollars?": _FIGURE}
STEP = {
    **USAGE,
    "step": int,
    "environment_errors": int,
    "step_s": float,
    "reward": _FIGURE,
    "corrupted?": int,
    "projected_dollars?": _FIGURE,
    "groups?": [{"family": str, "kind": str, "kept": int, "passed": int, "habits": {"*": int}, "surprise": _FIGURE}],
    "guide?": dict,
    "activity?": ({"t": [float], "generating": [float], "waiting": [float]}, None),
}
EVALUATION = {"step": int, "pass_at_1": _FIGURE, "environment_errors": int, "families": {"*": {"pass_at_1": _FIGURE}}}
FINDING = {
    **dict.fromkeys(("rule", "seen", "advice", "subject?", "file?"), str),
    "level": {"warn", "stop"},
    "step": int,
    "lines": [int],
    "remedy?": dict,
}

_OF_A_MODEL = {"model": str, "model_digest?": (str, None), "step?": (int, None)}
PLAYED = {
    **_OF_A_MODEL,
    "rollouts": str,
    "conditions": {"families?": [str], "per_family?": int},
    "by_instance": NotEmpty([{"task": str, "family": str, "kind": str, "passed": int, "kept": int}]),
}
"""What `delta-world eval` stores for a split, as far as the audit reads it."""
RESULT = {
    **PLAYED,
    **_RATE,
    "model_digest": str,
    "step": (int, None),
    "instances": int,
    "families": {"*": _RATE},
    "conditions": {
        "split": str,
        "families": NotEmpty([str]),
        "per_family": int,
        "samples": int,
        **{f"agent.{name}": _FIGURE for name in _LIMITS},
    },
}
_SCORE = {f"{unit}{end}": float for unit in ("nats_per_token", "bits_per_byte") for end in ("", "_low", "_high")}
WORLD_MODEL_SCORE = {
    "model_digest": str,
    "step": (int, None),
    "digest": str,
    "context_tokens": int,
    "windowed": int,
    **dict.fromkeys(PARTS, _SCORE),
    "by_episode": NotEmpty(
        [{"family": str, "kind": str, **{part: {"nats": float, "tokens": float, "bytes": float} for part in PARTS}}]
    ),
}
