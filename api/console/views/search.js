// One execution, across all nodes.

import { api } from "../lib/api.js";
import { Table } from "../lib/lists.js";
import { isDeleted, nodeName } from "../lib/nodes.js";
import { Badge, JoinLink, Page, Trouble } from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { href } from "../lib/routes.js";
import { html } from "../lib/ui.js";
import { listed, queuedEvents } from "../lib/words.js";
import { withNode } from "./join-loading.js";
import { stateOf, summary } from "./join-story.js";
import { CUT_SHORT } from "./queue.js";
import { REJECTIONS_POLL_MS, RejectionsCard } from "./rejections.js";

async function find(execution) {
  const busy = [...(await api.queueCounts())].filter(([, { count }]) => count);
  const asking = busy.map(async ([id]) => [id, await api.executionQueue(id, execution)]);
  const queues = new Map(await Promise.all(asking));
  const [found, rejections] = await Promise.all([api.joins(execution), api.rejected(execution)]);
  const joins = new Map(found.map(({ mergeNodeId, join }) => [mergeNodeId, join]));
  const ids = new Set([
    ...joins.keys(),
    ...[...queues.keys()].filter((id) => queues.get(id)?.count),
  ]);
  const row = async (id) => ({ id, queue: queues.get(id), ...(await withNode(id, joins.get(id))) });
  const cutShort = [...queues.keys()].filter((id) => queues.get(id)?.complete === false);
  return { execution, rows: await Promise.all([...ids].map(row)), rejections, cutShort };
}

/** Space at the ends has mostly come along with a paste, but an id may really have it. */
async function findAsMeant(typed) {
  const exact = await find(typed);
  const isFound = exact.rows.length || exact.rejections.length;
  return isFound || typed === typed.trim() ? exact : find(typed.trim());
}

export function SearchView({ parameters: { execution: typed = "" } }) {
  const finding = usePoll(typed, () => findAsMeant(typed), REJECTIONS_POLL_MS);
  const { execution = typed.trim(), rows, rejections, cutShort } = finding.data ?? {};
  const columns = {
    Node: ({ id }) => html`
      <${JoinLink} node=${id} execution=${execution}>${nodeName(id)}<//>${" "}
      ${isDeleted(id) && html`<${Badge} word="deleted" />`}
    `,
    State: ({ join }) => html`<${Badge} word=${join ? stateOf(join) : "queued"} />`,
    Why: ({ join, node, queue }) => html`
      ${join ? summary(join, node) : "It has not opened yet."}
      ${queue?.count > 0 && ` ${queuedEvents(queue)}.`}
    `,
  };
  const about = html`
    This execution's joins, on every node ·${" "}
    <a href=${href("results", { execution, span: "7d" })}>its past results</a>
  `;
  return html`<${Page} title=${execution} subject="Search" about=${about}>
    <${Trouble} polls=${[finding]} />
    ${
      (rows || !finding.problem) &&
      html`<${Table}
        columns=${columns} rows=${rows} keyOf=${({ id }) => id}
        whenEmpty="No node has or remembers a join with this id. Letter case counts."
      />`
    }
    ${cutShort?.length > 0 && html`<p class="note">${listed(cutShort.map(nodeName))}: ${CUT_SHORT}</p>`}
    ${rejections && html`<${RejectionsCard} rejections=${rejections} />`}
  <//>`;
}
