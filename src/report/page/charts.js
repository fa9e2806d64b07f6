// The three charts. They know nothing of the page around them.

const LEFT = 40, RIGHT = 8;

function surface(canvas) {
  const scale = window.devicePixelRatio || 1, width = canvas.clientWidth, height = canvas.clientHeight;
  canvas.width = width * scale;
  canvas.height = height * scale;
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  const ink = (name, alpha = 1) => {
    pen.fillStyle = pen.strokeStyle = style.getPropertyValue("--" + name);
    pen.globalAlpha = alpha;
  };
  // A label is moved as far as it must be to stay on the chart.
  const label = (text, x, y, align) => {
    const length = pen.measureText(text).width, start = x - length * { left: 0, center: 0.5, right: 1 }[align];
    pen.fillText(text, Math.max(0, Math.min(start, width - length)), y);
  };
  return { pen, ink, label, width, height, span: width - LEFT - RIGHT };
}

// Draws the grid, and returns the function from a value to its height.
function axis({ pen, ink, label, span }, most, top, bottom) {
  const tick = 2 ** Math.max(0, Math.ceil(Math.log2(most / 5)));
  const y = (value) => bottom - (value / Math.max(most, 1)) * (bottom - top);
  for (let value = 0; value <= most; value += tick) {
    ink("line");
    pen.fillRect(LEFT, Math.round(y(value)), span, 1);
    ink("faint");
    label(value, LEFT - 6, y(value) + 4, "right");
  }
  return y;
}

function stepAt(canvas, offsetX, count) {
  const share = (offsetX - LEFT) / (canvas.clientWidth - LEFT - RIGHT);
  return clamp(Math.floor(share * count), 0, count - 1);
}

// Returns the instruction to which a key moves along a chart, or undefined if it is not such a key.
function stepAfter({ key, shiftKey }, picked) {
  const stride = shiftKey ? 20 : 1;
  return { ArrowLeft: picked - stride, ArrowRight: picked + stride, Home: 0, End: Infinity }[key];
}

// A pixel can stand for many instructions; it shows the highest, so that no peak is lost.
function columns(steps, span, read) {
  const count = Math.max(1, Math.min(steps.length, Math.floor(span))), highest = new Array(count).fill(0);
  steps.forEach((step, index) => {
    const column = Math.floor((index * count) / steps.length);
    highest[column] = Math.max(highest[column], read(step));
  });
  return highest;
}

// Draws the virtual code or the machine code. Only the steps of the latter have `stores` and `loads`.
// Nothing may be `picked`.
function drawPressure(canvas, detail, picked, most, unit) {
  const chart = surface(canvas), { pen, ink, label, span, width } = chart, top = 16, bottom = chart.height - 18;
  const steps = detail.steps, x = (index) => LEFT + ((index + 0.5) / steps.length) * span;
  const outline = (heights, y) => {
    pen.beginPath();
    pen.moveTo(LEFT, bottom);
    heights.forEach((height, column) => {
      pen.lineTo(LEFT + (column * span) / heights.length, y(height));
      pen.lineTo(LEFT + ((column + 1) * span) / heights.length, y(height));
    });
    pen.lineTo(LEFT + span, bottom);
  };
  const depths = columns(steps, span, (step) => step.depth);
  for (let level = 1; level <= Math.min(6, Math.max(...depths)); level++) {
    ink("faint", 0.14);
    outline(depths, (depth) => (depth >= level ? top : bottom));
    pen.fill();
  }
  const y = axis(chart, most, top, bottom);
  outline(columns(steps, span, (step) => step.units), y);
  ink("blue", 0.3);
  pen.fill();
  ink("blue");
  pen.stroke();
  ink("ink");
  for (const [index, { stores, loads }] of steps.entries()) {
    if (stores > 0) pen.fillRect(x(index) - 0.5, bottom - 22, 1, 10);
    if (loads > 0) pen.fillRect(x(index) - 0.5, bottom - 10, 1, 10);
  }
  ink("faint");
  label("instruction 1", LEFT, chart.height - 3, "left");
  label(steps.length, width - RIGHT, chart.height - 3, "right");
  if (picked === undefined) return;
  ink("orange");
  pen.fillRect(x(picked) - 1, 0, 2, bottom);
  const text = counted(steps[picked].units, unit) + (picked === detail.peak ? ": the peak" : "");
  const side = x(picked) > width / 2 ? -1 : 1;
  label(text, x(picked) + 6 * side, 11, side < 0 ? "right" : "left");
}

const rangeHeight = (canvas, detail) => Math.min(8, canvas.clientHeight / Math.max(1, detail.rows));

// Returns the value whose bar is nearest to a position on the chart, if any is within a few pixels.
function valueAt(canvas, detail, offsetX, offsetY) {
  const REACH = 4, points = 2 * detail.steps.length, height = rangeHeight(canvas, detail);
  const within = (pixels) => [offsetX - pixels, offsetX + pixels].map((x) => stepAt(canvas, x, points));
  const [under, near] = [within(0), within(REACH)];

  let nearest, least = REACH + height / 2;
  for (const value of detail.values) {
    const above = Math.abs((value.row + 0.5) * height - offsetY);
    if (above >= least || !isLiveWithin(value, ...near)) continue;
    const distance = above + (isLiveWithin(value, ...under) ? 0 : height / 2);
    if (distance < least) [nearest, least] = [value, distance];
  }
  return nearest;
}

function drawRanges(canvas, detail, picked, selected) {
  const { pen, ink, span, height } = surface(canvas), points = 2 * detail.steps.length;
  const row = rangeHeight(canvas, detail);
  const draw = (values, thickness) => {
    for (const { ranges, row: number } of values) {
      for (let at = 0; at < ranges.length; at += 2) {
        const [start, end] = [ranges[at], ranges[at + 1]].map((point) => LEFT + (point / points) * span);
        pen.fillRect(start, number * row, Math.max(end - start - 1, 1), thickness);
      }
    }
  };
  const thickness = Math.max(row > 2.5 ? row - 1 : row, 1);
  ink("blue", 0.6);
  draw(detail.values, thickness);
  ink("orange", 0.85);
  draw(liveAt(detail, picked), thickness);
  pen.fillRect(LEFT + ((picked + 0.5) / detail.steps.length) * span - 1, 0, 2, height);
  ink("ink");
  draw(selected, Math.max(thickness, 2));
}

function drawOccupancy(canvas, { curve, registers, estimated }) {
  const chart = surface(canvas), { pen, ink, label, span } = chart, bottom = chart.height - 18;
  const x = (count) => LEFT + (count / curve.length) * span, y = axis(chart, Math.max(...curve), 18, bottom);
  for (let count = 0; count < curve.length; count += curve.length > 256 ? 64 : 32) label(count, x(count), chart.height - 3, "center");
  ink("blue");
  pen.lineWidth = 2;
  pen.beginPath();
  curve.forEach((resident, index) => [index, index + 1].forEach((count) => pen.lineTo(x(count), y(resident))));
  pen.stroke();
  const here = Math.max(1, Math.min(registers, curve.length)), side = here > 0.75 * curve.length ? -1 : 1;
  ink("orange");
  pen.beginPath();
  pen.arc(x(here), y(curve[here - 1]), 4, 0, 7);
  pen.fill();
  label(`${curve[here - 1]} at ${estimated ? "about " : ""}${registers}`, x(here) + 7 * side, y(curve[here - 1]) - 6, side < 0 ? "right" : "left");
}
