// One function in one build: its charts and panes, and what the user has picked in them.
//
// `picked` is the instruction whose live values are listed. `shown` is the one in the code and source panes. They
// differ after a group or a value is chosen, which shows its definition and leaves the list as it is.

const MOST_NAMES = 64;

function whyAbsent(found) {
  if (!found) return ["This build does not have the function."];
  const { reasons, is_partial } = found.gaps;
  if (!is_partial) return reasons;
  const { symbol } = found.names;
  const word = /^[\w.]+$/.test(symbol) ? symbol : `'${symbol.replaceAll("'", "'\\''")}'`;
  const gpu = builds[0].gpus.length > 1 && found.gpu ? `--mcpu ${found.gpu} ` : "";
  return [...reasons, `For the rest, make the page again with \`${gpu}--function ${word}\`.`];
}

class Side {
  // `onLine` is told of each source line that the user chooses.
  constructor(build, onLine) {
    this.build = build;
    this.node = byId("side").content.firstElementChild.cloneNode(true);
    this.code = new CodePane(this.part("code"), (index) => this.pick(index));
    this.source = new SourcePane(
      this.part("source-box"),
      (file, line) => onLine(file.path, line),
      (frame) => this.showInstruction(this.shown, frame),
    );
    this.machine = new MachinePane(this.node, onLine);
    walkable(this.part("live"), ".group");
    this.listenToPressure(this.part("pressure"));
    this.listenToRanges(this.part("ranges"));
  }

  part(name) {
    return this.node.querySelector(`.${name}`);
  }

  listenToPressure(canvas) {
    clickable(canvas, (event) => this.pick(stepAt(canvas, event.offsetX, this.detail.steps.length)));
    onKey(canvas, (event) => this.moveAlong(event));
  }

  listenToRanges(canvas) {
    const under = (event) => valueAt(canvas, this.detail, event.offsetX, event.offsetY);
    canvas.addEventListener("mousemove", (event) => this.showCaption(under(event)));
    canvas.addEventListener("mouseleave", () => this.showCaption());
    clickable(canvas, (event) => {
      const value = under(event);
      this.pick(stepAt(canvas, event.offsetX, this.detail.steps.length));
      if (value) this.select([value]);
    });
    onKey(canvas, (event) => {
      if (this.moveAlong(event)) return true;
      const live = liveAt(this.detail, this.picked).sort((a, b) => a.row - b.row);
      const next = indexAfter(event.key, live.indexOf(this.selected[0]), live.length);
      if (next !== undefined) this.select([live[next]]);
      return next !== undefined;
    });
  }

  // Returns whether the key was one that moves along a chart.
  moveAlong(event) {
    const index = stepAfter(event, this.picked);
    if (index !== undefined) this.pick(index);
    return index !== undefined;
  }

  // `scale` has the most registers, units and rows of all sides, so that their charts can be compared by eye.
  show(found, scale) {
    Object.assign(this, { found, scale, detail: detailOf(found) });
    const title = this.part("side-title");
    title.hidden = builds.length === 1;
    title.replaceChildren(this.build.name, element("small", "", found?.names.short ?? ""));

    this.part("absent").replaceChildren(...whyAbsent(found).map((reason) => sentence("div", reason)));
    this.part("detail").hidden = !this.detail;
    this.part("occupancy-box").hidden = !found?.occupancy;
    this.part("shared-box").hidden = !found?.shared;

    if (found?.shared) showShared(this.part("shared"), found.shared);
    if (this.detail) {
      this.part("code-title").textContent = `${this.detail.language}, with the live units`;
      this.part("ranges").style.height = `${clamp(3 * scale.rows, 48, 240)}px`;
      this.pick(this.detail.peak);
    }
    // This comes last, so that the machine code starts at its own peak and does not follow the virtual one.
    this.machine.show(found, scale.registers);
    this.drawOccupancy();
  }

