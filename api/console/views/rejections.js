// Events that were not used: discards and dead letters.

import { openDialog } from "../forms/dialog.js";
import { LetterForm, isSendable } from "../forms/letters.js";
import { can } from "../lib/health.js";
import { nodeName } from "../lib/nodes.js";
import { Badge, Button, Card, Facts, Json } from "../lib/parts.js";
import { RelativeTime } from "../lib/times.js";
import { html } from "../lib/ui.js";

// Searching for rejections reads topics, so it is done less often than looking at a join.
export const REJECTIONS_POLL_MS = 5000;
const DISCARDS = ["duplicate", "late", "old_version", "pending"];

export const ReasonBadge = ({ reason }) =>
  html`<${Badge} word=${reason ?? "unknown"} tone=${DISCARDS.includes(reason) ? "plain" : "bad"} />`;

/** Says so if the value or the key has been decoded, or is in base64. */
export function RecordDetails({ record, source }) {
  const { key, value, headers, forms = {} } = record;
  const words = (form) => (form.startsWith("base64") ? `shown in ${form}` : form);
  const own = Object.entries(headers).filter(([name]) => !name.startsWith("fanin."));
  const code = (text) => text && html`<code>${text}</code>`;
  return html`
    <${Json} raw=${value} />
    ${forms.value && html`<p class="note">The value is ${words(forms.value)}.</p>`}
    <${Facts}
      of=${{
        Key: key && [code(key), forms.key && ` (${words(forms.key)})`],
        Headers:
          own.length > 0 && own.map(([name, text]) => html`<p>${code(`${name}: ${text}`)}</p>`),
        Source: code(source),
      }}
    />
  `;
}

export const Explanation = ({ rejection: { message, source, record } }) =>
  html`<details>
    <summary>${message ?? "The record"}</summary>
    <${RecordDetails} record=${record} source=${source} />
  </details>`;

export const ResendButton = ({ letter }) =>
  can("write") &&
  !DISCARDS.includes(letter.reason) &&
  isSendable(letter) &&
  html`<${Button} class="small" onClick=${() => openDialog(LetterForm, { letter })}>
    Edit and send…
  <//>`;

export function RejectionsCard({ rejections }) {
  const item = (rejection) =>
    html`<li key="${rejection.reason} ${rejection.id}">
      <div class="tools">
        <${ReasonBadge} reason=${rejection.reason} />
        <span class="muted grow"><${RelativeTime} at=${rejection.at} /></span>
        <${ResendButton} letter=${rejection} />
      </div>
      <${Explanation} rejection=${rejection} />
      ${rejection.mergeNodeId && html`<p class="hint">For ${nodeName(rejection.mergeNodeId)}</p>`}
    </li>`;
  return html`<${Card} title="Rejected events">
    ${
      rejections.length
        ? html`<ul class="rows">${rejections.map(item)}</ul>`
        : html`<p class="note">None was found for this execution.</p>`
    }
  <//>`;
}
