// The pane of source lines, and above it the calls through which the shown instruction was inlined.

class SourcePane {
  // `chooseLine` is called with a file and a line, and `chooseFrame` with one of the instruction's frames.
  constructor(box, chooseLine, chooseFrame) {
    Object.assign(this, { chooseLine, chooseFrame });
    this.title = box.querySelector(".source-title");
    this.frames = box.querySelector(".frames");
    this.list = box.querySelector(".source");
    walkable(this.frames, ".row");
    walkable(this.list, ".has-code");
  }

  // Shows one frame of a place. An instruction without a line has neither.
  show(detail, place, frame) {
    this.title.textContent = frame ? lineName(frame) : "Source";
    this.title.title = frame?.file.path ?? "";
    this.showFrames(place?.frames ?? [], frame);

    if (frame?.file.lines[frame.line] !== undefined) {
      this.showLine(place, frame);
    } else if (frame) {
      this.say(`${frame.file.path} was not at hand, or has no line ${frame.line}.`);
    } else if (!detail.hasLines) {
      this.say("This function has no source lines. Compile with `-gline-tables-only`, or nvcc's `-lineinfo`, to see them.");
    } else {
      // The text stays, so that a line can still be chosen.
      this.title.textContent = "This instruction has no source line";
      if (!detail.files.includes(this.file)) this.showFile(ownFrame(detail.steps.find((step) => step.place).place).file);
      this.markCalls([]);
      markPicked(this.list, undefined);
    }
  }

  say(reason) {
    this.file = undefined;
    this.list.replaceChildren(sentence("p", reason));
    markPicked(this.list, undefined);
  }

  // The function's own line comes first, and the innermost last.
  showFrames(frames, shown) {
    const calls = frames.toReversed();
    const rows = calls.map((frame) => {
      const name = lineName(frame) + (frame.inside && frame !== calls[0] ? ` in ${frame.inside}` : "");
      const quote = frame.file.lines[frame.line]?.trim() ?? "";
      return option("row", () => this.chooseFrame(frame), element("i", "", name), "  ", quote);
    });
    this.frames.hidden = rows.length < 2;
    this.frames.replaceChildren(...rows);

    const row = rows[calls.indexOf(shown)];
    markPicked(this.frames, row);
    if (row) reveal(this.frames, row);
  }

  showLine(place, { file, line }) {
    if (file !== this.file) this.showFile(file);
    const { list } = this;
    const row = this.rows.get(line);
    this.markCalls(place.frames);
    markPicked(list, row);

    const top = row.offsetTop - list.scrollTop;
    if (top < 0 || top > list.clientHeight - ROW) list.scrollTop = row.offsetTop - (list.clientHeight - ROW) / 2;
  }

  markCalls(frames) {
    const lines = frames.filter((frame) => frame.file === this.file).map((frame) => frame.line);
    for (const [line, row] of this.rows) row.classList.toggle("marked", lines.includes(line));
  }

  showFile(file) {
    this.file = file;
    this.rows = new Map();
    this.list.replaceChildren();
    for (const [key, text] of Object.entries(file.lines)) {
      const line = Number(key);
      if (line > 1 && !this.rows.has(line - 1)) this.list.append(element("div", "row faint", element("b", "", "⋮")));

      const parts = [element("b", "", line), text];
      const row = file.linesWithCode.has(line)
        ? option("row has-code", () => this.chooseLine(file, line), ...parts)
        : element("div", "row faint", ...parts);
      this.rows.set(line, row);
      this.list.append(row);
    }
  }
}
