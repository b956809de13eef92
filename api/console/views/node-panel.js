// Beside the canvas: the nodes as a list, and the latest results.

import { openDialog } from "../forms/dialog.js";
import { openTestForm } from "../forms/event.js";
import { NodeForm } from "../forms/node/form.js";
import { TOPICS } from "../forms/node/result.js";
import { DeletionForm } from "../forms/node/waiting.js";
import { api } from "../lib/api.js";
import { can, health } from "../lib/health.js";
import { Raw, stringify } from "../lib/json.js";
import { fillPage, useHeld } from "../lib/lists.js";
import { momentOf, nodeName, rule, timeoutOf } from "../lib/nodes.js";
import { Badge, Button, Facts, Json, Trouble } from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { href } from "../lib/routes.js";
import { RelativeTime } from "../lib/times.js";
import { html, useLayoutEffect, useRef } from "../lib/ui.js";
import { listed, number, queuedLabel } from "../lib/words.js";
import { ResultLink, resultKey } from "./results.js";

const LATEST_RESULTS = 30;

function NodeDetails({ node }) {
  const topic = (field) => node[field] ?? health.value.server?.topics[TOPICS[field][1]];
  const moment = (own) => momentOf(own, node.businessHours);
  const published = node.publish?.map((entry) => entry.topic ?? "the accumulator");
  const open = (Form) => () => openDialog(Form, { node });
  const facts = {
    Id: html`<span class="id">${node._id}</span>`,
    Mode: node.mode,
    "Waits for": rule(node) + (node.requireOpen ? ", and an open event" : ""),
    Timeout:
      timeoutOf(node) + (node.timeoutFrom === "last_event" ? " after the latest branch" : ""),
    "Time zone": node.businessHours?.timezone,
    "Warns at": node.warnAt && listed(node.warnAt.map(moment)),
    "Merged to": topic("outputTopic"),
    "Timeouts to": node.timeoutSeconds && topic("timeoutTopic"),
    "Publishes to": published && listed([...new Set(published)]),
    Version: `${node.version}${node.isActive ? "" : ", inactive"}`,
  };
  return html`<div class="details">
    <${Facts} of=${facts} />
    <details>
      <summary>All settings</summary>
      <${Json} raw=${new Raw(stringify(node))} />
    </details>
    <div class="tools">
      ${
        can("write") &&
        html`<${Button} class="primary" onClick=${() => openTestForm(node)}>Send test event<//>`
      }
      ${
        can("admin") &&
        html`
          <${Button} onClick=${open(NodeForm)}>Edit<//>
          <${Button} class="quiet" onClick=${open(DeletionForm)}>Delete<//>
        `
      }
    </div>
  </div>`;
}

export function NodeList({ nodes, cardOf, chosen, onChoose }) {
  const list = useRef(null);
  useLayoutEffect(() => {
    const item = list.current.querySelector(".chosen");
    item?.scrollIntoView({ block: "nearest" });
  }, [chosen, nodes.some((node) => node._id === chosen)]);
  function item(node) {
    const [isChosen, { waiting, queue }] = [node._id === chosen, cardOf(node._id)];
    const counts = [`${number(waiting)} waiting`, queuedLabel(queue)].filter(Boolean);
    return html`<li key=${node._id} class=${isChosen ? "chosen" : ""}>
      <div class="line">
        <${Button} aria-expanded=${isChosen} onClick=${() => onChoose(isChosen ? null : node._id)}>
          ${node.name}
        <//>
        <a href=${href("waiting", { node: node._id })}>${counts.join(" · ")}</a>
      </div>
      ${isChosen && html`<${NodeDetails} node=${node} />`}
    </li>`;
  }
  return html`<ul class="node-list" ref=${list}>${nodes.map(item)}</ul>`;
}

/** `version` changes whenever there are others. */
export function LatestResults({ node, span, version }) {
  const key = `${node} ${span.key}`;
  const load = (place) => api.history({ node, ...span.query, ...place });
  const latest = usePoll(key, async (before) =>
    before?.version === version
      ? before
      : { ...(await fillPage(load, null, LATEST_RESULTS)), version },
  );
  const { ref, rows, notice } = useHeld(key, latest.data?.items, resultKey);
  const item = (result) =>
    html`<li key=${resultKey(result)}>
      <div>
        <${ResultLink} result=${result} />
        <span class="muted">
          ${nodeName(result.mergeNodeId)} · <${RelativeTime} at=${result.completedAt} />
        </span>
      </div>
      <${Badge} word=${result.outcome} />
    </li>`;
  return html`
    <header>
      <h2>Latest results</h2>
      <a href=${href("results", { node, span: span.name })}>See all</a>
    </header>
    <${Trouble} polls=${[latest]} /> ${notice}
    ${rows?.length === 0 && !latest.data?.next && html`<p class="note">None ${span.words}.</p>`}
    <ul class="result-list" ref=${ref}>${rows?.map(item)}</ul>
  `;
}
