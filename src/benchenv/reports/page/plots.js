"use strict";

// A plot is a table. Each line has its name, a small SVG and its figure, so names are only ever text.
const FIRST_LINES = 30;
const WIDTH = 1000; // of each SVG, which the browser stretches to fit
const HEIGHT = 22;
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#777"];

// Each mark is the class of an SVG path, and its outline. `x` gives the place of a value.
const across = (from, to) => `M${from} ${HEIGHT / 2}H${to}`;
const upright = (at, height) => `M${at} ${(HEIGHT - height) / 2}v${height}`;
const rectangle = (from, to, height) => `${upright(from, height)}H${to}v${-height}z`;
const dot = (at) => `M${at} ${HEIGHT / 2}h0.01`;
const band = (line) => [1 / (1 + line.threshold), 1 + line.threshold];

function interval(line, x) {
  const [low, high] = [x(line.low), x(line.high)];
  return { whiskers: across(low, high) + upright(low, 6) + upright(high, 6), point: dot(x(line.x)) };
}

// Undoes `_dots` of plots.py.
function dotsOf([low, high, ...gaps]) {
  const step = (high - low) / (gaps.reduce((a, b) => a + b, 0) || 1);
  let value = low;
  return [low, ...gaps.map((gap) => (value += gap * step))];
}

const PLOTS = {
  forest: {
    values: (line) => [line.x, line.low, line.high, ...band(line)],
    marks: (line, x) => ({ band: rectangle(...band(line).map(x), HEIGHT), ...interval(line, x) }),
  },
  speedups: { isByCase: true, values: (line) => [line.x, line.low, line.high], marks: interval },
  distributions: {
    isByCase: true,
    values: (line) => [...line.box, ...dotsOf(line.rounds)],
    marks(line, x) {
      const [low, first, median, third, high] = line.box.map(x);
      return {
        whiskers: across(low, first) + across(third, high) + upright(low, 6) + upright(high, 6),
        box: rectangle(first, third, 14) + upright(median, 14),
        rounds: dotsOf(line.rounds).map(x).map(dot).join(""),
      };
    },
  },
};

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function addSvg(parent, tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return parent.appendChild(made);
}

// Cases of one family differ at their ends.
function shortened(text, most) {
  const signs = [...text];
  const head = Math.floor(most / 4);
  return signs.length <= most ? text : `${signs.slice(0, head).join("")}…${signs.slice(head - most).join("")}`;
}

// The ends of an axis are logarithms, so that half and double lie equally far from 1.
function endsOf(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const low = logs.reduce((a, b) => Math.min(a, b), -0.005);
  const high = logs.reduce((a, b) => Math.max(a, b), 0.005);
  return [low - (high - low) / 25, high + (high - low) / 25];
}

// Round values between the ends, with at most `most` steps from one end to the other.
function ticksOf([low, high], most) {
  const gap = (high - low) / most;
  const multiples = (step, from, to) =>
    Array.from({ length: Math.floor(to / step) - Math.floor(from / step) + 1 }, (_, n) => (Math.floor(from / step) + n) * step);
  const roundOnes = (from, to) => multiples(1, from, to).flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  let ticks;
  if (gap > 0.3) {
    ticks = multiples(Math.ceil(gap), low, high).map((power) => 10 ** power);
  } else if (high - low > 0.65) {
    ticks = roundOnes(low, high);
  } else {
    // Even steps lie closest together at the right end.
    const least = 10 ** high - 10 ** (high - gap);
    const step = roundOnes(Math.log10(least), Math.log10(least) + 1).find((value) => value >= least);
    ticks = multiples(step, 10 ** low, 10 ** high);
  }
  const exact = new Set([...ticks, 1].map((value) => Number(value.toPrecision(8))));
  return [...exact].filter((value) => value >= 10 ** low && value <= 10 ** high);
}

