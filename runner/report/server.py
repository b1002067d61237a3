"""Serves the pages of an output folder's runs on loopback, for `airlock view`. It only ever reads."""

import json
import re
import shutil
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from runner.errors import BadInput
from runner.report.history import History, RunEntry, read_history
from runner.report.live import LiveRun
from runner.report.rendering import render_html
from runner.report.running import read_running
from runner.store import Run

# A web page elsewhere can point its own name at loopback, but its requests then carry that name.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_RUN_PATH = re.compile(r"/runs/(?P<run>[^/]+)/(?P<file>.*)", re.DOTALL)
_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_JSON = "application/json"


class Viewer(ThreadingHTTPServer):
    """Serves the runs of one output folder, or one run that lies in none."""

    def __init__(self, out: Path | None, start: Run | None, port: int) -> None:
        """The first page is that of `start`, or else that of the latest run."""
        super().__init__(("127.0.0.1", port), _Handler)
        self._start = start
        self._out = out
        self._live: dict[Path, LiveRun] = {}
        # This has each run's entry in the history, with the version of the run for which it was made.
        self._entries: dict[Path, tuple[str, RunEntry]] = {}

    @property
    def first_run(self) -> Run | None:
        return self._start or next(reversed(self.runs()), None)

    @property
    def url(self) -> str:
        return f"http://localhost:{self.server_address[1]}/"

    def runs(self) -> list[Run]:
        """Returns the runs, oldest first."""
        return Run.all_in(self._out) if self._out else [self._start] if self._start else []

    def live_run(self, name: str) -> LiveRun | None:
        run = next((run for run in self.runs() if run.folder.name == name), None)
        return self._live.setdefault(run.folder, LiveRun(run)) if run else None

    def history_with(self, own: RunEntry) -> History:
        runs = self.runs()
        versions = {run.folder: LiveRun(run).version for run in runs}
        known = [entry for folder, (seen, entry) in self._entries.items() if versions.get(folder) == seen]
        history = read_history(runs, [*known, own])
        entries = ((Path(entry.path), entry) for entry in history.runs)
        self._entries = {folder: (versions.get(folder, ""), entry) for folder, entry in entries}
        return history

    def read_ahead(self) -> None:
        """Begins to read the first run, while the user opens a browser."""
        if (run := self.first_run) and (live := self.live_run(run.folder.name)):
            threading.Thread(target=live.read_ahead, daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A browser hangs up whenever its user moves on.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """Answers GET. The base class refuses every other method."""

    server: Viewer

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        if len(hosts) != 1 or not _LOCAL_HOST.fullmatch(hosts[0]) or not self.path.startswith("/"):
            self._send(f"This page answers only at {self.server.url}", status=HTTPStatus.FORBIDDEN)
            return
        try:
            self._route()
        except BadInput as error:
            self._send(str(error), status=HTTPStatus.INTERNAL_SERVER_ERROR)

    def log_message(self, format: str, *args: Any) -> None:
        return

    def _route(self) -> None:
        url = urlsplit(self.path)
        found = _RUN_PATH.fullmatch(unquote(url.path))
        live = found and self.server.live_run(found["run"])
        query = parse_qs(url.query, keep_blank_values=True)
        if url.path == "/":
            self._send_first_page()
        elif not found or not live:
            self._send_not_found()
        elif found["file"]:
            self._send_file(live.run.folder, found["file"])
        elif "state" in query:
            self._send_state(live)
        elif "trial" not in query:
            self._send(live.page(self.server.history_with), _HTML)
        elif details := live.details(query["trial"][0]):
            self._send(details, _JSON)
        else:
            self._send_not_found()

    def _send_first_page(self) -> None:
        if run := self.server.first_run:
            self._send_headers(HTTPStatus.FOUND, _TEXT, {"Location": f"/runs/{quote(run.folder.name)}/"})
        else:
            self._send(render_html("waiting.html"), _HTML)

    def _send_state(self, live: LiveRun) -> None:
        version = live.version
        running = read_running(live.run)
        state = {
            "version": version,
            "running": running and running.as_json()["trials"],
            "latest": self.server.runs()[-1].folder.name,
        }
        self._send(json.dumps(state), _JSON)

    def _send_file(self, folder: Path, name: str) -> None:
        """Sends any file as plain text, since an agent may have written it."""
        try:
            path = (folder / name).resolve(strict=True)
            if not path.is_relative_to(folder) or not (path.is_dir() or path.is_file()):
                raise FileNotFoundError
            if path.is_dir():
                self._send("\n".join(sorted(entry.name for entry in path.iterdir())))
                return
            file = path.open("rb")
        except (OSError, ValueError, RuntimeError):
            self._send_not_found()
            return
        with file:
            self._send_headers(HTTPStatus.OK, _TEXT)
            shutil.copyfileobj(file, self.wfile)

    def _send_not_found(self) -> None:
        self._send("There is no such page.", status=HTTPStatus.NOT_FOUND)

    def _send(self, text: str, content_type: str = _TEXT, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send_headers(status, content_type)
        self.wfile.write(text.encode(errors="replace"))

    def _send_headers(
        self, status: HTTPStatus, content_type: str, more: dict[str, str] | None = None
    ) -> None:
        headers = {
            "Content-Type": content_type,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            # A page states the rest of its policy itself.
            "Content-Security-Policy": "frame-ancestors 'none'" if content_type == _HTML else "sandbox",
        }
        self.send_response(status)
        for name, value in (headers | (more or {})).items():
            self.send_header(name, value)
        self.end_headers()
