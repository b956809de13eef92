// A join's timeline and run log.

import { h } from "../lib/dom.js";
import { badge, button, card, jsonBlock, muted, toneOf } from "../lib/parts.js";
import { duration, exactTime } from "../lib/times.js";
import { branchName, number } from "../lib/words.js";
import { contentOf, stepsOf } from "./join-story.js";

const ENTRIES_AT_ONCE = 200;

/** A join may have 50,000 branches, so the rest are made on request. */
function inParts(items, build) {
  const rest = items.slice(ENTRIES_AT_ONCE);
  const showMore = () => more.replaceWith(...inParts(rest, build));
  const more = h("li", {}, button(`Show more (${number(rest.length)} left)`, showMore));
  return [...items.slice(0, ENTRIES_AT_ONCE).map(build), ...(rest.length ? [more] : [])];
}

function timeline(steps, end) {
  const start = Date.parse(steps[0].at);
  const span = Math.max((end ? Date.parse(end.at) : Date.now()) - start, 1);
  const stride = Math.ceil(steps.length / ENTRIES_AT_ONCE);
  const marks = [...steps.filter((_, place) => place % stride === 0), ...(end ? [end] : [])].map(
    (step) => {
      const mark = h("i", {
        className: step.ahead ? "ahead" : toneOf(step.word),
        title: step.title,
      });
      mark.style.left = `${Math.min((Date.parse(step.at) - start) / span, 1) * 100}%`;
      return mark;
    },
  );
  const elapsed = h("b");
  if (end?.ahead) {
    elapsed.animate({ width: ["0%", "100%"] }, { duration: span, fill: "both" }).currentTime =
      Date.now() - start;
  }
  return h(
    "div",
    { className: "timeline", ariaHidden: "true" },
    h("div", { className: "track" }, elapsed, marks),
    h(
      "div",
      { className: "ends" },
      muted(steps[0].title),
      muted(end ? `${end.title} after ${duration(span)}` : "No deadline"),
    ),
  );
}

/** `onSend` is called with a missing branch; without it there is no button to send one. */
export function runLog(join, onSend) {
  const { past, end } = stepsOf(join);
  const start = Date.parse((past[0] ?? end)?.at);
  const entry = ({ at, title, word, payload, ahead }) =>
    h(
      "li",
      { className: ahead ? "ahead" : toneOf(word) },
      h(
        "header",
        {},
        h("strong", {}, title),
        word && badge(word),
        h(
          "span",
          { className: "when muted" },
          exactTime(at),
          h("b", {}, `+${duration(Date.parse(at) - start)}`),
        ),
      ),
      payload && payload.text !== "null" && jsonBlock(payload),
    );
  const missing = (branch) =>
    h(
      "li",
      { className: "missing late" },
      h(
        "header",
        {},
        h("strong", {}, branchName(branch)),
        badge("missing"),
        onSend && button("Send…", () => onSend(branch), "when"),
      ),
    );
  return card(
    "Run log",
    past.length > 0 && timeline(past, end),
    h(
      "ol",
      { className: "log" },
      inParts(past, entry),
      inParts(contentOf(join).missingBranches, missing),
      end && entry(end),
    ),
  );
}
