"""The whole tree of settings, and a flat view of it by dotted key."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator
from pydantic.fields import FieldInfo

from delta_world.core.environment import OPERATIONS, STUDY
from delta_world.core.files import expand_home
from delta_world.core.settings.agent import AgentSettings, ApiSettings
from delta_world.core.settings.base import MayChange, Section
from delta_world.core.settings.engine import (
    EngineSettings,
    ModelSettings,
    NemoSettings,
    OptimizerSettings,
    SamplerSettings,
)
from delta_world.core.settings.monitoring import (
    CostSettings,
    DoctorSettings,
    ExporterSettings,
    GuardSettings,
    KubernetesSettings,
)
from delta_world.core.settings.training import (
    EvalSettings,
    GuideSettings,
    PilotSettings,
    TeachSettings,
    TrainSettings,
    WarmStartSettings,
)
from delta_world.core.settings.workspace import WorkspaceSettings

_WITH_OPERATIONS = {
    "agent": {"max_turns": 24},
    "api": {"max_turns": 24},
    "eval": {"per_family": 12},
    "guide": {"patience": 2},
}
"""Other defaults. Its solver takes up to 16 turns, and it has so many families that each comes round seldom."""


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError(f"it needs at least one task set, such as {STUDY}")
    return tuple(sorted(set(map(taskset_name, names))))


def taskset_name(given: str) -> str:
    """A folder goes by its full path, so that a run finds it again from anywhere."""
    folder = expand_home(given)
    return str(folder.resolve()) if given not in ("", STUDY, OPERATIONS) and folder.is_dir() else given


class Settings(Section):
    """Everything that can be set. The defaults are the study's recipe, and a preset overrides them."""

    arm: str = "grpo"
    """The [algorithm](training.md#algorithms): `grpo`, `grpo-kl`, or `echo-λ` such as `echo-0.02`."""
    seed: int = Field(42, ge=0, lt=2**63)
    """Seeds SFT, the prompts and the sampling."""
    tasksets: Annotated[tuple[str, ...], AfterValidator(_each_once)] = (STUDY,)
    """The [task sets](training.md#task-sets) of a run: `study`, `operations`, or [your own](own-tasks.md)."""
    model: ModelSettings = ModelSettings()
    engine: Annotated[EngineSettings, MayChange()] = EngineSettings()
    sampler: Annotated[SamplerSettings, MayChange()] = SamplerSettings()
    nemo: Annotated[NemoSettings, MayChange()] = NemoSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    agent: Annotated[AgentSettings, MayChange("concurrency", "retries")] = AgentSettings()
    workspace: Annotated[WorkspaceSettings, MayChange()] = WorkspaceSettings()
    api: Annotated[ApiSettings, MayChange()] = ApiSettings()
    teach: Annotated[TeachSettings, MayChange()] = TeachSettings()
    warm_start: Annotated[WarmStartSettings, MayChange("concurrency")] = WarmStartSettings()
    pilot: Annotated[PilotSettings, MayChange()] = PilotSettings()
    train: TrainSettings = TrainSettings()
    guide: Annotated[GuideSettings, MayChange()] = GuideSettings()
    eval: EvalSettings = EvalSettings()
    doctor: Annotated[DoctorSettings, MayChange()] = DoctorSettings()
    guard: Annotated[GuardSettings, MayChange()] = GuardSettings()
    cost: Annotated[CostSettings, MayChange()] = CostSettings()
    sinks: Annotated[ExporterSettings, MayChange()] = ExporterSettings()
    kubernetes: Annotated[KubernetesSettings, MayChange()] = KubernetesSettings()

    @model_validator(mode="before")
    @classmethod
    def _follow_tasksets(cls, given: Any) -> Any:
        names = given.get("tasksets") if isinstance(given, dict) else None
        names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
        if not isinstance(names, list | tuple) or OPERATIONS not in names:
            return given
        defaults, train = dict(_WITH_OPERATIONS), given.get("train")
        if isinstance(train, dict) and train.get("families"):
            del defaults["eval"], defaults["guide"]
        sections = {name: given.get(name, {}) for name in defaults}
        return given | {name: defaults[name] | own for name, own in sections.items() if isinstance(own, dict)}

    @model_validator(mode="after")
    def _lora_is_local(self) -> "Settings":
        if self.model.lora_rank and self.engine.name != "local":
            raise ValueError("model.lora_rank is for the local engine, and the nemo engine trains all the weights")
        return self


def with_task_choice(stored: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the task sets that they imply if they name none. A tree also gets its way of sampling."""
    if isinstance(stored.get("train"), dict):
        stored = stored | {"train": {"task_sampling": "uniform", **stored["train"]}}
    return {"tasksets": [STUDY], **stored}


@dataclass(frozen=True)
class Key:
    """One setting, such as `train.steps`."""

    name: str
    field: FieldInfo
    may_change: bool

    def is_in(self, tree: dict[str, Any]) -> bool:
        *sections, last = self.name.split(".")
        branch: Any = tree
        for section in sections:
            branch = branch.get(section) if isinstance(branch, dict) else None
        return isinstance(branch, dict) and last in branch

    def value_in(self, tree: dict[str, Any]) -> Any:
        return reduce(lambda branch, part: branch[part], self.name.split("."), tree)


def _keys(section: type[Section], prefix: str, outer: list[MayChange]) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        marks = [mark for mark in field.metadata if isinstance(mark, MayChange)]
        if any(not mark.names or name in mark.names for mark in outer):
            marks = [MayChange()]
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _keys(field.annotation, f"{prefix}{name}.", marks)
        else:
            yield Key(prefix + name, field, may_change=bool(marks))


KEYS = tuple(_keys(Settings, "", []))
