// What a change or a deletion of a node means for the joins that wait on it.

import { api } from "../../lib/api.js";
import { JoinLink, toast } from "../../lib/parts.js";
import { usePoll } from "../../lib/poll.js";
import { href } from "../../lib/routes.js";
import { html, useState } from "../../lib/ui.js";
import { counted, eitherOf, number, queuedEvents } from "../../lib/words.js";
import { Dialog } from "../dialog.js";
import { useForm } from "../draft.js";

export function WhatWaits({ node }) {
  const { data } = usePoll(node._id, () => Promise.all([api.waitingCounts(), api.queueCounts()]));
  if (!data) return null;
  const [joins, queue] = data.map((counts) => counts.get(node._id));
  const waiting = `${counted(joins ?? 0, "join is", "joins are")} waiting.`;
  return queue?.count ? `${waiting} ${queuedEvents(queue)}.` : waiting;
}

export function LeftBehind({ node }) {
  const { versions, count, complete, executionIds } = node.leftBehind;
  const joins = counted(count, "waiting join stays", "waiting joins stay");
  const which = complete ? joins : count ? `At least ${joins}` : "Any joins that wait stay";
  const item = (id) => html`<li><${JoinLink} node=${node._id} execution=${id} /></li>`;
  return html`<div class="report" role="status">
    <p>Version ${node.version} is saved, but not every join could be moved to it.</p>
    <p>
      <strong>${which} on version ${eitherOf(versions.map(String))}</strong>, whose inputs have
      ${" "}since been renamed, removed or reordered. They keep that version's settings.
    </p>
    <ul class="ids">
      ${executionIds.map(item)}
      ${count > executionIds.length && html`<li>${number(count - executionIds.length)} more</li>`}
    </ul>
    <p><a href=${href("waiting", { node: node._id })}>Cancel or release them in Waiting</a></p>
  </div>`;
}

export function DeletionForm({ node }) {
  const [seen, setSeen] = useState(node);
  async function onSubmit() {
    await api.deleteNode(seen).catch(async (problem) => {
      if (problem.status !== 412) throw problem;
      setSeen((await api.node(node._id)) ?? seen);
      throw new Error(
        "not deleted: someone has just changed it. Press Delete to delete it all the same",
      );
    });
    toast(`${node.name} is deleted`);
  }
  return html`<${Dialog}
    form=${useForm({})} title="Delete ${node.name}?" action="Delete" tone="danger"
    onSubmit=${onSubmit}
  >
    <p>
      Later events will open no join. Joins that are waiting go on until they end, and events
      ${" "}that already wait for their turn can still open theirs.
    </p>
    <p class="note" role="status"><${WhatWaits} node=${node} /></p>
  <//>`;
}
