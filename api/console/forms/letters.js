// Sending dead letters in again: one after an edit, or many as they are.

import { api } from "../lib/api.js";
import { health } from "../lib/health.js";
import { Problem } from "../lib/http.js";
import { Raw, stringify } from "../lib/json.js";
import { inputName, isChained, nodeName, nodes } from "../lib/nodes.js";
import { Trouble } from "../lib/parts.js";
import { usePoll } from "../lib/poll.js";
import { useLetterTally } from "../lib/tally.js";
import { html } from "../lib/ui.js";
import { counted, inWords, listed, number, sentence, sum } from "../lib/words.js";
import { Dialog } from "./dialog.js";
import { useForm } from "./draft.js";
import { JsonField } from "./fields.js";
import { sendEvent } from "./sending.js";
import { eventIn } from "./strays.js";

// These stand for no event: they were on their way out of a join, or tell of records that are gone.
const NO_EVENTS = ["unpublishable", "merge_failed", "gap"];

export const isSendable = ({ reason }) => !NO_EVENTS.includes(reason);

const isFromEvents = ({ source }) => source?.startsWith(`${health.value.server.topics.events}:`);

/** A record from a user's topic is no event, so one is made around it. */
function eventFor(letter) {
  const { mergeNodeId, executionId, nodeId, record } = letter;
  if (eventIn(letter) || isFromEvents(letter)) return record.value;
  const ids = {
    mergeNodeId: mergeNodeId ?? "",
    executionId: executionId ?? "",
    nodeId: nodeId ?? "",
  };
  return new Raw(stringify({ ...ids, payload: record.value }));
}

export function LetterForm({ letter }) {
  const given = eventFor(letter);
  const form = useForm(() => ({ event: given }));
  const node = nodes.value?.get(letter.mergeNodeId);
  const inputs = node?.inputNodes.filter((input) => !isChained(input)).map(inputName) ?? [];

  async function onSubmit({ event }, say) {
    if (!event?.text.startsWith("{"))
      throw new Problem({ field: "event", detail: "must be one object" });
    await sendEvent(event, say, "A join has taken the event. Its dead letter stays in the list");
  }
  return html`<${Dialog} form=${form} title="Edit and send again" action="Send" onSubmit=${onSubmit}>
    <p class="cause">${sentence(letter.message ?? "It could not be used")}</p>
    <div class="grid">
      <${JsonField}
        path="event" label="Event" rows=${8} isRequired
        hint=${[
          given !== letter.record.value &&
            "The record is the payload of this event. Its binding's paths are not applied. ",
          inputs.length > 0 && `The inputs of ${nodeName(node._id)} are ${listed(inputs)}.`,
        ]}
      />
    </div>
  <//>`;
}

const breakdown = (counts) =>
  listed([...counts].map(([name, count]) => `${number(count)} ${inWords(name)}`));

/** What a redrive did, or would do. */
function Redriven({ answer, sentAs, leftAs }) {
  const [sent, ended] = [answer.sent, answer.ended].map((own) => new Map(Object.entries(own)));
  const line = (count, text) =>
    count > 0 && html`<p><strong>${counted(count, "dead letter")}</strong> ${text}.</p>`;
  const canReopen = ended.has("timed_out") || ended.has("failed");
  const hint = canReopen ? ". Reopen those joins first" : "";
  return [
    line(sum(sent.values()), `${sentAs}: ${breakdown(sent)}`),
    line(sum(ended.values()), `${leftAs}, for joins that have ended: ${breakdown(ended)}${hint}`),
    line(answer.invalid, `${leftAs}, with no valid event: edit each, and send it`),
    line(answer.repeated, `${leftAs}, equal to another`),
    line(answer.outgoing, `${leftAs}, which came out of a join`),
  ];
}

function Report({ answer, since, node }) {
  const back = useLetterTally({ since, node });
  const count = sum(back.counts?.values() ?? []);
  return html`<div class="report" role="status">
    <${Redriven} answer=${answer} sentAs="sent in again" leftAs="not sent" />
    <${Trouble} polls=${[back]} />
    <p class=${count ? "error" : "note"}>
      Any that still cannot be used comes back as a new dead letter.${" "}
      ${back.counts && (count ? `Since the sending: ${breakdown(back.counts)}.` : "None has so far.")}
    </p>
  </div>`;
}

/** `pick` has the dead letters' filters, or their `ids`. */
export function RedriveForm({ pick, onSent }) {
  async function tryOut() {
    // Those that come while the dialog is open are not counted, and so must not be sent.
    const fixed = { ...pick, until: pick.until || (await api.status()).now };
    return { fixed, ...(await api.redrive(fixed, true)) };
  }
  const trial = usePoll("trial", tryOut, Infinity);
  const count = trial.data && sum(Object.values(trial.data.sent));

  async function onSubmit(_, say) {
    say("Sending…");
    const { now: since } = await api.status();
    const answer = await api.redrive(trial.data.fixed, false);
    onSent?.();
    return html`<${Report} answer=${answer} since=${since} node=${pick.node} />`;
  }
  return html`<${Dialog}
    form=${useForm({})} title="Send dead letters in again" isBlocked=${!count} onSubmit=${onSubmit}
    action=${trial.data ? `Send ${counted(count, "dead letter")}` : "Send"}
  >
    <div class="report">
      <${Trouble} polls=${[trial]} />
      ${trial.data && html`<${Redriven} answer=${trial.data} sentAs="to send" leftAs="left alone" />`}
      <p class="note">
        ${
          !trial.data
            ? !trial.problem && "Looking for them…"
            : count
              ? "They go as they are, oldest first, and stay in the list."
              : "There is none to send."
        }
      </p>
    </div>
  <//>`;
}
