"""The page of evaluated models: their metrics side by side, why their episodes failed, and the transcripts."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import write_text
from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.environment import CATALOG
from delta_world.evaluation.behavior import failure_of, measure_behavior
from delta_world.evaluation.intervals import Interval
from delta_world.evaluation.stored import (
    LIMITS,
    Evaluation,
    find_evaluation,
    find_task_evaluations,
    locate,
    not_evaluated,
)
from delta_world.evaluation.summary import paired_gain
from delta_world.evaluation.text import COLUMNS_LEGEND, behavior_columns, listed
from delta_world.monitoring.history import Tally, same_tasks
from delta_world.report import page
from delta_world.report.rollouts import pack_episodes

_TRANSCRIPT_BYTES = 10_000_000
"""Compressed, and shared evenly among the models."""
_HOW_PLAYED = (*(f"agent.{name}" for name in (*LIMITS, "thinking")), "system_prompt")


@dataclass(frozen=True)
class Model:
    name: str
    evaluation: Evaluation

    @cached_property
    def episodes(self) -> dict[int, Rollout] | str:
        """Its rollouts by their line in the file, or why they cannot be read."""
        try:
            groups = self.evaluation.stored_groups()
        except UserError as error:
            return str(error)
        tasks, samples = (
            {instance.task for instance in self.evaluation.instances},
            self.evaluation.conditions["samples"],
        )
        lines = enumerate(chain.from_iterable(map(enumerate, groups)), 1)
        return {line: rollout for line, (sample, rollout) in lines if rollout.task in tasks and sample < samples}

    @cached_property
    def metrics(self) -> dict[str | None, Record]:
        """By family, and under `None` for all. What an older record lacks is sought in its rollouts."""
        record, metrics = self.evaluation.record, {}
        for family, stored in {None: record, **record["families"]}.items():
            instances = [instance for instance in self.evaluation.instances if family in (None, instance.family)]
            rollouts = [rollout for rollout in self._rollouts.values() if family in (None, rollout.family)]
            groups = [[rollout for rollout in rollouts if rollout.task == instance.task] for instance in instances]
            counts = {"kept": sum(own.kept for own in instances), "passed": sum(own.passed for own in instances)}
            metrics[family] = ({} if "failures" in stored else measure_behavior(groups)) | stored | counts
        return metrics

    def packed(self, size: int) -> Record:
        """It holds the first episode of each family's commonest reasons for failing, however small the size."""
        first = {(own.family, failure_of(own)): line for line, own in reversed(self._rollouts.items())}
        common = {(family, failure["reason"]) for family, own in self.metrics.items() for failure in own["failures"]}
        named = frozenset(line for key, line in first.items() if key in common)
        return pack_episodes(self._rollouts, named, size)

    def gain_over(self, other: "Model") -> Interval | None:
        """In pass@1, paired by task, on the tasks that both played."""
        return paired_gain(other._tallies(self), self._tallies(other))

    @property
    def _rollouts(self) -> dict[int, Rollout]:
        return {} if isinstance(self.episodes, str) else self.episodes

    def _tallies(self, other: "Model") -> list[Tally]:
        return [
            Tally(task=i.task, family=i.family, kind=i.kind, kept=i.kept, passed=i.passed, habits={}, surprise=None)
            for i in self.evaluation.instances
            if same_tasks(self.evaluation.record, other.evaluation.record, i.family)
        ]


def holds_evaluations(path: Path) -> bool:
    """Whether it stands for evaluated models, and not for a run's training."""
    if not path.is_dir() or RunFolder(path).settings.exists():
        return False
    return locate(path)[1] is not None or (path / "config.json").exists() or bool(_evaluated_in(path))


def default_page(path: Path) -> Path:
    """A run's own report is left alone, and so are the folders of its models."""
    folder, _ = locate(path)
    return folder.path / "evaluation.html" if folder.settings.exists() else folder.report


