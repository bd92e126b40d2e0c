// The compiler explorer: the source, the list of stages, and one stage's listing.

const LINE_HEIGHT = 18;
const SPARE_LINES = 30;
const CHANGE_CLASSES = { "+": "added", "-": "removed", " ": "" };

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// A pane of lines, each `{label, text, row, change}`. Only those near the view are in the document.
class Pane {
  constructor(id) {
    this.frame = document.getElementById(id);
    this.page = this.frame.appendChild(element("div", "page"));
    this.window = this.page.appendChild(element("div", "window"));
    this.frame.addEventListener("scroll", () => this.draw());
    this.frame.addEventListener("click", ({ target }) => {
      // Dragging over text selects that text, and no row.
      if (target.dataset.row >= 0 && getSelection().isCollapsed) select(Number(target.dataset.row));
    });
  }

  show(lines) {
    this.lines = lines;
    this.page.style.height = `${lines.length * LINE_HEIGHT}px`;
    this.reveal();
  }

  // Scrolls to the first marked line, or else to the first change, unless such a one is in view.
  reveal() {
    const tests = [(line) => markOf(line.row) === "marked", (line) => markOf(line.row), (line) => line.change !== " "];
    const test = tests.find((each) => this.lines.some(each));
    const top = Math.ceil(this.frame.scrollTop / LINE_HEIGHT);
    if (test && !this.lines.slice(top, top + this.frame.clientHeight / LINE_HEIGHT).some(test)) {
      this.frame.scrollTop = (this.lines.findIndex(test) - 3) * LINE_HEIGHT;
    }
    this.window.replaceChildren();
    this.draw();
  }

  // Lines that stay near the view keep their elements: a click on one that is replaced would be lost.
  draw() {
    const first = Math.max(0, Math.floor(this.frame.scrollTop / LINE_HEIGHT) - SPARE_LINES);
    const end = first + Math.ceil(this.frame.clientHeight / LINE_HEIGHT) + 2 * SPARE_LINES;
    const indexOf = (line) => Number(line.dataset.index);
    for (const line of [...this.window.children]) if (indexOf(line) < first || indexOf(line) >= end) line.remove();
    const kept = this.window.firstChild ? indexOf(this.window.firstChild) : end;
    this.window.prepend(...this.elements(first, kept));
    this.window.append(...this.elements(first + this.window.childElementCount, end));
    this.page.style.paddingTop = `${first * LINE_HEIGHT}px`;
  }

  elements(first, end) {
    return this.lines.slice(first, end).map(({ label, text, row, change }, offset) => {
      const line = element("div", `line ${CHANGE_CLASSES[change]} ${markOf(row)}`, text);
      Object.assign(line.dataset, { label, row, index: first + offset });
      return line;
    });
  }
}

let kernelRows = new Set();
const markOf = (row) => (row < 0 ? "" : row === selection.row ? "marked" : kernelRows.has(row) ? "fused" : "");
const withoutChanges = (lines) => lines.filter(({ change }) => change !== "-").map((line) => ({ ...line, change: " " }));

const stages = [];
for (const { title, isPass, texts, rows, changes } of data.listings) {
  const lines = texts.length ? texts.map((text, index) => ({ text, row: rows[index], change: changes[index] })) : null;
  const [added, removed] = ["+", "-"].map((sign) => changes.split(sign).length - 1);
  const button = document.getElementById("stages").appendChild(element("button", ""));
  const counts = [added && `+${count(added)}`, removed && `\u2212${count(removed)}`].filter(Boolean).join(" ");
  const summary = !isPass ? "" : !lines ? "same" : counts || "reordered";
  button.append(element("span", "title", title), element("small", "", summary), element("mark", ""));
  const stage = { button, lines: lines ?? withoutChanges(stages.at(-1).lines) };
  button.addEventListener("click", () => showStage(stage));
  stages.push(stage);
}

const [sourcePane, listingPane] = [new Pane("source"), new Pane("listing")];
const showsChanges = document.getElementById("changes");
let currentStage;

function showStage(stage) {
  currentStage = stage;
  stages.forEach((each) => each.button.setAttribute("aria-current", each === stage));
  const lines = showsChanges.checked ? stage.lines : withoutChanges(stage.lines);
  listingPane.show(lines.map((line) => ({ ...line, label: `${data.source[line.row]?.[0] ?? ""} ${line.change}` })));
}

showsChanges.addEventListener("change", () => showStage(currentStage));
listeners.push(() => {
  kernelRows = new Set(data.layersOfRow.flatMap((layers, row) => (layers.some((each) => selection.layers.has(each)) ? row : [])));
  for (const { button, lines } of stages) {
    const marked = lines.filter(({ row, change }) => change !== "-" && markOf(row)).length;
    button.lastChild.textContent = marked ? count(marked) : "";
  }
  sourcePane.reveal();
  listingPane.reveal();
});

sourcePane.show(data.source.map(([label, text], row) => ({ label, text, row, change: " " })));
showStage(stages[0]);
