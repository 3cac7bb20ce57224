"use strict";

const charts = JSON.parse(document.getElementById("plots").textContent);
const plots = [...document.querySelectorAll(".plot")];
const config = {
  displaylogo: false,
  typesetMath: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
};

function draw(plot) {
  const { data, layout } = charts[plot.closest("figure").id][plot.dataset.panel];
  const hidden = new Set(
    [...plot.closest("figure").querySelectorAll('.key[aria-pressed="false"]')].map(
      (key) => key.dataset.name,
    ),
  );
  const shown = (item) => ({ ...item, visible: !hidden.has(item.name) });
  plot.dataset.width = plot.clientWidth;
  return Plotly.react(
    plot,
    data.map(shown),
    { ...structuredClone(layout), shapes: layout.shapes.map(shown), width: plot.clientWidth },
    config,
  );
}

const shows = (plot) => !plot.closest("details:not([open])") && plot.clientWidth > 0;
const stale = (plot) => shows(plot) && plot.dataset.width !== String(plot.clientWidth);
const distance = (plot) => Math.abs(plot.getBoundingClientRect().top - innerHeight / 3);

// One plot at a time, nearest first, so that a large suite never freezes the page.
let drawing = false;
async function drawStale() {
  if (drawing) return;
  drawing = true;
  document.body.setAttribute("aria-busy", "true");
  for (let waiting; (waiting = plots.filter(stale)).length; ) {
    await draw(waiting.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.setAttribute("aria-busy", "false");
  drawing = false;
}

for (const key of document.querySelectorAll("button.key")) {
  key.addEventListener("click", () => {
    key.setAttribute("aria-pressed", key.getAttribute("aria-pressed") === "false");
    for (const plot of key.closest("figure").querySelectorAll(".plot")) delete plot.dataset.width;
    drawStale();
  });
}

// Plots do not reflow by themselves, so they are redrawn at the paper's width.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open], .screen)")];
  for (const details of folded) details.open = true;
  document.documentElement.classList.add("paper");
  plots.filter(stale).forEach(draw);
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
  document.documentElement.classList.remove("paper");
  drawStale();
});
addEventListener("resize", drawStale);
addEventListener("toggle", drawStale, true);
drawStale();
