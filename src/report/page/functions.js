// The table of functions, which can be searched, filtered by GPU, and sorted by any column.
//
// A library has tens of thousands of functions, so only one page of rows exists at a time.

const PAGE_ROWS = 100;
// So few functions can be taken in at a glance, without a search.
const FEW_FUNCTIONS = 8;

const isUnknown = (cell) => cell === "-" || cell === "?";

// Returns a cell of the function's figures. With two builds, a figure that changed shows both.
function figureOf(found, column) {
  const [earlier, later] = [(versionsOf(found.key)[0] ?? found).cells[column], found.cells[column]];
  return earlier === later ? later : element("span", "", element("span", "faint", `${earlier} → `), later);
}

// Returns whether a column would tell nothing with this cell alone.
const isPlain = (cell) => cell === "-" || cell === "kernel";

function columnsOf(build) {
  const columns = [{ title: "function", text: (found) => found.names.short, content: nameCell }];
  for (const [column, title] of build.header.slice(0, build.listed).entries()) {
    if (build.functions.every((found) => isPlain(found.cells[column]))) continue;
    columns.push({ title, text: (found) => found.cells[column], content: (found) => figureOf(found, column) });
  }
  if (done && outcomes.size + overlays.size > 0) columns.push({ title: "chosen", text: chosenBuild, content: chosenBuild });
  return columns;
}

function nameCell({ names, verdict }) {
  return verdict.mark ? element("span", "", names.short, " ", element("span", "badge", verdict.mark)) : names.short;
}

// Returns the test of a function's names. Every word must occur in one of them, and `*` stands for anything.
function searchFor(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean).map((word) => word.split("*"));
  const hasInOrder = (text, pieces) => {
    let at = 0;
    return pieces.every((piece) => (at = text.indexOf(piece, at)) >= 0 && (at += piece.length) >= 0);
  };
  return (names) => {
    names.searched ??= [names.short, names.signature, names.symbol].map((name) => name.toLowerCase());
    return words.every((pieces) => names.searched.some((text) => hasInOrder(text, pieces)));
  };
}

class FunctionTable {
  // `choose` is called with a function, or with none if none matches. `onSort` is called after a change of the order.
  constructor(build, choose, onSort) {
    Object.assign(this, { build, choose, columns: columnsOf(build), order: undefined, sorted: build.functions });
    [this.box, this.search, this.gpu] = ["functions", "search", "gpu"].map(byId);

    this.header = element("tr", "", ...this.columns.map(({ title }) => {
      const button = clickable(element("button", "", title), () => {
        this.sort(this.nextOrder(title));
        onSort();
      });
      return element("th", "", button);
    }));
    this.box.querySelector("thead").append(this.header);
    this.setUpFilters();

    const turns = [() => 0, () => this.page - 1, () => this.page + 1, () => Infinity];
    for (const [index, button] of [...byId("pager").children].entries()) clickable(button, () => this.turnTo(turns[index]()));
    onKey(this.box, ({ key }) => this.walk(key));
    onKey(this.search, ({ key }) => ["ArrowDown", "ArrowUp"].includes(key) && this.walk(key));
  }

  setUpFilters() {
    const { build, gpu, search } = this;
    const ptxOnly = [...new Set(build.ptx_only)].filter((name) => !build.gpus.includes(name));
    gpu.append(new Option("All GPUs", ""), ...build.gpus.map((name) => new Option(name, name)));
    gpu.append(...ptxOnly.map((name) => new Option(`${name} (only PTX)`, name)));
    gpu.hidden = gpu.length <= 2;
    byId("filters").hidden = gpu.hidden && build.functions.length <= FEW_FUNCTIONS;
    byId("list").hidden = build.functions.length <= 1;

    const showWorst = () => {
      this.filter();
      this.choose(this.matches[0]);
    };
    search.addEventListener("input", showWorst);
    gpu.addEventListener("change", showWorst);
  }

  // The filters and the order go into the page's address.
  state() {
    const { order } = this;
    const state = { search: this.search.value, gpu: this.gpu.value, [order?.descending ? "descending" : "ascending"]: order?.title };
    return Object.entries(state).filter(([, value]) => value);
  }

  restore(state) {
    this.search.value = state.get("search") ?? "";
    this.gpu.selectedIndex = Math.max(0, [...this.gpu.options].findIndex(({ value }) => value === state.get("gpu")));
    this.sort({ title: state.get("descending") ?? state.get("ascending"), descending: state.has("descending") });
  }

