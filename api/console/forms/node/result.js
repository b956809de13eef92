// What a node makes of its result, and where that goes.

import { health } from "../../lib/health.js";
import { Raw, asText } from "../../lib/json.js";
import { OUTCOMES } from "../../lib/nodes.js";
import { html } from "../../lib/ui.js";
import { useValue } from "../draft.js";
import {
  ChoiceField,
  ItemsField,
  JsonField,
  NumberField,
  RowsField,
  Section,
  TextField,
  TicksField,
  objectOf,
} from "../fields.js";

const COMBINATIONS = [
  [null, "No"],
  ["zip", "zip: by position"],
  ["append", "append: one after another"],
];
const OPERATIONS = ["increment", "decrement", "greatest", "least", "json", "merge_patch"];
// Each field's label, and the name of its default among the server's topics.
export const TOPICS = {
  outputTopic: ["Merged results to", "merged"],
  timeoutTopic: ["Timeouts to", "timeouts"],
  failureTopic: ["Other results to", "failed"],
  warningTopic: ["Warnings to", "warnings"],
};
const NEW_ENTRIES = {
  "Add a record": { outcomes: ["merged"] },
  "Add an accumulator command": {
    outcomes: ["merged"],
    accumulate: { operationType: "increment" },
  },
};

const textOrNone = (value) => (value instanceof Raw && value.isNull ? "" : asText(value));

const RecordFields = ({ path }) => html`
  <${TextField} path="${path}.topic" label="Topic" />
  <${TextField}
    class="code" path="${path}.key" label="Key" show=${textOrNone} placeholder="{{ executionId }}"
  />
  <${JsonField}
    path="${path}.value" label="Value" isRequired
    placeholder='{"order": "{{ executionId }}", "total": "{{ payloads.payment.amount }}"}'
  />
  <${RowsField}
    path="${path}.headers" label="Headers" what="a header"
    columns=${[
      { label: "Header name", placeholder: "tenant" },
      { label: "Header value", placeholder: "{{ context.tenant }}", class: "code" },
    ]}
    show=${(headers) =>
      Object.entries(headers?.parts() ?? {}).map(([name, value]) => [name, asText(value)])}
    convert=${(rows) => (rows.length ? objectOf(rows) : undefined)}
  />
  <${TextField}
    path="${path}.subject" label="Schema subject" placeholder="None: plain JSON" wide
  />
`;

const CommandFields = ({ path }) => html`
  <${TextField} class="code" path="${path}.databaseId" label="Database" />
  <${TextField} class="code" path="${path}.key" label="Key" placeholder="{{ context.region }}" />
  <${TextField} path="${path}.operationType" label="Operation" suggestions=${OPERATIONS} />
  <${NumberField} path="${path}.min" label="Least value" show=${textOrNone} placeholder="None" />
  <${JsonField}
    path="${path}.values" label="Values" isRequired placeholder='["{{ payloads.payment.amount }}"]'
  />
  <${NumberField} path="${path}.expireSeconds" label="Expires after seconds" placeholder="Never" />
  <${TextField} class="code" path="${path}.commandId" label="Command id" show=${textOrNone} />
`;

function EntryFields({ path }) {
  const [command] = useValue(`${path}.accumulate`);
  return html`
    ${
      command
        ? html`<${CommandFields} path="${path}.accumulate" />`
        : html`<${RecordFields} path=${path} />`
    }
    <${TicksField} path="${path}.outcomes" label="Written for" words=${[...OUTCOMES, "waiting"]} />
  `;
}

export function ResultSection({ node }) {
  const topic = ([name, [label, usual]]) =>
    html`<${TextField}
      path=${name} label=${label} empty=${null} placeholder=${health.value.server.topics[usual]}
    />`;
  const isUsed =
    node.combine ||
    node.publish ||
    node.fieldMapping?.isNull === false ||
    Object.keys(TOPICS).some((name) => node[name]);
  return html`<${Section} title="The result, and where it goes" isUsed=${isUsed}>
    ${Object.entries(TOPICS).map(topic)}
    <${ChoiceField} path="combine" label="Combine items" choices=${COMBINATIONS} wide />
    <${JsonField}
      path="fieldMapping" label="Field mapping" placeholder='{"total": "{{ payment.amount }}"}'
    />
    <${ItemsField}
      path="publish" label="Also publish" what="entry" Fields=${EntryFields} blanks=${NEW_ENTRIES}
    />
  <//>`;
}
