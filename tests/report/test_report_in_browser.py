import re
import shutil

import pytest
from browsers import chromium
from compared_runs import finished_run, played, store, store_evaluation, store_world_model
from playwright.sync_api import expect
from rollouts import rollout
from written_runs import WrittenRun, episode, healthy_groups, usage

from delta_world.cli.main import main
from delta_world.core.environment import Call
from delta_world.core.formats import read_record, write_record
from delta_world.core.resume import locked
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import load_settings
from delta_world.evaluation.behavior import METRICS
from delta_world.monitoring.findings import Finding, append_finding
from delta_world.monitoring.panels import PANELS
from delta_world.report import write_joint_report
from delta_world.rollout.messages import assistant_message, opening_messages
from delta_world.tasks import FAMILIES, task_ids

MARKUP = '</script><script>document.title = "ran"</script><!--<img src="picture.png"> &amp; проект'
STEP_1 = "rollouts/step-000001.jsonl.gz"
STEP_2 = "rollouts/step-000002.jsonl.gz"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def window():
    """A blank tab keeps it open, since a new window takes Chromium much longer than a new tab."""
    with chromium() as browser:
        window = browser.new_context()
        window.new_page()
        yield window


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Line 7 of step 2 is corrupted, and line 13 of step 3 has markup wherever there is text."""
    run = WrittenRun(tmp_path_factory.mktemp("runs") / "first")
    run.step(healthy_groups())
    groups = healthy_groups()
    groups[1][2] = episode(0.0, "merge", answer="abcdef", gaps=[0.005, 0.05, 0.5, 5, 50])
    run.step(groups)
    run.step([*healthy_groups(), [episode(0.0, "added", task=MARKUP, result=MARKUP, answer=MARKUP, reason=MARKUP)]])
    append_finding(run.folder, Finding(MARKUP, "warn", 1, MARKUP, MARKUP))
    for subject, lines in {"ten": range(1, 11), "two": (11, 12), "one": (1,)}.items():
        append_finding(run.folder, Finding("own", "warn", 1, subject, "Try.", subject, STEP_1, tuple(lines)))
    return run.folder


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """Pass@1 was 0.1 in every family. It has what `eval` stores, too."""
    path = finished_run(tmp_path_factory.mktemp("runs") / "evaluated", rates={"A": 0.9, "C": 0.6, "E": 0.0})
    store_evaluation(path, played({"A": 0.75, "C": 0.25}, "test-id", 4))
    store_world_model(path, 1.234)
    return RunFolder(path)


@pytest.fixture
def show(window, tmp_path):
    """Opens a report. Every test also shows that the page asks for nothing but itself, and has no errors.

    Plotly takes seconds to start, so the plots of a test that is not about them are never found to be in view.
    """
    page, out, requests, errors = window.new_page(), tmp_path / "report.html", set(), []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*folders, compared=False, evaluated=False, plots=False, width=1280):
        if compared or evaluated:
            assert (
                main(
                    ["compare" if compared else "report", *(str(folder.path) for folder in folders), "--out", str(out)]
                )
                == 0
            )
        else:
            write_joint_report(folders, out)
        if not plots:
            page.add_init_script("IntersectionObserver.prototype.observe = () => {}")
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(out.as_uri())
        page.wait_for_selector("td[data-label]" if compared else "#transcript[data-id]")
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ({out.as_uri()}, [])


def choose(page, **filters):
    for name, label in filters.items():
        page.select_option(f"select[name={name}]", label=label)
    return [row.split("\t")[:4] for row in page.locator("#list tbody tr").all_inner_texts()]


def drawn(page, title):
    """A chart's first plot, brought into view."""
    plot = page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True)).locator(".plot").first
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".trace").first).to_be_attached()
    return plot


def rows(table):
    return [[cell.strip() for cell in row.split("\t")] for row in table.locator("tbody tr").all_inner_texts()]


def cut_off(page):
    """Whatever has content beyond its own width, or lies beyond the screen's."""
    return page.locator("html, nav, nav *, .card, .table, #list, #transcript, select").evaluate_all(
        """nodes => nodes
            .filter(node => node.scrollWidth > node.clientWidth + 1 && !node.matches("select")
                || node.getBoundingClientRect().right > innerWidth)
            .map(node => node.outerHTML.slice(0, 200))"""
    )


