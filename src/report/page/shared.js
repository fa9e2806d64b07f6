// The layout of a kernel's shared memory, as a bar and a table, and its arrays' addresses against the order of the program.

function sharedParts({ bytes, dynamic, arrays }) {
  const parts = [];
  let end = 0;
  for (const [name, offset, size, fullName] of [...arrays, ["dynamic", bytes, dynamic ?? 0]]) {
    const isPadding = arrays.length > 0;
    if (offset > end) parts.push({ name: isPadding ? "padding" : "static", offset: end, size: offset - end, isPadding });
    if (size > 0) parts.push({ name, offset, size, fullName });
    end = Math.max(end, offset + size);
  }
  return parts;
}

function showShared(box, shared) {
  const parts = sharedParts(shared);
  const remarks = shared.remarks.map((remark) => sentence("div", remark));
  if (parts.length === 0) {
    box.replaceChildren(element("div", "faint", remarks.length > 0 ? "It has no static arrays." : "None."), ...remarks);
    return;
  }

  const bar = element("div", "layout");
  const table = element("table", "", tableRow("th", ["array", "offset", "bytes"]));
  for (const { name, offset, size, fullName, isPadding } of parts) {
    const stretch = element("div", isPadding ? "padding" : "");
    stretch.style.flex = size;
    stretch.title = name;
    bar.append(stretch);

    const row = tableRow("td", [name, offset, size]);
    row.title = fullName ?? name;
    table.append(row);
  }
  box.replaceChildren(bar, table, ...(shared.lifetimes ? [lifetimesFigure(shared.lifetimes)] : []), ...remarks);
}

// Time runs to the right, a phase at a time, and addresses run down. Boxes on one level share their bytes.
function lifetimesFigure({ phases, before, after, arrays }) {
  const percent = (part, whole) => `${(100 * part) / whole}%`;
  const end = arrays.reduce((most, [, offset, size]) => Math.max(most, offset + size), 1);
  const plot = element("div", "lifetimes");
  plot.style.backgroundSize = `${percent(1, phases)} 100%`;
  plot.setAttribute("role", "list");
  for (const [name, offset, size, first, last, stays] of arrays) {
    const box = element("div", stays ? "stays" : "", name);
    box.style.left = percent(first, phases);
    box.style.width = percent(last - first + 1, phases);
    box.style.top = percent(offset, end);
    box.style.height = percent(size, end);
    const lifetime = stays ? `keeps its own bytes: ${stays}` : first < last ? `live in phases ${first} to ${last}` : `live in phase ${first}`;
    box.title = `${name}: bytes ${offset} to ${offset + size - 1}, ${lifetime}`;
    box.setAttribute("role", "listitem");
    box.setAttribute("aria-label", box.title);
    plot.append(box);
  }

  const saving = after < before ? `Overlaid, the arrays take ${after} bytes instead of ${before}.` : "No two arrays can share bytes.";
  const axes = phases > 1 ? `Addresses run down, and the ${phases} phases between barriers to the right.` : "Addresses run down.";
  const caption = element("figcaption", "faint", `${saving} ${axes}`);
  const figure = element("figure", "", plot);
  figure.append(caption);
  return figure;
}
