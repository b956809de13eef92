// A field is one value of a request: its control, how to read it, and a place for the API's error.

import { Problem } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { Raw, stringify } from "../lib/json.js";

let lastId = 0;

export class Field {
  #error = h("p", { className: "error", role: "alert", id: `error-${++lastId}` });

  constructor(name, label, control, read, { hint, wide } = {}) {
    Object.assign(this, { name, control, read });
    control.id = `field-${lastId}`;
    control.setAttribute("aria-describedby", this.#error.id);
    this.element = h(
      "div",
      { className: wide ? "field wide" : "field" },
      h("label", { htmlFor: control.id }, label),
      control,
      this.#error,
      hint && h("p", { className: "hint" }, hint),
    );
  }

  get shown() {
    return !this.element.hidden;
  }

  set shown(shown) {
    this.element.hidden = !shown;
  }

  /** Shows the problem if it is about this field or a part of it. */
  claim(problem) {
    const mine = problem.field.split(/[.[]/)[0] === this.name;
    if (mine) this.showProblem(problem, this.control);
    return mine;
  }

  showProblem(problem, control) {
    this.#error.textContent = problem.message.replace(`${this.name}: `, "");
    this.shown = true;
    this.element.closest("details")?.setAttribute("open", "");
    control.ariaInvalid = "true";
    control.focus();
    this.#error.scrollIntoView({ block: "nearest" });
  }

  clearProblem() {
    this.#error.textContent = "";
    for (const control of this.element.querySelectorAll("[aria-invalid]"))
      control.ariaInvalid = null;
  }
}

export const textInput = (value, more) =>
  h("input", { value: value ?? "", spellcheck: false, autocomplete: "off", ...more });

/** What is no number is sent as text, so the API can accept it ("2%") or say what is wrong. */
export const numeric = (text) => (/^-?\d+(\.\d+)?$/.test(text.trim()) ? Number(text) : text.trim());

/** `empty` is what it reads as when nothing is typed. */
export function textField(
  name,
  label,
  value,
  { empty, convert = String, placeholder = "", ...options } = {},
) {
  const input = textInput(value, { placeholder });
  return new Field(name, label, input, () => (input.value ? convert(input.value) : empty), options);
}

export const numberField = (name, label, value, options) =>
  textField(name, label, value, { convert: numeric, ...options });

/** `choices` are pairs of a value and its label. */
export function choiceField(name, label, value, choices, options) {
  const select = h(
    "select",
    {},
    choices.map(([choice, text]) => h("option", { selected: choice === value }, text)),
  );
  return new Field(name, label, select, () => choices[select.selectedIndex][0], options);
}

export function checkField(name, label, checked, options) {
  const box = h("input", { type: "checkbox", checked });
  const field = new Field(name, label, box, () => box.checked, { wide: true, ...options });
  field.element.classList.add("check");
  return field;
}

export function jsonField(name, label, value, { placeholder = "", rows = 2, ...options } = {}) {
  const text = stringify(value ?? null);
  const area = h("textarea", {
    rows,
    placeholder,
    spellcheck: false,
    value: text === "null" ? "" : new Raw(text).indented(),
  });
  const read = () => {
    try {
      return area.value.trim() ? Raw.checked(area.value) : null;
    } catch (error) {
      throw new Problem({ field: name, detail: `not JSON: ${error.message}` });
    }
  };
  return new Field(name, label, area, read, { wide: true, ...options });
}
