// Dead letters that may have been meant for a branch that is missing.

import { Raw, asText } from "../lib/json.js";

// How many edits may turn a name into another that it was a slip for, by the length of that one.
const SLIPS_PER_CHARACTER = 1 / 3;

/** The fields of a dead letter's value, if that was meant to be an event. */
export function eventIn({ record }) {
  const fields = record.value.parts();
  return fields?.executionId || fields?.mergeNodeId ? fields : null;
}

/** Those with a payload that were sent to this node, or to one that does not exist. */
export function straysAmong(rejections, nodeId) {
  const isStray = ({ reason, mergeNodeId }) =>
    reason === "unknown_node" ||
    (mergeNodeId === nodeId && ["unknown_branch", "invalid_event"].includes(reason));
  return rejections.filter(isStray).flatMap((letter) => {
    const event = eventIn(letter);
    if (event && asText(event.type ?? new Raw('"branch"')).toLowerCase() !== "branch") return [];
    // A record from a user's topic is its own payload.
    const payload = event ? event.payload : letter.record.value;
    const status = asText(event?.status).toLowerCase();
    return payload ? [{ name: letter.nodeId, reason: letter.reason, status, payload }] : [];
  });
}

function editsBetween(one, other) {
  let row = Array.from({ length: other.length + 1 }, (_, place) => place);
  for (let at = 0; at < one.length; at += 1) {
    const above = row;
    row = [at + 1];
    for (let place = 0; place < other.length; place += 1) {
      const swap = above[place] + (one[at] === other[place] ? 0 : 1);
      row.push(Math.min(swap, above[place + 1] + 1, row[place] + 1));
    }
  }
  return row.at(-1);
}

/** The one that was most likely meant for `name`, in a join with these other branches. */
export function likeliest(strays, name, heard, missing) {
  const edits = (stray, own) =>
    editsBetween((stray.name ?? "").trim().toLowerCase(), own.toLowerCase());
  const isSlip = (stray, own) => edits(stray, own) <= Math.round(own.length * SLIPS_PER_CHARACTER);
  const isAnothers = (stray) =>
    [...heard, ...missing].some(
      (own) => isSlip(stray, own) && edits(stray, own) < edits(stray, name),
    );
  const free = strays.filter((stray) => !isAnothers(stray));
  const [nearest] = free.sort((one, other) => edits(one, name) - edits(other, name));
  if (nearest && isSlip(nearest, name)) return nearest;
  // However it is spelt, this very join's one unknown branch must be its one missing branch.
  const unknown = free.filter(({ reason }) => reason === "unknown_branch");
  return unknown.length === 1 && missing.length === 1 ? unknown[0] : undefined;
}
