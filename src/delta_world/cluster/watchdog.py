"""The chart's watchdog pod. It holds no GPU itself, so it works when the pods that do cannot even start."""

import argparse
import time
from collections.abc import Hashable
from typing import Any

from delta_world.cluster.api import Api, ApiError, JobIdentity
from delta_world.cluster.events import post_event
from delta_world.cluster.idle import HELD, Action, Case, Scene, Wait

_OURS = "app.kubernetes.io/name=delta-world"
_LOOK_EVERY_S = 5
_HANDOVER_S = 30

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
