"use strict";

const read = (id) => JSON.parse(document.getElementById(id).textContent);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isPressed = (button) => button?.getAttribute("aria-pressed") === "true";
const plots = all(".plot");
const charts = {};
const onDark = read("dark-colours");
const dark = matchMedia("(prefers-color-scheme: dark)");
const touch = matchMedia("(pointer: coarse)");
const config = { displayModeBar: false, typesetMath: false, showTips: false };
const hidden = new Set();
// An agent without a curve is a line named after its score.
const owner = (name) => name?.replace(/ \(score\)$/, "");

// Starting plotly.js takes longer than all the rest, so it waits until the page is open.
function library() {
  if (!window.Plotly) {
    const script = document.createElement("script");
    script.textContent = document.getElementById("plotly").textContent;
    document.head.appendChild(script).remove();
  }
  return Plotly;
}

function secondsAt(x, clock) {
  const after = clock.findIndex(([at], k) => k && at >= x);
  const [[x0, s0], [x1, s1]] = after < 0 ? clock.slice(-2) : clock.slice(after - 1, after + 1);
  return s0 + ((s1 - s0) * (x - x0)) / (x1 - x0);
}

function againstTime({ data, layout, clocks }) {
  const longest = Math.max(0, ...Object.values(clocks).map((clock) => clock.at(-1)[1]));
  const [unit, length] = longest > 7200 ? ["h", 3600] : longest > 120 ? ["min", 60] : ["s", 1];
  layout.xaxis.title.text = `Training time (${unit})`;
  layout.xaxis.exponentformat = "none";
  for (const trace of data.filter((each) => each.opacity !== 0)) {
    const clock = clocks[trace.name];
    const x = trace.x ?? trace.y.map((_, k) => trace.x0 + k * trace.dx);
    if (clock) trace.x = x.map((at) => secondsAt(at, clock) / length);
    else trace.y = [];
  }
}

// A fresh copy of a panel, as the reader has set it.
function described(plot, isDark) {
  const figure = plot.closest("figure");
  const text = JSON.stringify((charts[figure.id] ??= read(`plots-${figure.id}`))[plot.dataset.panel]);
  const recolour = (key, value) => (isDark && key.endsWith("color") && onDark[value]) || value;
  const panel = JSON.parse(text, isDark ? recolour : undefined);
  const { data, layout } = panel;
  const byTime = isPressed(figure.querySelector(".time"));
  if (byTime) againstTime(panel);
  for (const item of [...data, ...layout.shapes]) item.visible = !hidden.has(owner(item.name));
  // A finger scrolls the page unless the reader has asked to zoom.
  layout.dragmode = !touch.matches || isPressed(figure.querySelector(".zoom")) ? "zoom" : false;
  layout.uirevision = byTime ? "time" : "budget"; // the zoom lasts as long as this
  layout.width = plot.clientWidth;
  return { data, layout };
}

const onPaper = () => document.documentElement.classList.contains("paper");
function draw(plot) {
  const { data, layout } = described(plot, dark.matches && !onPaper());
  plot.dataset.width = layout.width;
  return library().react(plot, data, layout, config);
}

const shows = (plot) => !plot.closest("details:not([open])") && plot.clientWidth > 0;
const stale = (plot) => shows(plot) && plot.dataset.width !== String(plot.clientWidth);
const offScreen = (plot) => {
  const { top, bottom } = plot.getBoundingClientRect();
  return Math.max(0, top - innerHeight, -bottom);
};

// Only what is in view or about to be, one plot at a time, so that a large suite opens at once.
let drawing = false;
async function drawStale() {
  if (drawing) return;
  drawing = true;
  const due = () => plots.filter((plot) => stale(plot) && offScreen(plot) < innerHeight / 2);
  for (let waiting; (waiting = due()).length; ) {
    document.body.setAttribute("aria-busy", "true");
    await draw(waiting.reduce((a, b) => (offScreen(b) < offScreen(a) ? b : a)));
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.setAttribute("aria-busy", "false");
  drawing = false;
}

function redraw(chosen = plots) {
  for (const plot of chosen) delete plot.dataset.width;
  drawStale();
}

function onClick(selector, act) {
  for (const node of all(selector)) node.addEventListener("click", (event) => act(node, event));
}

onClick("button.key", (clicked) => {
  const name = owner(clicked.dataset.name);
  if (!hidden.delete(name)) hidden.add(name);
  for (const key of all("button.key")) {
    key.setAttribute("aria-pressed", !hidden.has(owner(key.dataset.name)));
  }
  redraw();
});

onClick(".time, .zoom", (button) => {
  button.setAttribute("aria-pressed", !isPressed(button));
  redraw(all(".plot", button.closest("figure")));
});

// A link to a fragment goes nowhere in a sandboxed frame, such as MLflow's viewer.
onClick("nav a", (link, event) => {
  if (window !== top) event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
});

// Plots do not reflow by themselves, so they are redrawn at the paper's width.
let folded = [];
addEventListener("beforeprint", () => {
  folded = all("details:not([open], .screen)");
  for (const details of folded) details.open = true;
  document.documentElement.classList.add("paper");
  plots.filter(shows).forEach(draw);
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.documentElement.classList.remove("paper");
  redraw();
});
dark.addEventListener("change", () => redraw());
for (const change of ["resize", "scroll", "toggle"]) addEventListener(change, drawStale, true);
addEventListener("load", () => {
  drawStale();
  if (plots.length) setTimeout(library);
});
