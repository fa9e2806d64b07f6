// The table of functions, which can be sorted by any column. With two builds, a figure that changed shows both.

class FunctionTable {
  // `choose` is called with a function's symbol, and `onSort` after the user has changed the order.
  constructor(box, choose, onSort) {
    const build = builds.at(-1);
    this.box = box;
    this.titles = ["function", ...build.header, ...(outcomes.size > 0 ? ["chosen"] : [])];
    this.entries = build.functions.map((found) => this.entry(found, choose));
    this.order = undefined;

    const heads = this.titles.map((title) => {
      const button = clickable(element("button", "", title), () => {
        this.sort(this.nextOrder(title));
        onSort();
      });
      return element("th", "", button);
    });
    this.header = element("tr", "", ...heads);
    box.querySelector("thead").append(this.header);
    walkable(box, "tbody tr");
  }

  entry({ symbol, signature, cells }, choose) {
    const earlier = versionsOf(symbol)[0]?.cells ?? cells;
    const contents = cells.map((cell, column) => {
      if (column === 0 || earlier[column] === cell) return cell;
      return element("span", "", element("span", "faint", `${earlier[column]} → `), cell);
    });

    const outcome = outcomes.get(symbol);
    const chosen = outcomes.size > 0 ? [outcome?.candidates[outcome.winner]?.[0] ?? "-"] : [];
    const row = clickable(tableRow("td", [...contents, ...chosen]), () => choose(symbol));
    row.title = signature;
    return { symbol, row, cells: [...cells, ...chosen] };
  }

  // Figures start with the largest and words with the first. A second click turns that round, and a third undoes it.
  nextOrder(title) {
    const descending = this.isNumeric(this.titles.indexOf(title));
    if (this.order?.title !== title) return { title, descending };
    return this.order.descending === descending ? { title, descending: !descending } : undefined;
  }

  isNumeric(column) {
    return column > 0 && this.entries.every(({ cells }) => /^(-$|~?\d)/.test(cells[column]));
  }

  // Without an order, the functions are as they were ranked.
  sort(order) {
    const column = this.titles.indexOf(order?.title);
    this.order = column < 0 ? undefined : order;
    const entries = this.order ? this.entries.toSorted(this.comparison(column, order.descending)) : this.entries;
    this.box.querySelector("tbody").replaceChildren(...entries.map((entry) => entry.row));
    this.box.scrollTop = 0;

    for (const [index, head] of [...this.header.children].entries()) {
      if (index === column) head.setAttribute("aria-sort", order.descending ? "descending" : "ascending");
      else head.removeAttribute("aria-sort");
    }
  }

  comparison(column, descending) {
    const figure = (cell) => parseFloat(cell.replace("~", ""));
    const byFigure = (a, b) => figure(a) - figure(b);
    const compare = this.isNumeric(column) ? byFigure : new Intl.Collator("en", { numeric: true }).compare;
    return (first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      // What is unknown comes last either way.
      if (a === "-" || b === "-") return Number(a === "-") - Number(b === "-");
      return descending ? compare(b, a) : compare(a, b);
    };
  }

  mark(symbol) {
    const { row } = this.entries.find((entry) => entry.symbol === symbol);
    markPicked(this.box, row);
    reveal(this.box, row, this.header.offsetHeight);
  }
}
