// Formats numbers, sizes and times for display.

export function duration(seconds) {
  if (seconds >= 2 * 86400) return `${Math.round(seconds / 86400)} days`;
  if (seconds >= 2 * 3600) return `${(seconds / 3600).toFixed(1)} h`;
  if (seconds >= 2 * 60) return `${Math.round(seconds / 60)} min`;
  return `${Math.max(0, Math.round(seconds))} s`;
}

export function digits(value, count = 3) {
  return String(Number(value.toPrecision(count)));
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  while (power < units.length - 1 && bytes >= 1000 * 1024 ** power) power++;
  return `${digits(bytes / 1024 ** power)} ${units[power]}`;
}

export function whole(count) {
  return count.toLocaleString("en");
}

export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function timeOfDay(epochSeconds) {
  return new Date(epochSeconds * 1000).toISOString().slice(11, 19);
}

// Formats ascending numbers with consecutive ones joined, as in "1, 4-7".
export function ranges(numbers) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.last === number - 1) runs.at(-1).last = number;
    else runs.push({ first: number, last: number });
  }
  return runs.map(({ first, last }) => (first === last ? first : `${first}–${last}`)).join(", ");
}