def test_a_chart_marks_corruption_and_leads_to_the_steps_rollouts_and_back(show, folder):
    page = show(folder, plots=True)
    assert page.locator(".panel h3").all_text_contents() == [f"{n}{p.title}" for n, p in enumerate(PANELS, 1)]
    expect(page.locator("figure")).to_have_count(sum(len(panel.charts) for panel in PANELS))
    expect(page.locator(".standing dl > div", has_text="Corrupted rollouts").locator(".bad")).to_have_text("1")
    plot = drawn(page, "Corrupted rollouts")
    expect(plot.locator(".shapelayer path")).to_have_count(1)
    spike = plot.locator(".trace").last.locator(".point")
    expect(spike).to_have_css("fill", "rgb(194, 42, 42)")
    page.emulate_media(color_scheme="dark")
    expect(spike).to_have_css("fill", "rgb(255, 128, 120)")
    spike.hover(force=True)
    expect(page.locator("#tip")).to_contain_text("Step 2corrupted1corruptionwarn")
    spike.click(force=True)
    expect(page.locator("select[name=step]")).to_have_value(STEP_2)
    expect(page.locator("#count")).to_have_text("12 of 49")
    expect(page.locator("#list")).to_be_focused()
    page.go_back()
    expect(page.locator("#count")).to_have_text("49 of 49")
    expect(plot).to_be_in_viewport()
    page.go_forward()
    expect(page.locator("#count")).to_have_text("12 of 49")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".plot:not(:has(.trace))")).to_have_count(0)


def test_the_first_screen_says_how_and_where_a_run_ended_and_what_it_cost(show, tmp_path):
    endings = {
        "interrupted": "interrupted by a signal after step 1",
        "failed": "failed with an error after step 1",
        "training": "killed after step 1",
        "evaluating": "running, after step 1",
        "finished": "finished",
    }
    run = WrittenRun(tmp_path / "run")
    run.step(healthy_groups())  # Its metrics say $0.50.
    folders = [RunFolder(shutil.copytree(run.folder.path, tmp_path / state)) for state in endings]
    for own in folders:
        usage(own, own.path.name, spent_dollars=7.25)
    with locked(tmp_path / "evaluating"):
        page = show(*folders)
    expect(page.locator(".state")).to_have_text(list(endings.values()))
    interrupted, _, killed, *_ = page.locator(".standing").all()
    expect(interrupted).to_contain_text("Ended 2030-01-02 03:04 UTC")
    expect(interrupted).to_contain_text("Spent$7.25")
    expect(killed).to_contain_text("Last seen training, 2030-01-02 03:04 UTC")


def test_a_run_that_the_guard_stopped_shows_the_stop_first(show, tmp_path):
    run = WrittenRun(tmp_path / "run", "sampler.eager=false")
    run.step([*healthy_groups(), [episode(0.0, gaps=[30])]])
    run.step([*healthy_groups(), [episode(0.0, gaps=[30])]])
    usage(run.folder, "stopped")
    page = show(run.folder)
    expect(page.locator(".state")).to_have_text("stopped by the guard at step 2")
    stop = page.locator(".finding").first
    expect(stop.locator(".what")).to_have_text("stop corruption step 2")
    expect(stop).to_be_in_viewport()
    expect(stop).to_contain_text("Try --set sampler.eager=true.")
    page.locator(".panel").get_by_role("link", name="1 stop").click()
    expect(stop).to_be_focused()


def test_the_first_screen_gives_the_gain_and_each_family_by_name(show, evaluated):
    page = show(evaluated)
    overall, first, _, lost = rows(page.locator(".gains"))
    assert overall[:3] == ["all", "0.100", "0.500"]
    low, high = map(float, re.fullmatch(r"\+0\.400 \[(.+), (.+)\]", overall[3]).groups())
    assert 0.2 < low < 0.4 < high < 0.6
    assert (first[:3], lost[:3]) == (["time travel (A)", "0.100", "0.900"], ["data quality (E)", "0.100", "fell to 0"])
    for width, height in ((1280, 720), (360, 640)):
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator(".gains")).to_be_in_viewport(ratio=1)


def test_stored_evaluations_have_a_row_for_each_family(show, evaluated):
    page = show(evaluated)
    page.locator("nav").get_by_role("link", name="Evaluations").click()
    rates, scores = page.locator("#evaluations .card").all()
    expect(rates.locator("h3")).to_have_text("test-id, step 2: 8 instances × 2 samples")
    expect(rates).to_be_in_viewport()
    assert [(name, rate[:7]) for name, rate in rows(rates)] == [
        ("all", "0.500 ["),
        ("time travel (A)", "0.750 ["),
        ("schema evolution (C)", "0.250 ["),
    ]
    assert rows(scores)[1] == ["predictable", *["1.234 [1.234, 1.234]"] * 2]


