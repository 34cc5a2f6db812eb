"""A run's results in words, for a terminal or a log."""

import shlex
from collections.abc import Sequence

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record, read_rollout_groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.settings.monitoring import GuardSettings
from delta_world.engines.vllm.options import graphs_in_use
from delta_world.environment import CATALOG, families_of
from delta_world.evaluation.summary import paired_gain
from delta_world.evaluation.text import FEW_FAMILIES, listed
from delta_world.monitoring.findings import Finding
from delta_world.monitoring.guard import RULES, levels
from delta_world.monitoring.history import Tally, same_tasks, tally
from delta_world.monitoring.readiness import Readiness, Verdict

_GUIDED_WIDTH = 60


def recipe(settings: Settings, gpus: int) -> str:
    train, agent, evaluations = settings.train, settings.agent, settings.eval
    rows = {
        "model": f"{train.start or settings.model.name}, on the {settings.engine.name} engine",
        "families": _families(settings),
        "prompts": "more of the kinds whose groups are mixed" if train.is_adaptive else "",
        "sampler": _sampler(settings),
        "overlap": "the next step is played while this one is learned from" if train.overlap else "",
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
        share, every = settings.guard.drill_share, settings.guard.drill_every
        rows["FAULTS"] = f"{share:.0%} of rollouts are corrupted on purpose, one step in {every}"
    heading = (
        f"{settings.arm}, seed {settings.seed}: {train.steps} steps of {train.prompts} prompts x {train.rollouts}"
        f" rollouts, learning rate {train.learning_rate:g}, temperature {agent.temperature:g}"
    )
    return "\n".join([heading, *(f"  {label:<11} {text}" for label, text in rows.items() if text)])


def _families(settings: Settings) -> str:
    families = families_of(settings)
    if settings.train.families or len(families) <= FEW_FAMILIES:
        return ", ".join(map(CATALOG.family_label, families))
    return f"all {len(families)} of {listed(settings.tasksets)}"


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


def step(metrics: Record, steps: int) -> str:
    def shown(key: str, form: str) -> str:
        return "-" if metrics[key] is None else format(metrics[key], form)

    money = f"  ${metrics['spent_dollars']:.2f} of ${metrics['projected_dollars']:.2f}" if metrics["gpus"] else ""
    kinds = metrics.get("guide") or ()
    names = " ".join(kinds) if len(" ".join(kinds)) <= _GUIDED_WIDTH else f"{len(kinds)} kinds"
    guided = f"  guided {names}" if kinds else ""
    return (
        f"step {metrics['step']:>{len(str(steps))}}/{steps}  reward {shown('reward', '.3f')}"
        f"  corrupted {metrics['corrupted']}  all-fail {shown('all_fail_share', '.2f')}"
        f"  mixed {shown('mixed_share', '.2f')}"
        f"  obs loss {shown('observation_loss', '.2f')}  env errors {metrics['environment_errors']}"
        f"  rollout {metrics['rollout_s']:.1f}s{' ahead' * metrics['staleness']}"
        f"  train {metrics['step_s'] - metrics['rollout_wait_s']:.1f}s{money}{guided}"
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
    if hint == GuardSettings().resume_hint and any(RULES[found.rule].on_start for found in stops):
        hint = "With no such change, the same command stops here again."
    return f"The guard stopped the run ({rules}). {messages} {hint}"


def verdict(readiness: Readiness) -> str:
    """For any verdict but `ready`, a finding gives the reason."""
    reason = f" {readiness.reason}" if readiness.verdict is Verdict.READY else ""
    return f"The verdict on the SFT checkpoint: {readiness.verdict}.{reason}"


def _rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def evaluation(metrics: Record) -> str:
    model = f"after step {metrics['step']}" if metrics["step"] else "of the SFT checkpoint"
    rows = {CATALOG.family_label(family): own for family, own in metrics["families"].items()} | {"all": metrics}
    width = max(map(len, rows))
    lost = f", {metrics['environment_errors']} lost to environment errors" if metrics["environment_errors"] else ""
    lost += f", {metrics['corrupted']} left out as corrupted" if metrics.get("corrupted") else ""
    heading = f"pass@1 {model} on {metrics['split']} ({metrics['episodes']} episodes{lost}, {metrics['eval_s']:.0f}s)"
    return "\n".join([heading, *(f"  {name:<{width}}  {_rate(row['pass_at_1'])}" for name, row in rows.items())])


def summary(result: Record, folder: RunFolder) -> str:
    """A finished run's last lines: what got better, what got worse, and the next command."""
    steps, start, final = result["steps"], result["start_pass_at_1"], result["final_pass_at_1"]
    heading = f"Finished {steps} steps of {result['arm']}"
    if start is None:
        text = [f"{heading}, with no evaluation."]
    elif not steps:
        text = [f"{heading}: pass@1 on dev is {_rate(start)}."]
    else:
        text = [f"{heading}: pass@1 on dev went from {_rate(start)} to {_rate(final)}.", *_changes(result, folder)]
    made = {"Model": folder.model, "Report": folder.report}
    text.append("  ".join(f"{name}: {path}" for name, path in made.items() if path.exists()))
    return "\n".join(filter(None, [*text, _next_command(result, folder)]))


def _changes(result: Record, folder: RunFolder) -> list[str]:
    """A row a family. It is better or worse only if the interval of its change leaves out 0."""
    files = [folder.evaluation(step) for step in (0, result["steps"])]
    if all(file.exists() for file in files) and not same_tasks(read_record(files[0]), read_record(files[1])):
        rescore = f"delta-world eval {shlex.quote(str(folder.path))} --step 0"
        return [f"The two cannot be compared: the first is on an earlier version of the tasks. For today's: {rescore}"]
    first, last = _tallies(folder, 0), _tallies(folder, result["steps"])
    scores = {
        family: (start, result["final_by_family"].get(family)) for family, start in result["start_by_family"].items()
    }
    scores["all"] = (result["start_pass_at_1"], result["final_pass_at_1"])
    names = {family: CATALOG.family_label(family) for family in scores} | {"all": "all"}
    width = max(map(len, names.values()))
    rows = []
    for family, (start, final) in scores.items():
        change = "noise unknown: too few rollouts to compare"
        if gain := paired_gain(first, last, None if family == "all" else family):
            word = "better" if gain.low > 0 else "WORSE" if gain.high < 0 else "within noise"
            change = f"{word:<12}  {gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f})"
        rows.append(f"  {names[family]:<{width}}  {_rate(start)} -> {_rate(final)}  {change}")
    chance = " Among so many families, one may be marked by chance." if len(scores) - 1 > FEW_FAMILIES else ""
    return [*rows, f"The intervals are over tasks, for this one run. Another seed may differ.{chance}"]


def _tallies(folder: RunFolder, step: int) -> list[Tally]:
    try:
        return [tally(group) for group in read_rollout_groups(folder.evaluation_rollouts(step))]
    except (OSError, UserError):  # A run is finished even if these were deleted or damaged since.
        return []


def _next_command(result: Record, folder: RunFolder) -> str:
    run, config = shlex.quote(str(folder.path)), shlex.quote(str(folder.settings))
    if not folder.model.exists():
        return "Next, to keep a model: run the same command in a new folder, with --set train.save=true"
    if not result["steps"]:
        return f"Next, to take 10 steps of RL: delta-world train --config {config} --out {run} --steps 10"
    if result["final_pass_at_1"] is None:
        return f"Next, to score it: delta-world eval {run}"
    return f"Next, to score it on the test tasks: delta-world eval {run} --split test-id"
