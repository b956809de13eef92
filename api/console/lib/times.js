import { Store, html, useStore } from "./ui.js";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];

let serverAheadMs = 0;

/** By the server's clock, as the browser's may be wrong. */
export const now = () => Date.now() + serverAheadMs;

export function setClock(time) {
  // Less is just how long the answer took, and would make the seconds jitter.
  if (Math.abs(Date.parse(time) - now()) > 1000) serverAheadMs = Date.parse(time) - Date.now();
}

export const seconds = new Store(0);
setInterval(() => seconds.set(seconds.value + 1), 1000);

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const whenVisible = () =>
  document.hidden &&
  new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));

export const iso = (ms) => new Date(ms).toISOString();

/** Such as "250 ms", "1.5 s" or "2 h 5 min". Without `inDays`, 48 hours stay hours. */
export function duration(ms, inDays = true) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  const [total, units] = [ms / 1000, UNITS.slice(inDays ? 0 : 1)];
  const place = units.findIndex(([, size]) => total >= size);
  if (place < 0) return `${Number(total.toFixed(1))} s`;
  const [[unit, size], [smallUnit, smallSize] = ["s", 1]] = units.slice(place);
  const rest = Math.floor((total % size) / smallSize);
  return `${Math.floor(total / size)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/** Seconds as a node's file may have them, such as 15m. */
export function shortDuration(total, inDays = true) {
  const fitting = UNITS.slice(inDays ? 0 : 1).find(([, size]) => total && total % size === 0);
  return fitting ? `${total / fitting[1]}${fitting[0][0]}` : `${total}s`;
}

/** Reads what `duration` writes, and its like. Days are left for the API to judge unless `inDays`. */
export function secondsIn(text, inDays) {
  const sizes = { ms: 0.001, s: 1, m: 60, min: 60, h: 3600, ...(inDays && { d: 86_400 }) };
  const parts = [...text.toLowerCase().matchAll(/ *(\d+(?:\.\d+)?) *([a-z]+)/gy)];
  const isWhole = parts.map(([part]) => part).join("").length === text.length;
  const total = parts.reduce((own, [, count, unit]) => own + count * sizes[unit], 0);
  return isWhole && total >= 0 ? Math.round(total * 1000) / 1000 : undefined;
}

/** Such as "14:05", with as much of the date and the seconds as it takes. In UTC. */
export function clockTime(ms) {
  const [date, time] = iso(ms).split("T");
  const clock = time.slice(0, ms % 60_000 < 1000 ? 5 : 8);
  return iso(now()).startsWith(date) ? clock : `${date} ${clock}`;
}

export function RelativeTime({ at }) {
  useStore(seconds);
  const ahead = Math.round((Date.parse(at) - now()) / 1000);
  const span = duration(Math.abs(ahead) * 1000);
  const text = ahead === 0 ? "now" : ahead > 0 ? `in ${span}` : `${span} ago`;
  return html`<time datetime=${at} title=${at}>${text}</time>`;
}

/** In UTC, as in the records and logs that it will be compared with. */
export const ExactTime = ({ at }) =>
  html`<time datetime=${at}>${at.replace("T", " ").replace("Z", " UTC")}</time>`;
