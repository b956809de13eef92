// The form that creates or edits a node.

import { isUnaskable } from "../../lib/api.js";
import { Problem } from "../../lib/http.js";
import { stringify } from "../../lib/json.js";
import { nodes } from "../../lib/nodes.js";
import { toast } from "../../lib/parts.js";
import { go } from "../../lib/routes.js";
import { html, useState } from "../../lib/ui.js";
import { Dialog } from "../dialog.js";
import { resolve, useForm } from "../draft.js";
import { CheckField, ChoiceField, DurationField, Section, TextField } from "../fields.js";
import { TriggersSection } from "./bindings.js";
import { Branches } from "./inputs.js";
import { NEW_NODE, draftOf, nodeOf } from "./model.js";
import { ResultSection } from "./result.js";
import { Saving } from "./saving.js";
import { TimeFields } from "./time.js";
import { LeftBehind, WhatWaits } from "./waiting.js";

const LONGEST_MADE_ID = 48;
const ORDERINGS = [
  ["auto", "auto: by time, with a short cut for keyed events"],
  ["time", "time: always in order of time"],
  ["arrival", "arrival: as they are read"],
];

/** Services and chains go by the id, so it is made readable, and is known before it is saved. */
function idFor(name, taken) {
  const words = (name ?? "")
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .toLowerCase()
    .match(/[a-z0-9]+/g);
  const stem = words?.join("-").slice(0, LONGEST_MADE_ID) ?? "node";
  let id = stem;
  for (let count = 2; taken.has(id); count += 1) id = `${stem}-${count}`;
  return id;
}

const MoreSection = ({ node }) =>
  html`<${Section}
    title="More settings"
    isUsed=${
      !node.isActive ||
      !node.failFast ||
      (node.ordering ?? "auto") !== "auto" ||
      node.rememberSeconds !== NEW_NODE.rememberSeconds
    }
  >
    <${CheckField} path="isActive" label="Active: new joins may open" />
    <${CheckField} path="failFast" label="Fail as soon as the join cannot succeed" />
    <${ChoiceField} path="ordering" label="Order of events" choices=${ORDERINGS} />
    <${DurationField}
      path="rememberSeconds" label="Remember an ended join for" empty=${NEW_NODE.rememberSeconds}
      placeholder="7d" hint="For so long, its execution id opens no new join."
    />
    <${CheckField} path="showsTypes" label="Show each input's type, which is only a label" />
  <//>`;

/** With no `node`, it creates one. */
export function NodeForm({ node }) {
  const original = node ?? NEW_NODE;
  const form = useForm(() => draftOf(original));
  // The ids as of the opening: a node that this form has made must not make it choose another.
  const [{ saving, taken }] = useState(() => ({
    saving: new Saving(node),
    taken: new Set(nodes.value?.keys()),
  }));
  const [name, id] = resolve([form.draft.name, form.draft._id]);
  const madeId = saving.unansweredId ?? idFor(name, taken);

  async function onSubmit(values) {
    if (isUnaskable(id)) throw new Problem({ field: "_id", detail: "must be more than dots" });
    const wanted = { ...nodeOf(values, original), _id: id ?? madeId };
    const saved = await saving.save(wanted, values.applyToPending);
    if (saved.leftBehind) return html`<${LeftBehind} node=${saved} />`;
    if (!node) go("", { node: saved._id });
    toast(saved.version === node?.version ? "Nothing was changed" : `${saved.name} is saved`);
  }

  const count = stringify(resolve(form.draft.expectedBranchCount) ?? null);
  const isConfirming = saving.isAskedAboutQuorum && count === `${node.expectedBranchCount}`;
  return html`<${Dialog}
    form=${form} isWide title=${node ? `Edit ${node.name}` : "New merge node"} onSubmit=${onSubmit}
    action=${isConfirming ? "Save as a quorum" : node ? "Save" : "Create"}
  >
    <div class="grid">
      <${TextField} path="name" label="Name" empty=${null} />
      <${TextField}
        path="_id" label="Id" disabled=${Boolean(node)} placeholder=${madeId}
        hint=${!node && "Events name the node by this, and it cannot be changed."}
      />
      <${Branches} />
      <${TimeFields} />
    </div>
    <${TriggersSection} node=${original} />
    <${ResultSection} node=${original} />
    <${MoreSection} node=${original} />
    ${
      node &&
      html`<div class="grid last">
        <${CheckField}
          path="applyToPending" label="Apply to waiting joins too"
          hint=${html`<${WhatWaits} node=${node} /> Without this, they keep their version.`}
        />
      </div>`
    }
  <//>`;
}
