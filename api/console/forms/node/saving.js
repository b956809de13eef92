// Saving a node, where answers get lost and other tabs save too.

import { api } from "../../lib/api.js";
import { Problem } from "../../lib/http.js";
import { listed } from "../../lib/words.js";
import { changesOnto, differences, draftPath, editedFields } from "./model.js";

const QUORUM =
  "This was all of the inputs, and would become a quorum: a join would merge without the rest. " +
  "Change it, or save it as a quorum.";

/** One form's attempts to save. `original` is the node that it edits, if it makes no new one. */
export class Saving {
  #original;
  // The version that the next change goes on top of.
  #base;
  // Whole nodes as they would be stored by the requests that had no answer.
  #unanswered = [];
  // A field that was edited and then put back must be sent too, as the edit may have been saved.
  #edited = new Set();
  /** Whether the API has asked if a quorum is meant. To save again is to say so. */
  isAskedAboutQuorum = false;

  constructor(original) {
    this.#original = this.#base = original;
  }

  /** That of a node which may have been made already. */
  get unansweredId() {
    return this.#unanswered.at(-1)?._id;
  }

  /** The node as it is stored now. */
  async save(node, applyToPending) {
    try {
      return await (this.#original ? this.#change(node, applyToPending) : this.#create(node));
    } catch (problem) {
      throw this.#explained(problem, node._id);
    }
  }

  async #create(node) {
    try {
      return await this.#noting(node, api.createNode(node));
    } catch (problem) {
      const own = problem.status === 409 && (await this.#savedAfterAll(node._id));
      if (!own) throw problem;
      return api.changeNode(own.stored, differences(own.sent, node));
    }
  }

  async #change(node, applyToPending) {
    for (const name of editedFields(this.#original, node)) this.#edited.add(name);
    const [base, query] = [this.#base, { applyToPending, allowQuorum: this.isAskedAboutQuorum }];
    const changes = changesOnto(base, node, this.#edited);
    try {
      return await this.#noting({ ...base, ...changes }, api.changeNode(base, changes, query));
    } catch (problem) {
      if (problem.status !== 412) throw problem;
      const own = await this.#savedAfterAll(node._id);
      this.#base = own?.stored ?? (await api.node(node._id)) ?? base;
      if (own) return this.#change(node, applyToPending);
      throw conflict(base, this.#base, changesOnto(this.#base, node, this.#edited));
    }
  }

  async #noting(sent, saving) {
    try {
      return await saving;
    } catch (problem) {
      if (problem.isUncertain) this.#unanswered.push(sent);
      throw problem;
    }
  }

  /** If what is `stored` is just what an unanswered request has `sent`, and so nobody else's. */
  async #savedAfterAll(id) {
    for (const sent of this.#unanswered.filter((own) => own._id === id)) {
      const { action, node } = await api.tryNode(sent).catch((problem) => {
        if (problem.isUncertain) throw problem;
        return {};
      });
      if (action !== "unchanged") continue;
      this.#unanswered = [];
      return { sent, stored: node };
    }
  }

  #explained(problem, id) {
    const { message, isUncertain } = problem;
    if (isUncertain) {
      const detail = `${message}, so it may or may not be saved. It is safe to try again`;
      return new Problem({ detail });
    }
    if (message.includes("allowQuorum")) {
      this.isAskedAboutQuorum = true;
      return new Problem({ field: problem.field, detail: QUORUM });
    }
    const field = problem.field && draftPath(problem.field);
    const detail = message
      .replace(problem.field, field)
      .replace(` (node ${id})`, "")
      .replace("or null for none", "or empty for none");
    return new Problem({ field, detail });
  }
}

function conflict(base, latest, changes) {
  const theirs = Object.keys(differences(base, latest));
  const clashes = theirs.filter((name) => name in changes);
  const what = theirs.length ? `, changing ${listed(theirs)}` : "";
  const effect = clashes.length
    ? `Saving again replaces their ${listed(clashes)} with yours`
    : "Saving again adds your changes to theirs";
  const detail = `not saved: someone has made version ${latest.version}${what}. ${effect}`;
  return new Problem({ detail });
}
