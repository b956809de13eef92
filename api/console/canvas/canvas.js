import cytoscape from "../vendor/cytoscape-3.35.1.esm.min.mjs";
import { mergeId } from "./elements.js";
import { canvasStyle } from "./style.js";

const MARGIN_PX = 48;
const MOST_FITTED_ZOOM = 1.15;

/** The graph. `onChoose` gets a node's id or nothing; `onMove` gets an id and a position. */
export class Canvas {
  #cy;

  constructor(container, signal, { onChoose, onMove }) {
    const cy = cytoscape({
      container,
      style: canvasStyle(),
      minZoom: 0.1,
      maxZoom: 2,
      autounselectify: true,
      boxSelectionEnabled: false,
    });
    this.#cy = cy;
    cy.on("tap", ({ target }) => onChoose(target.data("owner")));
    cy.on("drag", "node", () => this.#placeSatellites());
    cy.on("dragfree", "node", async ({ target }) => {
      const { x, y } = target.position();
      target.addClass("saving");
      await onMove(target.data("owner"), { x: Math.round(x), y: Math.round(y) });
      target.removeClass("saving");
    });
    cy.on("mouseover mouseout", "node", ({ type }) =>
      container.classList.toggle("pointing", type === "mouseover"),
    );
    matchMedia("(prefers-color-scheme: dark)").addEventListener(
      "change",
      () => cy.style(canvasStyle()),
      { signal },
    );
    signal.addEventListener("abort", () => cy.destroy());
  }

  /** Changes the graph in place, so that a drag under way goes on. */
  show(elements, positions, chosen) {
    const cy = this.#cy;
    const wanted = new Set(elements.map(({ data }) => data.id));
    const known = cy.nodes('[kind="merge"]').length;
    cy.batch(() => {
      cy.elements()
        .filter((element) => !wanted.has(element.id()))
        .remove();
      for (const element of elements) {
        const shown = cy.getElementById(element.data.id);
        if (shown.empty()) cy.add(element);
        else if (shown.isNode()) shown.data(element.data);
      }
      for (const node of cy.nodes('[kind="merge"]')) {
        const saved = positions.get(node.data("owner"));
        if (saved && !node.grabbed() && !node.hasClass("saving")) node.position({ ...saved });
        node.toggleClass("chosen", node.data("owner") === chosen);
      }
      this.#placeSatellites();
    });
    if (cy.nodes('[kind="merge"]').length > known) {
      this.fit();
      if (chosen) this.reveal(chosen);
    }
  }

  fit() {
    const cy = this.#cy;
    cy.resize().fit(MARGIN_PX);
    if (cy.zoom() > MOST_FITTED_ZOOM) cy.zoom(MOST_FITTED_ZOOM).center();
  }

  /** Brings a node that is out of sight to the middle. */
  reveal(nodeId) {
    const node = this.#cy.getElementById(mergeId(nodeId));
    if (node.empty()) return;
    const [{ x, y }, { x1, x2, y1, y2 }] = [node.position(), this.#cy.extent()];
    if (x < x1 || x > x2 || y < y1 || y > y2) this.#cy.center(node);
  }

  #placeSatellites() {
    this.#cy.nodes("[offset]").positions((satellite) => {
      const { owner, offset } = satellite.data();
      const { x, y } = this.#cy.getElementById(mergeId(owner)).position();
      return { x: x + offset.x, y: y + offset.y };
    });
  }
}
