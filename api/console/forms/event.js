// The forms that send one event: a branch or an `open`, a cancel, and a release.

import { api } from "../lib/api.js";
import { Select } from "../lib/filters.js";
import { STATUSES, bindingsIn, inputName } from "../lib/nodes.js";
import { toast } from "../lib/parts.js";
import { go } from "../lib/routes.js";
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
const asChoices = (words) => words.map((word) => [word, word]);
const TYPES = [
  ["branch", "branch: one has finished"],
  ["open", "open: the join begins"],
];

/** How the next event is to name its branch. One join goes by names or by positions, never both. */
function addressOf(node, join, branch = join?.missingBranches?.[0]) {
  const name = branch?.webhookId ?? node.inputNodes[0]?.nodeId;
  if (name) return { nodeId: name };
  const heard = [...(join?.branches ?? []), ...(join?.pendingBranches ?? [])];
  const byPosition = heard.length
    ? join.byPosition
    : bindingsIn(node.branchesOn).some((binding) => binding.branchIndexFrom);
  const unused = (isTaken, next = 0) => (isTaken(next) ? unused(isTaken, next + 1) : next);
  if (byPosition) {
    const taken = new Set(join?.branches.map((own) => own.branchIndex));
    return { branchIndex: branch?.branchIndex ?? unused((own) => taken.has(own)) };
  }
  const names = new Set(heard.map((own) => own.webhookId));
  const pending = join?.pendingBranches?.[0]?.webhookId;
  return { nodeId: pending ?? `part-${unused((own) => names.has(`part-${own}`), names.size + 1)}` };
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
  return html`<${Field}
    path="stray" label="Take the payload from" wide
    hint="This execution has dead letters, and one of them may have been meant for this branch."
    control=${(ties) => html`<${Select} ...${ties} choices=${choices} value=${chosen} onChoose=${choose} />`}
  />`;
}

const BranchFields = ({ node }) => html`
  ${node.inputNodes.length
    ? html`<${ChoiceField}
        path="nodeId" label="Branch"
        choices=${node.inputNodes.map((input) => [input.nodeId, inputName(input)])}
      />`
    : html`
        <${TextField} path="nodeId" label="Branch" />
        <${NumberField} path="branchIndex" label="Or its position" placeholder="From 0" />
      `}
  <${ChoiceField} path="status" label="Status" choices=${asChoices([...STATUSES, "pending"])} />
`;

const OpenFields = ({ node }) => html`
  <${TextField} path="deadline" label="Deadline" placeholder="Such as 2030-01-31T17:00:00Z" />
  <${NumberField} path="attempt" label="Attempt" placeholder="1" />
  ${!node.inputNodes.length &&
  html`<${ListField} path="expectedBranches" label="Its branches" placeholder="Such as ams, ber" />`}
`;

function EventForm({ node, executionId, address, strays, stray, onSend }) {
  const form = useForm({ executionId, type: "branch", ...address, ...fromStray(stray) });
  const isBranch = form.draft.type === "branch";

  async function onSubmit(values, say) {
    const { nodeId, branchIndex, status, deadline, attempt, expectedBranches, ...rest } = values;
    const own = isBranch ? { nodeId, branchIndex, status } : { deadline, attempt, expectedBranches };
    onSend?.(rest.executionId);
    await sendEvent({ mergeNodeId: node._id, ...own, ...rest }, say, "The join has taken the event");
    go("join", { node: node._id, execution: rest.executionId });
  }
  return html`<${Dialog} form=${form} title="Send an event to ${node.name}" action="Send" onSubmit=${onSubmit}>
    <div class="grid">
      <${TextField} path="executionId" label="Execution id" empty="" />
      <${ChoiceField} path="type" label="Type" choices=${TYPES} />
      <${isBranch ? BranchFields : OpenFields} node=${node} />
      ${!node.inputNodes.length &&
      html`<${NumberField} path="expectedBranchCount" label="Branches in this join" />`}
      ${isBranch && strays.length > 0 && html`<${StrayChoice} form=${form} strays=${strays} first=${stray} />`}
      <${JsonField}
        path="payload" label="Payload" rows=${5} placeholder="Any JSON. With none, it is null."
        hint="This is a real event: consumers see the result that it leads to."
      />
    </div>
  <//>`;
}

const notOpened = (problem) => toast(`The form cannot be opened: ${problem.message}`, "bad");

/** `branch` is a missing one to report. The dead letters are asked for now, so that none is missed. */
export async function openEventForm(node, executionId, join, branch, onSend) {
  try {
    const strays = straysAmong(await api.rejected(executionId), node._id);
    const address = addressOf(node, join, branch);
    const missing = (join?.missingBranches ?? []).slice(0, MOST_COMPARED);
    const names = missing.map((own) => own.webhookId ?? "");
    const stray = likeliest(strays, address.nodeId ?? "", names);
    openDialog(EventForm, { node, executionId, address, strays, stray, onSend });
  } catch (problem) {
    notOpened(problem);
  }
}

/** Test events go to one execution until its join has ended, so that they meet. */
export async function openTestForm(node) {
  const key = `fanin.test.${node._id}`;
  const last = sessionStorage.getItem(key);
  try {
    const join = last && (await api.join(node._id, last));
    const isOpen = last && join?.state !== "ended";
    const executionId = isOpen ? last : `test-${Date.now().toString(36)}`;
    const onSend = (sent) => sessionStorage.setItem(key, sent);
    await openEventForm(node, executionId, isOpen ? join : null, undefined, onSend);
  } catch (problem) {
    notOpened(problem);
  }
}

/** `type` is "cancel" or "release". */
export function EndingForm({ type, mergeNodeId, executionId }) {
  const { action, tone, effect, done } = ENDINGS[type];
  return html`<${Dialog}
    form=${useForm({})} title="${action} ${executionId}?" action=${action} tone=${tone}
    onSubmit=${(_, say) => sendEvent({ mergeNodeId, executionId, type }, say, done)}
  >
    <p>${effect} This cannot be undone.</p>
  <//>`;
}
