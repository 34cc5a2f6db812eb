"""Read back from an episode's messages which calls were run, and what each gave."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from delta_world.core.environment import Call
from delta_world.core.rollout import Message
from delta_world.rollout.call_styles import Malformed
from delta_world.rollout.messages import calls_of

_ERROR = re.compile(r"^Error: (.*)", re.MULTILINE)
_NOT_RUN = Malformed("").reply


def calls_with_outputs(messages: Sequence[Message]) -> Iterator[tuple[Call, str]]:
    """Each call that was run, short of `submit`. Those in the turn of a `submit` have no output on record."""
    for index, message in enumerate(messages):
        calls = takewhile(lambda call: call.tool != "submit", calls_of(message))
        replies = takewhile(lambda reply: reply["role"] == "tool", messages[index + 1 :])
        outputs = (reply["content"] for reply in replies if not reply["content"].startswith(_NOT_RUN))
        for call in calls:
            yield call, next(outputs, "")


def error_in(output: str) -> str | None:
    """The first line of a call's error, which may follow what the call printed."""
    return found[1] if (found := _ERROR.search(output)) else None
