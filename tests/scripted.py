"""A sampler that says what it is told to, and an environment that fails when it is told to."""

import asyncio
from dataclasses import dataclass, field
from itertools import groupby

from delta_world.core.engine import Sample
from delta_world.core.environment import TOOLS, Call, ToolResult, Verdict
from delta_world.core.errors import InfrastructureError
from delta_world.rollout.parsing import format_call

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sql(query):
    return format_call(Call("run_sql", {"query": query}))


def submit(answer="done"):
    return format_call(Call("submit", {"answer": answer}))


def runs(tokenizer, rollout):
    """Each stretch of one role, as (role, text)."""
    grouped = groupby(zip(rollout.roles, rollout.tokens, strict=True), key=lambda pair: pair[0])
    return [(role, tokenizer.decode([token for _, token in run])) for role, run in grouped]


class ScriptedSampler:
    """Gives its turns in order, each a text, a list of ids or an error to raise, within the request's limit."""

    def __init__(self, tokenizer, turns, versions=()):
        self.versions = iter(versions)
        self.tokenizer = tokenizer
        self.turns = iter(turns)
        self.requests = []

    async def sample(self, request):
        self.requests.append(request)
        turn = next(self.turns)
        if isinstance(turn, Exception):
            raise turn
        ids = self.tokenizer.encode(turn, add_special_tokens=False) if isinstance(turn, str) else turn
        tokens = [*ids, self.tokenizer.eos_token_id][: request.max_new_tokens]
        return Sample(tokens, [-0.5] * len(tokens), tokens[-1] in request.stop_tokens, next(self.versions, 0))


@dataclass
class EchoEnvironment:
    """Answers a query with its own text, unless `outputs` has another. `failures` lists the methods to fail."""

    outputs: dict = field(default_factory=dict)
    failures: list = field(default_factory=list)
    episodes: list = field(default_factory=list)
    hanging: asyncio.Event = field(default_factory=asyncio.Event)

    async def open(self, task):
        self.maybe_fail("open")
        self.episodes.append(EchoEpisode(self, task))
        return self.episodes[-1]

    def maybe_fail(self, method):
        if self.failures[:1] == [method]:
            raise InfrastructureError(f"{self.failures.pop(0)} broke")


class EchoEpisode:
    family, kind, prompt, tools = "A", "overwrite", "Fix the table.", TOOLS

    def __init__(self, environment, task):
        self.environment, self.task = environment, task
        self.calls, self.closed, self.replays = [], False, 0
        self.cache_hits = self.cache_lookups = 0

    async def call(self, call):
        self.environment.maybe_fail("call")
        self.calls.append(call)
        (text,) = call.arguments.values()
        if text == "hang":
            self.environment.hanging.set()
            await asyncio.Event().wait()
        await asyncio.sleep(0)
        return ToolResult(self.environment.outputs.get(text, text), done=call.tool == "submit")

    async def finish(self):
        self.environment.maybe_fail("finish")
        return Verdict(1.0, "judged")

    async def close(self):
        await asyncio.sleep(0)
        self.closed = True
