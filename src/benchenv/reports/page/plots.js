
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const FIRST_LINES = 30;
const LINE_HEIGHT = 22;
const TONES = { bad: "#b42318", good: "#067647", doubtful: "#a15c07", plain: "#5d6675" };
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#777"];

// Plotly reads tags and entities in any text.
const literal = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

// Cases of one family differ at their ends.
function shortened(text, most) {
  const signs = [...text];
  const head = Math.floor(most / 4);
  return signs.length <= most ? text : `${signs.slice(0, head).join("")}…${signs.slice(head - most).join("")}`;
}

const nameOf = (line) => `${line.case} ${line.series}`.trim();
const hover = (line) => `${literal(nameOf(line))}<br>${literal(line.text)}`;

function whiskers(lines, color) {
  const array = lines.map((line) => line.high - line.x);
  const arrayminus = lines.map((line) => line.x - line.low);
  return { type: "data", symmetric: false, array, arrayminus, color, thickness: 1.5, width: 3 };
}

function points(lines) {
  const [x, y] = ["x", "y"].map((axis) => lines.map((line) => line[axis]));
  return { x, y, hovertext: lines.map(hover), hoverinfo: "text" };
}

// Each plot turns the lines of one colour into traces.
const PLOTS = {
  forest: {
    title: `time, as a multiple of the time on ${DATA.reference}`,
    key: (line) => line.tone,
    ends: (line) => [line.low, line.high, 1 + line.threshold, 1 / (1 + line.threshold)],
    traces(lines) {
      const color = TONES[lines[0].tone];
      const band = {
        type: "bar",
        orientation: "h",
        y: lines.map((line) => line.y),
        base: lines.map((line) => 1 / (1 + line.threshold)),
        x: lines.map((line) => 1 + line.threshold - 1 / (1 + line.threshold)),
        width: 1,
        marker: { color: "rgba(93, 102, 117, 0.14)", line: { width: 0 } },
        hoverinfo: "skip",
      };
      const marks = { mode: "markers", marker: { color, size: 8 }, error_x: whiskers(lines, color) };
      return [band, { ...points(lines), ...marks }];
    },
  },
  speedups: {
    title: "speed-up over eager",
    key: (line) => line.series,
    ends: (line) => [line.low, line.high],
    traces: (lines, color) => [
      { ...points(lines), mode: "markers", marker: { color, size: 9 }, error_x: whiskers(lines, color) },
    ],
  },
  distributions: {
    title: "time, as a multiple of the first arm's",
    key: (line) => line.series,
    ends: (line) => [...line.box, ...line.rounds],
    traces(lines, color) {
      const box = { type: "box", orientation: "h", y: lines.map((line) => line.y), width: 0.6 };
      ["lowerfence", "q1", "median", "q3", "upperfence"].forEach((name, place) => {
        box[name] = lines.map((line) => line.box[place]);
      });
      const rounds = lines.flatMap((line) => line.rounds.map((x) => ({ ...line, x })));
      return [
        { ...box, line: { color, width: 1.2 }, hoverinfo: "skip" },
        { ...points(rounds), mode: "markers", marker: { color, size: 4 } },
      ];
    },
  },
};

// Logarithmic, so that half and double lie equally far from 1.
function scale(plot, lines) {
  const logs = lines.flatMap(plot.ends).filter((value) => value > 0).map(Math.log10);
  const low = logs.reduce((a, b) => Math.min(a, b), -0.005);
  const high = logs.reduce((a, b) => Math.max(a, b), 0.005);
  const step = (high - low) / 7;
  const digits = step > 0.12 ? 1 : step > 0.03 ? 2 : 3;
  const ticks = Array.from({ length: 17 }, (_, n) => Number((10 ** ((n - 8) * step)).toPrecision(digits)));
  const tickvals = [...new Set(ticks)];
  const range = [low - step / 4, high + step / 4];
  return { type: "log", range, tickvals, ticktext: tickvals.map((value) => `${value}×`) };
}

function draw(element, plot, chosen, colours) {
  // Half a line parts the cases where they have several.
  const grouped = plot !== PLOTS.forest && colours.length > 1;
  let y = -1;
  const lines = chosen.map((line, place) => {
    y += grouped && place && line.case !== chosen[place - 1].case ? 1.5 : 1;
    return { ...line, y };
  });
  const traces = colours.flatMap((key, place) => {
    const own = lines.filter((line) => plot.key(line) === key);
    return own.length ? plot.traces(own, COLOURS[place % COLOURS.length]) : [];
  });
  const room = Math.max(16, Math.floor(element.clientWidth / 19));
  const label = (line) => literal(`${shortened(line.case, room)}  ${shortened(line.series, 28)}`.trim());
  const down = { range: [y + 0.7, -0.7], tickvals: lines.map((line) => line.y), automargin: true, fixedrange: true, showgrid: false, zeroline: false, ticklabelstandoff: 8 };
  const across = { ...scale(plot, lines), gridcolor: "#e9ebef", zeroline: false };
  const layout = {
    height: (y + 1.4) * LINE_HEIGHT + 80,
    margin: { t: 26, b: 54, l: 10, r: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1f2430" },
    showlegend: false,
    barmode: "overlay",
    hovermode: "closest",
    xaxis: { ...across, title: { text: literal(plot.title), standoff: 8, font: { size: 12 } } },
    xaxis2: { ...across, overlaying: "x", matches: "x", side: "top", showgrid: false, showticklabels: lines.length > 12 },
    yaxis: { ...down, ticktext: lines.map(label) },
    yaxis2: { ...down, ticktext: lines.map((line) => literal(line.text)), overlaying: "y", side: "right" },
    shapes: [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { color: "#1f2430", width: 1 }, layer: "below" }],
  };
  // An axis is drawn only if a trace uses it.
  traces.push({ x: [null], y: [null], xaxis: "x2", yaxis: "y2", hoverinfo: "skip" });
  element.style.height = `${layout.height}px`;
  return Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

function present(figure) {
  const [plot, all] = [PLOTS[figure.dataset.plot], DATA[figure.dataset.plot]];
  const [input, count, button] = figure.querySelector(".controls").children;
  const colours = [...new Set(all.map(plot.key))];
  let most = FIRST_LINES;

  function update() {
    const matches = matcher(input);
    const found = all.filter((line) => matches(`${nameOf(line)} ${line.text}`));
    let end = Math.min(most, found.length);
    while (plot !== PLOTS.forest && end && found[end]?.case === found[end - 1].case) end += 1;
    count.textContent = `${end} of ${all.length}${end < found.length ? ", the worst first" : ""}`;
    button.hidden = end === found.length;
    return draw(figure.querySelector(".plot"), plot, found.slice(0, end), colours);
  }

  figure.querySelector(".controls").hidden = all.length <= FIRST_LINES;
  input.addEventListener("input", update);
  button.addEventListener("click", () => {
    most = Infinity;
    update();
  });
  return update();
}

Promise.all([...document.querySelectorAll("figure")].map(present)).then(() => {
  document.body.dataset.drawn = "";
});
