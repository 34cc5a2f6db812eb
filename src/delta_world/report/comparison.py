"""The page of `delta-world compare`: its tables, and each arm's curves over its seeds."""

from collections.abc import Sequence
from dataclasses import replace

from delta_world.evaluation.compare import Comparison, words
from delta_world.evaluation.compare.arms import Arm
from delta_world.monitoring.catalog import SIGNALS
from delta_world.monitoring.panels import Chart, Unit
from delta_world.report import charts, page
from delta_world.report.guide import guide_panels
from delta_world.report.markup import Html, counted, prose, table, tag
from delta_world.report.runs import Run, read_figures


def _chart(title: str, unit: Unit, signal: str) -> Chart:
    return Chart(title, {title: SIGNALS[signal]}, unit)


_CURVES = {
    "Evaluations during training": (
        _chart("Pass@1 on dev", "share", "eval_pass_at_1"),
        _chart("Pass@1 on dev, by family", "share", "eval_family_pass_at_1"),
    ),
    "Training reward": (
        _chart("Reward", "share", "reward"),
        _chart("Mixed groups, over the window", "share", "window_mixed_ratio"),
        _chart("Reward by kind, over the window", "share", "window_kind_reward"),
    ),
    "The policy": (
        _chart("Policy entropy", "nats", "entropy_nats"),
        _chart("Observation loss", "nats", "observation_loss_nats"),
        _chart("Generated tokens an episode", "number", "generated_tokens"),
    ),
}


def render_comparison(comparison: Comparison) -> str:
    """It holds no rollouts, so it is quick to write for any number of runs."""
    arms = {arm.name: _runs(arm) for arm in comparison.arms if arm.is_trained}
    runs = [run for own in arms.values() for run in own]
    curves = {**_CURVES, **{panel.title: panel.charts for panel in guide_panels(runs)}} if arms else {}
    title = f"{counted(len(comparison.arms), 'arm')} on {comparison.conditions['split']}"
    places = {"results": "Results", **({"curves": "Curves"} if curves else {}), "runs": "Runs"}
    main = tag(
        "main",
        tag("h1", title),
        _results(comparison),
        _curves(list(curves)) if curves else None,
        _run_list(comparison),
    )
    data = {
        "runs": list(arms),
        "lastStep": max([1, *(run.done for run in runs)]),
        "panels": [{"charts": [charts.draw_arms(c, arms) for c in own], "marks": []} for own in curves.values()],
        "files": [],
    }
    return page.document(title, tag("body", page.navigation(places, list(arms)), main), data, page.CHART_SCRIPTS)


def _runs(arm: Arm) -> list[Run]:
    """Each as far as the step that is compared."""
    runs = [(read_figures(model.folder), model.step) for model in arm.models]
    return [
        replace(
            run,
            steps=[line for line in run.steps if line["step"] <= last],
            evaluations=[record for record in run.evaluations if record["step"] <= last],
        )
        for run, last in runs
    ]


def _results(comparison: Comparison) -> Html:
    verdicts, legend = words.verdicts(comparison), words.legend(comparison)
    notes = [tag("p", tag("span", "note", class_="badge warn"), " ", prose(note)) for note in comparison.notes]
    return tag(
        "section",
        tag("p", words.heading(comparison), " ", legend),
        tag("div", (tag("p", verdict) for verdict in verdicts), notes, class_="card said")
        if verdicts or notes
        else None,
        (
            tag("div", tag("h3", own.title), table(own.header, [map(_cell, row) for row in own.rows]), class_="card")
            for own in words.tables(comparison)
        ),
        id="results",
    )


def _cell(text: str) -> str:
    return tag("b", text) if text.endswith(words.BEYOND_NOISE) else text


def _curves(titles: Sequence[str]) -> Html:
    panels = (
        tag("article", tag("header", tag("h3", title)), tag("div", class_="charts"), class_="panel card")
        for title in titles
    )
    about = "By step. A line is an arm's mean, and its band reaches from the lowest seed to the highest."
    script = tag("noscript", tag("p", "The curves need JavaScript.", class_="card quiet"))
    return tag("section", tag("h2", "Curves"), tag("p", about), script, panels, id="curves")


def _run_list(comparison: Comparison) -> Html:
    rows = (
        [run["run"], score["arm"], run["seed"], score["step"], run["pass_at_1"]]
        for score in comparison.scores
        for run in score["runs"]
    )
    about = tag("p", "Each run's own report.html has its findings and its rollouts.")
    listing = tag("div", table(["run", "arm", "seed", "step", "pass@1"], rows), class_="card")
    return tag("section", tag("h2", "Runs"), about, listing, id="runs")
