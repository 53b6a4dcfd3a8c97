// Sorting and searching the kernels, and opening a long name.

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
  table.closest(".scroll").scrollTop = 0;
  for (const each of header.parentElement.cells) each.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

// `say` makes the sentence beside the table, from how many rows are kept and how many there are.
function keepRows(table, isKept, say) {
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) row.hidden = !isKept(row);
  const status = table.closest(".panel").querySelector(".matches");
  status.textContent = say(rows.filter((row) => !row.hidden).length, rows.length);
  table.closest(".scroll").scrollTop = 0;
  return status;
}

// A row stays if every word is in its name, its category or its further words.
function filter(table, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = ({ cells: [name, category], dataset }) => {
    const text = `${name.title || name.textContent} ${category.textContent} ${dataset.words}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  keepRows(table, matches, (kept, all) => (words.length ? `${kept} of ${all} match.` : ""));
}

// `positions` are those that the rows had before any sorting.
function showKernels(side, positions) {
  const section = document.getElementById("kernels");
  const panels = [...section.querySelectorAll(".panel")];
  const panel = panels.find((each) => each.dataset.side === side);
  const table = panel.querySelector("table");
  showPanel(section, panels.indexOf(panel));
  search.value = "";
  search.dispatchEvent(new Event("input"));
  const isKept = (row) => positions.includes(row.position);
  const status = keepRows(table, isKept, (kept) => `The ${kept} of that point, with all their calls. `);
  const all = element("button", "link", "Show all");
  all.onclick = () => {
    filter(table, "");
    search.focus();
  };
  status.append(all);
  section.scrollIntoView();
  all.focus({ preventScroll: true });
}

const search = document.getElementById("search");
for (const table of document.querySelectorAll(".sortable")) {
  [...table.tBodies[0].rows].forEach((row, position) => (row.position = position));
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortBy(table, header));
  search.addEventListener("input", () => filter(table, search.value));
}

// A long name is shown shortened, with the whole in its title. A click or Enter switches between the two.
for (const body of document.querySelectorAll("tbody")) {
  if (body.querySelector("td.name")) rove(body, "td.name");
}
document.addEventListener("click", ({ target: cell }) => {
  if (!cell.matches("td.name") || !getSelection().isCollapsed) return;
  const whole = cell.classList.toggle("whole");
  if (!cell.title) return;
  cell.dataset.short ??= cell.textContent;
  cell.textContent = whole ? cell.title : cell.dataset.short;
});
