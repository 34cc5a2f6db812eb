"""OpenAI's own models, through its Responses API. On Chat Completions, its reasoning models take no tools."""

from collections.abc import Sequence
from dataclasses import replace

from delta_world.core.environment import ToolResult
from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Message
from delta_world.core.settings.api import ApiSettings
from delta_world.rollout.api.openai_chat import OpenAi, read_completion, repeatable
from delta_world.rollout.api.provider import Answer, Tokens, ToolUse

_CUTS = {
    "max_output_tokens": Ending.LENGTH,
    **dict.fromkeys(
        ("content_filter", "invalid_prompt", "bio_policy", "misalignment_policy_violation"), Ending.NO_CALL
    ),
}
"""By the reason of an incomplete response, or the code of a failed one. Any other is the API's own failure."""


class OpenAiResponses(OpenAi):
    def __init__(self, model: str, settings: ApiSettings, temperature: float) -> None:
        super().__init__(model, settings, temperature)
        # Nothing is stored at OpenAI, so the reasoning comes encrypted and goes back with the next request.
        self.options |= {
            "max_output_tokens": settings.max_tokens,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }
        if settings.reasoning_effort:
            self.options["reasoning"] = {"effort": settings.reasoning_effort}

    def adapt(self, request: Record, complaint: str) -> str | None:
        if "include" not in request or "Encrypted content is not supported" not in complaint:
            return super().adapt(request, complaint)
        self.options.pop("include", None)
        return "does not reason, so no reasoning is asked for"

    def request(self, messages: Sequence[Message], tools: list[Record]) -> Record:
        listed = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
        return {**self.options, "input": list(messages), "tools": listed}

    async def send(self, request: Record) -> bytes:
        response = await self._client.responses.with_raw_response.create(**request)
        return response.http_response.content

    def read(self, body: Record) -> Answer:
        if "choices" in body:  # A journal may hold replies that were paid for on Chat Completions.
            answer = read_completion(body)
            said = [{"role": "assistant", "content": answer.text}] if answer.text else []
            return replace(answer, messages=[*said, *map(_call_item, answer.uses)])
        cut = None
        if body["status"] != "completed":
            cut = _CUTS[body["error"]["code"] if body["status"] == "failed" else body["incomplete_details"]["reason"]]
        items = [{key: value for key, value in item.items() if value is not None} for item in body["output"]]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        return Answer(
            text="\n".join(part.get("text") or part.get("refusal") or "" for part in parts),
            uses=[_use(item) for item in items if item["type"] == "function_call"],
            messages=[item | _call_item(_use(item)) if item["type"] == "function_call" else item for item in items],
            tokens=_tokens(body["usage"]) if body.get("usage") else None,
            cut=Ending.NO_CALL if any(part["type"] == "refusal" for part in parts) else cut,
        )

    def results(self, uses: Sequence[ToolUse], results: Sequence[ToolResult]) -> list[Message]:
        return [
            {"type": "function_call_output", "call_id": use.id, "output": result.observation}
            for use, result in zip(uses, results, strict=True)
        ]


def _use(item: Record) -> ToolUse:
    return ToolUse(item["call_id"], item.get("name"), item.get("arguments"))


def _call_item(use: ToolUse) -> Record:
    return {"type": "function_call", "call_id": use.id, **repeatable(use)}


def _tokens(usage: Record) -> Tokens:
    details = usage.get("input_tokens_details") or {}
    read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
    return Tokens(max(int(usage["input_tokens"]) - read - written, 0), int(usage["output_tokens"]), read, written)
