// Which branches a node waits for: its mode, its inputs, and how many of them it needs.

import { stringify } from "../../lib/json.js";
import { STATUSES, nodeName, nodes } from "../../lib/nodes.js";
import { useFirst } from "../../lib/parts.js";
import { html, useContext } from "../../lib/ui.js";
import { FormContext, resolve, useValue } from "../draft.js";
import {
  ChoiceField,
  Group,
  ItemsField,
  NumberField,
  TextField,
  Tick,
  TicksField,
  numeric,
} from "../fields.js";
import { BindingFields, BindingsField } from "./bindings.js";
import { NEW_INPUT, USUAL_TYPE, heeded } from "./model.js";

const TICKS_AT_ONCE = 50;
const MODES = [
  ["wait_all", "wait_all: every branch, or a quorum"],
  ["first", "first: the first success"],
  ["wait_any", "wait_any: any branch, or the selected"],
  ["conditions", "conditions: the statuses you tick"],
];
const SOURCES = [
  ["events", "Events sent to fanin"],
  ["topic", "A Kafka topic"],
  ["node", "Another node's result"],
];
const RELATIONS = [
  ["or", "or: any of them"],
  ["and", "and: all of them"],
];

function useHeeded() {
  const { draft } = useContext(FormContext);
  return heeded(draft, Number(stringify(resolve(draft.expectedBranchCount) ?? 0)));
}

function InputFields({ path }) {
  const [[{ source, nodeType }], [id], [showsTypes]] = [path, "_id", "showsTypes"].map(useValue);
  const heeds = useHeeded();
  const others = [...(nodes.value?.keys() ?? [])].filter((other) => other !== id);
  const upstream = [["", "Choose a node"], ...others.map((other) => [other, nodeName(other)])];
  const hasType = showsTypes || ![USUAL_TYPE, "merge-node"].includes(nodeType);
  return html`
    ${
      source === "node"
        ? html`<${ChoiceField} path="${path}.upstream" label="Node" choices=${upstream} />`
        : html`<${TextField} path="${path}.nodeId" label="Branch name" />`
    }
    <${ChoiceField} path="${path}.source" label="Comes from" choices=${SOURCES} />
    ${
      source !== "node" &&
      hasType &&
      html`<${TextField}
        path="${path}.nodeType" label="Type" empty=${USUAL_TYPE} wide
        hint="Only a label: it makes the input read no topic."
      />`
    }
    ${source === "topic" && html`<${BindingFields} path=${path} kind="input" />`}
    ${
      heeds.conditions &&
      html`<${TicksField} path="${path}.meets" label="Its condition is met by" words=${STATUSES} />`
    }
  `;
}

function Selection({ inputs }) {
  const { set } = useContext(FormContext);
  const [shown, more] = useFirst(inputs, TICKS_AT_ONCE);
  function box({ source, upstream, nodeId, isSelected }, place) {
    const name = source === "node" ? upstream && nodeName(upstream) : resolve(nodeId);
    const tick = (is) => set(`inputNodes[${place}].isSelected`, is);
    return html`<label>
      <${Tick} checked=${Boolean(isSelected)} onTick=${tick} />${name || `Input ${place + 1}`}
    </label>`;
  }
  return html`<${Group}
    path="selectedBranches" label="Wait only for"
    hint="Tick none for the mode's own rule. Those that are ticked must all complete."
  >
    <div class="ticks">${shown.map(box)}${more}</div>
  <//>`;
}

export function Branches() {
  const [inputs] = useValue("inputNodes");
  const heeds = useHeeded();
  const isOpen = inputs.length === 0;
  return html`
    <${ChoiceField} path="mode" label="Mode" choices=${MODES} wide />
    <${ItemsField}
      path="inputNodes" label="Inputs" what="input" Fields=${InputFields}
      blanks=${{ "Add input": NEW_INPUT }}
      hint=${isOpen && "With none, the node is open: events name their own branches."}
    />
    ${isOpen && html`<${BindingsField} kind="branchesOn" />`}
    ${!isOpen && heeds.selection && html`<${Selection} inputs=${inputs} />`}
    ${
      heeds.count &&
      html`<${NumberField}
        path="expectedBranchCount" label="Branches needed"
        convert=${(text) => (text.toLowerCase() === "all" ? undefined : numeric(text))}
        placeholder=${isOpen ? "What events say" : "All"}
        hint=${!isOpen && "Fewer than the inputs is a quorum."}
      />`
    }
    ${
      heeds.maxFailures &&
      html`<${NumberField}
        path="maxFailures" label="Failures allowed" empty=${0} hint="A number, or a share such as 2%."
      />`
    }
    ${
      heeds.conditions &&
      html`<${ChoiceField} path="conditionRelation" label="Conditions to meet" choices=${RELATIONS} />`
    }
  `;
}
