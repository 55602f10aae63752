// Draws the charts of scores and of histories, in screen pixels so that their text keeps its size.

import { svg } from "./dom.js";
import { digits, timeOfDay } from "./format.js";

const MARGIN = { top: 8, right: 6, bottom: 20 };
const LETTER_WIDTH = 7;
const MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 720]; // steps of the time axis
const PAUSE_FACTOR = 4; // a gap of this many median gaps breaks the line of the history

function scale(low, high, from, to) {
  return (value) => Math.round(10 * (from + ((value - low) / (high - low)) * (to - from))) / 10;
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  const length = Math.min(Math.floor(high / step) - first + 1, 50);
  return Array.from({ length }, (_, i) => (first + i) * step);
}

// Returns the smallest step of at least `minimum` that is 1, 2 or 5 times a power of ten.
function roundStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minimum);
}

// Clears a chart and draws its grid. Returns the scales from values to pixels.
function begin(chart, [first, last], [low, high], levelled = true) {
  const { width, height } = chart.getBoundingClientRect();
  const bottom = height - MARGIN.bottom;
  const step = roundStep((high - low) / Math.max(2, bottom / 30));
  const levels = levelled ? multiples(step, low, high) : [];
  const label = (level) => digits(level, 10);
  const left = 8 + LETTER_WIDTH * Math.max(3, ...levels.map((level) => label(level).length));
  const right = width - MARGIN.right;
  const x = scale(first, last, left, right);
  const y = scale(low, high, bottom, MARGIN.top);

  chart.replaceChildren(svg("path", { class: "axis", d: `M${left} ${bottom}H${right}` }));
  for (const level of levels) {
    chart.append(
      svg("path", { class: "grid", d: `M${left} ${y(level)}H${right}` }),
      svg("text", { class: "end", x: left - 6, y: y(level) + 4 }, label(level)),
    );
  }
  const mark = (value, text) => {
    if (x(value) + (text.length * LETTER_WIDTH) / 2 > width) return;
    chart.append(
      svg("path", { class: "axis", d: `M${x(value)} ${bottom}v4` }),
      svg("text", { x: x(value), y: height - 3 }, text),
    );
  };
  return { x, y, mark, left, right, bottom };
}

function drawEmpty(chart, text) {
  chart.replaceChildren(svg("text", { class: "empty", x: "50%", y: "50%" }, text));
}

// Returns the lowest score that was kept, or null if no single score divides the kept frames from
// the others, as when each group of a burst has its own cut.
export function cutOf(frames) {
  if (frames.some((each) => each.group > 0)) return null;
  const scores = (verdict) =>
    frames.filter((each) => each.verdict === verdict && each.rank).map((each) => each.score);
  const [good, bad] = [scores("good"), scores("bad")];
  const lowest = Math.min(...good);
  return good.length && bad.length && lowest >= Math.max(...bad) ? lowest : null;
}

// Draws a bar for each frame, from the cut to its score. A frame without a score fills its column.
export function drawScores(chart, frames) {
  if (!frames?.length) return drawEmpty(chart, "No burst yet");
  const scores = frames.filter((each) => each.rank).map((each) => each.score);
  const [low, high] = scores.length ? [Math.min(...scores), Math.max(...scores)] : [0, 0];
  const pad = Math.max(0.08 * (high - low), 1e-6 * Math.abs(high)) || 1;
  const range = [low - pad, high + pad];
  const { x, y, mark, left, right, bottom } =
    begin(chart, [-0.5, frames.length - 0.5], range, scores.length > 0);

  const step = roundStep(Math.max(1, (55 * frames.length) / Math.max(right - left, 55)));
  for (const index of multiples(step, 0, frames.length - 1)) mark(index, String(index));

  const cut = cutOf(frames);
  const base = cut === null ? bottom : y(cut);
  const paths = new Map();
  for (const { index, verdict, rank, score } of frames) {
    const tip = verdict === "good" ? Math.min(y(score), base - 3) : Math.max(y(score), base + 3);
    const [from, to] = rank ? [base, cut === null ? y(score) : tip] : [bottom, MARGIN.top];
    const kind = rank ? verdict : `${verdict} unscored`;
    paths.set(kind, `${paths.get(kind) ?? ""}M${x(index)} ${from}V${to}`);
  }
  const thickness = Math.min(Math.max((0.72 * (right - left)) / frames.length, 1), 22);
  for (const [kind, d] of paths) {
    chart.append(svg("path", { class: `bars ${kind}`, d, "stroke-width": thickness }));
  }
  if (cut !== null) chart.append(svg("path", { class: "cut", d: `M${left} ${base}H${right}` }));
}

export function measured(history) {
  return history?.points.filter(([, low]) => low !== null) ?? [];
}

// Splits the points into segments at each one without a value, and wherever the camera paused for
// much longer than the median gap.
function segments({ points, step_s: step }) {
  const gaps = points.slice(1).map(([time], i) => time - points[i][0]);
  const median = gaps.sort((a, b) => a - b)[Math.floor(gaps.length / 2)] ?? 0;
  const found = [];
  points.forEach((point, i) => {
    if (point[1] === null) return;
    const [time, low] = points[i - 1] ?? [0, null];
    if (low === null || point[0] - time > PAUSE_FACTOR * Math.max(median, step)) found.push([]);
    found.at(-1).push(point);
  });
  return found;
}

// Returns the first and last time of an axis that suits all the histories.
export function timeSpan(histories, now) {
  const times = histories.flatMap(measured).map(([time]) => time);
  return [Math.min(...times, now - 120), Math.max(...times, now)];
}

// Draws the mean as a line, in a band from the lowest value to the highest. The latest burst's
// value, if it has one, is a dot. `noun` names what is drawn.
export function drawHistory(chart, history, latest, [first, last], noun) {
  const points = measured(history);
  if (!points.length) return drawEmpty(chart, `No ${noun} measured in the last 24 h`);
  const top = 1.08 * Math.max(...points.map((point) => point[3]), 0.01);
  const { x, y, mark, left, right } = begin(chart, [first, last], [0, top]);

  const minMinutes = ((last - first) / 60) * (60 / Math.max(right - left, 60));
  const step = 60 * (MINUTES.find((minutes) => minutes >= minMinutes) ?? MINUTES.at(-1));
  for (const time of multiples(step, first, last)) mark(time, timeOfDay(time).slice(0, 5));

  const through = (some, column) =>
    some.map((each) => `${x(each[0])} ${y(each[column])}`).join("L");
  for (const some of segments(history)) {
    chart.append(
      svg("path", { class: "band", d: `M${through(some, 3)}L${through([...some].reverse(), 1)}Z` }),
      svg("path", { class: some.length > 1 ? "mean" : "mean lone", d: `M${through(some, 2)}h0` }),
    );
  }
  if (Number.isFinite(latest)) {
    const [cx, cy] = [x(points.at(-1)[0]), y(latest)];
    chart.append(svg("circle", { class: "latest", cx, cy, r: 3.5 }));
  }
}
