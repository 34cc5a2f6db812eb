"""Every metric: where it is in a stored record, and its name and meaning in every exporter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from delta_world.core.formats import Record
from delta_world.environment import CATALOG

Source = Literal["step", "evaluation", "live"]

PREFIX = "delta_world_"


@dataclass(frozen=True)
class Metric:
    """In Prometheus each is a gauge."""

    key: str
    """Its path in a record. A part in braces stands for every key there, and is a label: `reward_by_kind.{kind}`."""
    name: str
    """Unique, and by Prometheus's rules."""
    help: str
    source: Source = "step"

    @property
    def prometheus_name(self) -> str:
        return PREFIX + self.name

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(part[1:-1] for part in self.key.split(".") if part.startswith("{"))

    def points(self, record: Record) -> Iterator["Point"]:
        """Its values in a record. One that is null or missing gives no point."""
        for labels, value in _walk(record, self.key.split(".")):
            yield Point(self, labels, value)


class Point(NamedTuple):
    metric: Metric
    labels: dict[str, str]
    value: float

    @property
    def full_labels(self) -> dict[str, str]:
        """With a kind's family as a label of its own, so that `erasure/combined` is two labels."""
        if "kind" not in self.labels:
            return self.labels
        family, _, kind = self.labels["kind"].rpartition("/")
        family = family or next((own for own, _ in CATALOG.kinds_named(kind)), "")
        return {"family": family, **self.labels, "kind": kind}


def _walk(node: Any, path: list[str]) -> Iterator[tuple[dict[str, str], float]]:
    if not path:
        if isinstance(node, int | float) and math.isfinite(node):
            yield {}, float(node)
    elif isinstance(node, dict) and path[0].startswith("{"):
        for key, child in node.items():
            yield from (({path[0][1:-1]: key, **labels}, value) for labels, value in _walk(child, path[1:]))
    elif isinstance(node, dict):
        yield from _walk(node.get(path[0]), path[1:])


_OUTCOMES = [
    ("reward", "reward", "Mean reward"),
    ("all_fail_share", "all_fail_ratio", "Share of groups in which every rollout failed"),
    ("mixed_share", "mixed_ratio", "Share of groups whose rewards differ"),
    ("all_pass_share", "all_pass_ratio", "Share of groups in which every rollout passed"),
]
_HABITS = [
    ("ending_shares.{ending}", "ending_ratio", "Share of rollouts that ended in each way"),
    ("command_shares.{family}.{command}", "command_ratio", "Share of a family's rollouts that ran each key command"),
    ("empty_claim_share", "empty_claim_ratio", "Share of rollouts that claimed success and had changed nothing"),
    ("truncation_rate", "truncation_ratio", "Share of rollouts cut off by a limit on turns or tokens"),
]
# These add to the key, the name and the meaning of the metrics above.
_SPANS = [("", "", "in the step"), ("window.", "window_", "over the latest steps")]
_AT_START = ("start.", "start_", "for the SFT checkpoint")
_SPLITS = [("", "", ""), ("_by_family.{family}", "family_", ", by family"), ("_by_kind.{kind}", "kind_", ", by kind")]

