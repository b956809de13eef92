import { h, sync } from "./dom.js";
import { stringify } from "./json.js";
import { button, note } from "./parts.js";
import { poll } from "./poll.js";

const PAGE_ITEMS = 50;

/** `columns` maps each heading to the function that makes its cell. */
export function table(columns, whenEmpty, keyOf = stringify) {
  const [body, empty] = [h("tbody"), note("Loading…")];
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      Object.keys(columns).map((name) => h("th", {}, name)),
    ),
  );
  const row = (item) =>
    h(
      "tr",
      {},
      Object.values(columns).map((cell) => h("td", {}, cell(item))),
    );
  return {
    element: h("div", { className: "card table" }, h("table", {}, head, body), empty),
    show(items) {
      sync(body, items, keyOf, row);
      Object.assign(empty, { hidden: items.length > 0, textContent: whenEmpty });
    },
  };
}

/** Keeps one page of a list fresh. `restart` goes back to the first. */
export function pagedTable(signal, load, columns, whenEmpty) {
  const rows = table(columns, whenEmpty);
  let cursors = [];
  let following = null;

  function turnTo(path) {
    cursors = path;
    previous.disabled = next.disabled = true;
    refresh();
  }
  const previous = button("Previous", () => turnTo(cursors.slice(0, -1)));
  const next = button("Next", () => turnTo([...cursors, following]));
  const pager = h("div", { className: "tools pager", hidden: true }, previous, next);

  const { banner, refresh } = poll(
    signal,
    () => load({ cursor: cursors.at(-1), limit: PAGE_ITEMS }),
    (page) => {
      rows.show(page.items);
      following = page.next;
      previous.disabled = cursors.length === 0;
      next.disabled = !following;
      pager.hidden = previous.disabled && next.disabled;
    },
  );
  return { element: h("div", {}, banner, rows.element, pager), restart: () => turnTo([]) };
}
