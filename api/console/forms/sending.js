// Sending one event, and finding out what became of it. That the API took it says only that it
// is stored.

import { api, noteWrite } from "../lib/api.js";
import { Problem } from "../lib/http.js";
import { toast } from "../lib/parts.js";
import { inWords } from "../lib/words.js";

const WAIT_S = 3;
const UNREAD = "It is in Kafka, but no worker has read it yet…";

async function fateOf(receipt, say) {
  for (;;) {
    const fate = await api.fate(receipt, WAIT_S);
    if (fate.state !== "unread") return fate;
    say(UNREAD);
  }
}

const failing = (explain) => (problem) => {
  throw problem.isUncertain ? new Problem({ detail: explain(problem.message) }) : problem;
};

/** Throws unless a join has used the event, or it waits for its turn. `done` is said of the first. */
export async function sendEvent(event, say, done) {
  const { receipt } = await api
    .send(event)
    .catch(failing((why) => `${why}, so the event may or may not have been sent`));
  say("Sent. Waiting to see what becomes of it…");
  const { state, rejection } = await fateOf(receipt, say)
    .catch(failing((why) => `the event was sent, but what became of it is not known: ${why}`))
    .finally(noteWrite);
  if (state === "queued") return toast("The event is sent, and waits for its turn");
  if (state === "used") return toast(done);
  // It has done all that it can do, though it is kept among the discards.
  if (rejection.reason === "pending") return toast("The branch is noted as pending");
  const { message, reason } = rejection;
  throw new Problem({ detail: `not used (${inWords(reason)}): ${message}` });
}
