"""Tests report.html and comparison.html in a real Chromium."""

import json

import pytest
from playwright.sync_api import expect

from runner.report import page as report_page
from runner.report import write_reports
from tests.unit.stored_runs import (
    HOSTILE,
    TRIAL_KINDS,
    command,
    hostile_run,
    lifelike_run,
    session,
    stored_run,
    suite,
)

# This returns the luminance of a card, and the lowest WCAG contrast of the selected texts against it.
_CONTRAST = """(selector) => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
  const background = luminance(getComputedStyle(document.querySelector(".card")).backgroundColor);
  const inks = [...document.querySelectorAll(selector)].map((e) => luminance(getComputedStyle(e).color));
  return [background, Math.min(...inks.map((ink) => Math.max(ink / background, background / ink)))];
}"""


@pytest.fixture
def visit(tab):
    """Returns a function that opens a run's page. Any script error or further request fails the test."""
    problems = []

    def on_request(request):
        if not request.is_navigation_request():
            problems.append(request.url)

    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": on_request,
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(run, name="report.html"):
        write_reports(run)
        tab.goto((run.folder / name).as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


def test_the_page_has_charts_and_an_interval_for_each_agent(visit, tmp_path):
    page = visit(lifelike_run(tmp_path, ["x", "y"], 3))
    assert page.locator("figure h3").all_inner_texts() == ["Pass rate against cost", "pass@k", "pass^k"]
    assert page.locator(".whisker").count() == 4


def test_an_opened_trial_shows_its_evidence(visit, tmp_path):
    page = visit(lifelike_run(tmp_path, ["x"], 1))
    page.locator("#grid button").first.click()
    shown = page.locator("dialog").text_content()
    for words in (
        "airlock repro",
        "+    return a + b",
        "pytest -q",
        "test_add ran",
        "Phase times",
        "tokens in",
    ):
        assert words in shown


@pytest.fixture
def grid_page(visit, tmp_path):
    return visit(stored_run(tmp_path, {"a": {"one": "PFL", "two": "PPP"}, "b": {"one": "TTT", "two": "FFF"}}))


@pytest.mark.parametrize(
    ("menu", "value", "count"),
    [("show", "flaky", 3), ("show", "flagged", 1), ("agent", "1", 6), ("cause", "0", 3)],
)
def test_a_menu_filters_the_trials(grid_page, menu, value, count):
    grid_page.select_option(f"#{menu}", value)
    assert grid_page.locator("#grid button").count() == count


def test_the_search_box_filters_by_task_in_any_case(grid_page):
    grid_page.fill("#task", "TW")
    assert grid_page.inner_text("#shown") == "6 of 12"


def test_the_keyboard_opens_a_trial_and_moves_to_the_next(grid_page):
    page = grid_page
    page.focus("#task")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#trial-title") == "PASS two / a #2"
    for key in ("Shift+Tab", "Enter", "Escape"):
        page.keyboard.press(key)
    expect(page.get_by_label("two / a #3: pass")).to_be_focused()


def test_each_status_has_its_own_symbol(visit, tmp_path):
    page = visit(stored_run(tmp_path, {"a": {"t": "PHFTE-"}}))
    signs = page.locator("#grid button").evaluate_all(
        "all => all.map(e => getComputedStyle(e, '::before').content)"
    )
    assert len(set(signs)) == 6


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_text_is_legible_in_each_colour_scheme(visit, tmp_path, scheme):
    page = visit(stored_run(tmp_path, {"a": {"t": "PHFTE-"}}))
    page.emulate_media(color_scheme=scheme)
    background, contrast = page.evaluate(_CONTRAST, "h1, th, .muted, .cell, .link")
    assert (background < 0.2) == (scheme == "dark")
    assert contrast >= 4.5


def test_hostile_text_stays_text_in_the_report(visit, tmp_path):
    page = visit(hostile_run(tmp_path))
    page.locator("#grid button").first.click()
    assert page.locator("dialog").text_content().count("<script>window.owned=1</script>") >= 10
    assert page.locator("img, #grid b, #grid i").count() == 0
    assert page.locator("script").count() == 3
    assert page.evaluate("window.owned") is None


def test_hostile_text_stays_text_in_the_comparison(visit, tmp_path):
    run = hostile_run(tmp_path)
    command("compare", run.folder, run.folder)
    assert "<b>a|b</b>" in visit(run, "comparison.html").inner_text(".verdict")


@pytest.fixture
def open_trial(visit, tmp_path):
    """Returns a function that stores a run of one trial, and opens that trial on the page."""

    def store_and_open(trial):
        page = visit(stored_run(tmp_path, {"a": {"t": [trial]}}))
        page.locator("#grid button").click()
        return page

    return store_and_open


def test_an_opened_trial_shows_which_hat_ran_in_each_iteration(open_trial):
    steps = [{"iteration": 1, "hat": "plan"}, {"iteration": 2, "hat": "build", "events": ["build.done"]}]
    page = open_trial(
        {"files": {"metrics.json": json.dumps({"routing": {"diagnosis": "good", "timeline": steps}})}}
    )
    assert page.locator(".hats .badge").all_inner_texts() == ["plan", "build"]
    assert "build.done" in page.inner_text("dialog")


def test_an_opened_trial_shows_its_earlier_attempts(open_trial):
    first = json.dumps(TRIAL_KINDS["E"] | {"task": "t", "agent": "a", "trial": 1})
    page = open_trial({"attempt": 2, "files": {"attempts/1/result.json": first}})
    assert "the engine hung up" in page.inner_text("dialog")


def test_an_opened_trial_shows_its_peak_memory(open_trial):
    page = open_trial({"resources": {"peak_memory_bytes": 64 << 20, "cpu_seconds": 1.5}})
    assert "64 MB" in page.inner_text("dialog")


def test_a_run_too_large_for_the_page_keeps_failures_and_links_the_rest(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "_PAGE_BUDGET", 9000)
    files = {"files": {"output.log": "what it said"}}
    page = visit(stored_run(tmp_path, {"a": {"t": [TRIAL_KINDS["P"] | files, files]}}))
    page.locator("#grid button").first.click()
    assert "what it said" not in page.inner_text("dialog")
    assert page.get_by_text("Open output.log").get_attribute("href") == "./trials/t/a/1/output.log"
    page.click("#next")
    assert "what it said" in page.inner_text("dialog")


def test_the_comparison_page_cuts_nothing_off(visit, tmp_path):
    run = stored_run(tmp_path, {"old": suite("PPP"), "new": suite("PFF")})
    command("compare", run.folder, code=1)
    page = visit(run, "comparison.html")
    assert "Regressed: 5 of 5" in page.inner_text("main")
    assert page.locator(".scroll").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_a_flipped_task_shows_a_pass_and_a_failure_side_by_side(visit, tmp_path):
    def said(kind, text):
        return TRIAL_KINDS[kind] | {"files": {"session.jsonl": session(("message", {"text": text}))}}

    agents = {
        "plain": {"same": "PP", "flips": [said("P", "lucky"), said("F", "lost")]},
        "guided": {"same": "PP", "flips": [said("P", HOSTILE), said("P", "again")]},
    }
    page = visit(stored_run(tmp_path, agents))
    expect(page.locator(".comparison h2")).to_have_text("Cannot tell guided against plain")
    page.get_by_role("button", name="Side by side").click()
    left, right = page.locator("#trial-body > div").all()
    expect(left).to_contain_text("lost")
    expect(right).to_contain_text("<script>window.owned=1")
    assert left.bounding_box()["y"] == right.bounding_box()["y"] and page.evaluate("window.owned") is None


def test_the_failing_checks_and_the_diff_come_before_the_passing_checks(visit, tmp_path):
    checks = [{"name": f"test_{number}", "passed": number != 299} for number in range(300)]
    trial = {"grade": {"class": "partial", "score": 0.9, "checks": checks}, "files": {"changes.diff": "+new"}}
    page = visit(stored_run(tmp_path, {"agent": {"task": [trial]}}))
    page.locator("#grid button").click()
    titles = ["Reproduce", "Failing checks", "Diff", "Passing checks", "Phase times"]
    expect(page.locator("#trial-body summary")).to_have_text(titles)
    expect(page.get_by_text("+new")).to_be_in_viewport()
    expect(page.get_by_text("test_299", exact=False).last).to_be_in_viewport()
