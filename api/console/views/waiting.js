import { openDialog } from "../forms/dialog.js";
import { EndManyForm, RepairForm, picksOf } from "../forms/repair.js";
import { api } from "../lib/api.js";
import { can } from "../lib/health.js";
import { PagedTable, usePage } from "../lib/lists.js";
import { isDeleted, learnOf, nameOfBranch, nodeName, nodes } from "../lib/nodes.js";
import { Badge, Button, JoinLink, Page } from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { href } from "../lib/routes.js";
import { RelativeTime } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { listed, number, queuedLabel, sum } from "../lib/words.js";
import { QUEUE_POLL_MS, QueueCard } from "./queue.js";

// Each action's word, and the role that it takes.
const ACTIONS = [
  ["release", "Release", "admin"],
  ["cancel", "Cancel", "write"],
];

const NodeName = ({ id }) =>
  html`${nodeName(id)} ${isDeleted(id) && html`<${Badge} word="deleted" />`}`;

function progress({ reported, expected }) {
  if (!expected) return `${number(reported)} so far`;
  return html`<span class="progress">
    <progress value=${reported} max=${expected} />${number(reported)} of ${number(expected)}
  </span>`;
}

function lacks({ mergeNodeId, missing, reported, expected, needs }) {
  const total = Math.max((expected ?? 0) - reported, 0);
  if (!missing?.length) return total > 0 && number(total);
  const names = missing.map((name) => nameOfBranch(nodes.value?.get(mergeNodeId), name));
  if (needs === 1) return listed(names, { total, type: "disjunction" });
  return needs < total ? `${needs} of ${listed(names, { total })}` : listed(names, { total });
}

const COLUMNS = {
  Execution: (join) => html`<${JoinLink} node=${join.mergeNodeId} execution=${join.executionId} />`,
  Node: (join) => html`<${NodeName} id=${join.mergeNodeId} />`,
  Deadline: ({ deadline }) =>
    deadline ? html`<${RelativeTime} at=${deadline} />` : html`<span class="muted">none</span>`,
  Missing: lacks,
  Reported: progress,
  Opened: ({ openedAt }) => html`<span class="muted"><${RelativeTime} at=${openedAt} /></span>`,
};

function NodeChips({ chosen, waiting, queued }) {
  const chip = (id, label, count, queue) =>
    html`<a
      key=${id} href=${href("waiting", { node: id })} aria-current=${id === chosen ? "true" : null}
    >
      ${label}
      <span class="muted">${number(count)}${queue?.count > 0 && ` · ${queuedLabel(queue)}`}</span>
    </a>`;
  const busy = [...waiting].filter(
    ([id, count]) => count || queued.get(id)?.count || id === chosen,
  );
  return html`<nav class="chips" aria-label="Nodes">
    ${chip(undefined, "All nodes", sum(waiting.values()))}
    ${busy.map(([id, count]) => chip(id, html`<${NodeName} id=${id} />`, count, queued.get(id)))}
  </nav>`;
}

const actionButtons = (suffix, open) =>
  ACTIONS.filter(([, , role]) => can(role)).map(
    ([action, label]) => html`<${Button} onClick=${() => open(action)}>${label}${suffix}<//>`,
  );

async function loadCounts() {
  const counts = await Promise.all([api.waitingCounts(), api.queueCounts()]);
  await learnOf([...counts[0].keys()]);
  return counts;
}

export function WaitingView({ parameters: { node } }) {
  const counts = usePoll("counts", loadCounts);
  const queue = usePoll(node, async () => node && api.queue(node), QUEUE_POLL_MS);
  const page = usePage(node ?? null, (place) => api.waiting({ node, ...place }));
  const [waiting, queued] = counts.data ?? [];

  const pick = can("write") && {
    nameOf: (join) => join.executionId,
    actions(picked, onSent) {
      const picks = picksOf(picked.map((own) => ({ node: own.mergeNodeId, id: own.executionId })));
      return actionButtons("…", (action) => openDialog(RepairForm, { action, picks, onSent }));
    },
  };
  const many = (action) => openDialog(EndManyForm, { action, node });
  return html`<${Page}
    title="Waiting joins" subject=${node && nodeName(node)} about="Nearest deadline first."
    tools=${waiting?.get(node) > 0 && actionButtons(" many…", many)}
  >
    ${waiting && html`<${NodeChips} chosen=${node} waiting=${waiting} queued=${queued} />`}
    <${QueueCard} queue=${queue.data} />
    <${PagedTable}
      page=${page} columns=${COLUMNS} pick=${pick} whenEmpty="No join is waiting."
      keyOf=${(join) => `${join.mergeNodeId} ${join.executionId}`}
    />
  <//>`;
}
