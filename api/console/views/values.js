import { api } from "../lib/api.js";
import { TypedInput } from "../lib/filters.js";
import { PagedTable, usePage } from "../lib/lists.js";
import { Json, Page } from "../lib/parts.js";
import { amend } from "../lib/routes.js";
import { html } from "../lib/ui.js";

const COLUMNS = {
  Database: (stored) => stored.databaseId,
  Key: (stored) => html`<span class="id">${stored.key}</span>`,
  Value: (stored) => html`<${Json} raw=${stored.value} />`,
};
const LABEL = "Starts with database/key";

export function ValuesView({ parameters: { prefix = "" } }) {
  const page = usePage(prefix, (place) => api.values({ prefix, ...place }));
  const search = html`<${TypedInput}
    type="search" placeholder=${LABEL} aria-label=${LABEL} value=${prefix}
    onType=${(typed) => amend({ prefix: typed, cursor: null })}
  />`;
  return html`<${Page}
    title="Values" subject=${prefix} about="What the accumulator has stored." tools=${search}
  >
    <${PagedTable}
      page=${page} columns=${COLUMNS} keyOf=${({ databaseId, key }) => `${databaseId}/${key}`}
      whenEmpty="There are no such values."
    />
  <//>`;
}
