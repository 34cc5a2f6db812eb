"""The chart's watchdog pod, which frees the GPUs that a release's Jobs hold and cannot use. It holds none itself."""

import argparse
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from delta_world.cluster import status
from delta_world.cluster.api import Api, ApiError, JobIdentity, Object, post_event

_COMPONENT = "app.kubernetes.io/component"
_RELEASE = "app.kubernetes.io/instance"
_JOB = "batch.kubernetes.io/job-name"
_SERVES = "delta-world/trainer"
"""On a sampler's Job: the name of its trainer's."""
_AFTER = "delta-world/after"
"""The names of the Jobs that this one waits for."""
HELD = "delta-world/held"
"""Tells a Job that waits from one that its user has suspended."""

_OURS = "app.kubernetes.io/name=delta-world"
_LOOK_EVERY_S = 5
_HANDOVER_S = 30


class Action(Enum):
    """Each value is the reason of the Event that tells of it."""

    STOP = "StoppedToFreeGpu"
    SUSPEND = "SamplerSuspended"
    RESUME = "SamplerResumed"
    HOLD = "WaitsForJob"
    RELEASE = "WaitIsOver"


class Wait(Enum):
    NONE = "none"
    HANDOVER = "handover"
    """For a trainer's next pod."""
    STUCK = "stuck"
    STARTING = "starting"
    """For an image, a volume or Spark."""


@dataclass(frozen=True)
class Case:
    """Something to do to a Job, if it still holds after a wait."""

    job: Object
    action: Action
    wait: Wait
    about: str
    problem: str
    costs: bool = True
    """Whether a GPU is held now. A wait starts and ends only then, and runs on between a Job's pods."""

    @property
    def key(self) -> tuple[str, Action, Wait, str]:
        return self.job["metadata"]["uid"], self.action, self.wait, self.about


class Scene:
    """A release's Jobs and the namespace's pods at one moment. `pool` is the release that owns the pool."""

    def __init__(self, jobs: list[Object], pods: list[Object], pool: str) -> None:
        self._jobs = {job["metadata"]["name"]: job for job in jobs}
        self._pods = [pod for pod in pods if status.is_live(pod)]
        self._pool = self._labelled({_COMPONENT: "pool", _RELEASE: pool})

    def cases(self) -> Iterator[Case]:
        for job in self._jobs.values():
            if status.has_ended(job):
                continue
            if awaited := self._awaited(job):
                if not job["spec"].get("suspend"):
                    yield Case(job, Action.HOLD, Wait.NONE, "The Job", f"waits for {', '.join(awaited)}")
            elif _noted(job, HELD) == "true":
                yield Case(job, Action.RELEASE, Wait.NONE, "The Job", "has no more to wait for")
            elif _trainer_of(job):
                yield from self._as_sampler(job)
            elif _is_marked(job, "holds-gpu"):
                yield from self._as_trainer(job)

    def _awaited(self, job: Object) -> list[str]:
        """Nothing once one of them has failed, so that the Job's own pod says so and fails it."""
        earlier = {name: self._jobs[name] for name in _noted(job, _AFTER).split() if name in self._jobs}
        if any(map(status.has_failed, earlier.values())):
            return []
        return [name for name, other in earlier.items() if not status.has_ended(other)]

    def _as_sampler(self, job: Object) -> Iterator[Case]:
        trainer, suspended = self._jobs.get(_trainer_of(job)), job["spec"].get("suspend")
        if trainer is None or status.has_ended(trainer):
            if not suspended:
                yield Case(job, Action.SUSPEND, Wait.NONE if trainer else Wait.HANDOVER, "The trainer", "has ended")
        elif self._awaited(trainer):
            if not suspended:
                yield Case(job, Action.SUSPEND, Wait.NONE, "The trainer", "waits for another Job")
        elif self._holds_gpu(trainer):
            if suspended:
                yield Case(job, Action.RESUME, Wait.NONE, "The trainer", "has a node")
        elif not suspended and self._holds_gpu(job):
            yield Case(job, Action.SUSPEND, Wait.HANDOVER, "The trainer", "is waiting for its turn")

    def _as_trainer(self, job: Object) -> Iterator[Case]:
        holds, needs = self._holds_gpu(job), {"The pool": self._pool} if _is_marked(job, "needs-pool") else {}
        if holds:
            needs["The Job's own pod"] = self._pods_of(job)
        for sampler in self._jobs.values():
            if _trainer_of(sampler) != job["metadata"]["name"]:
                continue
            if status.has_failed(sampler):
                yield Case(job, Action.STOP, Wait.NONE, "The sampler", "keeps crashing")
            elif not sampler["spec"].get("suspend"):
                needs["The sampler"] = self._pods_of(sampler)
        for about, pods in needs.items():
            if not any(status.has(pod, "Ready") for pod in pods):
                reasons = [status.why_stuck(pod) for pod in pods] or ["has no pod"]
                wait, problem = (Wait.STUCK, reasons[0]) if all(reasons) else (Wait.STARTING, "is slow to start")
                yield Case(job, Action.STOP, wait, about, str(problem), costs=holds)

    def _holds_gpu(self, job: Object) -> bool:
        return any(map(status.is_placed, self._pods_of(job)))

    def _pods_of(self, job: Object) -> list[Object]:
        return self._labelled({_JOB: job["metadata"]["name"]})

    def _labelled(self, labels: dict[str, str]) -> list[Object]:
        return [pod for pod in self._pods if labels.items() <= pod["metadata"]["labels"].items()]


