"use strict";
// Draws the grid of trials in report.html, and the dialog that shows one trial. page.py defines the data.
// Stored text reaches the page only through append(), which never parses it as HTML.
const byId = (id) => document.getElementById(id);
const grid = byId("grid");
const dialog = byId("trial");

// Laying out more trials than this at once would make the page slow to open.
const TRIALS_AT_ONCE = 1500;
const DIRECTION_OVERRIDES = /[\u202a-\u202e\u2066-\u2069]/g;

let agents;
let trials;
let trialsByPath;
let rowsAtOnce;
let matchingTrials = [];
let batchesShown = 1;
let detailLines;
let openedPath;

function readIndex(element) {
  const index = JSON.parse(element.textContent);
  agents = index.agents.map(([label, tasks, name]) => {
    const scores = new Map();
    for (const [task, verdict, passes, n, flakiness] of tasks) scores.set(task, { verdict, passes, n, flakiness });
    return { label, name, scores };
  });
  trials = index.trials.map(([task, label, title, status, flags, cause, path], id) => {
    const agent = agents.findIndex((each) => each.label === label);
    return { id, task, agent, status, flags, cause, title, path };
  });
  trialsByPath = new Map(trials.map((trial) => [trial.path, trial]));
  rowsAtOnce = Math.ceil(TRIALS_AT_ONCE * new Set(trials.map((trial) => trial.task)).size / trials.length);
}

const taskScore = (trial) => agents[trial.agent].scores.get(trial.task);

// live.js replaces this with a request to its server.
let detailsOf = async (trial) => {
  detailLines ??= byId("details").textContent.split("\n");
  return JSON.parse(detailLines[trial.id]);
};

// Creates an element. Children may be nested in arrays, and falsy ones are skipped.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) {
    if (!child) continue;
    element.append(typeof child === "string" ? child.replace(DIRECTION_OVERRIDES, "\ufffd") : child);
  }
  return element;
}

function matchesShowFilter(trial) {
  const show = byId("show").value;
  switch (show) {
    case "": return true;
    case "not-passed": return trial.status !== "pass";
    case "flagged": return trial.flags.length > 0;
    case "flaky": return taskScore(trial).verdict === "flaky";
    default: return trial.status === show;
  }
}

// The agent and cause filters hold a position in a list, or "" for all.
function isSelected(filterId, position) {
  const { value } = byId(filterId);
  return value === "" || Number(value) === position;
}

function matchesFilters(trial) {
  const search = byId("task").value.trim().toLowerCase();
  return matchesShowFilter(trial)
    && trial.task.toLowerCase().includes(search)
    && isSelected("agent", trial.agent)
    && isSelected("cause", trial.cause);
}

function trialButton(trial) {
  const title = [`${trial.title}: ${trial.status}`, ...trial.flags].join(", ");
  const className = `cell ${trial.status}${trial.flags.length ? " flagged" : ""}`;
  return make("button", { className, title, ariaLabel: title, tabIndex: -1, id: `cell-${trial.id}`, value: trial.id });
}

function headerRow(titles) {
  return make("tr", {}, titles.map((title) => make("th", { scope: "col" }, title)));
}

// Draws the trials of one agent on one task, and their score.
function gridCell(cellTrials) {
  const cell = make("td", {}, cellTrials.map(trialButton));
  if (cellTrials.length) {
    const { verdict, passes, n } = taskScore(cellTrials[0]);
    const flaky = verdict === "flaky" ? " flaky" : "";
    if (n) cell.append(make("span", { className: "muted" }, `${passes}/${n}${flaky}`));
  }
  return cell;
}

function drawGrid() {
  matchingTrials = trials.filter(matchesFilters);
  const columns = [...agents.keys()].filter((agent) => isSelected("agent", agent));
  // This maps each task to a list of trials for each agent.
  const rows = new Map();
  for (const trial of matchingTrials) {
    if (!rows.has(trial.task)) rows.set(trial.task, agents.map(() => []));
    rows.get(trial.task)[trial.agent].push(trial);
  }
  const rowLimit = rowsAtOnce * batchesShown;
  const drawRow = ([task, trialsByAgent]) => {
    const cells = columns.map((agent) => gridCell(trialsByAgent[agent]));
    return make("tr", {}, make("th", { scope: "row" }, task), cells);
  };
  grid.replaceChildren(
    make("thead", {}, headerRow(["Task", ...columns.map((agent) => agents[agent].name)])),
    make("tbody", {}, [...rows].slice(0, rowLimit).map(drawRow)),
  );
  grid.querySelector("button")?.setAttribute("tabindex", 0);
  byId("more").hidden = rows.size <= rowLimit;
  byId("more").textContent = `Show more tasks (${rows.size - rowLimit} left)`;
  byId("shown").textContent = `${matchingTrials.length} of ${trials.length}`;
}

