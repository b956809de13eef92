// The span of time that a view covers: `span=24h` up to now, or `since` and `until`.

import { clockTime, iso, now } from "./times.js";

const HOUR_MS = 3_600_000;
const MOST_STEPS = 100;
const STEPS_S = [1, 5, 10, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400, 604_800];

export const SPANS = new Map([
  ["15m", { label: "Last 15 minutes", ms: HOUR_MS / 4 }],
  ["1h", { label: "Last hour", ms: HOUR_MS }],
  ["6h", { label: "Last 6 hours", ms: 6 * HOUR_MS }],
  ["24h", { label: "Last 24 hours", ms: 24 * HOUR_MS }],
  ["7d", { label: "Last 7 days", ms: 7 * 24 * HOUR_MS }],
  ["30d", { label: "Last 30 days", ms: 30 * 24 * HOUR_MS }],
]);

function stepFor(lengthMs) {
  const leastS = lengthMs / 1000 / MOST_STEPS;
  return (STEPS_S.find((step) => step >= leastS) ?? Math.ceil(leastS)) * 1000;
}

/**
 * A span up to now starts with a whole step, so it moves on by dropping steps. One with no
 * `usual` length and none given has no start.
 */
export function spanOf({ span, since, until }, usual) {
  const [sinceMs, untilMs] = [since, until].map((time) => Date.parse(time) || null);
  const name = sinceMs ? "between" : SPANS.has(span) ? span : usual;
  if (!name) return { name: "", key: "", query: {}, words: "that the topic still holds" };
  const endMs = untilMs ?? now();
  const stepMs = stepFor(sinceMs ? endMs - sinceMs : SPANS.get(name).ms);
  const startMs = sinceMs ?? Math.floor((endMs - SPANS.get(name).ms) / stepMs) * stepMs;
  const words = untilMs
    ? `from ${clockTime(startMs)} to ${clockTime(untilMs + 1)} UTC`
    : `since ${clockTime(startMs)} UTC`;
  const query = { since: iso(startMs), until: untilMs && iso(untilMs) };
  return {
    name,
    key: [name, sinceMs, untilMs, stepMs].join(),
    query,
    words,
    startMs,
    endMs,
    stepMs,
  };
}
