// Tables that stay fresh, turn pages, and let rows be picked.

import { health, isCutOff } from "./health.js";
import { stringify } from "./json.js";
import { Button, Trouble } from "./parts.js";
import { usePoll } from "./poll.js";
import { go, route } from "./routes.js";
import { seconds } from "./times.js";
import { html, useEffect, useRef, useState, useStore } from "./ui.js";
import { number } from "./words.js";

const PAGE_ITEMS = 50;
const SEARCH_MS = 3000;

/** A search answers after a second with what it has, so one page may take several. */
export async function fillPage(load, cursor, limit = PAGE_ITEMS) {
  const [items, stopAt] = [[], performance.now() + SEARCH_MS];
  do {
    const page = await load({ cursor, limit: limit - items.length });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < limit && performance.now() < stopAt);
  return { items, next: cursor };
}

/**
 * The page that the address names. With a `version`, which is to change whenever the list does, it
 * is not loaded again without need.
 */
export function usePage(key, load, version) {
  const { cursor } = route.value.parameters;
  return usePoll(stringify([key, cursor ?? null]), async (before) => {
    if (version !== undefined && before?.version === version) return before;
    return { ...(await fillPage(load, cursor)), version };
  });
}

/** The list as it was, for as long as something in the element is focused, picked or open. */
export function useHeld(key, items, keyOf) {
  const [ref, held] = [useRef(null), useRef(null)];
  const [, setReleases] = useState(0);
  useStore(seconds);
  const isInUse = ref.current?.querySelector(":focus-visible, :checked, details[open]");
  if (!isInUse || held.current?.key !== key || !held.current.items) held.current = { key, items };
  const shown = held.current.items;
  // Rows that are still in the list are kept fresh. Only which rows there are is held.
  const fresh = new Map(items?.map((item) => [keyOf(item), item]));
  const isBehind = shown?.length !== items?.length || shown?.some((own) => !fresh.has(keyOf(own)));
  const release = () => {
    held.current = null;
    setReleases((count) => count + 1);
  };
  const notice = html`<p class="held" role="status">
    The list has changed, and holds still while you use it.
    <${Button} class="link" onClick=${release}>Update it<//>
  </p>`;
  const rows = shown?.map((item) => fresh.get(keyOf(item)) ?? item);
  return { ref, rows, notice: isBehind && notice };
}

/** `columns` maps each heading to the function that makes its cell. */
export function Table({ columns, rows, keyOf, whenEmpty, picking, bodyRef }) {
  const whenAbsent = isCutOff(health.value) ? "This cannot be loaded now." : "Loading…";
  const cells = (row) =>
    Object.entries(columns).map(([name, cell]) => html`<td data-label=${name}>${cell(row)}</td>`);
  return html`<div class="card table">
    <table>
      <thead>
        <tr>
          ${picking && html`<th class="pick">${picking.all}</th>`}
          ${Object.keys(columns).map((name) => html`<th>${name}</th>`)}
        </tr>
      </thead>
      <tbody ref=${bodyRef}>
        ${rows?.map(
          (row) => html`<tr key=${keyOf(row)}>
            ${picking && html`<td class="pick">${picking.one(row)}</td>`}${cells(row)}
          </tr>`,
        )}
      </tbody>
    </table>
    ${!rows?.length && html`<p class="note">${rows ? whenEmpty : whenAbsent}</p>`}
  </div>`;
}

function usePicking(key, rows = [], keyOf, pick) {
  const [keys, setKeys] = useState(new Set());
  useEffect(() => setKeys(new Set()), [key]);
  if (!pick) return null;
  const pickable = rows.filter(pick.allows ?? Boolean);
  const picked = pickable.filter((row) => keys.has(keyOf(row)));
  const box = (label, own) => {
    const checked = own.length > 0 && own.every((row) => keys.has(keyOf(row)));
    const others = picked.filter((row) => !own.includes(row));
    const toggle = () => setKeys(new Set([...others, ...(checked ? [] : own)].map(keyOf)));
    return html`<input
      type="checkbox" aria-label=${label} checked=${checked} disabled=${!own.length}
      onChange=${toggle}
    />`;
  };
  return {
    all: box("Pick all on this page", pickable),
    one: (row) => pickable.includes(row) && box(`Pick ${pick.nameOf(row)}`, [row]),
    bar:
      picked.length > 0 &&
      html`<div class="tools picked">
        <strong>${number(picked.length)} picked</strong>
        ${pick.actions(picked, () => setKeys(new Set()))}
        <${Button} class="quiet" onClick=${() => setKeys(new Set())}>Clear<//>
      </div>`,
  };
}

/** A button that is off is not `disabled`, which would take the focus from it. */
function Pager({ next }) {
  const { name, parameters, earlier } = route.value;
  const { cursor: here } = parameters;
  if (!here && !next) return null;
  const turn = (isOn, cursor, before) => ({
    "aria-disabled": !isOn,
    onClick: () => isOn && go(name, { ...parameters, cursor }, before),
  });
  return html`<div class="tools pager">
    <${Button} ...${turn(here, earlier.at(-1), earlier.slice(0, -1))}>
      ${here && !earlier.length ? "First" : "Previous"}
    <//>
    <${Button} ...${turn(next, next, [...earlier, here])}>Next<//>
  </div>`;
}

/**
 * `page` is from `usePage`. `pick` has `nameOf` a row, maybe which rows it `allows`, and `actions`,
 * which gets the picked rows and a function that clears them.
 */
export function PagedTable({ page, columns, keyOf, whenEmpty, pick }) {
  const { ref, rows, notice } = useHeld(page.key, page.data?.items, keyOf);
  const picking = usePicking(page.key, rows, keyOf, pick);
  const next = page.data?.next;
  const empty = next ? "None in this stretch. Next searches further." : whenEmpty;
  return html`<div>
    <${Trouble} polls=${[page]} />
    ${
      (rows || !page.problem) &&
      html`<${Table} ...${{ columns, rows, keyOf, picking }} whenEmpty=${empty} bodyRef=${ref} />`
    }
    <${Pager} next=${next} />
    <div class="floating">${notice}${picking?.bar}</div>
  </div>`;
}
