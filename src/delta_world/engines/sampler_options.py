"""What the `sampler` settings mean to vLLM, whichever engine starts it."""

from delta_world.core.settings.sampler import SamplerSettings

_COMPILATION = {"on": {}, "decode_only": {"cudagraph_mode": "FULL_DECODE_ONLY"}, "eager_backend": {"backend": "eager"}}


def compilation_config(sampler: SamplerSettings) -> dict[str, str]:
    """vLLM's option of this name. It is empty where vLLM's own default is meant."""
    return {} if sampler.eager else dict(_COMPILATION[sampler.graphs])
