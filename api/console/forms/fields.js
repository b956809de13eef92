// A field is one part of a draft: its label, its control, and a place for the error about it.

import { Select } from "../lib/filters.js";
import { Raw, asText, stringify } from "../lib/json.js";
import { Button, useFirst } from "../lib/parts.js";
import { secondsIn, shortDuration } from "../lib/times.js";
import { classes, html, useContext, useId, useRef, useState } from "../lib/ui.js";
import { inWords } from "../lib/words.js";
import { FormContext, useEntry, useValue } from "./draft.js";

const MOST_LINES = 14;
const ITEMS_AT_ONCE = 50;

function useMessage(path) {
  const { problem } = useContext(FormContext);
  return problem?.path === path ? problem.message : null;
}

const Remarks = ({ id, message, hint }) =>
  (message || hint) &&
  html`<div id=${id} class="remarks">
    ${message && html`<p class="error" role="alert">${message}</p>`}
    ${hint && html`<p class="hint">${hint}</p>`}
  </div>`;

/** `control` gets the properties that tie it to its label and its error. */
export function Field({ path, label, hint, wide, control, ...props }) {
  const [id, message] = [useId(), useMessage(path)];
  const ties = { id, "aria-describedby": `${id}-remarks`, "aria-invalid": message && "true" };
  return html`<div class=${classes("field", wide && "wide", props.class)} data-path=${path}>
    <label for=${id}>${label}</label>
    ${control(ties)}
    <${Remarks} id="${id}-remarks" message=${message} hint=${hint} />
  </div>`;
}

/** For a part that takes several controls. */
export function Group({ path, label, hint, children, ...props }) {
  return html`<fieldset class=${classes("field wide", props.class)} data-path=${path}>
    <legend>${label}</legend>
    ${children}
    <${Remarks} message=${useMessage(path)} hint=${hint} />
  </fieldset>`;
}

/** It starts open if it `isUsed`, so that nothing which is set is out of sight. */
export function Section({ title, isUsed, children }) {
  const [isOpenAtFirst] = useState(Boolean(isUsed));
  return html`<details class="section" open=${isOpenAtFirst}>
    <summary>${title}</summary>
    <div class="grid">${children}</div>
  </details>`;
}

export const TextInput = ({ onText, ...props }) =>
  html`<input
    spellcheck=${false} autocomplete="off" ...${props}
    onInput=${(event) => onText(event.target.value)}
  />`;

/** Space at its ends is dropped. `empty` is its value when nothing is typed. */
export function TextField({ path, empty, show = asText, convert = String, suggestions, ...rest }) {
  const { placeholder, disabled, ...field } = rest;
  const read = (text) => (text.trim() ? convert(text.trim()) : empty);
  const [text, setText] = useEntry(path, (value) => (value == null ? "" : show(value)), read);
  const control = (ties) => html`
    <${TextInput}
      ...${{ ...ties, placeholder, disabled }} value=${text} onText=${setText}
      list=${suggestions && `${ties.id}-list`}
    />
    ${
      suggestions &&
      html`<datalist id="${ties.id}-list">
        ${suggestions.map((value) => html`<option value=${value} />`)}
      </datalist>`
    }
  `;
  return html`<${Field} ...${field} path=${path} control=${control} />`;
}

/** What is no number is sent as text, so the API can accept it ("2%") or say what is wrong. */
export const numeric = (text) =>
  /^-?\d+(\.\d+)?$/.test(text) ? new Raw(text.replace(/^(-?)0+(?=\d)/, "$1")) : text;

export const NumberField = (props) => html`<${TextField} convert=${numeric} ...${props} />`;

export function DurationField({ inDays = true, ...props }) {
  const convert = (text) => secondsIn(text, inDays) ?? numeric(text);
  const show = (total) => shortDuration(total, inDays);
  return html`<${TextField} show=${show} convert=${convert} ...${props} />`;
}

export const splitList = (text) =>
  text
    .split(/[,;]/)
    .map((item) => item.trim())
    .filter(Boolean);

/** Items with commas between them. */
export const ListField = ({ showItem = String, ...props }) =>
  html`<${TextField}
    show=${(items) => items.map(showItem).join(", ")} convert=${splitList} ...${props}
  />`;

/** `choices` are pairs of a value and its label. The first stands for a part that is left out. */
export function ChoiceField({ path, choices, ...field }) {
  const [value, setValue] = useValue(path);
  const control = (ties) =>
    html`<${Select}
      ...${ties} choices=${choices} value=${value ?? choices[0][0]} onChoose=${setValue}
    />`;
  return html`<${Field} ...${field} path=${path} control=${control} />`;
}

export const Tick = ({ onTick, ...props }) =>
  html`<input type="checkbox" ...${props} onChange=${(event) => onTick(event.target.checked)} />`;

/** `on` and `off` are its values. */
export function CheckField({ path, on = true, off = false, ...field }) {
  const [value, setValue] = useValue(path);
  const control = (ties) =>
    html`<${Tick} ...${ties} checked=${!!value} onTick=${(is) => setValue(is ? on : off)} />`;
  return html`<${Field} ...${field} path=${path} class="check" wide control=${control} />`;
}

