"""Models behind an API, named `anthropic:MODEL` or `openai:MODEL`. An SDK is imported only when it is used."""

from delta_world.rollout.api.policy import ApiAgent, check_api_model, is_api_model, open_api_agent

__all__ = ["ApiAgent", "check_api_model", "is_api_model", "open_api_agent"]
