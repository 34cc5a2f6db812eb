"""A run's results in words, for a terminal or a log."""

from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.training import schedule


def recipe(settings: Settings) -> str:
    train = settings.train
    return (
        f"{settings.arm}, seed {settings.seed}: {train.steps} steps of {train.prompts} prompts x {train.rollouts}"
        f" rollouts, families {' '.join(schedule.families(settings))}, learning rate {train.learning_rate:g},"
        f" temperature {settings.agent.temperature:g}"
    )


def step(figures: Record, steps: int) -> str:
    observation = "-" if figures["observation_loss"] is None else f"{figures['observation_loss']:.3f}"
    gap = "-" if figures["max_logprob_gap"] is None else f"{figures['max_logprob_gap']:.0e}"
    return (
        f"step {figures['step']:>{len(str(steps))}}/{steps}  reward {figures['reward']:.3f}"
        f"  mixed {figures['mixed_share']:.2f}  obs loss {observation}  grad {figures['grad_norm']:.3f}  gap {gap}"
        f"  env errors {figures['environment_errors']}  {figures['step_s']:.1f}s"
    )


def evaluation(figures: Record) -> str:
    model = f"after step {figures['step']}" if figures["step"] else "of S0"
    columns = {**figures["families"], "all": figures}
    lost = f", {figures['environment_errors']} lost to environment errors" if figures["environment_errors"] else ""
    return "\n".join(
        [
            f"pass@1 {model} on {figures['split']} ({figures['episodes']} episodes{lost}, {figures['eval_s']:.0f}s)",
            "".join(f"{name:>7}" for name in columns),
            "".join(f"{column['pass_at_1']:>7.3f}" for column in columns.values()),
        ]
    )


def summary(figures: Record, folder: RunFolder) -> str:
    return (
        f"Finished {figures['steps']} steps of {figures['arm']}: pass@1 on dev went from"
        f" {figures['start_pass_at_1']:.3f} to {figures['final_pass_at_1']:.3f}.\n"
        f"Model: {folder.model}  Report: {folder.report}"
    )
