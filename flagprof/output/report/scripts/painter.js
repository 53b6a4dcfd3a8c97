// Draws the timeline's tracks on a canvas. All colours come from the page's styles, so they follow its theme.

const NARROWEST_ITEM = 2; // In pixels. Narrower neighbours are drawn together, as shares of their time.
const NARROWEST_TEXT = 30;
const DIMMED = 0.15;
const STATES_FROM_THE_BOTTOM = ["work", "transfer", "communication", "waiting", "bubble", "between", "idle"];

class Painter {
  // `keys` are the legend's buttons, one for each part.
  constructor(canvas, keys) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    this.keys = keys;
    this.readColours();
  }

  readColours() {
    const style = getComputedStyle(this.canvas);
    this.colour = (name) => style.getPropertyValue(`--${name}`);
    this.parts = this.keys.map((key) => {
      const colour = getComputedStyle(key.firstElementChild).backgroundColor;
      const [red, green, blue] = colour.match(/[\d.]+/g).map(Number);
      const { state } = key.dataset;
      return {
        state,
        title: key.textContent,
        meaning: key.title,
        order: STATES_FROM_THE_BOTTOM.indexOf(state),
        colour,
        fill: state === "idle" ? this.hatched(colour) : colour,
        ink: 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#11151c" : "#fff",
      };
    });
  }

  hatched(colour) {
    const tile = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
    const context = tile.getContext("2d");
    context.fillStyle = colour;
    context.fillRect(0, 0, 8, 8);
    context.strokeStyle = this.colour("stripe");
    context.lineWidth = 2;
    context.stroke(new Path2D("M-2 2L2 -2M-2 10L10 -2M6 10L10 6"));
    return this.context.createPattern(tile, "repeat");
  }

  // `view` has a start and an end. `marks` has `only`, a set of parts; `spans`, a function of a track; and `outlined`.
  paint(layout, view, marks) {
    const { canvas, context } = this;
    canvas.style.height = `${layout.height}px`;
    this.width = canvas.clientWidth;
    canvas.width = this.width * devicePixelRatio;
    canvas.height = layout.height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    this.view = view;
    this.only = marks.only;
    this.rectangle(this.colour("card"), 0, 0, this.width, layout.height);
    for (const track of layout.tracks) {
      this.items(track);
      this.passes(track);
    }
    if (marks.spans) for (const track of layout.tracks) this.spans(track, marks.spans(track));
    for (const side of new Set(layout.tracks.map((track) => track.side))) {
      this.criticalPath(layout.tracks.filter((track) => track.side === side));
    }
    if (marks.outlined) this.outline(marks.outlined.track, marks.outlined.item, "text");
  }

  x(time) {
    const x = ((time - this.view.start) / (this.view.end - this.view.start)) * this.width;
    return Math.min(Math.max(x, -5), this.width + 5);
  }

  isInView(span) {
    return span.end > this.view.start && span.start < this.view.end;
  }

  rectangle(fill, left, top, width, height) {
    this.context.fillStyle = fill;
    this.context.fillRect(left, top, width, height);
  }

  items(track) {
    let run = null;
    for (const item of track.items) {
      if (!this.isInView(item)) continue;
      const isNarrow = this.x(item.end) - this.x(item.start) < NARROWEST_ITEM;
      if (run && (!isNarrow || this.x(item.start) - this.x(run.start) >= NARROWEST_ITEM)) {
        this.stack(track, run);
        run = null;
      }
      if (!isNarrow) {
        this.stack(track, item);
        if (item.shares.length === 1) this.caption(track, item);
        continue;
      }
      run ??= { start: item.start, shares: [] };
      run.end = item.end;
      for (const { part, time } of item.shares) {
        const same = run.shares.find((share) => share.part === part);
        if (same) same.time += time;
        else run.shares.push({ part, time });
      }
    }
    if (run) this.stack(track, run);
  }

  // Each share gets its part of the height. A kernel always shows, however short it is.
  stack(track, { start, end, shares }) {
    const left = Math.round(this.x(start));
    let width = Math.round(this.x(end)) - left;
    let total = Math.max(end - start, 1);
    if (track.row) {
      total = Math.max(total, (this.view.end - this.view.start) / this.width);
      width = width > 3 ? width - 1 : Math.max(width, 1);
    }
    if (!width) return;
    if (shares.length > 1)
      shares.sort((a, b) => this.parts[a.part].order - this.parts[b.part].order || a.part - b.part);
    const top = track.top + track.strip;
    let bottom = top + track.height;
    for (const { part, time } of shares) {
      const height = Math.min(Math.max((track.height * time) / total, track.row ? 2 : 0), bottom - top);
      bottom -= height;
      this.context.globalAlpha = this.only && !this.only.has(part) ? DIMMED : 1;
      this.rectangle(this.parts[part][track.height > 4 ? "fill" : "colour"], left, bottom, width, height);
    }
    this.context.globalAlpha = 1;
  }

  caption(track, item) {
    const [{ part, note }] = item.shares;
    const { title, ink } = this.parts[part];
    if (this.x(item.end) - this.x(item.start) < NARROWEST_TEXT) return;
    if (track.height < KERNEL_ROW || (this.only && !this.only.has(part))) return;
    const middle = track.top + track.strip + track.height / 2;
    if (track.row) return this.text(item, middle, ink, [note, this.cutToFit(note, item)]);
    const timed = `${title}, ${milliseconds(item.end - item.start)} ms`;
    this.text(item, middle, ink, [timed, title, title.split(": ").at(-1)]);
  }

  cutToFit(name, span) {
    const short = name.replace(/^void |at::native::|\(anonymous namespace\)::/g, "");
    const room = Math.min(this.x(span.end), this.width) - Math.max(this.x(span.start), 0) - 24;
    const characters = Math.floor((short.length * room) / this.context.measureText(short).width);
    return characters > 2 && characters < short.length ? `${short.slice(0, characters)}…` : short;
  }

  // Writes the first of the choices that fits.
  text(span, middle, ink, choices, least = NARROWEST_TEXT) {
    const left = Math.max(this.x(span.start), 0);
    const room = Math.min(this.x(span.end), this.width) - left;
    const text = room >= least && choices.find((each) => this.context.measureText(each).width + 4 <= room);
    if (!text) return;
    this.context.fillStyle = ink;
    this.context.fillText(text, left + (room - this.context.measureText(text).width) / 2, middle + 0.5);
  }

  passes(track) {
    for (const pass of track.strip ? track.passes.filter((each) => this.isInView(each)) : []) {
      const left = Math.round(this.x(pass.start));
      const width = Math.max(Math.round(this.x(pass.end)) - left - 1, 1);
      this.rectangle(this.colour(pass.phase), left, track.top, width, track.strip - 1);
      if (track.strip === PASS_STRIP) this.text(pass, track.top + 6, this.colour("text"), [pass.short], 12);
    }
  }

  // A line under each lane that it runs in, and a thin one from lane to lane.
  criticalPath(tracks) {
    const spans = tracks.flatMap((track) => {
      const y = track.top + track.strip + track.height + (track.height === TALL_LANE ? 1 : -1);
      return track.critical.map((span) => ({ ...span, y }));
    });
    const ink = this.colour("text");
    spans.sort((a, b) => a.start - b.start);
    spans.forEach((span, index) => {
      const left = this.x(span.start);
      const before = spans[index - 1] ?? span;
      this.rectangle(ink, left, span.y, Math.max(this.x(span.end) - left, 1), 2.5);
      this.context.globalAlpha = 0.4;
      this.rectangle(ink, left, Math.min(before.y, span.y), 1, Math.abs(before.y - span.y));
      this.context.globalAlpha = 1;
    });
  }

  // Veils all but the spans.
  spans(track, spans) {
    let left = 0;
    this.context.globalAlpha = 0.6;
    for (const span of [...spans, { start: Infinity, end: Infinity }]) {
      this.rectangle(this.colour("card"), left, track.top, this.x(span.start) - left, track.strip + track.height);
      left = this.x(span.end);
    }
    this.context.globalAlpha = 1;
    if (!track.row) for (const span of spans) this.outline(track, span, "blue");
  }

  outline(track, span, colour) {
    const left = this.x(span.start);
    this.context.strokeStyle = this.colour(colour);
    this.context.lineWidth = 1.5;
    this.context.strokeRect(left, track.top + track.strip, Math.max(this.x(span.end) - left, 1), track.height);
  }
}
