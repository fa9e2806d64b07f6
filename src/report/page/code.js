// The pane of instructions. A function may have a million, so only the rows in view exist.

const ROW = 18;
const SPARE_ROWS = 10;

class CodePane {
  // `choose` is called with the index of the instruction that the user picks.
  constructor(list, choose) {
    Object.assign(this, { list, choose, rows: list.querySelector(".rows") });
    list.addEventListener("scroll", () => this.fill());
    onKey(list, ({ key }) => {
      const next = indexAfter(key, this.shown, this.detail.steps.length);
      if (next !== undefined) choose(next);
      return next !== undefined;
    });
  }

  // Brings an instruction into view, and marks those that write or read the `selected` values.
  show(detail, shown, selected) {
    Object.assign(this, { detail, shown, marked: new Set(selected.flatMap((value) => [...value.defs, ...value.uses])) });
    const { list } = this;
    this.rows.style.height = `${detail.steps.length * ROW}px`;

    const top = shown * ROW - list.scrollTop;
    if (top < -ROW || top > list.clientHeight) list.scrollTop = (shown + 0.5) * ROW - list.clientHeight / 2;
    else list.scrollTop += top - clamp(top, 0, list.clientHeight - ROW);
    this.fill();
  }

  fill() {
    if (!this.detail) return;
    const { list, detail } = this;
    const first = Math.max(0, Math.floor(list.scrollTop / ROW) - SPARE_ROWS);
    const count = Math.ceil(list.clientHeight / ROW) + 2 * SPARE_ROWS;
    const rows = detail.steps.slice(first, first + count).map((step, offset) => this.row(step, first + offset));
    this.rows.replaceChildren(...rows);
    markPicked(list, rows[this.shown - first]);
  }

  row(step, index) {
    const isPeak = step.units === this.detail.steps[this.detail.peak].units;
    const units = element("b", isPeak ? "peak" : "", step.units);
    const label = element("i", "", step.label ? `${step.label}: ` : "");
    const row = option(this.marked.has(index) ? "row marked" : "row", () => this.choose(index), units, label, step.text);
    row.style.top = `${index * ROW}px`;
    return row;
  }
}
