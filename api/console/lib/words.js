// How the console puts nodes and joins into words.

const MOST_NAMES = 5;

export const STATUSES = ["success", "skipped", "failure"];

export const number = (count) => count.toLocaleString("en");

/** Such as "3 queued", or nothing if no event waits for its turn. */
export const queuedLabel = (queue) =>
  queue?.count ? `${number(queue.count)}${queue.complete ? "" : "+"} queued` : "";

export const queuedEvents = ({ count, complete }) =>
  (complete ? "" : "At least ") +
  (count === 1 ? "1 event waits for its turn" : `${number(count)} events wait for their turn`);

export const sentence = (text) =>
  text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");

export const isChained = (input) => input.nodeType.toLowerCase() === "merge-node";

export const branchName = (branch) => branch.webhookId ?? `#${branch.branchIndex}`;

export function branchNames(branches) {
  const names = branches.slice(0, MOST_NAMES).map(branchName);
  if (branches.length > MOST_NAMES) names.push(`${number(branches.length - MOST_NAMES)} more`);
  return new Intl.ListFormat("en").format(names);
}

/** What a node waits for, such as "2 of 3". */
export function rule(node) {
  const [listed, count] = [node.inputNodes.length, node.expectedBranchCount];
  if (node.mode === "conditions")
    return node.conditionRelation === "and" ? "all conditions" : "any condition";
  if (node.selectedBranches.length) return `${node.selectedBranches.length} selected`;
  if (node.mode !== "wait_all") return "first success";
  if (!listed) return count ? `any ${count}` : "all branches";
  return count && count < listed ? `${count} of ${listed}` : `all ${listed}`;
}

/** A node that states no conditions has one for each input. */
export function conditionsOf(node) {
  if (node.conditions.length) return node.conditions;
  return node.inputNodes.map(({ nodeId }) => ({ nodeId, statuses: ["success", "skipped"] }));
}
