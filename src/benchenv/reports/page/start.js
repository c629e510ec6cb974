"use strict";

unpack().then(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  document.querySelectorAll("#results, #metrics, .ways").forEach(presentTable);
  for (const figure of document.querySelectorAll("figure[data-plot]")) presentPlot(figure, data[figure.dataset.plot]);
  if (data.sweeps.length) presentSweeps(document.getElementById("sweeps"), data.sweeps);
  document.querySelectorAll(".packed").forEach((note) => note.remove());
  document.body.dataset.drawn = "";
});
