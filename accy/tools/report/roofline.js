// The roofline: each layer's multiply-adds a cycle against its multiply-adds a byte, under the port's limit and the peak.

const roofline = document.getElementById("roofline");
// The SIMT core has a peak for each type.
const peakOf = (layer) => (layer.macs ? Math.round(layer.macs / layer.cycles_at_peak) : 0);
const rated = data.layers
  .map((layer, index) => ({ ...layer, index, rate: layer.utilization * peakOf(layer), bytes: layer.port * data.busBytes }))
  .filter((layer) => layer.cycles);
const peaks = [...new Set(data.layers.map(peakOf))].filter(Boolean);
const intensities = rated.filter((layer) => layer.rate && layer.bytes).map((layer) => layer.rate / layer.bytes);
const marks = [1, ...peaks.map((peak) => peak / data.busBytes), ...intensities];
const [left, right] = [marks.reduce((a, b) => Math.min(a, b)) / 2, marks.reduce((a, b) => Math.max(a, b)) * 2];
const roofPosition = (layer) => ({
  x: Math.min(layer.rate / layer.bytes || left, right),
  y: layer.rate || left * Math.max(layer.bytes, data.busBytes / 10),
});
const isSelected = (layer) => selection.layers.has(layer.index);

function drawRoofline(clusterOf) {
  const inFull = (layer) => `${label(layer.title)}<br>${share(layer.utilization)} of the peak<br>${share(layer.port)} of the port`;
  const inBrief = (layer) => label(layer.title);
  const roofs = peaks.map((peak) => ({
    mode: "lines", line: { color: colour("quiet") }, x: [left, peak / data.busBytes, right], y: [left * data.busBytes, peak, peak],
    hoverinfo: "skip",
  }));
  // The selected ones are drawn last, over the others.
  const layers = rated.toSorted((a, b) => isSelected(a) - isSelected(b));
  const points = {
    name: "layers", mode: "markers", hoverinfo: "text", customdata: layers.map((layer) => layer.index),
    x: layers.map((layer) => roofPosition(layer).x), y: layers.map((layer) => roofPosition(layer).y),
    marker: {
      symbol: layers.map((layer) => (layer.rate ? "circle" : "circle-open")),
      color: layers.map((layer) => colour(isSelected(layer) ? "mark" : "useful")),
      size: layers.map((layer) => (isSelected(layer) ? 14 : 9)),
      line: { color: colour("paper"), width: 1.5 }, opacity: 0.9,
    },
    text: layers.map((layer) => clusterText(clusterOf(layer), inFull, inBrief)),
  };
  return plot(roofline, [...roofs, points], {
    height: 340, showlegend: false, hovermode: "closest", uirevision: true,
    annotations: peaks.map((peak) => ({
      xref: "paper", x: 1, y: Math.log10(peak), text: `peak: ${peak}`, showarrow: false, xanchor: "right", yanchor: "bottom",
    })),
    xaxis: { type: "log", dtick: "D2", minorloglabels: "complete", title: { text: "multiply-adds a byte" } },
    yaxis: { type: "log", dtick: "D2", minorloglabels: "complete", title: { text: "multiply-adds a cycle" } },
  });
}

listeners.push(await clusteredChart(roofline, {
  points: rated, position: roofPosition, draw: drawRoofline, isChosen: isSelected, toggle: (layer) => selectLayer(layer.index),
}));
