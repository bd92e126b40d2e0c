const { keys, columns } = data;
const rows = data.rows.map((row, index) => ({ ...row, index }));
const COSTS = { multipliers: "multipliers", memory_bits: "memory bits" };
const possible = rows.filter((row) => row.cycles !== null);
const table = document.querySelector("#points table");
const onlyFront = document.getElementById("only-front");
let marked = null;

// ---- Charts ----

const settingsOf = (row) => label(keys.map((key) => `${key}=${row[key]}`).join(" "));

function inFull(row) {
  return [
    `<b>${settingsOf(row)}</b>`,
    `${count(row.cycles)} cycles, ${share(row.utilization)} utilisation`,
    `${count(row.multipliers)} multipliers, ${count(row.memory_bits)} memory bits`,
    ...(row.rtl ? [`RTL: ${row.rtl}`] : []),
  ].join("<br>");
}

// The points that lower the cycles, as the cost rises.
function staircase(cost) {
  const steps = [];
  for (const row of possible.toSorted((a, b) => a[cost] - b[cost] || a.cycles - b.cycles)) {
    if (!steps.length || row.cycles < steps.at(-1).cycles) steps.push(row);
  }
  return steps;
}

// A logarithmic axis helps only where the values differ by much.
function axis(key, title) {
  const values = possible.map((row) => row[key]);
  const isWide = Math.max(...values) > 10 * Math.min(...values);
  const scale = isWide ? { type: "log", dtick: "D2", minorloglabels: "complete" } : { rangemode: "tozero" };
  return { title: { text: title }, exponentformat: "SI", ...scale };
}

function draw(cost, clusterOf) {
  const at = (some) => ({ x: some.map((row) => row[cost]), y: some.map((row) => row.cycles) });
  const dots = (name, some, marker) => ({
    ...at(some), name, marker, mode: "markers", hoverinfo: "text",
    text: some.map((row) => clusterText(clusterOf(row), inFull, settingsOf)), customdata: some.map((row) => row.index),
  });
  const whereFrontIs = (answer) => possible.filter((row) => row.front === answer);
  const unlisted = { hoverinfo: "skip", showlegend: false };
  const traces = [
    { ...at(staircase(cost)), ...unlisted, mode: "lines", line: { shape: "hv", width: 1.5, color: colour("accent") } },
    // A ring is wider than a dot, so that it shows around one.
    dots("dominated", whereFrontIs("no"), { size: 13, symbol: "circle-open", color: colour("quiet") }),
    dots("on the front", whereFrontIs("yes"), { size: 8, color: colour("accent") }),
    {
      ...at(possible.filter((row) => row === marked)), ...unlisted, mode: "markers",
      marker: { size: 20, symbol: "circle-open", color: colour("mark"), line: { width: 3 } },
    },
  ];
  return plot(document.getElementById(cost), traces, {
    xaxis: axis(cost, COSTS[cost]), yaxis: axis("cycles", "cycles"), hovermode: "closest", uirevision: cost,
    showlegend: true, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  });
}

const redraws = [];

// ---- Table ----

const lines = new Map(rows.map((row) => [row, lineOf(row)]));

function lineOf(row) {
  const line = document.createElement("tr");
  for (const { key, cells, is_text } of columns) {
    Object.assign(line.insertCell(), { textContent: cells[row.index], className: is_text ? `text ${key}` : "" });
  }
  line.dataset.index = row.index;
  line.classList.toggle("dominated", row.front !== "yes");
  line.addEventListener("click", () => mark(row));
  return line;
}

function mark(row) {
  lines.get(marked)?.classList.remove("marked");
  marked = row === marked ? null : row;
  lines.get(marked)?.classList.add("marked");
  filterLines();
  redraws.forEach((redraw) => redraw());
}

function filterLines() {
  for (const [row, line] of lines) line.hidden = onlyFront.checked && row.front !== "yes" && row !== marked;
}

for (const { key, title, is_text } of columns) {
  const head = table.tHead.rows[0].appendChild(document.createElement("th"));
  head.classList.toggle("text", is_text);
  head.append(Object.assign(document.createElement("button"), { type: "button", textContent: title }));
  sortsBy(head, (line) => rows[line.dataset.index][key]);
}
table.tBodies[0].append(...lines.values());
onlyFront.addEventListener("change", filterLines);

function markFromChart(row) {
  mark(row);
  // Only the table scrolls, so that the charts stay in view.
  const line = lines.get(marked);
  if (line) table.parentNode.scrollTop = line.offsetTop - 2 * line.offsetHeight;
}

for (const chart of document.querySelectorAll(".charts > div")) {
  redraws.push(await clusteredChart(chart, {
    points: possible.toSorted((a, b) => a.cycles - b.cycles), position: (row) => ({ x: row[chart.id], y: row.cycles }),
    draw: (clusterOf) => draw(chart.id, clusterOf), isChosen: (row) => row === marked, toggle: markFromChart,
    isPreferred: (row) => row.front === "yes",
  }));
}
