// Whether what the page shows is live, and what the server says of itself and of the token.

import { api } from "./api.js";
import { session } from "./http.js";
import { pause, setClock, whenVisible } from "./times.js";
import { Store } from "./ui.js";

const CHECK_MS = 2000;
const ROLES = ["read", "write", "admin"];

/**
 * `state` is "connecting", "live", "down" with a `problem`, or "replaced" once the server has
 * another store than it had. `server` is its latest answer.
 */
export const health = new Store({ state: "connecting" });

export const can = (role) => ROLES.indexOf(health.value.server?.role) >= ROLES.indexOf(role);

/** It goes on until the store is replaced. Then only a reload can drop all that came from the old. */
export async function watchHealth() {
  while (health.value.state !== "replaced") {
    if (document.hidden) health.set({ ...health.value, state: "connecting" });
    await whenVisible();
    if (!session.value.isRefused) await check();
    await pause(CHECK_MS);
  }
}

async function check() {
  const known = health.value.server;
  try {
    const server = await api.status();
    const isReplaced = known?.store && known.store !== server.store;
    if (!isReplaced) setClock(server.now);
    health.set(isReplaced ? { state: "replaced", server: known } : { state: "live", server });
  } catch (problem) {
    health.set({ state: "down", problem, server: known });
  }
}

/** While this holds, asking for more would only pile up requests, or mix two stores' data. */
export const isCutOff = ({ state }) => state === "down" || state === "replaced";
