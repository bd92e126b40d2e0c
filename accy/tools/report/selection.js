// What is selected: a row of the source, and the layers that it is part of. Every view follows it.

const selection = { row: -1, layers: new Set() };
const listeners = [];

function select(row, layers = data.layersOfRow[row] ?? []) {
  const again = row === selection.row && layers.join() === [...selection.layers].join();
  Object.assign(selection, again ? { row: -1, layers: new Set() } : { row, layers: new Set(layers) });
  listeners.forEach((listener) => listener());
}

const selectLayer = (layer) => select(data.rowOfLayer[layer], [layer]);

for (const element of document.querySelectorAll("[data-layer]")) {
  element.addEventListener("click", (event) => {
    event.preventDefault();
    selectLayer(Number(element.dataset.layer));
  });
}

listeners.push(() => {
  for (const row of document.querySelectorAll("tr[data-layer]")) {
    row.classList.toggle("marked", selection.layers.has(Number(row.dataset.layer)));
  }
});

for (const heading of document.querySelectorAll("#layers th")) {
  sortsBy(heading, ({ cells }) => {
    const { textContent, classList } = cells[heading.cellIndex];
    return classList.contains("text") ? textContent : parseFloat(textContent.replaceAll(",", ""));
  });
}