/** Those of the `words` that are ticked. */
export function TicksField({ path, words, ...group }) {
  const [ticked, setTicked] = useValue(path);
  const tick = (word) => (is) =>
    setTicked(words.filter((own) => (own === word ? is : ticked.includes(own))));
  const box = (word) =>
    html`<label>
      <${Tick} checked=${ticked.includes(word)} onTick=${tick(word)} />${inWords(word)}
    </label>`;
  return html`<${Group} ...${group} path=${path}><div class="ticks">${words.map(box)}</div><//>`;
}

/** Nothing reads as null; but where it `isRequired`, it is left out for the API to say so. */
export function JsonField({ path, isRequired, placeholder, rows = 2, ...field }) {
  function show(value) {
    const raw = new Raw(stringify(value ?? null));
    return value === undefined || (raw.isNull && !isRequired) ? "" : raw.indented();
  }
  function convert(text) {
    try {
      if (text.trim()) return Raw.checked(text);
      return isRequired ? undefined : null;
    } catch (error) {
      throw new Error(`not JSON: ${error.message}`);
    }
  }
  const [text, setText] = useEntry(path, show, convert);
  const lines = Math.max(rows, Math.min(text.split("\n").length, MOST_LINES));
  const control = (ties) =>
    html`<textarea
      ...${ties} rows=${lines} placeholder=${placeholder} spellcheck=${false} value=${text}
      onInput=${(event) => setText(event.target.value)}
    />`;
  return html`<${Field} ...${field} path=${path} wide control=${control} />`;
}

export const RemoveButton = ({ what, onClick }) =>
  html`<${Button} class="quiet remove" aria-label="Remove ${what}" onClick=${onClick}>×<//>`;

/**
 * Rows of cells, each row a list of texts. `show` makes the rows, and `convert` reads those that
 * are not blank. A column has a `label`, and its `choices` or the properties of its input.
 */
export function RowsField({ path, what, columns, show, convert, ...group }) {
  const isFilled = (row) => row.some((cell, place) => !columns[place].choices && cell.trim());
  const [rows, setRows] = useEntry(path, show, (typed) => convert(typed.filter(isFilled)));
  const cell =
    (row, place) =>
    ({ label, choices, ...props }, column) => {
      const set = (text) => setRows(rows.with(place, row.with(column, text)));
      const common = { "aria-label": label, value: row[column] };
      return choices
        ? html`<${Select} ...${common} choices=${choices} onChoose=${set} />`
        : html`<${TextInput} ...${common} ...${props} onText=${set} />`;
    };
  const line = (row, place) =>
    html`<div class="cells">
      ${columns.map(cell(row, place))}
      <${RemoveButton} what=${what} onClick=${() => setRows(rows.toSpliced(place, 1))} />
    </div>`;
  const add = () => setRows([...rows, columns.map(({ choices }) => choices?.[0][0] ?? "")]);
  return html`<${Group} ...${group} path=${path}>
    ${rows.map(line)}
    <${Button} class="link" onClick=${add}>Add ${what}<//>
  <//>`;
}

/** An object from rows of a name and a value, where a second row would silently replace the first. */
export function objectOf(rows) {
  const found = new Map();
  for (const [given, value] of rows) {
    const name = given.trim();
    if (found.has(name)) throw new Error(`“${name}” is listed twice`);
    found.set(name, value);
  }
  return Object.fromEntries(found);
}

let lastKey = 0;

/** Gives an item of a list a key, so that its controls stay its own when another is removed. */
export const keyed = (item) => ({ ...item, itemKey: (lastKey += 1) });
export const unkeyed = ({ itemKey, ...item }) => item;

function Item({ path, what, onRemove, children }) {
  return html`<div class="item" data-path=${path}>
    <div class="grid">${children}</div>
    <${RemoveButton} what=${what} onClick=${onRemove} />
    <${Remarks} message=${useMessage(path)} />
  </div>`;
}

/**
 * A list of `keyed` items. `Fields` gets the `path` of one, and `blanks` has what each of the
 * buttons adds.
 */
export function ItemsField({ path, what, Fields, blanks, ...group }) {
  const [items, setItems] = useValue(path);
  const [first, more] = useFirst(items, ITEMS_AT_ONCE);
  const [lastGivenKey] = useState(lastKey);
  const adders = useRef(null);
  function remove(place) {
    setItems(items.toSpliced(place, 1));
    // The button that has the focus is about to go.
    adders.current.lastElementChild.focus({ preventScroll: true });
  }
  const item = ({ itemKey }, place) =>
    (place < first.length || itemKey > lastGivenKey) &&
    html`<${Item}
      key=${itemKey} path="${path}[${place}]" what=${what}
      onRemove=${() => remove(place)}
    >
      <${Fields} path="${path}[${place}]" />
    <//>`;
  const adder = ([label, blank]) =>
    html`<${Button} onClick=${() => setItems([...items, keyed(blank)])}>${label}<//>`;
  return html`<${Group} ...${group} path=${path}>
    ${items.map(item)}
    <div class="tools" ref=${adders}>${more}${Object.entries(blanks).map(adder)}</div>
  <//>`;
}
