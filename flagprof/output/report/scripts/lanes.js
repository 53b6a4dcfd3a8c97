// The timeline's data, as timeline.py writes it, laid out as tracks. Times are nanoseconds from the first rank's start.
//
// A track is a rank's lane, or one row of its kernels. Its items have a start, an end and shares. A share has a part,
// which is an index into the legend, a note and a time.

const TALL_LANE = 22;
const PASS_STRIP = 13;
const KERNEL_ROW = 18;
const HEADING = 20;
const MOST_TALL_LANES = 16;
const HEIGHT_OF_THIN_LANES = 640;

// As `milliseconds` in text.py.
function milliseconds(time) {
  const size = Math.abs(time);
  let decimals = 4;
  if (size === 0 || size >= 1e6) decimals = 2;
  else if (size >= 1e4) decimals = 3;
  return (time / 1e6).toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function pairs(numbers, origin) {
  const spans = [];
  for (let index = 0; index < numbers.length; index += 2) {
    spans.push({ start: origin + numbers[index], end: origin + numbers[index + 1] });
  }
  return spans;
}

function itemsOfLane(lane, labels) {
  const share = (label, time) => ({ part: labels[label][0], note: labels[label][1], time });
  const items = [];
  if (lane.before) items.push({ start: lane.start - lane.before[1], end: lane.start, shares: [share(...lane.before)] });
  let end = lane.start;
  for (const block of lane.blocks) {
    const start = end;
    const shares = [];
    for (let index = 0; index < block.length; index += 2) {
      shares.push(share(block[index], block[index + 1] * lane.tick));
      end += block[index + 1] * lane.tick;
    }
    items.push({ start, end, shares });
  }
  return items;
}

function itemsOfRow(row, origin, names) {
  const items = [];
  let start = origin;
  for (let index = 0; index < row.events.length; index += 3) {
    const [part, note] = names[row.events[index]];
    const time = row.events[index + 2];
    start += row.events[index + 1];
    items.push({ start, end: start + time, shares: [{ part, note, time }] });
  }
  return items;
}

// Where no range names a pass's microbatch, it goes by its position in the step.
function passesOf(lane) {
  return (lane.passes ?? []).map(([start, end, phase, position, microbatch, chunk]) => {
    const pass = { start: lane.start + start, end: lane.start + end, phase, short: "optimizer", long: "the optimizer" };
    if (phase === "optimizer") return pass;
    pass.short = phase[0].toUpperCase() + (microbatch ?? position) + (chunk ? `.${chunk}` : "");
    pass.long = `${phase} pass ${position}`;
    if (microbatch !== null) pass.long = `the ${phase} pass of microbatch ${microbatch}, chunk ${chunk}`;
    return pass;
  });
}

// Each side has `step` and `rank`: the step that is shown, and the rank whose kernels are.
function layOut(data) {
  const tracks = [];
  const headings = [];
  let top = 0;
  const addHeading = (text, className) => {
    headings.push({ text, className, top });
    top += HEADING;
  };
  const addTrack = (track, strip, height, gap) => {
    tracks.push({ ...track, top, strip, height, bottom: top + strip + height + gap });
    top += strip + height + gap;
  };

  for (const side of data.sides) {
    const stageOf = (lane) => side.ranks[lane.rank].stage;
    const lanes = [...side.steps[side.step]].sort((a, b) => stageOf(a) - stageOf(b) || a.rank - b.rank);
    const thin = Math.max(Math.min(Math.floor(HEIGHT_OF_THIN_LANES / lanes.length), 14), 1);
    if (side.title) addHeading(side.hasSteps ? `${side.title}, step ${side.step}` : side.title, "side");
    let stage = null;
    for (const lane of lanes) {
      if (stageOf(lane) !== stage && stageOf(lane) !== null) addHeading(`stage ${stageOf(lane)}`, "stage");
      stage = stageOf(lane);
      lane.items ??= itemsOfLane(lane, data.labels);
      const critical = pairs(lane.critical ?? [], lane.start);
      const track = { side, lane, items: lane.items, passes: passesOf(lane), critical };
      if (lanes.length <= MOST_TALL_LANES || lane.rows) addTrack(track, lane.passes ? PASS_STRIP : 0, TALL_LANE, 6);
      else if (thin >= 8) addTrack(track, lane.passes ? 3 : 0, thin - 3, 2);
      else addTrack(track, 0, thin, 0);
    }
    top += 6;
  }

  for (const side of data.sides) {
    const lane = side.steps[side.step].find((each) => each.rank === side.rank && each.rows);
    if (!lane) continue;
    addHeading(`${side.title ? `${side.title}: inside` : "Inside"} ${side.ranks[lane.rank].label}`, "side");
    for (const row of lane.rows) {
      row.items ??= itemsOfRow(row, lane.start, data.names);
      addTrack({ side, lane, row, items: row.items, passes: [], critical: [] }, 0, KERNEL_ROW, 2);
    }
  }
  return { tracks, headings, height: top };
}

// The item that holds a time, or else the nearest within `reach`.
function itemAt(track, time, reach) {
  let nearest = null;
  for (const item of track.items) {
    const distance = Math.max(item.start - time, time - item.end, 0);
    if (distance > reach) continue;
    nearest = item;
    reach = distance;
  }
  return nearest;
}

// The lines that name an item. `parts` are the legend's.
function describe(track, item, parts) {
  const length = item.end - item.start;
  const holds = (span) => span.start <= item.start + length / 2 && item.start + length / 2 < span.end;
  const [{ part, note }] = item.shares;
  const lines = [];
  if (item.shares.length > 1) {
    const largest = [...item.shares].sort((a, b) => b.time - a.time);
    lines.push(
      largest.map((each) => `${parts[each.part].title} ${Math.round((100 * each.time) / length)}%`).join(", "),
    );
  } else if (track.row) {
    lines.push(note, parts[part].title);
  } else {
    lines.push(note ? `${parts[part].meaning} (${note})` : parts[part].meaning);
  }
  lines.push(`${milliseconds(length)} ms, from ${milliseconds(item.start)} ms`);
  const where = [track.side.title, track.side.ranks[track.lane.rank].label, track.row?.title];
  where.push(track.passes.find(holds)?.long, track.critical.some(holds) && "on the critical path");
  return [...lines, where.filter(Boolean).join(", ")];
}
