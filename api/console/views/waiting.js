import { api } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { stringify } from "../lib/json.js";
import { joinLink, muted, page } from "../lib/parts.js";
import { poll } from "../lib/poll.js";
import { href } from "../lib/routes.js";
import { pagedTable } from "../lib/tables.js";
import { relativeTime } from "../lib/times.js";
import { number, queuedLabel } from "../lib/words.js";
import { QUEUE_POLL_MS, queueCard } from "./queue.js";

function progress({ reported, expected }) {
  if (!expected) return `${number(reported)} so far`;
  return [
    h("progress", { value: reported, max: expected }),
    `${number(reported)} of ${number(expected)}`,
  ];
}

export function waitingView({ node }, signal) {
  const tabs = h("nav", { className: "chips", ariaLabel: "Nodes" });
  const tab = ([id, count, queue]) =>
    h(
      "a",
      { href: href("waiting", { node: id }), ariaCurrent: id === node ? "true" : null },
      id,
      muted(number(count), queue?.count > 0 && ` · ${queuedLabel(queue)}`),
    );
  const loadCounts = () => Promise.all([api.waitingCounts(), api.queueCounts()]);
  const { banner } = poll(signal, loadCounts, ([waiting, queued]) => {
    const counts = [...waiting].map(([id, count]) => [id, count, queued.get(id)]);
    if (!node && counts.length) {
      const size = ([, count, queue]) => count + (queue?.count ?? 0);
      const [[busiest]] = [...counts].sort((one, other) => size(other) - size(one));
      location.replace(href("waiting", { node: busiest }));
    }
    sync(tabs, counts, stringify, tab);
  });
  const queue = queueCard();
  // The table's banner says when the server or the node cannot be had.
  if (node) poll(signal, () => api.queue(node), queue.show, QUEUE_POLL_MS);

  const columns = {
    Execution: (join) => joinLink(node, join.executionId),
    Reported: progress,
    Opened: (join) => relativeTime(join.openedAt),
    Deadline: (join) => (join.deadline ? relativeTime(join.deadline) : muted("none")),
  };
  const load = async (place) => (node ? api.waiting(node, place) : { items: [] });
  const joins = pagedTable(signal, load, columns, "No join is waiting.");
  const about = "Nearest deadline first.";
  return page("Waiting joins", about, [], !node && banner, tabs, queue.element, joins.element);
}
