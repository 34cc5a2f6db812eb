"""Whether an episode's tokens and their roles agree with what the model's chat template makes of the same messages.

The episode loop tokenizes one turn at a time. Here the template renders the whole conversation, for comparison.
"""

from typing import Any

from delta_world.core.rollout import Role, spans_of
from delta_world.preflight.doctor import Check
from delta_world.rollout.messages import calls_of
from delta_world.rollout.transcript import ChatFormat, Transcript


def check_template(tokenizer: Any, chat: ChatFormat, transcript: Transcript) -> Check:
    """`transcript` is a teacher's episode."""
    if fault := _role_fault(chat, transcript):
        return _failed(fault)
    template, exact = chat.template, True
    turns = [index for index, message in enumerate(transcript.messages) if message["role"] == "assistant"]
    since = 0
    for number, (turn, span) in enumerate(zip(turns, spans_of(transcript.roles, Role.ACTION), strict=True), 1):
        rendered = template.opening(transcript.messages[:turn])
        # Only from the last end of turn on: a template may rewrite earlier turns, and sampled tokens must stay.
        ours = chat.decode(transcript.tokens[since : span.start])
        if not _squeezed(rendered).endswith(_squeezed(ours)):
            return _failed(f"before turn {number} the template writes {rendered[-120:]!r}, and we {ours[-120:]!r}")
        exact &= rendered == chat.decode(transcript.tokens[: span.start])
        since = span.stop - 1
    if not tokenizer.chat_template:
        return Check("template", "warning", "the model has no chat template, so a plain one of ours is used")
    if not exact:
        detail = "roles agree, but the template rewrites earlier turns or their spacing, and we keep them as sampled"
        return Check("template", "warning", detail)
    detail = f"text and roles of {len(turns)} turns agree with the model's chat template"
    return Check("template", "ok", detail if template.has_tools else f"{detail}, with tools in our own wording")


def _role_fault(chat: ChatFormat, transcript: Transcript) -> str | None:
    said = [message for message in transcript.messages if message["role"] == "assistant"]
    actions = [transcript.tokens[span] for span in spans_of(transcript.roles, Role.ACTION)]
    if len(actions) != len(said):
        return f"{len(said)} assistant turns became {len(actions)} stretches of action tokens"
    for message, tokens in zip(said, actions, strict=True):
        if [token in chat.stop_tokens for token in tokens] != [False] * (len(tokens) - 1) + [True]:
            return f"sampling would not stop exactly at the end of {chat.decode(tokens)!r}"
        if chat.read(tokens, first=tokens is actions[0]).attempts != calls_of(message):
            return f"{chat.decode(tokens)!r} does not read back as the call that it stands for"
    replies = "".join(chat.template.reply(m["content"]) for m in transcript.messages if m["role"] == "tool")
    seen = "".join(chat.decode(transcript.tokens[span]) for span in spans_of(transcript.roles, Role.OBSERVATION))
    if _squeezed(seen) != _squeezed(replies):
        return f"the observation tokens read {seen[:120]!r}, and the tools said {replies[:120]!r}"
    return None


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _failed(fault: str) -> Check:
    return Check("template", "failed", f"{fault}. To train on such tokens all the same, set doctor.skip=template")
