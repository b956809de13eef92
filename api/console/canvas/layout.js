// Where the cards stand. Dagre lays out each chain, the chains are put in rows, and then a card
// that someone has placed stays there while the others make way.
//
// A box is `{x, y, width, height}`, with x and y at its top left.

import { Graph, layout } from "../vendor/dagre-3.1.5.mjs";

const GAP_PX = 44;
const CHAIN_GAP_PX = 90;
const CARDS_ABREAST = 2;

/** The ids of each set of nodes that chains connect, in the order of their first nodes. */
function chainsOf(ids, links) {
  const chains = new Map(ids.map((id) => [id, [id]]));
  for (const { from, to } of links) {
    if (chains.get(from) === chains.get(to)) continue;
    const joined = [...chains.get(to), ...chains.get(from)];
    for (const id of joined) chains.set(id, joined);
  }
  return [...new Set(chains.values())];
}

function layOutChain(ids, sizes, links) {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: GAP_PX, ranksep: CHAIN_GAP_PX });
  for (const id of ids) graph.setNode(`node ${id}`, { ...sizes.get(id) });
  const own = links.filter(({ to }) => graph.hasNode(`node ${to}`));
  // Where either order will do, dagre puts the later link above. This keeps that of the inputs.
  for (const { from, to } of own.toReversed()) graph.setEdge(`node ${from}`, `node ${to}`, {});
  layout(graph);
  const boxOf = (id) => {
    const { x, y, width, height } = graph.node(`node ${id}`);
    return [id, { x: x - width / 2, y: y - height / 2, width, height }];
  };
  // A long line has a point in each column that it passes, and one in each gap between two.
  const lanesOf = (link) => {
    const inner = graph.edge(`node ${link.from}`, `node ${link.to}`).points.slice(1, -1);
    return [link, inner.filter((_, place) => place % 2 === 1)];
  };
  return { ...graph.graph(), boxes: ids.map(boxOf), lanes: own.map(lanesOf) };
}

const moved = (point, { x, y }) => ({ ...point, x: point.x + x, y: point.y + y });

/** The `boxes` by id as if none had been placed, and the `lanes` by which each link passes others. */
export function automaticLayout(sizes, links) {
  const chains = chainsOf([...sizes.keys()], links).map((ids) => layOutChain(ids, sizes, links));
  const cardPx = Math.max(...[...sizes.values()].map(({ width }) => width));
  const rowPx = Math.max(
    (cardPx + CHAIN_GAP_PX) * CARDS_ABREAST,
    ...chains.map(({ width }) => width),
  );
  const [boxes, lanes, at] = [new Map(), new Map(), { x: 0, y: 0 }];
  let bottom = 0;
  for (const chain of chains) {
    if (at.x + chain.width > rowPx) Object.assign(at, { x: 0, y: bottom + GAP_PX });
    for (const [id, box] of chain.boxes) boxes.set(id, moved(box, at));
    for (const [link, points] of chain.lanes)
      lanes.set(
        link,
        points.map((own) => moved(own, at)),
      );
    at.x += chain.width + CHAIN_GAP_PX;
    bottom = Math.max(bottom, at.y + chain.height);
  }
  return { boxes, lanes };
}

const overlap = (one, other) =>
  one.x < other.x + other.width &&
  other.x < one.x + one.width &&
  one.y < other.y + other.height + GAP_PX / 2 &&
  other.y < one.y + one.height + GAP_PX / 2;

/** The boxes by id, none on another. `positions` are the middles of those that were placed. */
export function settle(automatic, positions) {
  const wanted = [...automatic].map(([id, box]) => {
    const placed = positions.get(id);
    const corner = placed && { x: placed.x - box.width / 2, y: placed.y - box.height / 2 };
    return { id, box: placed ? { ...box, ...corner } : box, isPlaced: Boolean(placed) };
  });
  wanted.sort((one, other) => other.isPlaced - one.isPlaced || one.box.y - other.box.y);
  const [settled, taken] = [new Map(), []];
  for (let { id, box } of wanted) {
    for (let other; (other = taken.find((own) => overlap(own, box)));) {
      box = { ...box, y: other.y + other.height + GAP_PX };
    }
    taken.push(box);
    settled.set(id, box);
  }
  return settled;
}

/** The box around all of them, and around the origin. */
export function boundsOf(boxes) {
  const all = [{ x: 0, y: 0, width: 0, height: 0 }, ...boxes];
  const least = (of) => all.reduce((own, box) => Math.min(own, of(box)), Infinity);
  const [x, y] = [least((box) => box.x), least((box) => box.y)];
  const [right, bottom] = [
    -least((box) => -box.x - box.width),
    -least((box) => -box.y - box.height),
  ];
  return { x, y, width: right - x, height: bottom - y };
}
