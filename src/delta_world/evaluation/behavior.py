"""What episodes cost and how they went wrong: turns, tokens, dollars, bad calls, damage, and the reasons for failing.

A metric is `None` where no episode has the figure, as in a file from before it was stored.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Groups, Role, Rollout, spans_of
from delta_world.environment import CATALOG
from delta_world.monitoring.history import grouped, mean_of, share

Price = Callable[[dict[str, int]], float | None]
"""From a rollout's `billed_tokens` to dollars."""

METRICS = (
    *("mean_reward", "turns", "input_tokens", "output_tokens", "dollars"),
    *("malformed_call_share", "tool_error_share", "cut_off_turn_share", "damage_share"),
)
_MOST_REASONS = 5
_LONGEST_REASON = 300
_CUT_SHORT = {
    Ending.LENGTH: "A turn was cut off at the limit on its tokens.",
    Ending.CONTEXT: "The episode ran out of context.",
    Ending.TURN_LIMIT: "The episode reached the limit on turns.",
}
_PARTICULARS = {
    r"(?s)(\[[A-Z_.]+\]).*": r"\1",  # Of Spark's error, only its class.
    r"(?s)^The answer is .*, not .*": "The answer is wrong.",
    r"(?s)^The answer (does not name|also names) .*": r"The answer \1 <name>.",
    r"\bworkspace(\.[\w-]+)+": "<name>",
    r"the columns \(.*\), not \(.*\)": "the wrong columns",
    r"\[[^\][]*,[^\][]*\]": "N",
    r"(?<!\w)'[^']*'|\"[^\"]*\"|`[^`]*`": "<name>",
    r"(?<![\w-])(?<!^Check )-?\d+(?:[.,:-]\d+)*%?": "N",
    r"(?<![\w.])(?!delta\.)[a-z]\w*[_\d]\w*": "<name>",
    r"(<name>|\bN)(, \1(?!\w))+": r"\1",
}
"""In this order. Each takes out of a reason what differs from one task to the next."""


def measure_behavior(groups: Groups, price: Price | None = None) -> Record:
    """Of the kept episodes. Turns, tokens and dollars are means an episode."""
    kept = [rollout for rollout in chain(*groups) if rollout.kept]
    counted = [rollout for rollout in kept if rollout.calls is not None]
    calls, turns = sum(rollout.calls or 0 for rollout in counted), sum(map(turns_of, kept))
    return {
        "mean_reward": mean_of(mean_of(rollout.reward for rollout in group if rollout.kept) for group in groups),
        "turns": share(turns, len(kept)),
        "input_tokens": mean_of(map(_input_tokens, kept)),
        "output_tokens": mean_of(map(output_tokens_of, kept)),
        "dollars": mean_of(price(r.billed_tokens) for r in kept if r.billed_tokens) if price else None,
        "malformed_call_share": sum(r.malformed_calls or 0 for r in counted) / max(calls, 1) if counted else None,
        "tool_error_share": sum(r.tool_errors or 0 for r in counted) / max(calls, 1) if counted else None,
        "cut_off_turn_share": share(sum(map(_ends_in_a_cut_turn, kept)), turns),
        "damage_share": mean_of(rollout.damage for rollout in kept),
        "failures": _failures(kept),
    }


def turns_of(rollout: Rollout) -> int:
    return sum(message["role"] == "assistant" for message in rollout.messages)


def output_tokens_of(rollout: Rollout) -> int | None:
    if rollout.billed_tokens:
        return rollout.billed_tokens["output"]
    return rollout.roles.count(Role.ACTION) if rollout.tokens else None


def failure_of(rollout: Rollout) -> str | None:
    """Why it failed, in words that other tasks share. One that met a limit failed for that, unless it did harm."""
    if not rollout.kept or rollout.reward == 1:
        return None
    if rollout.ending in _CUT_SHORT and not rollout.damage:
        return _CUT_SHORT[rollout.ending]
    reason = rollout.reason[: 10 * _LONGEST_REASON]
    for pattern, replacement in _PARTICULARS.items():
        reason = re.sub(pattern, replacement, reason)
    words = re.sub(r"(?<![<\w.])\w+", lambda word: "<name>" if word[0] in _names() else word[0], reason)
    return " ".join(words.split())[:_LONGEST_REASON]


@cache
def _names() -> frozenset[str]:
    return frozenset(chain(*CATALOG.NAME_POOLS.values()))


def _failures(rollouts: Iterable[Rollout]) -> list[Record]:
    """The commonest first, each with its first episode's task and the verifier's own words."""
    failed = (rollout for rollout in rollouts if rollout.kept and rollout.reward != 1)
    commonest = sorted(grouped(failed, failure_of).items(), key=lambda pair: -len(pair[1]))[:_MOST_REASONS]
    return [
        {"reason": reason, "episodes": len(own), "task": own[0].task, "example": own[0].reason[:_LONGEST_REASON]}
        for reason, own in commonest
    ]


def _input_tokens(rollout: Rollout) -> int | None:
    """Each turn reads all that came before it, as an API bills it."""
    if rollout.billed_tokens:
        return sum(rollout.billed_tokens.values()) - rollout.billed_tokens["output"]
    return sum(turn.start for turn in spans_of(rollout.roles, Role.ACTION)) if rollout.tokens else None


def _ends_in_a_cut_turn(rollout: Rollout) -> bool:
    """The context may also run out between turns, on the results of calls."""
    is_cut = rollout.ending in (Ending.LENGTH, Ending.CONTEXT)
    return is_cut and any(last["role"] == "assistant" and "tool_calls" not in last for last in rollout.messages[-1:])
