// Preact, with templates in place of a build step. What goes into `${}` is only ever text or a
// property, so no id or payload is read as markup.
//
// The vendored files are the packages' own, but that the hooks import Preact by its path.

import htm from "../vendor/htm-3.1.1.mjs";
import { h } from "../vendor/preact-11.3.0.mjs";
import { useLayoutEffect, useState } from "../vendor/preact-hooks-11.3.0.mjs";

export { createContext, render } from "../vendor/preact-11.3.0.mjs";
export * from "../vendor/preact-hooks-11.3.0.mjs";

export const html = htm.bind(h);

export const classes = (...names) => names.filter(Boolean).join(" ");

/** A value that the whole page shares. */
export class Store {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    for (const listener of this.#listeners) listener(value);
  }

  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/** The store's value. The component is drawn again when that changes. */
export function useStore(store) {
  const [, setValue] = useState(store.value);
  useLayoutEffect(() => store.subscribe(setValue), [store]);
  return store.value;
}

/** Listens for as long as the component is shown. */
export function useListener(target, type, listener) {
  useLayoutEffect(() => {
    target.addEventListener(type, listener);
    return () => target.removeEventListener(type, listener);
  });
}
