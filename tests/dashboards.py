"""The dashboards' queries, and asking a Prometheus for them as Grafana would."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

FOLDER = Path(__file__).parent.parent / "grafana"
NAMES = ("run", "arms", "pool")

_VARIABLE = re.compile(r"\$(\w+)")
_RANGE_S = 3600


@dataclass(frozen=True)
class Query:
    dashboard: str
    panel: str
    legend: str
    expr: str
    instant: bool


def read_dashboard(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))


def panel_queries(run, rate_interval="1m", *, folded=False):
    """Every query of every panel, over the last hour. The run's dashboard shows `run`, and other variables are All.

    With `folded`, they are those of the panels in folded rows, for which not every run has data.
    """
    for name in NAMES:
        dashboard = read_dashboard(name)
        values = {variable["name"]: variable.get("allValue", run) for variable in dashboard["templating"]["list"]}
        values |= {"family": ".*", "__range": f"{_RANGE_S}s", "__rate_interval": rate_interval}
        inner = [panel for row in dashboard["panels"] for panel in row.get("panels", ())]
        for panel in inner if folded else dashboard["panels"]:
            for target in panel.get("targets", ()):
                expr = _VARIABLE.sub(lambda match, values=values: values[match[1]], target["expr"])
                yield Query(
                    name,
                    panel["title"].removesuffix(": $family"),
                    target.get("legendFormat", ""),
                    expr,
                    target["instant"],
                )


def api(url, path, **parameters):
    with urlopen(f"{url}/api/v1/{path}", urlencode(parameters).encode() if parameters else None, timeout=60) as answer:
        return json.load(answer)["data"]


def ask(url, query):
    """Each series as its labels and its values. A value that is not a number is no data, and is left out."""
    if query.instant:
        found = [(series["metric"], [series["value"]]) for series in api(url, "query", query=query.expr)["result"]]
    else:
        now = time.time()
        answer = api(url, "query_range", query=query.expr, start=now - _RANGE_S, end=now, step=1)
        found = [(series["metric"], series["values"]) for series in answer["result"]]
    numbers = [(labels, [float(value) for _, value in values if value != "NaN"]) for labels, values in found]
    return [(labels, values) for labels, values in numbers if values]


def queries_without_data(url, run, rate_interval="1m"):
    """`rate_interval` must hold at least two scrapes."""
    return [query for query in panel_queries(run, rate_interval) if not ask(url, query)]


def firing(url):
    """The labels of every alert that is firing."""
    return [alert["labels"] for alert in api(url, "alerts")["alerts"] if alert["state"] == "firing"]
