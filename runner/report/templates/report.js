"use strict";
// Stored text reaches the page only through append(), which never parses it.
const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const labels = index.agents.map(([label]) => label);
const trials = index.trials.map(([task, label, title, status, flags, cause], id) => (
  { id, task, agent: labels.indexOf(label), status, flags, cause, title }));
const tallies = index.agents.map(([, tasks]) => new Map(tasks.map(([task, ...tally]) => [task, tally])));
const [grid, dialog] = [byId("grid"), byId("trial")];
// As many tasks as hold about 1,500 trials: laying out more would slow the page's opening.
const ROWS_AT_ONCE = Math.ceil(1500 * new Set(trials.map(({ task }) => task)).size / trials.length);
let matching = [], rowLimit = ROWS_AT_ONCE, detailLines, opened;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) {
    if (child) element.append(typeof child === "string" ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd") : child);
  }
  return element;
}

function matches(trial) {
  const [task, agent, show, cause] = ["task", "agent", "show", "cause"].map((id) => byId(id).value);
  const kinds = {
    "": true, [trial.status]: true, "not-passed": trial.status !== "pass", flagged: trial.flags.length > 0,
    flaky: tallies[trial.agent].get(trial.task)[0] === "flaky",
  };
  return kinds[show] && trial.task.toLowerCase().includes(task.trim().toLowerCase())
    && (!agent || Number(agent) === trial.agent) && (!cause || Number(cause) === trial.cause);
}

function trialButton(trial) {
  const title = [`${trial.title}: ${trial.status}`, ...trial.flags].join(", ");
  const className = `cell ${trial.status}${trial.flags.length ? " flagged" : ""}`;
  return make("button", { className, title, ariaLabel: title, tabIndex: -1, id: `cell-${trial.id}`, value: trial.id });
}

function drawGrid() {
  matching = trials.filter(matches);
  const columns = [...labels.keys()].filter((agent) => ["", String(agent)].includes(byId("agent").value));
  const rows = new Map();
  for (const trial of matching) {
    if (!rows.has(trial.task)) rows.set(trial.task, labels.map(() => []));
    rows.get(trial.task)[trial.agent].push(trial);
  }
  const cell = (task, agent, own) => {
    const [verdict, passes, n] = own.length ? tallies[agent].get(task) : [];
    const tally = n && make("span", { className: "muted" }, `${passes}/${n}${verdict === "flaky" ? " flaky" : ""}`);
    return make("td", {}, own.map(trialButton), tally);
  };
  grid.replaceChildren(
    make("thead", {}, make("tr", {}, ["Task", ...columns.map((a) => index.agents[a][2])].map((t) => make("th", { scope: "col" }, t)))),
    make("tbody", {}, [...rows].slice(0, rowLimit).map(([task, own]) => (
      make("tr", {}, make("th", { scope: "row" }, task), columns.map((agent) => cell(task, agent, own[agent])))))),
  );
  grid.querySelector("button")?.setAttribute("tabindex", 0);
  byId("more").hidden = rows.size <= rowLimit;
  byId("more").textContent = `Show more tasks (${rows.size - rowLimit} left)`;
  byId("shown").textContent = `${matching.length} of ${trials.length}`;
}

