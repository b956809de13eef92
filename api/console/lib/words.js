// Numbers, lists and sentences.

const MOST_NAMES = 5;

export const number = (count) => count.toLocaleString("en");

/** Such as "1 join" or "2 joins". */
export const counted = (count, one, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

export const sum = (numbers) => [...numbers].reduce((total, own) => total + own, 0);

export const sentence = (text) =>
  text.replace(/^./, (first) => first.toUpperCase()).replace(/(?<![.?])$/, ".");

/** Such as "a, b and 7 more". `total` is for items that are only the first of so many. */
export function listed(items, { nameOf = String, total = items.length, type } = {}) {
  const shown = items.slice(0, MOST_NAMES).map((item) => nameOf(item));
  if (total > shown.length) shown.push(`${number(total - shown.length)} more`);
  return new Intl.ListFormat("en-GB", { type }).format(shown);
}

export const eitherOf = (names) => listed(names, { type: "disjunction" });

/** Such as "timed out" for timed_out. */
export const inWords = (code) => code.replaceAll("_", " ");

/** Such as "3 queued", or nothing if no event waits for its turn. */
export const queuedLabel = (queue) =>
  queue?.count ? `${number(queue.count)}${queue.complete ? "" : "+"} queued` : "";

export const queuedEvents = ({ count, complete }) =>
  (complete ? "" : "At least ") +
  counted(count, "event waits for its turn", "events wait for their turn");