_ALL = [
    *(
        Metric(f"{within}{key}{by}", f"{span}{split}{name}", f"{meaning} {when}{how}.")
        for key, name, meaning in _OUTCOMES
        for within, span, when in _SPANS
        for by, split, how in _SPLITS
    ),
    *(
        Metric(within + key, span + name, f"{meaning}, {when}.")
        for key, name, meaning in _HABITS
        for within, span, when in [*_SPANS, _AT_START]
    ),
    Metric("run_mixed_share", "run_mixed_ratio", "Share of groups whose rewards differ, over the whole run so far."),
    Metric(
        "window.prompt_share_by_family.{family}",
        "window_family_prompt_ratio",
        "A family's share of the prompts over the latest steps.",
    ),
    # Step 1 against the SFT checkpoint. Every step repeats these, so that they stay on a dashboard.
    Metric("start.pass_at_1", "start_pass_at_1", "The SFT checkpoint's pass@1 on dev."),
    Metric("first_step.reward", "first_step_reward", "The reward of step 1, which samples the SFT checkpoint."),
    Metric("first_step.mean", "first_step_expected_reward", "What the first evaluation predicts for step 1."),
    Metric("first_step.low", "first_step_low_reward", "The lowest reward of step 1 that sampling noise explains."),
    Metric("first_step.high", "first_step_high_reward", "The highest reward of step 1 that sampling noise explains."),
    # The sampler against the trainer.
    Metric("gen_kl_error", "gen_kl_error", "The generation KL error: the sampler's divergence from the trainer."),
    Metric("max_seq_mult_prob_error", "max_seq_mult_prob_error", "The worst sequence's probability ratio."),
    Metric("max_logprob_gap", "max_logprob_gap_nats", "The largest gap between sampler and trainer on a token."),
    Metric("corrupted", "corrupted_rollouts", "Rollouts of the step with a sampled token over 10 nats apart."),
    Metric("corrupted_share", "corrupted_ratio", "Share of the step's scored rollouts that are corrupted."),
    Metric("staleness", "staleness", "1 if the step was played during the last one's update, and otherwise 0."),
    Metric("stale_kl", "stale_kl_nats", "The sampler's divergence from the trainer when it is one step behind."),
    Metric("stale_capped_share", "stale_capped_ratio", "Share of sampled tokens whose importance ratio was capped."),
    # The policy and its update.
    Metric("entropy", "entropy_nats", "The policy's entropy for each sampled token, by NeMo RL's estimate."),
    Metric("generated_tokens", "generated_tokens", "Mean number of tokens that the policy wrote in an episode."),
    Metric("observation_loss", "observation_loss_nats", "Cross-entropy for each token of tool output."),
    Metric("step", "step", "The last step done."),
    Metric("loss", "loss", "The loss, as a mean over the step's updates."),
    Metric("policy_loss", "policy_loss", "GRPO's term of the loss."),
    Metric("predict_loss", "predict_loss", "The supervised term of the loss: ECHO's, and the guide's."),
    Metric("kl_loss", "kl_loss", "The KL penalty's term of the loss."),
    Metric("grad_norm", "grad_norm", "The gradient's norm before clipping."),
    Metric("learning_rate", "learning_rate", "The step's learning rate."),
    Metric("not_finite", "not_finite_figures", "How many of the step's metrics were infinite or not a number."),
    Metric("guide.{kind}.strength", "guide_strength", "How strongly a kind is guided, from 0 to 1."),
    Metric("guide.{kind}.demonstrations", "guide_demonstrations", "Demonstrations of a kind in the step's batch."),
    # Episodes, and where a step's time goes.
    Metric("episodes", "episodes", "Episodes played in the step."),
    Metric("endings.{ending}", "ended_episodes", "Episodes of the step, by how they ended."),
    Metric("environment_errors", "environment_errors", "Episodes of the step that our own errors cost."),
    Metric("retries", "retries", "Attempts in the step that were run again or replayed after an error of ours."),
    Metric("step_s", "step_seconds", "Time of the whole step."),
    Metric("rollout_s", "rollout_seconds", "Time spent playing the step's episodes."),
    Metric("rollout_wait_s", "rollout_wait_seconds", "Time that the trainer waited for the step's episodes."),
    Metric("score_s", "score_seconds", "Time spent scoring and storing the step's rollouts."),
    Metric("update_s", "update_seconds", "Time spent training."),
    Metric("sync_s", "sync_seconds", "Time spent giving the sampler the new weights."),
    Metric("mean_generating", "mean_generating_episodes", "Episodes with the sampler, as a mean over the rollout."),
    Metric("mean_waiting", "mean_waiting_episodes", "Episodes waiting on tools, as a mean over the rollout."),
    Metric("cache_hit_rate", "cache_hit_ratio", "Share of the step's statements and verdicts that the cache had."),
    Metric("generating", "generating_episodes", "Episodes with the sampler now.", "live"),
    Metric("waiting", "waiting_episodes", "Episodes waiting on tools now.", "live"),
    Metric("idle_s", "idle_seconds", "Time since the run last finished anything.", "live"),
    # Cost.
    Metric("spent_s", "spent_seconds", "Time that the run has taken, over all resumptions."),
    Metric("spent_gpu_s", "spent_gpu_seconds", "Time that the run has taken, times the GPUs held."),
    Metric("spent_dollars", "spent_dollars", "Money spent, over all resumptions."),
    Metric("gpus", "gpus", "The GPUs that the run holds."),
    Metric("projected_s", "projected_seconds", "Time that the whole run will take at its latest pace."),
    Metric("projected_dollars", "projected_dollars", "Money that the whole run will cost at its latest pace."),
    # Held-out evaluation.
    Metric("step", "eval_step", "The step after which the last evaluation ran; 0 before training.", "evaluation"),
    Metric("pass_at_1", "eval_pass_at_1", "Pass@1 on dev.", "evaluation"),
    Metric("families.{family}.pass_at_1", "eval_family_pass_at_1", "Pass@1 on dev, by family.", "evaluation"),
    Metric("environment_errors", "eval_environment_errors", "Evaluation episodes lost to our errors.", "evaluation"),
    Metric("eval_s", "eval_seconds", "Time of the last evaluation.", "evaluation"),
]

METRICS = {metric.name: metric for metric in _ALL}


def points(record: Record, source: Source) -> Iterator[Point]:
    """Every value in a line of `metrics.jsonl`, an evaluation, or the live metrics."""
    for metric in METRICS.values():
        if metric.source == source:
            yield from metric.points(record)
