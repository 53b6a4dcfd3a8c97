// What the timeline shows: each side's step and rank, the zoom, and what is marked or named.

const SHORTEST_VIEW = 200; // In nanoseconds.
const NOTABLE_GAP = 0.15; // As a share of the step. From this on, the gap before it is in view from the start,
const LONGEST_GAP = 2; // but no more of it than this.
const REACH = 3; // In pixels, as is the next.
const ROOM_FOR_A_TICK = 90;

class TimelineView {
  constructor(section) {
    this.section = section;
    this.find = (selector) => section.querySelector(selector);
    this.data = JSON.parse(this.find("script").textContent);
    this.canvas = this.find("canvas");
    this.keys = [...section.querySelectorAll(".keys button")];
    this.painter = new Painter(this.canvas, this.keys);
    for (const side of this.data.sides) {
      side.step = side.typical;
      side.rank = side.lead;
      if (side.hasSteps) this.addStepMenu(side);
    }
    this.find(".tabs").hidden = !this.data.sides.some((side) => side.hasSteps);
    this.showSteps();

    const repaint = () => {
      this.painter.readColours();
      this.paint();
    };
    for (const query of ["print", "(prefers-color-scheme: dark)"])
      matchMedia(query).addEventListener("change", repaint);
    new ResizeObserver(() => this.canvas.clientWidth !== this.painter.width && this.paint()).observe(section);
  }

  addStepMenu(side) {
    side.menu = element("select", "");
    side.menu.ariaLabel = `${side.title} step`.trim();
    for (const step of Object.keys(side.steps)) side.menu.add(new Option(`${side.title} step ${step}`.trim(), step));
    side.menu.onchange = () => {
      side.step = Number(side.menu.value);
      this.showSteps();
    };
    this.find(".steps").append(side.menu);
  }

  // Shows each side's step whole, with nothing marked.
  showSteps(caption = "") {
    const { sides } = this.data;
    for (const side of sides) if (side.menu) side.menu.value = side.step;
    for (const button of this.section.querySelectorAll("[data-choose]")) {
      button.ariaPressed = sides.every((side) => side.step === side[button.dataset.choose]);
    }
    this.arrange();
    const lanes = sides.flatMap((side) => side.steps[side.step]);
    const ends = this.layout.tracks.map((track) => track.items.at(-1)?.end ?? 0);
    const end = Math.max(...ends, ...lanes.map((lane) => lane.start + lane.wall));
    this.earliest = Math.min(0, ...lanes.map((lane) => lane.start - (lane.before?.[1] ?? 0)));
    const hasGap = -this.earliest >= NOTABLE_GAP * end;
    this.whole = { start: hasGap ? Math.max(this.earliest, -LONGEST_GAP * end) : 0, end };
    this.mark({}, caption);
    this.zoomTo(this.whole);
  }

  arrange() {
    const { tracks, headings } = (this.layout = layOut(this.data));
    this.find(".figure").style.setProperty("--height", this.layout.height);
    const labels = headings.map(({ text, className, top }) => this.placed(element("b", className, text), top));
    for (const track of tracks) if (track.height >= 8) labels.push(this.labelOf(track));
    this.find(".labels").replaceChildren(...labels);

    const used = new Set();
    for (const track of tracks) for (const item of track.items) for (const share of item.shares) used.add(share.part);
    this.keys.forEach((key, part) => {
      key.hidden = !used.has(part);
      key.style.order = this.painter.parts[part].order;
    });
    this.find(".of-passes").hidden = !tracks.some((track) => track.passes.length);
    this.find(".of-path").hidden = !tracks.some((track) => track.critical.length);
    this.offerExport();
  }

  // For each side's step, and the rank that was asked for or else the one whose kernels are shown.
  offerExport(chosenSide, rank) {
    const commands = this.data.sides.map((side) =>
      this.exportCommand(side, side === chosenSide ? rank : side.rank, side.step),
    );
    this.find(".export").textContent = commands.join("\n");
  }

  placed(label, top) {
    label.style.top = `${top}px`;
    return label;
  }

  labelOf({ side, lane, row, top, strip, height }) {
    const rank = side.ranks[lane.rank];
    const name = row?.title ?? `${rank.label}${lane.isDamaged ? " !" : ""}`;
    const label = element(lane.rows && !row ? "button" : "span", "track", name);
    label.style.lineHeight = `${height}px`;
    if (lane.rows && !row) {
      label.title = `Show the kernels of ${rank.label}`;
      label.ariaPressed = lane.rank === side.rank;
      label.onclick = () => {
        this.open(side, lane.rank);
        this.canvas.focus({ preventScroll: true });
      };
    }
    return this.placed(label, top + strip);
  }

  open(side, rank) {
    if (!side.steps[side.step].some((lane) => lane.rank === rank && lane.rows)) return;
    side.rank = rank;
    this.marks.outlined = null;
    this.point(null);
    this.arrange();
    this.paint();
  }

  exportCommand(side, rank, step) {
    const words = [side.exportCommand];
    if (side.ranks[rank]?.isNumbered) words.push(`--rank ${rank}`);
    if (side.hasSteps) words.push(`--step ${step}`);
    return [...words, `-o ${side.title || "step"}.json`].join(" ");
  }

  mark(marks, caption = "") {
    this.marks = marks;
    this.keys.forEach((key, part) => (key.ariaPressed = marks.only?.has(part) ?? false));
    const line = this.find(".caption");
    line.textContent = caption;
    if (!marks.spans && !marks.only) return;
    const clear = element("button", "link", "Show everything");
    clear.onclick = () => {
      this.mark({});
      this.paint();
      this.canvas.focus({ preventScroll: true });
    };
    line.append(" ", clear);
  }

