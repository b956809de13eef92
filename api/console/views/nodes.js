// The first screen: the canvas, and beside it the chosen node and the latest results.

import { Canvas } from "../canvas/canvas.js";
import { openDialog } from "../forms/dialog.js";
import { NodeForm } from "../forms/node/form.js";
import { api } from "../lib/api.js";
import { Select } from "../lib/filters.js";
import { can } from "../lib/health.js";
import { nodes } from "../lib/nodes.js";
import { Button, Trouble, toast, useTitle } from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { amend } from "../lib/routes.js";
import { SPANS, spanOf } from "../lib/spans.js";
import { added, useResultTally } from "../lib/tally.js";
import { html, useState } from "../lib/ui.js";
import { LatestResults, NodeList } from "./node-panel.js";

const KEYS = { input: "Input", chain: "Chain", merged: "Merged", timed_out: "Timed out" };

const lineKey = ([kind, label]) => html`<span class="line-key ${kind}">${label}</span>`;

async function load() {
  const askedAt = performance.now();
  const asking = [api.positions(), api.waitingCounts(), api.queueCounts()];
  const [positions, waiting, queued] = await Promise.all(asking);
  return { positions, waiting, queued, askedAt };
}

const CreateButton = ({ children }) =>
  can("admin") &&
  html`<${Button} class="primary" onClick=${() => openDialog(NodeForm)}>${children}<//>`;

const Welcome = () =>
  html`<div class="welcome">
    <img src="console/icon.svg" alt="" />
    <h1>No merge nodes yet</h1>
    <p class="muted">
      A merge node says which branches to wait for. Create one, send it a test event, and watch the
      ${" "}join wait for the rest.
    </p>
    <${CreateButton}>Create a node<//>
    <p class="note">For nodes with traffic to look at, run <code>fanin serve --demo</code></p>
  </div>`;

/** A node that was dropped stays there until the server has been asked since it was saved. */
function usePlacing(loaded) {
  const [drop, setDrop] = useState(null);
  async function place(id, position) {
    setDrop({ id, position, savedAt: Infinity });
    await api.place(id, position).catch((problem) => toast(`Not moved: ${problem.message}`, "bad"));
    setDrop((own) => (own.position === position ? { ...own, savedAt: performance.now() } : own));
  }
  const isAhead = drop && loaded?.askedAt < drop.savedAt;
  return [
    new Map([...(loaded?.positions ?? []), ...(isAhead ? [[drop.id, drop.position]] : [])]),
    place,
  ];
}

export function NodesView({ parameters }) {
  const chosen = nodes.value?.get(parameters.node);
  const span = spanOf({ span: parameters.span }, "1h");
  const [state, tally] = [usePoll("nodes", load), useResultTally({}, span)];
  const [positions, place] = usePlacing(state.data);
  useTitle(chosen?.name, "Nodes");
  if (!nodes.value || !state.data) return html`<${Trouble} polls=${[state]} />`;
  if (!nodes.value.size) return html`<${Welcome} />`;

  const steps = tally.steps && Map.groupBy(tally.steps, (step) => step.node);
  const cardOf = (id) => ({
    waiting: state.data.waiting.get(id) ?? 0,
    queue: state.data.queued.get(id),
    outcomes: steps && added(...(steps.get(id) ?? []).map((step) => step.outcomes)),
    suffix: tally.caveat ? "+" : "",
    span: span.name,
  });
  const shared = {
    nodes: [...nodes.value.values()],
    cardOf,
    chosen: chosen?._id,
    onChoose: (node) => amend({ node }),
  };
  return html`<div class="nodes">
    <div class="stage">
      <${Trouble} polls=${[state, tally]} />
      <${Canvas} ...${shared} positions=${positions} onMove=${can("admin") ? place : undefined} />
      <div class="legend">
        ${Object.entries(KEYS).map(lineKey)}
        <span class="muted grow">${tally.caveat} Results are counted ${span.words}</span>
        <${Select}
          aria-label="Span" value=${span.name} onChoose=${(name) => amend({ span: name })}
          choices=${[...SPANS].map(([name, { label }]) => [name, label])}
        />
      </div>
    </div>
    <aside>
      <header><h2>Merge nodes</h2><${CreateButton}>New node<//></header>
      <${NodeList} ...${shared} />
      <${LatestResults} node=${chosen?._id} span=${span} version="${tally.total} ${span.startMs}" />
    </aside>
  </div>`;
}
