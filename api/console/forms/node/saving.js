// Saving a node, where answers get lost and other tabs save too.

import { api } from "../../lib/api.js";
import { Problem } from "../../lib/http.js";
import { listed } from "../../lib/words.js";
import { changesTo, differences, draftPath } from "./model.js";

/** One form's attempts to save. `original` is the node that it edits, if it makes no new one. */
export class Saving {
  #original;
  // The version that the next change goes on top of.
  #base;
  /** The node's id, while a request that had no answer may have saved it. */
  unansweredId = null;
  /** Whether the API has asked if a quorum is meant. To save again is to say so. */
  isAskedAboutQuorum = false;

  constructor(original) {
    this.#original = this.#base = original;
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
      return await api.createNode(node);
    } catch (problem) {
      const isOwn = problem.status === 409 && node._id === this.unansweredId;
      const made = isOwn && (await api.node(node._id));
      if (!made) throw problem;
      // An earlier attempt made it after all, and the form may have been changed since.
      return api.changeNode(made, differences(made, node));
    }
  }

  async #change(node, applyToPending) {
    const changes = changesTo(this.#original, node);
    const query = { applyToPending, allowQuorum: this.isAskedAboutQuorum };
    try {
      return await api.changeNode(this.#base, changes, query);
    } catch (problem) {
      const latest = problem.status === 412 && (await api.node(node._id));
      if (!latest) throw problem;
      const theirs = Object.keys(differences(this.#base, latest));
      const isOwn = this.unansweredId && theirs.every((name) => name in changes);
      [this.#base, this.unansweredId] = [latest, null];
      if (isOwn) return this.#change(node, applyToPending);
      throw conflict(latest, theirs, changes);
    }
  }

  #explained(problem, id) {
    if (problem.isUncertain) {
      this.unansweredId = id;
      const detail = `${problem.message}, so it may or may not be saved. It is safe to try again`;
      return new Problem({ detail });
    }
    if (problem.message.includes("allowQuorum")) {
      this.isAskedAboutQuorum = true;
      const detail =
        "This was all of the inputs, and would become a quorum: a join would merge without the rest. " +
        "Change it, or save it as a quorum.";
      return new Problem({ field: problem.field, detail });
    }
    const field = problem.field && draftPath(problem.field);
    const detail = problem.message.replace(problem.field, field).replace(` (node ${id})`, "");
    return new Problem({ field, detail });
  }
}

function conflict(latest, theirs, changes) {
  const clashes = theirs.filter((name) => name in changes);
  const what = theirs.length ? `, changing ${listed(theirs)}` : "";
  const effect = clashes.length
    ? `Saving again replaces their ${listed(clashes)} with yours`
    : "Saving again adds your changes to theirs";
  return new Problem({ detail: `not saved: someone has made version ${latest.version}${what}. ${effect}` });
}
