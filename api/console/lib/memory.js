// What a view had that is not in its address, kept for Back and a reload.

import { route } from "./routes.js";
import { useLayoutEffect } from "./ui.js";

const keyOf = (name, visit) => `fanin.${name}.${visit}`;

export const recall = (name) => JSON.parse(sessionStorage.getItem(keyOf(name, route.value.visit)));

export const remember = (name, value, visit = route.value.visit) =>
  sessionStorage.setItem(keyOf(name, visit), JSON.stringify(value));

/** The browser restores only the window's scroll, and not once the content has come later. */
export function useScrollMemory(ref, name) {
  const { visit } = route.value;
  useLayoutEffect(() => {
    const [box, stop] = [ref.current, new AbortController()];
    let wanted = recall(name) ?? { left: 0, top: 0 };
    const restore = () => {
      if (!wanted) return;
      box.scrollTo(wanted);
      if (Math.abs(box.scrollTop - wanted.top) + Math.abs(box.scrollLeft - wanted.left) < 2) {
        wanted = null;
      }
    };
    const growth = new ResizeObserver(restore);
    growth.observe(box.firstElementChild);
    restore();

    const listen = (type, listener) =>
      box.addEventListener(type, listener, { signal: stop.signal, passive: true });
    for (const type of ["wheel", "pointerdown", "keydown"]) listen(type, () => (wanted = null));
    listen("scroll", () => {
      if (!wanted) remember(name, { left: box.scrollLeft, top: box.scrollTop }, visit);
    });
    return () => {
      growth.disconnect();
      stop.abort();
    };
  }, [visit]);
}
