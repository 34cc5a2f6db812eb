"""What the audit reads: the episodes of every stored evaluation on a split, and the prompts that were trained on."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from delta_world.core.environment import ARGUMENT_OF, call_fault
from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups, Message
from delta_world.core.run_folder import RunFolder, evaluated_steps
from delta_world.environment import CATALOG, is_edited
from delta_world.evaluation.audit.shapes import Shape, shapes_of, sql_in
from delta_world.evaluation.digests import digest
from delta_world.evaluation.stored import locate, not_evaluated, read_groups, stored_by_eval, stored_by_training
from delta_world.evaluation.text import listed
from delta_world.monitoring.history import grouped, tasks_version
from delta_world.rollout.messages import calls_with_outputs, error_in

_Model = tuple[RunFolder, int | None]


@dataclass(frozen=True)
class Step:
    shape: Shape
    sql: str
    error: str | None
    """The first line of its call's error. Every statement of a call that failed has it."""


@dataclass(frozen=True)
class Attempt:
    """One judged episode of a model's."""

    task: str
    family: str
    kind: str
    passed: bool
    reason: str
    messages: Sequence[Message]
    file: str
    line: int

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.messages)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(word for step in self.steps for word in step.shape.words)

    def takes(self, shape: Shape) -> bool:
        """Whether it tried this step, accepted or not. A look-up may be spread over several statements."""
        if shape.action:
            return any(shape.action <= step.shape.action for step in self.steps)
        return shape.words <= self.words


def steps_of(messages: Sequence[Message]) -> list[Step]:
    return [Step(shape, sql, error) for sql, error in _queries(messages) for shape in shapes_of(sql)]


def distinct(steps: Iterable[Step]) -> list[Step]:
    """The first of each step, in order."""
    return [alike[0] for alike in grouped(steps, lambda step: step.shape.identity).values()]


def _queries(messages: Sequence[Message]) -> Iterator[tuple[str, str | None]]:
    for call, output in calls_with_outputs(messages):
        if call_fault(call):
            continue
        text = call.arguments[ARGUMENT_OF[call.tool]]
        for sql in sql_in(text) if call.tool == "run_python" else [text]:
            yield sql, error_in(output)


@dataclass(frozen=True)
class Evidence:
    evaluations: list[list[Attempt]]
    """One for each model: a run has one at every step that was evaluated."""
    prompts: Counter[tuple[str, str]]
    """How many training prompts each (family, kind) had."""
    tasks_version: int
    """Of the evaluations."""


def read_evidence(paths: Sequence[Path], split: str, progress: Progress) -> Evidence:
    """An evaluation that is missing or damaged is refused: without it, what it solved would count as unsolved."""
    CATALOG.task_ids(split, ())
    models: dict[tuple[Path, int | None], _Model] = {}
    for path in paths:
        models |= {(run.path.resolve(), step): (run, step) for run, step in _models_in(path, split, progress)}
    by_version: dict[int, dict[str, list[Attempt]]] = defaultdict(dict)
    with progress.bar("reading", len(models)) as advance:
        for run, step in models.values():
            for version, files in _episodes(run, step, split).items():
                # The arms of a study evaluate one SFT checkpoint with one seed. The same episodes count only once.
                if attempts := _attempts(files):
                    by_version[version].setdefault(digest([[a.task, a.passed, a.messages] for a in attempts]), attempts)
            advance()
    if not by_version:
        raise UserError(f"No episode on {split} was judged, or none since its task was edited. Evaluate again.")
    runs = {place: run for (place, _), (run, _) in models.items()}
    prompts = Counter(chain.from_iterable(map(_prompts, runs.values())))
    version = _choose_version(by_version.keys(), progress)
    return Evidence(list(by_version[version].values()), prompts, version)


def _choose_version(versions: Collection[int], progress: Progress) -> int:
    """One id names different tasks in different versions, so only one version's episodes are evidence."""
    chosen = CATALOG.VERSION if CATALOG.VERSION in versions else max(versions)
    if others := sorted(set(versions) - {chosen}):
        progress.line(f"Left out: the evaluations on version {listed(others)} of the tasks, in favour of {chosen}.")
    if chosen != CATALOG.VERSION:
        progress.line(
            f"The evaluations are of version {chosen} of the tasks and verifiers, and the solver plays version"
            f" {CATALOG.VERSION}. A task that has changed cannot be proved solvable until `delta-world eval` plays it."
        )
    return chosen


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
            raise not_evaluated(member, split)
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
        if step in in_loop or stored_by_eval(run, split, step):
            yield run, step


def _episodes(run: RunFolder, step: int | None, split: str) -> dict[int, dict[Path, Groups]]:
    """One model's files of rollouts, by their version of the tasks."""
    files: dict[int, dict[Path, Groups]] = defaultdict(dict)
    if step is not None and split == "dev" and (own := run.evaluation_rollouts(step)).exists():
        if found := stored_by_training(run, split, step):
            files[found.conditions["tasks_version"]][own] = found.stored_groups()
        else:  # The run was stopped before it stored the record, or its final model has been replaced.
            versions = map(tasks_version, run.read_evaluations())
            files[max(versions, default=CATALOG.VERSION)][own] = read_groups(own)
    if found := stored_by_eval(run, split, step):
        files[found.conditions["tasks_version"]][found.rollouts] = found.stored_groups()
    if step is not None and not files:
        command = shlex.join(["delta-world", "eval", str(run.path), "--step", str(step)])
        remedy = f"play it again with `{command}`" if run.weights(step) else "name the other steps' models one by one"
        raise UserError(
            f"{run.evaluation_rollouts(step)} is missing, and what step {step} solved would count as unsolved."
            f" Put it back, or {remedy}."
        )
    return files


def _attempts(files: Mapping[Path, Groups]) -> list[Attempt]:
    """One model's judged episodes. `eval` repeats the training loop's, and those count once."""
    attempts: dict[tuple[str, int], Attempt] = {}
    for file, groups in files.items():
        repeats: Counter[str] = Counter()
        for line, r in enumerate(chain.from_iterable(groups), 1):
            if r.kept and not is_edited(r.family, r.task_digest):
                episode = digest([r.task, r.messages])
                repeats[episode] += 1
                attempt = Attempt(r.task, r.family, r.kind, r.reward == 1, r.reason, r.messages, str(file), line)
                attempts.setdefault((episode, repeats[episode]), attempt)
    return list(attempts.values())


def _prompts(run: RunFolder) -> Iterator[tuple[str, str]]:
    lines = run.read_metrics({"step": int, "groups": [{"family": str, "kind": str}]})
    if len(lines) < (steps := run.final_step() or 0):
        raise UserError(f"{run.metrics} is missing or damaged: it should hold each of steps 1 to {steps}.")
    return ((group["family"], group["kind"]) for line in lines for group in line["groups"])
