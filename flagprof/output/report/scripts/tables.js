"use strict";

for (const group of document.querySelectorAll(".tabbed")) {
  const buttons = group.querySelectorAll(".tabs button");
  const panels = group.querySelectorAll(".panel");
  buttons.forEach((button, chosen) =>
    button.addEventListener("click", () => {
      buttons.forEach((each, index) => each.setAttribute("aria-pressed", index === chosen));
      panels.forEach((each, index) => (each.hidden = index !== chosen));
    }),
  );
}

// Figures sort largest first and names from A, and a second click turns the order round.
function sortBy(table, header) {
  const column = header.cellIndex;
  const rows = [...table.tBodies[0].rows];
  const numeric = "value" in rows[0].cells[column].dataset;
  const before = header.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !numeric;
  const compare = numeric
    ? (a, b) => a.dataset.value - b.dataset.value
    : (a, b) => a.textContent.localeCompare(b.textContent);
  rows.sort((a, b) => (ascending ? 1 : -1) * compare(a.cells[column], b.cells[column]));
  table.tBodies[0].replaceChildren(...rows);
  for (const each of header.parentElement.cells) each.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

// A row stays if its name or category holds every word.
function filter(table, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const text = `${row.cells[0].title || row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  table.closest(".panel").querySelector(".matches").textContent = words.length ? `${shown} of ${rows.length} match.` : "";
}

const search = document.getElementById("search");
for (const table of document.querySelectorAll(".sortable")) {
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(table, header));
  search.addEventListener("input", () => filter(table, search.value));
}

// A long name is shown shortened, with the whole in its title. A click switches between the two.
document.addEventListener("click", ({ target: cell }) => {
  if (!cell.matches("td.name") || !getSelection().isCollapsed) return;
  const whole = cell.classList.toggle("whole");
  cell.dataset.short ??= cell.textContent;
  cell.textContent = (whole && cell.title) || cell.dataset.short;
});
