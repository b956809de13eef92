import { openDialog } from "../forms/dialog.js";
import { RepairForm, picksOf } from "../forms/repair.js";
import { api } from "../lib/api.js";
import { ChoiceFilter, NodeFilter, SpanFilter, TextFilter } from "../lib/filters.js";
import { can } from "../lib/health.js";
import { PagedTable, usePage } from "../lib/lists.js";
import { OUTCOMES, branchName, nodeName, nodes } from "../lib/nodes.js";
import { Badge, Button, JoinLink, Page, Trouble } from "../lib/parts.js";
import { spanOf } from "../lib/spans.js";
import { useResultTally } from "../lib/tally.js";
import { ExactTime, duration } from "../lib/times.js";
import { html } from "../lib/ui.js";
import { counted, inWords, listed } from "../lib/words.js";
import { Charts } from "./charts.js";
import { isReopenable } from "./join-story.js";

const FIRST_ATTEMPTS = "This is for first attempts. To reopen a later one, pick it in the list.";

export const resultKey = ({ mergeNodeId, executionId, completedAt, attempt }) =>
  `${mergeNodeId} ${completedAt} ${attempt} ${executionId}`;

export const ResultLink = ({ result: { mergeNodeId, executionId, completedAt } }) =>
  html`<${JoinLink} node=${mergeNodeId} execution=${executionId} completed=${completedAt} />`;

const missingOf = ({ mergeNodeId, missingBranches = [] }) =>
  listed(missingBranches, { nameOf: (own) => branchName(nodes.value?.get(mergeNodeId), own) });

const COLUMNS = {
  Execution: (result) => html`<${ResultLink} result=${result} />`,
  Node: (result) => nodeName(result.mergeNodeId),
  Outcome: ({ outcome, released, attempt }) =>
    [outcome, released && "released", attempt && `attempt ${attempt}`]
      .filter(Boolean)
      .map((word) => html`<${Badge} word=${word} />`),
  Missing: missingOf,
  Waited: ({ openedAt, completedAt }) =>
    openedAt && html`<time>${duration(Date.parse(completedAt) - Date.parse(openedAt))}</time>`,
  Completed: ({ completedAt }) =>
    html`<span class="muted"><${ExactTime} at=${completedAt} /></span>`,
};

const reopening = (picks, more) => () =>
  openDialog(RepairForm, { action: "reopen", picks, ...more });

/** For each node with such results among the `steps`, and on which a join can still open. */
function ReopenAll({ steps = [], filter: { outcome, missing, executionId }, span }) {
  const hasSome = ({ outcomes }) =>
    [...outcomes.keys()].some((own) => isReopenable({ outcome: own }));
  const ids = new Set(steps.filter(hasSome).map((step) => step.node));
  const picks = [...ids]
    .filter((node) => nodes.value?.get(node)?.isActive)
    .map((node) => ({ node, outcome, missing, ...span.query, attempt: 1 }));
  if (!picks.length || executionId || !can("write")) return null;
  const which = outcome ? inWords(outcome) : "timed out or failed";
  const open = reopening(picks, { children: html`<p>${FIRST_ATTEMPTS}</p>` });
  return html`<${Button} onClick=${open}>Reopen all that ${which}…<//>`;
}

export function ResultsView({ parameters }) {
  const { node, outcome, missing, execution: executionId } = parameters;
  const [filter, span] = [{ node, outcome, missing, executionId }, spanOf(parameters, "24h")];
  const tally = useResultTally(filter, span);
  const load = (place) => api.history({ ...filter, ...span.query, ...place });
  const page = usePage([filter, span.key], load, `${tally.total} ${span.startMs}`);

  const asJoin = (own) => ({
    node: own.mergeNodeId,
    id: own.executionId,
    attempt: own.attempt ?? 1,
  });
  const pick = can("write") && {
    allows: isReopenable,
    nameOf: (result) => result.executionId,
    actions: (picked, onSent) =>
      html`<${Button} onClick=${reopening(picksOf(picked.map(asJoin)), { onSent })}>Reopen…<//>`,
  };
  const many = tally.steps && (tally.caveat ? "At least " : "") + counted(tally.total, "result");
  return html`<${Page}
    title="Results" subject=${node && nodeName(node)}
    about=${html`${many ?? "Results"} ${span.words}, newest first. ${tally.caveat}`}
    tools=${html`<${ReopenAll} steps=${tally.steps} filter=${filter} span=${span} />`}
  >
    <div class="filters">
      <${NodeFilter} />
      <${ChoiceFilter}
        name="outcome" label="Outcome" any="All outcomes"
        choices=${OUTCOMES.map((own) => [own, inWords(own)])}
      />
      <${SpanFilter} span=${span} />
      <${TextFilter} name="missing" label="Missing branch" />
      <${TextFilter} name="execution" label="Execution id" />
    </div>
    ${!page.problem && html`<${Trouble} polls=${[tally]} />`}
    ${tally.total > 0 && html`<${Charts} steps=${tally.steps} span=${span} />`}
    <${PagedTable}
      page=${page} columns=${COLUMNS} keyOf=${resultKey} pick=${pick}
      whenEmpty="There are no such results."
    />
  <//>`;
}