// The grid is one tab stop, and arrow keys move within it.
grid.addEventListener("focusin", ({ target }) => {
  grid.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  target.tabIndex = 0;
});
grid.addEventListener("keydown", (event) => {
  const row = event.target.closest("tr");
  const buttons = (of) => [...(of?.querySelectorAll("button") ?? [])];
  const own = buttons(row), at = own.indexOf(event.target);
  const near = (other) => buttons(other)[at] ?? buttons(other).at(-1);
  const moves = {
    ArrowLeft: own[at - 1], ArrowRight: own[at + 1], Home: own[0], End: own.at(-1),
    ArrowUp: near(row.previousElementSibling), ArrowDown: near(row.nextElementSibling),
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

function command(text) {
  const copy = make("button", {}, "Copy");
  copy.onclick = () => navigator.clipboard.writeText(text).then(() => { copy.textContent = "Copied"; });
  return make("div", { className: "command" }, pre(text), navigator.clipboard && copy);
}

function phases(seconds) {
  const longest = Math.max(0.001, ...Object.values(seconds));
  return Object.entries(seconds).map(([name, time]) => make("div", { className: "phase" }, make("span", {}, name),
    make("span", {}, `${time} s`), make("i", { style: `width: ${100 * time / longest}%` })));
}

function routing({ diagnosis, evidence, advice, timeline }) {
  const hats = [...new Set(timeline.map((step) => step.hat))];
  const row = (step) => make("tr", {}, make("th", { scope: "row" }, String(step.iteration)),
    hats.map((hat, at) => make("td", {}, hat === step.hat && make("span", { className: `badge s${at % 6}` }, hat))),
    make("td", {}, step.events.join(", ") || "no event"));
  const head = make("tr", {}, ["Iteration", ...hats, "Published"].map((title) => make("th", { scope: "col" }, title)));
  return section(`Routing: ${diagnosis}`, true, make("ul", {}, evidence.map((line) => make("li", {}, line))), make("p", {}, advice),
    make("div", { className: "scroll" }, make("table", { className: "hats" }, make("thead", {}, head), make("tbody", {}, timeline.map(row)))));
}

function diff(text) {
  const colours = { "+": "pass", "-": "fail", "@": "timeout" };
  return pre(text.trimEnd().split("\n").map((line) => make("span", { className: colours[line[0]] ?? "" }, `${line}\n`)));
}

function body(trial, detail) {
  const link = (name, path = `${detail.path}/${name}`) => (
    make("p", { className: "small" }, make("a", { href: `./${path.split("/").map(encodeURIComponent).join("/")}` }, `Open ${name}`)));
  const file = (title, name, open, draw = pre) => detail[name] && section(title, open, draw(detail[name]), link(name));
  const check = ([name, passed, text]) => make("div", {}, badge(passed ? "pass" : "fail"), ` ${name}`, !passed && text && pre(text));
  const event = ([kind, heading, text]) => make("div", { className: `event ${kind}` }, make("b", {}, heading), text && pre(text));
  const hint = ({ name, category, description, excerpt, issue }) => (
    make("div", {}, muted(`Hint from the output, unproven: ${name} (${category}). ${description} ${issue ?? ""}`), pre(excerpt)));
  const attempt = ({ path, status, reason, cost_usd }) => make("div", {}, badge(status),
    ` Attempt ${path.split("/").at(-1)}${cost_usd ? ` · $${cost_usd.toFixed(4)}` : ""}`, reason && pre(reason), link("its folder", `${path}/`));
  const { cause, transcript = [], checks = [], earlier_attempts: earlier } = detail;
  const [verdict, passes, n, flakiness] = tallies[trial.agent].get(trial.task);
  const onTask = `${passes} of ${n} passed on this task${verdict === "flaky" ? `, flakiness ${flakiness.toFixed(2)}` : ""}`;
  return [
    muted([...detail.marks, ...(detail.figures ?? []), onTask].join(" · ")),
    detail.reason && pre(detail.reason),
    cause && [make("p", {}, [`Category: ${cause.category.replace("_", " ")}`, ...cause.facts].join(" · ")), cause.hints.map(hint)],
    detail.log && link(detail.log.split("/").at(-1), detail.log),
    detail.repro && section("Reproduce", true, command(detail.repro)),
    earlier.length && section("Earlier attempts", true, earlier.map(attempt)),
    checks.length && section("Checks", trial.status !== "pass", checks.map(check), detail.more_checks && muted(`And ${detail.more_checks} more in result.json.`)),
    detail.message && section("Final message", true, pre(detail.message)),
    detail.routing && routing(detail.routing),
    file("Diff", "changes.diff", true, diff),
    detail.seconds && section("Phase times", true, phases(detail.seconds)),
    transcript.length && section("Transcript", true, transcript.map(event), link("session.jsonl")),
    file("Agent output", "output.log", !transcript.length),
    file("Grader output", "grader.log", false),
    detail.linked_only && section("Files", true, muted("This run is too large for the page to hold every trial's files."),
      ["session.jsonl", "changes.diff", "output.log", "grader.log"].map((name) => link(name))),
  ];
}

function openTrial(trial) {
  if (!trial) return;
  opened = trial;
  detailLines ??= byId("details").textContent.split("\n");
  byId("trial-title").replaceChildren(make("span", {}, badge(trial.status), ` ${trial.title}`));
  byId("trial-body").replaceChildren(...make("div", {}, body(trial, JSON.parse(detailLines[trial.id]))).childNodes);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  history.replaceState(null, "", `#trial-${trial.id}`);
}

grid.onclick = ({ target }) => target.matches("button") && openTrial(trials[target.value]);
byId("previous").onclick = () => openTrial(matching[matching.indexOf(opened) - 1]);
byId("next").onclick = () => openTrial(matching[matching.indexOf(opened) + 1]);
byId("close").onclick = () => dialog.close();
dialog.onclose = () => {
  history.replaceState(null, "", "#");
  byId(`cell-${opened.id}`)?.focus();
};
byId("more").onclick = () => {
  const first = rowLimit;
  rowLimit += ROWS_AT_ONCE;
  drawGrid();
  grid.tBodies[0].rows[first].querySelector("button").focus();
};
for (const id of ["task", "agent", "show", "cause"]) byId(id).oninput = drawGrid;
for (const button of document.querySelectorAll("[data-cause]")) {
  button.onclick = () => {
    for (const id of ["task", "agent", "show"]) byId(id).value = "";
    byId("cause").value = button.dataset.cause;
    drawGrid();
    grid.querySelector("button").focus();
  };
}
drawGrid();
openTrial(trials[location.hash.match(/^#trial-(\d+)$/)?.[1]]);
