// One execution, across all nodes.

import { api } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { stringify } from "../lib/json.js";
import { badge, joinLink, page } from "../lib/parts.js";
import { poll } from "../lib/poll.js";
import { table } from "../lib/tables.js";
import { stateOf, summary } from "./join-story.js";
import { REJECTIONS_POLL_MS, rejectionsCard } from "./rejections.js";

export function searchView({ execution = "" }, signal) {
  const rows = table(
    {
      Node: ({ node }) => joinLink(node, execution, node),
      State: ({ join }) => badge(stateOf(join)),
      Why: ({ join }) => summary(join),
    },
    "No node has a join with this id. Ids are compared exactly.",
  );
  const rejected = h("div");

  async function load() {
    const nodes = await api.nodes();
    const finding = nodes.map(async ({ _id }) => ({
      node: _id,
      join: await api.join(_id, execution),
    }));
    return Promise.all([Promise.all(finding), api.rejected(execution)]);
  }
  const { banner } = poll(
    signal,
    load,
    ([found, rejections]) => {
      rows.show(found.filter(({ join }) => join));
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
    rejected,
  );
}
