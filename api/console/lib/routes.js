// Addresses such as #/join?node=checkout&execution=order-17, which can be shared. All that decides
// what a view shows is in its address, so Back and a reload bring it back.

import { Store } from "./ui.js";

export function queryString(parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (name, parameters) => `#/${name}${queryString(parameters)}`;

/** `visit` tells this entry of the browser's history from others. `earlier` are a pager's cursors. */
function currentRoute() {
  if (!history.state) history.replaceState({ visit: String(Math.random()) }, "");
  const [, name = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  const parameters = Object.fromEntries(new URLSearchParams(query));
  return { earlier: [], ...history.state, name, parameters };
}

export const route = new Store(currentRoute());
addEventListener("popstate", () => route.set(currentRoute()));

export function go(name, parameters, earlier = []) {
  if (href(name, parameters) === location.hash) return;
  history.pushState({ visit: String(Math.random()), earlier }, "", href(name, parameters));
  route.set(currentRoute());
}

/** Another filter starts at the first page. */
export const filterBy = (changes) =>
  go(route.value.name, { ...route.value.parameters, cursor: null, ...changes });

/** For a change that is too small for Back to undo by itself. */
export function amend(changes) {
  const { name, parameters, visit } = route.value;
  history.replaceState({ visit }, "", href(name, { ...parameters, ...changes }));
  route.set(currentRoute());
}
