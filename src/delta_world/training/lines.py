"""A run's results in words, for a terminal or a log."""

from collections.abc import Sequence

from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.settings.guard import GuardSettings
from delta_world.engines.sampler_options import graphs_in_use
from delta_world.monitoring.exporter import Finding
from delta_world.monitoring.guard import RULES, levels
from delta_world.monitoring.readiness import Readiness, Verdict
from delta_world.training import schedule


def recipe(settings: Settings, gpus: int) -> str:
    train, agent, evaluations = settings.train, settings.agent, settings.eval
    rows = {
        "model": f"{train.start or settings.model.name}, on the {settings.engine.name} engine",
        "sampler": _sampler(settings),
        "episodes": f"at most {agent.max_turns} turns, {agent.max_new_tokens} tokens a turn and"
        f" {agent.context_tokens} in all",
        "evaluation": f"every {evaluations.every} steps, {evaluations.per_family} dev tasks a family x"
        f" {evaluations.samples} samples"
        if evaluations.enabled
        else "none",
        "guide": "demonstrations of the kinds whose groups keep failing" if settings.guide.enabled else "",
        **{
            label: ", ".join(name for name, own in levels(settings.guard).items() if own == level)
            for level, label in {"stop": "stops on", "warn": "warns on", "off": "ignores"}.items()
        },
        "cost": _cost(settings, gpus),
    }
    if settings.guard.drill_share:
        rows["DRILL"] = f"{settings.guard.drill_share:.0%} of rollouts are corrupted on purpose, one step in"
        rows["DRILL"] += f" {settings.guard.drill_every}"
    heading = (
        f"{settings.arm}, seed {settings.seed}: {train.steps} steps of {train.prompts} prompts x {train.rollouts}"
        f" rollouts, families {' '.join(schedule.families(settings))}, learning rate {train.learning_rate:g},"
        f" temperature {agent.temperature:g}"
    )
    return "\n".join([heading, *(f"  {label:<11} {text}" for label, text in rows.items() if text)])


def _sampler(settings: Settings) -> str:
    sampler = settings.sampler
    if settings.engine.name == "local" and not sampler.server:
        return "PyTorch, in this process"
    graphs = graphs_in_use(settings)
    return (
        f"vLLM, {'eager' if sampler.eager else f'CUDA graphs {graphs}'}, prefix caching"
        f" {'on' if sampler.prefix_caching else 'off'}, prefill chunks of {sampler.prefill_chunk}"
    )


def _cost(settings: Settings, gpus: int) -> str:
    cost = settings.cost
    budgets = {"hours": cost.max_hours, "GPU hours": cost.max_gpu_hours, "dollars": cost.max_dollars}
    budget = ", ".join(f"at most {limit:g} {unit}" for unit, limit in budgets.items() if limit) or "no budget"
    held = f"{gpus} GPU{'s' if gpus > 1 else ''} at ${cost.gpu_hour_price:.2f} a GPU hour" if gpus else "no GPU"
    return f"{held}, {budget}"


def step(figures: Record, steps: int) -> str:
    def shown(key: str, form: str) -> str:
        return "-" if figures[key] is None else format(figures[key], form)

    money = f"  ${figures['spent_dollars']:.2f} of ${figures['projected_dollars']:.2f}" if figures["gpus"] else ""
    guided = f"  guided {' '.join(figures['guide'])}" if figures.get("guide") else ""
    return (
        f"step {figures['step']:>{len(str(steps))}}/{steps}  reward {shown('reward', '.3f')}"
        f"  corrupted {figures['corrupted']}  all-fail {shown('all_fail_share', '.2f')}"
        f"  obs loss {shown('observation_loss', '.2f')}  env errors {figures['environment_errors']}"
        f"  rollout {figures['rollout_s']:.1f}s  train {figures['step_s'] - figures['rollout_s']:.1f}s{money}{guided}"
    )


def finding(found: Finding) -> str:
    """A stop's own message comes last, when the run has ended."""
    return (
        f"guard: stopping ({found.rule})"
        if found.level == "stop"
        else f"guard: warning ({found.rule}): {found.message}"
    )


def stop(stops: Sequence[Finding], settings: Settings) -> str:
    rules = ", ".join(dict.fromkeys(found.rule for found in stops))
    messages = " ".join(found.message for found in stops)
    hint = settings.guard.resume_hint
    if hint == GuardSettings().resume_hint and any(hasattr(RULES[found.rule], "on_start") for found in stops):
        hint = "With no such change, the same command stops here again."
    return f"The guard stopped the run ({rules}). {messages} {hint}"


def verdict(readiness: Readiness) -> str:
    """For any verdict but `ready`, a finding gives the reason."""
    reason = f" {readiness.reason}" if readiness.verdict is Verdict.READY else ""
    return f"The verdict on S0: {readiness.verdict}.{reason}"


def _rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def evaluation(figures: Record) -> str:
    model = f"after step {figures['step']}" if figures["step"] else "of S0"
    columns = {**figures["families"], "all": figures}
    lost = f", {figures['environment_errors']} lost to environment errors" if figures["environment_errors"] else ""
    lost += f", {figures['corrupted']} left out as corrupted" if figures.get("corrupted") else ""
    return "\n".join(
        [
            f"pass@1 {model} on {figures['split']} ({figures['episodes']} episodes{lost}, {figures['eval_s']:.0f}s)",
            "".join(f"{name:>7}" for name in columns),
            "".join(f"{_rate(column['pass_at_1']):>7}" for column in columns.values()),
        ]
    )


def summary(figures: Record, folder: RunFolder) -> str:
    start, final = figures["start_pass_at_1"], figures["final_pass_at_1"]
    result = "" if start is None else f": pass@1 on dev went from {_rate(start)} to {_rate(final)}"
    made = {"Model": folder.model, "Report": folder.report}
    where = "  ".join(f"{name}: {path}" for name, path in made.items() if path.exists())
    return f"Finished {figures['steps']} steps of {figures['arm']}{result}.\n{where}".rstrip()
