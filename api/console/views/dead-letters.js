import { openDialog } from "../forms/dialog.js";
import { RedriveForm, isSendable } from "../forms/letters.js";
import { api } from "../lib/api.js";
import { NodeFilter, SpanFilter, TextFilter } from "../lib/filters.js";
import { can } from "../lib/health.js";
import { PagedTable, usePage } from "../lib/lists.js";
import { nodeName } from "../lib/nodes.js";
import { Button, Page, Trouble } from "../lib/parts.js";
import { href } from "../lib/routes.js";
import { spanOf } from "../lib/spans.js";
import { useLetterTally } from "../lib/tally.js";
import { RelativeTime } from "../lib/times.js";
import { html, useMemo } from "../lib/ui.js";
import { inWords, number, sum } from "../lib/words.js";
import { Explanation, ReasonBadge, ResendButton } from "./rejections.js";

const COLUMNS = {
  Reason: ({ reason }) => html`<${ReasonBadge} reason=${reason} />`,
  Execution: ({ executionId: execution }) =>
    execution && html`<a class="id" href=${href("search", { execution })}>${execution}</a>`,
  Node: ({ mergeNodeId }) => mergeNodeId && nodeName(mergeNodeId),
  "What happened": (letter) => html`<${Explanation} rejection=${letter} />`,
  When: ({ at }) => html`<span class="muted"><${RelativeTime} at=${at} /></span>`,
  "": (letter) => html`<${ResendButton} letter=${letter} />`,
};

function Reasons({ parameters, tally }) {
  const chip = ([reason, count]) =>
    html`<a
      key=${reason} href=${href("dead-letters", { ...parameters, cursor: null, reason })}
      aria-current=${reason === (parameters.reason ?? "") ? "true" : null}
    >
      ${inWords(reason || "All")} <span class="muted">${number(count)}${tally.caveat && "+"}</span>
    </a>`;
  const counts = new Map([...(parameters.reason ? [[parameters.reason, 0]] : []), ...tally.counts]);
  const commonest = [...counts].sort(([, one], [, other]) => other - one);
  return html`<nav class="chips" aria-label="Reasons">
    ${[["", sum(counts.values())], ...commonest].map(chip)} ${tally.caveat}
  </nav>`;
}

export function DeadLettersView({ parameters }) {
  const { node, reason, execution: executionId } = parameters;
  // Its start stays where it was when it was chosen, or the counts would have to begin again.
  const span = useMemo(() => spanOf(parameters), [spanOf(parameters).key]);
  const filter = { node, executionId, ...span.query };
  const tally = useLetterTally(filter);
  const version = tally.counts && sum(tally.counts.values());
  const load = (place) => api.deadLetters({ ...filter, reason, ...place });
  const page = usePage([filter, reason ?? null], load, version);

  const redrive = (pick, onSent) => () => openDialog(RedriveForm, { pick, onSent });
  const pick = can("write") && {
    allows: isSendable,
    nameOf: (letter) => letter.executionId ?? letter.id,
    actions: (picked, clear) =>
      html`<${Button} onClick=${redrive({ ids: picked.map(({ id }) => id) }, clear)}>Send again…<//>`,
  };
  const all = redrive({ ...filter, reason: reason && [reason] });
  const sendAll = html`<${Button} onClick=${all}>Send all of these again…<//>`;
  return html`<${Page}
    title="Dead letters" subject=${node && nodeName(node)}
    about="Events that fanin could not use, newest first: all ${span.words}."
    tools=${can("write") && version > 0 && sendAll}
  >
    <div class="filters">
      <${NodeFilter} />
      <${SpanFilter} span=${span} any="Any time" />
      <${TextFilter} name="execution" label="Execution id" />
    </div>
    ${!page.problem && html`<${Trouble} polls=${[tally]} />`}
    ${tally.counts && html`<${Reasons} parameters=${parameters} tally=${tally} />`}
    <${PagedTable}
      page=${page} columns=${COLUMNS} keyOf=${({ id }) => id} pick=${pick}
      whenEmpty="There are no such dead letters."
    />
  <//>`;
}
