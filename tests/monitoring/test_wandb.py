"""The real W&B client, offline. `test_scraped_runs.py` has it record a real run and its resumption."""

import os
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread

import pytest
from exporters import Lines
from rollouts import rollout
from wandb_files import read_attempts

from delta_world.core.formats import write_log, write_record
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import load_settings
from delta_world.monitoring.exporters import open_exporters
from delta_world.monitoring.findings import Finding
from delta_world.monitoring.usage import RunState

pytestmark = pytest.mark.usefixtures("private_wandb")


def exporters_for(path, lines, mode="offline"):
    settings = load_settings(overrides=["sinks.prometheus_port=null", f"sinks.wandb={mode}"])
    return open_exporters(settings, RunFolder(path), lines)


@pytest.fixture
def empty_server(monkeypatch):
    """A W&B address that answers, if only with 404."""

    class NotFound(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_POST = do_GET

    with ThreadingTCPServer(("127.0.0.1", 0), NotFound) as server:
        Thread(target=server.serve_forever).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_address[1]}")
        yield
        server.shutdown()


def test_it_catches_up_on_steps_that_it_missed_and_can_repeat_one(tmp_path):
    folder, lines = RunFolder(tmp_path), Lines()
    write_log(folder.metrics, [{"step": 1, "reward": 0.1}, {"step": 2, "reward": 0.2}])
    write_record(folder.evaluation(0), {"step": 0, "pass_at_1": 0.5})
    mark_checkpoint(folder.checkpoint_state(2), 2)
    for reward in (0.3, 0.9):
        with exporters_for(tmp_path, lines) as exporters:
            exporters.step({"step": 3, "reward": reward, "guide": {"top": {"strength": 0.5, "demonstrations": 4}}}, [])
    assert lines.warnings == []
    first, second = ([(row["step"], row.get("reward")) for row in a.rows] for a in read_attempts(tmp_path))
    assert (first, second) == ([(0, None), (1, 0.1), (2, 0.2), (3, 0.3)], [(3, 0.9)])
    assert [row["_step"] for attempt in read_attempts(tmp_path) for row in attempt.rows] == [0, 1, 2, 3, 4]
    [row] = read_attempts(tmp_path)[-1].rows
    assert (row["guide_strength/top"], row["guide_demonstrations/top"]) == (0.5, 4)


def test_with_no_key_it_logs_offline_and_the_worst_rollouts_come_first(tmp_path, empty_server):
    def apart(nats, reward, **fields):
        return rollout(reward, trainer_logprobs=[0, -nats, 0], **fields)

    garbage = [{"role": "assistant", "content": "\ud800" + "x" * 5000}]
    groups = [
        [apart(0.9, 1), rollout(None), apart(0.1, 0)],
        [apart(0.2, 0), apart(50, 1, corrupted=True, messages=garbage)],
    ]
    lines = Lines()
    with exporters_for(tmp_path, lines, "online") as exporters:
        exporters.step({"step": 1}, groups)
    [warning], [attempt] = lines.warnings, read_attempts(tmp_path)
    assert "API key" in warning and lines.shown[-1].endswith(f"wandb sync {tmp_path / 'wandb'}")
    worst = attempt.table(attempt.rows[0], "worst_rollouts")
    assert [(row["line"], row["largest_gap"]) for row in worst] == [(5, 50), (4, 0.2), (3, 0.1), (1, 0.9)]
    assert worst[0]["transcript"] == "[assistant] ?" + "x" * 1999 + "…"


def test_with_no_server_it_logs_offline_and_never_shows_the_key(tmp_path, monkeypatch, capfd):
    key, lines = "0123456789" * 4, Lines()
    monkeypatch.setenv("WANDB_API_KEY", key)
    with exporters_for(tmp_path, lines, "online") as exporters:
        exporters.step({"step": 1, "reward": 0.5}, [])
    [warning], [attempt] = lines.warnings, read_attempts(tmp_path)
    assert "does not answer" in warning and attempt.rows[0]["reward"] == 0.5
    files = [path.read_text(errors="replace") for path in tmp_path.rglob("*") if path.is_file()]
    assert key not in "".join([*lines.shown, *capfd.readouterr(), *files])


def test_the_clients_own_offline_mode_is_obeyed(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    lines = Lines()
    with exporters_for(tmp_path, lines, "online") as exporters:
        exporters.step({"step": 1}, [])
    assert (lines.warnings, len(read_attempts(tmp_path))) == ([], 1)


def test_nothing_is_written_before_the_run_has_a_result_and_nothing_is_reported(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    lines = Lines()
    with exporters_for(tmp_path, lines) as exporters:
        assert os.environ["WANDB_ERROR_REPORTING"] == "false"
        exporters.state(RunState.WARM_START)
        exporters.live({"generating": 0})
        exporters.finding(Finding("stall", "warn", 0, "Seen.", "Advice."))
    assert (lines.shown, list(tmp_path.iterdir())) == ([], [])


def test_without_the_package_it_is_one_warning(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    lines = Lines()
    with exporters_for(tmp_path, lines) as exporters:
        exporters.step({"step": 1}, [])
    assert len(lines.shown) == len(lines.warnings) == 1


@pytest.mark.parametrize(("given", "mode"), [("false", "off"), ("true", "online"), ("offline", "offline")])
def test_the_setting_takes_what_yaml_makes_of_on_and_off(given, mode):
    assert load_settings(overrides=[f"sinks.wandb={given}"]).sinks.wandb == mode