function draw(table, plot, lines, colours, ends) {
  const [low, high] = ends;
  const x = (value) => Number((((Math.log10(Math.max(value, 1e-30)) - low) / (high - low)) * WIDTH).toFixed(1));
  const width = table.parentNode.clientWidth;
  const ticks = ticksOf(ends, width > 700 ? 10 : 4);
  const grid = { grid: ticks.map((value) => upright(x(value), HEIGHT)).join(""), one: upright(x(1), HEIGHT) };
  table.replaceChildren();
  if (!lines.length) return;

  const head = add(add(table, "thead"), "tr");
  const [, , axis] = ["name", "series", "axis", "text"].map((kind) => add(head, "th", kind));
  for (const value of ticks) add(axis, "span", "", `${value}×`).style.left = `${(x(value) / WIDTH) * 100}%`;

  const body = add(table, "tbody");
  lines.forEach((line, place) => {
    const row = add(body, "tr", line.tone);
    const isSameCase = plot.isByCase && line.case === lines[place - 1]?.case;
    if (plot.isByCase) row.style.setProperty("--tone", COLOURS[colours.indexOf(line.series) % COLOURS.length]);
    row.classList.toggle("parted", Boolean(plot.isByCase && colours.length > 1 && !isSameCase));
    row.title = `${line.case} ${line.series}\n${line.text}`;
    add(row, "td", "name", isSameCase ? "" : shortened(line.case, Math.max(16, Math.floor(width / 22))));
    add(row, "td", "series", shortened(line.series, 28));
    const svg = addSvg(add(row, "td", "marks"), "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" });
    for (const [kind, d] of Object.entries({ ...grid, ...plot.marks(line, x) })) addSvg(svg, "path", { class: kind, d });
    add(row, "td", "text", line.text);
  });
}

// Calls `zoom` with the two ends of a drag, as shares of the axis.
function onDrag(table, zoom) {
  table.addEventListener("mousedown", (down) => {
    if (down.button || !down.target.closest(".marks")) return;
    down.preventDefault(); // or the drag would select text
    const { left, width } = table.querySelector("svg").getBoundingClientRect();
    const shares = (event) => [down, event].map((each) => Math.min(1, Math.max(0, (each.clientX - left) / width))).sort((a, b) => a - b);
    const shade = add(table.parentNode, "div", "shade");
    const drag = new AbortController();
    const move = (event) => {
      const [from, to] = shares(event).map((share) => left + share * width - table.getBoundingClientRect().left);
      Object.assign(shade.style, { left: `${from}px`, width: `${to - from}px` });
    };
    const end = (event) => {
      const [from, to] = shares(event);
      drag.abort();
      shade.remove();
      if (to - from > 0.01) zoom(from, to);
    };
    addEventListener("mousemove", move, { signal: drag.signal });
    addEventListener("mouseup", end, { signal: drag.signal });
  });
}

function presentPlot(figure, all) {
  const plot = PLOTS[figure.dataset.plot];
  const table = figure.querySelector("table");
  const colours = [...new Set(all.map((line) => line.series))];
  let lines, ends;

  function show(chosen, chosenEnds = endsOf(chosen.flatMap(plot.values))) {
    [lines, ends] = [chosen, chosenEnds];
    draw(table, plot, lines, colours, ends);
  }

  control(figure, {
    items: all,
    textOf: (line) => `${line.case} ${line.series} ${line.text}`,
    first: FIRST_LINES,
    belongTogether: (a, b) => plot.isByCase && a.case === b.case,
    show,
  });
  figure.querySelector(".controls").hidden = all.length <= FIRST_LINES;
  onDrag(table, (...shares) => {
    const [low, high] = shares.map((share) => ends[0] + share * (ends[1] - ends[0]));
    if (high - low > 1e-4) show(lines, [low, high]); // the values have no more digits
  });
  table.addEventListener("dblclick", (event) => event.target.closest(".marks") && show(lines));
}
