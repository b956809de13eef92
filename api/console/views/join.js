// One join: why it stands as it does, and the means to mend or end it.

import { openDialog } from "../forms/dialog.js";
import { EndingForm, openEventForm } from "../forms/event.js";
import { RepairForm } from "../forms/repair.js";
import { api } from "../lib/api.js";
import { can } from "../lib/health.js";
import { isDeleted, nodeName, nodes, rule, timeoutOf } from "../lib/nodes.js";
import {
  Badge,
  Button,
  Card,
  Facts,
  JoinLink,
  Json,
  NodeLink,
  Page,
  Trouble,
  toneOf,
} from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { amend, href } from "../lib/routes.js";
import { ExactTime } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { counted, eitherOf, inWords } from "../lib/words.js";
import { loadJoin } from "./join-loading.js";
import { RunLog } from "./join-log.js";
import { conditionsFor, contentOf, isReopenable, stateOf, summary } from "./join-story.js";
import { QueueCard } from "./queue.js";
import { REJECTIONS_POLL_MS, RejectionsCard } from "./rejections.js";

const JOIN_POLL_MS = 1000;

function ConditionsCard({ join, node }) {
  const unheard = join.state === "waiting" ? "waiting" : "not reported";
  const item = ({ name, statuses, branch, isMet }) =>
    html`<li class="condition">
      <span><strong>${name}</strong><span class="muted"> is ${eitherOf(statuses)}</span></span>
      <${Badge} word=${branch ? (isMet ? "met" : "not met") : unheard} />
    </li>`;
  return html`<${Card} title="Conditions">
    <p class="note">${node.conditionRelation === "and" ? "All must be met." : "One is enough."}</p>
    <ul class="rows">${conditionsFor(node, contentOf(join).branches).map(item)}</ul>
  <//>`;
}

function SideCards({ join, node }) {
  const { mode, attempt, openedAt, deadline, completedAt, ...content } = contentOf(join);
  const time = (at) => at && html`<${ExactTime} at=${at} />`;
  const json = (title, raw) => raw && html`<${Card} title=${title}><${Json} raw=${raw} /><//>`;
  const latest = node && nodes.value?.get(node._id)?.version;
  const facts = {
    Mode: mode ?? node?.mode,
    "Waits for": node && rule(node),
    "Node's timeout": node && timeoutOf(node),
    "Node version": node && node.version + (latest > node.version ? `, now at ${latest}` : ""),
    Attempt: attempt ?? join.attempt,
    Opened: time(openedAt),
    Deadline: time(deadline),
    Completed: time(completedAt),
  };
  return html`
    <${Card} title="Details"><${Facts} of=${facts} /><//>
    ${
      node?.mode === "conditions" &&
      join.result !== null &&
      html`<${ConditionsCard} join=${join} node=${node} />`
    }
    ${json("Context", content.context)} ${json("Cancellation", content.cancellation)}
    ${json("Bundles", content.bundles)}
  `;
}

function Verdict({ join, node, queue, pastResults }) {
  const state = join ? stateOf(join) : queue?.count > 0 && "queued";
  const why = join
    ? summary(join, node)
    : "It has not opened yet, as its events wait for their turn.";
  if (state)
    return html`<p class="verdict ${toneOf(state)}"><${Badge} word=${state} /><span>${why}</span></p>`;
  return html`<p class="verdict plain">
    <span>
      There is no such join: it has not opened yet, or it ended and is no longer remembered.${" "}
      <a href=${pastResults}>Look among past results.</a>
    </span>
  </p>`;
}

function Tools({ nodeId, executionId, join, onSend }) {
  const end = (type) => () => openDialog(EndingForm, { type, mergeNodeId: nodeId, executionId });
  const picks = [{ node: nodeId, executionIds: [executionId], attempt: join?.attempt ?? 1 }];
  const onSent = () => amend({ completed: null });
  const reopen = () => openDialog(RepairForm, { action: "reopen", picks, onSent });
  const waits = join?.state === "waiting";
  return html`
    ${onSend && html`<${Button} onClick=${() => onSend()}>Send event<//>`}
    ${waits && can("admin") && html`<${Button} onClick=${end("release")}>Release<//>`}
    ${waits && html`<${Button} class="caution" onClick=${end("cancel")}>Cancel<//>`}
    ${
      join &&
      isReopenable(join) &&
      !isDeleted(nodeId) &&
      html`<${Button} class="primary" onClick=${reopen}>Reopen<//>`
    }
  `;
}

export function JoinView({
  parameters: { node: nodeId = "", execution: executionId = "", completed },
}) {
  const key = `${nodeId} ${completed} ${executionId}`;
  async function load(before) {
    // In this order, an event that has its turn meanwhile is seen twice, and never not at all.
    const queue = await api.executionQueue(nodeId, executionId);
    return { queue, ...(await loadJoin(nodeId, executionId, completed, before)) };
  }
  const joining = usePoll(key, load, JOIN_POLL_MS);
  const loadRest = () => Promise.all([api.rejected(executionId), api.shard(executionId)]);
  const rejecting = usePoll(key, loadRest, REJECTIONS_POLL_MS);
  const { join, node, queue, isPast, present } = joining.data ?? {};
  const [rejections, shard] = rejecting.data ?? [];

  const waits = join?.state === "waiting";
  const target = waits ? node : nodes.value?.get(nodeId);
  // A result does not say whether an open node's join went by positions.
  const sofar = waits ? join : target?.inputNodes.length ? join?.result : null;
  const send = (branch) => openEventForm(target, executionId, sofar, branch);
  const onSend = can("write") && target && send;
  const hasTools = can("write") && joining.data && !(isPast && present);
  // Another node may have been made under its id since.
  const isGone = isDeleted(nodeId) || node?.createdAt < nodes.value?.get(nodeId)?.createdAt;
  const name = isGone ? (node?.name ?? nodeId) : nodeName(nodeId);
  const about = html`
    A join of ${isGone ? `${name}, which has been deleted` : html`<${NodeLink} id=${nodeId} />`}
    ${" · "}<a href=${href("search", { execution: executionId })}>this execution on every node</a>
  `;
  const pastResults = href("results", { node: nodeId, execution: executionId, span: "7d" });
  return html`<${Page}
    title=${executionId} subject=${name} about=${about}
    tools=${hasTools && html`<${Tools} ...${{ nodeId, executionId, join, onSend }} />`}
  >
    <${Trouble} polls=${[joining, rejecting]} />
    ${joining.data && html`<${Verdict} ...${{ join, node, queue, pastResults }} />`}
    ${
      isPast &&
      present &&
      html`<p class="note">
        This is an earlier result. The id has had another join since:${" "}
        <${JoinLink} node=${nodeId} execution=${executionId}>${inWords(stateOf(present))}<//>.
      </p>`
    }
    ${
      shard?.lag > 0 &&
      html`<p class="note">
        Shard ${shard.shard} has ${counted(shard.lag, "record")} still to read. This execution's
        ${" "}events may be among them.
      </p>`
    }
    <${QueueCard} queue=${queue} />
    <div class="columns">
      <div>
        ${
          join &&
          join.result !== null &&
          html`<${RunLog} key=${key} ...${{ join, node, executionId }} onSend=${waits && onSend} />`
        }
      </div>
      <div>
        ${join && html`<${SideCards} join=${join} node=${node} />`}
        ${rejections && html`<${RejectionsCard} rejections=${rejections} />`}
      </div>
    </div>
  <//>`;
}
