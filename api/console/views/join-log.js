// A join's timeline and run log.

import { branchName } from "../lib/nodes.js";
import { Badge, Button, Card, Json, JoinLink, toneOf, useFirst } from "../lib/parts.js";
import { ExactTime, duration, now, seconds } from "../lib/times.js";
import { html, useMemo, useStore } from "../lib/ui.js";
import { contentOf, stepsOf, upstreamOutcome } from "./join-story.js";

// A join may have 50,000 branches.
const ENTRIES_AT_ONCE = 200;

const toneOfStep = (step) => (step.isAhead ? "ahead" : toneOf(step.word));

function Timeline({ steps, end }) {
  useStore(seconds);
  const start = Date.parse(steps[0].at);
  const span = Math.max((end ? Date.parse(end.at) : now()) - start, 0);
  const share = (ms) => `${Math.max(0, Math.min((ms - start) / (span || 1), 1)) * 100}%`;
  const stride = Math.ceil(steps.length / ENTRIES_AT_ONCE);
  const marks = [...steps.filter((_, place) => place % stride === 0), ...(end ? [end] : [])];
  const mark = (step) =>
    html`<i
      class=${toneOfStep(step)} title=${step.title} style=${{ left: share(Date.parse(step.at)) }}
    />`;
  return html`<div class="timeline">
    <div class="track" aria-hidden="true">
      ${end?.isAhead && html`<b style=${{ width: share(now()) }} />`} ${marks.map(mark)}
    </div>
    <div class="ends muted">
      <span>${steps[0].title}</span>
      <span>${end ? `${end.title} after ${duration(span)}` : "No deadline"}</span>
    </div>
  </div>`;
}

function Entry({ step, start, executionId }) {
  const { at, title, word, branch } = step;
  const upstream = useMemo(() => branch && upstreamOutcome(branch), [branch?.payload?.text]);
  const payload = branch?.payload?.isNull === false && html`<${Json} raw=${branch.payload} />`;
  const offset = Date.parse(at) - start;
  return html`<li class=${toneOfStep(step)}>
    <header>
      <strong>
        ${
          upstream
            ? html`<${JoinLink} node=${branch.webhookId} execution=${executionId}>${title}<//>`
            : title
        }
      </strong>
      ${word && html`<${Badge} word=${upstream ?? word} />`}
      <span class="when muted">
        <${ExactTime} at=${at} /><b>${offset < 0 ? "−" : "+"}${duration(Math.abs(offset))}</b>
      </span>
    </header>
    ${upstream ? html`<details><summary>Its result</summary>${payload}</details>` : payload}
  </li>`;
}

/** `onSend` is called with a missing branch; without it there is no button to send one. */
export function RunLog({ join, node, executionId, onSend }) {
  const { past, end } = useMemo(() => stepsOf(join, node), [join, node]);
  const [steps, moreSteps] = useFirst(past, ENTRIES_AT_ONCE);
  const [missing, moreMissing] = useFirst(contentOf(join).missingBranches, ENTRIES_AT_ONCE);
  const start = Date.parse((past[0] ?? end)?.at);
  const entry = (step) =>
    html`<${Entry}
      key=${step.branch ? `${step.word} ${step.branch.branchIndex} ${step.title}` : step.title}
      step=${step} start=${start} executionId=${executionId}
    />`;
  const lacking = (branch) =>
    html`<li key=${branch.branchIndex} class="missing late">
      <header>
        <strong>${branchName(node, branch)}</strong>
        <${Badge} word="missing" />
        ${onSend && html`<${Button} class="when small" onClick=${() => onSend(branch)}>Send…<//>`}
      </header>
    </li>`;
  return html`<${Card} title="Run log">
    ${past.length > 0 && html`<${Timeline} steps=${past} end=${end} />`}
    <ol class="log">
      ${steps.map(entry)} ${moreSteps && html`<li>${moreSteps}</li>`}
      ${missing.map(lacking)} ${moreMissing && html`<li>${moreMissing}</li>`}
      ${end && entry(end)}
    </ol>
  <//>`;
}
