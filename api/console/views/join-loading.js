// Finding a join, and the version of its node that it has.

import { api } from "../lib/api.js";
import { fillPage } from "../lib/lists.js";
import { learnOf } from "../lib/nodes.js";

/** A join as a lookup gave it, with its `node`. `before` spares asking for the same version again. */
export async function withNode(nodeId, join, before) {
  if (!join?.nodeVersion) return { join, node: null };
  await learnOf([nodeId]);
  const isKnown = before?.node?.version === join.nodeVersion;
  return { join, node: isKnown ? before.node : await api.nodeAt(nodeId, join.nodeVersion) };
}

/** A result that no lookup finds, as its id has been forgotten or has had another join since. */
async function pastResult(node, executionId, completed) {
  const filter = { node, executionId, since: completed, until: completed };
  let page = {};
  do page = await fillPage((place) => api.history({ ...filter, ...place }), page.next, 1);
  while (page.next && !page.items.length);
  const [result] = page.items;
  return result && { state: "ended", outcome: result.outcome, result };
}

/**
 * The `join` as it stands. If the result that was `completed` then is not that one's, it is the
 * `join` instead, and `present` is what stands now.
 */
export async function loadJoin(nodeId, executionId, completed, before) {
  const present = await api.join(nodeId, executionId);
  if (completed && present?.result?.completedAt !== completed) {
    const past = before?.isPast ? before.join : await pastResult(nodeId, executionId, completed);
    await learnOf([nodeId]);
    if (past) return { join: past, node: null, isPast: true, present };
  }
  return withNode(nodeId, present, before);
}
