// How the timeline is steered: by its buttons, the pointer, the keyboard, and the links that lead into it.

const LEAST_DRAG = 5; // In pixels.

function listenToButtons(timeline) {
  const actions = {
    earlier: () => timeline.shiftBy(-0.5),
    later: () => timeline.shiftBy(0.5),
    out: () => timeline.zoomBy(1 / 3),
    in: () => timeline.zoomBy(3),
    all: () => timeline.zoomTo(timeline.whole),
  };
  for (const button of timeline.section.querySelectorAll("[data-act]")) button.onclick = actions[button.dataset.act];
  for (const button of timeline.section.querySelectorAll("[data-choose]")) {
    button.onclick = () => {
      for (const side of timeline.data.sides) side.step = side[button.dataset.choose];
      timeline.showSteps();
    };
  }
  timeline.keys.forEach((key, part) => {
    key.onclick = () => {
      timeline.mark(key.ariaPressed === "true" ? {} : { only: new Set([part]) }, "");
      timeline.paint();
    };
  });
}

function listenToPointer(timeline) {
  const { canvas } = timeline;
  const band = timeline.find(".band");
  let pressedAt = null;
  const release = () => {
    pressedAt = null;
    band.hidden = true;
  };
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    pressedAt = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
    band.hidden = pressedAt === null || Math.abs(x - pressedAt) < LEAST_DRAG;
    timeline.point(null);
    if (timeline.marks.outlined) timeline.outline(null);
    if (band.hidden) return timeline.point(timeline.under(x, y), x);
    x = Math.min(Math.max(x, 0), canvas.clientWidth);
    band.style.left = `${canvas.offsetLeft + Math.min(x, pressedAt)}px`;
    band.style.width = `${Math.abs(x - pressedAt)}px`;
  };
  canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
    if (pressedAt === null) return;
    const [start, end] = [timeline.timeAt(pressedAt), timeline.timeAt(x)].sort((a, b) => a - b);
    if (band.hidden) timeline.point(timeline.under(x, y), x);
    else timeline.zoomTo({ start, end });
    release();
  };
  canvas.onpointercancel = release;
  canvas.onpointerleave = ({ pointerType }) => pointerType === "mouse" && timeline.point(null);
  canvas.onblur = () => {
    timeline.point(null);
    timeline.outline(null);
  };
  canvas.ondblclick = ({ offsetX, offsetY }) => timeline.zoomAround(timeline.under(offsetX, offsetY)?.item);
  const onWheel = (event) => {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey) timeline.zoomBy(Math.exp(-event.deltaY / 200), timeline.timeAt(event.offsetX));
    else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
      timeline.shiftBy(sideways / canvas.clientWidth);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function onKey(timeline, event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const { tracks } = timeline.layout;
  let track = timeline.marks.cursor?.track ?? tracks[0];
  let item = timeline.marks.cursor?.item;
  const middle = item ? (item.start + item.end) / 2 : timeline.view.start + 1;
  const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (across || down) {
    if (item && down) track = tracks[tracks.indexOf(track) + down] ?? track;
    item = item && across ? (track.items[track.items.indexOf(item) + across] ?? item) : itemAt(track, middle, Infinity);
    if (item && !timeline.painter.isInView(item)) {
      timeline.shiftBy((item.start - timeline.view.start) / (timeline.view.end - timeline.view.start) - 0.5);
    }
  } else if ("+=".includes(event.key)) timeline.zoomBy(2, item && middle);
  else if (event.key === "-") timeline.zoomBy(0.5, item && middle);
  else if (event.key === "0") timeline.zoomTo(timeline.whole);
  else if (event.key === "Escape") item = null;
  else if (event.key === "Enter") timeline.zoomAround(item);
  else return;
  event.preventDefault();
  timeline.point(item ? { track, item } : null);
  timeline.outline(item ? { track, item } : null);
}

function onLink(timeline, event) {
  const link = event.target.closest("[data-finding], [data-step], [data-at]");
  if (!link) return;
  event.preventDefault();
  const { finding, step, at } = link.dataset;
  if (finding) return timeline.showFinding(Number(finding));
  const [rank, stepOfCell] = at?.split(" ").map(Number) ?? [];
  timeline.goTo(link.closest("[data-side]").dataset.side, stepOfCell ?? Number(step), rank, link.title);
}

if (document.querySelector("#timeline canvas")) {
  const timeline = new TimelineView(document.getElementById("timeline"));
  listenToButtons(timeline);
  listenToPointer(timeline);
  timeline.canvas.addEventListener("keydown", (event) => onKey(timeline, event));
  document.addEventListener("click", (event) => onLink(timeline, event));
}
