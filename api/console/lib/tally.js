// Counts that stay up to date. The server counts the past once, a page at a time, and from then on
// only what has been published since.

import { api } from "./api.js";
import { stringify } from "./json.js";
import { Button } from "./parts.js";
import { usePoll } from "./poll.js";
import { html, useState } from "./ui.js";
import { sum } from "./words.js";

const POLL_MS = 2000;
// A page is about a second's work for the server, so a very long history is counted on request.
const PAGES_AT_ONCE = 30;
const MOST_KEPT = 8;

// By question, so that a view which is opened again need not count from the start.
const kept = new Map();

function keep(key, tally) {
  kept.delete(key);
  kept.set(key, tally);
  if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
  return tally;
}

/** `ask` gets a cursor and an `after`. `add` gets the counts so far, if any, and its answer. */
function useTally(key, ask, add) {
  const [mostPages, setMostPages] = useState(PAGES_AT_ONCE);

  async function countOn(tally = kept.get(key) ?? { pages: 0 }) {
    if (tally.pages >= mostPages) return tally;
    const after = tally.cursor ? tally.after : tally.reached;
    const page = await ask({ cursor: tally.cursor, after }).catch((problem) => {
      // The topics no longer reach as far as they did.
      if (after && problem.status === 422) return null;
      throw problem;
    });
    if (!page) return countOn({ pages: 0 });
    return keep(key, {
      counts: add(tally.counts, page),
      after,
      reached: tally.cursor ? tally.reached : page.reached,
      cursor: page.next,
      pages: page.next ? tally.pages + 1 : 0,
    });
  }

  const isCounting = ({ cursor, pages }) => cursor && pages < mostPages;
  const { data, problem } = usePoll(key, countOn, (tally) => (isCounting(tally) ? 0 : POLL_MS));
  const more = () => setMostPages(data.pages + PAGES_AT_ONCE);
  const caveat = isCounting(data ?? {})
    ? html`<span class="muted" role="status">Still counting…</span>`
    : html`<span class="muted" role="status">
        Only the newest were counted. <${Button} onClick=${more}>Count further<//>
      </span>`;
  return { counts: data?.counts, caveat: data?.cursor && caveat, problem };
}

/** Adds up counts by name, which are maps or the objects of an answer. */
export function added(...parts) {
  const total = new Map();
  for (const part of parts) {
    for (const [name, count] of part instanceof Map ? part : Object.entries(part ?? {})) {
      total.set(name, (total.get(name) ?? 0) + count);
    }
  }
  return total;
}

/** `steps` has the `outcomes`, `missing` branches and `waits` of each node in each step of time. */
export function useResultTally(filter, span) {
  function add(before, page) {
    const firstMs = span.startMs - span.stepMs;
    const steps = new Map([...(before ?? [])].filter(([, step]) => step.startMs > firstMs));
    for (const { start, mergeNodeId, outcomes, missing, waits } of page.steps) {
      const old = steps.get(`${start} ${mergeNodeId}`);
      steps.set(`${start} ${mergeNodeId}`, {
        startMs: Date.parse(start),
        node: mergeNodeId,
        outcomes: added(old?.outcomes, outcomes),
        missing: added(old?.missing, missing),
        waits: added(old?.waits, waits),
      });
    }
    return steps;
  }
  const ask = (place) =>
    api.historySummary({ ...filter, ...span.query, step: span.stepMs / 1000, ...place });
  const { counts, ...rest } = useTally(stringify(["results", filter, span.key]), ask, add);
  const steps = counts && [...counts.values()];
  return { steps, total: steps && sum(steps.map((step) => sum(step.outcomes.values()))), ...rest };
}

/** `counts` are by reason. They have no steps to drop, so a new `since` counts anew. */
export const useLetterTally = (filter) =>
  useTally(
    stringify(["letters", filter]),
    (place) => api.deadLetterSummary({ ...filter, ...place }),
    (before, page) => added(before, page.reasons),
  );
