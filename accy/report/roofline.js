// The roofline: each layer's multiply-adds a cycle against its multiply-adds a byte, under the port's limit and the peak.

const roofline = document.getElementById("roofline");

function drawRoofline() {
  const layers = data.layers
    .map((layer, index) => ({ ...layer, index, bytes: Math.max(layer.bytes_read, layer.bytes_written, 1) }))
    .filter((layer) => layer.cycles);
  const working = layers.filter((layer) => layer.macs);
  // The SIMT core has a peak for each type.
  const peaks = [...new Set(working.map((layer) => Math.round(layer.macs / layer.cycles_at_peak)))];
  const marks = [1, ...peaks.map((peak) => peak / data.busBytes), ...working.map((layer) => layer.macs / layer.bytes)];
  const [left, right] = [marks.reduce((a, b) => Math.min(a, b)) / 2, marks.reduce((a, b) => Math.max(a, b)) * 2];
  const roofs = (peaks.length ? peaks : [right * data.busBytes]).map((peak) => ({
    mode: "lines", line: { color: colour("quiet") }, x: [left, peak / data.busBytes, right], y: [left * data.busBytes, peak, peak],
    hoverinfo: "skip",
  }));
  const isSelected = (layer) => selection.layers.has(layer.index);
  // The selected ones are drawn last, over the others.
  layers.sort((a, b) => isSelected(a) - isSelected(b));
  const points = {
    name: "layers", mode: "markers", hoverinfo: "text", customdata: layers.map((layer) => layer.index),
    x: layers.map((layer) => layer.macs / layer.bytes || left),
    y: layers.map((layer) => layer.macs / layer.cycles || left * Math.max(layer.bytes / layer.cycles, data.busBytes / 10)),
    marker: {
      symbol: layers.map((layer) => (layer.macs ? "circle" : "circle-open")),
      color: layers.map((layer) => colour(isSelected(layer) ? "mark" : "useful")),
      size: layers.map((layer) => (isSelected(layer) ? 14 : 9)),
      line: { color: colour("paper"), width: 1.5 }, opacity: 0.9,
    },
    text: layers.map((layer) =>
      `${label(layer.title)}<br>${share(layer.cycles_at_peak / layer.cycles)} of the peak` +
      `<br>${share(layer.bytes / layer.cycles / data.busBytes)} of the port`),
  };
  return plot(roofline, [...roofs, points], {
    height: 340, showlegend: false, hovermode: "closest", uirevision: true,
    annotations: peaks.map((peak) => ({
      x: Math.log10(right), y: Math.log10(peak), text: `peak: ${peak}`, showarrow: false, xanchor: "right", yanchor: "bottom",
    })),
    xaxis: { type: "log", dtick: "D2", minorloglabels: "complete", title: { text: "multiply-adds a byte" } },
    yaxis: { type: "log", dtick: "D2", minorloglabels: "complete", title: { text: "multiply-adds a cycle" } },
  });
}

await themed(drawRoofline);
followers.push(drawRoofline);
roofline.on("plotly_click", ({ points: [point] }) => selectLayer(point.customdata));
