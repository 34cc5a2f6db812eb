"""The fields that `compare` and `report` need in a run's own files. `"key?"` is absent from some runs."""

from delta_world.core.formats import NotEmpty
from delta_world.evaluation.stored import LIMITS

_METRIC = (float, None)

SETTINGS = {
    "arm": str,
    "seed": int,
    "tasksets?": [str],
    "model": {"name": str},
    "train": {"steps": int, "families?": [str]},
    "eval": {"every": NotEmpty(int)},
    "agent": dict.fromkeys(LIMITS, _METRIC),
    "guard?": {"window?": int},
    "guide?": dict,
}
USAGE = {"spent_s?": float, "spent_dollars?": _METRIC}
STEP = {
    **USAGE,
    "step": int,
    "environment_errors": int,
    "step_s": float,
    "reward": _METRIC,
    "corrupted?": int,
    "projected_dollars?": _METRIC,
    "groups?": [{"family": str, "kind": str, "kept": int, "passed": int, "habits": {"*": int}, "surprise": _METRIC}],
    "guide?": dict,
    "activity?": ({"t": [float], "generating": [float], "waiting": [float]}, None),
}
EVALUATION = {"step": int, "pass_at_1": _METRIC, "environment_errors": int, "families": {"*": {"pass_at_1": _METRIC}}}
FINDING = {
    **dict.fromkeys(("rule", "seen", "advice", "subject?", "file?"), str),
    "level": {"warn", "stop"},
    "step": int,
    "lines": [int],
    "remedy?": dict,
}
