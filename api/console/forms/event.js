// The forms that send one event: a branch or an `open`, a cancel, and a release.

import { api } from "../lib/api.js";
import { Select, asChoices } from "../lib/filters.js";
import { STATUSES, bindingsIn, inputName } from "../lib/nodes.js";
import { toast } from "../lib/parts.js";
import { go, route } from "../lib/routes.js";
import { html, useState } from "../lib/ui.js";
import { inWords } from "../lib/words.js";
import { Dialog, openDialog } from "./dialog.js";
import { useForm } from "./draft.js";
import { ChoiceField, Field, JsonField, ListField, NumberField, TextField } from "./fields.js";
import { sendEvent } from "./sending.js";
import { likeliest, straysAmong } from "./strays.js";

const MOST_COMPARED = 100;
const ENDINGS = {
  cancel: {
    action: "Cancel join",
    tone: "danger",
    effect: "It ends as cancelled, and branches that come later are discarded.",
    done: "The join is cancelled",
  },
  release: {
    action: "Release join",
    effect: "It merges as it stands, without the branches that are missing.",
    done: "The join is released",
  },
};
const TYPES = [
  ["branch", "branch: one has finished"],
  ["open", "open: the join begins"],
];

function firstFree(from, isTaken) {
  let number = from;
  while (isTaken(number)) number += 1;
  return number;
}

/** How the next event is to name its branch. One join goes by names or by positions, never both. */
function addressOf(node, join, branch = join?.missingBranches?.[0]) {
  const name = branch?.webhookId ?? node.inputNodes[0]?.nodeId;
  if (name) return { nodeId: name };
  const heard = [...(join?.branches ?? []), ...(join?.pendingBranches ?? [])];
  const bindings = bindingsIn(node.branchesOn);
  const isBoundByPosition = bindings.some((binding) => binding.branchIndexFrom);
  if (heard.length ? join.byPosition : bindings.length ? isBoundByPosition : branch) {
    const taken = new Set(join?.branches.map((own) => own.branchIndex));
    return { branchIndex: branch?.branchIndex ?? firstFree(0, (own) => taken.has(own)) };
  }
  const names = new Set(heard.map((own) => own.webhookId));
  const number = firstFree(names.size + 1, (own) => names.has(`part-${own}`));
  return { nodeId: join?.pendingBranches?.[0]?.webhookId ?? `part-${number}` };
}

const fromStray = (stray) => ({
  payload: stray?.payload,
  status: STATUSES.includes(stray?.status) ? stray.status : "success",
});

function StrayChoice({ form, strays, first }) {
  const [chosen, setChosen] = useState(first);
  function choose(stray) {
    setChosen(stray);
    for (const [name, value] of Object.entries(fromStray(stray))) form.set(name, value);
  }
  const choices = [
    [undefined, "No dead letter"],
    ...strays.map((stray) => [stray, `“${stray.name ?? "?"}”: ${inWords(stray.reason)}`]),
  ];
  const control = (ties) =>
    html`<${Select} ...${ties} choices=${choices} value=${chosen} onChoose=${choose} />`;
  return html`<${Field}
    path="stray" label="Take the payload from" wide
    hint="This execution has dead letters, and one of them may have been meant for this branch."
    control=${control}
  />`;
}

const BranchFields = ({ node }) => html`
  ${
    node.inputNodes.length
      ? html`<${ChoiceField}
          path="nodeId" label="Branch"
          choices=${node.inputNodes.map((input) => [input.nodeId, inputName(input)])}
        />`
      : html`
          <${TextField} path="nodeId" label="Branch" />
          <${NumberField}
            path="branchIndex" label="Or its position" placeholder="From 0"
            hint="All of a join's events must have one, or none."
          />
        `
  }
  <${ChoiceField} path="status" label="Status" choices=${asChoices([...STATUSES, "pending"])} />
`;

const OpenFields = ({ node }) => html`
  <${TextField} path="deadline" label="Deadline" placeholder="Such as 2030-01-31T17:00:00Z" />
  <${NumberField} path="attempt" label="Attempt" placeholder="1" />
  ${
    !node.inputNodes.length &&
    html`<${ListField} path="expectedBranches" label="Its branches" placeholder="Such as ams, ber" />`
  }
`;