// The grid is one tab stop, and arrow keys move within it.
grid.addEventListener("focusin", ({ target }) => {
  grid.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  target.tabIndex = 0;
});
grid.addEventListener("keydown", (event) => {
  const row = event.target.closest("tr");
  const buttonsIn = (tableRow) => [...(tableRow?.querySelectorAll("button") ?? [])];
  const buttons = buttonsIn(row);
  const position = buttons.indexOf(event.target);
  const nearestIn = (otherRow) => buttonsIn(otherRow)[position] ?? buttonsIn(otherRow).at(-1);
  const moves = {
    ArrowLeft: buttons[position - 1],
    ArrowRight: buttons[position + 1],
    ArrowUp: nearestIn(row.previousElementSibling),
    ArrowDown: nearestIn(row.nextElementSibling),
    Home: buttons[0],
    End: buttons.at(-1),
  };
  if (event.key in moves) {
    event.preventDefault();
    moves[event.key]?.focus();
  }
});

const pre = (text) => make("pre", {}, text);
const muted = (text) => make("p", { className: "muted" }, text);
const badge = (status) => make("span", { className: `badge ${status}` }, status.toUpperCase());
const section = (title, open, ...body) => make("details", { open }, make("summary", {}, title), body);

function commandView(text) {
  const copy = make("button", {}, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => { copy.textContent = "Copied"; });
  return make("div", { className: "command" }, pre(text), navigator.clipboard && copy);
}

function phaseBars(seconds) {
  const longest = Math.max(0.001, ...Object.values(seconds));
  return Object.entries(seconds).map(([name, time]) => {
    const bar = make("i", { style: `width: ${100 * time / longest}%` });
    return make("div", { className: "phase" }, make("span", {}, name), make("span", {}, `${time} s`), bar);
  });
}

function routingSection({ diagnosis, evidence, advice, timeline }) {
  const hats = [...new Set(timeline.map((step) => step.hat))];
  const drawRow = (step) => {
    const hatCells = hats.map((hat, position) => (
      make("td", {}, hat === step.hat && make("span", { className: `badge s${position % 6}` }, hat))));
    const events = make("td", {}, step.events.join(", ") || "no event");
    return make("tr", {}, make("th", { scope: "row" }, String(step.iteration)), hatCells, events);
  };
  const head = make("thead", {}, headerRow(["Iteration", ...hats, "Published"]));
  const table = make("table", { className: "hats" }, head, make("tbody", {}, timeline.map(drawRow)));
  const evidenceList = make("ul", {}, evidence.map((line) => make("li", {}, line)));
  return section(`Routing: ${diagnosis}`, true, evidenceList, make("p", {}, advice), make("div", { className: "scroll" }, table));
}

function diffView(text) {
  const colours = { "+": "pass", "-": "fail", "@": "timeout" };
  const lines = text.trimEnd().split("\n");
  return pre(lines.map((line) => make("span", { className: colours[line[0]] ?? "" }, `${line}\n`)));
}

// `path` is relative to the run's folder.
function link(name, path) {
  const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
  return make("p", { className: "small" }, make("a", { href }, `Open ${name}`));
}

function checkView([name, passed, detail]) {
  return make("div", {}, badge(passed ? "pass" : "fail"), ` ${name}`, !passed && detail && pre(detail));
}

function eventView([kind, heading, text]) {
  return make("div", { className: `event ${kind}` }, make("b", {}, heading), text && pre(text));
}

function hintView({ name, category, description, excerpt, issue }) {
  const caption = `Hint from the output, unproven: ${name} (${category}). ${description} ${issue ?? ""}`;
  return make("div", {}, muted(caption), pre(excerpt));
}

function causeView({ category, facts, hints }) {
  const line = [`Category: ${category.replace("_", " ")}`, ...facts].join(" · ");
  return [make("p", {}, line), hints.map(hintView)];
}

function attemptView({ path, status, reason, cost_usd }) {
  const number = path.split("/").at(-1);
  const cost = cost_usd ? ` · $${cost_usd.toFixed(4)}` : "";
  return make("div", {}, badge(status), ` Attempt ${number}${cost}`, reason && pre(reason), link("its folder", `${path}/`));
}

function scoreRemark(trial) {
  const { verdict, passes, n, flakiness } = taskScore(trial);
  const flaky = verdict === "flaky" ? `, flakiness ${flakiness.toFixed(2)}` : "";
  return `${passes} of ${n} passed on this task${flaky}`;
}

