// What a binding would make of its topic's latest records, by the server's own rules.

import { api } from "../../lib/api.js";
import { Problem } from "../../lib/http.js";
import { Raw, stringify } from "../../lib/json.js";
import { Badge, Button, Facts, Json } from "../../lib/parts.js";
import { usePoll, useSettled } from "../../lib/poll.js";
import { RelativeTime } from "../../lib/times.js";
import { html, useState } from "../../lib/ui.js";
import { listed, sentence } from "../../lib/words.js";
import { RecordDetails } from "../../views/rejections.js";
import { resolve, useValue } from "../draft.js";
import { bindingOf, inputOf } from "./model.js";

const POLL_MS = 5000;
const NO_RECORDS = {
  topic: "The topic has no records yet.",
  no_topic: "There is no such topic yet. The node would read it from its start when it comes.",
  no_kafka: "This server reads no topics, but you can try a value of your own.",
};

/** The request as text, which is also its key; or why there can be none. */
function question(kind, given, sample) {
  try {
    const values = resolve(given);
    const binding = (kind === "input" ? inputOf : bindingOf)(values, "binding");
    const value = sample.trim() ? Raw.checked(sample) : undefined;
    return stringify({ kind, binding, sample: value && { value } });
  } catch (error) {
    return error instanceof Problem ? error.message : `the sample is not JSON: ${error.message}`;
  }
}

function Outcome({ event, problem }) {
  if (problem) return html`<p><${Badge} word="dead letter" tone="bad" /> ${problem}</p>`;
  if (!event) return html`<p><${Badge} word="passed over" /> The binding does not take it.</p>`;
  const { type, executionId, nodeId, branchIndex, status, expectedBranches } = event;
  const isBranch = (type ?? "branch") === "branch";
  return html`
    <p class="tools">
      <${Badge} word=${isBranch ? (status ?? "success") : type} />
      ${isBranch && html`<strong>${nodeId ?? `#${branchIndex}`}</strong>`}
      <span>for</span><span class="id">${executionId}</span>
    </p>
    <${Facts}
      of=${{
        Count: event.expectedBranchCount?.toString(),
        Branches: expectedBranches && listed(expectedBranches),
        Deadline: event.deadline,
        Attempt: event.attempt > 1 && event.attempt,
      }}
    />
    ${event.payload && html`<${Json} raw=${event.payload} />`}
  `;
}

function Records({ asked }) {
  const ask = async () => {
    if (!asked.startsWith("{")) throw new Problem({ detail: asked });
    return api.preview(new Raw(asked));
  };
  const { data, problem } = usePoll(asked, ask, POLL_MS);
  if (problem)
    return html`<p class="error">${sentence(problem.message.replace(/^binding\./, ""))}</p>`;
  if (!data?.records.length)
    return html`<p class="note">${NO_RECORDS[data?.source] ?? "Reading…"}</p>`;
  const isRead = data.source === "topic";
  const item = ({ at, record, ...outcome }) =>
    html`<li key=${isRead ? at + record.value.text : ""}>
      <${Outcome} ...${outcome} />
      <details>
        <summary>The record${isRead && html`, from <${RelativeTime} at=${at} />`}</summary>
        <${RecordDetails} record=${record} />
      </details>
    </li>`;
  return html`<ul class="rows">${data.records.map(item)}</ul>`;
}

export function Preview({ path, kind }) {
  const [given] = useValue(path);
  const [sample, setSample] = useState(null);
  const asked = useSettled(question(kind, given, sample ?? ""));
  const isShown = sample !== null;
  return html`<div class="field wide">
    <${Button} class="link" aria-expanded=${isShown} onClick=${() => setSample(isShown ? null : "")}>
      ${isShown ? "Hide the preview" : "Preview the latest records"}
    <//>
    ${
      isShown &&
      html`<section class="preview" aria-label="Preview">
        <${Records} asked=${asked} />
        <textarea
          aria-label="Sample value" placeholder="Or paste a record's value here" rows="2"
          spellcheck=${false} value=${sample} onInput=${(event) => setSample(event.target.value)}
        />
      </section>`
    }
  </div>`;
}
