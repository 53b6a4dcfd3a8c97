// Names the roofline's point that is under the pointer or has the focus, and leads from it to its kernels.

const REACH_OF_A_POINT = 24; // In pixels.

function followRoofline(drawn, listed) {
  const plot = drawn.querySelector(".plot");
  const readout = drawn.querySelector(".readout");
  const rows = [...listed.querySelectorAll("tbody tr")];
  const points = [...plot.querySelectorAll(".point")];
  const rowOf = (point) => rows[point.dataset.row];
  const kernelsOf = (row) => row.dataset.kernels.split(" ").filter(Boolean).map(Number);
  const leadOn = (row) => kernelsOf(row).length && showKernels(drawn.dataset.side, kernelsOf(row));

  function choose(point) {
    if (!point || point.classList.contains("chosen")) return;
    for (const each of [...drawn.querySelectorAll(".chosen"), ...listed.querySelectorAll(".chosen")]) {
      each.classList.remove("chosen");
    }
    const row = rowOf(point);
    point.classList.add("chosen");
    row.classList.add("chosen");
    readout.textContent = `${point.ariaLabel}. `;
    if (!kernelsOf(row).length) return;
    const link = element("button", "link", "Show its kernels");
    link.onclick = () => leadOn(row);
    readout.append(link);
  }

  // Markers overlap, so it is the nearest centre that counts, and not the marker on top.
  function nearest({ clientX, clientY }) {
    const box = plot.getBoundingClientRect();
    const distance = ({ style }) =>
      Math.hypot(
        box.left + (box.width * parseFloat(style.left)) / 100 - clientX,
        box.top + (box.height * parseFloat(style.top)) / 100 - clientY,
      );
    const point = points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
    return distance(point) <= REACH_OF_A_POINT ? point : null;
  }

  rove(plot, ".point");
  plot.addEventListener("focusin", ({ target }) => target.matches(".point:focus-visible") && choose(target));
  plot.addEventListener("pointermove", (event) => choose(nearest(event)));
  plot.addEventListener("click", (event) => {
    const isByKeyboard = event.detail === 0;
    const point = isByKeyboard ? event.target.closest(".point") : nearest(event);
    choose(point);
    if (point && event.pointerType !== "touch") leadOn(rowOf(point));
  });
  for (const name of POINTING) {
    listed.addEventListener(name, ({ target }) => choose(points.find((each) => rowOf(each) === target.closest("tr"))));
  }
}

for (const listed of document.querySelectorAll("#roofline .listed")) {
  const drawn = [...document.querySelectorAll("#roofline .drawn")];
  followRoofline(
    drawn.find((each) => each.dataset.side === listed.dataset.side),
    listed,
  );
}
