// Events that have been read, and wait for their turn.

import { h, sync } from "../lib/dom.js";
import { stringify } from "../lib/json.js";
import { badge, card, jsonBlock, muted, note } from "../lib/parts.js";
import { exactTime, relativeTime } from "../lib/times.js";
import { number, queuedEvents } from "../lib/words.js";

export const QUEUE_POLL_MS = 2000;
export const CUT_SHORT =
  "The node's queue is long, and only its start was searched. fanin inspect searches further.";

const cause = ({ message, until }) =>
  h("li", {}, `Waiting for ${message}`, until && [" (", relativeTime(until), ")"], ".");

const eventItem = ({ type, nodeId, branchIndex, status, at, source, payload, held }) =>
  h(
    "li",
    {},
    h(
      "div",
      { className: "tools" },
      h("strong", {}, type === "branch" ? (nodeId ?? `#${branchIndex}`) : type),
      status && badge(status),
      held && badge("held"),
      muted(exactTime(at), " · ", source),
    ),
    payload.text !== "null" && jsonBlock(payload),
  );

/** For a node's queue, or an execution's with its events. It is hidden while that is empty. */
export function queueCard() {
  const [summary, causes, events, rest] = [
    h("div"),
    h("ul", { className: "causes" }),
    h("ul", { className: "rows" }),
    note(),
  ];
  const element = card("Events that wait for their turn", summary, causes, events, rest);
  element.hidden = true;

  function show(queue) {
    const { count, complete, oldestAt, waitsFor, events: listed } = queue;
    const since = () => relativeTime(oldestAt);
    const line = () =>
      h("p", {}, queuedEvents(queue), oldestAt && [", the oldest from ", since()], ".");
    sync(summary, count ? [[count, complete, oldestAt]] : [], stringify, line);
    sync(causes, waitsFor, stringify, cause);
    sync(events, listed ?? [], stringify, eventItem);
    const more = listed?.length < count && `${number(count - listed.length)} more are not listed.`;
    rest.textContent = [more, listed && !complete && CUT_SHORT].filter(Boolean).join(" ");
    rest.hidden = !rest.textContent;
    element.hidden = !count && rest.hidden;
  }
  return { element, show };
}
