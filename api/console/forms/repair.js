// Cancelling, releasing and reopening many joins. A dry run says first which they are, exactly
// those are then sent for, and the dialog follows them until each one's fate is known.

import { api } from "../lib/api.js";
import { stringify } from "../lib/json.js";
import { nodeName } from "../lib/nodes.js";
import { JoinLink, Trouble } from "../lib/parts.js";
import { usePoll, useSettled } from "../lib/poll.js";
import { html } from "../lib/ui.js";
import { counted, number } from "../lib/words.js";
import { Dialog } from "./dialog.js";
import { resolve, useForm } from "./draft.js";
import { TextField } from "./fields.js";

const IDS_AT_ONCE = 5000;
const MOST_LISTED = 8;
const FOLLOW_MS = 500;
const ACTIONS = {
  cancel: {
    verb: "Cancel",
    tone: "danger",
    done: "cancelled",
    effect: "Each ends as cancelled, and its later branches are discarded. This cannot be undone.",
  },
  release: {
    verb: "Release",
    done: "merged",
    effect: "Each merges as it stands, without its missing branches. This cannot be undone.",
  },
  reopen: {
    verb: "Reopen",
    done: "reopened",
    effect:
      "Each gets another attempt, with the branches that had succeeded or came late. " +
      "Consumers get another result for it.",
  },
};

/** Picks that name these joins, each of which is a `node`, an `id` and maybe an `attempt`. */
export function picksOf(joins) {
  const groups = Map.groupBy(joins, ({ node, attempt }) => `${node} ${attempt}`);
  return [...groups.values()].flatMap((same) =>
    Array.from({ length: Math.ceil(same.length / IDS_AT_ONCE) }, (_, part) => ({
      node: same[0].node,
      attempt: same[0].attempt,
      executionIds: same.slice(part * IDS_AT_ONCE, (part + 1) * IDS_AT_ONCE).map(({ id }) => id),
    })),
  );
}

/** The joins that are `sent` for, and those that are `done` already or `refused`, with `why`. */
async function repair(action, picks, dryRun) {
  const found = { sent: [], done: [], refused: [] };
  for (const { node, ...pick } of picks) {
    const answer = await api.repairJoins(node, action, pick, dryRun);
    const join = (id, why) => ({ node, attempt: pick.attempt, id, why });
    for (const id of answer.sent) found.sent.push(join(id));
    for (const kind of ["done", "refused"]) {
      for (const [id, why] of Object.entries(answer[kind])) found[kind].push(join(id, why));
    }
  }
  return found;
}

function Joins({ joins, children }) {
  const link = ({ node, id }) => html`<li><${JoinLink} node=${node} execution=${id} /></li>`;
  return (
    joins.length > 0 &&
    html`<div>
      <p><strong>${counted(joins.length, "join")}</strong>${children}</p>
      <ul class="ids">
        ${joins.slice(0, MOST_LISTED).map(link)}
        ${joins.length > MOST_LISTED && html`<li>${number(joins.length - MOST_LISTED)} more</li>`}
      </ul>
    </div>`
  );
}

const ByReason = ({ joins, as }) =>
  [...Map.groupBy(joins, ({ why }) => why)].map(
    ([why, same]) => html`<${Joins} joins=${same}> ${as} (${why})<//>`,
  );

/** To ask again, as a dry run, is to learn which of those that were sent for have got there. */
function Report({ action, answer }) {
  const start = { sent: answer.sent, done: [], refused: [...answer.done, ...answer.refused] };
  async function follow(before = start) {
    const { sent, done, refused } = await repair(action, picksOf(before.sent), true);
    return { sent, done: [...before.done, ...done], refused: [...before.refused, ...refused] };
  }
  const following = usePoll(action, follow, ({ sent }) => (sent.length ? FOLLOW_MS : Infinity));
  const { sent, done, refused } = following.data ?? start;
  const word = ACTIONS[action].done;
  return html`<div class="report" role="status">
    <${Trouble} polls=${[following]} />
    <${Joins} joins=${done}> ${word}<//>
    <${Joins} joins=${sent}> sent for, and not yet ${word}…<//>
    <${ByReason} joins=${refused} as="not ${word} by this" />
  </div>`;
}

/** `picks` are the bodies of the API's route, each with its `node`. */
function RepairDialog({ action, title, form, picks, onSent, children }) {
  const { verb, tone, effect } = ACTIONS[action];
  const asked = stringify(picks);
  const settled = useSettled(asked);
  const trial = usePoll(settled, () => repair(action, JSON.parse(settled), true), Infinity);
  const plan = settled === asked ? trial.data : undefined;

  async function onSubmit(_, say) {
    say("Sending…");
    const answer = await repair(action, picksOf(plan.sent), false).catch(({ message }) => {
      throw new Error(`${message}. Some may have been sent for, and it is safe to try again`);
    });
    onSent?.();
    return html`<${Report} action=${action} answer=${answer} />`;
  }
  return html`<${Dialog}
    form=${form} title=${title} tone=${tone} isQuestion isBlocked=${!plan?.sent.length}
    action=${plan ? `${verb} ${counted(plan.sent.length, "join")}` : verb} onSubmit=${onSubmit}
  >
    ${children}
    <div class="report">
      <${Trouble} polls=${[trial]} />
      ${
        plan
          ? html`
              <${Joins} joins=${plan.sent}> to ${action}<//>
              <${ByReason} joins=${[...plan.done, ...plan.refused]} as="left alone" />
              <p class="note">${plan.sent.length ? effect : `There is none to ${action}.`}</p>
            `
          : !trial.problem && html`<p class="note">Looking for them…</p>`
      }
    </div>
  <//>`;
}

export const RepairForm = ({ action, ...props }) =>
  html`<${RepairDialog}
    form=${useForm({})} action=${action} title="${ACTIONS[action].verb} joins" ...${props}
  />`;

/** For all of a node's waiting joins that fit what is typed. */
export function EndManyForm({ action, node }) {
  const form = useForm({});
  const { olderThan, missing } = resolve(form.draft);
  return html`<${RepairDialog}
    form=${form} action=${action} title="${ACTIONS[action].verb} joins of ${nodeName(node)}"
    picks=${[{ node, olderThan, missing, all: true }]}
  >
    <div class="grid">
      <${TextField} path="olderThan" label="Waiting for more than" placeholder="Such as 15m or 2h" />
      <${TextField} path="missing" label="Missing the branch" placeholder="Any" />
    </div>
  <//>`;
}
