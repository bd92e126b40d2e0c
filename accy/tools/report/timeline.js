// The timeline. Whatever is in view is summed into a fixed number of columns, so a long run draws as fast as a short one.

const COLUMNS = 600;
const DOUBLE_CLICK_MS = 300;
const CAUSES_HEIGHT = 130;
const timeline = document.getElementById("timeline");
let view = [0, data.timeline.cycles];

function prefixSums(steps) {
  const result = new Float64Array(steps.length + 1);
  steps.forEach((step, index) => (result[index + 1] = result[index] + step));
  return result;
}

// How many of the sorted `values` are at most `limit`.
function rank(values, limit) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = values[middle] <= limit ? [middle + 1, high] : [low, middle];
  }
  return low;
}

// Each series, with a function `active` that gives its active cycles between two times.
function measures(group) {
  return Object.entries(group).map(([name, series]) => {
    const [times, cumulative] = [prefixSums(series.lengths), prefixSums(series.amounts)];
    const before = (time) => {
      const step = rank(times, time) - 1;
      return cumulative[step] + (time > times[step] ? (series.amounts[step] * (time - times[step])) / series.lengths[step] : 0);
    };
    return { ...series, name, active: (start, end) => (start < end ? before(end) - before(start) : 0) };
  });
}

const [causes, tracks] = [measures(data.timeline.causes), measures(data.timeline.tracks)];
const layerEdges = prefixSums(data.layers.map((layer) => layer.cycles));
// The run as a track on which each layer is at work in all of its own cycles.
const run = { starts: layerEdges.subarray(0, -1), ends: layerEdges.subarray(1), active: (start, end) => end - start };

// Each layer that `track` works on between two times, with the cycles that it spends on that layer.
function layersOn(track, start, end) {
  const found = [];
  for (let layer = rank(track.ends, start); layer < track.starts.length && track.starts[layer] < end; layer++) {
    const cycles = track.active(Math.max(start, track.starts[layer]), Math.min(end, track.ends[layer]));
    if (cycles > 0) found.push({ layer, cycles });
  }
  return found;
}

// The layer that `track` works on most between two times. Where it is idle, the layer that those cycles count for.
function mainLayer(track, start, end) {
  const found = layersOn(track, start, end);
  return (found.length ? found : layersOn(run, start, end)).reduce((a, b) => (b.cycles > a.cycles ? b : a)).layer;
}

function columnsInView() {
  const { cycles } = data.timeline;
  const first = Math.min(Math.max(0, Math.floor(view[0])), cycles - 1);
  const last = Math.max(Math.min(cycles, Math.ceil(view[1])), first + 1);
  const width = Math.ceil((last - first) / COLUMNS);
  return Array.from({ length: Math.ceil((last - first) / width) }, (_, index) => {
    const start = first + index * width;
    return [start, Math.min(start + width, last)];
  });
}

function causeTraces(columns, edges) {
  const shares = causes.map((cause) => columns.map(([start, end]) => cause.active(start, end) / (end - start)));
  const areas = causes.map((cause, index) => ({
    type: "scatter", name: cause.name, x: edges, y: [...shares[index], shares[index].at(-1)], stackgroup: "causes",
    mode: "lines", line: { shape: "hv", width: 0 }, fillcolor: colour(cause.name), hoverinfo: "skip",
  }));
  const layers = columns.map(([start, end]) => mainLayer(run, start, end));
  const text = layers.map((layer, column) => [
    label(data.layers[layer].title),
    ...causes.flatMap(({ name }, index) => (shares[index][column] ? `${name} ${share(shares[index][column])}` : [])),
  ].join("<br>"));
  // An invisible trace that takes the hovers and clicks.
  const cover = {
    type: "heatmap", x: edges, y: [0, 1], z: [layers], customdata: [layers], text: [text],
    opacity: 0, showscale: false, hoverinfo: "text",
  };
  const useful = layers.map((layer) => data.layers[layer].utilization);
  const line = {
    type: "scatter", name: "useful, over the layer", x: edges, y: [...useful, useful.at(-1)], mode: "lines",
    line: { shape: "hv", width: 2, color: colour("ink") }, hoverinfo: "skip",
  };
  return [...areas, line, cover];
}

