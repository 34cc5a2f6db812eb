"""Claude, through Anthropic's Messages API."""

from collections.abc import Sequence
from typing import Any

from delta_world.core.api_keys import ANTHROPIC_KEYS
from delta_world.core.environment import ToolResult
from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Message
from delta_world.rollout.api.provider import Answer, Provider, Tokens
from delta_world.rollout.messages import StoredCall

_CUTS = {
    "max_tokens": Ending.LENGTH,
    "model_context_window_exceeded": Ending.CONTEXT,
    "refusal": Ending.NO_CALL,
    "schema_enforcement_failed": Ending.NO_CALL,
}
_USAGE = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicMessages(Provider):
    package = "anthropic"
    key_variables = ANTHROPIC_KEYS
    url_variable = "ANTHROPIC_BASE_URL"
    own_url = "https://api.anthropic.com"
    route = "/v1/messages"
    others_need_key = True

    def _own_options(self, max_tokens: int, effort: str | None) -> Record:
        output = {"effort": effort} if effort else None
        return {"max_tokens": max_tokens, "cache_control": {"type": "ephemeral"}, "output_config": output}

    def _make_client(self, **options: Any) -> Any:
        credential = "api_key" if self.key_variable == ANTHROPIC_KEYS[0] else "auth_token"
        return self.sdk.AsyncAnthropic(**{credential: self._key}, **options)

    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        system, *rest = messages
        listed = [
            {"name": function["name"], "description": function["description"], "input_schema": function["parameters"]}
            for function in (tool["function"] for tool in tools)
        ]
        return {**self.options, "system": system["content"], "messages": rest, "tools": listed}

    @staticmethod
    def read(body: Record) -> Answer:
        # Thinking must go back unchanged. A blank text block, which the API may give, it does not take back.
        blocks = [block for block in body["content"] if block["type"] != "text" or block["text"].strip()]
        usage = body.get("usage")
        return Answer(
            text="\n".join(block["text"] for block in blocks if block["type"] == "text"),
            calls=[StoredCall(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
            messages=[{"role": "assistant", "content": blocks}],
            tokens=Tokens(*(int(usage.get(name) or 0) for name in _USAGE)) if usage else None,
            cut=_CUTS.get(body["stop_reason"]),
        )

    def results(self, results: Sequence[tuple[StoredCall, ToolResult]]) -> list[Message]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result.observation, "is_error": result.error}
            for call, result in results
        ]
        return [{"role": "user", "content": blocks}]
