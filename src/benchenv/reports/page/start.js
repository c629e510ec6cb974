"use strict";

unpack().then(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  document.querySelectorAll("#results, #metrics").forEach(presentTable);
  for (const figure of document.querySelectorAll("figure")) presentPlot(figure, data[figure.dataset.plot]);
  document.querySelectorAll(".packed").forEach((note) => note.remove());
  document.body.dataset.drawn = "";
});
