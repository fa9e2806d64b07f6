"use strict";
// Making elements, and lists that the keyboard can walk. Nothing from the data is ever set as markup.

const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const grouped = (count) => (count < 10000 ? String(count) : count.toLocaleString("en"));
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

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

function tableRow(tag, cells) {
  return element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
}

// Returns a row whose cells know their titles, which they show once the table is stacked.
function labelledRow(titles, cells) {
  const row = tableRow("td", cells);
  for (const [index, cell] of [...row.children].entries()) {
    if (index > 0) cell.dataset.title = titles[index];
    if (cells[index] === "-") cell.className = "unknown";
  }
  return row;
}

// Stacks the table in `box` if a column would be out of sight: each row's cells then wrap, beneath its first.
function fitTable(box) {
  box.classList.remove("stacked");
  box.classList.toggle("stacked", box.scrollWidth > box.clientWidth);
}

// The reports set what a user would type between backticks.
function sentence(tag, text) {
  const parts = text.split(/`([^`]+)`/);
  return element(tag, "", ...parts.map((part, index) => (index % 2 ? element("code", "", part) : part)));
}

function option(className, action, ...children) {
  const node = clickable(element("div", className, ...children), action);
  node.setAttribute("role", "option");
  return node;
}

// Calls `handle` for the keys pressed on `node` itself. A key for which it returns false is left to the browser.
function onKey(node, handle) {
  node.addEventListener("keydown", (event) => {
    if (event.target !== node || event.altKey || event.ctrlKey || event.metaKey) return;
    if (handle(event)) event.preventDefault();
  });
}

// Returns the index to which a key moves in a list, or undefined if it is not such a key.
function indexAfter(key, index, count) {
  const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -count, End: count, Enter: 0 };
  if (count === 0 || !(key in moves)) return undefined;
  return clamp(index + moves[key], 0, count - 1);
}

// Lets the keys do to the rows that match `selector` what a click does.
function walkable(list, selector) {
  onKey(list, ({ key }) => {
    const rows = [...list.querySelectorAll(selector)];
    const picked = rows.findIndex((row) => row.classList.contains("picked"));
    const next = indexAfter(key, picked, rows.length);
    if (next !== undefined) rows[next].click();
    return next !== undefined;
  });
}

let lastRowId = 0;

// Marks `row` as the one that is picked in `list`, for the eye and for a screen reader. There may be no row.
function markPicked(list, row) {
  for (const old of list.querySelectorAll(".picked")) {
    old.classList.remove("picked");
    old.removeAttribute("aria-selected");
  }
  list.removeAttribute("aria-activedescendant");
  if (!row) return;

  row.classList.add("picked");
  row.setAttribute("aria-selected", "true");
  row.id ||= `row-${++lastRowId}`;
  list.setAttribute("aria-activedescendant", row.id);
}

// Scrolls `list`, and never the page, until `row` is in view below a heading of that height.
function reveal(list, row, heading = 0) {
  const top = row.getBoundingClientRect().top - list.getBoundingClientRect().top - list.clientTop;
  if (top < heading || row.offsetHeight > list.clientHeight) list.scrollTop += top - heading;
  else if (top + row.offsetHeight > list.clientHeight) list.scrollTop += top + row.offsetHeight - list.clientHeight;
}
