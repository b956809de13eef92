// Requests to the API. Addresses are relative, so the console also works under a proxy's path.

import { stringify } from "./json.js";
import { queryString } from "./routes.js";
import { Store } from "./ui.js";

const TOKEN_KEY = "fanin.token";
// A server that hangs never refuses, so only a timeout can tell.
const TIMEOUT_MS = 30_000;

/** The token lasts as long as the tab. It `isRefused` once the server no longer knows it. */
export const session = new Store({ token: sessionStorage.getItem(TOKEN_KEY) });

export function beginSession(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
  session.set({ token });
}

export function endSession() {
  sessionStorage.clear();
  location.reload();
}

/** What the API refused, or what a form cannot send. `field` is the path to what is wrong. */
export class Problem extends Error {
  constructor({ detail, field, status, wasUnanswered }) {
    super(detail);
    Object.assign(this, { field, status });
    /** Whether the request may have been carried out all the same. */
    this.isUncertain = Boolean(wasUnanswered) || status >= 500;
  }
}

export async function request(method, path, options = {}) {
  const { query, body, headers, parse = JSON.parse, timeoutMs = TIMEOUT_MS } = options;
  const token = options.token ?? session.value.token;
  let response, text;
  try {
    response = await fetch(`api/${path}${queryString(query)}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
      body: body && stringify(body),
      signal: AbortSignal.timeout(timeoutMs),
    });
    text = await response.text();
  } catch {
    throw new Problem({ detail: "the server does not answer", wasUnanswered: true });
  }
  if (response.ok) return text ? parse(text) : null;
  const { status } = response;
  if (status === 401 && token === session.value.token) session.set({ token, isRefused: true });
  // A proxy's own errors are in any form.
  const isProblem = response.headers.get("Content-Type")?.includes("problem+json");
  const problem = isProblem ? JSON.parse(text) : { detail: `the server answered ${status}` };
  throw new Problem({ ...problem, status });
}
