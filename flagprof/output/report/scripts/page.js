// What all sections share: tabs, moving by keyboard, read-outs and printing.
"use strict";

// Not pointerover, which also fires when the keyboard scrolls the page under a pointer that rests.
const POINTING = ["pointermove", "pointerdown", "focusin"];

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function showPanel(group, chosen) {
  group.querySelectorAll(".tabs button").forEach((each, index) => each.setAttribute("aria-pressed", index === chosen));
  group.querySelectorAll(".panel").forEach((each, index) => (each.hidden = index !== chosen));
}

for (const group of document.querySelectorAll(".tabbed")) {
  group.querySelectorAll(".tabs button").forEach((button, index) => (button.onclick = () => showPanel(group, index)));
}

// The container is one stop for Tab. Inside it the arrow keys go from item to item, and Enter clicks one.
function rove(container, selector, columns = 1) {
  const items = () => [...container.querySelectorAll(selector)].filter((item) => !item.closest("[hidden]"));
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const focus = (item) => {
    if (!item) return;
    item.tabIndex = -1;
    item.focus();
  };
  container.tabIndex = 0;
  container.addEventListener("focusin", ({ target }) => {
    container.tabIndex = -1; // Or Shift+Tab would come back to it.
    if (target === container && container.matches(":focus-visible")) focus(items()[0]);
  });
  container.addEventListener("focusout", () => (container.tabIndex = 0));
  container.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const all = items();
    if (event.key in steps) focus(all[Math.max(all.indexOf(event.target), 0) + steps[event.key]]);
    else if (event.key === "Home") focus(all[0]);
    else if (event.key === "End") focus(all.at(-1));
    else if (event.key === "Enter") event.target.click();
    else return;
    event.preventDefault();
  });
}

for (const chart of document.querySelectorAll(".chart")) rove(chart, ".column");
for (const map of document.querySelectorAll(".heat")) rove(map, "i", Number(map.style.getPropertyValue("--columns")));

// A bar or a cell has its figures in its title, which neither a keyboard nor a finger would show.
for (const group of document.querySelectorAll(".readable")) {
  const read = ({ target }) => {
    const item = target.closest(".column, .heat i");
    if (item) group.querySelector(".readout").textContent = item.title || "No figure was recorded.";
  };
  for (const name of POINTING) group.addEventListener(name, read);
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  for (const each of openedForPrint) each.open = true;
});
addEventListener("afterprint", () => {
  for (const each of openedForPrint) each.open = false;
});
