// Small pieces that several views show.

import { health, isCutOff } from "./health.js";
import { nodeName } from "./nodes.js";
import { href } from "./routes.js";
import { Store, classes, html, useLayoutEffect, useState, useStore } from "./ui.js";
import { inWords, number, sentence } from "./words.js";

const TOAST_MS = 6000;
const ONE_LINE_CHARACTERS = 72;
const FIRST_CHARACTERS = 5000;
const TONES = new Map(
  Object.entries({
    good: ["merged", "success", "met"],
    bad: ["failed", "failure", "not met"],
    late: ["timed_out", "missing", "held"],
    busy: ["waiting", "queued", "pending"],
  }).flatMap(([tone, words]) => words.map((word) => [word, tone])),
);

export const toneOf = (word) => TONES.get(word) ?? "plain";

export const Badge = ({ word, tone = toneOf(word) }) =>
  html`<span class="badge ${tone}">${inWords(word)}</span>`;

export const Button = (props) => html`<button type="button" ...${props} />`;

export const JoinLink = ({ node, execution, completed, children }) =>
  html`<a class=${children ? "" : "id"} href=${href("join", { node, execution, completed })}>
    ${children ?? execution}
  </a>`;

export const NodeLink = ({ id }) => html`<a href=${href("", { node: id })}>${nodeName(id)}</a>`;

export const Card = ({ title, children, ...props }) =>
  html`<section class=${classes("card", props.class)} aria-label=${title}>
    <h2>${title}</h2>
    ${children}
  </section>`;

export function useTitle(...parts) {
  const title = [...parts, "fanin"].filter(Boolean).join(" · ");
  useLayoutEffect(() => void (document.title = title), [title]);
}

/** `subject` tells its tab from others of the same title. */
export function Page({ title, subject, about, tools, children }) {
  useTitle(title, subject);
  return html`<div class="page">
    <header>
      <div><h1>${title}</h1><p class="muted">${about}</p></div>
      <div class="tools">${tools}</div>
    </header>
    ${children}
  </div>`;
}

/** Says that one of these polls fails, unless the page already says that it is not live. */
export function Trouble({ polls }) {
  const problem = polls.find((poll) => poll.problem)?.problem;
  if (isCutOff(useStore(health)) || !problem) return null;
  const again = problem.isUncertain ? " Trying again…" : "";
  return html`<p class="banner" role="alert">${sentence(problem.message) + again}</p>`;
}

/** Those whose value is empty are left out. */
export const Facts = ({ of }) =>
  html`<dl>
    ${Object.entries(of)
      .filter(([, value]) => value)
      .map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

export function Json({ raw }) {
  const [isWhole, setWhole] = useState(false);
  const { text } = raw;
  if (text.length <= ONE_LINE_CHARACTERS) {
    // A narrow screen may break it between values, and never within one.
    return html`<pre class="json">${raw.pieces().map((piece) => html`${piece}<wbr />`)}</pre>`;
  }
  if (isWhole || text.length <= FIRST_CHARACTERS) {
    return html`<pre class="json">${raw.indented()}</pre>`;
  }
  return html`<pre class="json cut">
    ${`${text.slice(0, FIRST_CHARACTERS)}…\n`}
    <${Button} onClick=${() => setWhole(true)}>Show all ${number(text.length)} characters<//>
  </pre>`;
}

/** The first of many items, and a button for as many again. */
export function useFirst(items, atOnce) {
  const [count, setCount] = useState(atOnce);
  const more = html`<${Button} onClick=${() => setCount(count + atOnce)}>
    Show more (${number(items.length - count)} left)
  <//>`;
  return [items.slice(0, count), items.length > count && more];
}

const toasts = new Store([]);

export function toast(text, tone = "") {
  const shown = { text: sentence(text), tone };
  toasts.set([...toasts.value, shown]);
  setTimeout(() => toasts.set(toasts.value.filter((own) => own !== shown)), TOAST_MS);
}

export const Toasts = () =>
  html`<div id="toasts" role="status">
    ${useStore(toasts).map((own) => html`<p key=${own} class="toast ${own.tone}">${own.text}</p>`)}
  </div>`;
