// Puts the parts together. The address holds the chosen function and the order, so that a reload or a link keeps them.

let chosen, symbolInSides;
const table = new FunctionTable(byId("functions"), choose, saveAddress);
const sides = builds.map((build) => new Side(build, pickLine));

function pickLine(path, line) {
  for (const side of sides) side.pickLine(path, line);
}

function choose(symbol) {
  showFunction(symbol);
  saveAddress();
}

function showFunction(symbol) {
  chosen = symbol;
  const found = versionsOf(symbol).at(-1);
  table.mark(symbol);
  byId("name").textContent = found.cells[0];
  byId("signature").hidden = found.signature === found.cells[0];
  const spellings = new Set([found.signature, found.symbol]);
  byId("signature").lastChild.replaceChildren(...[...spellings].map((name) => element("p", "", name)));
  byId("advice").lastChild.replaceChildren(...(found.advice ?? []).map((line) => sentence("li", line)));
  byId("advice").hidden = !found.advice;
  byId("entry").lastChild.textContent = found.entry ?? "";
  byId("entry").hidden = !found.entry;
  showDone(symbol, showMoved);
  showSides(symbol);
}

function showSides(symbol) {
  symbolInSides = symbol;
  const versions = versionsOf(symbol);
  const details = versions.map(detailOf).filter(Boolean);
  const machines = versions.map(machineOf).filter((machine) => machine?.steps.length > 0);
  const scale = {
    registers: Math.max(1, ...machines.map((machine) => machine.steps[machine.peak].units)),
    units: Math.max(1, ...details.map((detail) => detail.steps[detail.peak].units)),
    rows: Math.max(1, ...details.map((detail) => detail.rows)),
  };
  for (const [index, side] of sides.entries()) side.show(versions[index], scale);
}

// A kernel's values may have moved in one of its callees, and then that is the code to show.
function showMoved(symbol, namesBySide) {
  if (symbol !== symbolInSides) showSides(symbol);
  for (const [index, side] of sides.entries()) side.selectNamed(namesBySide[index]);
}

function saveAddress() {
  const state = new URLSearchParams({ function: chosen });
  if (table.order) state.set(table.order.descending ? "descending" : "ascending", table.order.title);
  history.replaceState(null, "", `#${state}`);
}

function loadAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  table.sort({ title: state.get("descending") ?? state.get("ascending"), descending: state.has("descending") });
  const build = builds.at(-1);
  const found = build.bySymbol.get(state.get("function")) ?? build.functions[0];
  if (found) showFunction(found.symbol);
  byId("function").hidden = !found;
}

function showHeader(build) {
  const shown = build.functions.length < build.all ? `the ${build.functions.length} worst of ` : "";
  const facts = [build.gpu, shown + counted(build.all, "function"), build.stop && `after ${build.stop}`];
  byId("subtitle").textContent = facts.filter(Boolean).join(" · ");
  byId("summary").replaceChildren(...(done ? [doneSummary(), ...done.notes] : []).map((line) => sentence("div", line)));
  byId("caveats").replaceChildren(...build.caveats.map((caveat) => sentence("div", caveat)));
}

function redraw() {
  for (const side of sides) {
    side.machine.draw();
    side.drawCode();
    side.drawOccupancy();
  }
}

byId("sides").append(...sides.map((side) => side.node));
walkable(byId("moved").querySelector(".scroll"), ".group");
showHeader(builds.at(-1));
loadAddress();
window.addEventListener("hashchange", loadAddress);
window.addEventListener("resize", redraw);
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
