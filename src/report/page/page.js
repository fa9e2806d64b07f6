// Puts the parts together. The address holds the chosen function, the filters and the order, so that a link keeps them.

const mainBuild = builds.at(-1);
let keyInSides;
const table = new FunctionTable(mainBuild, choose, saveAddress);
const sides = builds.map((build) => new Side(build, pickLine));

function pickLine(path, line) {
  for (const side of sides) side.pickLine(path, line);
}

// The verdict lies far above the code.
function goToLine(path, line) {
  pickLine(path, line);
  const side = sides.at(-1);
  side.part(side.detail ? "source-box" : "machine-box").scrollIntoView({ block: "nearest" });
}

function choose(found) {
  showFunction(found);
  saveAddress();
}

function showFunction(found) {
  table.mark(found);
  byId("function").hidden = !found;
  if (!found) return;
  showAnswer(mainBuild, found, goToLine);
  showDone(found.key, showMoved);
  showSides(found.key);
}

function showSides(key) {
  keyInSides = key;
  const versions = versionsOf(key);
  const details = versions.map(detailOf).filter(Boolean);
  const machines = versions.map(machineOf).filter(Boolean);
  const scale = {
    registers: Math.max(1, ...machines.map((machine) => machine.steps[machine.peak].units)),
    units: Math.max(1, ...details.map((detail) => detail.steps[detail.peak].units)),
    rows: Math.max(1, ...details.map((detail) => detail.rows)),
  };
  for (const [index, side] of sides.entries()) side.show(versions[index], scale);
}

// A kernel's values may have moved in one of its callees, and then that is the code to show.
function showMoved(symbol, namesBySide) {
  if (symbol !== keyInSides) showSides(symbol);
  for (const [index, side] of sides.entries()) side.selectNamed(namesBySide[index]);
}

function saveAddress() {
  const state = new URLSearchParams(table.state());
  if (table.chosen) state.set("function", table.chosen.key);
  // In a notebook's frame, a bare fragment would be taken to belong to the notebook's address.
  history.replaceState(null, "", `${location.href.split("#")[0]}#${state}`);
}

function loadAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  table.restore(state);
  showFunction(mainBuild.byKey.get(state.get("function")) ?? table.matches[0]);
}

function showHeader({ gpus, ptx_only, functions, stop, caveats }) {
  const ptxOnly = ptx_only.length > 0 && `only PTX for ${[...new Set(ptx_only)].join(", ")}`;
  const facts = [gpus.join(", "), ptxOnly, counted(functions.length, "function"), stop && `after ${stop}`];
  byId("subtitle").textContent = facts.filter(Boolean).join(" · ");
  byId("summary").replaceChildren(...(done ? [doneSummary(), ...done.notes] : []).map((line) => sentence("div", line)));
  // These may concern other functions than the chosen one, so a long list starts folded.
  const notes = byId("caveats");
  Object.assign(notes, { hidden: caveats.length === 0, open: caveats.length <= 2 || functions.length === 1 });
  notes.firstChild.textContent = `${counted(caveats.length, "note")} on the whole page`;
  notes.lastChild.replaceChildren(...caveats.map((caveat) => sentence("li", caveat)));
}

function redraw() {
  fitTable(byId("functions"));
  fitTable(byId("candidates").querySelector(".scroll"));
  for (const side of sides) {
    side.machine.draw();
    side.drawCode();
    side.drawOccupancy();
  }
}

byId("sides").append(...sides.map((side) => side.node));
walkable(byId("moved").querySelector(".scroll"), ".group");
showHeader(mainBuild);
loadAddress();
window.addEventListener("hashchange", loadAddress);
window.addEventListener("resize", redraw);
window.matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
