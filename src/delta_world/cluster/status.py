"""What the status of a Job or a pod means."""

from delta_world.cluster.api import Object

_GETTING_THERE = ("ContainerCreating", "PodInitializing")


def condition(subject: Object, name: str) -> Object:
    return next((entry for entry in subject["status"].get("conditions", []) if entry["type"] == name), {})


def has(subject: Object, *names: str) -> bool:
    """Whether any of these conditions holds."""
    return any(condition(subject, name).get("status") == "True" for name in names)


def has_failed(job: Object) -> bool:
    return has(job, "Failed", "FailureTarget")


def has_ended(job: Object) -> bool:
    return has_failed(job) or has(job, "Complete", "SuccessCriteriaMet")


def is_live(pod: Object) -> bool:
    return pod["status"]["phase"] not in ("Succeeded", "Failed") and "deletionTimestamp" not in pod["metadata"]


def is_placed(pod: Object) -> bool:
    """Whether it has a node. From then on its GPUs are taken, whether or not it ever starts."""
    return "nodeName" in pod["spec"]


def why_stuck(pod: Object) -> str | None:
    """What keeps a pod from starting. Nothing, if it only needs time."""
    if not is_placed(pod):
        return f"cannot be scheduled: {condition(pod, 'PodScheduled').get('message', 'no reason is given')}"
    for container in pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if container["restartCount"] and not container["ready"]:
            return "keeps crashing"
        if waiting and waiting.get("reason") not in _GETTING_THERE:
            return f"cannot start: {waiting.get('reason')}: {waiting.get('message', '')}"
    return None


def exit_code(pod: Object) -> int | None:
    states = [container["state"] for container in pod["status"].get("containerStatuses", [])]
    return next((state["terminated"]["exitCode"] for state in states if "terminated" in state), None)