// Returns the parts of the dialog. A part that the trial lacks is falsy, so make() skips it.
function trialView(trial, details) {
  const { files, transcript, checks, earlier_attempts: attempts } = details;
  const fileLink = (name) => link(name, `${details.path}/${name}`);
  const fileSection = (title, name, open, draw = pre) => files[name] && section(title, open, draw(files[name]), fileLink(name));
  const moreChecks = details.more_checks && muted(`And ${details.more_checks} more in result.json.`);
  const failed = checks.filter(([, passed]) => !passed);
  const passed = checks.filter((check) => !failed.includes(check));
  return [
    muted([...details.remarks, scoreRemark(trial)].join(" · ")),
    details.reason && pre(details.reason),
    details.cause && causeView(details.cause),
    details.log && link(details.log.split("/").at(-1), details.log),
    details.repro && section("Reproduce", true, commandView(details.repro)),
    attempts.length && section("Earlier attempts", true, attempts.map(attemptView)),
    failed.length && section("Failing checks", true, failed.map(checkView), !passed.length && moreChecks),
    fileSection("Diff", "changes.diff", true, diffView),
    details.message && section("Final message", true, pre(details.message)),
    details.routing && routingSection(details.routing),
    passed.length && section("Passing checks", false, passed.map(checkView), moreChecks),
    details.seconds && section("Phase times", true, phaseBars(details.seconds)),
    transcript.length && section("Transcript", true, transcript.map(eventView), fileLink("session.jsonl")),
    fileSection("Agent output", "output.log", !transcript.length),
    fileSection("Grader output", "grader.log", false),
    details.linked_only && section("Files", true, muted("This run is too large for the page to hold every trial's files."),
      ["session.jsonl", "changes.diff", "output.log", "grader.log"].map(fileLink)),
  ];
}

// Returns one side of a pair of trials, with what is most worth comparing first.
function sideView(trial, details) {
  const { files, transcript } = details;
  const story = transcript.length ? transcript.map(eventView) : pre(files["output.log"] || "The agent printed nothing.");
  return make("div", { className: "stack" },
    make("h3", {}, trialTitle(trial)),
    muted(details.remarks.join(" · ")),
    section("Transcript", true, details.linked_only ? link("session.jsonl", `${details.path}/session.jsonl`) : story),
    details.reason && section("Why it did not pass", true, pre(details.reason)),
    files["changes.diff"] && section("Diff", true, diffView(files["changes.diff"])));
}

const trialTitle = (trial) => make("span", {}, badge(trial.status), ` ${trial.title}`);

function showDialog(title, parts, isPair) {
  byId("trial-title").replaceChildren(make("span", {}, title));
  byId("trial-body").replaceChildren(...make("div", {}, parts).childNodes);
  dialog.classList.toggle("pair", isPair);
  byId("previous").hidden = byId("next").hidden = isPair;
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

async function openTrial(trial) {
  if (!trial) return;
  openedPath = trial.path;
  showDialog(trialTitle(trial), trialView(trial, await detailsOf(trial)), false);
  history.replaceState(null, "", `#trial-${trial.id}`);
}

async function openPair(paths) {
  const pair = paths.map((path) => trialsByPath.get(path));
  const details = await Promise.all(pair.map(detailsOf));
  openedPath = undefined;
  showDialog(pair[0].task, pair.map((trial, side) => sideView(trial, details[side])), true);
}

const openNeighbour = (step) => openTrial(matchingTrials[matchingTrials.indexOf(trialsByPath.get(openedPath)) + step]);

function showCause(cause) {
  for (const id of ["task", "agent", "show"]) byId(id).value = "";
  byId("cause").value = cause;
  drawGrid();
  grid.querySelector("button").focus();
}

grid.onclick = ({ target }) => {
  if (target.matches("button")) openTrial(trials[target.value]);
};
document.onclick = ({ target }) => {
  if (target.dataset.cause) showCause(target.dataset.cause);
  if (target.dataset.base) openPair([target.dataset.base, target.dataset.new]);
};
byId("previous").onclick = () => openNeighbour(-1);
byId("next").onclick = () => openNeighbour(1);
byId("close").onclick = () => dialog.close();
dialog.onclose = () => {
  history.replaceState(null, "", "#");
  byId(`cell-${trialsByPath.get(openedPath)?.id}`)?.focus();
};
byId("more").onclick = () => {
  const firstNewRow = rowsAtOnce * batchesShown;
  batchesShown += 1;
  drawGrid();
  grid.tBodies[0].rows[firstNewRow].querySelector("button").focus();
};
for (const id of ["task", "agent", "show", "cause"]) byId(id).oninput = drawGrid;
readIndex(byId("index"));
drawGrid();
const linkedTrial = location.hash.match(/^#trial-(\d+)$/);
// This waits for the end of the script, where live.js may have more to say.
if (linkedTrial) queueMicrotask(() => openTrial(trials[linkedTrial[1]]));
