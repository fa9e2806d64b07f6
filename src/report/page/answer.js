// The top of a function's view: its name, its verdict, its figures, and the advice.

// `showLine` is called with the path and the number of a line that the user chooses.
function showAnswer(build, found, showLine) {
  const { short, signature, symbol } = found.names;
  byId("name").textContent = short + found.distinction;
  byId("signature").hidden = signature === short;
  byId("signature").lastChild.replaceChildren(...[...new Set([signature, symbol])].map((name) => element("p", "", name)));

  // Without any code, there is nothing that a line could lead to.
  const hasCode = Boolean(found.detail ?? found.registers);
  byId("verdict").replaceChildren(...found.verdict.points.map((point) => pointBox(point, hasCode && showLine)));

  const figures = build.header.map((title, column) =>
    !isPlain(found.cells[column]) && element("div", "", element("dt", "", title), element("dd", "", figureOf(found, column))));
  byId("figures").replaceChildren(...figures.filter(Boolean));

  byId("advice").lastChild.replaceChildren(...found.advice.map((number) => sentence("li", pool[number])));
  byId("advice").hidden = found.advice.length === 0;
  byId("entry").lastChild.textContent = found.entry ?? "";
  byId("entry").hidden = !found.entry;
}

function pointBox([severity, ...numbers], showLine) {
  const [statement, packedPlace, cures] = numbers.map((number) => pool[number]);
  const box = element("div", `point ${severity}`, sentence("p", statement));
  const place = ownPlace(packedPlace);
  if (place) {
    const name = showLine ? clickable(element("button", "", place.name), () => showLine(place.path, place.line)) : place.name;
    box.append(element("div", "names", name, " ", element("span", "", place.quote ?? "")));
  }
  if (cures.length > 0) box.append(element("ul", "", ...cures.map((cure) => sentence("li", cure))));
  return box;
}
