// Shows one channel's card: its settings, scores, previews, histories and counters.

import { cutOf, drawHistory, drawScores, measured, timeSpan } from "./charts.js";
import { html, show } from "./dom.js";
import { counted, digits, duration, ranges, size, whole } from "./format.js";

const VERDICTS = ["good", "bad", "invalid", "unranked", "missing"];
const REFRESH_S = 30; // the history moves on even when no burst comes
const STALLED_S = 55; // without a frame for about a minute, the camera is reported as silent
const MIN_RATE_SPAN_S = 0.5; // a shorter span gives no usable rate
const BACKLOG_SLACK = 2; // a backlog counts as growing once it has gained more bursts than this

// The counters of `status` that mean, or may mean, lost frames.
const LOSSES = {
  missing: "Missing frames",
  refused: "Refused",
  skipped_bursts: "Skipped bursts",
  timed_out_bursts: "Timed-out bursts",
  evicted_bursts: "Evicted bursts",
  recovered_files: "Recovered files",
};

// The two measures of seeing, by their member of `seeing`. Only the first needs a known telescope.
const SEEING = {
  r0_cm: { symbol: "r₀", unit: "cm", note: "at 500 nm, higher is better" },
  lambda_over_r0_px: { symbol: "λ/r₀", unit: "px", note: "lower is better" },
};

// In `chips` and `figures`, `earlier` is the channel's status of `span` seconds before `status`.
function chips(status, earlier, span) {
  const { metric, keep, keep_count: count, follow } = status.settings;
  const found = [html("span", "chip backend", status.backend), html("span", "chip", metric)];
  const add = (kind, text) => found.push(html("span", `chip ${kind}`, text));
  if (follow) add("", `follows ${follow}`);
  else add("", `keep ${count || `${digits(100 * keep)}%`}`);
  if (status.keep_all_s) add("warning", `keeping all for ${duration(status.keep_all_s)}`);
  if (status.waiting) add("warning", "waiting for memory");
  else if (span > STALLED_S && status.frames > 0 && status.frames === earlier?.frames) {
    add("warning", "no frames coming");
  }
  return found;
}

function figures(status, earlier, span) {
  const growth = (name) => status[name] - (earlier ?? status)[name];
  const rate = (name, format) =>
    earlier && span > MIN_RATE_SPAN_S ? format(growth(name) / span) : "–";
  const figure = (label, value, kind = "") =>
    html("div", kind, html("dt", "", label), html("dd", "", value));
  const loss = (label, name) =>
    growth(name) > 0
      ? figure(label, `${whole(status[name])} (+${whole(growth(name))})`, "warning")
      : figure(label, whole(status[name]), status[name] ? "" : "faint");
  const backlog = ([stage, { state, backlog: pending }]) => {
    const stopped = state === "failing" || state === "off";
    const growing = pending > (earlier?.post?.[stage]?.backlog ?? pending) + BACKLOG_SLACK;
    const remark = stopped ? `, ${state}` : growing ? ", growing" : "";
    return figure(`Backlog of ${stage}`, counted(pending, "burst") + remark, remark && "warning");
  };

  return [
    figure("Frames/s", rate("frames", digits)),
    figure("Data/s", rate("bytes", size)),
    figure("Bursts stored", whole(status.stored_bursts)),
    figure("Queued", whole(status.queued_bursts)),
    ...Object.entries(status.post ?? {}).map(backlog),
    figure("Invalid frames", whole(status.invalid), status.invalid ? "" : "faint"),
    ...Object.entries(LOSSES)
      .filter(([name], i) => i < 2 || status[name])
      .map(([name, label]) => loss(label, name)),
    ...(status.disconnects ? [figure("Disconnects", whole(status.disconnects))] : []),
  ];
}

function legend({ counts, frames }) {
  const cut = cutOf(frames);
  return [
    ...VERDICTS.filter((verdict) => counts[verdict]).map((verdict) =>
      html("span", `key ${verdict}`, `${whole(counts[verdict])} ${verdict}`),
    ),
    ...(cut === null ? [] : [html("span", "key cut", `cut at ${digits(cut, 4)}`)]),
  ];
}

// Lists the remarks on the burst as a whole, and then its frames' reasons for their verdicts.
function reasons(burst) {
  const remarks = [
    burst.kind !== "science" && `Stored whole, as its kind is ${burst.kind}`,
    burst.reason,
    burst.groups && `${whole(burst.groups.length)} groups of like frames, each ranked for itself`,
    burst.within_noise && "The scores differ by no more than noise",
    burst.failover && `Scored on the CPU: ${burst.failover}`,
    burst.follow?.reason && `Ranked for itself, as ${burst.follow.reason}`,
  ];
  const groups = new Map();
  for (const { index, verdict, reason } of burst.frames) {
    const why = verdict === "missing" ? verdict : reason;
    if (!why || remarks.includes(why) || (verdict === "unranked" && why === burst.kind)) continue;
    if (!groups.has(why)) groups.set(why, { verdict, indices: [] });
    groups.get(why).indices.push(index);
  }
  return [
    ...remarks.filter(Boolean).map((remark) => html("li", "remark", remark)),
    ...[...groups].map(([why, { verdict, indices }]) =>
      html("li", verdict, html("strong", "", why), ` #${ranges(indices)}`),
    ),
  ];
}

