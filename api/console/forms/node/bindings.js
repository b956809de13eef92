// Bindings: how the records on a user's topic become events.

import { asChoices } from "../../lib/filters.js";
import { health } from "../../lib/health.js";
import { Raw, asText } from "../../lib/json.js";
import { STATUSES } from "../../lib/nodes.js";
import { html } from "../../lib/ui.js";
import { useValue } from "../draft.js";
import {
  CheckField,
  ChoiceField,
  DurationField,
  ItemsField,
  NumberField,
  RowsField,
  Section,
  TextField,
  objectOf,
} from "../fields.js";
import { Preview } from "./preview.js";

const LISTS = {
  openOn: { label: "Topics that open a join", add: "Add a topic that opens" },
  cancelOn: { label: "Topics that cancel a join", add: "Add a topic that cancels" },
  branchesOn: { label: "Topics with its branches", add: "Add a topic of branches" },
};
// The paths that only some kinds have, each with its label and an example.
const COUNT = ["expectedBranchCountFrom", "Count from", "value.parts"];
const PATHS = {
  input: [],
  cancelOn: [],
  branchesOn: [
    ["nodeIdFrom", "Branch name from", "value.warehouse"],
    ["branchIndexFrom", "Or its position from", "value.page"],
    COUNT,
  ],
  openOn: [
    COUNT,
    ["expectedBranchesFrom", "Branch names from", "value.lines[].warehouse"],
    ["deadlineFrom", "Deadline from", "value.shipBy"],
    ["attemptFrom", "Attempt from", "value.attempt"],
  ],
};
const KEY_FORMATS = asChoices(["text", "json", "registry", "int", "long"]);
const STARTS = [
  ["now", "now: when it is saved"],
  ["earliest", "earliest: the oldest record"],
];

const PathField = ({ example, ...props }) =>
  html`<${TextField} class="code" placeholder=${example && `Such as ${example}`} ...${props} />`;

/** A row for each value. Values are compared as text, so one that is typed can stay text. */
function WhereField({ path }) {
  const show = (where) =>
    Object.entries(where?.parts() ?? {}).flatMap(([own, values]) =>
      (values.parts() ?? [values]).map((value) => [own, asText(value)]),
    );
  function convert(rows) {
    const byPath = Map.groupBy(rows, ([own]) => own.trim());
    const values = (same) => same.map(([, value]) => value.trim());
    const entries = [...byPath].map(([own, same]) => [
      own,
      same.length > 1 ? values(same) : values(same)[0],
    ]);
    return new Raw(JSON.stringify(Object.fromEntries(entries)));
  }
  return html`<${RowsField}
    path=${path} label="Only records where" what="a filter" show=${show} convert=${convert}
    columns=${[
      { label: "Filter path", placeholder: "value.type", class: "code" },
      { label: "Filter value", placeholder: "has this value" },
    ]}
    hint="Every path must match. Repeat a path to allow several values."
  />`;
}

const StatusFields = ({ path }) => html`
  <${PathField}
    path="${path}.statusFrom" label="Status from" example="value.state" wide
    hint="Without it, every record is a success."
  />
  <${RowsField}
    path="${path}.statuses" label="What its values mean" what="a status"
    show=${(statuses) => Object.entries(statuses ?? {})}
    convert=${(rows) => (rows.length ? objectOf(rows) : undefined)}
    columns=${[
      { label: "Value", placeholder: "CAPTURED" },
      { label: "Means", choices: asChoices([...STATUSES, "pending"]) },
    ]}
  />
`;

/** `kind` is "input", or the node's field that the binding is in. */
export function BindingFields({ path, kind }) {
  const [given] = useValue(path);
  const hasStatus = kind === "input" || kind === "branchesOn";
  const isTuned =
    ["statusFrom", "timeFrom", "graceSeconds", "payloadFrom", "keyFormat"].some(
      (own) => given[own],
    ) || given.startFrom === "earliest";
  const field = ([name, label, example]) =>
    html`<${PathField} path="${path}.${name}" label=${label} example=${example} />`;
  return html`
    <${TextField}
      path="${path}.topic" label="Topic"
      hint=${!health.value.server.readsTopics && "This server has no Kafka, and so reads no topic."}
    />
    <${PathField}
      path="${path}.executionIdFrom" label="Execution id from" placeholder="key"
      hint="A path in the record, such as value.orderId or headers.ce_subject."
    />
    ${PATHS[kind].map(field)}
    ${
      kind === "branchesOn" &&
      html`<${NumberField} path="${path}.firstIndex" label="Positions count from" placeholder="0" />`
    }
    ${
      kind === "cancelOn" &&
      html`<${CheckField} path="${path}.tombstones" label="Read tombstones, and only those" />`
    }
    <${WhereField} path="${path}.where" />
    <${Section} title=${hasStatus ? "Status, payload and time" : "Payload and time"} isUsed=${isTuned}>
      ${hasStatus && html`<${StatusFields} path=${path} />`}
      <${PathField} path="${path}.payloadFrom" label="Payload from" placeholder="value" />
      <${ChoiceField} path="${path}.keyFormat" label="Key format" choices=${KEY_FORMATS} />
      <${PathField}
        path="${path}.timeFrom" label="Time from" placeholder="auto"
        suggestions=${["auto", "timestamp", "read"]} hint="auto, timestamp, read or a path."
      />
      <${DurationField}
        path="${path}.graceSeconds" label="Grace" placeholder="0s"
        hint="How long after its time a record may reach Kafka."
      />
      <${ChoiceField} path="${path}.startFrom" label="Start from" choices=${STARTS} />
    <//>
    <${Preview} path=${path} kind=${kind} />
  `;
}

const ListedBinding = ({ path }) =>
  html`<${BindingFields} path=${path} kind=${path.split("[")[0]} />`;

export const BindingsField = ({ kind }) =>
  html`<${ItemsField}
    path=${kind} label=${LISTS[kind].label} what="topic" Fields=${ListedBinding}
    blanks=${{ [LISTS[kind].add]: {} }}
  />`;

export const TriggersSection = ({ node }) =>
  html`<${Section}
    title="Opening and cancelling" isUsed=${node.openOn || node.cancelOn || node.requireOpen}
  >
    <${BindingsField} kind="openOn" />
    <${CheckField} path="requireOpen" label="Decide nothing until an open event has come" />
    <${BindingsField} kind="cancelOn" />
  <//>`;
