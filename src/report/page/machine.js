// What ptxas made of one function: the live physical registers along its machine code, and its spills.

const ownPlace = (packed) => packed && { name: packed[0], path: packed[1], line: packed[2], quote: packed[3] };

function machineOf(found) {
  if (!found?.registers) return undefined;
  found.unpackedMachine ??= unpackMachine(found.registers);
  return found.unpackedMachine;
}

function unpackMachine({ peak, ...packed }) {
  const places = packed.places.map(ownPlace);
  const steps = packed.steps.map(([offset, units, depth, stores, loads, place]) =>
    ({ offset, units, depth, stores, loads, place: places[place] }));
  return { peak, steps, hasLines: places.length > 0 };
}

const isOnLine = (step, { path, line }) => step.place?.line === line && step.place.path === path;

class MachinePane {
  // `onLine` is told of the source line of what the user picks, so that the virtual view can follow.
  constructor(side, onLine) {
    [this.box, this.canvas, this.sites] = [".machine-box", ".physical", ".spills"].map((part) => side.querySelector(part));
    this.onLine = onLine;
    clickable(this.canvas, (event) => this.choose(stepAt(this.canvas, event.offsetX, this.machine.steps.length)));
    onKey(this.canvas, (event) => {
      const index = stepAfter(event, this.picked ?? this.machine.peak);
      if (index !== undefined) this.choose(index);
      return index !== undefined;
    });
    walkable(this.sites, ".group");
  }

  // The chart goes up to `most` registers.
  show(found, most) {
    Object.assign(this, { machine: machineOf(found), most });
    const sites = found?.sites ?? [];
    this.sites.parentNode.hidden = sites.length === 0;
    this.sites.replaceChildren(...sites.map((site) => this.siteRow(site)));
    this.sites.scrollTop = 0;
    this.box.hidden = !this.machine;
    if (this.machine) this.pick(this.machine.peak);
  }

  siteRow([name, stores, loads, values, offset, placeNumber]) {
    const place = ownPlace(pool[placeNumber]);
    const heading = [element("b", "", `${counted(stores, "byte")} stored, ${grouped(loads)} loaded`), pool[name]];
    const lines = [place?.quote, ...values].filter(Boolean).map((line) => element("div", "names", line));
    const row = option("group", () => {
      const index = this.machine?.steps.findIndex((step) => step.offset === offset);
      if (index >= 0) this.pick(index);
      if (place) this.onLine(place.path, place.line);
      markPicked(this.sites, row);
      reveal(this.sites, row);
    }, ...heading, ...lines);
    return row;
  }

  choose(index) {
    this.pick(index);
    const { place } = this.machine.steps[this.picked];
    if (place) this.onLine(place.path, place.line);
  }

  // Goes to the highest instruction of the first of these source lines that has any, unless it is on that line already.
  follow(lines) {
    if (!this.machine) return;
    const { steps, hasLines } = this.machine;
    const line = lines.find((line) => steps.some((step) => isOnLine(step, line)));
    if (!line) {
      this.picked = undefined;
      const lack = lines.length > 0 ? "No machine instruction has the chosen line." : "The chosen instruction has no source line to follow.";
      this.say(hasLines ? lack : "Without source lines, this chart cannot follow the code below.");
      this.draw();
    } else if (this.picked === undefined || !isOnLine(steps[this.picked], line)) {
      const heights = steps.map((step) => (isOnLine(step, line) ? step.units : -1));
      this.pick(heights.indexOf(heights.reduce((a, b) => Math.max(a, b))));
    }
  }

  pick(index) {
    const { steps } = this.machine;
    this.picked = clamp(index, 0, steps.length - 1);
    const { offset, units, stores, loads, place } = steps[this.picked];
    const facts = [
      `${counted(units, "register")} live at 0x${offset.toString(16)}`,
      stores > 0 && `which spills ${counted(stores, "byte")}`,
      loads > 0 && `which reloads ${counted(loads, "byte")}`,
      place?.name,
    ];
    const caption = facts.filter(Boolean).join(", ");
    this.say(caption, element("br", ""), place?.quote ?? "");
    Object.assign(this.canvas, { ariaValueMax: steps.length, ariaValueNow: this.picked + 1, ariaValueText: caption });
    markPicked(this.sites, undefined);
    this.draw();
  }

  say(...parts) {
    this.box.querySelector(".note").replaceChildren(...parts);
  }

  draw() {
    if (this.machine) drawPressure(this.canvas, this.machine, this.picked, this.most, "register");
  }
}