// Returns the member of `SEEING` that was measured last, and r0 if both were.
function seeingMeasure({ burst, histories }) {
  if (burst?.seeing) return burst.seeing.r0_cm ? "r0_cm" : "lambda_over_r0_px";
  const lastTime = (member) => measured(histories?.[member]).at(-1)?.[0] ?? 0;
  return lastTime("r0_cm") >= lastTime("lambda_over_r0_px") ? "r0_cm" : "lambda_over_r0_px";
}

function describeCutout({ cutout: [row, column, rows, columns] }) {
  return `${columns} × ${rows} pixels from column ${column}, row ${row}`;
}

function describeFrame({ index, score }) {
  return score === null ? `#${index}` : `#${index} · ${digits(score, 4)}`;
}

export class Channel {
  constructor(name) {
    this.name = name;
    this.element = document.querySelector("#channel").content.firstElementChild.cloneNode(true);
    this.element.dataset.name = name;
    this.details = {};
    this.fetched = { version: undefined, at: 0 };
    show(this.part("h2"), name);
    this.showDetails();
    const observer = new ResizeObserver(() => this.draw());
    for (const plot of this.element.querySelectorAll(".plot")) observer.observe(plot);
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  async update(overview, fetchJson) {
    const own = (list) => list?.find((each) => each.name === this.name);
    const [status, known] = [own(overview.status?.channels), own(overview.channels)];
    this.now = overview.now_s;
    this.element.classList.toggle("alarmed", Boolean(
      overview.status?.alarms.some((alarm) => alarm.channel === this.name)));
    const stage = status?.post?.reconstruct;
    this.element.classList.toggle("reconstructs", Boolean(stage && stage.state !== "off"));
    const [earlier, span] = [own(overview.earlier), overview.up ? overview.span_s : 0];
    show(this.part(".chips"), ...(status ? chips(status, earlier, span) : []));
    show(this.part(".figures"), ...(status ? figures(status, earlier, span) : []));
    show(this.part(".age"),
      known?.stored_s ? `last burst ${duration(this.now - known.stored_s)} ago` : "");

    const { version, at } = this.fetched;
    if (known?.version === version && Math.abs(this.now - at) < REFRESH_S) return;
    const path = `channel.json?name=${encodeURIComponent(this.name)}`;
    this.details = known ? await fetchJson(path) : {};
    this.fetched = { version: known?.version, at: this.now };
    this.showDetails();
    this.draw();
  }

  showDetails() {
    const { burst } = this.details;
    show(this.part(".burst"), burst?.name ?? "");
    show(this.part(".counts"), ...(burst ? legend(burst) : []));
    show(this.part(".reasons"), ...(burst ? reasons(burst) : []));
    show(this.part(".quality"), burst?.quality?.toFixed(3) ?? "");
    this.showSeeing();
    this.showPreview();
    this.showReconstruction();
  }

  showSeeing() {
    const { burst, histories } = this.details;
    const member = seeingMeasure(this.details);
    const { symbol, unit, note } = SEEING[member];
    const [value, ratio] = [burst?.seeing?.[member], burst?.seeing?.d_over_r0];
    let [figure, remark] = ["", ""];
    if (value) {
      figure = `${symbol} ${digits(value)} ${unit}`;
      remark = ratio ? `${note} · D/r₀ ${digits(ratio, 2)}` : note;
    } else if (measured(histories?.[member]).length) {
      remark = `${symbol} in ${unit}, unknown for the latest burst`;
    }
    show(this.part(".seeing strong"), figure);
    show(this.part(".seeing span"), remark);
  }

  showPicture(selector, picture, describe = describeFrame) {
    const image = this.part(`${selector} img`);
    image.hidden = !picture;
    if (picture) image.src = `data:image/png;base64,${picture.png}`;
    show(this.part(`${selector} span`), picture ? describe(picture) : "");
  }

  showPreview() {
    const { burst, preview } = this.details;
    this.showPicture(".best", preview?.best);
    this.showPicture(".worst", preview?.worst);
    let note = "Pictures come with the next ranked burst";
    if (preview) {
      note = describeCutout(preview);
      if (preview.name !== burst?.name) note = `Of the earlier burst ${preview.name}`;
    }
    show(this.part(".previews p"), note);
  }

  // Both pictures come in one event, so they are of one burst however far behind the stage is.
  showReconstruction() {
    const { burst, reconstruction: pair } = this.details;
    this.showPicture(".raw", pair?.best);
    this.showPicture(".reconstructed", pair?.reconstruction,
      ({ frames }) => `from ${counted(frames, "frame")}`);
    let note = "Pictures come with the next reconstruction";
    if (pair) {
      const which = pair.name === burst?.name ? "Burst" : "The earlier burst";
      const group = pair.group === null ? "" : `, group ${pair.group}`;
      note = `${which} ${pair.name}${group}: ${describeCutout(pair)}`;
    }
    show(this.part(".comparison p"), note);
  }

  draw() {
    const { burst, histories } = this.details;
    const member = seeingMeasure(this.details);
    const [quality, seeing] = [histories?.quality, histories?.[member]];
    const span = timeSpan([quality, seeing], this.now);
    drawScores(this.part(".scores svg"), burst?.frames);
    drawHistory(this.part(".history svg"), quality, burst?.quality, span, "quality");
    drawHistory(this.part(".seeing svg"), seeing, burst?.seeing?.[member], span, "seeing");
  }
}
