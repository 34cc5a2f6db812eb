import io
import sys

from delta_world.cli.main import main
from delta_world.core.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work(progress):
    with progress.bar("steps", 1) as step, progress.bar("episodes", 2) as episode:
        episode()
        progress.line("[bold] a line")
        progress.record({"step": 1}, "step 1")
        step()


def test_a_log_gets_plain_lines(capsys):
    work(Progress())
    assert capsys.readouterr() == ("[bold] a line\nstep 1\n", "")


def test_json_has_standard_output_to_itself(capsys):
    work(Progress(as_json=True))
    assert capsys.readouterr() == ('{"step": 1}\n', "[bold] a line\n")


def test_a_terminal_gets_bars_as_well(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", Terminal())
    work(Progress())
    assert all(text in sys.stdout.getvalue() for text in ("[bold] a line\n", "step 1\n", "episodes", "/2"))


def test_no_line_and_no_error_can_steer_a_terminal(capsys):
    Progress().line("\x1b]0;title\x07\x9b2J\r\u202eé\tand\nmore")
    assert capsys.readouterr().out == r"\x1b]0;title\x07\x9b2J\r\u202e" + "é\tand\nmore\n"
    assert main(["report", "\x1b[2J"]) == 2
    assert capsys.readouterr().err.startswith(r"delta-world: \x1b[2J is not a run")
