
"use strict";

// A filter keeps what holds every one of its words.
function matcher(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

function enliven(section) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const texts = rows.map((row) => [...row.querySelectorAll("td:not(.figure)")].map((cell) => cell.textContent).join(" "));
  const input = section.querySelector("input");
  const headings = [...section.querySelectorAll("th")];
  const collator = new Intl.Collator("en", { numeric: true });

  function filter() {
    const matches = matcher(input);
    rows.forEach((row, place) => (row.hidden = !matches(texts[place])));
    const count = rows.filter((row) => !row.hidden).length;
    section.querySelector(".controls span").textContent = `${count} of ${rows.length} rows`;
  }

  function sort(heading, column) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isFigure = heading.classList.contains("figure");
    const key = (row) => (isFigure ? row.cells[column].dataset.value : row.cells[column].textContent);
    const compare = isFigure ? (a, b) => a - b : collator.compare;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    // What has no figure goes last either way: a failure is not the fastest.
    const sorted = rows.filter(key).sort((a, b) => sign * compare(key(a), key(b)));
    for (const row of [...sorted, ...rows.filter((row) => !key(row))]) body.append(row);
  }

  input.addEventListener("input", filter);
  headings.forEach((heading, column) => heading.addEventListener("click", () => sort(heading, column)));
  filter();
}

document.querySelectorAll("#results").forEach(enliven);
