// Events that have been read, and wait for their turn.

import { Badge, Card, Json } from "../lib/parts.js";
import { ExactTime, RelativeTime } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { number, queuedEvents } from "../lib/words.js";

export const QUEUE_POLL_MS = 2000;
export const CUT_SHORT =
  "The node's queue is long, and only its start was searched. fanin inspect searches further.";

const cause = ({ message, until }) =>
  html`<li>Waiting for ${message}${until && html` (<${RelativeTime} at=${until} />)`}.</li>`;

const eventItem = ({ type, nodeId, branchIndex, status, at, source, payload, held }) =>
  html`<li key="${source} ${type} ${nodeId}">
    <div class="tools">
      <strong>${type === "branch" ? (nodeId ?? `#${branchIndex}`) : type}</strong>
      ${status && html`<${Badge} word=${status} />`} ${held && html`<${Badge} word="held" />`}
      <span class="muted"><${ExactTime} at=${at} /> · ${source}</span>
    </div>
    ${!payload.isNull && html`<${Json} raw=${payload} />`}
  </li>`;

/** For a node's queue, or an execution's with its events. Nothing, while that is empty. */
export function QueueCard({ queue }) {
  if (!queue) return null;
  const { count, complete, oldestAt, waitsFor, events } = queue;
  const more = events?.length < count && `${number(count - events.length)} more are not listed. `;
  const isCutShort = events && !complete;
  if (!count && !isCutShort) return null;
  const oldest = oldestAt && html`, the oldest from <${RelativeTime} at=${oldestAt} />`;
  return html`<${Card} title="Events that wait for their turn">
    ${count > 0 && html`<p>${queuedEvents(queue)}${oldest}.</p>`}
    <ul class="causes">${waitsFor.map(cause)}</ul>
    <ul class="rows">${events?.map(eventItem)}</ul>
    ${(more || isCutShort) && html`<p class="note">${more}${isCutShort && CUT_SHORT}</p>`}
  <//>`;
}
