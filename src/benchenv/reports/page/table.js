"use strict";

function presentTable(section) {
  const body = section.querySelector("tbody");
  const worstFirst = [...body.rows];
  const rows = [...worstFirst];
  const headings = [...section.querySelectorAll("th:has(button)")];
  const collator = new Intl.Collator("en", { numeric: true });
  const update = control(section, {
    items: rows,
    textOf: (row) => [...row.querySelectorAll("td:not(.figure)")].map((cell) => cell.textContent).join(" "),
    first: Number(body.dataset.first),
    show(chosen) {
      body.replaceChildren();
      for (const row of chosen) body.append(row);
    },
  });

  function sort(heading, column) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isFigure = heading.classList.contains("figure");
    const cells = worstFirst.map((row) => row.cells[column]);
    const keys = new Map(cells.map((cell) => [cell.parentNode, isFigure ? cell.dataset.value : cell.textContent]));
    const compare = isFigure ? (a, b) => a - b : collator.compare;
    headings.forEach((each) => each.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    // What has no figure goes last either way: a failure is not the fastest.
    const sorted = worstFirst.filter((row) => keys.get(row)).sort((a, b) => sign * compare(keys.get(a), keys.get(b)));
    [...sorted, ...worstFirst.filter((row) => !keys.get(row))].forEach((row, place) => (rows[place] = row));
    update();
  }

  headings.forEach((heading, column) => heading.addEventListener("click", () => sort(heading, column)));
}
