// The controls above a list. Each keeps its value in the address.

import { nodeName, nodes } from "./nodes.js";
import { amend, filterBy, route } from "./routes.js";
import { SPANS } from "./spans.js";
import { iso } from "./times.js";
import { html, useLayoutEffect, useState } from "./ui.js";

export const asChoices = (words) => words.map((word) => [word, word]);

/** `choices` are pairs of a value and its label. */
export const Select = ({ choices, value, onChoose, ...props }) =>
  html`<select ...${props} onChange=${(event) => onChoose(choices[event.target.selectedIndex][0])}>
    ${choices.map(([own, label]) => html`<option selected=${own === value}>${label}</option>`)}
  </select>`;

export function ChoiceFilter({ name, label, any, choices }) {
  const value = route.value.parameters[name] ?? "";
  // An address may name one that is not offered, such as a deleted node.
  const unlisted = value && !choices.some(([own]) => own === value) ? [[value, value]] : [];
  return html`<${Select}
    aria-label=${label} value=${value} choices=${[["", any], ...choices, ...unlisted]}
    onChoose=${(chosen) => filterBy({ [name]: chosen })}
  />`;
}

export function NodeFilter() {
  const choices = [...(nodes.value?.keys() ?? [])].map((id) => [id, nodeName(id)]);
  return html`<${ChoiceFilter} name="node" label="Node" any="All nodes" choices=${choices} />`;
}

/** It keeps what is being typed, which the next drawing would otherwise put back to `value`. */
export function TypedInput({ value = "", onType, ...props }) {
  const [typed, setTyped] = useState(value);
  useLayoutEffect(() => void (typed.trim() !== value && setTyped(value)), [value]);
  function onInput(event) {
    setTyped(event.target.value);
    onType?.(event.target.value.trim());
  }
  return html`<input spellcheck=${false} ...${props} value=${typed} onInput=${onInput} />`;
}

export const TextFilter = ({ name, label }) =>
  html`<${TypedInput}
    type="search" aria-label=${label} placeholder=${label} value=${route.value.parameters[name]}
    onType=${(text) => text || filterBy({ [name]: null })}
    onChange=${(event) => filterBy({ [name]: event.target.value.trim() })}
  />`;

/** `span` is from `spanOf`. With `any`, it also offers no limit. */
export function SpanFilter({ span, any }) {
  const lengths = [...SPANS].map(([name, { label }]) => [name, label]);
  const choices = [...(any ? [["", any]] : []), ...lengths, ["between", "Between…"]];
  const choose = (name) =>
    name === "between"
      ? filterBy({ span: null, since: span.query.since ?? iso(Date.now()).slice(0, 10) })
      : filterBy({ span: name, since: null, until: null });
  const end = (name, label) =>
    html`<label>
      ${label}
      <${TypedInput}
        type="datetime-local" step="1" value=${span.query[name]?.slice(0, 19)}
        onChange=${({ target }) => {
          // Each key that is typed makes a change, and Back is not to undo them one by one.
          const time = target.value && `${target.value}Z`;
          if (time || name === "until") amend({ [name]: time, cursor: null });
        }}
      />
    </label>`;
  return html`
    <${Select} aria-label="Span" value=${span.name} choices=${choices} onChoose=${choose} />
    ${span.name === "between" && [end("since", "From (UTC)"), end("until", "To (UTC)")]}
  `;
}
