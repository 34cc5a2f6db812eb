"""What to change when the sampler and the trainer disagree."""

from delta_world.core.settings import Settings


def remedy(settings: Settings) -> dict[str, str]:
    if settings.guard.drill_share:
        return {"guard.drill_share": "0"}
    if not settings.sampler.eager:
        return {"sampler.eager": "true"}
    return {"sampler.prefix_caching": "false"} if settings.sampler.prefix_caching else {}