  zoomTo({ start, end }) {
    const length = Math.min(Math.max(end - start, SHORTEST_VIEW), this.whole.end - this.earliest);
    start = Math.max(Math.min((start + end - length) / 2, this.whole.end - length), this.earliest);
    this.view = { start, end: start + length };
    this.point(null);
    this.paint();
  }

  zoomBy(factor, time = (this.view.start + this.view.end) / 2) {
    const { start, end } = this.view;
    const wider = { start: time - (time - start) / factor, end: time + (end - time) / factor };
    const length = this.whole.end - this.whole.start;
    const passesWhole = end - start < length && wider.end - wider.start >= length;
    this.zoomTo(passesWhole ? this.whole : wider);
  }

  shiftBy(share) {
    const time = share * (this.view.end - this.view.start);
    this.zoomTo({ start: this.view.start + time, end: this.view.end + time });
  }

  paint() {
    const { start, end } = this.view;
    this.painter.paint(this.layout, this.view, this.marks);
    this.find(".range").textContent = `${milliseconds(start)} to ${milliseconds(end)} ms`;
    const least = ((end - start) * ROOM_FOR_A_TICK) / this.painter.width;
    const power = 10 ** Math.floor(Math.log10(least));
    const spacing = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
    const ticks = [];
    for (let time = Math.ceil(start / spacing) * spacing; time < end - 0.8 * least; time += spacing) {
      const tick = element("span", "", `${(time / 1e6 + 0).toLocaleString("en-US", { maximumFractionDigits: 6 })} ms`);
      tick.style.left = `${(100 * (time - start)) / (end - start)}%`;
      ticks.push(tick);
    }
    this.find(".axis").replaceChildren(...ticks);
  }

  timeAt(x) {
    return this.view.start + (x / this.canvas.clientWidth) * (this.view.end - this.view.start);
  }

  // Names an item beside it. `x` is where the pointer is.
  point(cursor, x) {
    const tip = this.find(".tip");
    this.marks.cursor = cursor;
    tip.hidden = !cursor;
    if (!cursor) return;
    const { track, item } = cursor;
    tip.replaceChildren(...describe(track, item, this.painter.parts).map((line) => element("div", "", line)));
    x ??= this.painter.x(Math.max(item.start, this.view.start));
    const right = this.canvas.offsetLeft + this.canvas.clientWidth;
    tip.style.left = `${Math.max(Math.min(this.canvas.offsetLeft + x, right - tip.offsetWidth), 0)}px`;
    tip.style.top = `${track.bottom + 4}px`;
  }

  // The keyboard's item is outlined too, since there is no pointer on it.
  outline(cursor) {
    this.marks.outlined = cursor;
    this.paint();
  }

  under(x, y) {
    const track = this.layout.tracks.find((each) => each.top <= y && y < each.bottom);
    const item = track && itemAt(track, this.timeAt(x), this.timeAt(REACH) - this.timeAt(0));
    return item ? { track, item } : null;
  }

  zoomAround(span) {
    const margin = span && (span.end - span.start) / 2;
    if (span) this.zoomTo({ start: span.start - margin, end: span.end + margin });
  }

  // From a bar or a cell. `rank` is undefined for a bar. `figure` is what it reads.
  goTo(title, step, rank, figure) {
    const side = this.data.sides.find((each) => each.title === title);
    if (side.steps[step]) side.step = step;
    const isDrawn = side.steps[step]?.some((lane) => rank === undefined || lane.rank === rank);
    const what = [title, side.ranks[rank]?.label, `step ${step}`].filter(Boolean).join(", ");
    if (!isDrawn) {
      this.showSteps(`Not on this page: ${what}. Run: ${this.exportCommand(side, rank ?? side.rank, step)}`);
    } else if (rank === undefined) {
      this.showSteps(figure);
    } else {
      this.showSteps();
      this.open(side, rank);
      this.offerExport(side, rank);
      const whole = ({ lane }) => [{ start: lane.start, end: lane.start + lane.wall }];
      this.mark(
        { spans: (track) => (track.side === side && track.lane.rank === rank ? whole(track) : []) },
        `${figure}.`,
      );
      this.paint();
    }
    this.reveal(side, rank);
  }

  showFinding(index) {
    const [side] = this.data.sides;
    const place = side.places[index];
    side.step = place.step;
    this.showSteps();
    if (place.state) {
      const parts = this.painter.parts.flatMap(({ state }, part) => (state === place.state ? [part] : []));
      this.mark({ only: new Set(parts) }, `Finding ${index + 1} is what stays in colour.`);
      this.paint();
    } else {
      this.open(side, place.rank);
      const spans = ({ lane }) => pairs(place.spans[lane.rank] ?? [], lane.start);
      this.mark({ spans }, `Outlined is the time that the fix of finding ${index + 1} would shorten.`);
      const all = this.layout.tracks.flatMap(spans);
      const start = Math.min(...all.map((span) => span.start));
      const end = Math.max(...all.map((span) => span.end));
      const margin = (end - start) / 2;
      this.zoomTo({ start: Math.max(start - margin, Math.min(start, 0)), end: Math.min(end + margin, this.whole.end) });
    }
    this.reveal(side, place.rank);
  }

  reveal(side, rank) {
    this.section.scrollIntoView();
    this.canvas.focus({ preventScroll: true });
    const track = this.layout.tracks.find((each) => each.side === side && each.lane.rank === (rank ?? each.lane.rank));
    const below = this.canvas.getBoundingClientRect().top + (track?.bottom ?? 0) - 0.8 * innerHeight;
    if (below > 0) scrollBy(0, below);
  }
}