def write_evaluations_report(paths: Sequence[Path], split: str | None, out: Path) -> None:
    models = _read_models(paths, split)
    families = sorted({family for model in models for family in model.evaluation.conditions["families"]})
    files = [
        {"run": index, "name": str(model.evaluation.rollouts), **model.packed(_TRANSCRIPT_BYTES // len(models))}
        for index, model in enumerate(models)
    ]
    data = {
        "ofModels": True,
        "runs": [model.name for model in models],
        "families": {family: CATALOG.family_label(family) for family in families},
        "panels": [],
        "findings": [],
        "files": [file for file in files if file["total"]],
    }
    context: Record = {"columns": behavior_columns(model.metrics[None] for model in models), "legend": COLUMNS_LEGEND}
    context["failed"] = Counter(
        family for model in models for family, own in model.metrics.items() for _ in range(own["kept"] - own["passed"])
    )
    scripts, notes = ["transcript.js", "browser.js"], list(_notes(models))
    write_text(out, page.render("evaluations.html", data, scripts, models=models, notes=notes, **context))


def _evaluated_in(path: Path) -> list[Path]:
    """The folder itself if `eval` wrote to it, or else those in it that it wrote to."""

    def has_results(folder: Path) -> bool:
        return any((folder / "evals" / split).is_dir() for split in CATALOG.SPLITS)

    if has_results(path) or RunFolder(path).settings.exists():
        return [path]
    inner = [folder for folder in sorted(path.iterdir()) if has_results(folder) or RunFolder(folder).settings.exists()]
    return [] if all(RunFolder(folder).settings.exists() for folder in inner) else inner


def _read_models(paths: Sequence[Path], split: str | None) -> list[Model]:
    """Each is named by its model, or where that does not tell it from the others, by its folder."""
    if missing := [path for path in paths if not path.is_dir()]:
        raise UserError(f"There is no folder {missing[0]}.")
    places = list({own.resolve(): own for path in paths for own in _evaluated_in(path) or [path]}.values())
    found = _read_on_one_split(places, [split] if split is not None else sorted(CATALOG.SPLITS, key="train".__eq__))
    names = [own.record["model"] for _, own in found]
    if len(set(names)) < len(names):
        common = os.path.commonpath([place.resolve().parent for place in places])
        names = [_with_task(str(place.resolve().relative_to(common)), own) for place, own in found]
    return [Model(name, own) for name, (_, own) in zip(names, found, strict=True)]


def _read_on_one_split(places: Sequence[Path], splits: Sequence[str]) -> list[tuple[Path, Evaluation]]:
    """A folder with no evaluation of the split stands for those of single tasks that it has."""
    lacking: dict[str, list[Path]] = {}
    for split in splits:
        whole = {place: find_evaluation(place, split) for place in places}
        found = {place: [own] if own else find_task_evaluations(place, split) for place, own in whole.items()}
        lacking[split] = [place for place, own in found.items() if not own]
        if not lacking[split]:
            return [(place, evaluation) for place, own in found.items() for evaluation in own]
    nearest = min(lacking, key=lambda split: len(lacking[split]))
    raise not_evaluated(lacking[nearest][0], nearest)


def _with_task(name: str, evaluation: Evaluation) -> str:
    return name if evaluation.instances[1:] else f"{name}, {evaluation.instances[0].task}"


def _notes(models: Sequence[Model]) -> Iterator[str]:
    """What a reader must know before holding one model against another."""
    first = models[0].evaluation
    for name, own in ((model.name, model.evaluation) for model in models[1:]):
        both = f"{models[0].name} and {name}"
        shared = [family for family in own.conditions["families"] if family in first.conditions["families"]]
        if {instance.task for instance in own.instances} != {instance.task for instance in first.instances}:
            yield f"{both} played different tasks, so their totals cannot be compared."
        if own.conditions["tasks_version"] != first.conditions["tasks_version"]:
            yield f"{both} played different versions of the tasks and verifiers, so nothing of theirs can be compared."
        elif edited := [family for family in shared if not same_tasks(first.record, own.record, family)]:
            yield f"{both} cannot be compared on {listed(edited)}: the task or its tables were edited in between."
    for key in _HOW_PLAYED:
        values = {model.name: model.evaluation.conditions.get(key) for model in models}
        if len(set(values.values())) > 1:
            each = (f"{'not set' if value is None else value} for {name}" for name, value in values.items())
            yield f"`{key}` differs: {'; '.join(each)}."
    for model in models:
        played = len(model.evaluation.instances) * model.evaluation.conditions["samples"]
        if left_out := played - model.metrics[None]["kept"]:
            yield f"Left out for {model.name}: {left_out} episode(s) that were corrupted or lost to our own errors."
        if isinstance(model.episodes, str):
            yield f"{model.name} has no transcripts here. {model.episodes}"
