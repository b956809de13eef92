// A node as the form holds it, and back.
//
// Each input also has what the mode asks about it, so `selectedBranches` and `conditions` cannot
// name a branch that is gone.

import { Problem } from "../../lib/http.js";
import { stringify } from "../../lib/json.js";
import { bindingsIn, conditionsOf, isChained } from "../../lib/nodes.js";
import { keyed, unkeyed } from "../fields.js";

const BINDING_LISTS = ["openOn", "cancelOn", "branchesOn"];
const SET_BY_FANIN = ["ownerId", "createdAt", "updatedAt", "version"];
const RULE = [
  ...["mode", "inputNodes", "expectedBranchCount", "maxFailures"],
  ...["selectedBranches", "conditions", "conditionRelation"],
];
// What it means to leave these out. For the rest, that is null.
const UNSTATED = { ordering: "auto", requireOpen: false };

export const USUAL_TYPE = "webhook";
export const NEW_INPUT = { source: "events", nodeType: USUAL_TYPE, meets: ["success", "skipped"] };
export const NEW_NODE = {
  mode: "wait_all",
  inputNodes: [{ nodeType: USUAL_TYPE }, { nodeType: USUAL_TYPE }],
  selectedBranches: [],
  conditions: [],
  conditionRelation: "or",
  maxFailures: 0,
  failFast: true,
  timeoutSeconds: 300,
  timeoutFrom: "open",
  rememberSeconds: 604_800,
  isActive: true,
};

export const isDate = (day) => /^\d/.test(day);

function inputDrafts(node) {
  const conditions = new Map(conditionsOf(node).map((own) => [own.nodeId, own.statuses]));
  const selected = new Set(node.selectedBranches);
  return node.inputNodes.map((input) =>
    keyed({
      ...input,
      ...(isChained(input) && { source: "node", upstream: input.nodeId }),
      ...(!isChained(input) && { source: input.topic ? "topic" : "events" }),
      isSelected: selected.has(input.nodeId),
      meets: conditions.get(input.nodeId) ?? [],
    }),
  );
}

function hoursDraft({ days, ...rest }) {
  const part = (ofDates) =>
    Object.fromEntries(Object.entries(days).filter(([day]) => isDate(day) === ofDates));
  return { ...rest, days: part(false), dates: part(true) };
}

export const draftOf = (node) => ({
  ...node,
  ...Object.fromEntries(BINDING_LISTS.map((name) => [name, bindingsIn(node[name]).map(keyed)])),
  inputNodes: inputDrafts(node),
  businessHours: node.businessHours && hoursDraft(node.businessHours),
  publish: (node.publish ?? []).map(keyed),
});

/** Which settings the mode heeds. The others are neither shown nor saved. */
export function heeded({ mode, inputNodes }, count) {
  const selection = mode === "wait_all" || mode === "wait_any";
  const selects = selection && inputNodes.some((input) => input.isSelected);
  const isQuorum = count > 0 && count < inputNodes.length;
  return {
    selection,
    conditions: mode === "conditions",
    count: mode === "wait_all" && !selects,
    maxFailures: selects || (mode === "wait_all" && !isQuorum),
  };
}

export function inputOf({ source, upstream, isSelected, meets, ...rest }, path) {
  const lacks = (name, detail) => new Problem({ field: `${path}.${name}`, detail });
  const given = unkeyed(rest);
  if (source === "node") {
    if (!upstream) throw lacks("upstream", "choose the node whose results this input takes");
    return { nodeType: isChained(given) ? given.nodeType : "merge-node", nodeId: upstream };
  }
  if (!given.nodeId) throw lacks("nodeId", "give the branch a name");
  const nodeType = isChained(given) ? USUAL_TYPE : given.nodeType;
  if (source === "events") return { nodeType, nodeId: given.nodeId };
  return bindingOf({ ...given, nodeType }, path);
}

export function bindingOf(given, path) {
  if (given.topic) return unkeyed(given);
  throw new Problem({ field: `${path}.topic`, detail: "name the topic to read" });
}

function conditionsIn(drafts, inputs) {
  const conditions = inputs
    .map(({ nodeId }, place) => ({ nodeId, statuses: drafts[place].meets }))
    .filter(({ statuses }) => statuses.length);
  // The API would read an empty list as a condition on every input.
  if (inputs.length && !conditions.length) {
    throw new Problem({ field: "inputNodes", detail: "tick a status for at least one input" });
  }
  return conditions;
}

/** From the form's values. `original` is the node that it began with. */
export function nodeOf({ applyToPending, showsTypes, ...values }, original) {
  const drafts = values.inputNodes;
  const heeds = heeded(values, Number(stringify(values.expectedBranchCount ?? 0)));
  const inputs = drafts.map((own, place) => inputOf(own, `inputNodes[${place}]`));
  const bindings = (name) => {
    const given = name === "branchesOn" && inputs.length ? [] : values[name];
    const list = given.map((own, place) => bindingOf(own, `${name}[${place}]`));
    return list.length > 1 || (list.length && Array.isArray(original[name])) ? list : list[0];
  };
  const { days, dates, ...hours } = values.businessHours ?? {};
  const isSelected = (_, place) => heeds.selection && drafts[place].isSelected;
  return {
    ...Object.fromEntries(Object.entries(values).filter(([name]) => !SET_BY_FANIN.includes(name))),
    ...Object.fromEntries(BINDING_LISTS.map((name) => [name, bindings(name)])),
    inputNodes: inputs,
    selectedBranches: inputs.filter(isSelected).map(({ nodeId }) => nodeId),
    conditions: heeds.conditions ? conditionsIn(drafts, inputs) : [],
    conditionRelation: heeds.conditions ? values.conditionRelation : NEW_NODE.conditionRelation,
    expectedBranchCount: heeds.count ? values.expectedBranchCount : undefined,
    maxFailures: heeds.maxFailures ? values.maxFailures : NEW_NODE.maxFailures,
    businessHours: values.businessHours && { ...hours, days: { ...days, ...dates } },
    publish: values.publish.length ? values.publish.map(unkeyed) : undefined,
  };
}

/** The fields of `after` that differ, as a PATCH takes them. */
export function differences(before, after) {
  const stated = (node, name) => node[name] ?? UNSTATED[name] ?? null;
  const names = Object.keys({ ...before, ...after }).filter(
    (name) =>
      !SET_BY_FANIN.includes(name) &&
      stringify(stated(before, name)) !== stringify(stated(after, name)),
  );
  return Object.fromEntries(names.map((name) => [name, stated(after, name)]));
}

/** The names of those that the user has changed. */
export const editedFields = (original, node) =>
  Object.keys(differences(nodeOf(draftOf(original), original), node));

/** Only the `edited` fields, so that the rest stays as it is, whoever has changed that. */
export function changesOnto(base, node, edited) {
  // The rule is saved whole, or a part of it that the form hides could be left from another rule.
  const names = RULE.some((name) => edited.has(name)) ? new Set([...edited, ...RULE]) : edited;
  return Object.fromEntries(
    Object.entries(differences(base, node)).filter(([name]) => names.has(name)),
  );
}

/** The path in the draft for one in an error of the API. */
export const draftPath = (field) =>
  field
    .replace(/^(openOn|cancelOn|branchesOn)(?!\[)/, "$1[0]")
    .replace(/^businessHours\.days\.(?=\d)/, "businessHours.dates.")
    .replace(/^conditions\b.*/, "inputNodes");
