import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { jsonBlock, page } from "../lib/parts.js";
import { pagedTable } from "../lib/tables.js";

const COLUMNS = {
  Database: (stored) => stored.databaseId,
  Key: (stored) => h("span", { className: "id" }, stored.key),
  Value: (stored) => jsonBlock(stored.value),
};

export function valuesView(_parameters, signal) {
  const label = "Starts with database/key";
  const prefix = h("input", { type: "search", placeholder: label, ariaLabel: label });
  const values = pagedTable(
    signal,
    (place) => api.values(prefix.value, place),
    COLUMNS,
    "There are no such values.",
  );
  prefix.oninput = values.restart;
  return page("Values", "What the accumulator has stored.", prefix, values.element);
}
