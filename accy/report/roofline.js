// The roofline: each layer's multiply-adds a cycle against its multiply-adds a byte, under the port's limit and the peak.

const roofline = document.getElementById("roofline");

function drawRoofline() {
  // The SIMT core has a peak for each type.
  const peakOf = (layer) => (layer.macs ? Math.round(layer.macs / layer.cycles_at_peak) : 0);
  const layers = data.layers
    .map((layer, index) => ({ ...layer, index, rate: layer.utilisation * peakOf(layer), bytes: layer.port * data.busBytes }))
    .filter((layer) => layer.cycles);
  const peaks = [...new Set(data.layers.map(peakOf))].filter(Boolean);
  const intensities = layers.filter((layer) => layer.rate && layer.bytes).map((layer) => layer.rate / layer.bytes);
  const marks = [1, ...peaks.map((peak) => peak / data.busBytes), ...intensities];
  const [left, right] = [marks.reduce((a, b) => Math.min(a, b)) / 2, marks.reduce((a, b) => Math.max(a, b)) * 2];
  const roofs = peaks.map((peak) => ({
    mode: "lines", line: { color: colour("quiet") }, x: [left, peak / data.busBytes, right], y: [left * data.busBytes, peak, peak],
    hoverinfo: "skip",
  }));
  const isSelected = (layer) => selection.layers.has(layer.index);
  // The selected ones are drawn last, over the others.
  layers.sort((a, b) => isSelected(a) - isSelected(b));
  const points = {
    name: "layers", mode: "markers", hoverinfo: "text", customdata: layers.map((layer) => layer.index),
    x: layers.map((layer) => Math.min(layer.rate / layer.bytes || left, right)),
    y: layers.map((layer) => layer.rate || left * Math.max(layer.bytes, data.busBytes / 10)),
    marker: {
      symbol: layers.map((layer) => (layer.rate ? "circle" : "circle-open")),
      color: layers.map((layer) => colour(isSelected(layer) ? "mark" : "useful")),
      size: layers.map((layer) => (isSelected(layer) ? 14 : 9)),
      line: { color: colour("paper"), width: 1.5 }, opacity: 0.9,
    },
    text: layers.map((layer) =>
      `${label(layer.title)}<br>${share(layer.utilisation)} of the peak<br>${share(layer.port)} of the port`),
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

await themed(drawRoofline);
followers.push(drawRoofline);
roofline.on("plotly_click", ({ points: [point] }) => selectLayer(point.customdata));
