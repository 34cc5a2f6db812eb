"""OpenAI's two APIs: Chat Completions for any compatible server, and Responses for OpenAI's own models."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from delta_world.core.api_keys import OPENAI_KEYS
from delta_world.core.environment import ToolResult
from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Message
from delta_world.rollout.api.provider import Answer, Provider, Tokens
from delta_world.rollout.messages import StoredCall

_FINISHES = {"length": Ending.LENGTH, "content_filter": Ending.NO_CALL}
_BROKEN = ("error", "abort")
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")
"""Where other servers put a model's thinking, which some of them want back."""
_FILTERS = ("content_filter", "invalid_prompt", "bio_policy", "misalignment_policy_violation")
_CUTS = {"max_output_tokens": Ending.LENGTH, **dict.fromkeys(_FILTERS, Ending.NO_CALL)}
"""By the reason of an incomplete response, or the code of a failed one. Any other is the API's own failure."""


class OpenAi(Provider):
    """The SDK and the key, which both APIs share."""

    package = "openai"
    key_variables = OPENAI_KEYS
    url_variable = "OPENAI_BASE_URL"
    own_url = "https://api.openai.com/v1"
    others_need_key = False

    def _make_client(self, **options: Any) -> Any:
        return self.sdk.AsyncOpenAI(api_key=self._key or "no-key", **options)


class OpenAiChat(OpenAi):
    route = "/chat/completions"

    def _own_options(self, max_tokens: int, effort: str | None) -> Record:
        # A server that takes only the newer name says so, and one that takes only the older may ignore the newer.
        return {"max_tokens": max_tokens, "reasoning_effort": effort}

    def adapt(self, request: Record, complaint: str) -> str | None:
        if "max_tokens" not in request or "max_tokens" not in complaint:
            return super().adapt(request, complaint)
        self.options.pop("max_tokens", None)
        self.options["max_completion_tokens"] = request["max_tokens"]
        return "rejects `max_tokens`, so `max_completion_tokens` is sent"

    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        return {**self.options, "messages": list(messages), "tools": tools}

    @staticmethod
    def read(body: Record) -> Answer:
        choice = body["choices"][0]
        said, finish = choice["message"], choice.get("finish_reason")
        if finish in _BROKEN:
            raise ValueError(finish)
        content = said.get("content") or said.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        entries = said.get("tool_calls") or []
        calls = [_call(entry.get("id") or f"call_{number}", entry["function"]) for number, entry in enumerate(entries)]
        message = {"role": "assistant", "content": text or None, "tool_calls": list(map(_call_entry, entries, calls))}
        return Answer(
            text=text,
            calls=calls,
            messages=[message | {name: said[name] for name in _REASONING if said.get(name)}],
            tokens=_tokens(body.get("usage"), "prompt_tokens", "completion_tokens"),
            cut=Ending.NO_CALL if said.get("refusal") else _FINISHES.get(finish),
        )

    def results(self, results: Sequence[tuple[StoredCall, ToolResult]]) -> list[Message]:
        return [{"role": "tool", "tool_call_id": call.id, "content": result.observation} for call, result in results]


class OpenAiResponses(OpenAi):
    """On Chat Completions, OpenAI's reasoning models take no tools."""

    route = "/responses"

    def _own_options(self, max_tokens: int, effort: str | None) -> Record:
        # Nothing is stored at OpenAI, so the reasoning comes encrypted and goes back with the next request.
        stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
        return {"max_output_tokens": max_tokens, "reasoning": {"effort": effort} if effort else None, **stateless}

    def adapt(self, request: Record, complaint: str) -> str | None:
        if "include" not in request or "Encrypted content is not supported" not in complaint:
            return super().adapt(request, complaint)
        self.options.pop("include", None)
        return "does not reason, so no reasoning is asked for"

    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        listed = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
        return {**self.options, "input": list(messages), "tools": listed}

    @staticmethod
    def read(body: Record) -> Answer:
        if "choices" in body:  # A journal may hold replies that were paid for on Chat Completions.
            answer = OpenAiChat.read(body)
            said = [{"role": "assistant", "content": answer.text}] if answer.text else []
            return replace(answer, messages=[*said, *map(_call_item, answer.calls)])
        cut = None
        if body["status"] != "completed":
            cut = _CUTS[body["error"]["code"] if body["status"] == "failed" else body["incomplete_details"]["reason"]]
        items = [{key: value for key, value in item.items() if value is not None} for item in body["output"]]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        calls = []
        for item in items:
            if item["type"] == "function_call":
                calls.append(_call(item["call_id"], item))
                item |= _call_item(calls[-1])
        return Answer(
            text="\n".join(part.get("text") or part.get("refusal") or "" for part in parts),
            calls=calls,
            messages=items,
            tokens=_tokens(body.get("usage"), "input_tokens", "output_tokens"),
            cut=Ending.NO_CALL if any(part["type"] == "refusal" for part in parts) else cut,
        )

    def results(self, results: Sequence[tuple[StoredCall, ToolResult]]) -> list[Message]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": result.observation}
            for call, result in results
        ]


def _call(call_id: str, function: Record) -> StoredCall:
    return StoredCall(call_id, function.get("name"), function.get("arguments"))


def _repeatable(call: StoredCall) -> Record:
    """A call as a server takes it back: OpenAI checks the name's characters, and vLLM parses the arguments."""
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    try:
        is_object = isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    return {
        "name": re.sub(r"[^A-Za-z0-9_-]", "_", str(call.name or "_"))[:64],
        "arguments": arguments if is_object else "{}",
    }


def _call_entry(entry: Record, call: StoredCall) -> Record:
    signature = {"extra_content": entry["extra_content"]} if entry.get("extra_content") else {}
    return {"id": call.id, "type": "function", "function": _repeatable(call), **signature}


def _call_item(call: StoredCall) -> Record:
    return {"type": "function_call", "call_id": call.id, **_repeatable(call)}


def _tokens(usage: Record | None, input_name: str, output_name: str) -> Tokens | None:
    if not usage:
        return None
    details = usage.get(f"{input_name}_details") or {}
    read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
    prompt = int(usage[input_name])
    # Some servers count thinking in the total alone.
    output = max(int(usage[output_name]), int(usage.get("total_tokens") or 0) - prompt)
    return Tokens(max(prompt - read - written, 0), output, read, written)
