// What `compile` did to a kernel: its overlay, the candidates, the winner, and the values that it moved.

function doneSummary() {
  const sentences = [];
  if (overlays.size > 0) {
    const overlaid = [...overlays.values()].filter((overlay) => overlay.saved > 0).length;
    sentences.push(overlaid > 0 ? `Overlaid the shared arrays of ${counted(overlaid, "kernel")}.` : "Overlay saved no bytes.");
  }
  if (outcomes.size > 0) {
    const changed = [...outcomes.values()].filter((outcome) => outcome.changed).length;
    sentences.push(`Changed ${changed} of ${counted(outcomes.size, "kernel")} with a goal.`);
  }
  return sentences.join(" ") || "No kernel had a goal, so no value moved. `--max-regs` or `--no-spills` sets one.";
}

function chosenBuild({ key }) {
  const outcome = outcomes.get(key);
  const [overlay, candidate] = [overlays.get(key)?.saved > 0 && "overlay", outcome?.candidates[outcome.winner]?.[0]];
  return [overlay, (!overlay || outcome?.changed) && candidate].filter(Boolean).join(", ") || "-";
}

// `choose` is called with a function's symbol and, for each build, the names of the values to show in it.
function showDone(symbol, choose) {
  const outcome = outcomes.get(symbol);
  const remarks = [...(overlays.get(symbol)?.remarks ?? []), ...(outcome ? [outcome.headline, ...outcome.remarks] : [])];
  byId("remarks").replaceChildren(...remarks.map((line) => sentence("li", line)));
  byId("done").hidden = !outcome;
  if (!outcome) return;

  const rows = outcome.candidates.map((cells) => labelledRow(done.header, cells));
  const winner = rows[outcome.winner];
  winner?.classList.add("winner");
  winner?.firstChild.append(element("small", "", outcome.winner > 0 ? "chosen" : "kept"));
  const candidates = byId("candidates");
  candidates.hidden = rows.length === 0;
  candidates.querySelector("thead").replaceChildren(tableRow("th", done.header));
  candidates.querySelector("tbody").replaceChildren(...rows);

  const list = byId("moved").querySelector(".scroll");
  byId("moved").hidden = outcome.moved.length === 0;
  list.replaceChildren(...movedGroups(outcome.moved).map((group) => {
    const row = option("group", () => {
      markPicked(list, row);
      reveal(list, row);
      choose(group[0].function, builds.map((_, side) => new Set(group.map((moved) => moved.names[side]))));
    }, ...describeMoved(group, symbol));
    return row;
  }));
  list.scrollTop = 0;
  markPicked(list, undefined);
  fitTable(candidates.querySelector(".scroll"));
}

// Returns the values that have their function, their line and their fate in common, the largest group first.
function movedGroups(values) {
  const groups = new Map();
  for (const moved of values) {
    const key = JSON.stringify([moved.function, moved.line, (moved.hoisted || !moved.line) && moved.operation, moved.loads > 0, moved.recomputed]);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(moved);
  }
  return [...groups.values()].sort((a, b) => b.length - a.length);
}

function describeMoved(group, kernel) {
  const [first] = group;
  const total = (key) => group.reduce((sum, moved) => sum + moved[key], 0);
  const fates = [];
  if (first.loads > 0) fates.push(`in shared memory, with ${counted(total("stores"), "store")} and ${counted(total("loads"), "load")}`);
  if (first.recomputed) fates.push("recomputed");

  let origin = first.line ?? `${first.operation ?? "an instruction"} (no source line)`;
  if (first.line && first.hoisted) origin = `${first.operation ?? "values"}, first read at ${first.line}`;
  if (first.function !== kernel) origin += ` in ${versionsOf(first.function).at(-1)?.names.short ?? first.function}`;

  const name = (moved) => valueName({ name: moved.names[0] ?? moved.names[1] ?? moved.register, alias: moved.variable });
  const names = group.slice(0, MOST_NAMES).map(name).join(" ") + (group.length > MOST_NAMES ? " …" : "");
  return [
    element("b", "", group.length),
    origin,
    element("small", "", fates.join(", and ")),
    element("div", "quote", first.quote ?? ""),
    element("div", "names", names),
  ];
}