def test_a_warning_that_no_longer_holds_is_marked_and_its_panels_badge_unfolds_it(show, folder):
    page = show(folder)
    expect(page.locator(".about")).to_contain_text("4 warnings 1 warning no longer holds")
    warning = page.locator(".finding", has_text="corruption")
    expect(warning).to_be_hidden()
    page.locator(".panel").get_by_role("link", name="1 warning").click()
    expect(warning).to_be_in_viewport()
    expect(warning).to_be_focused()
    expect(warning.locator(".badge")).to_have_text("warning, no longer holds")


def test_more_lists_the_rollouts_of_that_warning_alone(show, folder):
    page = show(folder)
    page.get_by_role("link", name="2 more").click()
    expect(page.locator("#count")).to_have_text("10 of 49")
    assert [int(line) for _, line, *_ in choose(page)] == list(range(1, 11))
    assert len(choose(page, finding="all", outcome="named by a finding", step="1")) == 12


def test_a_link_in_the_top_bar_keeps_the_filters_and_takes_the_focus(show, folder):
    page = show(folder)
    choose(page, step="2", kind="merge")
    for _ in range(2):
        page.locator("nav").get_by_role("link", name="Panels").press("Enter")
        expect(page.locator("#panels")).to_be_focused()
        expect(page).to_have_url(re.compile("step=.*kind=merge.*at=panels"))
    page.reload()
    expect(page.locator("#count")).to_have_text("4 of 49")
    expect(page.locator("#panels h2")).to_be_in_viewport()


def test_nothing_is_cut_off_on_a_phone(show, folder, evaluated):
    for folders in ([evaluated], [folder, evaluated]):
        page = show(*folders)
        page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
        for width in (360, 390):
            page.set_viewport_size({"width": width, "height": 740})
            assert cut_off(page) == []


def test_the_filters_narrow_the_list_and_outlive_a_reload(show, folder):
    page = show(folder)
    assert len(choose(page)) == 49
    assert len(choose(page, step="2")) == 12
    assert len(choose(page, family="time travel (A)")) == 8
    assert len(choose(page, kind="merge")) == 4
    assert choose(page, outcome="passed") == [["2", line, "time travel (A): merge", "passed"] for line in "56"]
    page.locator("#list").press("ArrowDown")
    page.reload()
    expect(page.locator("#transcript .source")).to_have_text(f"{STEP_2}, line 6")
    assert choose(page, outcome="failed") == [["2", "8", "time travel (A): merge", "failed"]]
    assert choose(page, family="schema evolution (C)") == []
    expect(page.locator("#transcript")).to_contain_text("No rollout")


def test_a_finding_leads_to_its_rollout_with_each_token_coloured_by_its_gap(show, folder):
    page = show(folder)
    choose(page, family="schema evolution (C)")
    page.get_by_text("1 more finding").click()
    page.locator(".finding", has_text="corruption").get_by_role("link", name="line 7").click()
    expect(page.locator("#transcript")).to_contain_text("4 tokens into turn 2, right after a tool result")
    expect(page.locator("#list")).to_be_focused()
    tokens = page.locator(".block").last.locator(".token")
    assert tokens.all_text_contents() == list("abcdef")
    colours = tokens.evaluate_all("tokens => tokens.map(token => getComputedStyle(token).backgroundColor)")
    assert colours[0] == colours[5] == "rgba(0, 0, 0, 0)"
    assert len(set(colours)) == 5
    tokens.nth(4).hover()
    expect(page.locator("#tip")).to_contain_text("sampler-0.500trainer-50.500gap50.000")


def test_markup_is_shown_as_text(show, folder):
    page = show(folder)
    choose(page, step="3", order="longest")
    for place in (".block.user pre", ".block.tool pre", ".block:last-child pre"):
        expect(page.locator(place)).to_have_text(MARKUP)
    expect(page.locator("#transcript header")).to_contain_text(MARKUP)
    assert MARKUP in page.locator(".finding .seen").all_inner_texts()
    assert (page.title(), page.locator("script").count(), page.locator("img").count()) == ("Delta World: first", 3, 0)


def test_runs_are_laid_over_each_other(show, folder, tmp_path):
    other = RunFolder(shutil.copytree(folder.path, tmp_path / MARKUP.replace("/", "")))
    shutil.rmtree(other.start)
    page = show(folder, other, plots=True)
    plot = drawn(page, "Policy entropy")
    assert len(set(plot.locator(".js-line").evaluate_all("lines => lines.map(line => line.style.stroke)"))) == 2
    plot.hover()
    expect(page.locator("#tip")).to_contain_text(other.path.name)
    assert len(choose(page, run=other.path.name)) == 49
    # It has no tokenizer, so each token is a square under the turn's text.
    expect(page.locator(".block.assistant").first).to_contain_text("SELECT 1")
    expect(page.locator(".squares .token").first).to_be_visible()


