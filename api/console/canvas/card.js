// One node on the canvas: its inputs, the node itself, and what has come of its joins.
//
// Each element with `data-port` is where a line starts or ends.

import { bindingsIn, inputName, isChained, rule, timeoutOf } from "../lib/nodes.js";
import { href } from "../lib/routes.js";
import { classes, html } from "../lib/ui.js";
import { inWords, number, queuedLabel } from "../lib/words.js";

const MOST_INPUTS = 24;
const RARE_OUTCOMES = ["failed", "skipped", "cancelled"];

/** Each has a `kind` and a `name`, and maybe the `topic` or the `upstream` node that feeds it. */
function sourcesOf(node) {
  const bound = (field, name) =>
    bindingsIn(node[field]).map(({ topic }) => ({ kind: "open", name, topic }));
  const inputs = node.inputNodes.map((input) => ({
    kind: isChained(input) ? "chain" : "input",
    name: inputName(input),
    topic: input.topic,
    upstream: isChained(input) ? input.nodeId : undefined,
  }));
  const branches = inputs.length ? inputs : bound("branchesOn", "branches");
  const all = [
    ...bound("openOn", "opens"),
    ...(branches.length ? branches : [{ kind: "open", name: "any branch" }]),
    ...bound("cancelOn", "cancels"),
  ];
  const shown = all.filter(({ upstream }, place) => upstream || place < MOST_INPUTS);
  const more = { kind: "open", name: `${number(all.length - shown.length)} more` };
  return all.length > shown.length ? [...shown, more] : shown;
}

const source = ({ kind, name, topic, upstream }) =>
  html`<li class="pill ${kind}" data-port="in" data-kind=${kind} data-upstream=${upstream}>
    ${name}${topic && html`<small>${topic}</small>`}
  </li>`;

/** `outcomes` are its counts, if they are known, and `suffix` says if there may be more. */
function Outcomes({ node, outcomes, suffix, span, feedsChain }) {
  const count = (outcome) => outcomes?.get(outcome) ?? 0;
  // A join may have a deadline of its own, though its node has no timeout.
  const timed = node.timeoutSeconds || count("timed_out") ? ["timed_out"] : [];
  const pill = (outcome) =>
    html`<li key=${outcome} class="pill ${outcome}" data-port="out" data-kind=${outcome}>
      <a href=${href("results", { node: node._id, outcome, span })}>
        ${outcomes ? number(count(outcome)) + suffix : "…"} ${inWords(outcome)}
      </a>
    </li>`;
  return html`<ul class="outcomes">
    ${["merged", ...timed, ...RARE_OUTCOMES.filter(count)].map(pill)}
    ${feedsChain && html`<li class="onward" data-port="onward" />`}
  </ul>`;
}

export function NodeCard({ node, waiting, queue, isChosen, hub, style, ...outcomes }) {
  const state = [`${number(waiting)} waiting`, queuedLabel(queue), !node.isActive && "inactive"];
  return html`<section class="node" data-node=${node._id} aria-label=${node.name} style=${style}>
    <ul class="sources">${sourcesOf(node).map(source)}</ul>
    <button
      type="button" data-port="hub" aria-pressed=${isChosen} ...${hub}
      class=${classes("hub", !node.isActive && "inactive")}
    >
      <strong>${node.name}</strong>
      <span>${rule(node)} · ${timeoutOf(node)}</span>
      <b>${state.filter(Boolean).join(" · ")}</b>
    </button>
    <${Outcomes} node=${node} ...${outcomes} />
  </section>`;
}
