"""The pages, in real Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from runner.report import page as report_page
from runner.report import write_reports
from tests.unit.stored_runs import LETTERS, command, hostile_run, lifelike_run, stored_run, suite

expect.set_options(timeout=60_000)
_CONTRAST = """(selector) => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
  const ground = light(getComputedStyle(document.querySelector(".card")).backgroundColor);
  const inks = [...document.querySelectorAll(selector)].map((e) => light(getComputedStyle(e).color));
  return [ground, Math.min(...inks.map((ink) => Math.max(ink / ground, ground / ink)))];
}"""


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.fixture
def visit(tab):
    """Fails the test on any script error, and on any request but for the page itself."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.is_navigation_request() or trouble.append(request.url),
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
    assert not trouble


def test_charts_and_a_trials_evidence(visit, tmp_path):
    page = visit(lifelike_run(tmp_path, ["x", "y"], 3))
    assert page.locator("figure h3").all_inner_texts() == ["Pass rate against cost", "pass@k", "pass^k"]
    assert page.locator(".whisker").count() == 4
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


def test_filters_and_keyboard(visit, tmp_path):
    page = visit(stored_run(tmp_path, {"a": {"one": "PFL", "two": "PPP"}, "b": {"one": "TTT", "two": "FFF"}}))
    for name, value, count in (
        ("show", "flaky", 3),
        ("show", "flagged", 1),
        ("agent", "1", 6),
        ("cause", "0", 3),
    ):
        page.select_option(f"#{name}", value)
        assert page.locator("#grid button").count() == count
        page.select_option(f"#{name}", "")
    page.fill("#task", "TW")
    assert page.inner_text("#shown") == "6 of 12"
    page.fill("#task", "")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#trial-title") == "PASS two / a #2"
    for key in ("Shift+Tab", "Enter", "Escape"):
        page.keyboard.press(key)
    expect(page.get_by_label("two / a #3: pass")).to_be_focused()


def test_light_and_dark_are_legible_and_signs_differ(visit, tmp_path):
    page = visit(stored_run(tmp_path, {"a": {"t": "PHFTE-"}}))
    signs = page.locator("#grid button").evaluate_all(
        "all => all.map(e => getComputedStyle(e, '::before').content)"
    )
    assert len(set(signs)) == 6
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        ground, contrast = page.evaluate(_CONTRAST, "h1, th, .muted, .cell, .link")
        assert (ground < 0.2) == (scheme == "dark") and contrast >= 4.5


def test_hostile_text_stays_text(visit, tmp_path):
    run = hostile_run(tmp_path)
    command("compare", run.folder, run.folder)
    page = visit(run)
    page.locator("#grid button").first.click()
    assert page.locator("dialog").text_content().count("<script>window.owned=1</script>") >= 10
    assert page.locator("img, #grid b, #grid i").count() == 0 and page.locator("script").count() == 3
    assert page.evaluate("window.owned") is None
    assert "<b>a|b</b>" in visit(run, "comparison.html").inner_text(".verdict")


def test_attempts_resources_and_hats(visit, tmp_path):
    steps = [
        {"iteration": n, "hat": hat, "events": [f"{hat}.done"]} for n, hat in enumerate(["plan", "build"])
    ]
    files = {
        "metrics.json": json.dumps({"routing": {"diagnosis": "good", "timeline": steps}}),
        "attempts/1/result.json": json.dumps(LETTERS["E"] | {"task": "t", "agent": "a", "trial": 1}),
    }
    trial = {"attempt": 2, "files": files, "resources": {"peak_memory_bytes": 64 << 20, "cpu_seconds": 1.5}}
    page = visit(stored_run(tmp_path, {"a": {"t": [trial]}}))
    page.locator("#grid button").click()
    assert page.locator(".hats .badge").all_inner_texts() == ["plan", "build"]
    assert all(words in page.inner_text("dialog") for words in ("the engine hung up", "64 MB", "build.done"))


def test_a_run_too_large_for_the_page_keeps_failures_and_links_the_rest(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "_PAGE_BUDGET", 9000)
    files = {"files": {"output.log": "what it said"}}
    page = visit(stored_run(tmp_path, {"a": {"t": [LETTERS["P"] | files, files]}}))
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
