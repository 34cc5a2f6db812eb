"""Holds a pod's work back until other Jobs have completed. It runs as an init container.

The watchdog suspends a Job that waits, so this covers only the moments before that, and a Job that has failed.
"""

import argparse
import sys
import time
from contextlib import suppress

from delta_world.cluster import status
from delta_world.cluster.api import Api, ApiError, JobIdentity, post_event
from delta_world.core.errors import UserError

_EXIT_REFUSED = 2
_LOOK_EVERY_S = 2
_APPEARS_S = 30
"""How long a Job may be missing because Helm has not made it yet. After that, it has been deleted."""


def is_over(api: Api, own: JobIdentity, name: str, waited_s: float) -> bool:
    """Whether there is no more reason to wait for this Job. Refuses to go on after one that has failed."""
    try:
        job = api.job(name)
    except ApiError as error:
        print(error, flush=True)
        return error.status == 404 and waited_s >= _APPEARS_S
    if status.has_failed(job):
        message = f"Not started, because the Job {name} has failed. See: kubectl logs -n {own.namespace} job/{name}"
        with suppress(ApiError):
            post_event(api, own, "EarlierJobFailed", message)
        raise UserError(message)
    return status.has_ended(job)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="JOB")
    names, began = parser.parse_args().jobs, time.monotonic()
    print(f"Waiting for {', '.join(names)}.", flush=True)
    try:
        own = JobIdentity.own()
        api = Api(own.namespace)
        while names := [name for name in names if not is_over(api, own, name, time.monotonic() - began)]:
            time.sleep(_LOOK_EVERY_S)
    except UserError as error:
        print(f"delta-world: {error}", file=sys.stderr)
        return _EXIT_REFUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
