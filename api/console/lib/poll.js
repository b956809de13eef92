import { writes } from "./api.js";
import { health, isCutOff } from "./health.js";
import { pause, whenVisible } from "./times.js";
import { useEffect, useRef, useState, useStore } from "./ui.js";

const POLL_MS = 1500;
// A slow question is asked less often, so that one tab cannot keep a server busy.
const REST_PER_WORK = 2;

/**
 * The `data` that `load` gives, again and again, and the `problem` while it fails. `load` gets the
 * data before. A `key` names the question, so the answer to another one is never shown.
 *
 * `everyMs` may be a function of the data.
 */
export function usePoll(key, load, everyMs = POLL_MS) {
  const [state, setState] = useState({ key });
  const shown = state.key === key ? state : { key };
  const latest = useRef(null);
  latest.current = { load, everyMs, data: shown.data };
  const isPaused = isCutOff(useStore(health));

  useEffect(() => {
    let isWanted = !isPaused;
    async function keepLoading({ data }) {
      while (isWanted) {
        const started = performance.now();
        let problem;
        try {
          data = await latest.current.load(data);
        } catch (error) {
          problem = error;
        }
        if (!isWanted) return;
        setState({ key, data, problem });
        const every = problem ? POLL_MS : latest.current.everyMs;
        const restMs = typeof every === "function" ? every(data) : every;
        if (restMs === Infinity) return;
        await pause(restMs && Math.max(restMs, (performance.now() - started) * REST_PER_WORK));
        await whenVisible();
      }
    }
    keepLoading(latest.current);
    return () => (isWanted = false);
  }, [key, isPaused, useStore(writes)]);

  return shown;
}

/** The value, once it has stayed the same for a moment, as when someone stops typing. */
export function useSettled(value, afterMs = 300) {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(setSettled, afterMs, value);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}
