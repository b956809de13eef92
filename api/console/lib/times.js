import { h } from "./dom.js";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];

/** Such as "250 ms", "1.5 s" or "2 h 5 min". */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const seconds = ms / 1000;
  const place = UNITS.findIndex(([, size]) => seconds >= size);
  if (place < 0) return `${Number(seconds.toFixed(1))} s`;
  const [[unit, size], [smallUnit, smallSize] = ["s", 1]] = UNITS.slice(place);
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

function fromNow(time) {
  const seconds = Math.round((Date.parse(time) - Date.now()) / 1000);
  if (seconds === 0) return "now";
  const span = duration(Math.abs(seconds) * 1000);
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

export const relativeTime = (time) =>
  h("time", { className: "relative", dateTime: time, title: time }, fromNow(time));

/** In UTC, as in the records and logs that it will be compared with. */
export const exactTime = (time) =>
  h("time", { dateTime: time }, time.replace("T", " ").replace("Z", " UTC"));

export function keepTimesFresh() {
  setInterval(() => {
    for (const time of document.querySelectorAll("time.relative")) {
      time.textContent = fromNow(time.dateTime);
    }
  }, 1000);
}
