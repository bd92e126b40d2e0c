// A page's script follows this one in the same module.

const bytesOf = (base64) => Uint8Array.from(atob(base64), (char) => char.charCodeAt(0));
const packed = new Blob([bytesOf(document.getElementById("data").textContent)]);
const data = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();

const count = (number) => Math.round(number).toLocaleString("en");
const share = (fraction) => `${(100 * fraction).toFixed(1)}%`;

// Plotly reads markup in labels, so all of users' text goes through this.
const label = (text) => String(text).replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);

// A colour of the style sheet, as the present theme has it.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

// Draws a figure, or changes it. Each axis in `layout` gets the theme's colours.
function plot(element, traces, layout, config = {}) {
  const [ink, rule] = [colour("ink"), colour("rule")];
  const themed = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: ink, family: "system-ui, sans-serif", size: 12 },
    hoverlabel: { bgcolor: colour("panel"), bordercolor: rule, font: { color: ink }, align: "left" },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("quiet"), activecolor: ink },
    margin: { l: 64, r: 16, t: 28, b: 44 },
    ...layout,
  };
  for (const axis of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    themed[axis] = { gridcolor: rule, linecolor: rule, zeroline: false, ...layout[axis] };
  }
  const buttons = [["zoom2d", "pan2d", "resetScale2d", "toImage"]];
  return Plotly.react(element, traces, themed, {
    responsive: true, displaylogo: false, showTips: false, modeBarButtons: buttons, ...config,
  });
}

// Lets a click on a table's heading sort it by `valueOf` each row, and the next one reverse that.
function sortsBy(heading, valueOf) {
  heading.addEventListener("click", () => {
    const [sign, body] = [heading.ariaSort === "ascending" ? -1 : 1, heading.closest("table").tBodies[0]];
    for (const each of heading.parentNode.cells) each.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    // Empty cells go last either way.
    const order = (a, b) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
    body.append(...[...body.rows].sort((a, b) => order(valueOf(a), valueOf(b))));
  });
}

// Calls `draw` now, and whenever the theme changes.
const drawings = [];
function themed(draw) {
  drawings.push(draw);
  return draw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => drawings.forEach((draw) => draw()));
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  drawings.forEach((draw) => draw());
});