function EventForm({ node, executionId, address, strays, stray, onSend }) {
  const form = useForm({ executionId, type: "branch", ...address, ...fromStray(stray) });
  const isBranch = form.draft.type === "branch";

  async function onSubmit(values, say) {
    const { nodeId, branchIndex, status, deadline, attempt, expectedBranches, ...rest } = values;
    const own = isBranch
      ? { nodeId, branchIndex, status }
      : { deadline, attempt, expectedBranches };
    const { visit } = route.value;
    onSend?.(rest.executionId);
    await sendEvent(
      { mergeNodeId: node._id, ...own, ...rest },
      say,
      "The join has taken the event",
    );
    // Whoever has gone elsewhere meanwhile is left there.
    if (visit === route.value.visit) go("join", { node: node._id, execution: rest.executionId });
  }
  return html`<${Dialog}
    form=${form} title="Send an event to ${node.name}" action="Send" onSubmit=${onSubmit}
  >
    <div class="grid">
      <${TextField} path="executionId" label="Execution id" empty="" />
      <${ChoiceField} path="type" label="Type" choices=${TYPES} />
      <${isBranch ? BranchFields : OpenFields} node=${node} />
      ${
        !node.inputNodes.length &&
        html`<${NumberField} path="expectedBranchCount" label="Branches in this join" />`
      }
      ${
        isBranch &&
        strays.length > 0 &&
        html`<${StrayChoice} form=${form} strays=${strays} first=${stray} />`
      }
      <${JsonField}
        path="payload" label="Payload" rows=${5} placeholder="Any JSON. With none, it is null."
        hint="This is a real event: consumers see the result that it leads to."
      />
    </div>
  <//>`;
}

let isOpening = false;

/** `load` gives the form's properties. A second click while it is at that opens no second form. */
async function openAfter(load) {
  if (isOpening) return;
  isOpening = true;
  try {
    openDialog(EventForm, await load());
  } catch (problem) {
    toast(`The form cannot be opened: ${problem.message}`, "bad");
  } finally {
    isOpening = false;
  }
}

/** The dead letters are asked for now, so that none is missed. */
async function startOf(node, executionId, join, branch) {
  const strays = straysAmong(await api.rejected(executionId), node._id);
  const address = addressOf(node, join, branch);
  const names = (branches = []) =>
    branches.slice(0, MOST_COMPARED).map((own) => own.webhookId ?? "");
  const stray = likeliest(
    strays,
    address.nodeId ?? "",
    names(join?.branches),
    names(join?.missingBranches),
  );
  return { node, executionId, address, strays, stray };
}

/** `join` has the branches so far, if there is one. `branch` is a missing one to report. */
export const openEventForm = (...given) => openAfter(() => startOf(...given));

/** Test events go to one execution until its join has ended, so that they meet. */
export const openTestForm = (node) =>
  openAfter(async () => {
    const key = `fanin.test.${node._id}`;
    const last = sessionStorage.getItem(key);
    const join = last && (await api.join(node._id, last));
    const goesOn = last && join?.state !== "ended";
    const executionId = goesOn ? last : `test-${Date.now().toString(36)}`;
    const onSend = (sent) => sessionStorage.setItem(key, sent);
    return { ...(await startOf(node, executionId, goesOn ? join : null)), onSend };
  });

/** `type` is "cancel" or "release". */
export function EndingForm({ type, mergeNodeId, executionId }) {
  const { action, tone, effect, done } = ENDINGS[type];
  async function onSubmit(_, say) {
    // Where the id is free again, a cancel would open another join, and end that.
    const join = await api.join(mergeNodeId, executionId);
    if (join?.state !== "waiting") {
      throw new Error(
        `not sent: the join had already ended${join ? `: ${inWords(join.outcome)}` : ""}`,
      );
    }
    await sendEvent({ mergeNodeId, executionId, type }, say, done);
  }
  return html`<${Dialog}
    form=${useForm({})} title="${action} ${executionId}?" action=${action} tone=${tone}
    onSubmit=${onSubmit}
  >
    <p>${effect} This cannot be undone.</p>
  <//>`;
}
