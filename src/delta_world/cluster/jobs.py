"""Run a `delta-world` command as a Job, from inside a Job."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import yaml

from delta_world.cluster import status
from delta_world.cluster.api import Api, ApiError, JobIdentity, Object
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.monitoring import KubernetesSettings

_POLL_S = 2
_PATIENCE_S = 600
"""How long the API server may be away, or a quota may refuse the Job's pod."""


async def run_job(settings: KubernetesSettings, name: str, arguments: list[str]) -> tuple[int, str]:
    """Run `delta-world *arguments` to its end, and give its exit status and its output.

    The Job belongs to this process's own, so it does not outlive that one even if we are killed.
    """
    assert settings.job_template is not None
    job, owner = _from_template(settings.job_template, arguments), JobIdentity.own()
    job["metadata"].update(generateName=f"{owner.name}-{name}-", ownerReferences=[owner.reference])
    api = Api(owner.namespace)
    created = JobIdentity.of(await asyncio.to_thread(api.create_job, job))
    try:
        return await asyncio.to_thread(_result, api, await _ended(api, created.name))
    except BaseException:
        with suppress(ApiError):
            if not status.has_ended(api.job(created.name)):
                api.delete_job(created.name)
        raise


def _from_template(path: Path, arguments: list[str]) -> Object:
    try:
        job = {"metadata": {}, **yaml.safe_load(path.read_bytes())}
        container = job["spec"]["template"]["spec"]["containers"][0]
    except (OSError, yaml.YAMLError, LookupError, TypeError) as error:
        raise UserError(f"kubernetes.job_template, {path}, cannot be read as a Job: {error}") from None
    container["args"] = arguments
    # Kubernetes takes a number for a quantity, and its client only text.
    for quantities in container.get("resources", {}).values():
        quantities.update({name: str(quantity) for name, quantity in quantities.items()})
    return job


async def _ended(api: Api, name: str) -> Object:
    seen = time.monotonic()
    while True:
        problem = "It got no pod. `kubectl get events` says why."
        try:
            job = await asyncio.to_thread(api.job, name)
            if status.has(job, "Complete", "Failed"):
                return job
            if job["status"].get("active"):
                seen = time.monotonic()
        except ApiError as error:
            if error.status in (403, 404):
                raise
            problem = str(error)
        if time.monotonic() - seen > _PATIENCE_S:
            raise InfrastructureError(f"The Job {name} was given up. {problem}")
        await asyncio.sleep(_POLL_S)


def _result(api: Api, job: Object) -> tuple[int, str]:
    name = job["metadata"]["name"]
    pods = api.pods(f"batch.kubernetes.io/job-name={name}")
    last = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
    if last is None or (code := status.exit_code(last)) is None:
        cause = status.condition(job, "Failed").get("message", "its pod is gone")
        raise InfrastructureError(f"The Job {name} did not run to its end: {cause}. `kubectl get events` says more.")
    try:
        return code, api.log(last["metadata"]["name"])
    except ApiError as error:
        return code, f"The log of {name} is lost. {error}"