  // Figures start with the largest and words with the first. A second click turns that round, and a third undoes it.
  nextOrder(title) {
    const descending = this.isNumeric(this.columns.find((column) => column.title === title));
    if (this.order?.title !== title) return { title, descending };
    return this.order.descending === descending ? { title, descending: !descending } : undefined;
  }

  isNumeric(column) {
    return column !== this.columns[0] && this.build.functions.every((found) => /^([-?]$|~?\d)/.test(column.text(found)));
  }

  // Without an order, the functions are as they were ranked.
  sort(order) {
    const column = this.columns.find(({ title }) => title === order?.title);
    this.order = column && order;
    this.sorted = column ? this.sortedBy(column, order.descending) : this.build.functions;
    for (const [index, head] of [...this.header.children].entries()) {
      if (this.columns[index] === column) head.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
      else head.removeAttribute("aria-sort");
    }
    this.filter();
  }

  // Comparing names is slow, so only the distinct cells are compared. What is unknown comes last either way.
  sortedBy(column, descending) {
    const figure = (cell) => cell.match(/[\d.]+/g).reduce((sum, part) => sum + Number(part), 0);
    const cells = [...new Set(this.build.functions.map(column.text))].filter((cell) => !isUnknown(cell));
    cells.sort(this.isNumeric(column) ? (a, b) => figure(a) - figure(b) : naturally);
    if (descending) cells.reverse();
    const ranks = new Map(cells.map((cell, rank) => [cell, rank]));
    const ranked = this.build.functions.map((found) => [ranks.get(column.text(found)) ?? cells.length, found]);
    return ranked.sort((a, b) => a[0] - b[0]).map(([, found]) => found);
  }

  filter() {
    const [isNamed, gpu] = [searchFor(this.search.value), this.gpu.value];
    this.matches = this.sorted.filter((found) => (!gpu || found.gpu === gpu) && isNamed(found.names));
    this.box.hidden = this.matches.length === 0;
    byId("no-match").hidden = !this.box.hidden;
    byId("no-match").replaceChildren(sentence("span", gpu && !this.build.gpus.includes(gpu)
      ? `There is only PTX for ${gpu}, which the driver assembles when the program starts. \`--mcpu ${gpu}\` has ptxas do that for this page.`
      : `No function${gpu && ` for ${gpu}`} has such a name.`));
    this.turnTo(0);
  }

  turnTo(page) {
    const count = this.matches.length, last = Math.max(0, Math.ceil(count / PAGE_ROWS) - 1);
    this.page = clamp(page, 0, last);
    const first = this.page * PAGE_ROWS;
    const shown = this.matches.slice(first, first + PAGE_ROWS);
    this.rows = new Map(shown.map((found) => [found, this.row(found)]));
    this.box.querySelector("tbody").replaceChildren(...this.rows.values());
    this.box.scrollTop = 0;
    fitTable(this.box);
    markPicked(this.box, this.rows.get(this.chosen));

    const range = last > 0 ? `${grouped(first + 1)} to ${grouped(first + shown.length)} of ` : "";
    byId("count").textContent = range + counted(count, "function");
    byId("pager").hidden = last === 0;
    for (const [index, button] of [...byId("pager").children].entries()) button.ariaDisabled = this.page === (index < 2 ? 0 : last);
  }

  row(found) {
    const { columns } = this;
    const row = labelledRow(columns.map(({ title }) => title), columns.map(({ content }) => content(found)));
    row.title = found.names.signature;
    return clickable(row, () => this.choose(found));
  }

  // Returns whether the key was one that moves through the rows. From another page, it starts at the top of this one.
  walk(key) {
    const isInView = this.rows.has(this.chosen);
    const next = indexAfter(key, isInView ? this.matches.indexOf(this.chosen) : this.page * PAGE_ROWS - 1, this.matches.length);
    if (next !== undefined) this.choose(this.matches[next]);
    return next !== undefined;
  }

  mark(found) {
    this.chosen = found;
    const index = this.matches.indexOf(found);
    if (index >= 0 && !this.rows.has(found)) this.turnTo(Math.floor(index / PAGE_ROWS));
    const row = this.rows.get(found);
    markPicked(this.box, row);
    if (row) reveal(this.box, row, this.header.offsetHeight);
  }
}
