"""The few Kubernetes calls that we make, on plain dictionaries, which read the same in every version of the client."""

import json
import os
import ssl
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

from delta_world.core.errors import InfrastructureError, UserError

Object = dict[str, Any]

_TIMEOUT_S = 10
_IDENTITY = ("DELTA_WORLD_NAMESPACE", "DELTA_WORLD_JOB", "DELTA_WORLD_JOB_UID")

_MAX_MESSAGE = 1000


class ApiError(InfrastructureError):
    """The API server refused a call, or with no status could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class JobIdentity:
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, job: Object) -> "JobIdentity":
        return cls(*(job["metadata"][key] for key in ("namespace", "name", "uid")))

    @classmethod
    def own(cls) -> "JobIdentity":
        """The Job that this process runs in."""
        if missing := [name for name in _IDENTITY if not os.environ.get(name)]:
            raise UserError(f"The `kubernetes` settings are for the chart's Jobs, and {missing[0]} is not set here.")
        return cls(*(os.environ[name] for name in _IDENTITY))

    @property
    def reference(self) -> Object:
        return {"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.uid}


class Api:
    """One namespace, reached through `KUBECONFIG` if that is set, and otherwise as the pod's service account."""

    def __init__(self, namespace: str) -> None:
        if find_spec("kubernetes") is None:
            raise UserError('Kubernetes needs its client. Install the `train` extra: pip install ".[train]"')
        from kubernetes import client, config

        configuration = client.Configuration()
        configuration.retries = 0
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                config.load_incluster_config(client_configuration=configuration)
            else:
                config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=configuration)
        except config.ConfigException as error:
            raise UserError(f"There are no credentials for Kubernetes: {error}") from None
        self._namespace = namespace
        self._groups, self._client = client, client.ApiClient(configuration)
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            self._client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = _tls_context()

    def endpoint_slices(self, service: str) -> list[Object]:
        method = self._groups.DiscoveryV1Api(self._client).list_namespaced_endpoint_slice
        return self._list(method, f"kubernetes.io/service-name={service}")

    def pods(self, selector: str) -> list[Object]:
        return self._list(self._groups.CoreV1Api(self._client).list_namespaced_pod, selector)

    def log(self, pod: str) -> str:
        return self._call(self._groups.CoreV1Api(self._client).read_namespaced_pod_log, name=pod)

    def create_event(self, event: Object) -> None:
        self._call(self._groups.CoreV1Api(self._client).create_namespaced_event, body=event)

    def jobs(self, selector: str) -> list[Object]:
        return self._list(self._groups.BatchV1Api(self._client).list_namespaced_job, selector)

    def job(self, name: str) -> Object:
        return json.loads(self._call(self._groups.BatchV1Api(self._client).read_namespaced_job, name=name))

    def create_job(self, job: Object) -> Object:
        return json.loads(self._call(self._groups.BatchV1Api(self._client).create_namespaced_job, body=job))

    def change_job(self, name: str, annotations: dict[str, str] | None = None, **spec: Any) -> None:
        body = {"metadata": {"annotations": annotations or {}}, "spec": spec}
        self._call(self._groups.BatchV1Api(self._client).patch_namespaced_job, name=name, body=body)

    def delete_job(self, name: str) -> None:
        method = self._groups.BatchV1Api(self._client).delete_namespaced_job
        self._call(method, name=name, propagation_policy="Background")

    def _list(self, method: Callable[..., Any], selector: str) -> list[Object]:
        return json.loads(self._call(method, label_selector=selector))["items"]

    def _call(self, method: Callable[..., Any], **arguments: Any) -> str:
        from kubernetes.client.exceptions import ApiException
        from urllib3.exceptions import HTTPError

        try:
            answer = method(namespace=self._namespace, _preload_content=False, _request_timeout=_TIMEOUT_S, **arguments)
            return answer.data.decode(errors="replace")
        except ApiException as error:
            raise ApiError(f"Kubernetes refused: {_explanation(error.body) or error.reason}", error.status) from None
        except HTTPError as error:
            raise ApiError(f"Kubernetes cannot be reached: {error}") from None


def _tls_context() -> ssl.SSLContext:
    """Checks the chain and the host name as kubectl does.

    From 3.13 Python also demands extensions that many clusters' own authorities lack, such as key usage.
    """
    from urllib3.util import create_urllib3_context

    context = create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _explanation(body: str | bytes | None) -> str | None:
    try:
        return json.loads(body or "{}").get("message")
    except ValueError:
        return None


def post_event(api: Api, job: JobIdentity, reason: str, message: str, *, warning: bool = True) -> None:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    api.create_event(
        {
            "metadata": {"generateName": f"{job.name}-"},
            "involvedObject": {**job.reference, "namespace": job.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": textwrap.shorten(message, _MAX_MESSAGE),
            "source": {"component": "delta-world"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
    )
