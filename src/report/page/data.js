// The page's data, and the questions that are asked of it. A detail is one function's code in one build.

// The values that the rest names by their number.
const pool = JSON.parse(byId("pool").textContent);
const builds = JSON.parse(byId("data").textContent);
// What `compile` did. The page of an analysis has null.
const done = JSON.parse(byId("done-data").textContent);
const outcomes = new Map(Object.entries(done?.kernels ?? {}));
const overlays = new Map(Object.entries(done?.overlays ?? {}));

const originalsOfCopies = new Map();
for (const outcome of outcomes.values()) {
  for (const [original, copy] of Object.entries(outcome.copies)) originalsOfCopies.set(copy, original);
}
for (const build of builds) {
  build.functions = build.functions.map(unpackFunction);
  build.byKey = new Map(build.functions.map((found) => [found.key, found]));
  build.gpus = [...new Set(build.functions.map((found) => found.gpu))].filter(Boolean).sort(naturally);
}

// A function's key is its symbol, with whatever tells it from other functions that have the symbol.
function unpackFunction(numbers) {
  const [names, distinction, gpu, cells, verdict, advice, entry, occupancy, shared, sites, gaps, registers, detail] = numbers.map((number) => pool[number]);
  const key = names.symbol + names.label + distinction;
  return { key, names, distinction, gpu, cells, verdict, advice, entry, occupancy, shared, sites, gaps, registers, detail };
}

// Returns the function in each build, or undefined where it is missing. A kernel's copy of a callee was that callee.
function versionsOf(key) {
  return builds.map((build) => build.byKey.get(key) ?? build.byKey.get(originalsOfCopies.get(key)));
}

function detailOf(found) {
  if (!found?.detail) return undefined;
  found.unpacked ??= unpack(found.detail);
  return found.unpacked;
}

function unpack({ language, peak, files, ...packed }) {
  const frames = packed.frames.map(([file, line, inside]) => ({ file: files[file], line, inside }));
  const places = packed.places.map(([name, chain]) => ({ name, frames: chain.map((number) => frames[number]) }));
  const steps = packed.steps.map(([text, units, side, depth, place, label], index) =>
    ({ text, units, point: 2 * index + side, depth, label, place: places[place] }));
  const values = packed.values.map(([name, units, bits, ranges, alias, defs, uses]) =>
    ({ name, units, bits, ranges, alias, defs, uses }));

  for (const file of files) file.linesWithCode = new Set();
  for (const frame of frames) frame.file.linesWithCode.add(frame.line);
  return { language, peak, files, steps, values, hasLines: places.length > 0, rows: packRows(values) };
}

// Gives each value the first row of the chart that is free, and returns the number of rows.
function packRows(values) {
  const busyUntil = [];
  for (const value of values.sort((a, b) => a.ranges[0] - b.ranges[0])) {
    const free = busyUntil.findIndex((end) => end < value.ranges[0]);
    value.row = free < 0 ? busyUntil.length : free;
    busyUntil[value.row] = value.ranges.at(-1);
  }
  return busyUntil.length;
}

// A value's ranges are a flat list of starts and ends.
function isLiveWithin({ ranges }, first, last) {
  return ranges.some((start, at) => at % 2 === 0 && start <= last && first < ranges[at + 1]);
}

function liveAt(detail, index) {
  const point = detail.steps[index].point;
  return detail.values.filter((value) => isLiveWithin(value, point, point));
}

// Returns the definition to show at an instruction: as in the text, the nearest above that has a source line.
function definitionOf(detail, value, index) {
  const nearest = [...value.defs.filter((def) => def <= index).reverse(), ...value.defs.filter((def) => def > index)];
  return nearest.find((def) => detail.steps[def].place) ?? nearest[0];
}

// Returns the innermost frame in the function's own file, so that a library's header does not hide the user's line.
function ownFrame(place) {
  return place?.frames.find((frame) => frame.file === place.frames.at(-1).file);
}

function frameOnLine(step, file, line) {
  return step.place?.frames.find((frame) => frame.file === file && frame.line === line);
}

// Returns the instruction with the most pressure among those of a line and of the calls inlined at it, or -1.
function highestOnLine({ steps }, file, line) {
  let best = -1;
  for (const [index, step] of steps.entries()) {
    if (frameOnLine(step, file, line) && (best < 0 || step.units > steps[best].units)) best = index;
  }
  return best;
}

const lineName = (frame) => `${frame.file.name}:${frame.line}`;
const valueName = ({ name, alias }) => (alias ? `${name}=${alias}` : name);

// Returns the values that are live at an instruction by the place that defines them, heaviest first.
function liveGroups(detail, index) {
  const groups = new Map();
  for (const value of liveAt(detail, index)) {
    const definition = definitionOf(detail, value, index);
    const step = detail.steps[definition];
    const operation = step?.text.split(" = ").pop().split(" ").find((word) => /^[a-z]/i.test(word));
    // A parameter or a hoisted load has no line of its own.
    const reader = ownFrame(value.uses.map((use) => detail.steps[use].place).find(Boolean));
    const key = step?.place?.name ?? (operation ?? "live on entry") + (reader ? `, first read at ${lineName(reader)}` : "");
    if (!groups.has(key)) groups.set(key, { key, place: step?.place, definition, units: 0, values: [] });
    groups.get(key).units += value.units;
    groups.get(key).values.push(value);
  }
  return [...groups.values()].sort((a, b) => b.units - a.units);
}

function describeValue(detail, value, index) {
  const at = (step) => {
    const frame = ownFrame(detail.steps[step].place);
    return `instruction ${step + 1}` + (frame ? ` (${lineName(frame)})` : "");
  };
  const definition = definitionOf(detail, value, index);
  const born = definition === undefined ? "live on entry" : `written at ${at(definition)}`;
  const reads = value.uses.length ? `read ${counted(value.uses.length, "time")}, last at ${at(value.uses.at(-1))}` : "never read";
  return `${valueName(value)}: ${counted(value.bits, "bit")}, ${born}, ${reads}`;
}
