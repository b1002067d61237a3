"""Times `airlock report` and both pages on 10,000 made-up trials: python -m tests.benchmarks.big_report"""

import resource
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support import Airlock
from tests.unit.stored_runs import lifelike_run

with tempfile.TemporaryDirectory() as scratch:
    run = lifelike_run(Path(scratch), [f"task-{number}" for number in range(250)], trials=10, steps=10)
    start = time.perf_counter()
    Airlock(Path(scratch))("report", run.folder)
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"report: {seconds:.1f} s ({used.ru_utime + used.ru_stime:.1f} s of CPU), {used.ru_maxrss >> 10} MB"
    )
    path = run.folder / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        seconds, cells = time.perf_counter() - start, page.locator("#grid button").count()
        busy = {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}
        print(f"page: {path.stat().st_size >> 20} MB, {cells} trials drawn in {seconds:.1f} s", end=" ")
        print(f"({busy['TaskDuration']:.1f} s of CPU on the page's thread)")

        viewer = Airlock(Path(scratch)).start("view", run.folder, "--port=0")
        url = viewer.stdout.readline().split()[-1]
        for visit in ("first", "second"):
            start = time.perf_counter()
            page.goto(url)
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            seconds, cells = time.perf_counter() - start, page.locator("#grid button").count()
            print(f"live page, {visit} visit: {cells} trials drawn in {seconds:.1f} s")
        viewer.terminate()
        viewer.communicate()
