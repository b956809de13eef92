// One execution, across all nodes.

import { api } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { stringify } from "../lib/json.js";
import { badge, joinLink, note, page } from "../lib/parts.js";
import { poll } from "../lib/poll.js";
import { table } from "../lib/tables.js";
import { queuedEvents } from "../lib/words.js";
import { stateOf, summary } from "./join-story.js";
import { CUT_SHORT } from "./queue.js";
import { REJECTIONS_POLL_MS, rejectionsCard } from "./rejections.js";

export function searchView({ execution = "" }, signal) {
  const rows = table(
    {
      Node: ({ node }) => joinLink(node, execution, node),
      State: ({ join }) => badge(join ? stateOf(join) : "queued"),
      Why: ({ join, queue }) => [
        join ? summary(join) : "It has not opened yet.",
        queue?.count > 0 && ` ${queuedEvents(queue)}.`,
      ],
    },
    "No node has a join with this id. Ids are compared exactly.",
  );
  const rejected = h("div");
  const cutShort = Object.assign(note(), { hidden: true });

  async function load() {
    const finding = [...(await api.queueCounts())].map(async ([node, { count }]) => ({
      node,
      queue: count ? await api.executionQueue(node, execution) : null,
      join: await api.join(node, execution),
    }));
    return Promise.all([Promise.all(finding), api.rejected(execution)]);
  }
  const { banner } = poll(
    signal,
    load,
    ([found, rejections]) => {
      rows.show(found.filter(({ join, queue }) => join || queue?.count));
      const long = found.filter(({ queue }) => queue && !queue.complete).map(({ node }) => node);
      cutShort.textContent = `${long.join(", ")}: ${CUT_SHORT}`;
      cutShort.hidden = !long.length;
      sync(rejected, [rejections], stringify, rejectionsCard);
    },
    REJECTIONS_POLL_MS,
  );

  return page(
    execution,
    "This execution's joins, on every node.",
    [],
    banner,
    rows.element,
    cutShort,
    rejected,
  );
}
