// What ptxas made of one function: the live physical registers along its machine code, and its spills.

function machineOf(found) {
  if (!found?.machine) return undefined;
  found.unpackedMachine ??= unpackMachine(found.machine);
  return found.unpackedMachine;
}

function unpackMachine({ peak, ...packed }) {
  const places = packed.places.map(([name, path, line, quote]) => ({ name, path, line, quote }));
  const steps = packed.steps.map(([offset, units, depth, stores, loads, place]) =>
    ({ offset, units, depth, stores, loads, place: places[place] }));
  const sites = packed.sites.map(([name, stores, loads, values, offset, place]) =>
    ({ name, stores, loads, values, offset, place: places[place] }));
  return { peak, steps, sites };
}

class MachinePane {
  // `onLine` is told of the source line of what the user picks, so that the virtual view can follow.
  constructor(box, onLine) {
    Object.assign(this, { box, onLine });
    this.canvas = box.querySelector(".physical");
    this.sites = box.querySelector(".spills");
    clickable(this.canvas, (event) => this.choose(stepAt(this.canvas, event.offsetX, this.machine.steps.length)));
    onKey(this.canvas, (event) => {
      const index = stepAfter(event, this.picked);
      if (index !== undefined) this.choose(index);
      return index !== undefined;
    });
    walkable(this.sites, ".group");
  }

  // The chart goes up to `most` registers.
  show(machine, most) {
    Object.assign(this, { machine, most });
    this.box.hidden = !machine;
    if (!machine) return;

    this.canvas.hidden = machine.steps.length === 0;
    this.sites.hidden = machine.sites.length === 0;
    this.sites.replaceChildren(...machine.sites.map((site) => this.siteRow(site)));
    if (machine.steps.length > 0) this.pick(machine.peak);
    else this.say("The live registers need nvdisasm.");
  }

  siteRow(site) {
    const heading = [element("b", "", `${site.stores} bytes stored, ${site.loads} loaded`), site.name];
    const lines = [site.place?.quote, ...site.values].filter(Boolean).map((line) => element("div", "names", line));
    const chooseSite = () => {
      const index = this.machine.steps.findIndex((step) => step.offset === site.offset);
      if (index >= 0) this.pick(index);
      markPicked(this.sites, row);
      reveal(this.sites, row);
      if (site.place) this.onLine(site.place.path, site.place.line);
    };
    const row = option("group", chooseSite, ...heading, ...lines);
    return row;
  }

  choose(index) {
    this.pick(index);
    const { place } = this.machine.steps[this.picked];
    if (place) this.onLine(place.path, place.line);
  }

  pick(index) {
    const { steps } = this.machine;
    this.picked = clamp(index, 0, steps.length - 1);
    const { offset, units, stores, loads, place } = steps[this.picked];
    const facts = [
      `${counted(units, "register")} live at 0x${offset.toString(16)}`,
      stores > 0 && `which spills ${stores} bytes`,
      loads > 0 && `which reloads ${loads} bytes`,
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
    if (this.machine?.steps.length > 0) drawPressure(this.canvas, this.machine, this.picked, this.most, "register");
  }
}
