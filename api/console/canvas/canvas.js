// The graph. Its cards are ordinary elements, so that text wraps, and links and the keyboard work.

import { stringify } from "../lib/json.js";
import { recall, remember, useScrollMemory } from "../lib/memory.js";
import { isChained } from "../lib/nodes.js";
import { Button } from "../lib/parts.js";
import { html, useLayoutEffect, useListener, useMemo, useRef, useState } from "../lib/ui.js";
import { NodeCard } from "./card.js";
import { automaticLayout, boundsOf, settle } from "./layout.js";
import { CardLines, ChainLine, measure } from "./lines.js";

const MARGIN_PX = 32;
const DRAG_FROM_PX = 4;
const ZOOM_STEP = 1.25;
const [LEAST_ZOOM, MOST_ZOOM] = [0.05, 2];
// Unless it is asked for, it is better to scroll than to show all too small to read.
const [LEAST_FITTED_ZOOM, MOST_FITTED_ZOOM] = [0.6, 1.1];

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const px = (values) =>
  Object.fromEntries(Object.entries(values).map(([name, own]) => [name, `${own}px`]));

/** Follows a press of the mouse. A finger scrolls instead. `onDrop` is called if it was dragged. */
function followDrag(press, onDrag, onDrop) {
  if (press.button !== 0 || press.pointerType === "touch") return;
  const stop = new AbortController();
  let distance = null;
  const listen = (type, listener) => addEventListener(type, listener, { signal: stop.signal });
  listen("pointermove", ({ clientX, clientY }) => {
    const moved = { x: clientX - press.clientX, y: clientY - press.clientY };
    if (distance || Math.hypot(moved.x, moved.y) > DRAG_FROM_PX) onDrag((distance = moved));
  });
  for (const type of ["pointerup", "pointercancel"]) {
    listen(type, () => {
      // The click that follows a drag is no choice. Any other comes after this timer.
      if (distance)
        addEventListener("click", (click) => click.stopPropagation(), {
          capture: true,
          signal: stop.signal,
        });
      if (distance) onDrop?.(distance);
      setTimeout(() => stop.abort());
    });
  }
}

/** The cards' sizes depend on their text, so they are drawn first and laid out afterwards. */
function useLayout(plane, positions) {
  const [measured, setMeasured] = useState("[]");
  useLayoutEffect(() => {
    const cards = [...plane.current.querySelectorAll(".node")];
    setMeasured(stringify(cards.map((card) => [card.dataset.node, measure(card)])));
  });
  const automatic = useMemo(() => {
    const measures = new Map(JSON.parse(measured));
    const links = [...measures].flatMap(([to, { ports }]) =>
      ports
        .filter(({ upstream }) => measures.has(upstream))
        .map(({ upstream }) => ({ from: upstream, to })),
    );
    const sizes = new Map([...measures].map(([id, { width, height }]) => [id, { width, height }]));
    return { measures, links, ...automaticLayout(sizes, links) };
  }, [measured]);
  const boxes = useMemo(
    () => settle(automatic.boxes, positions),
    [automatic, stringify([...positions])],
  );
  return { ...automatic, boxes, isAutomatic: (id) => boxes.get(id) === automatic.boxes.get(id) };
}

/** The zoom, and the room to the left and above that centres a small graph. */
function useFrame(scroller, bounds, cards) {
  const [frame, setFrame] = useState(() => recall("frame"));
  const [windowPx, setWindowPx] = useState(innerWidth);
  useListener(window, "resize", () => setWindowPx(innerWidth));
  // It is fitted again when either of these changes.
  const fitted = `${cards} ${windowPx}`;
  function change(next) {
    remember("frame", next);
    setFrame(next);
  }
  function fit(leastZoom) {
    const [across, down] = [scroller.current.clientWidth, scroller.current.clientHeight];
    const whole = Math.min(
      (across - 2 * MARGIN_PX) / bounds.width,
      (down - 2 * MARGIN_PX) / bounds.height,
    );
    const zoom = clamp(whole, leastZoom, MOST_FITTED_ZOOM);
    const room = (outer, inner) => Math.max((outer - inner * zoom) / 2, MARGIN_PX);
    change({ zoom, left: room(across, bounds.width), top: room(down, bounds.height), fitted });
  }
  useLayoutEffect(() => {
    if (cards && fitted !== frame?.fitted) fit(LEAST_FITTED_ZOOM);
  }, [fitted]);
  const zoomBy = (factor) =>
    change({ ...frame, zoom: clamp(frame.zoom * factor, LEAST_ZOOM, MOST_ZOOM) });
  return { zoom: 1, left: 0, top: 0, ...frame, fit, zoomBy };
}

