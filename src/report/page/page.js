// The page's state and its text. Nothing from the data is ever set as markup.

const ROW = 18, MOST_NAMES = 64;
const byId = (id) => document.getElementById(id);
const builds = JSON.parse(byId("data").textContent);
let build, current, detail, picked;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function clickable(node, action) {
  node.addEventListener("click", action);
  return node;
}

function unpacked(found) {
  if (!found.detail || found.unpacked) return found.unpacked;
  const steps = found.detail.steps.map(([text, units, side, depth, place, label], index) =>
    ({ text, units, point: 2 * index + side, depth, label, place: found.detail.places[place] }));
  const values = found.detail.values.map(([name, units, bits, definition, ranges, alias]) =>
    ({ name, units, bits, definition, ranges, alias }));
  const busyUntil = [];
  for (const value of values.sort((a, b) => a.ranges[0] - b.ranges[0])) {
    const free = busyUntil.findIndex((end) => end < value.ranges[0]);
    value.row = free < 0 ? busyUntil.length : free;
    busyUntil[value.row] = value.ranges[value.ranges.length - 1];
  }
  return (found.unpacked = { ...found.detail, steps, values, rows: busyUntil.length });
}

function showBuild(next) {
  build = next;
  const shown = build.functions.length < build.all ? `the ${build.functions.length} worst of ` : "";
  const count = `${shown}${build.all} function${build.all === 1 ? "" : "s"}`;
  byId("subtitle").textContent = [build.gpu, count, build.stop && "after " + build.stop].filter(Boolean).join(" · ");
  byId("caveats").replaceChildren(...build.caveats.map((caveat) => element("div", "", caveat)));
  byId("builds").replaceChildren(...builds.filter(() => builds.length > 1).map((each) => {
    const button = clickable(element("button", "", each.name), () => showBuild(each));
    button.setAttribute("aria-pressed", each === build);
    return button;
  }));
  const rows = build.functions.map((found) => {
    found.row = element("tr", "", ...found.cells.map((cell) => element("td", "", cell)));
    found.row.title = found.name;
    return clickable(found.row, () => showFunction(found));
  });
  const header = element("tr", "", ...["function", ...build.header].map((cell) => element("th", "", cell)));
  byId("functions").firstChild.replaceChildren(header, ...rows);
  const first = build.functions.find((found) => found.symbol === current?.symbol) ?? build.functions[0];
  if (first) showFunction(first);
  else for (const id of ["detail", "occupancy-box", "shared-box"]) byId(id).hidden = true;
}

function showFunction(found) {
  current?.row.classList.remove("picked");
  current = found;
  detail = unpacked(found);
  found.row.classList.add("picked");
  byId("name").textContent = found.name;
  const notes = [...(found.advice ?? []), ...(detail ? [] : ["This page has no room for its code; --function makes one that does."])];
  byId("advice").replaceChildren(...notes.map((line) => element("li", "", line)));
  byId("detail").hidden = !detail;
  byId("occupancy-box").hidden = !found.occupancy;
  byId("shared-box").hidden = !found.shared;
  if (found.shared) showShared(found.shared);
  if (detail) {
    byId("code-title").textContent = detail.language + ", with the live units";
    byId("rows").style.height = detail.steps.length * ROW + "px";
    pick(detail.peak);
  }
  draw();
}

function liveAt(index) {
  const point = detail.steps[index].point;
  const covers = (ranges) => ranges.some((start, at) => at % 2 === 0 && start <= point && point < ranges[at + 1]);
  return detail.values.filter((value) => covers(value.ranges));
}

function draw() {
  if (current?.occupancy) {
    byId("occupancy-title").textContent = `Occupancy: ${current.occupancy.unit} against physical registers`;
    drawOccupancy(byId("occupancy"), current.occupancy);
  }
  if (!detail) return;
  const otherBuild = builds.find((each) => each !== build);
  const twin = otherBuild?.functions.find((found) => found.symbol === current.symbol && found.detail);
  const other = twin && { name: otherBuild.name, detail: unpacked(twin) };
  const most = Math.max(...[detail, other?.detail].filter(Boolean).map((each) => each.steps[each.peak].units));
  drawPressure(byId("pressure"), detail, picked, most, other);
  drawRanges(byId("ranges"), detail, picked, liveAt(picked));
}

