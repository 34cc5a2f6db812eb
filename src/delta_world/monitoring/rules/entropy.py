"""Entropy that runs away from where it began. The study saw it rise 2.3 and 3.2 times, and halve."""

from collections.abc import Iterator
from statistics import fmean

from delta_world.core.rollout import Rollout
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.rules._trends import average, span
from delta_world.monitoring.tally import tally

LEVEL = "warn"
TREND = True

_FACTOR = 2
_SMALLEST_CHANGE_NATS = 0.02


def on_step(history: History) -> Iterator[Concern]:
    size = (history.settings.guard.window + 1) // 2
    steps = [step for step in history.steps if step.get("entropy") is not None]
    if len(steps) < 2 * size:
        return
    first, recent = steps[:size], steps[-size:]
    before, now = (fmean(step["entropy"] for step in part) for part in (first, recent))
    if abs(now - before) < _SMALLEST_CHANGE_NATS or before / _FACTOR < now < before * _FACTOR:
        return
    rose = now > before

    def is_beyond(rollout: Rollout) -> bool:
        surprise = tally([rollout])["surprise"]
        return surprise is not None and (surprise > now) == rose

    yield Concern(
        f"The policy's entropy {'rose' if rose else 'fell'} from {before:.3f} over {span(first)} to {now:.3f} over"
        f" {span(recent)}, while an episode's generated tokens went from {average(first, 'generated_tokens'):.0f} to"
        f" {average(recent, 'generated_tokens'):.0f}.",
        "That is harmless while reward rises. If the rollouts ramble, lower train.learning_rate or λ."
        if rose
        else "That is harmless while groups stay mixed. If they do not, try the grpo-kl arm or a lower learning rate.",
        "rising" if rose else "falling",
        shown_by=is_beyond,
    )
