// A node's inputs, one a row. A row also has what the mode asks about that input, so
// `selectedBranches` and `conditions` cannot name a branch that is gone.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, muted } from "../lib/parts.js";
import { STATUSES, conditionsOf } from "../lib/words.js";
import { Field, textInput } from "./fields.js";

const BLANK = { nodeType: "webhook", nodeId: "" };
const NAMES = ["inputNodes", "selectedBranches", "conditions"];

const tick = (checked) => h("input", { type: "checkbox", checked });

class Row {
  constructor(input, selected, statuses, onRemove) {
    this.input = input;
    this.id = textInput(input.nodeId, { ariaLabel: "Branch name", placeholder: "Branch name" });
    this.type = textInput(input.nodeType, { ariaLabel: "Node type" });
    this.type.setAttribute("list", "node-types");
    this.selected = tick(selected);
    this.statuses = new Map(STATUSES.map((status) => [status, tick(statuses.includes(status))]));
    this.selection = h("label", {}, this.selected, "selected");
    this.condition = h(
      "span",
      { className: "tools" },
      [...this.statuses].map(([status, box]) => h("label", {}, box, status)),
    );
    const remove = Object.assign(
      button("×", () => onRemove(this), "quiet"),
      { ariaLabel: "Remove input" },
    );
    this.element = h(
      "div",
      { className: "input-row" },
      this.id,
      this.type,
      this.selection,
      this.condition,
      remove,
      input.topic && muted(`Reads the topic ${input.topic}`),
    );
  }

  /** Settings that have no control here, such as a topic's, go back as they came. */
  read() {
    return { ...this.input, nodeType: this.type.value || BLANK.nodeType, nodeId: this.id.value };
  }
}

export class InputsField extends Field {
  #rows = [];
  #list = h("div", { className: "input-rows" });
  #mode;

  constructor(node) {
    const hint =
      "With none, events name their own branches. The type merge-node takes the results of the node with that id.";
    const group = h("div", { role: "group", ariaLabel: "Inputs", tabIndex: -1 });
    super("inputNodes", "Inputs", group, () => this.#rows.map((row) => row.read()), {
      wide: true,
      hint,
    });

    const conditions = new Map(
      conditionsOf(node).map(({ nodeId, statuses }) => [nodeId, statuses]),
    );
    for (const input of node.inputNodes) {
      this.#add(
        input,
        node.selectedBranches.includes(input.nodeId),
        conditions.get(input.nodeId) ?? [],
      );
    }
    const add = () => {
      this.#add(BLANK, false, ["success", "skipped"]).id.focus();
      this.#changed();
    };
    const types = ["webhook", "merge-node"].map((value) => h("option", { value }));
    group.append(this.#list, button("Add input", add), h("datalist", { id: "node-types" }, types));
  }

  follow(mode) {
    this.#mode = mode;
    for (const row of this.#rows) {
      row.selection.hidden = !this.#selects;
      row.condition.hidden = mode !== "conditions";
    }
  }

  selectedBranches() {
    return this.#rows
      .filter((row) => this.#selects && row.selected.checked)
      .map((row) => row.id.value);
  }

  conditions() {
    if (this.#mode !== "conditions") return [];
    const ticked = (row) => STATUSES.filter((status) => row.statuses.get(status).checked);
    const conditions = this.#rows
      .map((row) => ({ nodeId: row.id.value, statuses: ticked(row) }))
      .filter(({ statuses }) => statuses.length);
    // The API would read an empty list as a condition on every input.
    if (this.#rows.length && !conditions.length) {
      throw new Problem({ field: "conditions", detail: "tick a status for at least one input" });
    }
    return conditions;
  }

  claim(problem) {
    if (!NAMES.includes(problem.field.split(/[.[]/)[0])) return false;
    const [, place, part] = problem.field.match(/^inputNodes\[(\d+)\]\.?(.*)/) ?? [];
    const row = this.#rows[place];
    this.showProblem(problem, (part === "nodeType" ? row?.type : row?.id) ?? this.control);
    return true;
  }

  get #selects() {
    return this.#mode === "wait_all" || this.#mode === "wait_any";
  }

  #add(input, selected, statuses) {
    const row = new Row(input, selected, statuses, (gone) => {
      this.#rows = this.#rows.filter((other) => other !== gone);
      gone.element.remove();
      this.#changed();
    });
    this.#rows.push(row);
    this.#list.append(row.element);
    return row;
  }

  #changed() {
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }
}
