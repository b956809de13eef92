// The results since the page was loaded. EventSource cannot send a token, so this reads the
// server-sent events from fetch.

import { request } from "./api.js";
import { parse } from "./json.js";

export const MAX_RESULTS = 200;
const MAX_CHARACTERS = 16_000_000;
const RETRY_MS = 1000;
const ANNOUNCE_MS = 200;

/** Fires "results" and "connection". */
class Feed extends EventTarget {
  connected = false;
  #kept = [];
  #characters = 0;
  #tallies = new Map();
  #cursor = null;
  #announcing = null;

  /** Newest first. */
  get results() {
    return this.#kept.map((kept) => (kept.result ??= parse(kept.text))).reverse();
  }

  /** How many of this node's joins have ended so. */
  count(nodeId, outcome) {
    return this.#tallies.get(`${outcome} ${nodeId}`) ?? 0;
  }

  async follow() {
    for (;;) {
      await this.#read().catch((problem) => {
        // The server no longer knows the place, as when its store was replaced.
        if (problem.status === 422) this.#cursor = null;
      });
      this.#setConnected(false);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #read() {
    const headers = this.#cursor ? { "Last-Event-ID": this.#cursor } : {};
    const response = await request("GET", "results", { headers });
    this.#cursor ??= response.headers.get("Fanin-Cursor");
    this.#setConnected(true);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk; !(chunk = await reader.read()).done;) {
      const events = (unfinished + chunk.value).split("\n\n");
      unfinished = events.pop();
      for (const event of events) {
        const [, id, data] = event.match(/^id: ([^\n]*)\ndata: (.*)$/s) ?? [];
        if (data) this.#keep(data);
        this.#cursor = id ?? this.#cursor;
      }
    }
  }

  #keep(text) {
    const { mergeNodeId, outcome } = summaryOf(text);
    if (!outcome) return;
    this.#tallies.set(`${outcome} ${mergeNodeId}`, this.count(mergeNodeId, outcome) + 1);
    this.#kept.push({ text });
    this.#characters += text.length;
    while (this.#kept.length > MAX_RESULTS || this.#characters > MAX_CHARACTERS) {
      this.#characters -= this.#kept.shift().text.length;
    }
    // A busy deployment ends joins faster than a page can be drawn.
    this.#announcing ??= setTimeout(() => {
      this.#announcing = null;
      this.dispatchEvent(new Event("results"));
    }, ANNOUNCE_MS);
  }

  #setConnected(connected) {
    this.connected = connected;
    this.dispatchEvent(new Event("connection"));
  }
}

/** A user's output topic may also hold records that are no results. */
function summaryOf(text) {
  try {
    const result = JSON.parse(text);
    return Array.isArray(result.branches) ? result : {};
  } catch {
    return {};
  }
}

export const feed = new Feed();
