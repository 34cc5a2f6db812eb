"""What `ask` shows. A model's text and a table's are indented, so that they cannot pass for the command's own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from delta_world.core.environment import ARGUMENT_OF, Call, ToolResult, call_fault
from delta_world.core.progress import Progress, one_line
from delta_world.core.rollout import Ending, Rollout
from delta_world.rollout.loop import Attempts, Conversation, Policy
from delta_world.rollout.parsing import Malformed

if TYPE_CHECKING:
    from delta_world.workspace.changes import Change

_LONGEST_ROW = 200
_LIMITS = {
    "agent": {
        Ending.TURN_LIMIT: "agent.max_turns",
        Ending.LENGTH: "agent.max_new_tokens",
        Ending.CONTEXT: "agent.context_tokens",
    },
    "api": {Ending.TURN_LIMIT: "api.max_turns", Ending.LENGTH: "api.max_tokens", Ending.CONTEXT: "its context window"},
}


@dataclass
class Shown:
    """An episode, as it happens."""

    progress: Progress

    def call(self, call: Call) -> None:
        text = json.dumps(call.arguments) if call_fault(call) else str(call.arguments[ARGUMENT_OF[call.tool]])
        shown = one_line(call.tool) if call.tool == "submit" else f"{one_line(call.tool)}\n{indented(text, '  > ')}"
        self.progress.record({"event": "call", **asdict(call)}, shown)

    def result(self, result: ToolResult) -> None:
        if not result.done:
            record = {"event": "result", "observation": result.observation, "error": result.error}
            self.progress.record(record, indented(result.observation))

    def watching(self, policy: Policy[Any]) -> Policy[Conversation]:
        """The policy, with the calls shown that are malformed, and so never reach the episode."""
        return lambda episode, seed: _Watched(policy(episode, seed), self.progress)


@dataclass
class _Watched:
    conversation: Conversation
    progress: Progress

    async def act(self) -> Attempts | Ending:
        return await self.conversation.act()

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        for attempt in attempts:
            if isinstance(attempt, Malformed):
                record = {"event": "malformed", "fault": attempt.fault}
                self.progress.record(record, f"a malformed call\n{indented(attempt.reply)}")
        return self.conversation.observe(attempts, results)

    def record(self, rollout: Rollout) -> None:
        self.conversation.record(rollout)


def indented(text: str, margin: str = "    ") -> str:
    return "\n".join(f"{margin}{line}".rstrip(" ") for line in text.strip("\n").split("\n"))


def describe_ending(ending: Ending, answer: str | None, limits: str) -> str:
    """`limits` is the section of the settings that limits this model."""
    if limit := _LIMITS[limits].get(ending):
        return f"\nwarning: the model was cut off by {limit}. It gave no answer, and its work may be half done."
    heading = "Answer:" if ending is Ending.SUBMITTED else "Answer (the model stopped without submitting):"
    return f"\n{heading}\n{indented(answer or '(none)')}"


def describe_change(change: Change) -> str:
    sides = {"-": ("removed", change.removed), "+": ("added", change.added)}
    counts = [f"{rows.count:,} row{'s' * (rows.count > 1)} {verb}" for verb, rows in sides.values() if rows.count]
    heading = f"{change.kind} {change.name}: {', '.join([change.action, *counts])}"
    lines = [f"warning: {warning}" for warning in change.warnings]
    if change.action != "dropped":
        for part, values in change.definition.items():
            lines += [f"{sign} {part}: {own}" for sign, own in zip(sides, values, strict=True) if own is not None]
        for sign, (_, rows) in sides.items():
            lines += [f"{sign} {row[:_LONGEST_ROW]}{'...' * (len(row) > _LONGEST_ROW)}" for row in rows.examples]
            if more := rows.count - len(rows.examples):
                lines.append(f"{sign} and {more:,} more")
    return "\n".join([f"  {one_line(heading)}", *(f"    {one_line(line)}" for line in lines)])
