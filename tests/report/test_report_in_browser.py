import shutil
from pathlib import Path

import pytest
from browsers import chromium
from compared_runs import finished_run
from playwright.sync_api import expect
from written_runs import WrittenRun, episode, healthy_groups

from delta_world.cli.main import main
from delta_world.core.run_folder import RunFolder
from delta_world.monitoring.exporter import Finding, append_finding
from delta_world.monitoring.panels import PANELS
from delta_world.report import write_joint_report

STORED = Path(__file__).parent.parent / "training" / "stored" / "format-1"
MARKUP = '</script><script>document.title = "ran"</script><!--<img src="picture.png"> &amp; проект'
STEP_2 = "rollouts/step-000002.jsonl.gz"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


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
    return run.folder


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Every test also shows that the page asks for nothing but itself, and has no errors."""
    page, out, requests, errors = browser.new_page(), tmp_path / "report.html", set(), []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*folders, compared=False):
        if compared:
            assert main(["compare", *(str(folder.path) for folder in folders), "--out", str(out)]) == 0
        else:
            write_joint_report(folders, out)
        page.goto(out.as_uri())
        page.wait_for_selector(".canvas svg" if compared else "#transcript[data-id]")
        return page

    yield open_report
    page.close()
    assert (requests, errors) == ({out.as_uri()}, [])


def choose(page, **filters):
    for name, label in filters.items():
        page.select_option(f"select[name={name}]", label=label)
    return [row.split("\t")[:4] for row in page.locator("#list tbody tr").all_inner_texts()]


def chart(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))


def test_the_panels_are_drawn_and_lead_to_a_steps_rollouts(show, folder):
    page = show(folder)
    assert page.locator(".panel h3").all_text_contents() == [f"{n}{p.title}" for n, p in enumerate(PANELS, 1)]
    expect(page.locator("figure:has(svg)")).to_have_count(sum(len(panel.charts) for panel in PANELS))
    spike = chart(page, "Corrupted rollouts").locator("circle.bad")
    spike.hover(force=True)
    expect(page.locator("#tip")).to_contain_text("Step 2corrupted1")
    spike.click(force=True)
    expect(page.locator("select[name=step]")).to_have_value(STEP_2)
    expect(page.locator("#count")).to_have_text("12 of 49")


def test_the_filters_narrow_the_list_and_outlive_a_reload(show, folder):
    page = show(folder)
    assert len(choose(page)) == 49
    assert len(choose(page, step="2")) == 12
    assert len(choose(page, family="A")) == 8
    assert len(choose(page, kind="merge")) == 4
    assert choose(page, outcome="passed") == [["2", line, "A merge", "passed"] for line in "56"]
    page.locator("#list").press("ArrowDown")
    page.reload()
    expect(page.locator("#transcript .source")).to_have_text(f"{STEP_2}, line 6")
    assert choose(page, outcome="failed") == [["2", "8", "A merge", "failed"]]
    assert choose(page, family="C") == []
    expect(page.locator("#transcript")).to_contain_text("No rollout")


def test_a_finding_leads_to_its_rollout_with_each_token_coloured_by_its_gap(show, folder):
    page = show(folder)
    choose(page, family="C")
    page.locator(".finding", has_text="corruption").get_by_role("link", name="line 7").click()
    expect(page.locator("#transcript")).to_contain_text("4 tokens into turn 2, right after a tool result")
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
    assert MARKUP in page.locator(".finding .seen").all_text_contents()
    assert (page.title(), page.locator("script").count(), page.locator("img").count()) == ("Delta World: first", 2, 0)


def test_runs_are_laid_over_each_other_with_one_of_an_earlier_release(show, folder, tmp_path):
    page = show(folder, RunFolder(shutil.copytree(STORED, tmp_path / "earlier")))
    lines = chart(page, "Policy entropy").locator("polyline")
    expect(lines).to_have_count(2)
    assert len(set(lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).stroke)"))) == 2
    assert len(choose(page, run="earlier")) == 8
    # It has no tokenizer, so each token is a square under the turn's text.
    expect(page.locator(".block.assistant").first).to_contain_text("run_sql")
    expect(page.locator(".squares .token").first).to_be_visible()


def test_a_comparison_draws_each_arm_as_one_line_in_a_band(show, tmp_path):
    runs = tmp_path / "<img src=picture.png>"
    for seed in (1, 2):
        for arm in ("grpo", "echo-0.02"):
            finished_run(runs / f"{arm}-{seed}", arm, seed, {"A": seed / 4, "C": 0.5})
    page = show(RunFolder(runs), compared=True)
    first = page.locator("#curves svg").first
    expect(first.locator("polyline")).to_have_count(2)
    expect(first.locator("polygon.band")).to_have_count(2)
    first.hover()
    expect(page.locator("#tip")).to_contain_text("echo-0.02")
    expect(page.locator("#results")).to_contain_text("is within noise")
    expect(page.locator("#runs")).to_contain_text("<img src=picture.png>/grpo-1")
