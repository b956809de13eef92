// Addresses such as #/join?node=checkout&execution=order-17, which can be shared.

export function queryString(parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const href = (name, parameters) => `#/${name}${queryString(parameters)}`;

export function go(name, parameters) {
  location.hash = href(name, parameters);
}

export function currentRoute() {
  const [, name = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { name, parameters: Object.fromEntries(new URLSearchParams(query)) };
}
