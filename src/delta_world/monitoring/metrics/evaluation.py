"""Held-out pass@1, which `analysis.evaluation` computes."""

from delta_world.monitoring.signal import Signal

SIGNALS = [
    Signal("step", "eval_step", "The step after which the last evaluation ran; 0 for S0.", "evaluation"),
    Signal("pass_at_1", "eval_pass_at_1", "Pass@1 on dev.", "evaluation"),
    Signal("families.{family}.pass_at_1", "eval_family_pass_at_1", "Pass@1 on dev, by family.", "evaluation"),
    Signal("environment_errors", "eval_environment_errors", "Evaluation episodes lost to our errors.", "evaluation"),
    Signal("eval_s", "eval_seconds", "Time of the last evaluation.", "evaluation"),
]
