"""The eight panels of a run and the guide's panel, for Grafana and the report alike."""

from dataclasses import dataclass
from typing import Literal

from delta_world.monitoring.catalog import METRICS, Metric

Unit = Literal["share", "number", "nats", "seconds", "dollars"]


@dataclass(frozen=True)
class Chart:
    """Metrics that share an axis."""

    title: str
    series: dict[str, Metric]
    """Each by its legend. A metric with labels is a line for each of their values."""
    unit: Unit
    log_scale: bool = False
    limit: float | None = None
    """A value above this is not healthy."""


@dataclass(frozen=True)
class Panel:
    title: str
    healthy: str
    reading: str
    charts: tuple[Chart, ...]

    @property
    def metrics(self) -> list[Metric]:
        return [metric for chart in self.charts for metric in chart.series.values()]


def _chart(title: str, unit: Unit, names: dict[str, str], *, log: bool = False, limit: float | None = None) -> Chart:
    return Chart(title, {legend: METRICS[name] for legend, name in names.items()}, unit, log, limit)


PANELS = (
    Panel(
        "Step-1 reward against the SFT checkpoint",
        "Step 1 lies between the lowest and the highest reward that sampling noise explains.",
        "Step 1 samples the SFT checkpoint, so it should score like it. Few prompts make the range wide;"
        " outside it, training is not sampling the model that was evaluated. Under adaptive task sampling, a reward"
        " that stays near 0.5 is healthy: read progress from pass@1 on dev.",
        (
            _chart(
                "Step 1 and the SFT checkpoint",
                "share",
                {
                    "step 1": "first_step_reward",
                    "SFT on dev": "start_pass_at_1",
                    "lowest": "first_step_low_reward",
                    "highest": "first_step_high_reward",
                },
            ),
            _chart("Reward", "share", {"step": "reward", "window": "window_reward", "SFT on dev": "start_pass_at_1"}),
        ),
    ),
    Panel(
        "Sampler against trainer",
        "Worst ratio about 1.01, generation KL error about 3e-4 and under 0.005, no corrupted rollout.",
        "A spike means that the sampler wrote tokens that the policy would not. It comes and goes, so one is enough.",
        (
            _chart("Worst sequence's probability ratio", "number", {"ratio": "max_seq_mult_prob_error"}, log=True),
            _chart("Corrupted rollouts", "number", {"corrupted": "corrupted_rollouts"}, limit=0),
            _chart("Generation KL error", "nats", {"KL error": "gen_kl_error"}, log=True, limit=0.005),
            _chart("Largest token gap", "nats", {"gap": "max_logprob_gap_nats"}, log=True, limit=10),
        ),
    ),
    Panel(
        "Groups in which every rollout failed",
        "Falling, in every family, to a floor near the share of tasks that no model solves. Half of the groups or more"
        " are mixed.",
        "Such a group gives GRPO no gradient. A family that climbs to 1 is being lost, even while the mean holds.",
        (
            _chart("All-fail share by family, over the window", "share", {"family": "window_family_all_fail_ratio"}),
            _chart("All-fail share by kind, over the window", "share", {"kind": "window_kind_all_fail_ratio"}),
            _chart(
                "Groups, over the window",
                "share",
                {
                    "all fail": "window_all_fail_ratio",
                    "mixed": "window_mixed_ratio",
                    "all pass": "window_all_pass_ratio",
                    "mixed, whole run": "run_mixed_ratio",
                },
            ),
            _chart(
                "Share of the prompts by family, over the window", "share", {"family": "window_family_prompt_ratio"}
            ),
        ),
    ),
    Panel(
        "Habits against the SFT checkpoint",
        "Endings near the SFT checkpoint's, key commands steady or rising, few false successes.",
        "A habit that only one family needs can fade at no cost to the others.",
        (
            _chart("How episodes end", "share", {"window": "window_ending_ratio", "SFT": "start_ending_ratio"}),
            _chart("Key commands", "share", {"window": "window_command_ratio", "SFT": "start_command_ratio"}),
            _chart(
                "False successes: claimed with nothing done",
                "share",
                {"window": "window_empty_claim_ratio", "SFT": "start_empty_claim_ratio"},
            ),
        ),
    ),
    Panel(
        "Entropy and generated length",
        "Flat or slowly falling: between half and twice the first steps' entropy.",
        "Entropy and length that rise together mean rambling. Entropy that collapses leaves groups with no variety.",
        (
            _chart("Policy entropy", "nats", {"entropy": "entropy_nats"}),
            _chart("Generated tokens an episode", "number", {"tokens": "generated_tokens"}),
            _chart("Gradient norm", "number", {"norm": "grad_norm"}),
        ),
    ),
    Panel(
        "Observation loss beside reward and truncation",
        "The loss falls while reward holds or rises, and truncation stays low.",
        "A loss that falls while reward collapses means that the policy seeks output that is easy to predict,"
        " often by repeating a call until it is cut off.",
        (
            _chart("Observation loss", "nats", {"loss": "observation_loss_nats"}),
            _chart("Reward and truncation", "share", {"reward": "reward", "truncated": "truncation_ratio"}),
        ),
    ),
    Panel(
        "Step time, episodes in flight and environment errors",
        "Steady step time, more episodes generating than waiting, no environment errors.",
        "When most episodes wait on tools, the GPU is idle and the workspace sets the cost: add services.",
        (
            _chart(
                "Step time",
                "seconds",
                {
                    "rollout": "rollout_seconds",
                    "waiting for it": "rollout_wait_seconds",
                    "scoring": "score_seconds",
                    "training": "update_seconds",
                    "weight transfer": "sync_seconds",
                },
            ),
            _chart("Episodes now", "number", {"generating": "generating_episodes", "waiting": "waiting_episodes"}),
            _chart(
                "Episodes, as a mean over the rollout",
                "number",
                {"generating": "mean_generating_episodes", "waiting": "mean_waiting_episodes"},
            ),
            _chart("Environment errors", "number", {"lost": "environment_errors", "retried": "retries"}),
            _chart("Cache hit rate", "share", {"hits": "cache_hit_ratio"}),
            _chart("Money", "dollars", {"spent": "spent_dollars", "projected": "projected_dollars"}),
        ),
    ),
    Panel(
        "Held-out pass@1 by family",
        "Above the SFT checkpoint's overall, with no family far below its own start.",
        "Training reward can match the overall pass@1 and still hide a lost family.",
        (_chart("Pass@1 on dev", "share", {"all": "eval_pass_at_1", "family": "eval_family_pass_at_1"}),),
    ),
)

GUIDE_PANEL = Panel(
    "The guide",
    "A guided kind's strength falls as its reward rises, until its demonstrations are withdrawn.",
    "Demonstrations are in none of the reward metrics, and no evaluation has help.",
    (
        _chart("Strength", "share", {"strength": "guide_strength"}),
        _chart("Demonstrations in the batch", "number", {"demonstrations": "guide_demonstrations"}),
    ),
)
"""Only a guided run has these metrics."""
