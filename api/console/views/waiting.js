import { api } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { joinLink, muted, page } from "../lib/parts.js";
import { poll } from "../lib/poll.js";
import { href } from "../lib/routes.js";
import { pagedTable } from "../lib/tables.js";
import { relativeTime } from "../lib/times.js";
import { number } from "../lib/words.js";

function progress({ reported, expected }) {
  if (!expected) return `${number(reported)} so far`;
  return [
    h("progress", { value: reported, max: expected }),
    `${number(reported)} of ${number(expected)}`,
  ];
}

export function waitingView({ node }, signal) {
  const tabs = h("nav", { className: "chips", ariaLabel: "Nodes" });
  const tab = ([id, count]) =>
    h(
      "a",
      { href: href("waiting", { node: id }), ariaCurrent: id === node ? "true" : null },
      id,
      muted(number(count)),
    );
  const { banner } = poll(signal, api.waitingCounts, (counts) => {
    if (!node && counts.size) {
      const [[busiest]] = [...counts].sort(([, one], [, other]) => other - one);
      location.replace(href("waiting", { node: busiest }));
    }
    sync(tabs, counts, String, tab);
  });

  const columns = {
    Execution: (join) => joinLink(node, join.executionId),
    Reported: progress,
    Opened: (join) => relativeTime(join.openedAt),
    Deadline: (join) => (join.deadline ? relativeTime(join.deadline) : muted("none")),
  };
  const load = async (place) => (node ? api.waiting(node, place) : { items: [] });
  const joins = pagedTable(signal, load, columns, "No join is waiting.");
  return page("Waiting joins", "Nearest deadline first.", [], !node && banner, tabs, joins.element);
}
