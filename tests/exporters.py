"""The trainer's exporter with no run behind it, and a real Prometheus to scrape anything."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import Request, urlopen

from dashboards import FOLDER
from programs import require
from prometheus_client.parser import text_string_to_metric_families

from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.monitoring.exporters.prometheus import PrometheusExporter


class Lines(Progress):
    """Keeps what a person would be shown."""

    def __init__(self):
        super().__init__()
        self.shown = []

    def line(self, text):
        self.shown.append(text)

    @property
    def warnings(self):
        return [text for text in self.shown if text.startswith("warning")]

    @property
    def exporter_url(self):
        return next(text.split()[-1] for text in self.shown if text.endswith("/metrics"))


def open_exporter(path, *overrides):
    """An exporter on a free port, which is called directly, and its `Lines`."""
    lines = Lines()
    return PrometheusExporter(load_settings(overrides=overrides), RunFolder(path), lines, port=0), lines


def read_page(url, **headers):
    with urlopen(Request(url, headers=headers), timeout=60) as response:
        return response.read().decode()


def samples(page):
    return [sample for family in text_string_to_metric_families(page) for sample in family.samples]


def promtool(*arguments, text=None):
    done = subprocess.run([require("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


@contextmanager
def running_prometheus(path, port, jobs):
    """Scrapes each job's `host:port` targets every two seconds, and evaluates the alert rules. Gives its URL."""
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(FOLDER / "alerts.yaml")],
        "scrape_configs": [{"job_name": job, "static_configs": [{"targets": jobs[job]}]} for job in jobs],
    }
    (path / "prometheus.json").write_text(json.dumps(config))
    flags = ["--config.file=prometheus.json", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    log = path / "prometheus.log"
    with log.open("w") as output, subprocess.Popen([require("prometheus"), *flags], cwd=path, stderr=output) as server:
        try:
            wait_until(lambda: "Server is ready" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
