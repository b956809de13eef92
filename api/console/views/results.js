import { MAX_RESULTS, feed } from "../lib/feed.js";
import { badge, button, joinLink, muted, page } from "../lib/parts.js";
import { table } from "../lib/tables.js";
import { exactTime } from "../lib/times.js";
import { branchNames } from "../lib/words.js";

const COLUMNS = {
  Execution: (result) => joinLink(result.mergeNodeId, result.executionId),
  Node: (result) => result.mergeNodeId,
  Outcome: (result) => [badge(result.outcome), result.released && badge("released")],
  Reported: (result) => branchNames(result.branches),
  Missing: (result) => branchNames(result.missingBranches ?? []),
  Completed: (result) => muted(exactTime(result.completedAt)),
};

export function resultsView(_parameters, signal) {
  const rows = table(COLUMNS, "Results appear here as joins end.", (result) => result);
  let paused = false;
  const draw = () => paused || rows.show(feed.results);
  const pause = button("Pause", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    draw();
  });
  feed.addEventListener("results", draw, { signal });
  draw();
  return page(
    "Live results",
    `The latest ${MAX_RESULTS} since this page loaded, newest first.`,
    pause,
    rows.element,
  );
}
