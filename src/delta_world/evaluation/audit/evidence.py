"""What the audit reads: every stored evaluation of some folders on a split, and the prompts that they trained on."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.milestones import evaluated_steps
from delta_world.core.progress import Progress
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.environment import CATALOG
from delta_world.evaluation import stored_shapes
from delta_world.evaluation.audit.attempts import Attempt
from delta_world.evaluation.digests import digest
from delta_world.evaluation.integrity import check_loop_episodes, check_result_episodes, check_results
from delta_world.evaluation.stored import find_evaluation, locate, read_groups

_Model = tuple[RunFolder, int | None]
_Groups = list[list[Rollout]]


@dataclass(frozen=True)
class Evidence:
    evaluations: list[list[Attempt]]
    """One for each model: a run has one at every step that was evaluated."""
    prompts: Counter[tuple[str, str]]
    """How many training prompts each (family, kind) had."""


def read_evidence(paths: Sequence[Path], split: str, progress: Progress) -> Evidence:
    """An evaluation that is missing or damaged is refused: without it, what it solved would count as unsolved."""
    CATALOG.task_ids(split, ())
    models: dict[tuple[Path, int | None], _Model] = {}
    for path in paths:
        models |= {(run.path.resolve(), step): (run, step) for run, step in _models_in(path, split, progress)}
    evaluations: dict[str, list[Attempt]] = {}
    with progress.bar("reading", len(models)) as advance:
        for run, step in models.values():
            # The arms of a study evaluate one S0 with one seed, and the same episodes are evidence only once.
            if attempts := _attempts(_episodes(run, step, split)):
                evaluations.setdefault(digest([[a.task, a.passed, a.messages] for a in attempts]), attempts)
            advance()
    if not evaluations:
        raise UserError(f"No episode on {split} was judged: our own errors ended them all. Evaluate again.")
    runs = {place: run for (place, _), (run, _) in models.items()}
    return Evidence(list(evaluations.values()), Counter(chain.from_iterable(map(_prompts, runs.values()))))


def _models_in(path: Path, split: str, progress: Progress) -> list[_Model]:
    """A folder that is no run and has no evaluations of its own stands for the folders in it."""
    if not path.is_dir():
        raise UserError(f"There is no folder {path}.")
    located = locate(path)
    members = [] if located[1] is not None or _has_results(path) else sorted(filter(_has_results, path.iterdir()))
    found = {member: list(_evaluated(locate(member), split)) for member in members or [path]}
    without = [member for member, models in found.items() if not models]
    for member in without:
        if len(without) == len(found) or (member / "evals").is_dir():
            command = shlex.join(["delta-world", "eval", str(member), "--split", split])
            raise UserError(f"{member} has no evaluation of its present model on {split}. Make one with `{command}`.")
    if without:
        progress.line(f"Left out, with no evaluation on {split}: {', '.join(m.name for m in without)} in {path}")
    return list(chain.from_iterable(found.values()))


def _has_results(path: Path) -> bool:
    return RunFolder(path).settings.exists() or (path / "evals").is_dir()


def _evaluated(model: _Model, split: str) -> Iterator[_Model]:
    """The model, or with no step each of a run's, if it has been evaluated."""
    run, only = model
    is_run = run.settings.exists()
    in_loop = evaluated_steps(run) if is_run and split == "dev" else set()
    steps = sorted(in_loop | {step for step, _ in run.by_step(f"evals/{split}")})
    for step in steps if only is None and is_run else [only]:
        if step in in_loop or _later_rollouts(run, step, split):
            yield run, step


def _later_rollouts(run: RunFolder, step: int | None, split: str) -> Path | None:
    """Those that `eval` played, unless their model has been replaced since."""
    if not run.result(split, step).exists():
        return None
    check_results(run, split, step, stored_shapes.PLAYED)
    found = find_evaluation(run.path, split, step)
    return found.rollouts if found and (step is None or found.rollouts != run.evaluation_rollouts(step)) else None


def _episodes(run: RunFolder, step: int | None, split: str) -> dict[Path, _Groups]:
    files = {}
    if step is not None and split == "dev" and (own := run.evaluation_rollouts(step)).exists():
        files[own] = read_groups(own)
        check_loop_episodes(run, step, files[own])
    if later := _later_rollouts(run, step, split):
        files[later] = read_groups(later)
        check_result_episodes(run.result(split, step), later, files[later])
    if step is not None and not files:
        command = shlex.join(["delta-world", "eval", str(run.path), "--step", str(step)])
        remedy = f"play it again with `{command}`" if run.weights(step) else "name the other steps' models one by one"
        raise UserError(
            f"{run.evaluation_rollouts(step)} is missing, and what step {step} solved would count as unsolved."
            f" Put it back, or {remedy}."
        )
    return files


def _attempts(files: Mapping[Path, _Groups]) -> list[Attempt]:
    """One model's judged episodes. `eval` repeats the training loop's, and those count once."""
    attempts: dict[tuple[str, int], Attempt] = {}
    for file, groups in files.items():
        repeats: Counter[str] = Counter()
        for line, r in enumerate(chain.from_iterable(groups), 1):
            if r.kept:
                episode = digest([r.task, r.messages])
                repeats[episode] += 1
                attempt = Attempt(r.task, r.family, r.kind, r.reward == 1, r.reason, r.messages, str(file), line)
                attempts.setdefault((episode, repeats[episode]), attempt)
    return list(attempts.values())


def _prompts(run: RunFolder) -> Iterator[tuple[str, str]]:
    lines = run.read_metrics({"step": int, "groups?": [{"family": str, "kind": str}]})
    if len(lines) < (steps := run.final_step() or 0):
        raise UserError(f"{run.metrics} is missing or damaged: it should hold each of steps 1 to {steps}.")
    for line in lines:
        if "groups" in line:
            yield from ((group["family"], group["kind"]) for group in line["groups"])
        else:  # A run from before steps recorded their groups.
            yield from ((group[0].family, group[0].kind) for group in read_groups(run.rollouts(line["step"])))