function trackTraces(columns, edges) {
  const cells = (each) => tracks.map((track) => columns.map(([start, end]) => each(track, start, end)));
  const part = (track, start, end) => track.active(start, end) / (end - start);
  const selected = (track, start, end) => {
    const found = layersOn(track, start, end).filter(({ layer }) => selection.layers.has(layer));
    return found.reduce((sum, { cycles }) => sum + cycles, 0) / (end - start) || null;
  };
  const heatmap = (name, tint, z, more) => ({
    type: "heatmap", name, yaxis: "y2", x: edges, y: tracks.map((track) => track.name), z, zmin: 0, zmax: 1, ygap: 2,
    // Even the briefest work shows.
    colorscale: [[0, colour("panel")], [1e-9, colour(tint[0])], [1, colour(tint[1])]], showscale: false, ...more,
  });
  const describe = (track, start, end) => {
    const work = part(track, start, end) ? `${share(part(track, start, end))} of` : "idle in";
    const title = label(data.layers[mainLayer(track, start, end)].title);
    return `${title}<br>${track.name}: ${work} cycles ${count(start)} to ${count(end)}`;
  };
  return [
    heatmap("spans", ["padding", "useful"], cells(part), { hoverinfo: "text", text: cells(describe), customdata: cells(mainLayer) }),
    heatmap("selected", ["marked", "mark"], cells(selected), { hoverinfo: "skip" }),
  ];
}

function layerLines() {
  const inView = [...layerEdges].filter((edge) => view[0] < edge && edge < view[1]);
  return (inView.length > COLUMNS / 4 ? [] : inView).map((edge) => ({
    type: "line", x0: edge, x1: edge, yref: "paper", y0: 0, y1: 1, opacity: 0.35, line: { color: colour("ink"), width: 1 },
  }));
}

function drawTimeline() {
  const columns = columnsInView();
  const edges = [...columns.map(([start]) => start), columns.at(-1)[1]];
  const tracksHeight = tracks.length * (tracks.length > 4 ? 16 : 24);
  const whole = CAUSES_HEIGHT + tracksHeight + 10;
  return plot(timeline, [...causeTraces(columns, edges), ...trackTraces(columns, edges)], {
    height: whole + 72,
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "normal", itemclick: false, itemdoubleclick: false },
    shapes: layerLines(),
    dragmode: timeline.layout?.dragmode ?? "zoom",
    xaxis: {
      range: [...view], minallowed: 0, maxallowed: data.timeline.cycles,
      title: { text: "cycle", standoff: 4 }, anchor: "y2", showgrid: false, tickformat: ",",
    },
    yaxis: { domain: [1 - CAUSES_HEIGHT / whole, 1], range: [0, 1], tickformat: ".0%", fixedrange: true, showgrid: false },
    yaxis2: { domain: [0, tracksHeight / whole], autorange: "reversed", dtick: 1, fixedrange: true, showgrid: false },
  }, { doubleClick: "autosize", doubleClickDelay: DOUBLE_CLICK_MS, modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]] });
}

await themed(drawTimeline);
listeners.push(drawTimeline);
timeline.on("plotly_relayout", (change) => {
  if (change["xaxis.autorange"]) view = [0, data.timeline.cycles];
  else if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) view = [...timeline.layout.xaxis.range];
  else return;
  drawTimeline();
});

// A click waits to see whether it is half of a double-click.
let click;
timeline.on("plotly_click", ({ points: [point] }) => {
  clearTimeout(click);
  click = setTimeout(() => selectLayer(point.customdata), DOUBLE_CLICK_MS);
});
timeline.on("plotly_doubleclick", () => setTimeout(() => clearTimeout(click)));
