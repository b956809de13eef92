import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { muted, page } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { pagedTable } from "../lib/tables.js";
import { relativeTime } from "../lib/times.js";
import { explanation, reasonBadge } from "./rejections.js";

const COLUMNS = {
  Reason: reasonBadge,
  Execution: ({ executionId: execution }) =>
    execution && h("a", { className: "id", href: href("search", { execution }) }, execution),
  Node: (letter) => letter.mergeNodeId,
  "What happened": explanation,
  When: (letter) => muted(relativeTime(letter.at)),
};

export function deadLettersView(_parameters, signal) {
  const letters = pagedTable(signal, api.deadLetters, COLUMNS, "There are no dead letters.");
  return page(
    "Dead letters",
    "Events that fanin could not use, newest first.",
    [],
    letters.element,
  );
}
