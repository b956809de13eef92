// The present nodes, and how the console puts a node into words.

import { api } from "./api.js";
import { duration, shortDuration } from "./times.js";
import { Store } from "./ui.js";
import { counted } from "./words.js";

export const STATUSES = ["success", "skipped", "failure"];
export const OUTCOMES = ["merged", "timed_out", "failed", "skipped", "cancelled"];

/** By id, once they have been loaded. */
export const nodes = new Store(null);

export const nodeName = (id) => nodes.value?.get(id)?.name ?? id;

let [asked, answered] = [0, 0];

export async function loadNodes() {
  const turn = (asked += 1);
  const loaded = await api.nodes();
  // An earlier answer may come later.
  if (turn < answered) return;
  answered = turn;
  nodes.set(new Map(loaded.map((node) => [node._id, node])));
}

const deleted = new Set();

/** An id that is not among the nodes may be that of one which has only just been made. */
export async function learnOf(ids) {
  const unknown = ids.filter((id) => !nodes.value?.has(id) && !deleted.has(id));
  if (unknown.length) await loadNodes();
  for (const id of unknown) if (!nodes.value.has(id)) deleted.add(id);
}

/** As far as `learnOf` has found out. */
export const isDeleted = (id) => deleted.has(id) && !nodes.value.has(id);

export const isChained = (input) => input.nodeType.toLowerCase() === "merge-node";

/** `openOn` and its like take one binding or a list. */
export const bindingsIn = (given) => [given ?? []].flat();

export const inputName = (input) => (isChained(input) ? nodeName(input.nodeId) : input.nodeId);

/** A chain's input goes by the name of its node. */
export function nameOfBranch(node, name) {
  const input = nodes.value?.has(name) && node?.inputNodes.find(({ nodeId }) => nodeId === name);
  return input ? inputName(input) : name;
}

export const branchName = (node, { webhookId, branchIndex }) =>
  webhookId === null ? `#${branchIndex}` : nameOfBranch(node, webhookId);

export const isQuorum = ({ mode, selectedBranches, expectedBranchCount, inputNodes }) =>
  mode === "wait_all" &&
  !selectedBranches.length &&
  expectedBranchCount > 0 &&
  expectedBranchCount < inputNodes.length;

/** What a node waits for, such as "2 of 3". */
export function rule(node) {
  const [inputs, count] = [node.inputNodes.length, node.expectedBranchCount];
  if (node.mode === "conditions") {
    return node.conditionRelation === "and" ? "all conditions" : "any condition";
  }
  if (node.selectedBranches.length) return `${node.selectedBranches.length} selected`;
  if (node.mode !== "wait_all") return "first success";
  if (!inputs) return count ? counted(count, "branch", "branches") : "all branches";
  return isQuorum(node) ? `${count} of ${inputs}` : `all ${inputs}`;
}

/** Such as "8 h of business hours". */
export function timeoutOf({ timeoutSeconds, businessHours }) {
  if (!timeoutSeconds) return "no timeout";
  const span = duration(timeoutSeconds * 1000, !businessHours);
  return businessHours ? `${span} of business hours` : span;
}

/** One of `warnAt`. Beside business hours, a day could mean 24 open hours or one working day. */
export const momentOf = (moment, businessHours) =>
  typeof moment === "number" ? shortDuration(moment, !businessHours) : moment;

/** A node that states no conditions has one for each input. */
export function conditionsOf(node) {
  if (node.conditions.length) return node.conditions;
  return node.inputNodes.map(({ nodeId }) => ({ nodeId, statuses: ["success", "skipped"] }));
}
