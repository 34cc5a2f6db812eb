"""What the audit reads: every stored evaluation of some folders on a split, and the prompts that they trained on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from delta_world.analysis.audit.attempts import Attempt
from delta_world.analysis.evals.digests import digest
from delta_world.analysis.evals.stored import find_evaluation, locate, read_evaluation, read_groups
from delta_world.core.errors import Refusal
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.tasks import task_ids

_Model = tuple[RunFolder, int | None]


@dataclass(frozen=True)
class Evidence:
    evaluations: list[list[Attempt]]
    """One for each model: a run has one at every step that was evaluated."""
    prompts: Counter[tuple[str, str]]
    """How many training prompts each (family, kind) had."""


def read_evidence(paths: Sequence[Path], split: str, progress: Progress) -> Evidence:
    task_ids(split, ())
    models: dict[tuple[Path, int | None], tuple[RunFolder, list[Path]]] = {}
    for path in paths:
        models |= {(run.path.resolve(), step): (run, files) for (run, step), files in _models_in(path, split, progress)}
    evaluations: dict[str, list[Attempt]] = {}
    with progress.bar("reading", len(models)) as advance:
        for _, files in models.values():
            # The arms of a study evaluate one S0 with one seed, and the same episodes are evidence only once.
            if attempts := _attempts(files):
                evaluations.setdefault(digest([attempt.messages for attempt in attempts]), attempts)
            advance()
    if not evaluations:
        raise Refusal(f"No episode on {split} was judged: our own errors ended them all. Evaluate again.")
    runs = {place: run for (place, _), (run, _) in models.items()}
    return Evidence(list(evaluations.values()), Counter(chain.from_iterable(map(_prompts, runs.values()))))


def _models_in(path: Path, split: str, progress: Progress) -> list[tuple[_Model, list[Path]]]:
    """A folder that is no run and has no evaluations of its own stands for the folders in it."""
    if not path.is_dir():
        raise Refusal(f"There is no folder {path}.")
    located = locate(path)
    members = [] if located[1] is not None or _has_results(path) else sorted(filter(_has_results, path.iterdir()))
    found = {member: list(_evaluated(locate(member), split)) for member in members or [path]}
    if not any(found.values()):
        read_evaluation(next(iter(found)), split)  # Refuses, with the command that makes one.
    if without := [member.name for member, models in found.items() if not models]:
        progress.line(f"Left out, with no evaluation on {split}: {', '.join(without)} in {path}")
    return list(chain.from_iterable(found.values()))


def _has_results(path: Path) -> bool:
    return RunFolder(path).settings.exists() or (path / "evals").is_dir()


def _evaluated(model: _Model, split: str) -> Iterator[tuple[_Model, list[Path]]]:
    """The model, or with no step each of a run's, and the files of its episodes."""
    run, only = model
    recorded = {step for step, path in run.by_step("evals") if path.suffix == ".json" and split == "dev"}
    in_loop = {step for step in recorded if run.evaluation_rollouts(step).exists()}
    steps = sorted(in_loop | {step for step, _ in run.by_step(f"evals/{split}")})
    for step in steps if only is None and run.settings.exists() else [only]:
        files = [run.evaluation_rollouts(step)] if step is not None and step in in_loop else []
        if run.result(split, step).exists() and (later := find_evaluation(run.path, split, step)):
            files.append(later.rollouts)
        if files:
            yield (run, step), list(dict.fromkeys(files))


def _attempts(files: Sequence[Path]) -> list[Attempt]:
    """One model's judged episodes. `eval` repeats the training loop's, and those count once."""
    attempts: dict[tuple[str, int], Attempt] = {}
    for file in files:
        repeats: Counter[str] = Counter()
        for line, r in enumerate(chain.from_iterable(read_groups(file)), 1):
            if r.kept:
                episode = digest([r.task, r.messages])
                repeats[episode] += 1
                attempt = Attempt(r.task, r.family, r.kind, r.reward == 1, r.reason, r.messages, str(file), line)
                attempts.setdefault((episode, repeats[episode]), attempt)
    return list(attempts.values())


def _prompts(run: RunFolder) -> Iterator[tuple[str, str]]:
    for line in run.read_metrics():
        if "groups" in line:
            yield from ((group["family"], group["kind"]) for group in line["groups"])
        else:  # A run from before steps recorded their groups.
            yield from ((group[0].family, group[0].kind) for group in read_groups(run.rollouts(line["step"])))
