"""The settings that shape what is sampled. Each evaluation stores them, so that training can be held to S0's."""

from delta_world.core.formats import Record
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS

_NAMES = (
    *("agent.temperature", "agent.max_turns", "agent.max_new_tokens", "agent.context_tokens"),
    *("engine.name", "engine.precision"),
    *("sampler.python", "sampler.url"),
    *("sampler.eager", "sampler.graphs", "sampler.prefix_caching", "sampler.prefill_chunk"),
)


def sampling_settings(settings: Settings) -> Record:
    tree = settings.model_dump(mode="json")
    return {key.name: key.value_in(tree) for key in KEYS if key.name in _NAMES}