function pick(index, keepScroll) {
  picked = Math.min(detail.steps.length - 1, Math.max(0, index));
  if (!keepScroll) byId("code").scrollTop = (picked + 0.5) * ROW - byId("code").clientHeight / 2;
  showCode();
  showSource(detail.steps[picked].place);
  showLive();
  draw();
}

// Only the rows in view exist.
function showCode() {
  if (!detail) return;
  const first = Math.max(0, Math.floor(byId("code").scrollTop / ROW) - 10);
  byId("rows").replaceChildren(...detail.steps.slice(first, first + 45).map((step, offset) => {
    const index = first + offset, isPeak = step.units === detail.steps[detail.peak].units;
    const label = element("i", "", step.label ? step.label + ": " : "");
    const row = element("div", index === picked ? "row picked" : "row", element("b", isPeak ? "peak" : "", step.units), label, step.text);
    row.style.top = index * ROW + "px";
    return clickable(row, () => pick(index, true));
  }));
}

function showSource(place) {
  const pane = byId("source"), file = detail.files[place?.[1]], lines = Object.entries(file?.lines ?? {});
  byId("source-title").textContent = byId("source-title").title = place?.[0] ?? "Source";
  if (lines.length === 0) {
    const why = place ? "The file was not at hand." : detail.places.length ? "This instruction has no source line."
      : "The module has no source lines. Compile with -gline-tables-only to see them here.";
    return pane.replaceChildren(element("div", "faint", why));
  }
  const highestOn = (line) => detail.steps.reduce((best, step, index) =>
    step.place?.[1] === place[1] && step.place[2] === line && !(detail.steps[best]?.units >= step.units) ? index : best, null);
  pane.replaceChildren(...lines.map(([line, text]) => {
    const row = element("div", +line === place[2] ? "row picked" : "row", element("b", "", line), text);
    return clickable(row, () => highestOn(+line) !== null && pick(highestOn(+line)));
  }));
  pane.scrollTop = lines.findIndex(([line]) => +line === place[2]) * ROW - pane.clientHeight / 2;
}

function showLive() {
  const groups = new Map();
  for (const value of liveAt(picked)) {
    const step = detail.steps[value.definition];
    const operation = step?.text.split(" = ").pop().split(" ").find((word) => /^[a-z]/i.test(word));
    const key = step?.place?.[0] ?? operation ?? "live on entry";
    if (!groups.has(key)) groups.set(key, { key, units: 0, values: [], step });
    groups.get(key).units += value.units;
    groups.get(key).values.push(value);
  }
  byId("live-title").textContent = `${detail.steps[picked].units} units live at instruction ${picked + 1}`;
  byId("live").replaceChildren(...[...groups.values()].sort((a, b) => b.units - a.units).map((group) => {
    const names = group.values.slice(0, MOST_NAMES).map((value) => (value.alias ? `${value.name}=${value.alias}` : value.name));
    const list = element("div", "names", names.join(" ") + (group.values.length > MOST_NAMES ? " …" : ""));
    return clickable(element("div", "group", element("b", "", group.units), group.key, list), () => showSource(group.step?.place));
  }));
}

function showShared({ bytes, dynamic, arrays }) {
  const parts = [];
  let end = 0;
  for (const [name, offset, size] of [...arrays, ["dynamic", bytes, dynamic ?? 0]]) {
    if (offset > end) parts.push([arrays.length ? "padding" : "static", end, offset - end, arrays.length ? "padding" : ""]);
    if (size > 0) parts.push([name, offset, size, ""]);
    end = offset + size;
  }
  if (parts.length === 0) return byId("shared").replaceChildren(element("span", "faint", "None."));
  const bar = element("div", "layout", ...parts.map(([name, , size, kind]) => {
    const part = element("div", kind);
    part.style.flex = size;
    part.title = name;
    return part;
  }));
  const row = (tag, cells) => element("tr", "", ...cells.slice(0, 3).map((cell) => element(tag, "", cell)));
  byId("shared").replaceChildren(bar, element("table", "", row("th", ["array", "offset", "bytes"]), ...parts.map((part) => row("td", part))));
}

for (const canvas of [byId("pressure"), byId("ranges")]) {
  canvas.addEventListener("click", (event) =>
    pick(stepAt(canvas, event.clientX - canvas.getBoundingClientRect().left, detail.steps.length)));
}
document.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && detail && !event.altKey) pick(picked + move * (event.shiftKey ? 20 : 1));
});
byId("code").addEventListener("scroll", showCode);
window.addEventListener("resize", draw);
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
showBuild(builds[builds.length - 1]);
