"""Any server that speaks OpenAI's Chat Completions API."""

import json
import re
from collections.abc import Sequence
from typing import Any

from delta_world.core.api_keys import OPENAI_KEYS
from delta_world.core.environment import ToolResult
from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Message
from delta_world.core.settings.api import ApiSettings
from delta_world.rollout.api.provider import Answer, Provider, Tokens, ToolUse

_CUTS = {"length": Ending.LENGTH, "content_filter": Ending.NO_CALL}
_BROKEN = ("error", "abort")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")
"""Where other servers put a model's thinking, which some of them want back."""


class OpenAi(Provider):
    """The SDK and the key, which both of OpenAI's APIs share."""

    package = "openai"
    key_variables = OPENAI_KEYS
    url_variable = "OPENAI_BASE_URL"
    own_url = "https://api.openai.com/v1"
    others_need_key = False

    def _make_client(self, **options: Any) -> Any:
        return self.sdk.AsyncOpenAI(api_key=self._key or "no-key", **options)


class OpenAiChat(OpenAi):
    def __init__(self, model: str, settings: ApiSettings, temperature: float) -> None:
        super().__init__(model, settings, temperature)
        # A server that takes only the newer name says so, and one that takes only the older may ignore the newer.
        self.options["max_tokens"] = settings.max_tokens
        if settings.reasoning_effort:
            self.options["reasoning_effort"] = settings.reasoning_effort

    def adapt(self, request: Record, complaint: str) -> str | None:
        if "max_tokens" not in request or "max_tokens" not in complaint:
            return super().adapt(request, complaint)
        self.options.pop("max_tokens", None)
        self.options["max_completion_tokens"] = self._settings.max_tokens
        return "rejects `max_tokens`, so `max_completion_tokens` is sent"

    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        return {**self.options, "messages": list(messages), "tools": tools}

    async def send(self, request: Record) -> bytes:
        response = await self._client.chat.completions.with_raw_response.create(**request)
        return response.http_response.content

    def read(self, body: Record) -> Answer:
        return read_completion(body)

    def results(self, uses: Sequence[ToolUse], results: Sequence[ToolResult]) -> list[Message]:
        return [
            {"role": "tool", "tool_call_id": use.id, "content": result.observation}
            for use, result in zip(uses, results, strict=True)
        ]


def read_completion(body: Record) -> Answer:
    choice = body["choices"][0]
    said, finish = choice["message"], choice.get("finish_reason")
    if finish in _BROKEN:
        raise ValueError(finish)
    content = said.get("content") or said.get("refusal") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    calls = said.get("tool_calls") or []
    uses = [
        ToolUse(call.get("id") or f"call_{number}", call["function"].get("name"), call["function"].get("arguments"))
        for number, call in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text or None, "tool_calls": list(map(_repeated, calls, uses))}
    return Answer(
        text=text,
        uses=uses,
        messages=[message | {name: said[name] for name in _REASONING if said.get(name)}],
        tokens=_tokens(body["usage"]) if body.get("usage") else None,
        cut=Ending.NO_CALL if said.get("refusal") else _CUTS.get(finish),
    )


def repeatable(use: ToolUse) -> Record:
    """A call as a server takes it back: OpenAI checks the name's characters, and vLLM parses the arguments."""
    arguments = use.arguments if isinstance(use.arguments, str) else json.dumps(use.arguments)
    try:
        is_object = isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", str(use.name or "_"))[:64],
        "arguments": arguments if is_object else "{}",
    }


def _repeated(call: Record, use: ToolUse) -> Record:
    signature = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}
    return {"id": use.id, "type": "function", "function": repeatable(use), **signature}


def _tokens(usage: Record) -> Tokens:
    details = usage.get("prompt_tokens_details") or {}
    read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
    prompt = int(usage["prompt_tokens"])
    # Some servers count thinking in the total alone.
    output = max(int(usage["completion_tokens"]), int(usage.get("total_tokens") or 0) - prompt)
    return Tokens(max(prompt - read - written, 0), output, read, written)
