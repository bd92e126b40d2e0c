// Overlapping markers in a scatter chart. Plotly reports only one of the markers under the pointer, chosen by their sizes
// and order. So a point's tooltip and click go to its cluster: all the points whose markers overlap its own.

const CLUSTER_PIXELS = 11;
const CLUSTER_LISTED = 5;
// Clicks at most this far apart are on the same cluster.
const SAME_CLICK_PIXELS = 3;

// A map from each point to its cluster, for the axes that `chart` has now: the preferred points, then the others, each
// nearest first.
function findClusters(chart, points, position, isPreferred) {
  const box = chart.querySelector(".nsewdrag").getBoundingClientRect();
  const pixel = ({ type, range: [low, high] }, value, length) =>
    Math.round((((type === "log" ? Math.log10(value) : value) - low) / (high - low)) * length);
  const markers = points.map((point) => {
    const { x, y } = position(point);
    return { point, x: pixel(chart.layout.xaxis, x, box.width), y: pixel(chart.layout.yaxis, y, box.height) };
  });
  const clusterAt = (x, y) => {
    const squared = (marker) => (marker.x - x) ** 2 + (marker.y - y) ** 2;
    const near = markers.filter((marker) => squared(marker) <= CLUSTER_PIXELS ** 2);
    near.sort((a, b) => isPreferred(b.point) - isPreferred(a.point) || squared(a) - squared(b));
    return near.map(({ point }) => point);
  };
  // Thousands of points can share a pixel, and then they share one cluster.
  const byPixel = {};
  return new Map(markers.map(({ point, x, y }) => [point, (byPixel[`${x} ${y}`] ??= clusterAt(x, y))]));
}

// A cluster's tooltip: its first point in full, and the next few on a line each.
function clusterText(cluster, inFull, inBrief) {
  const unlisted = cluster.length - 1 - CLUSTER_LISTED;
  return [
    inFull(cluster[0]),
    ...(cluster.length > 1 ? ["<i>Click again for:</i>"] : []),
    ...cluster.slice(1, 1 + CLUSTER_LISTED).map(inBrief),
    ...(unlisted > 0 ? [`and ${count(unlisted)} more`] : []),
  ].join("<br>");
}

// Draws a scatter chart in which clicks on one spot choose each point of a cluster in turn, and then none.
// Each of `points` has an `index`, which is its marker's `customdata`. `position` gives a point's x and y, and `draw` takes
// a function from a point to its cluster. Returns a function that draws the chart again.
async function clusteredChart(chart, { points, position, draw, isChosen, toggle, isPreferred = () => false }) {
  let clusters = new Map();
  const redraw = () => draw((point) => clusters.get(point) ?? [point]);
  const recluster = () => {
    clusters = findClusters(chart, points, position, isPreferred);
    return redraw();
  };
  // Clusters depend on the axes, which Plotly chooses as it draws, and changes on a zoom or a resize.
  await themed(redraw);
  await recluster();
  chart.on("plotly_relayout", recluster);

  let last = { cluster: [], turn: 0, x: 0, y: 0 };
  chart.on("plotly_click", ({ points: [{ customdata }], event: { pageX: x, pageY: y } }) => {
    const [point, previous] = [points.find(({ index }) => index === customdata), last.cluster[last.turn]];
    // Choosing a point changes its marker, so Plotly may report another of the cluster, or rescale the axes a little.
    const isStill = Math.hypot(x - last.x, y - last.y) <= SAME_CLICK_PIXELS && last.cluster.includes(point);
    const continues = (isStill || clusters.get(point)[0] === last.cluster[0]) && previous && isChosen(previous);
    last = continues ? { ...last, turn: last.turn + 1 } : { cluster: clusters.get(point), turn: 0, x, y };
    toggle(last.cluster[last.turn] ?? previous);
  });
  return redraw;
}
