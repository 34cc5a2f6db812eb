"""The guide: the solver's episodes as a supervised term, for the kinds of task whose groups keep failing outright."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import numpy as np

from delta_world.core.engine import Example
from delta_world.core.environment import SQL_TOOLS, TOOLS, Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups, Role
from delta_world.core.seeds import derive_seed
from delta_world.core.settings import Settings
from delta_world.core.settings.training import GuideSettings
from delta_world.environment import CATALOG
from delta_world.monitoring.history import Tally, kind_in, pass_rates, tallies_of, tally
from delta_world.rollout.loop import map_concurrently
from delta_world.rollout.solver_policy import verified
from delta_world.rollout.transcript import ChatFormat, Transcript, transcribe
from delta_world.training import schedule
from delta_world.training.renaming import renamed, words_of
from delta_world.training.sft.dataset import exceeded_limit
from delta_world.training.tiny import renamer_for


def strength(rates: Sequence[float], settings: GuideSettings) -> float:
    """How strongly to guide a kind, from 0 to 1, given the pass rate of each of its groups so far."""
    level = 0.0
    for end in range(settings.patience, len(rates) + 1):
        recent = fmean(rates[end - settings.patience : end])
        if level > 0 or recent == 0:
            level = max(1 - recent / settings.withdraw_at, 0.0)
    return level


class Guide:
    """What it adds follows from the run's groups so far, so a resumed run repeats it. No rollout ever sees it."""

    def __init__(
        self, settings: Settings, steps: Iterable[Record], tokenizer: Any, environment: Environment, progress: Progress
    ) -> None:
        """`steps` are the lines of `metrics.jsonl` so far."""
        self._settings = settings
        self._environment = environment
        self._progress = progress
        self._tokenizer = tokenizer
        self._rename = renamer_for(tokenizer)
        self._words = [] if self._rename else words_of(tokenizer)
        self._groups: dict[str, list[Tally]] = defaultdict(list)
        self._shown: dict[str, Transcript] = {}
        self._too_long: set[str] = set()
        self._note(tallies_of(steps))

    async def examples(self, groups: Groups, step: int) -> tuple[list[Example], Record]:
        """Take note of a step's scored groups. Gives what to add to its batch, and the metrics of each guided kind."""
        self._note(map(tally, groups))
        levels = {kind: strength(pass_rates(own), self._settings.guide) for kind, own in sorted(self._groups.items())}
        guided = [kind for kind, level in levels.items() if level > 0]
        most = schedule.most_guided_kinds(self._settings)
        due = {guided[turn % len(guided)] for turn in range(step * most, (step + 1) * most) if guided}
        wanted = {kind: self._tasks(kind, step) if kind in due else [] for kind in guided}
        await self._demonstrate([task for tasks in wanted.values() for task in tasks])
        examples, metrics = [], {}
        for kind, tasks in wanted.items():
            shown = [task for task in tasks if task in self._shown]
            own = self._weigh(shown, levels[kind], derive_seed(self._settings.seed, "guide", step, kind))
            examples += own
            metrics[kind] = {"strength": levels[kind], "demonstrations": len(own), "tasks": shown}
        return examples, metrics

    def _note(self, tallies: Iterable[Tally]) -> None:
        for group in tallies:
            if group["kept"]:  # A step that kept nothing is not shown to the guide, though a resumed one reads it.
                self._groups[kind_in(group)].append(group)

    def _tasks(self, kind: str, step: int) -> list[str]:
        """A model memorises an episode that it is shown again. Renaming makes the latest prompts new at no cost."""
        groups = self._groups[kind]
        if not self._rename:
            return schedule.demonstrations(self._settings, step, groups[0]["family"], groups[0]["kind"])
        newest_first = dict.fromkeys(group["task"] for group in reversed(groups))
        return list(islice(newest_first, self._settings.guide.demonstrations))

    async def _demonstrate(self, tasks: Sequence[str]) -> None:
        self._shown = {task: self._shown[task] for task in tasks if task in self._shown}
        missing = [task for task in tasks if task not in self._shown and task not in self._too_long]
        await map_concurrently(self._play, missing, self._settings.agent.concurrency)

    async def _play(self, task: str) -> None:
        agent, names = self._settings.agent, CATALOG.names_of(task)
        try:
            shown = await verified(self._environment, task, agent.retries)
        except InfrastructureError as error:
            self._progress.line(f"warning: the guide leaves out {task}: {error}")
            return
        tools = SQL_TOOLS if shown.without_run_python else TOOLS
        messages = renamed(shown.messages, names, self._words, derive_seed("names", task))
        transcript = transcribe(ChatFormat(self._tokenizer, tools), messages)
        if exceeded := exceeded_limit(transcript, agent):
            name, needed = exceeded
            self._too_long.add(task)
            self._progress.line(
                f"warning: the guide leaves out {task}: agent.{name} is {getattr(agent, name)},"
                f" and the solver's episode takes {needed}"
            )
            return
        self._shown[task] = transcript
        self._progress.touch()

    def _weigh(self, tasks: Sequence[str], level: float, seed: int) -> list[Example]:
        """Together they count as one more group, and each as the mean over its action tokens, as a rollout does."""
        guide, random = self._settings.guide, np.random.default_rng(seed)
        if self._rename:
            tasks = list(islice(cycle(tasks), guide.demonstrations))
        examples = []
        for task in tasks:
            tokens = np.array(self._shown[task].tokens, np.int64)
            actions = np.array(self._shown[task].roles) == Role.ACTION
            weights = guide.weight * level * actions / (actions.sum() * len(tasks) * self._settings.train.prompts)
            examples.append(Example.supervised(self._rename(tokens, random) if self._rename else tokens, weights))
        return examples
