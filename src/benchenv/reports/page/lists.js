"use strict";

// Replaces each compressed part of the page with the HTML that it holds.
async function unpack() {
  const parts = [...document.querySelectorAll("script[type='application/gzip']")];
  const texts = await Promise.all(
    parts.map((part) => {
      const bytes = Uint8Array.from(atob(part.textContent), (sign) => sign.charCodeAt(0));
      return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
    }),
  );
  parts.forEach((part, place) => {
    const template = document.createElement("template");
    template.innerHTML = texts[place];
    part.replaceWith(template.content);
  });
}

// Connects a list's filter, count and button. A browser is slow to lay out thousands of rows, so
// `show` gets only the first ones until all are asked for. Returns a function that updates the list.
function control(parent, { items, textOf, first, show, belongTogether = () => false }) {
  const controls = parent.querySelector(".controls");
  const [input, count, button] = controls.children;
  const texts = new Map(items.map((item) => [item, textOf(item).toLowerCase()]));
  let most = first;

  function update() {
    const words = input.value.toLowerCase().split(/\s+/);
    const found = items.filter((item) => words.every((word) => texts.get(item).includes(word)));
    let end = Math.min(most, found.length);
    while (end < found.length && belongTogether(found[end - 1], found[end])) end += 1;
    count.textContent = `${end} of ${found.length < items.length ? `${found.length} that match, among ` : ""}${items.length}`;
    button.hidden = end === found.length;
    show(found.slice(0, end));
  }

  input.addEventListener("input", () => {
    most = first;
    update();
  });
  button.addEventListener("click", () => {
    most = Infinity;
    update();
  });
  controls.hidden = false;
  update();
  return update;
}
