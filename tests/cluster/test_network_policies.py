"""The chart's policies, evaluated by Kubernetes's rules: both ends must allow a connection."""

from dataclasses import dataclass

import pytest
from charts import DIAGNOSE, TAUGHT, component_of, render


@dataclass
class End:
    labels: dict | None
    """`None` for an address outside the cluster."""
    namespace: str = "lab"


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "In" for expression in expressions)
    listed = all(labels.get(expression["key"]) in expression["values"] for expression in expressions)
    return listed and selector.get("matchLabels", {}).items() <= labels.items()


def is_peer(peer, end):
    assert set(peer) <= {"podSelector", "namespaceSelector"}
    if end.labels is None or not selects(peer.get("podSelector", {}), end.labels):
        return False
    if "namespaceSelector" in peer:
        return selects(peer["namespaceSelector"], {"kubernetes.io/metadata.name": end.namespace})
    return end.namespace == "lab"


def lets(policies, direction, own, other, port):
    if own.labels is None or own.namespace != "lab":
        return True
    applying = [p for p in policies if direction in p["policyTypes"] and selects(p["podSelector"], own.labels)]
    peers = "from" if direction == "Ingress" else "to"
    return not applying or any(
        (not rule.get("ports") or port in [entry["port"] for entry in rule["ports"]])
        and (not rule.get(peers) or any(is_peer(peer, other) for peer in rule[peers]))
        for policy in applying
        for rule in policy.get(direction.lower(), [])
    )


@pytest.fixture(scope="module")
def network():
    taught = render("shareWith=delta-world", *TAUGHT, release="echo")  # Its one command is the teacher.
    releases = {"": render("monitoring.bundled=true", DIAGNOSE), "2": taught}
    policies = [policy["spec"] for rendered in releases.values() for policy in rendered.all("NetworkPolicy")]
    ends = {
        component_of(pod) + mark: End(pod["metadata"]["labels"])
        for mark, rendered in releases.items()
        for pod in rendered.pods()
    }
    ends |= {
        "operated prometheus": End({"app.kubernetes.io/name": "prometheus"}, "monitoring"),
        "dns": End({"k8s-app": "kube-dns"}, "kube-system"),
        "api server": End(None),
        "internet": End(None),
        "neighbour": End({"app": "notebook"}),
        "trainer elsewhere": End(ends["trainer"].labels, "other"),
    }

    def allows(source, target, port):
        one, other = ends[source], ends[target]
        return lets(policies, "Egress", one, other, port) and lets(policies, "Ingress", other, one, port)

    return ends, allows


POOL, METRICS, RAY, NCCL = 8080, 9770, 6379, 41234
PROMETHEUSES = ("prometheus", "operated prometheus")
POOL_CLIENTS = ("trainer", "trainer2", "command", "command2", "test", "test2")


def test_these_are_the_ports_that_the_pods_use():
    rendered = render()
    assert rendered.option("pool", "port") == str(POOL)
    assert rendered.container("trainer")["ports"][0]["containerPort"] == METRICS
    assert f"prometheus_port: {METRICS}" in rendered.one("ConfigMap", "trainer")["data"]["settings.yaml"]
    assert rendered.container("sampler")["args"][1].endswith(f":{RAY}")


def test_every_connection_that_is_needed_is_allowed(network):
    _, allows = network
    needed = [
        *((client, "pool", POOL) for client in (*POOL_CLIENTS, *PROMETHEUSES)),
        *((scraper, trainer, METRICS) for scraper in PROMETHEUSES for trainer in ("trainer", "trainer2")),
        *((f"sampler{mark}", f"trainer{mark}", port) for mark in ("", "2") for port in (RAY, NCCL)),
        *((f"trainer{mark}", f"sampler{mark}", NCCL) for mark in ("", "2")),
        *((client, "prometheus", 9090) for client in ("grafana", "test", "test2")),
        *((client, "api server", 443) for client in ("trainer", "command", "watchdog", "prometheus")),
        *((client, "dns", 53) for client in ("trainer", "sampler", "command", "test", "grafana")),
        *((client, "internet", 443) for client in ("trainer", "command", "command2")),
        *(("command2", target, port) for target, port in [("dns", 53), ("neighbour", 8000)]),
    ]
    assert [connection for connection in needed if not allows(*connection)] == []


@pytest.mark.parametrize(
    ("target", "port", "admitted"),
    [
        ("pool", POOL, {*POOL_CLIENTS, *PROMETHEUSES}),
        ("pool", 15002, set()),
        ("sampler", NCCL, {"trainer"}),
        ("trainer", RAY, {"sampler"}),
        ("trainer", METRICS, {"sampler", *PROMETHEUSES}),
        ("command", RAY, set()),
    ],
)
def test_nobody_else_is_admitted(network, target, port, admitted):
    ends, allows = network
    assert {source for source in ends if allows(source, target, port)} == admitted


def test_the_pool_reaches_nothing(network):
    ends, allows = network
    assert not [(target, port) for target in ends for port in (53, 443, POOL, 9090) if allows("pool", target, port)]
