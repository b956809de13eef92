import { h } from "./dom.js";
import { sentence } from "./words.js";

const POLL_MS = 1500;

/**
 * Calls `show` with what `load` gives, again and again until the signal aborts. Returns a banner
 * that says when loading fails, and `refresh`, which loads at once.
 */
export function poll(signal, load, show, everyMs = POLL_MS) {
  const banner = h("p", { className: "banner", role: "alert", hidden: true });
  let timer;
  let latest = 0;

  async function refresh() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const turn = ++latest;
    const outrun = () => signal.aborted || turn !== latest;
    try {
      const loaded = await load();
      if (outrun()) return;
      show(loaded);
      banner.hidden = true;
    } catch (problem) {
      if (outrun()) return;
      banner.textContent = `${sentence(problem.message)} Trying again…`;
      banner.hidden = false;
    }
    if (!document.hidden) timer = setTimeout(refresh, everyMs);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  refresh();
  return { banner, refresh };
}
