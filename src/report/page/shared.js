// The layout of a kernel's shared memory, as a bar and a table.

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
  if (parts.length === 0) {
    box.replaceChildren(element("span", "faint", "None."));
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
  box.replaceChildren(bar, table);
}