def test_a_comparison_draws_each_arm_as_one_line_in_a_band(show, tmp_path):
    runs = tmp_path / "<img src=picture.png>"
    for seed in (1, 2):
        for arm in ("grpo", "echo-0.02"):
            finished_run(runs / f"{arm}-{seed}", arm, seed, {"A": seed / 4, "C": 0.5})
    page = show(RunFolder(runs), compared=True, plots=True, width=360)
    first = drawn(page, "Pass@1 on dev")
    expect(first.locator(".js-line")).to_have_count(2)
    expect(first.locator(".js-fill")).to_have_count(2)
    assert cut_off(page) == []
    first.hover()
    expect(page.locator("#tip")).to_contain_text("echo-0.02")
    expect(page.locator("#results")).to_contain_text("is within noise")
    expect(page.locator("#runs")).to_contain_text("<img src=picture.png>/grpo-1")


def evaluated_model(path, name, groups):
    """A folder as `eval --out` leaves it."""
    stamp = {"model": name, "model_digest": "any", "step": None}
    store(RunFolder(path).result("dev", None), groups, stamp, load_settings())
    return RunFolder(path)


def test_evaluated_models_stand_side_by_side_and_a_reason_leads_to_its_transcripts(show, tmp_path):
    def attempt(task, reward, reason="Done.", damage=False):
        messages = [*opening_messages(f"Do {task}."), assistant_message(MARKUP, [Call("submit", {"answer": "x"})])]
        counts = {"calls": 2, "malformed_calls": 0, "tool_errors": 1, "damage": damage}
        return rollout(reward, task=task, messages=messages, reason=reason, **counts)

    tasks = task_ids("dev", FAMILIES, 2)
    harm = [[attempt(task, 0.0, f"Version {n} is gone. {MARKUP}", damage=True)] for n, task in enumerate(tasks)]
    careful = evaluated_model(tmp_path / "careful", "openai:careful", [[attempt(task, 1.0)] for task in tasks])
    careless = evaluated_model(tmp_path / "careless", MARKUP, [*harm[:-1], [attempt(tasks[-1], 0.5)]])
    # As it was stored before episodes had counts, or records anything beside pass rates.
    old = evaluated_model(
        tmp_path / "old", "old", [[rollout(0.0, "", task, messages=harm[0][0].messages)] for task in tasks[:2]]
    )
    record = read_record(path := old.result("dev", None))
    for own in (record, record["families"]["A"]):
        for key in (*METRICS, "failures"):
            del own[key]
    write_record(path, record)

    page = show(careful, careless, old, evaluated=True)
    header = page.locator("#overall th").all_inner_texts()
    first, second, third = (dict(zip(header, row, strict=True)) for row in rows(page.locator("#overall table")))
    assert [(own["model"], own["pass@1"][:5]) for own in (first, second)] == [
        ("openai:careful", "1.000"),
        (MARKUP, "0.000"),
    ]
    assert second["difference"].startswith("-1.000") and second["mean reward"] == f"{0.5 / len(tasks):.3f}"
    assert [own["damage"] for own in (first, second, third)] == ["0.0%", f"{1 - 1 / len(tasks):.1%}", "unknown"]
    assert [third[key] for key in ("turns", "tokens out", "cost", "tool errors")] == ["1.0", *["unknown"] * 3]
    expect(page.locator("#overall .said")).to_contain_text("openai:careful and old played different tasks")
    assert len(rows(page.locator("#families table"))) == 2 * len(FAMILIES) + 1

    page.locator("#failures details").first.get_by_role("link", name="Version N is gone.").click()
    expect(page.locator("#count")).to_have_text(f"{len(tasks) - 1} of {2 * len(tasks) + 2}")
    expect(page.locator("#transcript header")).to_contain_text(f"Verifier: Version 0 is gone. {MARKUP}")
    expect(page.locator("#transcript .assistant pre")).to_have_text(f"{MARKUP}\nsubmit: x")
    listed = choose(page, model="all", reason="all", task="dev/A/1")
    outcomes = [(row[0].strip(), row[2]) for row in listed]
    assert outcomes == [("openai:careful", "passed"), (MARKUP, "damage"), ("old", "failed")]
    choose(page, task=tasks[-1], outcome="failed")
    expect(page.locator("#transcript header")).to_contain_text("Reward 0.5. Only 1 is a pass.")

    page.locator("details").evaluate_all("all => all.forEach(node => node.open = true)")
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 720})
        assert cut_off(page) == []
    assert page.title() == "Delta World: 3 models on dev"
