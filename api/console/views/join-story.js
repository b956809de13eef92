// What happened to a join, in order, and where that leaves it.
//
// `node` is the version that the join has, or null if that is no longer known.

import { asText } from "../lib/json.js";
import {
  OUTCOMES,
  branchName,
  conditionsOf,
  isQuorum,
  nameOfBranch,
  nodeName,
} from "../lib/nodes.js";
import { RelativeTime, now } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { counted, eitherOf, listed, number } from "../lib/words.js";

const ENDED = {
  timed_out: "timed out",
  failed: "failed",
  cancelled: "was cancelled",
  skipped: "was skipped",
};
const REPORTED = { success: "succeeded", skipped: "was skipped", failure: "reported failure" };

export const stateOf = (join) => join.outcome ?? join.state;

export const isReopenable = ({ outcome }) => outcome === "timed_out" || outcome === "failed";

/** A waiting join and a result have their branches and context in the same form. */
export const contentOf = (join) => ({
  branches: [],
  missingBranches: [],
  pendingBranches: [],
  openedAt: join.openedAt,
  ...(join.result ?? join),
});

const namesOf = (node, branches, type) =>
  listed(branches, { nameOf: (branch) => branchName(node, branch), type });

/** A chain's input has its node's result as its payload, and that says more than its status. */
export function upstreamOutcome({ webhookId, payload }) {
  if (!payload?.text.startsWith(`{"mergeNodeId":${JSON.stringify(webhookId)},`)) return null;
  const outcome = asText(payload.parts().outcome);
  return OUTCOMES.includes(outcome) ? outcome : null;
}

/** Such as "air reported failure and Screening timed out". */
function deeds(node, branches) {
  const deed = (branch) => {
    const outcome = upstreamOutcome(branch);
    const name = outcome ? nodeName(branch.webhookId) : branchName(node, branch);
    return `${name} ${ENDED[outcome] ?? REPORTED[branch.status]}`;
  };
  return listed(branches, { nameOf: deed });
}

const withStatus = (branches, ...statuses) =>
  branches.filter(({ status }) => statuses.includes(status));

/** Each of the node's conditions, with the `branch` that has reported for it, and if it `isMet`. */
export function conditionsFor(node, branches) {
  const reported = new Map(branches.map((branch) => [branch.webhookId, branch]));
  return conditionsOf(node).map(({ nodeId, statuses }) => {
    const branch = reported.get(nodeId);
    return {
      name: nameOfBranch(node, nodeId),
      statuses,
      branch,
      isMet: statuses.includes(branch?.status),
    };
  });
}

function awaited(node, { missingBranches: missing, needs, awaitsOpen }) {
  const names = namesOf(node, missing);
  if (awaitsOpen) return `Waiting for its open event${names && `, and lacks ${names}`}.`;
  if (!missing.length) {
    return needs
      ? "Waiting for a branch that succeeds."
      : "Waiting for an event to give its count.";
  }
  if (needs > missing.length) return `It can no longer merge, but waits to hear from ${names}.`;
  if (needs === 1) return `Waiting for ${namesOf(node, missing, "disjunction")}.`;
  return needs < missing.length
    ? `Waiting for ${number(needs)} of ${names}.`
    : `Waiting for ${names}.`;
}

function whyMerged(node, { mode, branches, missingBranches, released }) {
  if (released)
    return `Released${missingBranches.length ? ` without ${namesOf(node, missingBranches)}` : ""}.`;
  if (mode === "conditions") {
    if (!node) return `Merged on its conditions, after ${deeds(node, branches)}.`;
    const met = conditionsFor(node, branches).filter(({ isMet }) => isMet);
    return `Merged, as ${deeds(
      node,
      met.map(({ branch }) => branch),
    )}.`;
  }
  const [good, others] = [
    withStatus(branches, "success"),
    withStatus(branches, "failure", "skipped"),
  ];
  const besides = others.length ? ` Before that, ${deeds(node, others)}.` : "";
  return `Merged with ${namesOf(node, good) || "no branch that succeeded"}.${besides}`;
}

function whyFailed(node, { mode, branches, error }) {
  if (error) return `Failed: ${error}.`;
  if (mode === "conditions") {
    if (!node) return `Failed on its conditions, after ${deeds(node, branches)}.`;
    const unmet = conditionsFor(node, branches).filter(({ branch, isMet }) => branch && !isMet);
    const why = ({ branch, statuses }) =>
      `${deeds(node, [branch])}, but its condition is ${eitherOf(statuses)}`;
    return `Failed: ${unmet.map(why).join("; ")}.`;
  }
  const selected = new Set(node?.selectedBranches);
  const mattering = branches.filter(({ webhookId }) => !selected.size || selected.has(webhookId));
  // Where only successes count, a skip is as much to blame as a failure.
  const needed = node && !selected.size && (node.mode !== "wait_all" || isQuorum(node));
  const misses = withStatus(mattering, "failure", ...(needed || !node ? ["skipped"] : []));
  if (!misses.length) return "Failed, as it had no branch that could succeed.";
  const count = needed && isQuorum(node) ? node.expectedBranchCount : 1;
  const need = needed ? `it needs ${counted(count, "success", "successes")}, but ` : "";
  return `Failed: ${need}${deeds(node, misses)}.`;
}

function ending(deadline) {
  if (!deadline) return "It has no deadline.";
  const time = html`<${RelativeTime} at=${deadline} />`;
  return Date.parse(deadline) > now() - 1000
    ? html`It times out ${time}.`
    : html`Its deadline was ${time}, and its timeout has yet to be judged.`;
}

/** A sentence or two that answer "why has this not merged?". */
export function summary(join, node) {
  const content = contentOf(join);
  if (join.state === "waiting") return html`${awaited(node, content)} ${ending(content.deadline)}`;
  if (!join.result) return "It has ended, and its topic no longer holds the result.";
  const missing = namesOf(node, content.missingBranches);
  const without = missing && ` without ${missing}`;
  switch (join.outcome) {
    case "merged":
      return whyMerged(node, content);
    case "failed":
      return whyFailed(node, content);
    case "timed_out":
      return `Timed out${without}.${content.error ? ` It has no bundles: ${content.error}.` : ""}`;
    case "cancelled":
      return `Cancelled${without}.`;
    default:
      return "Skipped, as every branch that it waited for was.";
  }
}

/** The steps so far, earliest first, and the end or the deadline if there is one. */
export function stepsOf(join, node) {
  const { openedAt, branches, pendingBranches, completedAt, deadline } = contentOf(join);
  const reports = [...branches, ...pendingBranches].map((branch) => ({
    at: branch.receivedAt ?? branch.since,
    title: branchName(node, branch),
    word: branch.status ?? "pending",
    branch,
  }));
  reports.sort((one, other) => Date.parse(one.at) - Date.parse(other.at));
  return {
    past: [...(openedAt ? [{ at: openedAt, title: "Opened" }] : []), ...reports],
    end: completedAt
      ? { at: completedAt, title: "Ended", word: join.outcome }
      : deadline && { at: deadline, title: "Deadline", isAhead: true },
  };
}
