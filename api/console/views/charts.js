// Outcomes and waits over time, and the branches that are missing most often.

import { OUTCOMES, nameOfBranch, nodeName, nodes } from "../lib/nodes.js";
import { Card } from "../lib/parts.js";
import { href, route } from "../lib/routes.js";
import { added } from "../lib/tally.js";
import { clockTime, duration, iso } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { inWords, number, sum } from "../lib/words.js";

const MOST_MISSING = 6;

const narrowed = (changes) =>
  href("results", { ...route.value.parameters, cursor: null, ...changes });
const percent = (share) => `${share * 100}%`;

/** The wait that this share of the joins did not exceed. `waits` are counts by milliseconds. */
function quantile(waits, share) {
  let left = Math.ceil(sum(waits.values()) * share);
  const ordered = [...waits].map(([ms, count]) => [Number(ms), count]).sort(([a], [b]) => a - b);
  return ordered.find(([, count]) => (left -= count) <= 0)?.[0];
}

const totalOf = (steps) => ({
  outcomes: added(...steps.map((step) => step.outcomes)),
  waits: added(...steps.map((step) => step.waits)),
});

/** One for each step of the span, the empty ones too. */
function columnsOf(steps, { startMs, endMs, stepMs }) {
  const byStart = Map.groupBy(steps, (step) => step.startMs);
  const firstMs = Math.floor(startMs / stepMs) * stepMs;
  return Array.from({ length: Math.floor((endMs - firstMs) / stepMs) + 1 }, (_, place) => {
    const fromMs = firstMs + place * stepMs;
    return { fromMs, toMs: fromMs + stepMs, ...totalOf(byStart.get(fromMs) ?? []) };
  });
}

/** Each column has `bars` of a `kind` and a `size`, from the bottom up, and the same in `words`. */
function Chart({ title, columns, span, format, legend }) {
  const heightOf = ({ bars }) => sum(bars.map(({ size }) => size));
  const most = Math.max(...columns.map(heightOf));
  const bar = ({ kind, size }) =>
    size > 0 && html`<i class=${kind} style=${{ height: percent(size / most) }} />`;
  const column = ({ fromMs, toMs, bars, words }) => {
    const label = `${clockTime(fromMs)} to ${clockTime(toMs)} UTC: ${words}`;
    const closer = narrowed({ span: null, since: iso(fromMs), until: iso(toMs - 1) });
    return words
      ? html`<a key=${fromMs} href=${closer} title=${label} aria-label=${label} tabindex="-1">
          ${bars.map(bar)}
        </a>`
      : html`<span key=${fromMs} />`;
  };
  return html`<${Card} title=${title} class="chart">
    <p class="keys">${legend}</p>
    <p class="axis">${most > 0 ? format(most) : "\u00a0"}</p>
    <div class="bars">${columns.map(column)}</div>
    <p class="axis">
      <span>${clockTime(span.startMs)}</span>
      <span>${duration(span.stepMs)} a bar</span>
      <span>${span.query.until ? clockTime(span.endMs + 1) : "now"}</span>
    </p>
  <//>`;
}

const key = (kind, text) => html`<span class="key ${kind}">${text}</span>`;

function OutcomesChart({ columns, total, span }) {
  const present = ({ outcomes }) => OUTCOMES.filter((outcome) => outcomes.has(outcome));
  const said = (own, outcome) => `${number(own.outcomes.get(outcome))} ${inWords(outcome)}`;
  const drawn = (own) => ({
    ...own,
    bars: present(own).map((kind) => ({ kind, size: own.outcomes.get(kind) })),
    words: present(own)
      .map((outcome) => said(own, outcome))
      .join(", "),
  });
  const legend = present(total).map(
    (outcome) => html`<a href=${narrowed({ outcome })}>${key(outcome, said(total, outcome))}</a>`,
  );
  return html`<${Chart}
    title="Outcomes" columns=${columns.map(drawn)} span=${span} format=${number} legend=${legend}
  />`;
}

function WaitsChart({ columns, total, span }) {
  const measured = ({ waits }) => [0.5, 0.95].map((share) => quantile(waits, share));
  const said = ([median, high]) => [`median ${duration(median)}`, `95% within ${duration(high)}`];
  function drawn(own) {
    if (!own.waits.size) return { ...own, bars: [] };
    const [median, high] = measured(own);
    const bars = [
      { kind: "median", size: median },
      { kind: "high", size: high - median },
    ];
    return { ...own, bars, words: said([median, high]).join(", ") };
  }
  const [median, high] = total.waits.size ? said(measured(total)) : [];
  return html`<${Chart}
    title="Waits" columns=${columns.map(drawn)} span=${span} format=${duration}
    legend=${median && [key("median", median), key("high", high)]}
  />`;
}

function MostMissing({ steps }) {
  const commonest = [...Map.groupBy(steps, (step) => step.node)]
    .flatMap(([node, own]) =>
      [...added(...own.map((step) => step.missing))].map(([name, count]) => ({
        node,
        name,
        count,
      })),
    )
    .sort((one, other) => other.count - one.count)
    .slice(0, MOST_MISSING);
  const row = ({ node, name, count }) =>
    html`<li key="${node} ${name}">
      <a href=${narrowed({ node, missing: name })}>${nameOfBranch(nodes.value?.get(node), name)}</a>
      <span class="muted">${nodeName(node)}</span>
      <strong>${number(count)}</strong>
      <i style=${{ width: percent(count / commonest[0].count) }} />
    </li>`;
  return html`<${Card} title="Most often missing">
    ${
      commonest.length
        ? html`<ol class="ranking">${commonest.map(row)}</ol>`
        : html`<p class="note">None of these results lacks a branch.</p>`
    }
  <//>`;
}

/** `steps` are from `useResultTally`. */
export function Charts({ steps, span }) {
  const drawn = { columns: columnsOf(steps, span), total: totalOf(steps), span };
  return html`<div class="charts">
    <${OutcomesChart} ...${drawn} />
    <${WaitsChart} ...${drawn} />
    <${MostMissing} steps=${steps} />
  </div>`;
}
