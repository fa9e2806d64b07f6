// The top of a function's view: its name, its figures, and the advice.

function showAnswer(build, found) {
  const { short, signature, symbol } = found.names;
  byId("name").textContent = short + found.distinction;
  byId("signature").hidden = signature === short;
  byId("signature").lastChild.replaceChildren(...[...new Set([signature, symbol])].map((name) => element("p", "", name)));

  const figures = build.header.map((title, column) =>
    !isPlain(found.cells[column]) && element("div", "", element("dt", "", title), element("dd", "", figureOf(found, column))));
  byId("figures").replaceChildren(...figures.filter(Boolean));

  byId("advice").lastChild.replaceChildren(...found.advice.map((number) => sentence("li", pool[number])));
  byId("advice").hidden = found.advice.length === 0;
  byId("entry").lastChild.textContent = found.entry ?? "";
  byId("entry").hidden = !found.entry;
}
