// Polls the monitor every second, and shows the state, alarms and disks of the daemon as a whole.

import { Channel } from "./channel.js";
import { html, show } from "./dom.js";
import { counted, duration, size, timeOfDay } from "./format.js";

const PERIOD_MS = 1000;
const TIMEOUT_MS = 4000;
const DISK_WARNING_S = 3600; // a disk that will be full this soon is highlighted
const RECENT_ALARM_S = 60; // a past alarm stays at the top of the page for this long

const channels = new Map();
const byId = (id) => document.getElementById(id);
let answeredMs = Date.now();

class Unreachable extends Error {}

async function fetchJson(path) {
  try {
    const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.status === 404 ? {} : await response.json();
  } catch (cause) {
    throw new Unreachable(path, { cause });
  }
}

// A `headline` means that the rest of the page is out of date, and the style sheet greys it.
function showState(state, label, headline = "", explanation = "") {
  document.body.dataset.state = state;
  document.body.classList.toggle("stale", Boolean(headline));
  document.title = `${label} · luckyd`;
  show(byId("state"), label);
  show(byId("headline"), headline);
  show(byId("explanation"), explanation);
  byId("banner").hidden = !headline;
}

function showDaemon({ up, status, endpoint, silent_s: silent, now_s: now, connection_error }) {
  if (up) {
    if (status.alarms.length) showState("alarm", counted(status.alarms.length, "alarm"));
    else if (status.stopping) showState("stopping", "Stopping");
    else showState("running", "Running");
  } else if (connection_error) {
    showState("quiet", "No access", "The monitor cannot listen to the daemon", connection_error);
  } else if (!status) {
    showState("quiet", "No daemon", "Nothing heard from the daemon",
      `Is luckyd running, and publishing at ${endpoint}?`);
  } else {
    const cause = status.stopping ? "It was told to stop." : "It may have died or been cut off.";
    showState("quiet", status.stopping ? "Stopped" : "Quiet",
      `The daemon has been quiet for ${duration(silent)}`,
      `${cause} What is shown is as of ${timeOfDay(now - silent)} UTC.`);
  }
  show(byId("about"), up ? `${status.version} · up ${duration(status.uptime_s)}` : "");
  show(byId("clock"), `${timeOfDay(now)} UTC`);
}

function disk({ path, free_bytes: free, total_bytes: total, seconds_to_full: left }, named) {
  const used = html("span", "used");
  used.style.width = `${Math.round(100 * (1 - free / (total || 1)))}%`;
  const outlook = left === null ? "not filling" : left ? `full in ${duration(left)}` : "full";
  const item = html("li", left !== null && left < DISK_WARNING_S ? "warning" : "",
    html("span", "faint", named ? path : "Disk"),
    html("span", "gauge", used),
    html("strong", "", outlook),
    html("span", "faint", `${size(free)} free`));
  item.title = path;
  return item;
}

function showAlarms(overview) {
  const { status, notices, now_s: now, missed_events: missed, manifests_error: gap } = overview;
  const lasting = status?.alarms ?? [];
  const title = ({ channel, code }) => (channel ? `${channel}: ${code}` : code);
  const line = (kind, head, text) => html("li", kind, html("strong", "", head), " ", text);
  const past = notices.filter((each) => !lasting.some((alarm) => title(alarm) === title(each)));
  const notice = (each) =>
    line("past", title(each), `${each.reason} (${duration(now - each.received_s)} ago)`);
  const isRecent = (each) => now - each.received_s < RECENT_ALARM_S;

  show(byId("alarms"),
    ...lasting.map((alarm) => line("lasting", title(alarm), alarm.reason)),
    ...past.filter(isRecent).map(notice));
  show(byId("notices"),
    ...past.filter((each) => !isRecent(each)).map(notice),
    ...(gap ? [line("", "monitor", `The history lacks earlier bursts: ${gap}`)] : []),
    ...(missed ? [line("", "monitor", `It has missed ${counted(missed, "event")}`)] : []));
}

async function showChannels(overview) {
  const names = (overview.status?.channels ?? overview.channels).map((each) => each.name);
  if (names.join("/") !== [...channels.keys()].join("/")) {
    channels.clear();
    for (const name of names) channels.set(name, new Channel(name));
    byId("channels").replaceChildren(...[...channels.values()].map((each) => each.element));
  }
  await Promise.all([...channels.values()].map((each) => each.update(overview, fetchJson)));
}

async function refresh() {
  try {
    const overview = await fetchJson("overview.json");
    if (!overview.channels) throw new Unreachable("something else answers there");
    const disks = overview.status?.disks ?? [];
    await showChannels(overview);
    answeredMs = Date.now();
    showDaemon(overview);
    showAlarms(overview);
    show(byId("disks"), ...disks.map((each) => disk(each, disks.length > 1)));
  } catch (error) {
    if (!(error instanceof Unreachable)) {
      showState("unreachable", "Unknown", "This page cannot read the monitor's answer",
        `Try reloading it. (${error})`);
      throw error;
    }
    showState("unreachable", "Unknown",
      `No answer from the monitor for ${duration((Date.now() - answeredMs) / 1000)}`,
      "The daemon may well be running, but what is shown is old. This page keeps trying.");
  } finally {
    setTimeout(refresh, PERIOD_MS);
  }
}

refresh();