def _trainer_of(job: Object) -> str:
    return _noted(job, _SERVES)


def _noted(job: Object, annotation: str) -> str:
    return job["metadata"].get("annotations", {}).get(annotation, "")


def _is_marked(job: Object, label: str) -> bool:
    """A Job without the label counts as marked."""
    return job["metadata"].get("labels", {}).get(f"delta-world/{label}") != "false"


_CHANGES: dict[Action, dict[str, Any]] = {
    Action.STOP: {"activeDeadlineSeconds": 1},  # The one way to fail a Job from outside.
    Action.SUSPEND: {"suspend": True},
    Action.RESUME: {"suspend": False},
    Action.HOLD: {"suspend": True, "annotations": {HELD: "true"}},
    Action.RELEASE: {"suspend": False, "annotations": {HELD: "false"}},
}


class Watchdog:
    def __init__(self, api: Api, release: str, pool: str, stuck_s: float, starting_s: float) -> None:
        self._api = api
        self._selector = f"{_OURS},app.kubernetes.io/instance={release}"
        self._pool = pool
        self._waits = {Wait.NONE: 0, Wait.HANDOVER: _HANDOVER_S, Wait.STUCK: stuck_s, Wait.STARTING: starting_s}
        self._since: dict[Hashable, float] = {}

    def look(self, now: float) -> None:
        """Act on whatever has gone on for long enough."""
        scene = Scene(self._api.jobs(self._selector), self._api.pods(_OURS), self._pool)
        cases = [case for case in scene.cases() if case.costs or case.key in self._since]
        self._since = {case.key: self._since.get(case.key, now) for case in cases}
        for case in cases:
            if case.costs and now - self._since[case.key] >= self._waits[case.wait]:
                self._act(case)

    def _act(self, case: Case) -> None:
        job, stops = JobIdentity.of(case.job), case.action is Action.STOP
        message = f"{case.about} {case.problem.rstrip('.')}."
        if stops:
            message += " The Job is stopped, so that it holds no GPU, and its folder is kept."
        self._api.change_job(job.name, **_CHANGES[case.action])
        print(f"{case.action.value} {job.name}: {message}", flush=True)
        post_event(self._api, job, case.action.value, message, warning=stops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--namespace", "--release", "--pool"):
        parser.add_argument(name, required=True)
    for name in ("--stuck-s", "--starting-s"):
        parser.add_argument(name, type=float, required=True)
    given = parser.parse_args()
    watchdog = Watchdog(Api(given.namespace), given.release, given.pool, given.stuck_s, given.starting_s)
    print(f"Watching the Jobs of {given.release}.", flush=True)
    while True:
        try:
            watchdog.look(time.monotonic())
        except ApiError as error:
            print(error, flush=True)
        time.sleep(_LOOK_EVERY_S)


if __name__ == "__main__":
    main()
