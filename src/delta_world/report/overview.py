"""The top of the page: where each run stands, and what the guard found."""

from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from delta_world.monitoring.exporter import Finding
from delta_world.report.markup import Html, coloured, counted, figure, prose, tag
from delta_world.report.runs import Run

_MOST_LINKS = 8
_MOST_OPEN = 4


def run_name(runs: Sequence[Run], index: int) -> Html:
    return coloured(runs[index].name, index)


def standing(runs: Sequence[Run], index: int) -> Html:
    run = runs[index]
    state, words = _state(run)
    recipe = f"{run.settings['arm']} · seed {run.settings['seed']} · {run.settings['model']['name']}"
    title = tag("h2", run_name(runs, index)) if runs[1:] else tag("h1", run.name)
    about = tag("div", title, tag("p", recipe), tag("span", words, class_=f"badge {state}"), class_="about")
    tiles = (tag("div", tag("dt", name), tag("dd", value, class_=mood)) for name, value, mood in _figures(run))
    return tag("div", about, tag("dl", tiles), class_="standing card")


def findings(runs: Sequence[Run]) -> Html:
    """What stops a run comes first, and then the latest."""
    found = [(index, finding) for index, run in enumerate(runs) for finding in run.findings]
    found.sort(key=lambda pair: (pair[1].level == "stop" and not runs[pair[0]].is_past(pair[1]), pair[1].step))
    cards = [_finding(runs, index, finding) for index, finding in reversed(found)]
    notes = ["The guard has found nothing."] if not found and any(run.guarded for run in runs) else []
    if unguarded := [run.name for run in runs if not run.guarded]:
        notes.append(f"No guard watched {' or '.join(unguarded)}, which an earlier release ran.")
    more = cards[_MOST_OPEN:]
    return tag(
        "section",
        tag("h2", "Findings"),
        cards[:_MOST_OPEN],
        tag("details", tag("summary", counted(len(more), "earlier finding")), more) if more else None,
        tag("p", " ".join(notes), class_="card quiet") if notes else None,
        id="findings",
    )


def _state(run: Run) -> tuple[str, str]:
    if stops := [finding for finding in run.findings if finding.level == "stop" and not run.is_past(finding)]:
        return "stop", f"stopped by the guard at step {stops[-1].step}"
    return ("good", "finished") if run.finished else ("plain", "running or interrupted")


def _figures(run: Run) -> Iterator[tuple[str, str, str]]:
    yield "Steps", f"{run.done} of {run.settings['train']['steps']}", ""
    latest = [evaluation for evaluation in run.evaluations if evaluation["step"]][-1:]
    scores = [figure(evaluation.get("pass_at_1")) for evaluation in (run.start, *latest)]
    yield "Pass@1 on dev" if scores[1:] else "S0's pass@1 on dev", " → ".join(scores), ""
    corrupted = sum(line.get("corrupted", 0) for line in run.steps)
    yield "Corrupted rollouts", f"{corrupted:,}", "bad" if corrupted else ""
    lost = sum(record["environment_errors"] for record in run.steps + run.evaluations)
    yield "Environment errors", f"{lost:,}", "bad" if lost else ""
    if "spent_s" in run.usage:
        yield "Time", _duration(run.usage["spent_s"]), ""
    else:
        yield "Time in steps", _duration(sum(line["step_s"] for line in run.steps)), ""
    if spent := run.usage.get("spent_dollars"):
        if run.steps and not run.finished and (projected := run.steps[-1].get("projected_dollars")):
            yield "Spent, of projected", f"${spent:,.2f} of ${projected:,.{2 if projected < 10 else 0}f}", ""
        else:
            yield "Spent", f"${spent:,.2f}", ""


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _finding(runs: Sequence[Run], index: int, finding: Finding) -> Html:
    is_past = runs[index].is_past(finding)
    level = {"warn": "warning", "stop": "stop, since resumed" if is_past else "stop"}[finding.level]
    mood = "plain" if is_past else finding.level
    heading = tag(
        "div",
        tag("span", level, class_=f"badge {mood}"),
        tag("code", finding.rule),
        tag("span", f"step {finding.step}"),
        run_name(runs, index) if runs[1:] else None,
        class_="what",
    )
    remedy = " ".join(f"--set {key}={value}" for key, value in finding.remedy.items())
    advice = tag("p", prose(finding.advice + (f" Try `{remedy}`." if remedy else "")))
    words = tag("div", tag("p", prose(finding.seen), class_="seen"), advice, _links(runs, index, finding))
    return tag("div", heading, words, class_=f"finding card {mood}")


def _links(runs: Sequence[Run], index: int, finding: Finding) -> Html | None:
    if not any(file.name == finding.file and file.pack for file in runs[index].files):
        return tag("p", f"It was seen in {finding.file}, which is gone.", class_="links") if finding.file else None

    def link(words: str, **filters: object) -> Html:
        return tag("a", words, href=f"#{urlencode({'run': index, 'step': finding.file, **filters})}")

    links = [
        link(f"line {line}", outcome="named", open=f"{index}:{finding.file}:{line}")
        for line in finding.lines[:_MOST_LINKS]
    ]
    if more := finding.lines[_MOST_LINKS:]:
        links.append(link(f"{len(more)} more", outcome="named"))
    return tag("p", tag("code", finding.file), links or link("its rollouts"), class_="links")