/**
 * `cardOf` gives the properties of a node's card. `onChoose` gets a node's id or nothing.
 * `onMove` gets an id and a position; without it, nothing can be moved.
 */
export function Canvas({ nodes, positions, cardOf, chosen, onChoose, onMove }) {
  const [scroller, plane] = [useRef(null), useRef(null)];
  const [dragged, setDragged] = useState(null);
  const layout = useLayout(plane, positions);
  const bounds = boundsOf(layout.boxes.values());
  const { zoom, left, top, fit, zoomBy } = useFrame(scroller, bounds, layout.boxes.size);
  const boxes = new Map([...layout.boxes, ...(dragged ? [dragged] : [])]);
  useScrollMemory(scroller, "canvas");
  useLayoutEffect(() => {
    const hub = plane.current.querySelector('[aria-pressed="true"]');
    hub?.scrollIntoView({ block: "nearest", inline: "nearest", container: "nearest" });
  }, [chosen, layout.boxes.has(chosen), zoom]);

  function drag(id, press) {
    const from = boxes.get(id);
    // No further up or left than can be scrolled to.
    const boxAt = ({ x, y }) => ({
      ...from,
      x: Math.max(from.x + x / zoom, bounds.x - left / zoom),
      y: Math.max(from.y + y / zoom, bounds.y - top / zoom),
    });
    function drop(distance) {
      const { x, y, width, height } = boxAt(distance);
      onMove(id, { x: Math.round(x + width / 2), y: Math.round(y + height / 2) });
      setDragged(null);
    }
    followDrag(press, (distance) => setDragged([id, boxAt(distance)]), drop);
  }

  const isBackground = (event) => !event.target.closest("a, button");
  function pan(press) {
    const { scrollLeft, scrollTop } = scroller.current;
    const follow = ({ x, y }) => scroller.current.scrollTo(scrollLeft - x, scrollTop - y);
    if (isBackground(press) && press.target !== scroller.current) followDrag(press, follow);
  }
  function onWheel(event) {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 40, -1, 1));
  }

  const upstream = new Set(
    nodes.flatMap((node) => node.inputNodes.filter(isChained).map((own) => own.nodeId)),
  );
  function card(node) {
    const [id, box] = [node._id, boxes.get(node._id)];
    const hub = {
      onClick: () => onChoose(id),
      onPointerDown: onMove && ((press) => drag(id, press)),
    };
    return html`<${NodeCard}
      key=${id} node=${node} isChosen=${id === chosen} feedsChain=${upstream.has(id)} hub=${hub}
      style=${box ? px({ left: box.x, top: box.y }) : { visibility: "hidden" }} ...${cardOf(id)}
    />`;
  }
  function chain(link) {
    const isAsLaidOut = [link.from, link.to].every(
      (id) => layout.isAutomatic(id) && id !== dragged?.[0],
    );
    const lanes = isAsLaidOut ? layout.lanes.get(link) : [];
    return html`<${ChainLine} ...${{ link, boxes, lanes }} measures=${layout.measures} />`;
  }
  const lines = ([id, box]) =>
    html`<${CardLines} box=${box} ports=${layout.measures.get(id).ports} />`;
  const room = {
    width: left + bounds.width * zoom + MARGIN_PX,
    height: top + bounds.height * zoom + MARGIN_PX,
  };
  const [x, y] = [left - bounds.x * zoom, top - bounds.y * zoom];
  const transform = `translate(${x}px, ${y}px) scale(${zoom})`;
  return html`<div class="canvas-frame">
    <div
      class="canvas" ref=${scroller} onPointerDown=${pan} onWheel=${onWheel}
      onClick=${(event) => isBackground(event) && onChoose()}
    >
      <div class="room" style=${px(room)}>
        <div class="plane" ref=${plane} style=${{ transform }}>
          ${nodes.map(card)}
          <svg aria-hidden="true">${[...boxes].map(lines)}${layout.links.map(chain)}</svg>
        </div>
      </div>
    </div>
    <div class="zoom">
      <${Button} aria-label="Zoom out" onClick=${() => zoomBy(1 / ZOOM_STEP)}>−<//>
      <${Button} aria-label="Zoom in" onClick=${() => zoomBy(ZOOM_STEP)}>+<//>
      <${Button} onClick=${() => fit(LEAST_ZOOM)}>Fit<//>
    </div>
  </div>`;
}