  pick(index, frame) {
    this.picked = clamp(index, 0, this.detail.steps.length - 1);
    this.selected = [];
    this.showLive();
    this.showInstruction(this.picked, frame);
    this.drawCode();
  }

  pickLine(path, line) {
    const file = this.detail?.files.find((file) => file.path === path);
    const index = file ? highestOnLine(this.detail, file, line) : -1;
    if (index >= 0) this.pick(index, frameOnLine(this.detail.steps[index], file, line));
    else this.machine.follow([{ path, line }]);
  }

  // Makes values stand out, and goes to an instruction, which is the first one's definition unless it is given.
  select(values, index = definitionOf(this.detail, values[0], this.picked) ?? 0) {
    this.selected = values;
    const list = this.part("live");
    const row = list.children[this.groups.findIndex((group) => values.every((value) => group.values.includes(value)))];
    markPicked(list, row);
    if (row) reveal(list, row);
    this.showInstruction(index);
    this.drawCode();
  }

  // Selects the values with these names, and goes to the first one's first definition.
  selectNamed(names) {
    if (!this.detail) return;
    const values = this.detail.values.filter((value) => names.has(value.name));
    if (values.length > 0) this.select(values, values[0].defs[0] ?? 0);
  }

  showInstruction(index, frame) {
    const { place } = this.detail.steps[index];
    this.shown = index;
    this.code.show(this.detail, index, this.selected);
    this.source.show(this.detail, place, frame ?? ownFrame(place));
    const frames = [frame, ...(place?.frames ?? [])].filter(Boolean);
    this.machine.follow(frames.map(({ file, line }) => ({ path: file.path, line })));
  }

  showCaption(pointedAt) {
    const { selected } = this;
    const value = pointedAt ?? (selected.length === 1 ? selected[0] : undefined);
    let caption = "Orange: live at the picked instruction.";
    if (value) caption = describeValue(this.detail, value, this.picked);
    else if (selected.length > 0) caption = `${selected.length} values stand out, and the code marks their writes and reads.`;
    this.part("caption").textContent = caption;
  }

  showLive() {
    const { detail, picked } = this;
    const title = `${counted(detail.steps[picked].units, "unit")} live at instruction ${picked + 1}`;
    this.part("live-title").textContent = title;
    const slider = this.part("pressure");
    Object.assign(slider, { ariaValueMax: detail.steps.length, ariaValueNow: picked + 1, ariaValueText: title });

    this.groups = liveGroups(detail, picked);
    this.part("live").replaceChildren(...this.groups.map((group) => this.groupRow(group)));
    markPicked(this.part("live"), undefined);
  }

  groupRow({ key, place, definition, units, values }) {
    const names = element("div", "names");
    for (const value of values.slice(0, MOST_NAMES)) {
      const name = clickable(element("span", "value", valueName(value)), (event) => {
        event.stopPropagation();
        this.select([value]);
      });
      names.append(name, " ");
    }
    if (values.length > MOST_NAMES) names.append("…");

    const own = ownFrame(place), innermost = place?.frames[0];
    const heading = [element("b", "", units), own ? lineName(own) : key];
    if (own !== innermost) heading.push(element("small", "", `from ${lineName(innermost)}`));
    const row = option("group", () => this.select(values, definition ?? 0), ...heading, names);
    row.title = key;
    return row;
  }

  drawCode() {
    if (!this.detail) return;
    drawPressure(this.part("pressure"), this.detail, this.picked, this.scale.units, "unit");
    drawRanges(this.part("ranges"), this.detail, this.picked, this.selected);
    this.showCaption();
  }

  drawOccupancy() {
    const occupancy = this.found?.occupancy;
    if (!occupancy) return;
    this.part("occupancy-title").textContent = `Occupancy: ${occupancy.unit} against physical registers`;
    drawOccupancy(this.part("occupancy"), { ...occupancy, curve: pool[occupancy.curve] });
  }
}
