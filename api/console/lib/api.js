// The HTTP API. Addresses are relative, so the console also works under a proxy's path.

import { parse, stringify } from "./json.js";
import { queryString } from "./routes.js";

const TOKEN_KEY = "fanin.token";

/** The token lasts as long as the tab. */
export const session = {
  get token() {
    return sessionStorage.getItem(TOKEN_KEY);
  },
  begin: (token) => sessionStorage.setItem(TOKEN_KEY, token),
  end() {
    sessionStorage.removeItem(TOKEN_KEY);
    location.reload();
  },
};

/** What the API refused, or what a form cannot send. `field` is the path to what is wrong. */
export class Problem extends Error {
  constructor({ detail, field, status }) {
    super(detail);
    Object.assign(this, { field, status });
  }
}

export async function request(method, path, { body, headers, token = session.token } = {}) {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
    body: body && stringify(body),
  }).catch(() => {
    throw new Problem({ detail: "the server does not answer" });
  });
  if (response.ok) return response;
  const { status } = response;
  if (status === 401 && session.token) session.end();
  const problem = await response.json().catch(() => ({}));
  throw new Problem({ detail: `the server answered ${status}`, ...problem, status });
}

async function call(...given) {
  const text = await (await request(...given)).text();
  return text ? parse(text) : null;
}

const get = (path, query) => call("GET", path + queryString(query));

const find = (path) =>
  get(path).catch((problem) => {
    if (problem.status !== 404) throw problem;
    return null;
  });

function segment(id) {
  // Browsers resolve these within a path, however they are escaped.
  if (id === "." || id === "..") {
    throw new Problem({ detail: `a browser cannot ask for the id "${id}": use fanin inspect` });
  }
  return encodeURIComponent(id);
}

const nodePath = (id) => `merge-nodes/${segment(id)}`;
const ifUnchanged = (node) => ({ "If-Match": `"${node.version}"` });

export const api = {
  nodes: () => get("merge-nodes"),
  node: (id) => find(nodePath(id)),
  nodeAt: (id, version) => find(`${nodePath(id)}/versions/${version}`),
  createNode: (body) => call("POST", "merge-nodes", { body }),
  changeNode: (node, body, applyToPending) =>
    call("PATCH", nodePath(node._id) + queryString({ applyToPending }), {
      body,
      headers: ifUnchanged(node),
    }),
  deleteNode: (node) => call("DELETE", nodePath(node._id), { headers: ifUnchanged(node) }),
  canvas: () => get("canvas"),
  place: (id, body) => call("PUT", `${nodePath(id)}/position`, { body }),

  send: (body) => call("POST", "events", { body }),
  waitingCounts: async () =>
    new Map(Object.entries(await (await request("GET", "waiting")).json())),
  queueCounts: async () => new Map(Object.entries(await (await request("GET", "queued")).json())),
  queue: (id) => get(`${nodePath(id)}/queue`),
  executionQueue: (id, executionId) => find(`${nodePath(id)}/queue/${segment(executionId)}`),
  waiting: (id, page) => get(`${nodePath(id)}/executions`, page),
  join: (id, executionId) => find(`${nodePath(id)}/executions/${segment(executionId)}`),
  rejected: (executionId) => get(`executions/${segment(executionId)}/rejected`),
  shard: (executionId) => get(`executions/${segment(executionId)}/shard`),

  deadLetters: (page) => get("dead-letters", page),
  values: (prefix, page) => get("values", { prefix, ...page }),
};
