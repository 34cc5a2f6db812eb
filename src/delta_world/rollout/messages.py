"""Chat messages in the usual form, the same for a teacher's episode and a sampled one."""

from collections.abc import Sequence

from delta_world.core.environment import Call
from delta_world.core.rollout import Message

SYSTEM_PROMPT = (
    "You operate Delta Lake tables in a Databricks-style workspace. "
    "Do the task with the tools, and call submit when it is done."
)


def opening_messages(prompt: str, system: str = SYSTEM_PROMPT) -> list[Message]:
    return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]


def assistant_message(content: str, calls: Sequence[Call]) -> Message:
    message: Message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {"type": "function", "function": {"name": call.tool, "arguments": call.arguments}} for call in calls
        ]
    return message


def tool_message(text: str) -> Message:
    return {"role": "tool", "content": text}


def calls_of(message: Message) -> list[Call]:
    return [Call(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", ())]
