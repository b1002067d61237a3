// Keeps the page of `airlock view` current. It follows report.js in the same script, and uses its functions.
const POLL_MILLISECONDS = 1000;
// A large run takes a while to draw, so the page waits this many times as long before it does so again.
const REST_FACTOR = 5;

let shownVersion = byId("index").dataset.version;
let redrawAfter = 0;

async function get(query) {
  const response = await fetch(`./${query}`);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

detailsOf = async (trial) => (await get(`?trial=${encodeURIComponent(trial.path)}`)).json();

function runningRow({ title, phase, action, cost_usd: cost, seconds }) {
  const cells = [phase, action, cost ? `$${cost.toFixed(4)}` : "", `${seconds} s`];
  return make("tr", {}, make("th", { scope: "row" }, title), cells.map((text) => make("td", {}, text)));
}

function drawRunning({ running, latest }) {
  byId("state").textContent = running ? `Running ${running.length} now` : "This run is not running";
  byId("running").hidden = !running?.length;
  byId("running").tBodies[0].replaceChildren(...(running ?? []).map(runningRow));
  const href = `../${encodeURIComponent(latest)}/`;
  byId("newer").hidden = new URL(href, location).pathname === location.pathname;
  byId("newer").href = href;
  for (const cell of grid.querySelectorAll(".running")) cell.classList.remove("running");
  for (const { path } of running ?? []) byId(`cell-${trialsByPath.get(path)?.id}`)?.classList.add("running");
}

// Takes the changing parts from a new copy of the page, whose text the server has escaped.
async function redraw() {
  const fresh = new DOMParser().parseFromString(await (await get("")).text(), "text/html");
  for (const part of document.querySelectorAll("[data-changes]")) {
    const next = fresh.getElementById(part.id);
    const opened = [...part.querySelectorAll("details[open] > summary")].map((summary) => summary.textContent);
    for (const summary of next.querySelectorAll("summary")) {
      summary.parentElement.open ||= opened.includes(summary.textContent);
    }
    // A filter's options may be in another order now.
    const chosen = part.selectedOptions?.[0].dataset.key;
    part.replaceChildren(...next.childNodes);
    if (part.options) part.selectedIndex = Math.max(0, [...part.options].findIndex((option) => option.dataset.key === chosen));
  }
  const focused = grid.contains(document.activeElement) && trials[document.activeElement.value].path;
  readIndex(fresh.getElementById("index"));
  drawGrid();
  if (focused) byId(`cell-${trialsByPath.get(focused).id}`)?.focus({ preventScroll: true });
  shownVersion = fresh.getElementById("index").dataset.version;
}

async function poll() {
  try {
    const state = await (await get("?state")).json();
    if (state.version !== shownVersion && performance.now() >= redrawAfter) {
      const began = performance.now();
      await redraw();
      redrawAfter = performance.now() + REST_FACTOR * (performance.now() - began);
    }
    drawRunning(state);
  } catch {
    byId("state").textContent = "airlock view does not answer";
  }
  setTimeout(poll, POLL_MILLISECONDS);
}
poll();
