"use strict";

const FIRST_SWEEPS = 8;
const SWEEP = { width: 500, height: 260, left: 58, right: 480, top: 10, bottom: 222 };

function secondsInWords(seconds) {
  const [scale, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]].find(([least]) => seconds >= least * 0.9995) ?? [1e-9, "ns"];
  return `${Number((seconds / scale).toPrecision(4))} ${unit}`;
}

function addText(svg, className, x, y, anchor, text) {
  addSvg(svg, "text", { class: className, x, y, "text-anchor": anchor, "dominant-baseline": "middle" }).textContent = text;
}

// Both axes are logarithmic, so that equal ratios look equal. Sizes that reach 0 have an even axis.
function drawSweep(parent, { title, size, lines }) {
  const { width, height, left, right, top, bottom } = SWEEP;
  const points = lines.flatMap((line) => line.points);
  const sizes = [...new Set(points.map(([at]) => at))].sort((a, b) => a - b);
  const scaled = sizes[0] > 0 ? Math.log : (value) => value;
  const x = (value) => left + 12 + ((scaled(value) - scaled(sizes[0])) / (scaled(sizes.at(-1)) - scaled(sizes[0]) || 1)) * (right - left - 24);
  const logs = points.map(([, seconds]) => Math.log10(seconds)).sort((a, b) => a - b);
  const margin = Math.max(0.05, (logs.at(-1) - logs[0]) / 15);
  const [low, high] = [logs[0] - margin, logs.at(-1) + margin];
  const y = (seconds) => bottom - ((Math.log10(seconds) - low) / (high - low)) * (bottom - top);

  const figure = add(parent, "figure");
  add(figure, "h3", "", title);
  const svg = addSvg(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}: time by ${size}` });
  for (const seconds of ticksOf([low, high], 8)) {
    addSvg(svg, "path", { class: "grid", d: `M${left} ${y(seconds)}H${right}` });
    addText(svg, "time", left - 6, y(seconds), "end", secondsInWords(seconds));
  }
  let free = 0; // where the last label ends
  for (const value of sizes) {
    const half = String(value).length * 3.5 + 4;
    if (x(value) - half < free) continue;
    free = x(value) + half;
    addSvg(svg, "path", { class: "grid", d: `M${x(value)} ${top}V${bottom}` });
    addText(svg, "size", x(value), bottom + 12, "middle", value);
  }
  addText(svg, "", (left + right) / 2, height - 9, "middle", shortened(size, 60));

  const caption = add(figure, "figcaption");
  lines.forEach((line, place) => {
    const group = addSvg(svg, "g", {});
    for (const each of [group, ...(line.name ? [add(caption, "span", "", line.name)] : [])]) {
      each.style.setProperty("--tone", COLOURS[place % COLOURS.length]);
    }
    const dashes = place < COLOURS.length ? "none" : "5 3";
    addSvg(group, "path", { class: "line", "stroke-dasharray": dashes, d: `M${line.points.map(([at, seconds]) => `${x(at)} ${y(seconds)}`).join("L")}` });
    for (const [at, seconds, words, differs] of line.points) {
      const point = addSvg(group, "circle", { class: differs ? "differs" : "", cx: x(at), cy: y(seconds), r: 3.5 });
      addSvg(point, "title", {}).textContent = `${line.name} ${size}=${at}: ${words}${differs ? ", outputs differ" : ""}`.trim();
    }
  });
}

function presentSweeps(section, all) {
  const parent = section.querySelector(".sweeps");
  control(section, {
    items: all,
    textOf: (sweep) => `${sweep.title} ${sweep.size}`,
    first: FIRST_SWEEPS,
    show(chosen) {
      parent.replaceChildren();
      for (const sweep of chosen) drawSweep(parent, sweep);
    },
  });
  section.querySelector(".controls").hidden = all.length <= FIRST_SWEEPS;
}
