// What is selected: a row of the source, and the layers that it is part of. Every view follows it.

const selection = { row: -1, layers: new Set() };
const followers = [];

function select(row, layers = data.layersOfRow[row] ?? []) {
  const again = row === selection.row && layers.join() === [...selection.layers].join();
  Object.assign(selection, again ? { row: -1, layers: new Set() } : { row, layers: new Set(layers) });
  followers.forEach((follow) => follow());
}

const selectLayer = (layer) => select(data.rowOfLayer[layer], [layer]);

for (const element of document.querySelectorAll("[data-layer]")) {
  element.addEventListener("click", (event) => {
    event.preventDefault();
    selectLayer(Number(element.dataset.layer));
  });
}

followers.push(() => {
  for (const row of document.querySelectorAll("tr[data-layer]")) {
    row.classList.toggle("marked", selection.layers.has(Number(row.dataset.layer)));
  }
});

// Figures sort from the largest, and the columns that say which layer it is from the first.
const NAMING_COLUMNS = 3;
const collator = new Intl.Collator("en", { numeric: true });
document.querySelectorAll("#layers th").forEach((heading, column) => {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[column].textContent;
    const figure = (row) => parseFloat(text(row).replaceAll(",", ""));
    const order = column < NAMING_COLUMNS ? (a, b) => collator.compare(text(a), text(b)) : (a, b) => figure(b) - figure(a);
    body.append(...[...body.rows].sort(order));
  });
});
