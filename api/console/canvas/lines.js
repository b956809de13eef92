// The lines within a card, and those of chains between cards.

import { html } from "../lib/ui.js";

const ARROW_PX = 6;
const LEAST_BEND_PX = 16;

/** A card's size, and its ports' boxes within it, as the browser has laid its text out. */
export function measure(card) {
  const port = ({ offsetLeft, offsetTop, offsetWidth, offsetHeight, dataset }) => ({
    ...dataset,
    left: offsetLeft,
    right: offsetLeft + offsetWidth,
    y: offsetTop + offsetHeight / 2,
  });
  const ports = [...card.querySelectorAll("[data-port]")].map(port);
  return { width: card.offsetWidth, height: card.offsetHeight, ports };
}

/** It leaves and arrives level. */
function curve(from, to) {
  const bend = Math.max(Math.min(Math.abs(to.x - from.x) / 2, 160), LEAST_BEND_PX);
  return `C${from.x + bend},${from.y} ${to.x - bend},${to.y} ${to.x},${to.y}`;
}

const start = ({ x, y }) => `M${x},${y}`;
const before = (point) => ({ ...point, x: point.x - ARROW_PX });
const arrow = ({ x, y }) => html`<path class="tip" d="M${x},${y} l${-ARROW_PX},-3.5 v7 z" />`;
const side = (box, port, name) => ({ x: box.x + port[name], y: box.y + port.y });

export function CardLines({ box, ports }) {
  const hub = ports.find(({ port }) => port === "hub");
  const [entry, exit] = [side(box, hub, "left"), side(box, hub, "right")];
  function line(own) {
    const isIn = own.port === "in";
    const [from, to] = isIn ? [side(box, own, "right"), entry] : [exit, side(box, own, "left")];
    const path = start(from) + curve(from, before(to));
    return html`<g class=${own.kind}><path d=${path} />${arrow(to)}</g>`;
  }
  return ports.filter(({ kind }) => kind).map(line);
}

/** `lanes` are the middles of the columns that it passes, at heights that are free of cards. */
export function ChainLine({ link, boxes, measures, lanes }) {
  const [from, to] = [boxes.get(link.from), boxes.get(link.to)];
  const portOf = (id, isWanted) => measures.get(id).ports.find(isWanted);
  const hub = side(
    from,
    portOf(link.from, ({ port }) => port === "hub"),
    "right",
  );
  const onward = portOf(link.from, ({ port }) => port === "onward");
  const end = side(
    to,
    portOf(link.to, ({ upstream }) => upstream === link.from),
    "left",
  );
  const stretches = [
    [side(from, onward, "left"), side(from, onward, "right")],
    ...lanes.map(({ x, y }) => [-1, 1].map((way) => ({ x: x + (way * from.width) / 2, y }))),
  ];
  let [path, at] = [start(hub), hub];
  for (const [first, last] of stretches)
    [path, at] = [`${path}${curve(at, first)}H${last.x}`, last];
  return html`<g class="chain" data-from=${link.from} data-to=${link.to}>
    <path d=${path + curve(at, before(end))} />${arrow(end)}
  </g>`;
}
