// The routes of the API that the console uses.

import { Problem, request } from "./http.js";
import { parserKeeping } from "./json.js";
import { Store } from "./ui.js";

const STATUS_TIMEOUT_MS = 5000;
const REPAIR_TIMEOUT_MS = 3_600_000;

const WITH_DATA = parserKeeping("payload", "context", "cancellation", "value", "bundles");
const WITH_TEMPLATES = parserKeeping(
  ...["fieldMapping", "where", "value", "key", "headers"],
  ...["databaseId", "values", "min", "commandId"],
);

/** How many writes this page has made. What it shows is loaded again after each. */
export const writes = new Store(0);
export const noteWrite = () => writes.set(writes.value + 1);

const get = (path, query, parse) => request("GET", path, { query, parse });
const write = (...given) => request(...given).finally(noteWrite);

const orNull = (asking) =>
  asking.catch((problem) => {
    if (problem.status !== 404) throw problem;
    return null;
  });

const asMap = async (asking) => new Map(Object.entries(await asking));

/** Browsers resolve these within a path, however they are escaped. */
export const isUnaskable = (id) => id === "." || id === "..";

function segment(id) {
  if (isUnaskable(id)) {
    throw new Problem({ detail: `a browser cannot ask for the id "${id}": use the fanin command` });
  }
  return encodeURIComponent(id);
}

const nodePath = (id) => `merge-nodes/${segment(id)}`;
const executionPath = (id) => `executions/${segment(id)}`;
const ifUnchanged = (node) => ({ "If-Match": `"${node.version}"` });

const repair = (path, body, dryRun) =>
  (dryRun ? request : write)("POST", path, {
    body,
    query: { dryRun },
    timeoutMs: REPAIR_TIMEOUT_MS,
  });

export const api = {
  status: (token) => request("GET", "status", { token, timeoutMs: STATUS_TIMEOUT_MS }),

  nodes: () => get("merge-nodes", {}, WITH_TEMPLATES),
  node: (id) => orNull(get(nodePath(id), {}, WITH_TEMPLATES)),
  nodeAt: (id, version) => orNull(get(`${nodePath(id)}/versions/${version}`, {}, WITH_TEMPLATES)),
  createNode: (body) => write("POST", "merge-nodes", { body, parse: WITH_TEMPLATES }),
  changeNode: (node, body, query) =>
    write("PATCH", nodePath(node._id), {
      body,
      query,
      headers: ifUnchanged(node),
      parse: WITH_TEMPLATES,
    }),
  async tryNode(node) {
    const options = { body: [node], query: { dryRun: true }, parse: WITH_TEMPLATES };
    return (await request("PUT", "merge-nodes", options))[0];
  },
  deleteNode: (node) => write("DELETE", nodePath(node._id), { headers: ifUnchanged(node) }),
  positions: () => asMap(get("positions")),
  place: (id, body) => write("PUT", `${nodePath(id)}/position`, { body }),
  preview: (body) => request("POST", "bindings/preview", { body, parse: WITH_DATA }),

  send: (body) => request("POST", "events", { body, query: { receipt: true } }),
  fate: (receipt, wait) => get(`fates/${segment(receipt)}`, { wait }, WITH_DATA),

  waitingCounts: () => asMap(get("waiting")),
  queueCounts: () => asMap(get("queued")),
  queue: (id) => get(`${nodePath(id)}/queue`),
  executionQueue: (id, executionId) =>
    orNull(get(`${nodePath(id)}/queue/${segment(executionId)}`, {}, WITH_DATA)),
  waiting: (query) => get("executions", query),
  join: (id, executionId) =>
    orNull(get(`${nodePath(id)}/${executionPath(executionId)}`, {}, WITH_DATA)),
  joins: (executionId) => get(`${executionPath(executionId)}/joins`, {}, WITH_DATA),
  rejected: (executionId) => get(`${executionPath(executionId)}/rejected`, {}, WITH_DATA),
  shard: (executionId) => get(`${executionPath(executionId)}/shard`),

  async history(query) {
    const { items, openedAt, next } = await get("history", query, WITH_DATA);
    return { items: items.map((result, n) => ({ ...result, openedAt: openedAt[n] })), next };
  },
  historySummary: (query) => get("history/summary", query),
  deadLetters: (query) => get("dead-letters", query, WITH_DATA),
  deadLetterSummary: (query) => get("dead-letters/summary", query),
  repairJoins: (id, action, pick, dryRun) => repair(`${nodePath(id)}/${action}`, pick, dryRun),
  redrive: (pick, dryRun) => repair("dead-letters/redrive", pick, dryRun),

  values: (query) => get("values", query, WITH_DATA),
};
