"""Models behind an API, named `anthropic:MODEL` or `openai:MODEL`. An SDK is imported only when it is used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import UserError
from delta_world.core.logs import holding_log
from delta_world.core.progress import Progress
from delta_world.core.settings import Settings
from delta_world.rollout.api.anthropic_messages import AnthropicMessages
from delta_world.rollout.api.asking import Asker
from delta_world.rollout.api.journal import Journal
from delta_world.rollout.api.openai_chat import OpenAiChat
from delta_world.rollout.api.openai_responses import OpenAiResponses
from delta_world.rollout.api.policy import ApiAgent
from delta_world.rollout.api.provider import Provider

__all__ = ["ApiAgent", "check_api_model", "is_api_model", "open_api_agent"]

_PROVIDERS: dict[str, type[Provider]] = {"anthropic": AnthropicMessages, "openai": OpenAiChat}


def is_api_model(name: str) -> bool:
    provider, colon, _ = name.partition(":")
    return bool(colon) and provider in _PROVIDERS


def check_api_model(name: str, settings: Settings) -> None:
    """Refuse a bad name, a missing key or SDK, a paid API with no cap, or a cap with no prices. Nothing is sent."""
    _provider(name, settings)


@asynccontextmanager
async def open_api_agent(
    name: str, environment: Environment, settings: Settings, journal: Path, progress: Progress
) -> AsyncIterator[ApiAgent]:
    """An agent that keeps each paid reply in the file `journal`, and never pays for one that is there already."""
    provider = _provider(name, settings)
    with holding_log(journal):
        replies = Journal(journal, name, settings.api)
        async with provider.connected():
            asker = Asker(provider, replies, settings.api, progress)
            try:
                yield ApiAgent(provider, asker, replies, environment, settings)
            finally:
                await asker.close()
                replies.close()


def _provider(name: str, settings: Settings) -> Provider:
    provider, _, model = name.partition(":")
    if provider not in _PROVIDERS or not model.strip():
        raise UserError(f"{name!r} names no API model. Write anthropic:MODEL or openai:MODEL.")
    api = settings.api
    kind = OpenAiResponses if provider == "openai" and OpenAiResponses.is_reached_by(api) else _PROVIDERS[provider]
    made = kind(model, api, settings.agent.temperature)
    if api.max_dollars is None and made.may_bill:
        free = "" if made.is_own else " If the server costs nothing, set all three to 0."
        raise UserError(
            f"{name} is not called without a spending cap. Set api.max_dollars, with api.input_price and"
            f" api.output_price in dollars for a million tokens.{free}"
        )
    if api.max_dollars is not None and None in (api.input_price, api.output_price):
        raise UserError(
            f"api.max_dollars cannot be enforced without the prices of {name}."
            " Set api.input_price and api.output_price, in dollars for a million tokens."
        )
    return made
